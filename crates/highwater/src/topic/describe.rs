//! `topic list`, `describe` and `offsets`.

use anyhow::Result;
use clap::{Args, value_parser};
use highwater_admin::Reporter;
use highwater_admin::report::{Partition, Replica, Topic, TopicSummary, Topics};
use highwater_client::{ConfigEntry, OffsetQuery};
use highwater_common::{Offset, Timestamp};
use serde::Serialize;
use serde_json::json;

use super::Name;
use crate::output::{self, Output, list, or_dash, word};
use crate::target::Target;

#[derive(Args)]
pub struct List {
    /// Also list the topics that the cluster writes itself
    #[arg(long)]
    internal: bool,
}

#[derive(Args)]
pub struct Describe {
    #[command(flatten)]
    pub(super) name: Name,
    /// Show every setting and where its value comes from, in place of the partitions
    #[arg(long)]
    settings: bool,
}

#[derive(Args)]
pub struct Offsets {
    #[command(flatten)]
    pub(super) name: Name,
    /// Also find the first record at or after this time, in milliseconds since the Unix epoch
    #[arg(long, value_name = "MS", value_parser = value_parser!(i64).range(0..))]
    time: Option<i64>,
}

impl List {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let deadline = target.deadline();
        let topics = self.chosen(target.reporter(deadline).await?.topics(deadline).await?);
        let row = |TopicSummary { name, replication_factor, partitions, .. }: &TopicSummary| {
            let numbers = [partitions.total, *replication_factor, partitions.offline, partitions.under_replicated];
            let [total, replicas, offline, under] = numbers.map(|number| number.to_string());
            [name.clone(), total, replicas, offline, under]
        };
        out.show(&topics, |Topics { topics, .. }| {
            output::table(["TOPIC", "PARTITIONS", "REPLICAS", "OFFLINE", "UNDER-REPLICATED"], topics.iter().map(row))
        })
    }

    fn chosen(&self, mut all: Topics) -> Topics {
        all.topics.retain(|topic| self.internal || !topic.internal);
        Topics { total: all.topics.len(), ..all }
    }
}

impl Describe {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (name, deadline) = (self.name.get(), target.deadline());
        if self.settings {
            return show_settings(name, &target.kafka(deadline).await?.topic_configs(name, deadline).await?, out);
        }
        let reporter = target.reporter(deadline).await?;
        out.show(&reporter.topic(name, deadline).await?, topic_text)?;
        if let Reporter::Kafka(_) = reporter {
            output::say("No admin listener was found, so the replicas' log end offsets are not known.");
        }
        Ok(())
    }
}

fn show_settings(name: &str, entries: &[ConfigEntry], out: Output) -> Result<()> {
    let source = |it: &ConfigEntry| it.source.to_string().replace(' ', "-");
    let setting = |it: &ConfigEntry| json!({ "name": it.name, "value": it.value, "source": source(it), "doc": it.doc });
    let row = |it: &ConfigEntry| [it.name.clone(), word(it.value.as_deref().unwrap_or_default()), source(it)];
    let result = json!({ "name": name, "settings": Vec::from_iter(entries.iter().map(setting)) });
    out.show(&result, |_| output::table(["SETTING", "VALUE", "SOURCE"], entries.iter().map(row)))
}

fn topic_text(topic: &Topic) -> String {
    let is_hearsay = |replica: &Replica| replica.reported_by.is_some_and(|witness| witness != replica.node_id);
    let row = |it: &Partition| {
        let ends = it.replicas.iter().map(|replica| {
            let end = replica.log_end_offset.map_or("?".to_owned(), |end| end.to_string());
            format!("{}:{end}{}", replica.node_id, if is_hearsay(replica) { "*" } else { "" })
        });
        [
            it.partition.to_string(),
            it.leader_id.map_or("none".to_owned(), |id| id.to_string()),
            it.leader_epoch.to_string(),
            list(&it.isr),
            or_dash(it.min_isr),
            list(it.elr.iter().flatten()),
            or_dash(it.log_start_offset),
            or_dash(it.high_watermark),
            list(ends),
        ]
    };
    let head = ["PARTITION", "LEADER", "EPOCH", "ISR", "MIN-ISR", "ELR", "START", "HW", "REPLICA:LEO"];
    let configs = list(topic.configs.iter().map(|(key, value)| format!("{key}={value}")));
    let table = output::table(head, topic.partitions.iter().map(row));

    let mut notes: String =
        topic.partitions.iter().flat_map(|it| [waiting(it), moving(it), offline(it)]).flatten().collect();
    if topic.partitions.iter().flat_map(|it| &it.replicas).any(is_hearsay) {
        notes += "\n* As the leader last saw it.";
    }
    notes += &output::gaps(&topic.unreachable);
    let gap = if notes.is_empty() { "" } else { "\n" };
    format!("Topic    {}\nId       {}\nConfigs  {configs}\n\n{table}{gap}{notes}", topic.name, topic.topic_id)
}

