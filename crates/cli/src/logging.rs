//! Logs, which always go to stderr.

use std::io::{IsTerminal, stderr};

use clap::ValueEnum;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// What to log: a level, or a list such as `warn,olmfleet_agent=debug`
    #[arg(long, global = true, env = "OLMFLEET_LOG", value_name = "FILTER")]
    #[arg(default_value = "warn,olmfleet=info")]
    log: Targets,
    /// How log lines are written
    #[arg(long, global = true, env = "OLMFLEET_LOG_FORMAT", value_name = "FORMAT")]
    #[arg(value_enum, default_value_t)]
    log_format: Format,
}

#[derive(Clone, Copy, Default, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
}

impl Args {
    pub fn init(self) {
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
        let lines = match self.log_format {
            Format::Json => lines.json().flatten_event(true).boxed(),
            // Left to itself the layer colours its lines unless NO_COLOR is set.
            Format::Text if stderr().is_terminal() => lines.with_target(false).boxed(),
            Format::Text => lines.with_target(false).with_ansi(false).boxed(),
        };
        tracing_subscriber::registry().with(lines).with(self.log).init();
    }
}
