//! The offsets that one group's open transactions would commit.
//!
//! Of two records with one key, compaction keeps the later. So the later wins here too, whichever is decided first.

use std::collections::BTreeMap;

use highwater_common::ProducerId;
use kafka_protocol::protocol::StrBytes;

use crate::context::owned;
use crate::records::Commit;

/// By topic and partition, in the order of their records. No list is empty.
#[derive(Default)]
pub(crate) struct Pending(BTreeMap<(StrBytes, i32), Vec<(ProducerId, Commit)>>);

impl Pending {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, topic: &StrBytes, index: i32) -> bool {
        !self.is_empty() && self.0.contains_key(&(topic.clone(), index))
    }

    pub fn keys(&self) -> impl Iterator<Item = &(StrBytes, i32)> {
        self.0.keys()
    }

    pub fn producers(&self) -> impl Iterator<Item = ProducerId> {
        self.0.values().flatten().map(|(producer, _)| *producer)
    }

    pub fn push(&mut self, producer: ProducerId, topic: &str, index: i32, commit: Commit) {
        let commits = self.0.entry((owned(topic), index)).or_default();
        commits.retain(|(other, _)| *other != producer);
        commits.push((producer, commit));
    }

    /// A later record has replaced them all. Says whether there were any.
    pub fn replace(&mut self, topic: &StrBytes, index: i32) -> bool {
        !self.is_empty() && self.0.remove(&(topic.clone(), index)).is_some()
    }

    /// Gives the offsets that now count.
    pub fn end(&mut self, producer: ProducerId, commits: bool) -> Vec<(StrBytes, i32, Commit)> {
        let mut committed = Vec::new();
        self.0.retain(|(topic, index), list| {
            if let Some(nth) = list.iter().position(|(other, _)| *other == producer) {
                let (_, commit) = list.remove(nth);
                if commits {
                    list.drain(..nth);
                    committed.push((topic.clone(), *index, commit));
                }
            }
            !list.is_empty()
        });
        committed
    }
}
