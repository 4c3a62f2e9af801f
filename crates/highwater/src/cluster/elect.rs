//! `cluster elect`. An unclean election is held only in the partitions whose loss has been shown.

use std::collections::BTreeMap;
use std::time::Instant;

use anyhow::{Result, ensure};
use clap::{Args, ValueEnum, value_parser};
use highwater_admin::operate::elections::Ballot;
use highwater_admin::report::{self, Candidate, ElectionKind, ElectionLoss, Elections};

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
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for it in partitions {
        alike.entry((&it.topic, it.error.as_deref(), it.leader_id)).or_default().push(it.partition);
    }
    let rows = alike.into_iter().map(|((topic, error, leader), indexes)| {
        [topic.clone(), output::runs(indexes), or_dash(leader), error.unwrap_or("elected").into()]
    });
    output::table(["TOPIC", "PARTITIONS", "LEADER", "RESULT"], rows)
}

#[cfg(test)]
mod tests {
    use highwater_admin::report::ElectionOutcome;

    use super::*;

    #[test]
    fn partitions_that_fare_alike_share_a_row() {
        let outcome = |partition| {
            let error = (partition != 3).then(|| "not in the ISR".to_owned());
            ElectionOutcome { topic: "orders".into(), partition, elected: error.is_none(), leader_id: Some(2), error }
        };
        let shown = text(&Elections { partitions: (0..5).map(outcome).collect(), losses: Vec::new() });
        let rows = Vec::from_iter(shown.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()).join(" ")));
        assert_eq!(rows, ["orders 3 2 elected", "orders 0-2,4 2 not in the ISR"]);
    }
}
