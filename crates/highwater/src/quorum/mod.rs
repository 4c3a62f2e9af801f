//! The `quorum` commands.

mod status;

use anyhow::Result;
use clap::{Args, Subcommand};

use crate::output::Output;
use crate::target::Target;

#[derive(Args)]
pub struct Quorum {
    #[command(subcommand)]
    verb: QuorumVerb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum QuorumVerb {
    /// Show the leader, and how far each voter and broker has followed the metadata log
    Status,
}

impl Quorum {
    pub async fn run(self, out: Output) -> Result<()> {
        let QuorumVerb::Status = self.verb;
        let deadline = self.target.deadline();
        out.show(&self.target.reporter(deadline).await?.quorum(deadline).await?, status::text)
    }
}
