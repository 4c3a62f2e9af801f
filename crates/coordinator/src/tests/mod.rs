//! Stories told to a shard, through a driver that checks what every story must keep: each ticket gets one reply, each
//! reply encodes at its request's version, and no reply waits for a write that was never made.

mod classic;
mod consumer;
mod offsets;
mod pending;
mod random;
mod records;
mod versions;

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use bytes::{BufMut, Bytes, BytesMut};
use highwater_common::config::GroupConfig;
use highwater_common::metadata::{Commit, Image, Nodes, Partition, Record};
use highwater_common::{LeaderEpoch, MetadataOffset, NodeId, PartitionEpoch, Timestamp, TopicId};
use kafka_protocol::ResponseError::{self, *};
use kafka_protocol::messages::consumer_group_heartbeat_request::TopicPartitions;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::offset_commit_request::{OffsetCommitRequestPartition, OffsetCommitRequestTopic};
use kafka_protocol::messages::offset_delete_request::{OffsetDeleteRequestPartition, OffsetDeleteRequestTopic};
use kafka_protocol::messages::offset_fetch_request::{OffsetFetchRequestGroup, OffsetFetchRequestTopics};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, StrBytes};
use uuid::Uuid;

use crate::context::owned;
use crate::{
    Caller, Effects, GroupInsight, Loader, Now, Reply, Request, Response, Shard, Ticket, WriteId, merge_offset_fetch,
};

const SESSION: Duration = Duration::from_secs(10);
const REBALANCE: Duration = Duration::from_secs(60);
const SECOND: Duration = Duration::from_secs(1);

type Log = Vec<(Bytes, Option<Bytes>)>;

/// The response's one variant that the story expects.
macro_rules! variant {
    ($variant:ident, $response:expr) => {
        match $response {
            $crate::Response::$variant(response) => response,
            other => panic!("unexpected {other:?}"),
        }
    };
}
use variant;

fn group() -> GroupId {
    GroupId("g".into())
}

/// The first error anywhere in a response.
fn error(response: &Response) -> Option<ResponseError> {
    let (top, nested): (_, Vec<_>) = match response {
        Response::JoinGroup(r) => (r.error_code, vec![]),
        Response::SyncGroup(r) => (r.error_code, vec![]),
        Response::Heartbeat(r) => (r.error_code, vec![]),
        Response::LeaveGroup(r) => (r.error_code, r.members.iter().map(|member| member.error_code).collect()),
        Response::OffsetCommit(r) => (0, r.topics.iter().flat_map(|t| &t.partitions).map(|p| p.error_code).collect()),
        Response::OffsetFetch(r) => (r.error_code, vec![]),
        Response::OffsetDelete(r) => {
            (r.error_code, r.topics.iter().flat_map(|t| &t.partitions).map(|p| p.error_code).collect())
        }
        Response::ListGroups(r) => (r.error_code, vec![]),
        Response::DescribeGroups(r) => (r.error_code, vec![]),
        Response::DeleteGroups(r) => (r.error_code, vec![]),
        Response::ConsumerGroupHeartbeat(r) => (r.error_code, vec![]),
        Response::ConsumerGroupDescribe(r) => (r.error_code, vec![]),
    };
    [top].into_iter().chain(nested).find_map(ResponseError::try_from_code)
}

