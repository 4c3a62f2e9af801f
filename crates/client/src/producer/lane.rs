//! Sends one partition's batches, one at a time, and decides what each failure proves.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use highwater_common::{Offset, ProducerId};
use highwater_wire::batch::{BatchBuilder, Sequence, restamp, sequence_after};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use tokio::sync::Semaphore;
use tokio::time::{Instant, timeout_at};

use super::{Acks, Outcome, Shared, Waiting};
use crate::backoff::{Backoff, server_timeout_ms};
use crate::error::Asked;
use crate::pool::MAX_IDLE_PER_BROKER;
use crate::{Cluster, Error, text};

/// With acks=0 no error says that a leader has moved, so metadata is trusted for only this long.
const BLIND_ROUTE_AGE: Duration = Duration::from_secs(1);

pub(super) async fn new_id(cluster: &Cluster, deadline: Instant) -> Result<Sequence, Error> {
    let build = |_| InitProducerIdRequest::default().with_transactional_id(None);
    let id = cluster.ask_any::<InitProducerIdRequest, _, _>(deadline, build, |address, granted| {
        Asked(address, format_args!("grant a producer id")).check(granted.error_code, None)?;
        Ok(Sequence { producer_id: ProducerId(granted.producer_id.0), producer_epoch: granted.producer_epoch, base: 0 })
    });
    id.await
}

/// Sends batches until none waits.
pub(super) async fn run(shared: Arc<Shared>, partition: i32, sequence: Option<Sequence>) {
    let mut sender = Sender { shared: &shared, partition, sequence, failed: None };
    while let Some(Waiting { batch, deadline, permits, outcome: report }) = sender.next() {
        let records = batch.record_count() as u64;
        let outcome = sender.deliver(batch, deadline).await;
        let totals = &mut shared.state.lock().totals;
        let (count, error) = match &outcome {
            Outcome::Acknowledged(_) => (&mut totals.acknowledged, None),
            Outcome::Sent => (&mut totals.sent, None),
            Outcome::Refused(error) => (&mut totals.refused, Some(error)),
            Outcome::Unknown(error) => (&mut totals.unknown, Some(error)),
        };
        *count += records;
        totals.first_error = totals.first_error.take().or_else(|| error.cloned());
        report.send_replace(Some(outcome));
        shared.room.add_permits(permits);
    }
}

struct Sender<'a> {
    shared: &'a Shared,
    partition: i32,
    /// That of the next batch. `None` without idempotence, and once a producer id has used up its epochs.
    sequence: Option<Sequence>,
    /// When an attempt last failed. Older metadata is not trusted.
    failed: Option<Instant>,
}

