//! `olmfleet completions`.

use clap::CommandFactory;
use clap_complete::Shell;

use crate::{Cli, output};

/// Print a completion script for your shell, as in `source <(olmfleet completions bash)`
#[derive(clap::Args)]
pub struct Args {
    shell: Shell,
}

impl Args {
    pub fn run(self) -> anyhow::Result<()> {
        // Given stdout itself, the generator would panic when the pipe is closed.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "olmfleet", &mut script);
        Ok(output::print(&String::from_utf8(script)?)?)
    }
}
