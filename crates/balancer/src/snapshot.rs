//! What the planner is told of a cluster, and its form as a file.

use std::collections::BTreeSet;
use std::fmt;

use highwater_common::metadata::check_topic_name;
use serde::de::{self, DeserializeOwned, Unexpected};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_path_to_error::Segment;
use utoipa::ToSchema;

const MAX_BROKERS: usize = 10_000;
/// An exabyte for a size, and a terabyte a second for a rate. No sum or product of them then overflows.
const MAX_SIZE: i64 = 1_000_000_000_000_000_000;
const MAX_RATE: i64 = 1_000_000_000_000;

/// Every broker and every partition, with its measured load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = "an object with brokers and partitions")]
pub struct Snapshot {
    pub brokers: Vec<BrokerSample>,
    pub partitions: Vec<PartitionSample>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = "a broker, as an object")]
pub struct BrokerSample {
    pub id: i32,
    /// Brokers without a rack share one.
    pub rack: Option<String>,
    /// 0 for a broker that is down, or has not reported.
    #[serde(deserialize_with = "size")]
    pub disk_capacity_bytes: u64,
    /// What is on its disks besides replicas.
    #[serde(default, deserialize_with = "size")]
    pub disk_other_bytes: u64,
    #[serde(default, skip_serializing_if = "is_false")]
    pub down: bool,
    /// It is being decommissioned, and is given nothing.
    #[serde(default, skip_serializing_if = "is_false")]
    pub cordoned: bool,
    /// It is up, and has not reported its load.
    #[serde(default, skip_serializing_if = "is_false")]
    pub silent: bool,
    /// The share of their time that its request threads work, from 0 to 1.
    #[serde(default)]
    pub busy: f64,
    /// The share of the time in which a request waits for a disk.
    #[serde(default)]
    pub disk_busy: f64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(expecting = "a partition, as an object")]
pub struct PartitionSample {
    pub topic: String,
    pub partition: i32,
    /// The first is the preferred leader.
    pub replicas: Vec<i32>,
    /// Of one replica.
    #[serde(deserialize_with = "size")]
    pub size_bytes: u64,
    #[serde(deserialize_with = "rate")]
    pub produce_bytes_per_sec: u64,
    #[serde(deserialize_with = "rate")]
    pub consume_bytes_per_sec: u64,
    #[serde(deserialize_with = "signed_rate")]
    pub growth_bytes_per_sec: i64,
    /// Without it, the first replica that is in sync leads.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub leader: Option<i32>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub out_of_sync: Vec<i32>,
    /// Its replicas are being changed, so it is left alone.
    #[serde(default, skip_serializing_if = "is_false")]
    pub reassigning: bool,
    /// Without it, or at -1, age deletes nothing.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention_ms: Option<i64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retention_bytes: Option<i64>,
}

/// What is wrong with a file, and in which entry.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(String);

impl Snapshot {
    pub fn parse(json: &str) -> Result<Self, Malformed> {
        let snapshot: Self = read(json)?;
        snapshot.check().map(|()| snapshot).map_err(Malformed)
    }

    fn check(&self) -> Result<(), String> {
        if !(1..=MAX_BROKERS).contains(&self.brokers.len()) {
            return Err(format!("brokers has {} entries; expected 1 to {MAX_BROKERS}", self.brokers.len()));
        }
        let mut ids = BTreeSet::new();
        for (at, broker) in self.brokers.iter().enumerate() {
            let checked = if ids.insert(broker.id) { broker.check() } else { Err("it is listed twice".into()) };
            checked.map_err(|why| format!("brokers[{at}] (broker {}): {why}", broker.id))?;
        }
        let mut names = BTreeSet::new();
        for (at, it) in self.partitions.iter().enumerate() {
            let is_new = names.insert((it.partition, it.topic.as_str()));
            let checked = if is_new { it.check(&ids) } else { Err("it is listed twice".into()) };
            checked
                .map_err(|why| format!("partitions[{at}] (topic {:?}, partition {}): {why}", it.topic, it.partition))?;
        }
        Ok(())
    }
}

impl BrokerSample {
    fn check(&self) -> Result<(), String> {
        let shares = [("busy", self.busy), ("disk_busy", self.disk_busy)];
        if self.id < 0 {
            Err("id is negative".into())
        } else if self.disk_capacity_bytes == 0 && !self.down && !self.silent {
            Err("disk_capacity_bytes is 0, and the broker is not down".into())
        } else if let Some((key, share)) = shares.into_iter().find(|(_, share)| !(0.0..=1.0).contains(share)) {
            Err(format!("{key} is {share}; expected a share from 0 to 1"))
        } else {
            Ok(())
        }
    }
}

impl PartitionSample {
    /// As Kafka spells it.
    pub fn name(&self) -> String {
        format!("{}-{}", self.topic, self.partition)
    }

