//! `cluster elect`. An unclean election is held only in the partitions whose loss has been shown.

use std::collections::BTreeSet;
use std::time::Instant;

use anyhow::{Result, bail, ensure};
use clap::{Args, ValueEnum, value_parser};
use highwater_admin::report::{Partition, Replica};
use highwater_client::Error;
use highwater_common::control::Election;
use serde::Serialize;

use crate::args;
use crate::confirm::confirm;
use crate::output::{self, Output, count, list, or_dash};
use crate::target::Target;

#[derive(Args)]
pub struct Elect {
    kind: Kind,
    /// Only in this topic [default: all]
    #[arg(long, value_name = "NAME", value_parser = args::topic_name)]
    topic: Option<String>,
    /// Only in this partition of it
    #[arg(long, value_name = "INDEX", requires = "topic", value_parser = value_parser!(i32).range(0..))]
    partition: Option<i32>,
    /// Hold unclean elections without asking
    #[arg(long, short)]
    yes: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    /// Give each partition back to its first replica, if that is in sync. Nothing is lost
    Preferred,
    /// Give each offline partition to its best live replica. Acknowledged records may be lost
    Unclean,
}

#[derive(Serialize)]
struct Elections {
    /// Those that needed an election.
    partitions: Vec<Outcome>,
}

#[derive(Serialize)]
struct Outcome {
    topic: String,
    partition: i32,
    elected: bool,
    leader_id: Option<i32>,
    error: Option<String>,
}

impl Elect {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let mut deadline = target.deadline();
        let (kafka, mut outcomes) = (target.kafka(deadline).await?, Vec::new());
        let mut chosen = None;
        if let Some(name) = &self.topic {
            let all = kafka.topic(name, deadline).await?.partitions.len() as i32;
            if let Some(index) = self.partition.filter(|&index| index >= all) {
                bail!("topic {name} has no partition {index}: it has {all}, numbered from 0");
            }
            chosen = Some((0..all).filter(|&index| self.wants(index)).map(|index| (name.clone(), index)).collect());
        }
        let election = match self.kind {
            Kind::Preferred => Election::Preferred,
            Kind::Unclean => {
                let shown = self.show_losses(target, &mut outcomes, deadline).await?;
                if !shown.is_empty() && !self.yes {
                    confirm("elected").await?;
                }
                deadline = target.deadline();
                chosen = Some(shown);
                Election::Unclean
            }
        };
        if chosen.as_ref().is_none_or(|chosen| !chosen.is_empty()) {
            for ((topic, partition), result) in kafka.elect_leaders(election, chosen, deadline).await? {
                if !matches!(result, Ok(false)) {
                    let (elected, error) = (result.is_ok(), result.err().map(cause));
                    outcomes.push(Outcome { topic, partition, elected, leader_id: None, error });
                }
            }
        }
        // The elections stand whether or not their winners can be looked up.
        if let Ok(metadata) = kafka.metadata(None, deadline).await {
            for outcome in &mut outcomes {
                let found = metadata.topics.binary_search_by(|topic| topic.name.cmp(&outcome.topic)).ok();
                outcome.leader_id =
                    found.and_then(|at| metadata.topics[at].leader(outcome.partition).ok()).map(|id| id.0);
            }
        }
        let failed = outcomes.iter().filter(|outcome| !outcome.elected).count();
        let shown = out.show(&Elections { partitions: outcomes }, text);
        ensure!(failed == 0, "{} failed", count(failed as i64, "election"));
        shown
    }

    fn wants(&self, index: i32) -> bool {
        self.partition.is_none_or(|wanted| wanted == index)
    }

    /// Gives the offline partitions that have a live replica. Those without one go to `failed`.
    async fn show_losses(
        &self,
        target: &Target,
        failed: &mut Vec<Outcome>,
        deadline: Instant,
    ) -> Result<Vec<(String, i32)>> {
        let reporter = target.reporter(deadline).await?;
        let (cluster, topics) = tokio::try_join!(reporter.cluster(deadline), reporter.topics(deadline))?;
        let serving = BTreeSet::from_iter(cluster.brokers.iter().filter(|it| !it.fenced).map(|it| it.node_id));
        let offline = topics.topics.into_iter().filter(|topic| topic.partitions.offline > 0).map(|topic| topic.name);
        let (mut shown, mut rows) = (Vec::new(), Vec::new());
        for name in offline.filter(|name| self.topic.as_ref().is_none_or(|wanted| wanted == name)) {
            // Each report may wait for a silent broker, so each has the whole timeout.
            let partitions = reporter.topic(&name, target.deadline()).await?.partitions;
            for it in partitions.iter().filter(|it| it.leader_id.is_none() && self.wants(it.partition)) {
                let (topic, partition) = (name.clone(), it.partition);
                if it.replicas.iter().any(|replica| serving.contains(&replica.node_id)) {
                    rows.push(loss(&name, it, &serving));
                    shown.push((topic, partition));
                } else {
                    let error = Some("no replica is alive".to_owned());
                    failed.push(Outcome { topic, partition, elected: false, leader_id: None, error });
                }
            }
        }
        if !rows.is_empty() {
            output::say(output::table(["TOPIC", "PARTITION", "LIVE:LEO", "WAITING-FOR", "MAY-LOSE"], rows));
            output::say(
                "\nThe live replica with the latest epoch, and then the longest log, will lead. The records that it lacks\n\
                 are lost for good, acknowledged or not: a replica that returns with them cuts them off.",
            );
        }
        Ok(shown)
    }
}

/// In a table, the broker's own words are enough.
fn cause(error: Error) -> String {
    match error {
        Error::Server { message: Some(message), .. } => message,
        error => error.to_string(),
    }
}

fn loss(topic: &str, partition: &Partition, serving: &BTreeSet<i32>) -> [String; 5] {
    let live = || partition.replicas.iter().filter(|replica| serving.contains(&replica.node_id));
    let end = |it: &Replica| format!("{}:{}", it.node_id, it.log_end_offset.map_or("?".into(), |end| end.to_string()));
    // The longest log need not win, so the shortest bounds the loss.
    let from = live().map(|replica| replica.log_end_offset).min().flatten();
    let awaited = partition.waiting_for.iter().flat_map(|it| &it.node_ids).filter(|id| !serving.contains(id));
    [
        topic.to_owned(),
        partition.partition.to_string(),
        list(live().map(end)),
        list(awaited),
        from.map_or("what the winner lacks".into(), |from| format!("offsets from {from} on")),
    ]
}

fn text(Elections { partitions }: &Elections) -> String {
    if partitions.is_empty() {
        return "No partition needs an election.".into();
    }
    let row = |it: &Outcome| {
        let result = it.error.clone().unwrap_or_else(|| "elected".into());
        [it.topic.clone(), it.partition.to_string(), or_dash(it.leader_id), result]
    };
    output::table(["TOPIC", "PARTITION", "LEADER", "RESULT"], partitions.iter().map(row))
}
