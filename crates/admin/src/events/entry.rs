//! An event as it is kept, and the words for a change that befell many partitions or topics at once.
//!
//! These types are stored: see [`highwater_common::codec`] before changing one.

use std::collections::BTreeSet;

use highwater_common::events::{Event, Subject};
use highwater_common::{MetadataOffset, NodeId, Timestamp};
use serde::{Deserialize, Serialize};

use crate::words::list;

/// A sentence names this many brokers, or runs of partitions.
const MAX_NAMED: usize = 8;
const INDEX_BITS: u32 = 20;
const OFF_THE_LOG: u64 = 1 << 63;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Entry {
    pub serial: u64,
    pub event: Event,
    /// Every node that it concerns.
    pub nodes: BTreeSet<NodeId>,
    pub spread: Option<Spread>,
}

/// An entry's place in the timeline. For one that comes from a commit, it is the same on every node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Key {
    pub at: Timestamp,
    pub serial: u64,
}

/// One change, and all that it befell.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Spread {
    pub change: Change,
    /// In the order of their names. There may be fewer than `topic_count`.
    pub topics: Vec<(String, Vec<Part>)>,
    pub topic_count: usize,
}

/// A partition's index, and its leader after the change.
pub(super) type Part = (i32, Option<NodeId>);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) enum Change {
    Created,
    Deleted,
    Grown,
    Configured,
    ReplicaFailed(NodeId),
    LeftIsr(NodeId),
    JoinedIsr(NodeId),
    FellBelowMinIsr,
    RegainedMinIsr,
    LostLeader,
    Elected,
    ElectedUncleanly,
    MoveBegan,
    MoveEnded,
    MoveCancelled,
}

impl Key {
    pub fn of_commit(at: Timestamp, offset: MetadataOffset, index: usize) -> Self {
        Self { at, serial: (offset.0 << INDEX_BITS | index as u64) & !OFF_THE_LOG }
    }

    pub fn named(at: Timestamp, name: u64) -> Self {
        Self { at, serial: name | OFF_THE_LOG }
    }

    pub fn is_named(self) -> bool {
        self.serial & OFF_THE_LOG != 0
    }

    /// Witnesses differ in their times, and a forced recovery may use an offset of the log again.
    pub fn id(self) -> String {
        if self.is_named() { format!("{:x}", self.serial) } else { self.cursor() }
    }

    pub fn cursor(self) -> String {
        format!("{}_{:x}", self.at, self.serial)
    }

    pub fn from_cursor(text: &str) -> Option<Self> {
        Self::from_id(text.split_once('_')?.0.parse().ok()?, text)
    }

    pub fn from_id(at_ms: i64, id: &str) -> Option<Self> {
        Some(Self { at: Timestamp(at_ms), serial: u64::from_str_radix(id.rsplit('_').next()?, 16).ok()? })
    }
}

impl Entry {
    pub fn key(&self) -> Key {
        Key { at: self.event.at, serial: self.serial }
    }

    /// About what it takes in memory, which is more than on disk.
    pub fn weight(&self) -> usize {
        let Event { subject, what, cause, .. } = &self.event;
        let subject = match subject {
            Subject::Topic(name) | Subject::Partition(name, _) | Subject::Group(name) => name.len(),
            Subject::Cluster | Subject::Node(_) => 0,
        };
        let topics = self.spread.iter().flat_map(|spread| &spread.topics);
        let topics: usize = topics.map(|(name, parts)| topic_weight(name, parts)).sum();
        let nodes = self.nodes.len() * size_of::<NodeId>();
        size_of::<Self>() + subject + what.len() + cause.as_ref().map_or(0, String::len) + nodes + topics
    }
}

pub(super) fn topic_weight(name: &str, parts: &[Part]) -> usize {
    size_of::<(String, Vec<Part>)>() + name.len() + size_of_val(parts)
}

impl Change {
    /// Says that it befell these topics, or these partitions of them.
    pub fn told_of<T: AsRef<str>>(self, topics: &[(T, Vec<Part>)]) -> String {
        let parts = || topics.iter().flat_map(|(_, parts)| parts);
        let object = match topics {
            [(name, parts)] => match (name.as_ref(), &parts[..]) {
                (name, []) => format!("topic {name}"),
                (name, [(index, _)]) => format!("partition {name}-{index}"),
                (name, parts) => format!("{} of {name}", partitions(parts)),
            },
            _ => match parts().count() {
                0 => format!("{} topics", topics.len()),
                count => format!("{count} partitions of {} topics", topics.len()),
            },
        };
        let leaders = BTreeSet::from_iter(parts().filter_map(|(_, leader)| *leader));
        match self {
            Self::Created => format!("created {object}"),
            Self::Deleted => format!("deleted {object}"),
            Self::Grown => format!("added partitions to {object}"),
            Self::Configured => format!("changed settings of {object}"),
            Self::ReplicaFailed(broker) => format!("broker {broker} lost its replica of {object}"),
            Self::LeftIsr(broker) => format!("broker {broker} left the ISR of {object}"),
            Self::JoinedIsr(broker) => format!("broker {broker} joined the ISR of {object}"),
            Self::FellBelowMinIsr => format!("{object} fell below min.insync.replicas"),
            Self::RegainedMinIsr => format!("{object} regained min.insync.replicas"),
            Self::LostLeader => format!("no broker leads {object}"),
            Self::Elected | Self::ElectedUncleanly => match leaders.len() {
                1 => format!("broker {} now leads {object}", list(&leaders)),
                ..=MAX_NAMED => format!("brokers {} now lead {object}", list(&leaders)),
                count => format!("{count} brokers took the lead of {object}"),
            },
            Self::MoveBegan => format!("began to move {object}"),
            Self::MoveEnded => format!("moved {object}"),
            Self::MoveCancelled => format!("gave up moving {object}"),
        }
    }
}

/// Such as "partitions 0-3, 7", or only their number. They are in order.
fn partitions(parts: &[Part]) -> String {
    let runs = parts.chunk_by(|a, b| a.0 + 1 == b.0).map(|run| match run {
        [(first, _), .., (last, _)] => format!("{first}-{last}"),
        _ => run[0].0.to_string(),
    });
    match Vec::from_iter(runs.take(MAX_NAMED + 1)) {
        runs if runs.len() > MAX_NAMED => format!("{} partitions", parts.len()),
        runs => format!("partitions {}", list(runs)),
    }
}
