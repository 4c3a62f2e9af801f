//! Building batches and reading them back.

use std::ops::ControlFlow;

use bytes::Bytes;
use highwater_common::{Offset, ProducerId, Timestamp};
use kafka_protocol::records::RecordBatchDecoder;
use rand::Rng;

use super::rng;
use crate::batch::*;

/// Records with the values "0", "1" and so on, at these times.
pub fn built(codec: Codec, timestamps: impl IntoIterator<Item = i64>) -> Bytes {
    let mut builder = BatchBuilder::new(codec);
    for (index, timestamp) in timestamps.into_iter().enumerate() {
        builder.push(Timestamp(timestamp), None, Some(index.to_string().as_bytes()), &[]);
    }
    builder.finish()
}

/// A batch with another header or other records, and the size and CRC to match.
pub fn forged(batch: &[u8], change: impl FnOnce(&mut BatchHeader, &mut Vec<u8>)) -> Bytes {
    let (mut header, mut records) = (BatchHeader::parse(batch).unwrap(), batch[HEADER_BYTES..].to_vec());
    change(&mut header, &mut records);
    header.size = (HEADER_BYTES + records.len()) as u32;
    header.seal(&records);
    [&header.to_bytes()[..], &records].concat().into()
}

pub fn first(bytes: &[u8]) -> Batch<'_> {
    batches(bytes).next().unwrap().unwrap()
}

pub fn timestamps(bytes: &[u8]) -> Vec<(i64, i64)> {
    let mut seen = Vec::new();
    let ended = first(bytes).for_each_timestamp(|offset, timestamp| {
        seen.push((offset.0, timestamp.0));
        ControlFlow::<()>::Continue(())
    });
    assert_eq!(ended, Ok(None));
    seen
}

#[test]
fn a_built_batch_is_what_another_implementation_reads() {
    let mut builder = BatchBuilder::new(Codec::None).producer(ProducerId(9), 2, 40);
    builder.push(Timestamp(1000), Some(b"k"), None, &[Header { key: b"h", value: Some(b"1") }]);
    builder.push(Timestamp(900), None, Some(&[7; 200]), &[]);
    let size = builder.len_bytes();
    let mut bytes = builder.finish();
    assert_eq!(bytes.len(), size);

    let [a, b] = &RecordBatchDecoder::decode(&mut bytes).unwrap().records[..] else { panic!("two records") };
    assert_eq!((a.producer_id, a.producer_epoch, a.sequence, b.sequence), (9, 2, 40, 41));
    assert_eq!((a.offset, a.timestamp, a.key.as_deref(), a.value.as_deref()), (0, 1000, Some(&b"k"[..]), None));
    assert_eq!((b.offset, b.timestamp, b.key.as_deref(), b.value.as_deref()), (1, 900, None, Some(&[7; 200][..])));
    assert_eq!(a.headers.first(), Some((&"h".into(), &Some("1".into()))));
}

#[test]
fn records_come_back_whole_with_every_codec() {
    let mut rng = rng();
    let noise: Vec<u8> = (0..200_000).map(|at| if at < 100_000 { rng.random() } else { at as u8 }).collect();
    // Sizes that put the edges of chunks inside values, and inside the small fields between them.
    let sizes: Vec<usize> = [0, 200_000].into_iter().chain((0..9000).map(|_| rng.random_range(0..20))).collect();
    let headers = [Header { key: b"twice", value: Some(b"1") }, Header { key: b"twice", value: None }];
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        sizes.iter().for_each(|&size| builder.push(Timestamp(size as i64), None, Some(&noise[..size]), &headers));
        let (plain_size, bytes) = (builder.len_bytes(), builder.finish());
        assert_eq!((first(&bytes).header.codec(), bytes.len() < plain_size), (codec, codec != Codec::None));
        assert_eq!(codec.to_string().to_uppercase().parse(), Ok(codec));

        let mut expected = (0..).zip(&sizes);
        let ended = first(&bytes).for_each_record(|record| {
            let (offset, &size) = expected.next().unwrap();
            assert_eq!((record.offset, record.timestamp), (Offset(offset), Timestamp(size as i64)));
            assert!(record.key.is_none() && record.value == Some(&noise[..size]) && record.headers.eq(headers));
            ControlFlow::<()>::Continue(())
        });
        assert_eq!((ended, expected.next()), (Ok(None), None), "{codec}");
        assert!(timestamps(&bytes).into_iter().eq((0..).zip(sizes.iter().map(|&size| size as i64))), "{codec}");
    }
}

#[test]
fn a_visitor_may_stop_early_and_may_read_another_batch() {
    for codec in Codec::ALL {
        let (outer, inner) = (built(codec, [10, 20, 30]), built(codec, [5]));
        let found = first(&outer).for_each_record(|record| {
            assert_eq!(timestamps(&inner), [(0, 5)]);
            if record.timestamp.0 < 15 {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(record.value == Some(b"1"))
            }
        });
        assert_eq!(found, Ok(Some(true)));
    }
}

#[test]
fn iteration_ends_quietly_at_an_incomplete_batch_and_after_an_error() {
    let one = built(Codec::None, [1, 2]);
    let mut two = one.repeat(2);
    for length in 0..=two.len() {
        assert_eq!(batches(&two[..length]).map(Result::unwrap).count(), length / one.len());
    }
    two[16] = 1;
    assert_eq!(batches(&two).map(Result::err).collect::<Vec<_>>(), [Some(BatchError::Magic(1))]);
    assert_eq!(BatchHeader::parse(&[0; HEADER_BYTES]), Err(BatchError::Magic(0)));
}

#[test]
fn an_append_time_stands_for_every_record() {
    let stamped = forged(&built(Codec::None, [1, 2]), |header, _| {
        (header.attributes, header.max_timestamp, header.base_offset) = (1 << 3, Timestamp(50), Offset(10));
    });
    assert_eq!(timestamps(&stamped), [(10, 50), (11, 50)]);
}

#[test]
fn sequences_wrap_to_zero() {
    let plain = built(Codec::Lz4, [1, 2, 3]);
    assert_eq!((first(&plain).header.last_sequence(), first(&plain).header.is_idempotent()), (-1, false));
    let bytes = restamp(plain, Sequence { producer_id: ProducerId(0), producer_epoch: 1, base: i32::MAX - 1 });
    let batch = first(&bytes);
    assert_eq!((batch.header.last_sequence(), batch.header.is_idempotent(), batch.verify_crc()), (0, true, Ok(())));
}

#[test]
fn a_marker_is_the_control_record_that_kafka_writes() {
    for commits in [false, true] {
        let marker = Marker { producer_id: ProducerId(7), producer_epoch: 3, commits, coordinator_epoch: 258 };
        let bytes = Bytes::from(marker.batch(Timestamp(1000)).parts().concat());
        assert_eq!(Marker::of(&batches(&bytes).next().unwrap().unwrap()), Some(marker));

        let [record] = &RecordBatchDecoder::decode(&mut bytes.clone()).unwrap().records[..] else { panic!() };
        assert!(record.control && record.transactional);
        assert_eq!((record.producer_id, record.producer_epoch, record.timestamp), (7, 3, 1000));
        assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, commits.into()][..]));
        assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));
    }
    assert_eq!(Marker::of(&batches(&built(Codec::None, [1])).next().unwrap().unwrap()), None);
}