fn encode(response: Response, version: i16) -> Bytes {
    let out = &mut BytesMut::new();
    let encoded = match response {
        Response::JoinGroup(r) => {
            assert!(version >= 7 || r.protocol_name.is_some(), "older clients cannot read a null name");
            r.encode(out, version)
        }
        Response::SyncGroup(r) => r.encode(out, version),
        Response::Heartbeat(r) => r.encode(out, version),
        Response::LeaveGroup(r) => r.encode(out, version),
        Response::OffsetCommit(r) => r.encode(out, version),
        Response::OffsetFetch(r) => merge_offset_fetch(vec![r], version).encode(out, version),
        Response::OffsetDelete(r) => r.encode(out, version),
        Response::ListGroups(r) => r.encode(out, version),
        Response::DescribeGroups(r) => r.encode(out, version),
        Response::DeleteGroups(r) => r.encode(out, version),
        Response::ConsumerGroupHeartbeat(r) => r.encode(out, version),
        Response::ConsumerGroupDescribe(r) => r.encode(out, version),
    };
    encoded.unwrap_or_else(|error| panic!("a reply does not encode at v{version}: {error}"));
    out.split().freeze()
}

fn api_of(request: &Request) -> ApiKey {
    match request {
        Request::JoinGroup(_) => ApiKey::JoinGroup,
        Request::SyncGroup(_) => ApiKey::SyncGroup,
        Request::Heartbeat(_) => ApiKey::Heartbeat,
        Request::LeaveGroup(_) => ApiKey::LeaveGroup,
        Request::OffsetCommit(_) | Request::TxnOffsetCommit(..) => ApiKey::OffsetCommit,
        Request::OffsetFetch(_) | Request::StableOffsetFetch(_) => ApiKey::OffsetFetch,
        Request::OffsetDelete(_) => ApiKey::OffsetDelete,
        Request::ListGroups(_) => ApiKey::ListGroups,
        Request::DescribeGroups(_) => ApiKey::DescribeGroups,
        Request::DeleteGroups(_) => ApiKey::DeleteGroups,
        Request::ConsumerGroupHeartbeat(_) => ApiKey::ConsumerGroupHeartbeat,
        Request::ConsumerGroupDescribe(_) => ApiKey::ConsumerGroupDescribe,
    }
}

fn served(request: &Request) -> std::ops::RangeInclusive<i16> {
    highwater_wire::versions::find(api_of(request) as i16).unwrap().versions.clone()
}

struct Driver {
    shard: Shard,
    config: GroupConfig,
    image: Image,
    now: Now,
    log: Log,
    last_write: WriteId,
    last_ticket: Ticket,
    /// The version of each request that has no reply yet.
    open: BTreeMap<Ticket, i16>,
    replies: BTreeMap<Ticket, Reply>,
    /// Requests are sent at the served version nearest to this.
    version: i16,
}

impl Driver {
    /// With a topic `t` of four partitions, and no initial rebalance delay.
    fn new() -> Self {
        Self::with(GroupConfig { initial_rebalance_delay: Duration::ZERO, ..GroupConfig::default() })
    }

    fn with(config: GroupConfig) -> Self {
        let now = Now { instant: Instant::now(), wall: Timestamp(1_700_000_000_000) };
        let mut driver = Self {
            shard: Loader::new(config.clone(), 0).finish(now, &Image::default()),
            config,
            image: Image::default(),
            now,
            log: Log::new(),
            last_write: 0,
            last_ticket: 0,
            open: BTreeMap::new(),
            replies: BTreeMap::new(),
            version: i16::MAX,
        };
        driver.create_topic("t", 4);
        driver
    }

    fn apply(&mut self, record: Record) {
        let offset = MetadataOffset(self.image.offset().0 + 1);
        self.image.apply_commit(&Commit { offset, at: self.now.wall, records: vec![record] });
    }

    fn create_topic(&mut self, name: &str, partitions: usize) {
        let replicas = Nodes::from_slice(&[NodeId(1)]);
        let partition = Partition {
            leader: Some(replicas[0]),
            leader_epoch: LeaderEpoch(0),
            partition_epoch: PartitionEpoch(0),
            isr: replicas.clone(),
            replicas,
            elr: Nodes::new(),
            last_known: Nodes::new(),
            min_isr: 1,
            reassignment: None,
            recovering: false,
            offline: Default::default(),
        };
        let id = TopicId(Uuid::from_u128(u128::from(self.image.offset().0) + 1));
        let (name, partitions) = (name.into(), vec![partition; partitions]);
        self.apply(Record::CreateTopic { id, name, settings: BTreeMap::new(), partitions });
    }

