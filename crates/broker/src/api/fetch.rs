//! Fetch, from consumers and from followers: finds the session, waits until there is enough, and builds the reply.

use std::pin::pin;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::quota::QuotaKind;
use highwater_common::{BrokerEpoch, EpochEnd, NodeId, Offset, PartitionId, Timestamp, TopicId};
use highwater_wire::fetch_reply::{COMPACTED_TAG, FetchReply, FetchedPartition, FetchedTopic, NodeEndpoint, Payload};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FetchRequest, TopicName};
use uuid::Uuid;

use super::Call;
use super::translate::{self, epoch, isolation, leader_hint};
use crate::access;
use crate::connection::Closed;
use crate::core::Holding;
use crate::drivers::{REPAIRER, tagged_offset};
use crate::fetch::{
    Answer, Asker, Bounds, Client, Fetcher, Limits, News, ReadAhead, Records, Round, Session, TopicKey, Wanted,
};
use crate::measure::{Counter, Timed};
use crate::partition::{Cursor, Isolation};
use crate::quotas::Meter;

const FIRST_TOPIC_ID_VERSION: i16 = 13;
const FIRST_REPLICA_STATE_VERSION: i16 = 15;
const FIRST_LEADER_HINT_VERSION: i16 = 16;
/// The session epoch that asks for a new session, and the one that asks for none.
const OPEN: i32 = 0;
const SESSIONLESS: i32 = -1;
/// Whatever is configured, a reply and its headers must fit a frame's 31 bits.
const MAX_REPLY_BYTES: usize = 1 << 30;

/// The admin API reads a batch here and there to tell lag in seconds. That is no consumer's load.
pub const ADMIN_CLIENT_ID: &str = "highwater-admin";

/// What one connection remembers between its fetches.
#[derive(Default)]
pub struct State {
    /// With the counter of its id.
    client: Option<(Arc<Client>, Arc<Counter>)>,
    ahead: ReadAhead,
}

/// `arrival` completes when the connection brings more bytes, or ends.
pub async fn handle(
    call: &Call<'_>,
    state: &mut State,
    mut request: FetchRequest,
    arrival: impl Future<Output = Result<(), Closed>>,
) -> Result<FetchReply<Records>, Closed> {
    let node = call.node;
    state.ahead.finish().await;
    let mut reply =
        FetchReply { throttle_ms: 0, error: 0, session_id: 0, topics: Vec::new(), node_endpoints: Vec::new() };
    let readable = access::screen_fetch(call, &mut request);
    let (fetcher, asker) = identify(call, state, &request);
    let is_follower = matches!(fetcher, Fetcher::Follower(..));
    let is_consumer = matches!(asker, Asker::Consumer(..));
    let meter = is_consumer.then(|| call.meter(QuotaKind::FetchBytes)).flatten();
    // As in Kafka, it is then told how long to wait, and nothing else.
    let is_overdrawn = meter.as_ref().is_some_and(Meter::is_overdrawn);
    let by_id = call.head.version >= FIRST_TOPIC_ID_VERSION;
    let started = Instant::now();
    let mut now = started;

    let (lease, mut session) = if matches!(request.session_epoch, OPEN | SESSIONLESS) {
        if request.session_id != 0 {
            node.fetch_sessions.close(request.session_id);
        }
        let partitions = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        // A follower's session is exempt from the cache's limits, so it must name a broker.
        let may_keep = |id| node.image.read().broker(id).is_some();
        let keep = request.session_epoch == OPEN
            && partitions > 0
            && !is_overdrawn
            && !matches!(fetcher, Fetcher::Follower(id, _) if !may_keep(id));
        (
            keep.then(|| node.fetch_sessions.open(now, &fetcher, partitions)).flatten(),
            Session::new(node, fetcher, by_id),
        )
    } else {
        match node.fetch_sessions.resume(request.session_id, request.session_epoch, &fetcher) {
            Ok((lease, session)) if session.uses_topic_ids == by_id => (Some(lease), session),
            Ok(_) => return Ok(FetchReply { error: ResponseError::FetchSessionTopicIdError.code(), ..reply }),
            Err(error) => return Ok(FetchReply { error: error.code(), ..reply }),
        }
    };
    update(&mut session, &request);
    session.inbox.note_fetch(Timestamp::now());

    let max_bytes = size(request.max_bytes).min(node.config.fetch_max_bytes as usize).min(MAX_REPLY_BYTES);
    // A second's worth at a time, so that the rate holds over short spans too.
    let max_bytes = meter.as_ref().map_or(max_bytes, |meter| max_bytes.min(meter.rate.get() as usize));
    let limits = Limits { min_bytes: size(request.min_bytes).min(max_bytes), max_bytes };
    let (max_wait_ms, read_committed) =
        (request.max_wait_ms, isolation(request.isolation_level) == Isolation::Committed);
    drop(request);

    let (mut round, mut bytes) = (Round::new(node, &mut session, limits, asker, &readable), 0);
    if !is_overdrawn && !round.gather(now) && max_wait_ms > 0 {
        let mut expiry = pin!(tokio::time::sleep_until(translate::deadline(max_wait_ms).into()));
        let (mut arrival, mut arrived) = (pin!(arrival), false);
        loop {
            let is_over = tokio::select! {
                biased;
                () = round.woken() => false,
                () = &mut expiry => true,
                // A follower sends another request to say that it wants other partitions now.
                result = &mut arrival, if !arrived => result.map(|()| arrived = true).map(|()| is_follower)?,
            };
            now = Instant::now();
            if round.gather(now) || is_over {
                break;
            }
        }
    }
    let mut following = Vec::new();
    round.finish(|topic, index, mut answer| {
        if let Ok(Answer { news: News::Records(records), .. }) = &mut answer {
            following.extend(records.following.take().map(|plan| *plan));
            bytes += records.size();
            count(records, state.client.as_ref().filter(|_| is_consumer));
        }
        add_answer(call, &mut reply, read_committed, topic, index, answer);
    });
    state.ahead.start(node, following);
    if let Some(meter) = meter {
        // An empty answer without a time to wait would be taken for a fault.
        reply.throttle_ms = (meter.charge(bytes).as_millis() as i32).max(is_overdrawn.into());
    }
    node.meters
        .time_request(if is_consumer { Timed::Api(ApiKey::Fetch) } else { Timed::FetchFollower }, started.elapsed());
    if let Some(lease) = lease.filter(|_| !session.is_empty()) {
        reply.session_id = lease.id;
        lease.give_back(now, session);
    }
    Ok(reply)
}

