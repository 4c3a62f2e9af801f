//! `group reset`: works out each partition's new offset, shows the effect, and commits it from outside the group.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use anyhow::{Result, bail};
use chrono::DateTime;
use clap::{ArgGroup, Args, value_parser};
use highwater_client::{Cluster, Commits, OffsetQuery};
use highwater_common::{Offset, Timestamp};
use serde::Serialize;

use super::{Id, agree, idle_commits, refusal};
use crate::args;
use crate::output::{self, Output, count, or_dash, word};
use crate::target::Target;

#[derive(Args)]
#[command(group = ArgGroup::new("to").required(true).args(["to_earliest", "to_latest", "to_offset", "to_time"]))]
pub struct Reset {
    #[command(flatten)]
    id: Id,
    /// To the first record that the log still holds
    #[arg(long)]
    to_earliest: bool,
    /// To the end of the log
    #[arg(long)]
    to_latest: bool,
    /// To this offset, or the nearest that the log has
    #[arg(long, value_name = "N", value_parser = value_parser!(i64).range(0..))]
    to_offset: Option<i64>,
    /// To the first record at or after a time: 2026-01-31T09:00:00Z, epoch milliseconds, or how long ago, such as 90m
    #[arg(long, alias = "to-datetime", value_name = "TIME", value_parser = time)]
    to_time: Option<Timestamp>,
    /// A topic, or some of its partitions, such as orders:0,2. May be repeated [default: all with a commit]
    #[arg(long = "topic", value_name = "NAME[:N,...]", value_parser = selection)]
    topics: Vec<(String, Option<BTreeSet<i32>>)>,
    /// Show the effect, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let written = || DateTime::parse_from_rfc3339(text).ok().map(|time| time.timestamp_millis());
    let ago = || {
        let seconds = args::seconds(text.trim_end_matches("ago").trim_end())?;
        // Without a unit, it could be meant as either a time or a duration.
        (seconds >= 0.0 && text.ends_with(char::is_alphabetic)).then(|| Timestamp::now().0 - (seconds * 1000.0) as i64)
    };
    let millis = text.parse().ok().or_else(written).or_else(ago).filter(|millis| *millis >= 0);
    millis.map(Timestamp).ok_or("expected a time since 1970: 2026-01-31T09:00:00Z, epoch milliseconds, or 90m, 12h, 7d")
}

fn selection(text: &str) -> Result<(String, Option<BTreeSet<i32>>), String> {
    let Some((name, partitions)) = text.split_once(':') else { return Ok((args::topic_name(text)?, None)) };
    let partitions = partitions.split(',').map(|index| index.parse().ok().filter(|index| *index >= 0));
    let partitions = partitions.collect::<Option<_>>().ok_or("expected partitions such as orders:0,2")?;
    Ok((args::topic_name(name)?, Some(partitions)))
}

#[derive(Serialize)]
struct Plan<'a> {
    group_id: &'a str,
    applied: bool,
    partitions: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: i32,
    old_offset: Option<Offset>,
    new_offset: Offset,
    /// Of the offsets that the log holds. Unknown without an old offset.
    skipped: Option<i64>,
    read_again: Option<i64>,
    /// Why the new offset is not the one that was asked for.
    note: Option<String>,
}