    fn delete_topic(&mut self, name: &str) {
        self.apply(Record::DeleteTopic { id: self.image.topic_named(name).unwrap().id });
    }

    fn absorb(&mut self, effects: Effects) {
        self.last_write += u64::from(!effects.records.is_empty());
        self.log.extend(effects.records);
        for reply in effects.replies {
            let version = self.open.remove(&reply.ticket).expect("a ticket gets one reply");
            assert!(reply.after <= self.last_write);
            encode(reply.response.clone(), version);
            self.replies.insert(reply.ticket, reply);
        }
    }

    fn send(&mut self, request: Request) -> Ticket {
        let version = self.version.clamp(*served(&request).start(), *served(&request).end());
        let caller = Caller { client_id: "client".into(), host: Ipv4Addr::LOCALHOST.into(), version, viewer: None };
        self.last_ticket += 1;
        self.open.insert(self.last_ticket, version);
        let effects = self.shard.handle(self.now, &self.image, &caller, self.last_ticket, request);
        self.absorb(effects);
        self.last_ticket
    }

    fn waits(&self, ticket: Ticket) -> bool {
        self.open.contains_key(&ticket)
    }

    fn reply(&mut self, ticket: Ticket) -> Reply {
        self.replies.remove(&ticket).expect("the request has been answered")
    }

    fn ask(&mut self, request: Request) -> Reply {
        let ticket = self.send(request);
        self.reply(ticket)
    }

    fn error(&mut self, request: Request) -> Option<ResponseError> {
        error(&self.ask(request).response)
    }

    fn succeeds(&mut self, request: Request) -> Response {
        let response = self.ask(request).response;
        assert_eq!(error(&response), None);
        response
    }

    /// Checks that the request gets `expected`, and changes nothing.
    #[track_caller]
    fn refuses(&mut self, request: Request, expected: ResponseError) {
        let before = (self.log.len(), self.inspect());
        assert_eq!(self.error(request), Some(expected));
        assert_eq!((self.log.len(), self.inspect()), before);
    }

    /// Ticks only when the shard asks for it.
    fn pass(&mut self, time: Duration) {
        let (start, end) = (self.now, self.now.instant + time);
        loop {
            let due = self.shard.next_deadline().filter(|deadline| *deadline <= end);
            let instant = due.unwrap_or(end).max(self.now.instant);
            self.now = Now { instant, wall: Timestamp(start.wall.0 + (instant - start.instant).as_millis() as i64) };
            if due.is_none() {
                return;
            }
            let effects = self.shard.tick(self.now, &self.image);
            self.absorb(effects);
        }
    }

    fn load(&self, log: &Log) -> Shard {
        let mut loader = Loader::new(self.config.clone(), self.last_ticket);
        log.iter().for_each(|(key, value)| loader.replay(key, value.as_deref()).unwrap());
        loader.finish(self.now, &self.image)
    }

    fn fail_over(&mut self) {
        (self.shard, self.last_write) = (self.load(&self.log), 0);
        self.open.clear();
    }

    fn inspect(&self) -> Option<GroupInsight> {
        self.shard.inspect("g", self.now, &self.image)
    }