fn waiting(partition: &Partition) -> Option<String> {
    let whom = partition.waiting_for.as_ref()?;
    Some(format!("\nPartition {} has no leader, and waits for {whom}.", partition.partition))
}

fn brokers_where(partition: &Partition, holds: impl Fn(&Replica) -> bool) -> Option<String> {
    let ids: Vec<_> = partition.replicas.iter().filter(|replica| holds(replica)).map(|it| it.node_id).collect();
    (!ids.is_empty()).then(|| format!("broker{} {}", if ids.len() == 1 { "" } else { "s" }, list(&ids)))
}

fn moving(partition: &Partition) -> Option<String> {
    let adding = brokers_where(partition, |it| it.adding).map(|brokers| format!("is being copied to {brokers}"));
    let removing = brokers_where(partition, |it| it.removing).map(|brokers| format!("will leave {brokers}"));
    let steps: Vec<_> = adding.into_iter().chain(removing).collect();
    (!steps.is_empty()).then(|| format!("\nPartition {} {}.", partition.partition, steps.join(", and ")))
}

fn offline(partition: &Partition) -> Option<String> {
    let brokers = brokers_where(partition, |it| it.offline)?;
    Some(format!("\nPartition {} is offline on {brokers}.", partition.partition))
}

#[derive(Serialize)]
struct TopicOffsets<'a> {
    name: &'a str,
    partitions: Vec<PartitionOffsets>,
}

#[derive(Serialize)]
struct PartitionOffsets {
    partition: i32,
    earliest: Option<Offset>,
    latest: Option<Offset>,
    at_time: Option<Offset>,
}

impl Offsets {
    pub async fn run(self, target: &Target, out: Output) -> Result<()> {
        let (name, deadline) = (self.name.get(), target.deadline());
        let kafka = target.kafka(deadline).await?;
        let ask = |query| kafka.list_offsets(name, None, query, deadline);
        let (starts, ends) = (ask(OffsetQuery::Earliest).await?, ask(OffsetQuery::Latest).await?);
        let found = match self.time {
            Some(time) => ask(OffsetQuery::At(Timestamp(time))).await?,
            None => Vec::new(),
        };
        let partitions = starts.iter().zip(ends).enumerate().map(|(index, (start, end))| PartitionOffsets {
            partition: start.partition,
            earliest: start.offset,
            latest: end.offset,
            at_time: found.get(index).and_then(|found| found.offset),
        });
        let row = |it: &PartitionOffsets| {
            let at_time = self.time.map_or(String::new(), |_| or_dash(it.at_time));
            [it.partition.to_string(), or_dash(it.earliest), or_dash(it.latest), at_time]
        };
        let head = ["PARTITION", "EARLIEST", "LATEST", self.time.map_or("", |_| "AT-TIME")];
        let offsets = TopicOffsets { name, partitions: partitions.collect() };
        out.show(&offsets, |offsets| output::table(head, offsets.partitions.iter().map(row)))
    }
}

#[cfg(test)]
mod tests {
    use highwater_admin::report::WaitingFor;

    use super::*;

    #[test]
    fn a_description_tells_hearsay_from_silence_and_says_whom_a_partition_waits_for() {
        let replica = |node_id, log_end_offset, reported_by| Replica {
            node_id,
            log_end_offset,
            reported_by,
            ..Replica::default()
        };
        let replicas = vec![replica(4, Some(9), Some(4)), replica(5, Some(7), Some(4)), replica(6, None, None)];
        let waiting_for = Some(WaitingFor { node_ids: vec![5, 6], needs_all: true });
        let partitions = vec![Partition { replicas, waiting_for, ..Partition::default() }];
        let text = topic_text(&Topic { partitions, ..Topic::default() });
        assert!(text.contains("4:9,5:7*,6:?"), "{text}");
        assert!(text.contains("Partition 0 has no leader, and waits for all of brokers 5,6"), "{text}");
    }

    #[test]
    fn a_description_names_moves_and_offline_replicas() {
        let on = |node_id| Replica { node_id, ..Replica::default() };
        let replicas = vec![
            Replica { adding: true, ..on(4) },
            Replica { adding: true, ..on(5) },
            Replica { removing: true, offline: true, ..on(6) },
        ];
        let partitions = vec![Partition::default(), Partition { partition: 1, replicas, ..Partition::default() }];
        let text = topic_text(&Topic { partitions, ..Topic::default() });
        let notes = "\n\nPartition 1 is being copied to brokers 4,5, and will leave broker 6.\nPartition 1 is offline on broker 6.";
        assert!(text.ends_with(notes), "{text}");
    }

    #[test]
    fn a_list_counts_only_the_topics_that_it_shows() {
        let topics = [false, true].map(|internal| TopicSummary { internal, ..TopicSummary::default() });
        let all = Topics { topics: topics.into(), total: 2, unreachable: Vec::new() };
        assert_eq!([false, true].map(|internal| List { internal }.chosen(all.clone()).total), [1, 2]);
    }
}