impl Reset {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (id, deadline) = (self.id.get(), target.deadline());
        let kafka = target.kafka(deadline).await?;
        let commits = match idle_commits(&kafka, id, deadline).await? {
            Some(commits) if !(commits.is_empty() && self.topics.is_empty()) => commits,
            Some(_) => bail!("group {id:?} has no offsets; choose a topic with --topic"),
            None if self.topics.is_empty() => bail!("group {id:?} does not exist; with --topic, a reset creates it"),
            None => {
                output::say(format!("Group {id:?} does not exist, and the reset creates it."));
                Commits::new()
            }
        };
        let mut plan = Plan { group_id: id, applied: false, partitions: Vec::new() };
        for (topic, partitions) in self.scope(&commits) {
            let partitions = partitions.map(Vec::from_iter);
            plan.partitions.extend(self.moves(&kafka, &topic, partitions.as_deref(), &commits, deadline).await?);
        }
        if self.dry_run {
            return out.show(&plan, |plan| effect(plan) + "\nThis was a dry run, and nothing was changed.");
        }
        if !self.yes {
            output::say(effect(&plan));
            agree(&kafka, id, &commits, "changed", target).await?;
        }
        let new = plan.partitions.iter().map(|it| ((it.topic.clone(), it.partition), it.new_offset)).collect();
        kafka.commit(id, &new, target.deadline()).await.map_err(|error| refusal(id, error))?;
        plan.applied = true;
        let done = format!("Reset {} of group {id:?}.", count(plan.partitions.len() as i64, "offset"));
        out.show(&plan, |plan| if self.yes { format!("{}\n{done}", effect(plan)) } else { done })
    }

    /// Each topic with its chosen partitions, or with `None` for all.
    fn scope(&self, commits: &Commits) -> BTreeMap<String, Option<BTreeSet<i32>>> {
        let committed = commits.keys().filter(|_| self.topics.is_empty());
        let committed = committed.map(|(topic, index)| (topic.clone(), Some(BTreeSet::from([*index]))));
        let mut scope = BTreeMap::new();
        for (topic, chosen) in self.topics.iter().cloned().chain(committed) {
            match (scope.entry(topic).or_insert(Some(BTreeSet::new())), chosen) {
                (Some(all), Some(chosen)) => all.extend(chosen),
                (all, _) => *all = None,
            }
        }
        scope
    }

    async fn moves(
        &self,
        kafka: &Cluster,
        topic: &str,
        partitions: Option<&[i32]>,
        commits: &Commits,
        deadline: Instant,
    ) -> Result<Vec<Move>> {
        let ask = async |query| match kafka.list_offsets(topic, partitions, query, deadline).await {
            Err(error) if error.is_unknown_topic() => bail!("topic {} does not exist", word(topic)),
            listed => Ok(BTreeMap::from_iter(listed?.into_iter().filter_map(|it| Some((it.partition, it.offset?))))),
        };
        // The end is read first, so that a record that arrives during the search by time is not skipped.
        let (starts, ends) = tokio::try_join!(ask(OffsetQuery::Earliest), ask(OffsetQuery::Latest))?;
        let at_time = match self.to_time {
            Some(time) => ask(OffsetQuery::At(time)).await?,
            None => BTreeMap::new(),
        };
        let bounds =
            starts.into_iter().filter_map(|(index, start)| Some((index, start, start.max(*ends.get(&index)?))));
        let moves = bounds.map(|(partition, start, end)| {
            let (new_offset, note) = match (self.to_offset.map(Offset), at_time.get(&partition)) {
                (Some(asked), _) if asked < start => (start, Some(format!("{asked} is clamped to the log's start"))),
                (Some(asked), _) if asked > end => (end, Some(format!("{asked} is clamped to the log's end"))),
                (Some(offset), _) | (None, Some(&offset)) => (offset, None),
                (None, None) if self.to_earliest => (start, None),
                (None, None) => (end, self.to_time.map(|_| "no record is that late, so the log's end".to_owned())),
            };
            let old_offset = commits.get(&(topic.to_owned(), partition)).copied();
            let forward = old_offset.map(|old| new_offset.0 - old.clamp(start, end).0);
            let (skipped, read_again) = (forward.map(|by| by.max(0)), forward.map(|by| (-by).max(0)));
            Move { topic: topic.to_owned(), partition, old_offset, new_offset, skipped, read_again, note }
        });
        Ok(moves.collect())
    }
}

fn effect(Plan { partitions, .. }: &Plan<'_>) -> String {
    let row = |it: &Move| {
        let (old, new) = (or_dash(it.old_offset), it.new_offset.to_string());
        let note = it.note.clone().unwrap_or_default();
        [word(&it.topic), it.partition.to_string(), old, new, or_dash(it.skipped), or_dash(it.read_again), note]
    };
    let note = if partitions.iter().any(|it| it.note.is_some()) { "NOTE" } else { "" };
    let head = ["TOPIC", "PARTITION", "CURRENT-OFFSET", "NEW-OFFSET", "SKIPPED", "READ-AGAIN", note];
    let total = |of: fn(&Move) -> Option<i64>| partitions.iter().filter_map(of).fold(0, i64::saturating_add);
    let (skipped, again) = (count(total(|it| it.skipped), "record"), count(total(|it| it.read_again), "record"));
    let fresh = match partitions.iter().filter(|it| it.old_offset.is_none()).count() {
        0 => String::new(),
        fresh => format!(", not counting {} without a commit", count(fresh as i64, "partition")),
    };
    let table = output::table(head, partitions.iter().map(row));
    format!("{table}\n\nThe group skips {skipped} and reads {again} again{fresh}.")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_time_is_a_date_with_its_zone_or_epoch_milliseconds_or_a_duration_ago() {
        for text in ["1970-01-01T01:00:01.5+01:00", "1500"] {
            assert_eq!(time(text), Ok(Timestamp(1500)));
        }
        for text in ["7d", "168h ago"] {
            assert_eq!((Timestamp::now().0 - time(text).unwrap().0 + 1_800_000) / 3_600_000, 168);
        }
        for text in ["", "-1", "1.5", "-5m", "2026-01-31T09:00:00", "1969-01-01T00:00:00Z", "99999999999999999999d"] {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
