//! `cargo demo`, the benchmarks and the soak test. `.cargo/config.toml` has the aliases.

mod bundles;
mod copies;
mod crds;
mod demo;
mod fields;
mod fleet_bench;
mod gaps;
mod library;
mod node;
mod soak;
mod walk;

use std::path::Path;
use std::process::ExitCode;

use clap::Parser;
use olmfleet_testbed::programs::{
    BUF, ETCD, GRPCURL, KUBE_APISERVER, KUBE_CONTROLLER_MANAGER, KUBECTL,
};
use olmfleet_testbed::{Result, text};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(bin_name = "cargo")]
struct Cli {
    /// First build olmfleet, in the profile that this program was built in
    #[arg(long, hide = true)]
    build: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    Demo(demo::Args),
    Bundles(bundles::Args),
    Copies(copies::Args),
    Crds(crds::Args),
    FleetBench(fleet_bench::Args),
    FleetPlot(fleet_bench::plot::Args),
    #[command(hide = true)]
    Greeter(fleet_bench::floor::Args),
    Soak(soak::Args),
    #[command(subcommand)]
    Node(node::Command),
    /// Get the Kubernetes programs, and print their directories in the form of PATH
    Programs,
    /// Get buf, and print its path
    Buf,
}

fn main() -> ExitCode {
    run(Cli::parse()).map_or_else(
        |error| {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(cli: Cli) -> Result {
    if cli.build && std::env::var_os("OLMFLEET_BINARY").is_none() {
        build()?;
    }
    match cli.command {
        Command::Demo(args) => args.run(),
        Command::Bundles(args) => args.run(),
        Command::Copies(args) => args.run(),
        Command::Crds(args) => args.run(),
        Command::FleetBench(args) => args.run(),
        Command::FleetPlot(args) => args.run(),
        Command::Greeter(args) => args.run(),
        Command::Soak(args) => args.run(),
        Command::Node(command) => command.run(),
        Command::Programs => programs(),
        Command::Buf => BUF.path().map(|path| println!("{}", path.display())),
    }
}

/// With the whole workspace, dependencies have the features that they were just built with.
fn build() -> Result {
    let mut cargo = std::process::Command::new(env!("CARGO"));
    cargo.args(["build", "--workspace", "--bins"]).current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.args((!cfg!(debug_assertions)).then_some("--release"));
    // What `cargo run` sets for this package would make build scripts run again.
    for (name, _) in std::env::vars_os() {
        let text = name.to_string_lossy();
        if text.starts_with("CARGO_PKG_") || text.starts_with("CARGO_MANIFEST_") {
            cargo.env_remove(name);
        }
    }
    anyhow::ensure!(cargo.status()?.success(), "olmfleet does not build");
    Ok(())
}

fn programs() -> Result {
    let mut directories = Vec::new();
    for program in [ETCD, KUBE_APISERVER, KUBE_CONTROLLER_MANAGER, GRPCURL, KUBECTL] {
        directories.extend(program.path()?.parent().map(Path::to_owned));
    }
    directories.dedup();
    println!("{}", std::env::join_paths(directories)?.display());
    Ok(())
}

/// Text from bundles must not drive the terminal.
fn printable(text: &str) -> String {
    text.replace(|c: char| c.is_control() && c != '\n', " ")
}

fn name(object: &serde_json::Value) -> &str {
    text(&object["metadata"]["name"])
}