    fn check(&self, brokers: &BTreeSet<i32>) -> Result<(), String> {
        check_topic_name(&self.topic)?;
        let limits = [("retention_ms", self.retention_ms), ("retention_bytes", self.retention_bytes)];
        let mut named =
            self.leader.iter().map(|id| ("leader", id)).chain(self.out_of_sync.iter().map(|id| ("out_of_sync", id)));
        if self.partition < 0 {
            Err("partition is negative".into())
        } else if let Some(id) = self.replicas.iter().find(|id| !brokers.contains(id)) {
            Err(format!("replicas names broker {id}, which is not in brokers"))
        } else if let Some(why) = fault_in(&self.replicas) {
            Err(why)
        } else if let Some((key, id)) = named.find(|(_, id)| !self.replicas.contains(id)) {
            Err(format!("{key} names broker {id}, which is not in replicas"))
        } else if let Some((key, _)) = limits.into_iter().find(|(_, limit)| limit.is_some_and(|limit| limit < -1)) {
            Err(format!("{key} is negative; expected a limit, or -1 for none"))
        } else {
            Ok(())
        }
    }

    /// Its size after `days` of growth. Retention stops that, and is not counted on to shrink it.
    pub(crate) fn size_after(&self, days: u16) -> u64 {
        let growth = u64::try_from(self.growth_bytes_per_sec).unwrap_or(0);
        let grown = self.size_bytes.saturating_add(growth.saturating_mul(u64::from(days) * 86_400));
        let limit = |limit: Option<i64>| limit.and_then(|limit| u64::try_from(limit).ok());
        let by_age =
            limit(self.retention_ms).map(|ms| growth.max(self.produce_bytes_per_sec).saturating_mul(ms.div_ceil(1000)));
        by_age.into_iter().chain(limit(self.retention_bytes)).fold(grown, u64::min).max(self.size_bytes)
    }
}

/// Why these cannot be a partition's replicas.
pub(crate) fn fault_in(replicas: &[i32]) -> Option<String> {
    let mut seen = BTreeSet::new();
    let twice = replicas.iter().find(|id| !seen.insert(**id)).map(|id| format!("replicas names broker {id} twice"));
    twice.or_else(|| replicas.is_empty().then(|| "replicas is empty".into()))
}

/// Reads a file whose lists hold brokers or partitions.
pub(crate) fn read<T: DeserializeOwned>(json: &str) -> Result<T, Malformed> {
    let json = json.trim_start_matches('\u{feff}');
    // Keeping track of the place costs time, so it is done only for a file that is known to be bad.
    serde_json::from_str(json).map_err(|error| {
        let traced = serde_path_to_error::deserialize::<_, T>(&mut serde_json::Deserializer::from_str(json));
        match traced.err().filter(|traced| traced.path().iter().any(|it| !matches!(it, Segment::Unknown))) {
            Some(traced) => {
                let name = name_at(json, traced.path()).map_or(String::new(), |name| format!(" ({name})"));
                Malformed(format!("{}{name}: {error}", traced.path().to_string().trim_end_matches(".?")))
            }
            None => Malformed(error.to_string()),
        }
    })
}

fn name_at(json: &str, path: &serde_path_to_error::Path) -> Option<String> {
    let mut segments = path.iter();
    let (Segment::Map { key }, Segment::Seq { index }) = (segments.next()?, segments.next()?) else { return None };
    let file: Value = serde_json::from_str(json).ok()?;
    let entry = file.get(key)?.get(index)?;
    match entry["topic"].as_str() {
        Some(topic) => Some(format!("topic {topic:?}, partition {}", entry["partition"].as_i64()?)),
        None => Some(format!("broker {}", entry["id"].as_i64()?)),
    }
}

fn is_false(flag: &bool) -> bool {
    !flag
}

fn size<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    from.deserialize_any(Between(0, MAX_SIZE)).map(|size| size as u64)
}

fn rate<'de, D: Deserializer<'de>>(from: D) -> Result<u64, D::Error> {
    from.deserialize_any(Between(0, MAX_RATE)).map(|rate| rate as u64)
}

fn signed_rate<'de, D: Deserializer<'de>>(from: D) -> Result<i64, D::Error> {
    from.deserialize_any(Between(-MAX_RATE, MAX_RATE))
}

/// Takes fractions and exponents too, as other tools write them.
struct Between(i64, i64);

impl de::Visitor<'_> for Between {
    type Value = i64;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let least = if self.0 == 0 { "0".to_owned() } else { format!("{:e}", self.0) };
        write!(f, "a number of bytes from {least} to {:e}", self.1)
    }

    fn visit_i64<E: de::Error>(self, value: i64) -> Result<i64, E> {
        let fits = (self.0..=self.1).contains(&value);
        fits.then_some(value).ok_or_else(|| E::invalid_value(Unexpected::Signed(value), &self))
    }

    fn visit_u64<E: de::Error>(self, value: u64) -> Result<i64, E> {
        let fitting = i64::try_from(value).ok().filter(|value| *value <= self.1);
        fitting.ok_or_else(|| E::invalid_value(Unexpected::Unsigned(value), &self))
    }

    fn visit_f64<E: de::Error>(self, value: f64) -> Result<i64, E> {
        let fits = (self.0 as f64..=self.1 as f64).contains(&value);
        fits.then_some(value.round() as i64).ok_or_else(|| E::invalid_value(Unexpected::Float(value), &self))
    }
}