fn count(records: &Records, consumer: Option<&(Arc<Client>, Arc<Counter>)>) {
    let (hosted, bytes) = (&records.hosted, records.size() as u64);
    let Some((client, fetched)) = consumer else { return hosted.count(|it| &it.follower_bytes_out, bytes) };
    fetched.add(bytes);
    if client.id != ADMIN_CLIENT_ID {
        hosted.count(|it| &it.consumer_bytes_out, bytes);
    }
}

fn size(bytes: i32) -> usize {
    bytes.max(0) as usize
}

fn identify(call: &Call<'_>, state: &mut State, request: &FetchRequest) -> (Fetcher, Asker) {
    let has_state = call.head.version >= FIRST_REPLICA_STATE_VERSION;
    let replica = if has_state { request.replica_state.replica_id } else { request.replica_id };
    if replica.0 >= 0 {
        let (id, epoch) = (NodeId(replica.0), BrokerEpoch(request.replica_state.replica_epoch));
        return (
            Fetcher::Follower(id, epoch),
            Asker::Follower { eligible: call.node.image.read().is_eligible(id, epoch) },
        );
    }
    let id = call.head.client_id.as_deref().unwrap_or_default();
    state.client.take_if(|(client, _)| client.id != id);
    let new = || {
        let client = Client { id: id.to_owned(), host: call.caller.peer.ip().to_canonical() };
        (Arc::new(client), call.node.meters.fetched_by(id))
    };
    let rack = (!request.rack_id.is_empty()).then(|| request.rack_id.to_string());
    let asker =
        if replica == REPAIRER { Asker::Repairer } else { Asker::Consumer(rack, isolation(request.isolation_level)) };
    (Fetcher::Consumer(state.client.get_or_insert_with(new).0.clone()), asker)
}

