//! How a command fails: the cause, a hint that says what to do, and an exit code.

use std::fmt;
use std::io::{self, ErrorKind};
use std::process::ExitCode;

use clap::builder::styling::AnsiColor;

use crate::output::{harmless, paint};

/// Advice printed after an error. Attach it with [`WithHint::hint`].
#[derive(Debug)]
struct Hint(String);

impl fmt::Display for Hint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

pub trait WithHint<T> {
    /// Says what the user can do about the error.
    fn hint(self, hint: impl Into<String>) -> anyhow::Result<T>;
}

impl<T, E: Into<anyhow::Error>> WithHint<T> for Result<T, E> {
    fn hint(self, hint: impl Into<String>) -> anyhow::Result<T> {
        self.map_err(|error| error.into().context(Hint(hint.into())))
    }
}

/// Ends a command that has already printed its findings, with this exit code.
#[derive(Debug)]
pub struct Exit(pub u8);

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "exit code {}", self.0)
    }
}

impl std::error::Error for Exit {}

pub fn report(error: &anyhow::Error) -> ExitCode {
    if let Some(Exit(code)) = error.downcast_ref() {
        return ExitCode::from(*code);
    }
    // The reader of our output, such as `head`, has seen enough.
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    let (cause, hint) = describe(error);
    if let Some(mut record) = crate::logging::record(tracing::Level::ERROR, &cause) {
        if let Some(hint) = hint {
            record["hint"] = hint.into();
        }
        eprintln!("{record}");
        return ExitCode::FAILURE;
    }
    eprintln!("{} {}", paint(&io::stderr(), AnsiColor::Red, "error:"), harmless(&cause));
    if let Some(hint) = hint {
        eprintln!("{} {}", paint(&io::stderr(), AnsiColor::Cyan, "hint:"), harmless(hint));
    }
    ExitCode::FAILURE
}

fn describe(error: &anyhow::Error) -> (String, Option<&str>) {
    let hint = error.downcast_ref::<Hint>().map(|hint| hint.0.as_str());
    let mut causes: Vec<String> = Vec::new();
    for cause in error.chain().map(ToString::to_string) {
        // Many errors repeat their source in their own message.
        let repeated = causes.last().is_some_and(|outer| outer.contains(&cause));
        if !repeated && Some(cause.as_str()) != hint {
            causes.push(cause);
        }
    }
    (causes.join(": "), hint)
}

#[cfg(test)]
mod tests {
    use anyhow::Context;

    use super::*;

    #[test]
    fn the_hint_is_kept_apart_from_the_causes() {
        let failed: Result<(), _> = Err(io::Error::other("disk full"));
        let error = failed.hint("free some space").context("cannot save").unwrap_err();
        assert_eq!(describe(&error), ("cannot save: disk full".into(), Some("free some space")));
    }
}
