//! The `quorum` commands. Those for a live quorum ask a broker or an admin listener where the voters are, and then
//! speak to the controller listener. The others work on a stopped controller's folder.

mod backup;
mod dump;
mod recover;
mod status;
mod voters;

use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand};
use highwater_common::config::{NodeConfig, Sources, Voter};
use highwater_common::{ClusterId, NodeId};
use highwater_controller::metadata_folder;
use highwater_net::ControllerClient;

use crate::output::Output;
use crate::server;
use crate::target::Target;

#[derive(Args)]
pub struct Quorum {
    #[command(subcommand)]
    verb: Verb,
}

#[derive(Subcommand)]
enum Verb {
    /// Show the leader, and how far each voter and broker has followed the metadata log
    Status(Target),
    /// Make a running controller a voter, once it has caught up
    Add(voters::Add),
    /// Remove a voter
    Remove(voters::Remove),
    /// Save the committed metadata of a running quorum in a file
    Backup(backup::Save),
    /// Print a stopped controller's charter, snapshot and log
    Dump(dump::Dump),
    /// Found a new quorum from a stopped controller or a backup, after a majority is lost for good
    Recover(recover::Recover),
}

impl Quorum {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.verb {
            Verb::Status(target) => {
                let deadline = target.deadline();
                out.show(&target.reporter(deadline).await?.quorum(deadline).await?, status::text)
            }
            Verb::Add(add) => add.run(out).await,
            Verb::Remove(remove) => remove.run(out).await,
            Verb::Backup(save) => save.run(out).await,
            Verb::Dump(dump) => dump.run(out),
            Verb::Recover(recover) => recover.run(out).await,
        }
    }
}

/// A client of the controllers that `target` knows of.
async fn connect(target: &Target, deadline: Instant) -> Result<(ControllerClient, ClusterId)> {
    let cluster = target.reporter(deadline).await?.cluster(deadline).await?;
    let voters = cluster.controllers.iter().filter_map(|controller| {
        Some(Voter { id: NodeId(controller.node_id), address: controller.address.as_ref()?.parse().ok()? })
    });
    let voters = Vec::from_iter(voters);
    ensure!(!voters.is_empty(), "the cluster does not say where its controllers are; try --admin");
    let id = cluster.cluster_id.parse().context("this is not a Highwater cluster")?;
    Ok((ControllerClient::new(voters, id, None), id))
}

/// A controller's settings, and the folder that they give its metadata.
fn controller_of(file: &Path) -> Result<(NodeConfig, PathBuf)> {
    let config = server::load(Sources::from_file(file)?.with_environment(std::env::vars_os())?)?;
    let controller = config.controller.as_ref();
    let controller = controller.with_context(|| format!("process.roles in {} lacks controller", file.display()))?;
    let folder = metadata_folder(&controller.metadata_dir);
    Ok((config, folder))
}
