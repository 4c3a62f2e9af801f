//! `topic alter`: has the cluster check every change, shows what can be lost, asks, and only then changes anything.

use std::time::Instant;

use anyhow::{Context, Result, bail};
use clap::{ArgGroup, Args, value_parser};
use highwater_client::{Cluster, ConfigEntry, ConfigResource, OffsetQuery, Topic};
use serde::Serialize;

use super::{Name, risks};
use crate::args::{self, Usage};
use crate::balance;
use crate::confirm::confirm;
use crate::output::{self, Output, count, word};
use crate::target::Target;

#[derive(Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
pub struct Alter {
    #[command(flatten)]
    pub(super) name: Name,
    /// How many partitions the topic is to have. They can only grow, and keys then map differently
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// How many replicas each partition is to have. The controller adds or removes them
    #[arg(long, group = "change", value_name = "N", value_parser = value_parser!(u16).range(1..))]
    replication_factor: Option<u16>,
    /// A setting to change, such as retention.ms=86400000
    #[arg(long = "config", group = "change", value_name = "KEY=VALUE", value_parser = args::key_value)]
    configs: Vec<(String, String)>,
    /// A setting that goes back to the cluster's default
    #[arg(long = "delete-config", group = "change", value_name = "KEY", value_delimiter = ',')]
    deleted_configs: Vec<String>,
    /// Delete the records below an offset. PARTITION may be all, and OFFSET may be end
    #[arg(long, group = "change", value_name = "PARTITION:OFFSET", value_delimiter = ',', value_parser = cut)]
    delete_records_before: Vec<Cut>,
    /// Check the changes and show what they would do, but make none
    #[arg(long)]
    validate_only: bool,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    pace: balance::Pace,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Cut {
    /// `None` is every partition.
    partition: Option<i32>,
    /// `None` is the high watermark.
    before: Option<i64>,
}

fn cut(text: &str) -> Result<Cut, &'static str> {
    const FORM: &str = "expected PARTITION:OFFSET, such as 0:1500, 0:end or all:end";
    let number = |text: &str, word| match text.trim() {
        text if text.eq_ignore_ascii_case(word) => Ok(None),
        text => text.parse().ok().filter(|number: &i64| *number >= 0).map(Some).ok_or(FORM),
    };
    let (partition, before) = text.split_once(':').ok_or(FORM)?;
    let partition = number(partition, "all")?.map(i32::try_from).transpose().map_err(|_| FORM)?;
    Ok(Cut { partition, before: number(before, "end")? })
}

/// What is to change, or has.
#[derive(Serialize)]
struct Alteration {
    name: String,
    applied: bool,
    settings: Vec<Setting>,
    old_partition_count: i32,
    partition_count: i32,
    deletions: Vec<Deletion>,
    /// What can be lost or upset.
    warnings: Vec<String>,
}

#[derive(Serialize)]
pub(super) struct Setting {
    pub name: String,
    pub old_value: Option<String>,
    pub new_value: Option<String>,
    /// Whether the new value is the cluster's, and not the topic's own.
    pub inherited: bool,
}

#[derive(Serialize)]
struct Deletion {
    partition: i32,
    old_start_offset: i64,
    new_start_offset: i64,
}

