//! `cluster elect`. An unclean election is held only in the partitions whose loss has been shown.

use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use highwater_admin::operate::elections::Ballot;
use highwater_admin::report::{self, Candidate, ElectionKind, ElectionLoss, ElectionOutcome, Elections};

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

impl Elect {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let kind = match self.kind {
            Kind::Preferred => ElectionKind::Preferred,
            Kind::Unclean => ElectionKind::Unclean,
        };
        let asked = report::Elect { kind, topic: self.topic, partition: self.partition, ..report::Elect::default() };
        let mut deadline = target.deadline();
        let kafka = target.kafka(deadline).await?;
        let mut ballot = Ballot::open(&kafka, &asked, deadline).await?;
        if kind == ElectionKind::Unclean {
            show_losses(&mut ballot, target, deadline).await?;
            if !ballot.result.losses.is_empty() && !self.yes {
                confirm("elected").await?;
            }
            deadline = target.deadline();
        }
        let elections = ballot.hold(deadline).await?;
        let failed = elections.partitions.iter().filter(|outcome| !outcome.elected).count();
        let shown = out.show(&elections, text);
        ensure!(failed == 0, "{} failed", count(failed, "election"));
        shown
    }
}

async fn show_losses(ballot: &mut Ballot<'_>, target: &Target, deadline: Instant) -> Result<()> {
    let reporter = target.reporter(deadline).await?;
    let (cluster, topics) = tokio::try_join!(reporter.cluster(deadline), reporter.topics(deadline))?;
    for name in ballot.at_stake(topics) {
        // Each report may wait for a silent broker, so each has the whole timeout.
        ballot.weigh(&reporter.topic(&name, target.deadline()).await?, &cluster.brokers);
    }
    if !ballot.result.losses.is_empty() {
        let rows = ballot.result.losses.iter().map(loss);
        output::say(output::table(["TOPIC", "PARTITION", "LIVE:LEO", "WAITING-FOR", "MAY-LOSE"], rows));
        output::say(
            "\nThe live replica with the latest epoch, and then the longest log, will lead. The records that it lacks\n\
             are lost for good, acknowledged or not: a replica that returns with them cuts them off.",
        );
    }
    Ok(())
}

fn loss(loss: &ElectionLoss) -> [String; 5] {
    let end =
        |it: &Candidate| format!("{}:{}", it.node_id, it.log_end_offset.map_or("?".into(), |end| end.to_string()));
    [
        loss.topic.clone(),
        loss.partition.to_string(),
        list(loss.live.iter().map(end)),
        list(&loss.waiting_for),
        loss.may_lose_from.map_or("what the winner lacks".into(), |from| format!("offsets from {from} on")),
    ]
}

fn text(Elections { partitions, .. }: &Elections) -> String {
    if partitions.is_empty() {
        return "No partition needs an election.".into();
    }
    let row = |it: &ElectionOutcome| {
        let result = it.error.clone().unwrap_or_else(|| "elected".into());
        [it.topic.clone(), it.partition.to_string(), or_dash(it.leader_id), result]
    };
    output::table(["TOPIC", "PARTITION", "LEADER", "RESULT"], partitions.iter().map(row))
}
