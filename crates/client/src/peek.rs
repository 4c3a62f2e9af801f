//! Finds the timestamp of the record at an offset, in many partitions of one leader at once, fetching little.

use std::collections::BTreeMap;
use std::ops::ControlFlow;

use highwater_common::{NodeId, Offset, Timestamp};
use highwater_wire::batch::{BatchError, batches};
use kafka_protocol::messages::FetchRequest;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::fetch_response::PartitionData;
use tokio::time::Instant;

use crate::aborted::Aborted;
use crate::error::Asked;
use crate::{Cluster, Error, Topic, text};

/// A partition's share of a fetch starts here, and grows for those whose first batch did not fit.
const FIRST_SHARE_BYTES: usize = 2 << 10;
const GROWTH: usize = 4;
const FETCH_BYTES: usize = 8 << 20;

/// A search for the first record of a partition in `from..to`. It moves `from` past markers and aborted records.
#[derive(Clone, Debug)]
pub struct Peek<'a> {
    pub topic: &'a Topic,
    pub partition: i32,
    pub from: Offset,
    pub to: Offset,
    /// `None` until the search ends. The timestamp is `None` if the range holds no record.
    pub found: Option<Result<Option<Timestamp>, Error>>,
    /// The last stable offset, if the search has come to it. Nobody knows yet which records are aborted from there on.
    pub unstable_from: Option<Offset>,
}

impl<'a> Peek<'a> {
    pub fn new(topic: &'a Topic, partition: i32, from: Offset, to: Offset) -> Self {
        Self { topic, partition, from, to, found: None, unstable_from: None }
    }
}

impl Cluster {
    /// Ends the searches, which are in the order of their topics. Those that ended before an error keep their result.
    pub async fn peek(
        &self,
        leader: NodeId,
        peeks: &mut [Peek<'_>],
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let (address, deadline, mut share) = (self.address_of(leader)?, deadline.into(), FIRST_SHARE_BYTES);
        loop {
            let mut open = Vec::from_iter(peeks.iter_mut().filter(|peek| peek.found.is_none()));
            if open.is_empty() {
                return Ok(());
            }
            open.sort_by_key(|peek| peek.unstable_from.is_some());
            let kinds = open.chunk_by_mut(|a, b| a.unstable_from.is_some() == b.unstable_from.is_some());
            // In the end each is alone in its fetch, where the first batch comes whatever its size.
            for chunk in Vec::from_iter(kinds.flat_map(|kind| kind.chunks_mut(FETCH_BYTES / share))) {
                let request = request(chunk, share);
                let answer = self.call_at::<FetchRequest, _>(&address, deadline, |_| request).await?;
                Asked(&address, format_args!("read records")).check(answer.error_code, None)?;
                let mut parts = BTreeMap::new();
                for topic in &answer.responses {
                    // An answer has the topic's id or its name, by version.
                    let key = (topic.topic_id, topic.topic.as_str());
                    parts.extend(topic.partitions.iter().map(|part| ((key, part.partition_index), part)));
                }
                for peek in chunk {
                    let (name, partition, offset) = (&peek.topic.name, peek.partition, peek.from);
                    let keys = [(peek.topic.id.0, ""), (Default::default(), name.as_str())];
                    let asked = Asked(&address, format_args!("read partition {partition} of {name:?} at {offset}"));
                    let part = asked.answer(keys.into_iter().find_map(|key| parts.get(&(key, partition))));
                    let mut is_news = false;
                    let read = part.and_then(|part| {
                        asked.check(part.error_code, None)?;
                        let (address, topic) = (address.clone(), name.clone());
                        let found = first(part, &mut peek.from).map_err(|cause| Error::Batch {
                            address,
                            topic,
                            partition,
                            offset,
                            cause,
                        })?;
                        let stable = Offset(part.last_stable_offset);
                        if found.is_none() && stable <= peek.from && (0..part.high_watermark).contains(&stable.0) {
                            is_news = peek.unstable_from.replace(stable).is_none();
                        }
                        Ok(found)
                    });
                    peek.found = match read {
                        Ok(None) if peek.from >= peek.to => Some(Ok(None)),
                        Ok(None) if is_news || peek.from > offset || share < FETCH_BYTES => None,
                        Ok(None) => Some(asked.answer(None)),
                        found => Some(found),
                    };
                }
            }
            share = FETCH_BYTES.min(share * GROWTH);
        }
    }
}

fn request(peeks: &[&mut Peek<'_>], share: usize) -> FetchRequest {
    let topics = peeks.chunk_by(|a, b| a.topic.name == b.topic.name).map(|peeks| {
        let partitions = peeks.iter().map(|peek| {
            let wanted = FetchPartition::default().with_partition(peek.partition).with_fetch_offset(peek.from.0);
            wanted.with_partition_max_bytes(share as i32)
        });
        let Topic { name, id, .. } = peeks[0].topic;
        FetchTopic::default().with_topic(text(name)).with_topic_id(id.0).with_partitions(partitions.collect())
    });
    FetchRequest::default()
        .with_isolation_level(peeks[0].unstable_from.is_none().into())
        .with_max_bytes(FETCH_BYTES as i32)
        .with_topics(topics.collect())
}

/// Moves `from` past the batches that hold no record at or after it.
fn first(fetched: &PartitionData, from: &mut Offset) -> Result<Option<Timestamp>, BatchError> {
    let mut aborted = Aborted::of(fetched);
    for batch in batches(fetched.records.as_deref().unwrap_or_default()) {
        let (batch, mut found) = (batch?, None);
        if !aborted.hides(&batch) {
            batch.for_each_record(|record| {
                found = (record.offset >= *from).then_some(record.timestamp);
                found.map_or(ControlFlow::Continue(()), |_| ControlFlow::Break(()))
            })?;
        }
        if found.is_some() {
            return Ok(found);
        }
        *from = batch.header.next_offset().max(*from);
    }
    Ok(None)
}