fn update(session: &mut Session, request: &FetchRequest) {
    let by_id = session.uses_topic_ids;
    let key = |name: &TopicName, id: Uuid| {
        if by_id { TopicKey::Id(TopicId(id)) } else { TopicKey::Name(name.as_str().into()) }
    };
    for topic in &request.topics {
        let key = key(&topic.topic, topic.topic_id);
        for partition in &topic.partitions {
            let cursor = Cursor {
                offset: Offset(partition.fetch_offset),
                leader_epoch: epoch(partition.current_leader_epoch),
                last_epoch: epoch(partition.last_fetched_epoch),
            };
            let cleaned_to = tagged_offset(partition.unknown_tagged_fields.get(&COMPACTED_TAG)).unwrap_or(Offset(0));
            let holding = Holding { log_start: Offset(partition.log_start_offset), cleaned_to };
            session.want(
                &key,
                partition.partition,
                Wanted { cursor, max_bytes: size(partition.partition_max_bytes), holding },
            );
        }
    }
    for topic in &request.forgotten_topics_data {
        let key = key(&topic.topic, topic.topic_id);
        topic.partitions.iter().for_each(|&index| session.forget(&key, index));
    }
}

fn add_answer(
    call: &Call<'_>,
    reply: &mut FetchReply<Records>,
    read_committed: bool,
    topic: &TopicKey,
    index: i32,
    answer: Result<Answer, ResponseError>,
) {
    let mut partition = FetchedPartition {
        index,
        error: 0,
        high_watermark: -1,
        last_stable_offset: -1,
        log_start_offset: -1,
        diverging: None,
        current_leader: None,
        read_from: None,
        removable_below: None,
        settled_below: None,
        aborted: read_committed.then(Vec::new),
        records: None,
    };
    match (answer, topic) {
        (Ok(Answer { bounds, news, .. }), _) => {
            let Bounds { log_start, high_watermark, last_stable, removable_below, settled_below } = bounds;
            partition.settled_below = settled_below.map(|it| it.0);
            (partition.high_watermark, partition.last_stable_offset) = (high_watermark.0, last_stable.0);
            (partition.log_start_offset, partition.removable_below) = (log_start.0, removable_below.map(|it| it.0));
            match news {
                News::Nothing | News::Held => {}
                News::Records(records) => {
                    let aborted = records.aborted.iter().map(|aborted| (aborted.producer, aborted.first));
                    partition.aborted = read_committed.then(|| aborted.collect());
                    partition.records = Some(records);
                }
                News::Diverging(end) => partition.diverging = Some(end),
                News::ReadFrom(replica) => partition.read_from = Some(replica),
                News::Unreadable(until) => {
                    (partition.error, partition.log_start_offset) = (ResponseError::CorruptMessage.code(), until.0);
                }
                News::Outrun(epoch) => {
                    partition.error = ResponseError::OffsetOutOfRange.code();
                    partition.diverging = epoch.map(|epoch| EpochEnd { epoch, end: log_start });
                }
            }
        }
        (Err(ResponseError::UnknownTopicId), TopicKey::Name(_)) => {
            partition.error = ResponseError::UnknownTopicOrPartition.code();
        }
        (
            Err(error @ (ResponseError::NotLeaderOrFollower | ResponseError::FencedLeaderEpoch)),
            &TopicKey::Id(topic),
        ) if call.head.version >= FIRST_LEADER_HINT_VERSION => {
            partition.error = error.code();
            let image = call.node.image.read();
            if let Some((leader, epoch)) = leader_hint(&image, &call.caller.listener, PartitionId { topic, index }) {
                partition.current_leader = Some((leader.id, epoch));
                if !reply.node_endpoints.iter().any(|endpoint| endpoint.id == leader.id) {
                    let (address, rack) = (leader.address.clone(), leader.rack.map(str::to_owned));
                    reply.node_endpoints.push(NodeEndpoint { id: leader.id, address, rack });
                }
            }
        }
        (Err(error), _) => partition.error = error.code(),
    }

    let is_same = |last: &&mut FetchedTopic<Records>| match topic {
        TopicKey::Name(name) => last.name == *name,
        TopicKey::Id(id) => last.id == *id,
    };
    match (reply.topics.last_mut().filter(is_same), topic) {
        (Some(last), _) => last.partitions.push(partition),
        (None, TopicKey::Name(name)) => {
            reply.topics.push(FetchedTopic {
                name: name.clone(),
                id: TopicId(Uuid::nil()),
                partitions: vec![partition],
            });
        }
        (None, &TopicKey::Id(id)) => {
            reply.topics.push(FetchedTopic { name: Arc::default(), id, partitions: vec![partition] })
        }
    }
}
