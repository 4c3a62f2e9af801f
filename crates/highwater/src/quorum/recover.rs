//! `quorum recover`: says what a forced recovery will do and may lose, and does it with consent.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use chrono::DateTime;
use clap::Args;
use highwater_common::identity::Storage;
use highwater_common::metadata::Image;
use highwater_common::{ClusterId, QuorumId};
use highwater_controller::{Backup, Recovery, Remains, VoterId};
use serde_json::json;

use super::controller_of;
use crate::confirm;
use crate::output::{self, Output};

const CONSENT: &str = "accept loss";
const MAX_TOPICS_NAMED: usize = 50;

#[derive(Args)]
pub struct Recover {
    /// The properties file of the controller that becomes the one voter. It must be formatted, and stopped
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// Start from this file of `quorum backup`, instead of the controller's own log
    #[arg(long, value_name = "FILE")]
    backup: Option<PathBuf>,
    /// Agree to lose whatever was decided after that metadata, without being asked
    #[arg(long)]
    accept_loss: bool,
}

/// The metadata to go on from.
struct Source {
    described: String,
    quorum: QuorumId,
    predecessors: Vec<QuorumId>,
    image: Image,
}

impl Source {
    fn backup(file: &Path, cluster: ClusterId) -> Result<Self> {
        let Backup { cluster: theirs, quorum, predecessors, taken_at, image } = Backup::read(file)?;
        let file = file.display();
        ensure!(theirs == cluster, "{file} is of cluster {theirs}, and this node is formatted for {cluster}");
        let taken_at = output::or_dash(DateTime::from_timestamp(taken_at.0 / 1000, 0));
        Ok(Self { described: format!("the backup {file}, taken {taken_at}"), quorum, predecessors, image })
    }

    fn survivor(folder: &Path, voter: VoterId) -> Result<Self> {
        let remains = Remains::read(folder).context("recover on a controller that has its log, or pass --backup")?;
        ensure!(remains.owner == voter, "{} is that of {}, not of {voter}", folder.display(), remains.owner);
        let doubtful = remains.log.iter().filter(|entry| entry.offset > remains.committed).count();
        let described = format!("{}, including {doubtful} of its entries not known to be committed", folder.display());
        let (quorum, predecessors) = (remains.quorum, remains.predecessors.clone());
        Ok(Self { described, quorum, predecessors, image: remains.into_image() })
    }
}

impl Recover {
    pub async fn run(self, out: Output) -> Result<()> {
        let (config, folder) = controller_of(&self.config)?;
        // Its locks keep the node from running meanwhile.
        let storage = Storage::open(&config)?;
        let (cluster, node) = (storage.metadata().cluster, config.id);
        let voter = VoterId { node, directory: storage.metadata().directory };
        let own = config.voters.iter().find(|voter| voter.id == node).expect("a controller lists itself");
        let Source { described, quorum: old, predecessors, image } = match &self.backup {
            Some(file) => Source::backup(file, cluster)?,
            None => Source::survivor(&folder, voter)?,
        };
        // The brokers would refuse a second successor, and its epochs would be those of the first.
        if let Ok(own) = Remains::read(&folder) {
            ensure!(
                !own.predecessors.contains(&old),
                "quorum {old} has been recovered here already, as {}: start the controller, or recover without --backup",
                own.quorum
            );
        }
        let offset = image.offset();
        let recovery = Recovery::new((voter, own.address.clone()), image, old, predecessors)?;
        let topics = Vec::from_iter(recovery.image().topics().map(|topic| &*topic.name));
        let brokers = Vec::from_iter(recovery.image().awaited_brokers());

        let (named, awaited) = (output::list(topics.iter().take(MAX_TOPICS_NAMED)), output::list(&brokers));
        let more = topics.len().checked_sub(MAX_TOPICS_NAMED).filter(|more| *more > 0);
        let more = more.map_or(String::new(), |more| format!(" and {more} more"));
        output::say(format!(
            "Cluster  {cluster}\nFrom     {described}\nReaches  metadata offset {offset} of quorum {old}\n\
             Topics   {named}{more}\nBrokers  {awaited}\n\n\
             This founds a new quorum whose one voter is controller {node}, and locks the old voters out.\n\
             They must stay stopped. What {} holds now is kept beside it.\n\
             Partitions get their leaders when those brokers have reported their logs.\n\n\
             Whatever was decided after offset {offset} is lost: a topic made later is unknown, and brokers set its\n\
             folders aside; a topic deleted later comes back empty. Settings, users and ACLs are as they were then,\n\
             so an older retention deletes records as soon as partitions have leaders. A broker that joined later is\n\
             not waited for, so start it first. If a majority of the voters can be started, start them instead.\n",
            folder.display()
        ));
        if !self.accept_loss {
            ask_consent().await?;
        }
        let kept = recovery.carry_out(&folder).with_context(|| format!("cannot recover {}", folder.display()))?;
        let (quorum, kept) = (recovery.quorum(), kept.map(|kept| kept.display().to_string()));
        let result = json!({
            "cluster_id": cluster.to_string(),
            "quorum_id": quorum.to_string(),
            "replaced_quorum_id": old.to_string(),
            "node_id": node,
            "recovered_offset": offset,
            "metadata_offset": recovery.image().offset(),
            "topics": topics,
            "awaited_brokers": brokers,
            "old_folder": kept,
        });
        out.show(&result, |_| {
            let kept = kept.as_ref().map_or(String::new(), |kept| format!(" The old folder is now {kept}."));
            format!(
                "Founded quorum {quorum}.{kept}\nStart controller {node}, then add others with `highwater quorum add`."
            )
        })
    }
}

/// A `y` is too easily typed for this.
async fn ask_consent() -> Result<()> {
    if confirm::ask(&format!("Type \"{CONSENT}\" to go on: ")).await?.as_deref() != Some(CONSENT) {
        output::say("");
        bail!("there was no consent, so nothing was changed; --accept-loss goes on without asking");
    }
    Ok(())
}
