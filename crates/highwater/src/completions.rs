//! `completions`: the script with which a shell completes commands and flags.

use std::io::{self, Write};

use anyhow::Result;
use clap::{Args, Command};
use clap_complete::Shell;

use crate::output;

#[derive(Args)]
#[command(after_help = "For this session of bash: source <(highwater completions bash)")]
pub struct Completions {
    /// The shell that is to read it
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut command: Command) -> Result<()> {
        // The generator panics if a write fails, as it does once the reader of a pipe has left.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut command, "highwater", &mut script);
        output::written(io::stdout().write_all(&script))
    }
}
