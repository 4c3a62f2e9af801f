//! The partitions that one fetcher reads, and where it stands in each. A fetch without a session gets one that lasts
//! for that request.

use std::collections::HashMap;
use std::sync::Arc;

use highwater_common::{Offset, PartitionId, TopicId};
use kafka_protocol::ResponseError;

use super::watch::{Fetcher, Inbox};
use crate::core::Holding;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::Cursor;

/// A topic as the request's version names it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum TopicKey {
    Name(Arc<str>),
    Id(TopicId),
}

#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    pub cursor: Cursor,
    pub max_bytes: usize,
    /// A follower's.
    pub holding: Holding,
}

/// What every answer says of a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bounds {
    pub log_start: Offset,
    pub high_watermark: Offset,
    pub last_stable: Offset,
    pub removable_below: Option<Offset>,
    pub settled_below: Option<Offset>,
}

pub struct Slot {
    pub topic: TopicKey,
    pub index: i32,
    pub wanted: Wanted,
    /// Whether the fetcher has stated `wanted` since the last look.
    pub stated: bool,
    /// What the fetcher was last told.
    pub told: Option<Bounds>,
    /// Whether it had records at the last look, and the reply had no room for them.
    pub was_left_out: bool,
    /// Where the present round keeps its answer.
    pub answer: Option<usize>,
    hosted: Option<Arc<Hosted>>,
}

pub struct Session {
    pub inbox: Arc<Inbox>,
    pub uses_topic_ids: bool,
    slots: Vec<Option<Slot>>,
    free: Vec<usize>,
    places: HashMap<(TopicKey, i32), usize>,
}

impl Session {
    pub fn new(node: &Node, fetcher: Fetcher, uses_topic_ids: bool) -> Self {
        let inbox = Arc::new(Inbox::new(fetcher, node.config.reads_by_rack));
        Self { inbox, uses_topic_ids, slots: Vec::new(), free: Vec::new(), places: HashMap::new() }
    }

    /// The most partitions that it has held at once, which is what its memory follows.
    pub fn size(&self) -> usize {
        self.slots.len()
    }

    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }

    pub fn want(&mut self, topic: &TopicKey, index: i32, wanted: Wanted) {
        let place = *self.places.entry((topic.clone(), index)).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.slots.push(None);
                self.slots.len() - 1
            })
        });
        let new = || Slot {
            topic: topic.clone(),
            index,
            wanted,
            stated: true,
            told: None,
            was_left_out: false,
            answer: None,
            hosted: None,
        };
        let slot = self.slots[place].get_or_insert_with(new);
        (slot.wanted, slot.stated) = (wanted, true);
        self.inbox.mark(place);
    }

    pub fn forget(&mut self, topic: &TopicKey, index: i32) {
        if let Some(place) = self.places.remove(&(topic.clone(), index)) {
            self.unwatch(place);
            self.slots[place] = None;
            self.free.push(place);
        }
    }

    /// `None` if the partition was forgotten after it was marked.
    pub fn slot(&mut self, place: usize) -> Option<&mut Slot> {
        self.slots[place].as_mut()
    }

    /// The slot's replica. From here on, its changes mark the slot.
    pub fn watch(&mut self, node: &Node, place: usize) -> Result<Arc<Hosted>, ResponseError> {
        let slot = self.slots[place].as_mut().expect("the caller has the slot");
        if let Some(hosted) = &slot.hosted {
            return Ok(hosted.clone());
        }
        let hosted = match &slot.topic {
            TopicKey::Name(name) => node.replica_named(name, slot.index),
            TopicKey::Id(topic) => node.replica(PartitionId { topic: *topic, index: slot.index }),
        }?;
        hosted.watchers(|watchers| watchers.add(&self.inbox, place));
        Ok(slot.hosted.insert(hosted).clone())
    }

    /// Lets go of the slot's replica, so that the next look finds whichever then has its name.
    pub fn unwatch(&mut self, place: usize) {
        if let Some(hosted) = self.slots[place].as_mut().and_then(|slot| slot.hosted.take()) {
            hosted.watchers(|watchers| watchers.remove(&self.inbox, place));
        }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        (0..self.slots.len()).for_each(|place| self.unwatch(place));
    }
}
