//! Batches as compaction leaves them.

use std::ops::ControlFlow;

use bytes::Bytes;
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use kafka_protocol::records::RecordBatchDecoder;

use super::batches::{first, forged, timestamps};
use crate::batch::*;

const HORIZON: Timestamp = Timestamp(1_800_000_000_000);

/// Each record, in full.
pub fn records(batch: Batch<'_>) -> Vec<String> {
    let mut seen = Vec::new();
    let ended = batch.for_each_record(|record| {
        let Record { offset, timestamp, key, value, headers } = record;
        seen.push(format!("{offset} {timestamp} {key:?} {:?} {headers:?}", value.map(String::from_utf8_lossy)));
        ControlFlow::<()>::Continue(())
    });
    assert_eq!(ended, Ok(None));
    seen
}

/// Offsets 100 to 103. The second spans several chunks of any codec, and the third is a tombstone.
fn stored(codec: Codec) -> Bytes {
    let mut builder = BatchBuilder::new(codec).producer(ProducerId(9), 2, 40);
    builder.push(Timestamp(1000), Some(b"a"), Some(b"1"), &[]);
    builder.push(Timestamp(-1), Some(b"b"), Some(&[b'2'; 70_000]), &[Header { key: b"h", value: Some(b"1") }; 2]);
    builder.push(Timestamp(900), Some(b"c"), None, &[]);
    builder.push(Timestamp(2000), Some(b"d"), Some(b""), &[]);
    forged(&builder.finish(), |header, _| (header.base_offset, header.leader_epoch) = (Offset(100), LeaderEpoch(7)))
}

fn keeping(bytes: &[u8], horizon: Option<Timestamp>, offsets: &[i64]) -> Vec<u8> {
    let mut filter = Filter::default();
    let kept = filter.apply(first(bytes), horizon, |record| offsets.contains(&record.offset.0)).unwrap();
    let Kept::Rewritten(batch) = kept else { panic!("{kept:?}") };
    assert_eq!((first(batch.bytes).header, batch.verify_crc()), (batch.header, Ok(())));
    batch.bytes.to_vec()
}

#[test]
fn the_records_that_stay_keep_their_place_and_their_producer() {
    for whole in Codec::ALL.map(stored) {
        let part = keeping(&whole, None, &[101, 102]);
        assert_eq!(records(first(&part)), records(first(&whole))[1..3]);
        let (before, after) = (first(&whole).header, first(&part).header);
        let (size, crc) = (after.size, after.crc);
        assert_eq!(after, BatchHeader { record_count: 2, max_timestamp: Timestamp(900), size, crc, ..before });
    }
}

#[test]
fn a_batch_that_loses_nothing_is_left_alone() {
    let whole = stored(Codec::Gzip);
    assert!(matches!(Filter::default().apply(first(&whole), None, |_| true), Ok(Kept::All)));
    let without_tombstones = keeping(&whole, Some(HORIZON), &[100, 103]);
    assert_eq!(first(&without_tombstones).header.delete_horizon(), None);
    assert!(matches!(Filter::default().apply(first(&without_tombstones), Some(HORIZON), |_| true), Ok(Kept::All)));
}

#[test]
fn a_delete_horizon_is_set_once_and_moves_no_timestamp() {
    for whole in Codec::ALL.map(stored) {
        for horizon in [HORIZON, Timestamp(i64::MAX)] {
            let stamped = keeping(&whole, Some(horizon), &[100, 101, 102, 103]);
            assert_eq!(records(first(&stamped)), records(first(&whole)));
            // Where Kafka's tools look: bit 6 of the attributes, and the first timestamp.
            assert_eq!((stamped[22] & 0x40, &stamped[27..35]), (0x40, &horizon.0.to_be_bytes()[..]));

            assert!(matches!(Filter::default().apply(first(&stamped), Some(Timestamp(5)), |_| true), Ok(Kept::All)));
            let again = keeping(&stamped, Some(Timestamp(5)), &[102]);
            assert_eq!((first(&again).header.delete_horizon(), timestamps(&again)), (Some(horizon), vec![(102, 900)]));
        }
    }
}

#[test]
fn an_append_time_outlives_filtering() {
    let whole = forged(&stored(Codec::Lz4), |header, _| header.attributes |= 1 << 3);
    assert_eq!(timestamps(&keeping(&whole, Some(HORIZON), &[100, 102])), [(100, 2000), (102, 2000)]);
}

#[test]
fn another_implementation_reads_a_filtered_batch() {
    let mut part = Bytes::from(keeping(&stored(Codec::None), Some(HORIZON), &[100, 102]));
    let read = RecordBatchDecoder::decode(&mut part).unwrap().records;
    let read: Vec<_> = read.iter().map(|it| (it.offset, it.sequence, it.timestamp, it.value.is_some())).collect();
    assert_eq!(read, [(100, 40, 1000, true), (102, 42, 900, false)]);
}

#[test]
fn an_emptied_batch_still_tells_its_offsets_epoch_and_sequences() {
    let whole = keeping(&stored(Codec::Zstd), Some(HORIZON), &[102]);
    let mut filter = Filter::default();
    let Ok(Kept::Nothing(empty)) = filter.apply(first(&whole), None, |_| false) else { panic!("a record stays") };
    let empty = empty.bytes.to_vec();
    let header = first(&empty).header;
    assert_eq!((empty.len(), first(&empty).verify_crc(), timestamps(&empty)), (HEADER_BYTES, Ok(()), vec![]));
    assert_eq!((header.base_offset, header.next_offset()), (Offset(100), Offset(104)));
    assert_eq!((header.leader_epoch, header.producer_id, header.last_sequence()), (LeaderEpoch(7), ProducerId(9), 43));
    assert_eq!((header.codec(), header.delete_horizon(), header.max_timestamp), (Codec::None, None, Timestamp(-1)));
}

#[test]
fn malformed_records_are_not_filtered() {
    let short = forged(&stored(Codec::None), |_, records| records.truncate(records.len() - 1));
    assert!(matches!(Filter::default().apply(first(&short), None, |_| false), Err(BatchError::Records(_))));
}