impl Sender<'_> {
    fn next(&self) -> Option<Waiting> {
        let mut state = self.shared.state.lock();
        let lane = state.lanes.get_mut(&self.partition).expect("a lane outlives its task");
        lane.next_sequence = self.sequence;
        lane.running = !lane.waiting.is_empty();
        lane.waiting.pop_front()
    }

    /// Starts again at sequence 0 in a new epoch. Once the leader has seen it, no late copy of an earlier batch lands.
    fn start_over(&mut self) {
        let next =
            |old: Sequence| Some(Sequence { producer_epoch: old.producer_epoch.checked_add(1)?, base: 0, ..old });
        self.sequence = self.sequence.and_then(next);
    }

    async fn deliver(&mut self, mut batch: BatchBuilder, deadline: Instant) -> Outcome {
        if Instant::now() >= deadline {
            return Outcome::Refused(Error::Expired("the record waited behind earlier ones"));
        }
        let (records, mut stamped) = (batch.record_count(), self.sequence);
        if let Some(Sequence { producer_id, producer_epoch, base }) = stamped {
            batch = batch.producer(producer_id, producer_epoch, base);
        }
        let (mut bytes, mut backoff, mut in_doubt) = (batch.finish(), Backoff::until(deadline), false);
        let error = loop {
            if self.shared.options.idempotent && self.sequence.is_none() {
                match new_id(&self.shared.cluster, deadline).await {
                    Ok(sequence) => self.sequence = Some(sequence),
                    Err(error) => break error,
                }
            }
            if let Some(sequence) = self.sequence.filter(|&sequence| stamped != Some(sequence)) {
                (bytes, stamped) = (restamp(bytes, sequence), Some(sequence));
            }
            let error = match self.attempt(&bytes, deadline, &mut in_doubt).await {
                Ok(outcome) => {
                    self.sequence = stamped.map(|sent| Sequence { base: sequence_after(sent.base, records), ..sent });
                    return outcome;
                }
                Err(error) => error,
            };
            self.failed = Some(Instant::now());
            // The leader has lost the batches before this one. A new sequence cannot duplicate a batch that is
            // known to be nowhere, but it could one that is in doubt.
            if lost_sequence(&error) && !in_doubt && stamped.is_some_and(|sent| sent.base > 0) {
                self.start_over();
            } else if let Err(error) = backoff.after(error).await {
                break error;
            }
        };
        self.start_over();
        if in_doubt { Outcome::Unknown(error) } else { Outcome::Refused(error) }
    }

    /// Sets `in_doubt` if it fails after the batch may have been appended.
    async fn attempt(&self, batch: &Bytes, deadline: Instant, in_doubt: &mut bool) -> Result<Outcome, Error> {
        let (Shared { cluster, options, state, .. }, partition) = (self.shared, self.partition);
        let unchecked_since = Instant::now().checked_sub(BLIND_ROUTE_AGE).filter(|_| options.acks == Acks::None);
        let topic = cluster.route(&self.shared.topic.name, self.failed.max(unchecked_since), deadline).await?;
        let leader = topic.leader(partition)?;
        let address = cluster.address_of(leader)?;
        let new_turns = || Arc::new(Semaphore::new(MAX_IDLE_PER_BROKER));
        let turns = state.lock().turns.entry(leader).or_insert_with(new_turns).clone();
        let turn = timeout_at(deadline, turns.acquire()).await;
        let _turn = turn.map_err(|_| Error::Expired("the leader was busy with other partitions"))?;

        let deadline = deadline.min(Instant::now() + options.request_timeout);
        let data = PartitionProduceData::default().with_index(partition).with_records(Some(batch.clone()));
        let data = TopicProduceData::default().with_partition_data(vec![data]);
        let request = ProduceRequest::default()
            .with_acks(options.acks as i16)
            .with_timeout_ms(server_timeout_ms(deadline))
            .with_topic_data(vec![data.with_name(text(&topic.name)).with_topic_id(topic.id.0)]);
        let mut connection = cluster.pool().take(&address, deadline).await?;
        let answer = match options.acks {
            Acks::None => connection.send_one_way(&request, deadline).await.map(|()| None),
            _ => connection.call(&request, deadline).await.map(Some),
        };
        cluster.pool().give(connection);

        let outcome = answer.and_then(|response| {
            let Some(response) = response else { return Ok(Outcome::Sent) };
            let asked = Asked(&address, format_args!("append to partition {partition} of {:?}", topic.name));
            let answer =
                asked.answer(response.responses.first().and_then(|topic| topic.partition_responses.first()))?;
            asked.check(answer.error_code, answer.error_message.as_deref())?;
            Ok(Outcome::Acknowledged(Offset(answer.base_offset)))
        });
        outcome.inspect_err(|error| *in_doubt |= !precedes_append(error))
    }
}

fn lost_sequence(error: &Error) -> bool {
    matches!(error.code(), Some(ResponseError::OutOfOrderSequenceNumber | ResponseError::UnknownProducerId))
}

/// Whether an error can only arise before an append.
///
/// NOT_LEADER_OR_FOLLOWER and the errors for an unknown topic prove nothing: a leader that is deposed while a batch
/// waits for its followers gives them too, and the next leader may have that batch.
fn precedes_append(error: &Error) -> bool {
    use ResponseError::*;
    let refusals = [
        CorruptMessage,
        MessageTooLarge,
        RecordListTooLarge,
        InvalidRecord,
        InvalidTimestamp,
        InvalidRequiredAcks,
        InvalidTopicException,
        InvalidProducerEpoch,
        NotEnoughReplicas,
        UnsupportedCompressionType,
        TopicAuthorizationFailed,
        ClusterAuthorizationFailed,
    ];
    matches!(error, Error::Unsupported { .. } | Error::Unencodable { .. })
        || error.code().is_some_and(|code| refusals.contains(&code))
        || lost_sequence(error)
}
