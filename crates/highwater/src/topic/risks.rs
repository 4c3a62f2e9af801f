//! What a change to a topic can lose or upset, in the words that `topic alter` asks with.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use highwater_client::{Cluster, ConfigEntry, OffsetQuery, Topic};
use highwater_common::Timestamp;
use highwater_common::config::{TOPIC_KEYS, TopicConfig};

use super::alter::Setting;
use crate::output::count;

/// How long a warning waits for its figure. It is given without one while a partition has no leader.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, PartialEq, Eq)]
enum Risk {
    /// The retention to be, in milliseconds.
    Age(i64),
    /// The retention to be, in bytes.
    Size(u64),
    Other(&'static str),
}

/// The topic's settings before and after `changes`. One that only another product knows is left out.
pub fn configs(current: &[ConfigEntry], changes: &[Setting]) -> (TopicConfig, TopicConfig) {
    let set = |config: &mut TopicConfig, name: &str, value: &Option<String>| {
        if let Some((key, value)) = TOPIC_KEYS.iter().find(|key| key.name == name).zip(value.as_ref()) {
            drop(key.set(config, value));
        }
    };
    let mut before = TopicConfig::default();
    current.iter().for_each(|entry| set(&mut before, &entry.name, &entry.value));
    let mut after = before.clone();
    for change in changes {
        // Kafka lists no synonym for some defaults.
        let default = || TOPIC_KEYS.iter().find(|key| key.name == change.name).map(|key| key.default.to_owned());
        set(&mut after, &change.name, &change.new_value.clone().or_else(default));
    }
    (before, after)
}

fn risks(before: &TopicConfig, after: &TopicConfig) -> Vec<Risk> {
    fn tighter<T: Ord + Copy>(before: Option<T>, after: Option<T>) -> Option<T> {
        after.filter(|after| before.is_none_or(|before| *after < before))
    }
    let age = |config: &TopicConfig| config.retention_ms.filter(|_| config.deletes);
    let size = |config: &TopicConfig| config.retention_bytes.filter(|_| config.deletes);
    let still_compacts = before.compacts && after.compacts;
    let others = [
        (
            after.compacts && !before.compacts,
            "Compaction deletes all but the last record of each key, and every record without a key. Producers must \
             then send keys.",
        ),
        (
            still_compacts && after.min_compaction_lag_ms < before.min_compaction_lag_ms,
            "Compaction may delete a key's older records sooner.",
        ),
        (
            still_compacts && after.delete_retention_ms < before.delete_retention_ms,
            "Tombstones go sooner, so a slow consumer may never learn that a key was deleted.",
        ),
        (
            after.unclean_elections && !before.unclean_elections,
            "A replica that lacks committed records may be elected, and those records are then lost.",
        ),
        (
            after.min_isr < before.min_isr,
            "Records commit on fewer replicas, so fewer failures are enough to lose them.",
        ),
    ];
    let limits = [tighter(age(before), age(after)).map(Risk::Age), tighter(size(before), size(after)).map(Risk::Size)];
    let others = others.into_iter().map(|(applies, words)| applies.then_some(Risk::Other(words)));
    limits.into_iter().chain(others).flatten().collect()
}

pub async fn of_settings(
    kafka: &Cluster,
    topic: &Topic,
    before: &TopicConfig,
    after: &TopicConfig,
    deadline: Instant,
) -> Vec<String> {
    let mut warnings = Vec::new();
    for risk in risks(before, after) {
        let deadline = deadline.min(Instant::now() + PATIENCE);
        let now = |amount: Option<String>| {
            amount.map_or("The cluster cannot tell how much that is now.".into(), |it| format!("Now that is {it}."))
        };
        let at_most =
            |amount, noun| if amount == 0 { "nothing".into() } else { format!("up to {}", count(amount, noun)) };
        warnings.push(match risk {
            Risk::Age(ms) => {
                let old = records_older_than(kafka, topic, ms, deadline).await.map(|it| at_most(it, "record"));
                format!("Records older than {} are deleted for good. {}", span(ms), now(old))
            }
            Risk::Size(bytes) => {
                let excess = bytes_beyond(kafka, topic, bytes, deadline).await.map(|it| at_most(it as i64, "byte"));
                let limit = count(bytes, "byte");
                format!("The oldest records beyond {limit} in a partition are deleted for good. {}", now(excess))
            }
            Risk::Other(words) => words.to_owned(),
        });
    }
    warnings
}

pub fn of_more_partitions(had: i32, wanted: i32, config: &TopicConfig) -> String {
    let compaction = if config.compacts { " Compaction never replaces a value that a key left behind." } else { "" };
    format!(
        "With {wanted} partitions instead of {had}, keys map to different partitions, so a key's new records may be \
         read before its old ones.{compaction} Partitions cannot be removed again."
    )
}

pub fn of_fewer_replicas(topic: &Topic, wanted: u16) -> Option<String> {
    let had = topic.partitions.iter().map(|partition| partition.replicas.len()).max()?;
    let left = count(wanted, "replica");
    let warning = || format!("With {left} instead of {had}, fewer failures are enough to lose records.");
    (usize::from(wanted) < had).then(warning)
}

/// In the largest unit that states it exactly.
fn span(ms: i64) -> String {
    let units = [(86_400_000, "day"), (3_600_000, "hour"), (60_000, "minute"), (1000, "second")];
    let (length, unit) = units.into_iter().find(|(length, _)| ms % length == 0).unwrap_or((1, "millisecond"));
    count(ms / length, unit)
}

async fn records_older_than(kafka: &Cluster, topic: &Topic, ms: i64, deadline: Instant) -> Option<i64> {
    let list = |query| kafka.list_offsets(&topic.name, None, query, deadline);
    let since = OffsetQuery::At(Timestamp(Timestamp::now().0.saturating_sub(ms)));
    let (starts, young) = (list(OffsetQuery::Earliest).await.ok()?, list(since).await.ok()?);
    let ends = list(OffsetQuery::Latest).await.ok()?;
    let old = starts.iter().zip(young).zip(ends);
    old.map(|((start, young), end)| Some((young.offset.or(end.offset)?.0 - start.offset?.0).max(0))).sum()
}

async fn bytes_beyond(kafka: &Cluster, topic: &Topic, limit: u64, deadline: Instant) -> Option<u64> {
    let leaders: BTreeSet<_> = topic.partitions.iter().map(|partition| partition.leader).collect::<Option<_>>()?;
    let mut excess = 0;
    for leader in leaders {
        let replicas = kafka.log_dirs(leader, deadline).await.ok()?.into_iter().flat_map(|folder| folder.replicas);
        let led = replicas.filter(|(name, index, _)| *name == topic.name && topic.leader(*index).ok() == Some(leader));
        excess += led.map(|(.., bytes)| bytes.saturating_sub(limit)).sum::<u64>();
    }
    Some(excess)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn between(before: &str, after: &str) -> Vec<Risk> {
        let over = |config: &TopicConfig, settings: &str| {
            let pairs = settings.split_whitespace().filter_map(|pair| pair.split_once('='));
            config.overridden(&pairs.map(|(key, value)| (key.into(), value.into())).collect()).unwrap()
        };
        let before = over(&TopicConfig::default(), before);
        risks(&before, &over(&before, after))
    }

    #[test]
    fn only_a_retention_that_tightens_is_a_risk() {
        assert_eq!(between("", "retention.ms=1000 retention.bytes=5"), [Risk::Age(1000), Risk::Size(5)]);
        assert_eq!(between("retention.ms=-1", "retention.ms=999999999999"), [Risk::Age(999_999_999_999)]);
        assert_eq!(between("retention.ms=1000 retention.bytes=5", "retention.ms=-1 retention.bytes=6"), []);
        assert_eq!(between("cleanup.policy=compact", "retention.ms=1"), []);
    }

    #[test]
    fn a_policy_that_starts_to_delete_wakes_the_retention_that_was_set() {
        assert_eq!(between("cleanup.policy=compact", "cleanup.policy=delete"), [Risk::Age(604_800_000)]);
    }

    #[test]
    fn compaction_and_weaker_replication_are_risks_and_their_opposites_are_not() {
        for (safe, risky) in [
            ("cleanup.policy=delete", "cleanup.policy=compact,delete"),
            ("cleanup.policy=compact min.compaction.lag.ms=9", "cleanup.policy=compact min.compaction.lag.ms=8"),
            ("cleanup.policy=compact delete.retention.ms=9", "cleanup.policy=compact delete.retention.ms=8"),
            ("unclean.leader.election.enable=false", "unclean.leader.election.enable=true"),
            ("min.insync.replicas=2", "min.insync.replicas=1"),
        ] {
            assert_eq!((between(safe, risky).len(), between(risky, safe).len()), (1, 0), "{risky}");
        }
    }

    #[test]
    fn a_span_is_never_rounded() {
        assert_eq!([86_400_000, 5_400_000, 1500].map(span), ["1 day", "90 minutes", "1500 milliseconds"]);
    }
}
