//! The `group` commands. `list` and `delete` are here; the others have files of their own.

mod describe;
mod reset;

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use clap::{ArgGroup, Args, Subcommand};
use highwater_admin::operate::groups::{self, idle_commits};
use highwater_admin::report::{GroupSummary, Groups};
use highwater_client::{Cluster, Commits};

use crate::args;
use crate::confirm::confirm;
use crate::output::{self, Output, count, word};
use crate::target::Target;

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    verb: Verb,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Verb {
    /// List the groups
    List,
    /// Show how far a group's commits are behind, in records and in seconds, and why
    Describe(describe::Describe),
    /// Move the committed offsets of a group without members, after showing the effect and asking
    Reset(reset::Reset),
    /// Delete a group without members and its committed offsets, after asking
    Delete(Delete),
}

#[derive(Args)]
#[command(group = ArgGroup::new("which").required(true).args(["id", "group"]))]
struct Id {
    /// The group
    #[arg(value_parser = args::group_id)]
    id: Option<String>,
    /// The group, as Kafka's tools take it
    #[arg(long, value_name = "ID", value_parser = args::group_id)]
    group: Option<String>,
}

impl Id {
    fn get(&self) -> &str {
        self.id.as_ref().or(self.group.as_ref()).expect("the parser requires one")
    }
}

#[derive(Args)]
struct Delete {
    #[command(flatten)]
    id: Id,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

impl Group {
    pub async fn run(self, out: Output) -> Result<()> {
        match self.verb {
            Verb::List => list(&self.target, out).await,
            Verb::Describe(describe) => describe.run(&self.target, out).await,
            Verb::Reset(reset) => reset.run(&self.target, out).await,
            Verb::Delete(delete) => delete.run(&self.target, out).await,
        }
    }
}

async fn list(target: &Target, out: Output) -> Result<()> {
    let deadline = target.deadline();
    let groups = target.reporter(deadline).await?.groups(deadline).await?;
    let row = |it: &GroupSummary| {
        let [id, state, protocol, kind] = [&it.group_id, &it.state, &it.protocol, &it.protocol_type].map(|it| word(it));
        [id, state, it.member_count.to_string(), protocol, kind, it.coordinator_id.to_string()]
    };
    out.show(&groups, |Groups { groups, offline_partitions, unreachable, .. }| {
        let head = ["GROUP", "STATE", "MEMBERS", "PROTOCOL", "TYPE", "COORDINATOR"];
        let mut text = output::table(head, groups.iter().map(row)) + &output::gaps(unreachable);
        if *offline_partitions > 0 {
            let offline = count(*offline_partitions, "offline partition");
            text += &format!("\nThe groups in {offline} of __consumer_offsets are missing.");
        }
        text
    })
}

/// Asks, and makes sure that the answer was to what is still so.
async fn agree(kafka: &Cluster, id: &str, shown: &Commits, done: &str, target: &Target) -> Result<()> {
    confirm(done).await?;
    if idle_commits(kafka, id, target.deadline()).await?.unwrap_or_default() != *shown {
        bail!("group {id:?} has committed meanwhile; nothing was {done}");
    }
    Ok(())
}

impl Delete {
    async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (id, deadline) = (self.id.get(), target.deadline());
        let kafka = target.kafka(deadline).await?;
        let Some(commits) = idle_commits(&kafka, id, deadline).await? else { bail!("group {id:?} does not exist") };
        let mut offsets = count(commits.len(), "committed offset");
        if !commits.is_empty() {
            offsets += &format!(" in {}", output::list(BTreeSet::from_iter(commits.keys().map(|it| word(&it.0)))));
        }
        if !self.yes {
            output::say(format!("This deletes group {id:?} for good, with {offsets}."));
            output::say("A consumer that joins it later starts where its auto.offset.reset says.");
            agree(&kafka, id, &commits, "deleted", target).await?;
        }
        let result = groups::delete(&kafka, id, &commits, target.deadline()).await?;
        out.show(&result, |_| format!("Deleted group {id:?}, with {offsets}."))
    }
}
