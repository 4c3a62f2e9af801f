//! Produce. Every batch is appended before this returns, so the request's buffer is free while its reply waits.

mod vouched;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_common::control::TopicRef;
use highwater_common::metadata::is_internal_topic;
use highwater_common::{Offset, PartitionId, Timestamp, TopicId};
use highwater_wire::batch::{self, BatchHeader, Invalid, Rules};
use highwater_wire::{RequestHead, Unencodable, encode_response};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::TopicProduceData;
use kafka_protocol::messages::produce_response::{
    BatchIndexAndErrorMessage, LeaderIdAndEpoch, NodeEndpoint, PartitionProduceResponse, TopicProduceResponse,
};
use kafka_protocol::messages::{ApiKey, BrokerId, ProduceRequest, ProduceResponse};
use tokio::sync::oneshot::{self, error::TryRecvError};
use tokio::time::timeout_at;

use self::vouched::{Vouched, producer_of};
use super::translate::{self, leader_hint, text, topic_name};
use super::{Call, Caller};
use crate::core::{Outcome, RefusedSequences, Sequenced};
use crate::folders::Writer;
use crate::hosted::Hosted;
use crate::measure::Timed;
use crate::node::Node;
use crate::partition::WriteError;
use crate::progress::off_thread_if;

/// Decompression is bounded for each batch, and a request may hold many. One that has taken this long leaves the
/// network thread.
const MAX_INLINE_WORK: Duration = Duration::from_millis(50);
const FIRST_ZSTD_VERSION: i16 = 7;
const FIRST_LEADER_HINT_VERSION: i16 = 10;
const FIRST_TOPIC_ID_VERSION: i16 = 13;

/// What one connection remembers between its produce requests.
#[derive(Default)]
pub struct State {
    refused: RefusedSequences<(TopicRef, i32)>,
}

/// A request whose batches are appended, and whose reply is still to be sent.
pub struct InFlight {
    head: RequestHead,
    response: ProduceResponse,
    waits: VecDeque<Wait>,
    started: Instant,
    deadline: Instant,
}

struct Wait {
    topic: usize,
    partition: usize,
    outcome: oneshot::Receiver<Outcome>,
}

struct Written {
    base: Offset,
    log_start: Offset,
    append_time: Option<Timestamp>,
    outcome: Option<oneshot::Receiver<Outcome>>,
}

/// Gives nothing for `acks=0`, and then an error if any partition failed.
pub async fn handle(
    call: &Call<'_>,
    state: &mut State,
    request: ProduceRequest,
) -> Result<Option<InFlight>, ResponseError> {
    // Kafka's timeout is for replication alone, so a lack of one does not fail a write that waits only for its sync.
    let deadline_after = if request.acks == 1 { translate::control_deadline } else { translate::deadline };
    let (started, deadline) = (Instant::now(), deadline_after(request.timeout_ms));
    let (vouched, now) = match &request.transactional_id {
        // Boxed, since its future would otherwise be part of every connection.
        Some(id) => (
            Box::pin(Vouched::ask(call, &request, id, translate::control_deadline(request.timeout_ms))).await,
            Instant::now(),
        ),
        None => (Vouched::default(), started),
    };
    let write = Write { call, request: &request, vouched, now, wall: Timestamp::now() };
    let mut response = ProduceResponse::default();
    let mut waits = VecDeque::new();
    // Small compressed batches can hold very many bad records, and must not make a huge reply.
    let mut flaws_left = batch::MAX_FLAWS;
    for topic in &request.topic_data {
        let mut answers = Vec::with_capacity(topic.partition_data.len());
        for data in &topic.partition_data {
            let mut answer = PartitionProduceResponse::default().with_index(data.index);
            match write.in_order(state, topic, data.index, data.records.clone().unwrap_or_default()) {
                Ok(Written { base, log_start, append_time, outcome }) => {
                    answer.log_append_time_ms = append_time.map_or(-1, |time| time.0);
                    (answer.base_offset, answer.log_start_offset) = (base.0, log_start.0);
                    let (topic, partition) = (response.responses.len(), answers.len());
                    waits.extend(outcome.map(|outcome| Wait { topic, partition, outcome }));
                }
                Err(mut refusal) => {
                    refusal.records.truncate(flaws_left.max(1));
                    flaws_left = flaws_left.saturating_sub(refusal.records.len());
                    refuse(&mut answer, refusal);
                }
            }
            answers.push(answer);
        }
        // The name is copied, since the request's is a slice of its buffer.
        let answer = TopicProduceResponse::default().with_name(topic_name(&topic.name)).with_topic_id(topic.topic_id);
        response.responses.push(answer.with_partition_responses(answers));
    }
    if request.acks == 0 {
        call.node.meters.time_request(Timed::Api(ApiKey::Produce), started.elapsed());
        let mut answers = response.responses.iter().flat_map(|topic| &topic.partition_responses);
        return answers.find_map(|answer| ResponseError::try_from_code(answer.error_code)).map_or(Ok(None), Err);
    }
    let head = RequestHead { client_id: None, ..*call.head };
    Ok(Some(InFlight { head, response, waits, started, deadline }))
}

