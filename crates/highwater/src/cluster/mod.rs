//! The `cluster` commands.

mod describe;
mod doctor;
mod elect;
mod events;
mod health;
mod verify;

use std::time::Instant;

use anyhow::Result;
use clap::{Args, Subcommand};
use highwater_admin::AdminClient;

use crate::output::Output;
use crate::target::Target;

#[derive(Args)]
pub struct Cluster {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the controllers and brokers, and how many partitions are in trouble
    Describe,
    /// Judge the control plane and the data plane, and fail unless both are healthy
    Health(health::Health),
    /// Fail if stopping a node now would break a partition's min ISR or the quorum
    CanStop(health::CanStop),
    /// Show what has happened: elections, fencings, ISR changes, settings, moves and rebalances
    Events(events::Events),
    /// Look for addresses that cannot be reached, weak replication and disks that will fill, and name each fix
    Doctor,
    /// Move every replica off a broker, and say when it is safe to stop. Run it again to resume
    Decommission(crate::balance::Decommission),
    /// Elect partitions' leaders
    Elect(elect::Elect),
    /// Compare the metadata, the brokers, the replicas' logs and the groups' offsets, and fail if they disagree
    Verify(verify::Verify),
}

impl Cluster {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.verb {
            Verb::Describe => describe::run(&self.target, out).await,
            Verb::Health(health) => health.run(&self.target, out).await,
            Verb::CanStop(can_stop) => can_stop.run(&self.target, out).await,
            Verb::Events(events) => events.run(&self.target, out).await,
            Verb::Doctor => doctor::run(&self.target, out).await,
            Verb::Decommission(decommission) => decommission.run(&self.target, out).await,
            Verb::Elect(elect) => elect.run(&self.target, out).await,
            Verb::Verify(verify) => verify.run(&self.target, out).await,
        }
    }
}

/// One node to put a slow question to.
async fn witness(target: &Target, deadline: Instant) -> Result<AdminClient> {
    Ok(target.admin(deadline).await?.awake(deadline).await?)
}