impl Alter {
    /// Replicas come last, since they take long.
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let alteration = self.alter(target).await?;
        if self.partitions.is_some() || !alteration.settings.is_empty() || !self.delete_records_before.is_empty() {
            out.show(&alteration, Alteration::text)?;
        }
        let Some(factor) = self.replication_factor else { return Ok(()) };
        balance::change_replication_factor(target, out, (self.name.get(), factor), &self.pace, self.validate_only).await
    }

    async fn alter(&self, target: &Target) -> Result<Alteration> {
        let (name, mut deadline) = (self.name.get(), target.deadline());
        let edits = self.edits()?;
        let kafka = target.kafka(deadline).await?;
        let topic = kafka.topic(name, deadline).await?;
        let mut alteration = self.check(&kafka, &topic, &edits, deadline).await?;
        alteration.warnings.iter().for_each(output::say);
        if !self.validate_only {
            if !alteration.warnings.is_empty() && !self.yes {
                confirm("changed").await?;
                deadline = target.deadline();
                if kafka.topic(name, deadline).await?.id != topic.id {
                    bail!("another topic has taken the name {name} meanwhile; nothing was changed");
                }
            }
            alteration.apply(&kafka, &edits, deadline).await?;
        }
        Ok(alteration)
    }

    fn edits(&self) -> Result<Vec<(String, Option<String>)>, Usage> {
        let set = self.configs.iter().map(|(key, value)| (key.clone(), Some(value.trim().to_owned())));
        let deleted = self.deleted_configs.iter().map(|key| (key.trim().to_owned(), None));
        let mut edits: Vec<_> = set.chain(deleted).collect();
        edits.sort();
        match edits.windows(2).find(|pair| pair[0].0 == pair[1].0) {
            Some(pair) => Err(Usage(format!("the setting {:?} is named twice", pair[0].0))),
            None => Ok(edits),
        }
    }

    async fn check(
        &self,
        kafka: &Cluster,
        topic: &Topic,
        edits: &[(String, Option<String>)],
        deadline: Instant,
    ) -> Result<Alteration> {
        let (name, had) = (&topic.name, topic.partitions.len() as i32);
        let (mut settings, mut warnings) = (Vec::new(), Vec::new());
        let current = kafka.topic_configs(name, deadline).await?;
        if !edits.is_empty() {
            kafka.alter_configs(&ConfigResource::Topic(name.clone()), edits, true, deadline).await?;
            settings = edits.iter().map(|(key, value)| setting(&current, key, value)).collect::<Result<_>>()?;
        }
        let (before, after) = risks::configs(&current, &settings);
        warnings.extend(risks::of_settings(kafka, topic, &before, &after, deadline).await);

        let wanted = self.partitions.unwrap_or(had);
        if wanted < had {
            bail!("topic {name} has {}, and partitions cannot be removed", count(had, "partition"));
        } else if wanted > had {
            kafka.create_partitions(name, wanted, true, deadline).await?;
            warnings.push(risks::of_more_partitions(had, wanted, &after));
        }

        warnings.extend(self.replication_factor.and_then(|factor| risks::of_fewer_replicas(topic, factor)));

        if !self.delete_records_before.is_empty() && !after.deletes {
            bail!("records of topic {name} cannot be deleted by offset, since its cleanup.policy lacks delete");
        }
        let deletions = deletions(kafka, topic, &self.delete_records_before, deadline).await?;
        if let records @ 1.. = deletions.iter().map(|it| it.new_start_offset - it.old_start_offset).sum() {
            let (records, partitions) = (count(records, "record"), count(deletions.len(), "partition"));
            let bound = if after.compacts { "up to " } else { "" };
            warnings.push(format!("This deletes {bound}{records} of topic {name} for good, in {partitions}."));
        }
        Ok(Alteration {
            name: name.clone(),
            applied: false,
            settings,
            old_partition_count: had,
            partition_count: wanted,
            deletions,
            warnings,
        })
    }
}

fn setting(current: &[ConfigEntry], key: &str, value: &Option<String>) -> Result<Setting> {
    let entry = current.iter().find(|entry| entry.name == key);
    // The cluster deletes any key without complaint, so a slip in one would go unseen.
    if entry.is_none() && value.is_none() {
        bail!("a topic has no setting {key:?}; `highwater topic describe --settings` lists them");
    }
    Ok(Setting {
        name: key.to_owned(),
        old_value: entry.and_then(|entry| entry.value.clone()),
        new_value: value.clone().or_else(|| entry?.inherited.clone()),
        inherited: value.is_none(),
    })
}