    fn state(&self) -> &'static str {
        self.inspect().map_or("Dead", |group| group.state)
    }

    /// The committed offset of partition 0.
    fn committed(&mut self, topic: &str) -> i64 {
        variant!(OffsetFetch, self.succeeds(Request::OffsetFetch(fetch(topic)))).topics[0].partitions[0]
            .committed_offset
    }

    /// Joins as a new dynamic member, through MEMBER_ID_REQUIRED where the version has it.
    fn join_anew(&mut self) -> Ticket {
        if self.version < 4 {
            return self.send(Request::JoinGroup(join("")));
        }
        let invitation = variant!(JoinGroup, self.ask(Request::JoinGroup(join(""))).response);
        assert_eq!(invitation.error_code, MemberIdRequired.code());
        self.send(Request::JoinGroup(join(&invitation.member_id)))
    }

    fn joined(&mut self, ticket: Ticket) -> JoinGroupResponse {
        let response = self.reply(ticket).response;
        assert_eq!(error(&response), None);
        variant!(JoinGroup, response)
    }

    /// A leader and a follower that have joined generation 2, and have yet to sync.
    fn joined_pair(&mut self) -> [StrBytes; 2] {
        let first = self.join_anew();
        let leader = self.joined(first).member_id;
        let second = self.join_anew();
        self.succeeds(Request::JoinGroup(join(&leader)));
        [leader, self.joined(second).member_id]
    }

    fn stable_pair(&mut self) -> [StrBytes; 2] {
        let pair = self.joined_pair();
        pair.iter().for_each(|member| drop(self.succeeds(sync(member, 2, &[]))));
        pair
    }
}

/// In the consumer protocol: a subscription to `t`, or with partitions, an assignment of them.
fn consumer_bytes(partitions: Option<&[i32]>) -> Bytes {
    let mut bytes = b"\0\0\0\0\0\x01\0\x01t".to_vec();
    if let Some(partitions) = partitions {
        bytes.put_i32(partitions.len() as i32);
        partitions.iter().for_each(|index| bytes.put_i32(*index));
    }
    bytes.put_i32(-1);
    bytes.into()
}

fn protocols(names: &[&str]) -> Vec<JoinGroupRequestProtocol> {
    let protocol = JoinGroupRequestProtocol::default().with_metadata(consumer_bytes(None));
    names.iter().map(|name| protocol.clone().with_name(owned(name))).collect()
}

fn join(member: &str) -> JoinGroupRequest {
    JoinGroupRequest::default()
        .with_group_id(group())
        .with_member_id(owned(member))
        .with_session_timeout_ms(SESSION.as_millis() as i32)
        .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
        .with_protocol_type("consumer".into())
        .with_protocols(protocols(&["range"]))
}

fn join_static(member: &str, instance: &str) -> Request {
    Request::JoinGroup(join(member).with_group_instance_id(Some(owned(instance))))
}

fn sync(member: &str, generation: i32, assignments: &[(&str, Bytes)]) -> Request {
    let assignments = assignments.iter().map(|(member, bytes)| {
        SyncGroupRequestAssignment::default().with_member_id(owned(member)).with_assignment(bytes.clone())
    });
    let request = SyncGroupRequest::default().with_group_id(group()).with_member_id(owned(member));
    Request::SyncGroup(request.with_generation_id(generation).with_assignments(assignments.collect()))
}

fn heartbeat(member: &str, generation: i32) -> Request {
    let request = HeartbeatRequest::default().with_group_id(group());
    Request::Heartbeat(request.with_member_id(owned(member)).with_generation_id(generation))
}

/// Fills the fields of both the old versions and the new.
fn leave(member: &str, instance: Option<&str>) -> Request {
    let leaver = MemberIdentity::default().with_member_id(owned(member)).with_group_instance_id(instance.map(owned));
    let request = LeaveGroupRequest::default().with_group_id(group()).with_member_id(owned(member));
    Request::LeaveGroup(request.with_members(vec![leaver]))
}

/// For partition 0.
fn commit_request(member: &str, generation: i32, topic: &str, offset: i64) -> OffsetCommitRequest {
    let partition = OffsetCommitRequestPartition::default().with_committed_offset(offset);
    let topic = OffsetCommitRequestTopic::default().with_name(TopicName(owned(topic))).with_partitions(vec![partition]);
    let request = OffsetCommitRequest::default().with_group_id(group()).with_member_id(owned(member));
    request.with_generation_id_or_member_epoch(generation).with_topics(vec![topic])
}

