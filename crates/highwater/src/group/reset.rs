//! `group reset`: shows where each partition's offset would go, asks, and moves it.

use anyhow::Result;
use clap::{ArgGroup, Args, value_parser};
use highwater_admin::events::parse_time;
use highwater_admin::operate::groups::{apply_reset, plan_reset};
use highwater_admin::report::{NewOffset, OffsetsReset, ResetOffsets, ResetTo, TopicChoice};
use highwater_common::Timestamp;

use super::{Id, agree};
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
    topics: Vec<TopicChoice>,
    /// Show the effect, and change nothing
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
}

fn time(text: &str) -> Result<Timestamp, &'static str> {
    let time = parse_time(text, Timestamp::now()).ok().filter(|time| time.0 >= 0);
    time.ok_or("expected a time since 1970: 2026-01-31T09:00:00Z, epoch milliseconds, or 90m, 12h, 7d")
}

fn selection(text: &str) -> Result<TopicChoice, String> {
    let Some((name, partitions)) = text.split_once(':') else {
        return Ok(TopicChoice { topic: args::topic_name(text)?, partitions: None });
    };
    let partitions = partitions.split(',').map(|index| index.parse().ok().filter(|index| *index >= 0));
    let partitions = partitions.collect::<Option<_>>().ok_or("expected partitions such as orders:0,2")?;
    Ok(TopicChoice { topic: args::topic_name(name)?, partitions: Some(partitions) })
}

impl Reset {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (id, deadline) = (self.id.get(), target.deadline());
        let to = match (self.to_offset, self.to_time) {
            (Some(offset), _) => ResetTo::Offset(offset),
            (_, Some(time)) => ResetTo::TimeMs(time.0),
            _ if self.to_earliest => ResetTo::Earliest,
            _ => ResetTo::Latest,
        };
        let (kafka, asked) =
            (target.kafka(deadline).await?, ResetOffsets { to, topics: self.topics, dry_run: self.dry_run });
        let (mut plan, commits) = plan_reset(&kafka, id, &asked, deadline).await?;
        if plan.creates_group {
            output::say(format!("Group {id:?} does not exist, and the reset creates it."));
        }
        if asked.dry_run {
            return out.show(&plan, |plan| effect(plan) + "\nThis was a dry run, and nothing was changed.");
        }
        if !self.yes {
            output::say(effect(&plan));
            agree(&kafka, id, &commits, "changed", target).await?;
        }
        apply_reset(&kafka, &mut plan, target.deadline()).await?;
        let done = format!("Reset {} of group {id:?}.", count(plan.partitions.len(), "offset"));
        out.show(&plan, |plan| if self.yes { format!("{}\n{done}", effect(plan)) } else { done })
    }
}

fn effect(OffsetsReset { partitions, .. }: &OffsetsReset) -> String {
    let row = |it: &NewOffset| {
        let (old, new) = (or_dash(it.old_offset), it.new_offset.to_string());
        let note = it.note.clone().unwrap_or_default();
        [word(&it.topic), it.partition.to_string(), old, new, or_dash(it.skipped), or_dash(it.read_again), note]
    };
    let note = if partitions.iter().any(|it| it.note.is_some()) { "NOTE" } else { "" };
    let head = ["TOPIC", "PARTITION", "CURRENT-OFFSET", "NEW-OFFSET", "SKIPPED", "READ-AGAIN", note];
    let total = |of: fn(&NewOffset) -> Option<i64>| partitions.iter().filter_map(of).fold(0, i64::saturating_add);
    let (skipped, again) = (count(total(|it| it.skipped), "record"), count(total(|it| it.read_again), "record"));
    let fresh = match partitions.iter().filter(|it| it.old_offset.is_none()).count() {
        0 => String::new(),
        fresh => format!(", not counting {} without a commit", count(fresh, "partition")),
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
        for text in
            ["", "-1", "1.5", "90 ago", "-5m", "2026-01-31T09:00:00", "1969-01-01T00:00:00Z", "99999999999999999999d"]
        {
            assert!(time(text).is_err(), "{text}");
        }
    }
}