/// `end` becomes an offset here, so that records which arrive after the question are not deleted.
async fn deletions(kafka: &Cluster, topic: &Topic, cuts: &[Cut], deadline: Instant) -> Result<Vec<Deletion>> {
    let mut asked = Vec::new();
    for cut in cuts {
        match cut.partition {
            Some(index) => asked.push((topic.partition(index)?.index, cut.before)),
            None => asked.extend(topic.partitions.iter().map(|partition| (partition.index, cut.before))),
        }
    }
    asked.sort_unstable();
    if let Some(pair) = asked.windows(2).find(|pair| pair[0].0 == pair[1].0) {
        return Err(Usage(format!("partition {} is named twice", pair[0].0)).into());
    } else if asked.is_empty() {
        return Ok(Vec::new());
    }
    let indexes: Vec<_> = asked.iter().map(|(index, _)| *index).collect();
    let list = |query| kafka.list_offsets(&topic.name, Some(&indexes), query, deadline);
    let (starts, ends) = (list(OffsetQuery::Earliest).await?, list(OffsetQuery::Latest).await?);
    let mut deletions = Vec::new();
    for ((partition, before), (start, end)) in asked.into_iter().zip(starts.into_iter().zip(ends)) {
        let (start, end) = start.offset.zip(end.offset).context("the cluster did not tell a partition's offsets")?;
        let before = before.unwrap_or(end.0);
        if before > end.0 {
            bail!("partition {partition} ends at offset {end}, which is before {before}; nothing was changed");
        } else if before > start.0 {
            deletions.push(Deletion { partition, old_start_offset: start.0, new_start_offset: before });
        }
    }
    Ok(deletions)
}

impl Alteration {
    /// The steps are not one transaction, so an error says which were made.
    async fn apply(&mut self, kafka: &Cluster, edits: &[(String, Option<String>)], deadline: Instant) -> Result<()> {
        let (name, mut made) = (&self.name, Vec::new());
        let steps = async {
            if !edits.is_empty() {
                kafka.alter_configs(&ConfigResource::Topic(name.clone()), edits, false, deadline).await?;
                made.push("the settings were changed".to_owned());
            }
            if self.partition_count > self.old_partition_count {
                kafka.create_partitions(name, self.partition_count, false, deadline).await?;
                made.push("the partitions were added".to_owned());
            }
            for (done, deletion) in self.deletions.iter_mut().enumerate() {
                let deleted = kafka.delete_records(name, deletion.partition, deletion.new_start_offset, deadline).await;
                deletion.new_start_offset = deleted.inspect_err(|_| {
                    made.extend((done > 0).then(|| format!("records of {} were deleted", count(done, "partition"))));
                })?;
            }
            anyhow::Ok(())
        };
        match steps.await {
            Err(error) if !made.is_empty() => bail!("{}, but then {error}", made.join(" and ")),
            outcome => outcome.map(|()| self.applied = true),
        }
    }

    fn text(&self) -> String {
        let value = |value: &Option<String>| word(value.as_deref().unwrap_or_default());
        let mut lines = Vec::from_iter(self.settings.iter().map(|it| {
            let source = if it.inherited { ", the cluster's default" } else { "" };
            format!("{}: {} -> {}{source}", it.name, value(&it.old_value), value(&it.new_value))
        }));
        if self.partition_count > self.old_partition_count {
            lines.push(format!("partitions: {} -> {}", self.old_partition_count, self.partition_count));
        }
        lines.extend(self.deletions.iter().map(|it| {
            format!("start of partition {}: {} -> {}", it.partition, it.old_start_offset, it.new_start_offset)
        }));
        let (name, changes) = (&self.name, lines.join("\n  "));
        match self.applied {
            _ if lines.is_empty() => format!("Topic {name} is already so."),
            true => format!("Changed topic {name}:\n  {changes}"),
            false => format!("These changes to topic {name} are valid, and were not made:\n  {changes}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cut_names_both_its_partition_and_its_offset() {
        assert_eq!(cut("2:15"), Ok(Cut { partition: Some(2), before: Some(15) }));
        assert_eq!(cut("ALL: end"), Ok(Cut { partition: None, before: None }));
        for text in ["15", "0:", ":5", "0:-1", "-1:5", "end:all", "4294967296:1"] {
            assert!(cut(text).is_err(), "{text}");
        }
    }
}
