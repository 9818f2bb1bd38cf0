//! Operator Lifecycle Manager for fleets of Kubernetes clusters.

mod admin;
mod adopt;
mod catalog;
mod failure;
mod logging;
mod monitoring;
mod output;
mod registries;

use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Installs and upgrades Kubernetes operators across a fleet of clusters.
#[derive(Parser)]
#[command(name = "olmfleet", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    logging: logging::Args,
}

#[derive(Subcommand)]
enum Command {
    Wait(admin::Wait),
    Uninstall(admin::Uninstall),
    MigrateStorage(admin::MigrateStorage),
    Adopt(adopt::Args),
    /// Check and browse a catalog, with no cluster
    #[command(subcommand)]
    Catalog(catalog::Command),
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Wait(args) => args.run().await,
            Self::Uninstall(args) => args.run().await,
            Self::MigrateStorage(args) => args.run().await,
            Self::Adopt(args) => args.run().await,
            Self::Catalog(command) => command.run().await,
        }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    let cli = Cli::parse();
    cli.logging.init();
    // This fails only if a provider is installed already.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    match run(cli.command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => failure::report(&error),
    }
}

fn run(command: Command) -> anyhow::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(command.run());
    // Dropping the runtime would wait for blocking work whose result nobody wants any more.
    runtime.shutdown_background();
    result
}
