//! `drill`: breaks a cluster on purpose, and accounts for every record.

mod run;
mod verify;
mod watch;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::output::Output;

#[derive(Args)]
pub struct Drill {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// List the built-in drills, or check a drill file
    List(run::List),
    /// Start a local cluster, load it, break it, heal it, and give a verdict
    Run(run::Run),
    /// Load and measure an existing cluster while you break it, and give a verdict
    Watch(watch::Watch),
    /// Hold the ledger that a watch saved against what the cluster has now
    Verify(verify::Verify),
}

impl Drill {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.command {
            Command::List(list) => list.run(out),
            Command::Run(run) => run.run(out).await,
            Command::Watch(watch) => watch.run(out).await,
            Command::Verify(verify) => verify.run(out).await,
        }
    }
}