fn commit(member: &str, generation: i32, offset: i64) -> Request {
    Request::OffsetCommit(commit_request(member, generation, "t", offset))
}

fn fetch(topic: &str) -> OffsetFetchRequestGroup {
    let topic = OffsetFetchRequestTopics::default().with_name(TopicName(owned(topic))).with_partition_indexes(vec![0]);
    OffsetFetchRequestGroup::default().with_group_id(group()).with_topics(Some(vec![topic]))
}

fn delete_offset(topic: &str) -> Request {
    let topic = OffsetDeleteRequestTopic::default().with_name(TopicName(owned(topic)));
    let topic = topic.with_partitions(vec![OffsetDeleteRequestPartition::default()]);
    Request::OffsetDelete(OffsetDeleteRequest::default().with_group_id(group()).with_topics(vec![topic]))
}

/// A KIP-848 client. It lets go of partitions as soon as it is told to, and says so in its next heartbeat.
#[derive(Clone)]
struct Consumer {
    /// What it sends when it joins.
    hello: ConsumerGroupHeartbeatRequest,
    epoch: i32,
    owned: Vec<TopicPartitions>,
    interval: Duration,
}

impl Consumer {
    fn new(id: &str) -> Self {
        let hello = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(owned(id))
            .with_rebalance_timeout_ms(REBALANCE.as_millis() as i32)
            .with_subscribed_topic_names(Some(vec![TopicName("t".into())]))
            .with_topic_partitions(Some(Vec::new()));
        Self { hello, epoch: 0, owned: Vec::new(), interval: Duration::ZERO }
    }

    fn with(id: &str, adjust: impl FnOnce(&mut ConsumerGroupHeartbeatRequest)) -> Self {
        let mut consumer = Self::new(id);
        adjust(&mut consumer.hello);
        consumer
    }

    /// With every field, as after a lost answer.
    fn full(&self, epoch: i32) -> Request {
        let owned = Some(self.owned.clone());
        Request::ConsumerGroupHeartbeat(self.hello.clone().with_member_epoch(epoch).with_topic_partitions(owned))
    }

    fn next(&self) -> Request {
        let bare = ConsumerGroupHeartbeatRequest::default()
            .with_group_id(group())
            .with_member_id(self.hello.member_id.clone())
            .with_member_epoch(self.epoch)
            .with_topic_partitions(Some(self.owned.clone()));
        if self.epoch == 0 { self.full(0) } else { Request::ConsumerGroupHeartbeat(bare) }
    }

    fn hear(&mut self, response: Response) {
        let response = variant!(ConsumerGroupHeartbeat, response);
        self.epoch = response.member_epoch;
        self.interval = Duration::from_millis(response.heartbeat_interval_ms as u64);
        if let Some(assignment) = response.assignment {
            let topics = assignment.topic_partitions.into_iter();
            let own = |id, partitions| TopicPartitions::default().with_topic_id(id).with_partitions(partitions);
            self.owned = topics.map(|topic| own(topic.topic_id, topic.partitions)).collect();
        }
    }

    /// Gives the number of partitions that it then owns.
    fn beat(&mut self, driver: &mut Driver) -> usize {
        self.hear(driver.succeeds(self.next()));
        self.partitions().count()
    }

    fn partitions(&self) -> impl Iterator<Item = (Uuid, i32)> {
        self.owned.iter().flat_map(|topic| topic.partitions.iter().map(|index| (topic.topic_id, *index)))
    }
}

#[test]
fn groups_hash_to_the_partitions_that_kafka_chooses() {
    // The third hashes to the least integer, and the fourth has a surrogate pair.
    let groups = ["", "my-group", "polygenelubricants", "grüppe-😀"];
    assert_eq!(groups.map(|group| crate::partition_for(group, 50)), [0, 12, 0, 14]);
}
