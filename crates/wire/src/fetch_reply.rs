//! Encodes Fetch responses, v4 to v18, without their record bytes.
//!
//! The encoder of `kafka-protocol` copies records into the frame. This one leaves a hole for each partition's, so
//! that the caller can send them from wherever they lie. Fields that a version lacks are dropped.

use std::sync::Arc;

use bytes::{BufMut, Bytes};
use highwater_common::{Address, EpochEnd, LeaderEpoch, NodeId, Offset, ProducerId, TopicId};

use crate::{LENGTH_BYTES, RequestHead, put_unsigned_varint};

/// Highwater's own tagged field in a partition of a Fetch, far above Kafka's, holding an offset. From a follower it is
/// how far that has compacted, and from the leader how far all replicas have.
pub const COMPACTED_TAG: i32 = 10_000;
/// The same, from the leader alone: the offset below which its log may lack transactions' markers.
pub const SETTLED_TAG: i32 = 10_001;

/// Record bytes that are somewhere else, such as in a file.
pub trait Payload {
    fn size(&self) -> usize;
}

impl Payload for Bytes {
    fn size(&self) -> usize {
        self.len()
    }
}

#[derive(Clone, Debug)]
pub struct FetchReply<P> {
    pub throttle_ms: i32,
    pub error: i16,
    pub session_id: i32,
    pub topics: Vec<FetchedTopic<P>>,
    /// Where to find the leaders that partitions name in `current_leader`.
    pub node_endpoints: Vec<NodeEndpoint>,
}

/// Named up to v12, and known by its id from v13.
#[derive(Clone, Debug)]
pub struct FetchedTopic<P> {
    pub name: Arc<str>,
    pub id: TopicId,
    pub partitions: Vec<FetchedPartition<P>>,
}

#[derive(Clone, Debug)]
pub struct FetchedPartition<P> {
    pub index: i32,
    pub error: i16,
    pub high_watermark: i64,
    pub last_stable_offset: i64,
    pub log_start_offset: i64,
    pub diverging: Option<EpochEnd>,
    pub current_leader: Option<(NodeId, LeaderEpoch)>,
    /// The replica in the consumer's rack that it should read instead (KIP-392).
    pub read_from: Option<NodeId>,
    /// See [`COMPACTED_TAG`].
    pub removable_below: Option<i64>,
    /// See [`SETTLED_TAG`].
    pub settled_below: Option<i64>,
    /// The producer and first offset of each aborted transaction, for a reader of committed records. Any other must be
    /// sent null: some clients skip what is listed, whatever they asked for.
    pub aborted: Option<Vec<(ProducerId, Offset)>>,
    /// `None` is sent as zero bytes. The schema allows null, but librdkafka rejects it.
    pub records: Option<P>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeEndpoint {
    pub id: NodeId,
    pub address: Address,
    pub rack: Option<String>,
}

/// A whole frame but for its payloads, which its length counts.
#[derive(Debug)]
pub struct Spliced<P> {
    pub bytes: Bytes,
    /// Each payload, with the position in `bytes` before which it goes, in rising order. None is empty.
    pub holes: Vec<(usize, P)>,
}

/// Enough for the frame, a topic beside its name, or a partition, but for tagged fields, which are rare.
const USUAL_PART_BYTES: usize = 48;

struct Writer {
    out: Vec<u8>,
    version: i16,
    flexible: bool,
}

impl<P: Payload> FetchReply<P> {
    pub fn encode(self, head: &RequestHead) -> Spliced<P> {
        let parts = |topic: &FetchedTopic<P>| topic.name.len() + (1 + topic.partitions.len()) * USUAL_PART_BYTES;
        let out = Vec::with_capacity(USUAL_PART_BYTES + self.topics.iter().map(parts).sum::<usize>());
        let mut writer = Writer { out, version: head.version, flexible: head.is_flexible() };
        let mut holes = Vec::new();

        writer.out.put_bytes(0, LENGTH_BYTES);
        writer.out.put_i32(head.correlation_id);
        writer.tag_count(0);
        writer.out.put_i32(self.throttle_ms);
        if head.version >= 7 {
            writer.out.put_i16(self.error);
            writer.out.put_i32(self.session_id);
        }
        writer.length(Some(self.topics.len()));
        for topic in self.topics {
            if head.version >= 13 {
                writer.out.put_slice(topic.id.0.as_bytes());
            } else {
                writer.string(Some(&topic.name));
            }
            writer.length(Some(topic.partitions.len()));
            topic.partitions.into_iter().for_each(|partition| writer.partition(partition, &mut holes));
            writer.tag_count(0);
        }
        writer.node_endpoints(&self.node_endpoints);

        let mut out = writer.out;
        let length = out.len() - LENGTH_BYTES + holes.iter().map(|(_, payload)| payload.size()).sum::<usize>();
        let length = i32::try_from(length).expect("a fetch is limited to far less than 2 GiB");
        out[..LENGTH_BYTES].copy_from_slice(&length.to_be_bytes());
        Spliced { bytes: out.into(), holes }
    }
}

impl Writer {
    /// The length of an array or of bytes, or null.
    fn length(&mut self, length: Option<usize>) {
        if self.flexible {
            put_unsigned_varint(&mut self.out, length.map_or(0, |length| length as u64 + 1));
        } else {
            self.out.put_i32(length.map_or(-1, |length| length as i32));
        }
    }

