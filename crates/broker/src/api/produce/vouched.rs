//! Has a request's coordinator vouch for the transactions that its batches would open.

use std::collections::HashMap;
use std::time::Instant;

use highwater_common::PartitionId;
use highwater_common::metadata::is_internal_topic;
use highwater_coordinator::Producer;
use highwater_coordinator::transactions::Partitions;
use highwater_wire::batch::{BatchHeader, Invalid};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ProduceRequest;
use kafka_protocol::protocol::StrBytes;

use super::{refusal, replica};
use crate::api::Call;
use crate::api::translate::text;
use crate::partition::Guard;
use crate::transactions::Claim;

const FIRST_ADDING_VERSION: i16 = 12;

/// What the coordinator has said of each partition that it was asked about.
#[derive(Default)]
pub struct Vouched {
    producer: Option<Producer>,
    partitions: HashMap<PartitionId, Result<Guard, ResponseError>>,
}

pub fn producer_of(header: &BatchHeader) -> Option<Producer> {
    header.is_transactional().then_some(Producer { id: header.producer_id, epoch: header.producer_epoch })
}

impl Vouched {
    /// The connection takes no other request meanwhile, so no later batch can overtake these.
    pub async fn ask(call: &Call<'_>, request: &ProduceRequest, id: &StrBytes, deadline: Instant) -> Self {
        let (mut producer, mut guards, mut partitions) = (None, Vec::new(), Partitions::new());
        for (topic, data) in
            request.topic_data.iter().flat_map(|it| it.partition_data.iter().map(move |data| (it, data)))
        {
            let header = data.records.as_ref().and_then(|records| BatchHeader::parse(records).ok());
            let Some(writer) = header.as_ref().and_then(producer_of).filter(|it| producer.get_or_insert(*it) == it)
            else {
                continue;
            };
            if let Ok(hosted) = replica(call, topic, data.index)
                && !is_internal_topic(&hosted.topic)
                && let Some(guard) = hosted.look(|partition| partition.guard(writer))
            {
                let name = text(&hosted.topic);
                partitions.entry(name.clone()).or_default().insert(data.index);
                guards.push((hosted.id, name, guard));
            }
        }
        let Some(writer) = producer.filter(|_| !guards.is_empty()) else { return Self { producer, ..Self::default() } };
        let topic_ids = guards.iter().map(|(id, name, _)| (name.clone(), id.topic)).collect();
        let claim = Claim {
            topic_ids,
            id: text(id),
            producer: writer,
            partitions,
            adds: call.head.version >= FIRST_ADDING_VERSION,
        };
        let verdicts = call.node.vouch(&claim, deadline).await;
        let partitions = guards.into_iter().map(|(id, name, guard)| (id, verdicts.of(&name, id.index).map(|()| guard)));
        Self { producer, partitions: partitions.collect() }
    }

    /// `None` if the coordinator was not asked.
    pub fn guard(&self, call: &Call<'_>, producer: Producer, partition: PartitionId) -> Result<Option<Guard>, Invalid> {
        use ResponseError::*;
        match self.producer {
            None => {
                return Err(refusal(
                    TransactionalIdAuthorizationFailed,
                    "a transactional batch needs a transactional id",
                ));
            }
            Some(first) if first != producer => {
                return Err(refusal(InvalidRecord, "a request has one transactional producer"));
            }
            Some(_) => {}
        }
        self.partitions.get(&partition).copied().transpose().map_err(|error| {
            let why = match error {
                TransactionAbortable => "the partition is not in the producer's transaction",
                ProducerFenced => "the producer is fenced: its id has a newer one, or its transaction has timed out",
                PolicyViolation => "the transaction would have more than max.partitions.per.transaction",
                CoordinatorNotAvailable => "the transaction's coordinator does not answer",
                _ => "the transaction's coordinator refuses the partition",
            };
            // Producers do not expect a coordinator's errors here, and retry this one.
            refusal(
                if error == CoordinatorNotAvailable { NotEnoughReplicas } else { call.transaction_error(error) },
                why,
            )
        })
    }
}