fn refuse(answer: &mut PartitionProduceResponse, Invalid { error, message, records }: Invalid) {
    (answer.error_code, answer.base_offset, answer.log_append_time_ms) = (error.code(), -1, -1);
    answer.error_message = (!message.is_empty()).then(|| text(message));
    answer.record_errors.extend(records.into_iter().map(|(index, flaw)| {
        let at = BatchIndexAndErrorMessage::default().with_batch_index(index);
        at.with_batch_index_error_message(Some(text(format!("record {index} {flaw}"))))
    }));
}

fn refusal(error: ResponseError, message: impl Into<String>) -> Invalid {
    Invalid { error, message: message.into(), records: Vec::new() }
}

fn replica(call: &Call<'_>, topic: &TopicProduceData, index: i32) -> Result<Arc<Hosted>, ResponseError> {
    match call.head.version >= FIRST_TOPIC_ID_VERSION {
        true => call.node.replica(PartitionId { topic: TopicId(topic.topic_id), index }),
        false => call.node.replica_named(&topic.name, index),
    }
}

struct Write<'a> {
    call: &'a Call<'a>,
    request: &'a ProduceRequest,
    vouched: Vouched,
    now: Instant,
    wall: Timestamp,
}

impl Write<'_> {
    fn by_id(&self) -> bool {
        self.call.head.version >= FIRST_TOPIC_ID_VERSION
    }

    /// Appends, unless that would overtake a batch of the same producer that was refused and will be retried.
    fn in_order(
        &self,
        state: &mut State,
        topic: &TopicProduceData,
        index: i32,
        records: Bytes,
    ) -> Result<Written, Invalid> {
        let key = || match self.by_id() {
            true => (TopicRef::Id(TopicId(topic.topic_id)), index),
            false => (TopicRef::Name(topic.name.to_string()), index),
        };
        let sequenced = || {
            let header = BatchHeader::parse(&records).ok().filter(BatchHeader::is_idempotent)?;
            let BatchHeader { producer_id, producer_epoch, base_sequence, .. } = header;
            Some(Sequenced { producer: producer_id, producer_epoch, sequence: base_sequence })
        };
        let watched = if state.refused.is_empty() { None } else { sequenced() };
        let retry_first = watched.and_then(|batch| state.refused.blocking(self.now, key(), batch));
        let result = self.append(topic, index, records.clone(), retry_first);
        match &result {
            Ok(_) => watched.into_iter().for_each(|batch| state.refused.on_appended(key(), batch)),
            Err(refusal) if refusal.error.is_retriable() => {
                sequenced().into_iter().for_each(|batch| state.refused.on_refused(self.now, key(), batch));
            }
            Err(_) => {}
        }
        result
    }

    fn append(
        &self,
        topic: &TopicProduceData,
        index: i32,
        records: Bytes,
        retry_first: Option<i32>,
    ) -> Result<Written, Invalid> {
        let node = self.call.node;
        let hosted = replica(self.call, topic, index).map_err(|error| refusal(error, ""))?;
        let acks_all = match self.request.acks {
            -1 => true,
            0 | 1 => false,
            _ => return Err(refusal(ResponseError::InvalidRequiredAcks, "")),
        };
        if is_internal_topic(&hosted.topic) {
            return Err(refusal(ResponseError::InvalidTopicException, "clients cannot write to an internal topic"));
        }
        let rules = Rules::of_topic(&hosted.config(), self.wall, self.call.head.version >= FIRST_ZSTD_VERSION);
        let is_heavy = rules.recompresses(&records) || self.now.elapsed() > MAX_INLINE_WORK;
        let batch = off_thread_if(is_heavy, || batch::validate(records, &rules))?;
        let producer = producer_of(batch.header());
        let guard = producer.map_or(Ok(None), |producer| self.vouched.guard(self.call, producer, hosted.id))?;
        let written = hosted.change(|partition| {
            if node.draining.load(Ordering::SeqCst) {
                return Err(WriteError::Refused(ResponseError::NotLeaderOrFollower, None));
            }
            if !hosted.folder.has_room_for(Writer::Producer) && partition.replica.leading(None).is_ok() {
                return Err(WriteError::Refused(ResponseError::KafkaStorageError, Some(hosted.folder.lack_of_room())));
            }
            if let Some(producer) = producer {
                partition.admit_transactional(producer, guard)?;
            }
            let (bytes, append_time) = (batch.header().size as usize, batch.append_time());
            let may_wait = partition.log.append_may_wait_at(bytes, self.wall);
            let append = || partition.append(self.now, self.wall, batch, acks_all, retry_first);
            let appended = node.progress.track(may_wait, append)?;
            hosted.note_produced(appended, bytes);
            let (replica, until) = (&mut partition.replica, appended.next);
            let must_wait = if acks_all {
                until > replica.high_watermark()
            } else {
                self.request.acks == 1 && replica.owes_sync(until)
            };
            let outcome = must_wait.then(|| {
                let (ack, outcome) = oneshot::channel();
                if acks_all {
                    replica.await_commit(until, ack)
                } else {
                    replica.await_sync(until, ack)
                }
                outcome
            });
            Ok(Written { base: appended.base, log_start: partition.log.start(), append_time, outcome })
        });
        written.map_err(|error| node.write_failed(error)).map_err(|(error, message)| refusal(error, message))
    }
}

