//! `cargo demo`, `cargo bundles`, `cargo copies` and `cargo soak`.
//!
//! Started under the name `olmfleet`, this binary is olmfleet. So Cargo keeps that fresh for the
//! tests and for these commands, and no second build is needed.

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
use olmfleet_e2e::programs::{
    BUF, ETCD, GRPCURL, KUBE_APISERVER, KUBE_CONTROLLER_MANAGER, KUBECTL,
};
use olmfleet_e2e::{Result, text};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(bin_name = "cargo")]
enum Command {
    Demo(demo::Args),
    Bundles(bundles::Args),
    Copies(copies::Args),
    Crds(crds::Args),
    FleetBench(fleet_bench::Args),
    FleetPlot(fleet_bench::plot::Args),
    Soak(soak::Args),
    #[command(subcommand)]
    Node(node::Command),
    /// Get the Kubernetes programs, and print their directories in the form of PATH
    Programs,
    /// Get buf, and print its path
    Buf,
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| Path::new(&name).ends_with("olmfleet")) {
        return olmfleet::main();
    }
    let outcome = match Command::parse() {
        Command::Demo(args) => args.run(),
        Command::Bundles(args) => args.run(),
        Command::Copies(args) => args.run(),
        Command::Crds(args) => args.run(),
        Command::FleetBench(args) => args.run(),
        Command::FleetPlot(args) => args.run(),
        Command::Soak(args) => args.run(),
        Command::Node(command) => command.run(),
        Command::Programs => programs(),
        Command::Buf => BUF.path().map(|path| println!("{}", path.display())),
    };
    outcome.map_or_else(
        |error| {
            eprintln!("error: {}", printable(&format!("{error:#}")));
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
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
