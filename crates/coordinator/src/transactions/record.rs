//! The keys and values of `__transaction_state`: Kafka's TransactionLogKey and TransactionLogValue.

use bytes::Bytes;
use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::protocol::StrBytes;

use super::state::{Phase, Transaction};
use crate::context::{Producer, millis, to_millis};
use crate::records::{Read, Reader, RecordError, Writer, open, read_time};

const KEY_TYPE: i16 = 0;
const VALUE_VERSION: i16 = 1;
const PREVIOUS_PRODUCER_TAG: usize = 0;
const CLIENT_VERSION_TAG: usize = 2;
/// Highwater's own, far above Kafka's, so that a bump is safe to retry after a failover too.
const FORMER_EPOCH_TAG: usize = 10_000;
/// The `transaction.version` of KIP-890.
const BUMPING_VERSION: i16 = 2;

pub(super) fn encode_key(id: &str) -> Bytes {
    let mut out = Writer::new(KEY_TYPE, false);
    out.string(id);
    out.finish()
}

/// `None` for a type of record that is not ours.
pub(super) fn decode_key(bytes: &[u8]) -> Read<Option<StrBytes>> {
    let mut input = Reader::new(bytes);
    (input.i16()? == KEY_TYPE).then(|| input.string()).transpose()
}

impl Transaction {
    pub(super) fn encode(&self) -> Bytes {
        let mut out = Writer::new(VALUE_VERSION, true);
        out.i64(self.producer.id.0);
        out.raw(&self.producer.epoch.to_be_bytes());
        out.i32(to_millis(self.timeout));
        out.raw(&[self.phase.number() as u8]);
        out.count(self.partitions.len());
        for (topic, indexes) in &self.partitions {
            out.string(topic);
            out.count(indexes.len());
            indexes.iter().for_each(|index| out.i32(*index));
            out.tags(&[]);
        }
        out.i64(self.updated.0);
        out.i64(self.started.map_or(-1, |started| started.0));
        let previous = self.former.filter(|former| former.id != self.producer.id).map(|it| it.id.0.to_be_bytes());
        let (version, epoch) = (BUMPING_VERSION.to_be_bytes(), self.former.map(|former| former.epoch.to_be_bytes()));
        out.tags(&[
            (PREVIOUS_PRODUCER_TAG, previous.as_ref().map(|id| &id[..])),
            (CLIENT_VERSION_TAG, self.bumps_epoch.then_some(&version[..])),
            (FORMER_EPOCH_TAG, epoch.as_ref().map(|epoch| &epoch[..])),
        ]);
        out.finish()
    }

    pub(super) fn decode(bytes: &[u8]) -> Read<Self> {
        let (mut input, _) = open(bytes, "a transaction", VALUE_VERSION)?;
        let producer = Producer { id: ProducerId(input.i64()?), epoch: input.i16()? };
        let timeout = millis(input.i32()?).ok_or(RecordError::Malformed("a timeout is negative"))?;
        let [phase] = input.fixed()?;
        let phase = *Phase::STORED.get(usize::from(phase)).ok_or(RecordError::Malformed("a state is unknown"))?;
        let partitions = input.array(|input| {
            let topic = (input.string()?, input.array(Reader::i32)?.into_iter().collect());
            input.tags([]).map(|[]| topic)
        })?;
        let (updated, started) = (Timestamp(input.i64()?), read_time(&mut input)?);
        let [previous, version, epoch] = input.tags([PREVIOUS_PRODUCER_TAG, CLIENT_VERSION_TAG, FORMER_EPOCH_TAG])?;
        let id = previous.map_or(Ok(producer.id), |mut tag| tag.i64().map(ProducerId))?;
        let former = epoch.map(|mut tag| tag.i16().map(|epoch| Producer { id, epoch })).transpose()?;
        let bumps_epoch = version.map_or(Ok(0), |mut tag| tag.i16())? >= BUMPING_VERSION;
        let partitions = partitions.into_iter().collect();
        Ok(Self { producer, former, timeout, phase, partitions, started, updated, bumps_epoch })
    }
}