impl InFlight {
    /// Adds the answers for the topics that were kept from the handler, and the time that a quota imposes.
    pub fn amend(&mut self, refused: Vec<TopicProduceResponse>, throttle: Duration) {
        self.response.responses.extend(refused);
        self.response.throttle_time_ms = throttle.as_millis() as i32;
    }

    pub fn partition_count(&self) -> usize {
        self.response.responses.iter().map(|topic| 1 + topic.partition_responses.len()).sum()
    }

    /// Whether every partition has its answer.
    pub fn is_settled(&mut self) -> bool {
        while let Some(wait) = self.waits.front_mut() {
            match wait.outcome.try_recv() {
                Ok(outcome) => self.record(outcome),
                Err(TryRecvError::Closed) => self.record(Err(ResponseError::NotLeaderOrFollower)),
                Err(TryRecvError::Empty) => return false,
            }
        }
        true
    }

    /// Waits for [`Self::is_settled`]. Cancelling loses nothing.
    pub async fn settle(&mut self) {
        while let Some(wait) = self.waits.front_mut() {
            let outcome = match timeout_at(self.deadline.into(), &mut wait.outcome).await {
                Ok(outcome) => outcome.unwrap_or(Err(ResponseError::NotLeaderOrFollower)),
                Err(_) => Err(ResponseError::RequestTimedOut),
            };
            self.record(outcome);
        }
    }

    fn record(&mut self, outcome: Outcome) {
        let Wait { topic, partition, .. } = self.waits.pop_front().expect("the outcome is the oldest wait's");
        if let Err(error) = outcome {
            refuse(&mut self.response.responses[topic].partition_responses[partition], refusal(error, ""));
        }
    }

    pub fn into_reply(mut self, node: &Node, caller: &Caller) -> Result<Bytes, Unencodable> {
        node.meters.time_request(Timed::Api(ApiKey::Produce), self.started.elapsed());
        if self.head.version >= FIRST_LEADER_HINT_VERSION {
            self.add_leader_hints(node, caller);
        }
        encode_response(&self.head, &self.response)
    }

    fn add_leader_hints(&mut self, node: &Node, caller: &Caller) {
        let ProduceResponse { responses, node_endpoints, .. } = &mut self.response;
        for topic in responses {
            let moved =
                |answer: &&mut PartitionProduceResponse| answer.error_code == ResponseError::NotLeaderOrFollower.code();
            for answer in topic.partition_responses.iter_mut().filter(moved) {
                let image = node.image.read();
                let topic = image.topic_named(&topic.name).map_or(TopicId(topic.topic_id), |topic| topic.id);
                let hint = leader_hint(&image, &caller.listener, PartitionId { topic, index: answer.index });
                let Some((leader, epoch)) = hint else { continue };
                let id = BrokerId(leader.id.0);
                answer.current_leader = LeaderIdAndEpoch::default().with_leader_id(id).with_leader_epoch(epoch.0);
                if !node_endpoints.iter().any(|endpoint| endpoint.node_id == id) {
                    let endpoint = NodeEndpoint::default().with_node_id(id).with_rack(leader.rack.map(text));
                    node_endpoints
                        .push(endpoint.with_host(text(&leader.address.host)).with_port(leader.address.port.into()));
                }
            }
        }
    }
}