    fn string(&mut self, text: Option<&str>) {
        if self.flexible {
            self.length(text.map(str::len));
        } else {
            let length = text.map_or(Ok(-1), |text| text.len().try_into());
            self.out.put_i16(length.expect("the guard bounds every name"));
        }
        self.out.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn tag_count(&mut self, count: u8) {
        if self.flexible {
            self.out.put_u8(count);
        }
    }

    fn tagged(&mut self, tag: i32, write: impl FnOnce(&mut Self)) {
        let mut value = Self { out: Vec::new(), ..*self };
        write(&mut value);
        put_unsigned_varint(&mut self.out, tag as u64);
        put_unsigned_varint(&mut self.out, value.out.len() as u64);
        self.out.put_slice(&value.out);
    }

    fn partition<P: Payload>(&mut self, partition: FetchedPartition<P>, holes: &mut Vec<(usize, P)>) {
        self.out.put_i32(partition.index);
        self.out.put_i16(partition.error);
        self.out.put_i64(partition.high_watermark);
        self.out.put_i64(partition.last_stable_offset);
        if self.version >= 5 {
            self.out.put_i64(partition.log_start_offset);
        }
        self.length(partition.aborted.as_ref().map(Vec::len));
        for (producer, first) in partition.aborted.into_iter().flatten() {
            self.out.put_i64(producer.0);
            self.out.put_i64(first.0);
            self.tag_count(0);
        }
        if self.version >= 11 {
            self.out.put_i32(partition.read_from.map_or(-1, |replica| replica.0));
        }
        let records = partition.records.filter(|records| records.size() > 0);
        self.length(Some(records.as_ref().map_or(0, P::size)));
        holes.extend(records.map(|records| (self.out.len(), records)));
        if !self.flexible {
            return;
        }
        let own = [(COMPACTED_TAG, partition.removable_below), (SETTLED_TAG, partition.settled_below)];
        let tags = [partition.diverging.is_some(), partition.current_leader.is_some()];
        self.tag_count(tags.into_iter().chain(own.map(|(_, offset)| offset.is_some())).map(u8::from).sum());
        if let Some(EpochEnd { epoch, end }) = partition.diverging {
            self.tagged(0, |value| {
                value.out.put_i32(epoch.0);
                value.out.put_i64(end.0);
                value.tag_count(0);
            });
        }
        if let Some((leader, epoch)) = partition.current_leader {
            self.tagged(1, |value| {
                value.out.put_i32(leader.0);
                value.out.put_i32(epoch.0);
                value.tag_count(0);
            });
        }
        for (tag, offset) in own.into_iter().filter_map(|(tag, offset)| Some((tag, offset?))) {
            self.tagged(tag, |value| value.out.put_i64(offset));
        }
    }

    /// The tagged fields that end the response, of which this is the only one.
    fn node_endpoints(&mut self, nodes: &[NodeEndpoint]) {
        if self.version < 16 || nodes.is_empty() {
            return self.tag_count(0);
        }
        self.tag_count(1);
        self.tagged(0, |value| {
            value.length(Some(nodes.len()));
            for node in nodes {
                value.out.put_i32(node.id.0);
                value.string(Some(&node.address.host));
                value.out.put_i32(node.address.port.into());
                value.string(node.rack.as_deref());
                value.tag_count(0);
            }
        });
    }
}
