//! Logs, which always go to stderr.

use std::io::stderr;
use std::sync::OnceLock;

use clap::ValueEnum;
use serde_json::{Value, json};
use tracing_subscriber::filter::Targets;
use tracing_subscriber::fmt::format::{FormatFields, debug_fn};
use tracing_subscriber::prelude::*;

use crate::output::{has_colour, one_line};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logging")]
pub struct Args {
    /// What to log: a level, or a list such as `warn,olmfleet_agent=debug,kube_cache=debug`
    #[arg(long, global = true, env = "OLMFLEET_LOG", value_name = "FILTER")]
    // kube logs each failed request as an error, without the cause. The agent says more.
    #[arg(default_value = "warn,olmfleet=info,kube_cache=info,kube_client::client::builder=off")]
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

static FORMAT: OnceLock<Format> = OnceLock::new();

/// If logs are JSON, the record for a message that no filter may hide. A pod's log holds all that
/// the process prints, and a collector chokes on a plain line.
pub fn record(level: tracing::Level, message: &str) -> Option<Value> {
    let timestamp = jiff::Timestamp::now().to_string();
    matches!(FORMAT.get(), Some(Format::Json))
        .then(|| json!({"timestamp": timestamp, "level": level.as_str(), "message": message}))
}

impl Args {
    pub fn init(self) {
        FORMAT.get_or_init(|| self.log_format);
        let plain = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            match record(tracing::Level::ERROR, &panic.to_string()) {
                Some(record) => eprintln!("{record}"),
                None => plain(panic),
            }
        }));
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr);
        let lines = match self.log_format {
            Format::Json => lines.json().flatten_event(true).boxed(),
            Format::Text => lines
                .with_target(false)
                .with_ansi(has_colour(&stderr()))
                .fmt_fields(fields())
                .boxed(),
        };
        tracing_subscriber::registry().with(lines).with(self.log).init();
    }
}

/// Errors quote clusters and catalogs, which are neither to forge a line nor to drive the terminal.
fn fields() -> impl for<'a> FormatFields<'a> + Send + Sync {
    let write =
        debug_fn(|line, field, value| match (field.name(), one_line(&format!("{value:?}"))) {
            ("message", text) => line.write_str(&text),
            (name, text) => write!(line, "{name}={text}"),
        });
    write.delimited(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_field_stays_on_its_line() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lines = tracing_subscriber::fmt().with_writer(file.reopen().unwrap()).with_ansi(false);
        tracing::subscriber::with_default(lines.fmt_fields(fields()).finish(), || {
            tracing::warn!(error = %"a\nb\x1b[2J", cluster = "east", "it failed");
        });
        let log = std::fs::read_to_string(file.path()).unwrap();
        assert!(log.ends_with(" it failed error=a b\\u001b[2J cluster=\"east\"\n"), "{log}");
    }
}
