//! Record batches: reading, validating, recompressing and filtering them.
//!
//! An input is four bytes of choices and then a batch, whose length and CRC are mostly repaired.

#![no_main]

use std::ops::ControlFlow::Continue;

use bytes::{BufMut, Bytes};
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use highwater_fuzz::{repair_batch, sow, within};
use highwater_wire::batch::{
    Batch, BatchBuilder, BatchError, BatchHeader, Codec, Filter, HEADER_BYTES, Header, Kept, Marker, Rules, batches,
    validate,
};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const MAX_BATCH_BYTES: u32 = 1 << 20;

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

fn seeds() -> Vec<Vec<u8>> {
    let headers = [Header { key: b"h", value: Some(b"1") }, Header { key: b"h", value: None }];
    let mut seeds = Vec::new();
    for (codec, value_bytes) in Codec::ALL.into_iter().flat_map(|codec| [(codec, 3), (codec, 200), (codec, 70_000)]) {
        let mut builder = BatchBuilder::new(codec).producer(ProducerId(7), 1, 5);
        builder.push(NOW, Some(b"a"), Some(&vec![b'v'; value_bytes]), &headers);
        builder.push(Timestamp(NOW.0 - 300), Some(b"b"), None, &[]);
        builder.push(Timestamp(NOW.0 + 5), None, Some(b""), &[]);
        let batch = builder.finish();
        if batch.len() < 4096 {
            seeds.extend((0..6).map(|index| [&[1 + index * 40, index << 5, 0b1000_0011, 7], &batch[..]].concat()));
        }
    }
    let marker = Marker { producer_id: ProducerId(7), producer_epoch: 1, commits: true, coordinator_epoch: 2 };
    seeds.push([&[1, 0, 0xff, 7], &marker.batch(NOW).parts().concat()[..]].concat());
    seeds
}

fn run(input: &[u8]) {
    let Some((&[repair, rules, keep, piece], bytes)) = input.split_first_chunk() else { return };
    let mut bytes = bytes.to_vec();
    if repair % 8 != 0 && bytes.len() >= HEADER_BYTES {
        close(&mut bytes);
    }
    check_validation(&bytes, &rules_of(rules));
    for batch in batches(&bytes).flatten() {
        assert_eq!(batch.header.to_bytes(), batch.bytes[..HEADER_BYTES]);
        if let Some(marker) = Marker::of(&batch) {
            assert_eq!(Marker::of(&only(&marker.batch(NOW).parts().concat())), Some(marker));
        }
        let records = read(batch);
        if batch.header.codec() == Codec::None {
            let codec = Codec::ALL[1 + usize::from(repair >> 6)];
            let framed = in_pieces(batch, codec, 1 + usize::from(piece));
            assert_eq!(read(only(&framed)).ok(), records.clone().ok(), "{codec} does not change the records");
        }
        if let Ok(records) = records {
            check_filter(batch, &records, keep);
        }
    }
}

fn close(batch: &mut [u8]) {
    let length = batch.len() as u32 - 12;
    batch[8..12].copy_from_slice(&length.to_be_bytes());
    repair_batch(batch);
}

fn rules_of(choices: u8) -> Rules {
    let has = |bit: u8| choices & (1 << bit) != 0;
    let slack_ms = if has(0) { 1000 } else { i64::MAX };
    Rules {
        max_batch_bytes: if has(1) { 150 } else { MAX_BATCH_BYTES },
        now: NOW,
        timestamp_before_max_ms: slack_ms,
        timestamp_after_max_ms: slack_ms,
        allow_zstd: !has(2),
        requires_keys: has(3),
        stamps_append_time: has(4),
        packing: Codec::ALL.get(usize::from(choices >> 5)).map(|&codec| codec.into()),
    }
}

/// A record, with what may be large as a checksum.
#[derive(Clone, Debug, PartialEq)]
struct Seen {
    offset: Offset,
    timestamp: Timestamp,
    key: Option<u32>,
    value: Option<u32>,
    headers: Vec<(u32, Option<u32>)>,
}

/// The records, once the reader that holds them and the one that skips them have agreed.
fn read(batch: Batch<'_>) -> Result<Vec<Seen>, BatchError> {
    let (mut records, mut outlines, sum) = (Vec::new(), Vec::new(), crc32c::crc32c);
    let whole = batch.for_each_record::<()>(|record| {
        let headers = record.headers.map(|header| (sum(header.key), header.value.map(sum))).take(1000).collect();
        let (key, value) = (record.key.map(sum), record.value.map(sum));
        records.push(Seen { offset: record.offset, timestamp: record.timestamp, key, value, headers });
        Continue(())
    });
    let skimmed = batch.for_each_timestamp::<()>(|offset, timestamp| {
        outlines.push((offset, timestamp));
        Continue(())
    });
    assert_eq!(whole.is_ok(), skimmed.is_ok(), "{whole:?}, and {skimmed:?}");
    whole?;
    assert!(records.iter().map(|record| (record.offset, record.timestamp)).eq(outlines));
    assert_eq!(records.len(), batch.header.record_count as usize);
    Ok(records)
}

/// The one sound batch that `bytes` are.
fn only(bytes: &[u8]) -> Batch<'_> {
    let batch = batches(bytes).next().unwrap().unwrap();
    assert_eq!((batch.bytes.len(), batch.verify_crc()), (bytes.len(), Ok(())));
    batch
}

/// What does not change when a batch is stored or compacted.
fn origin(header: &BatchHeader) -> impl PartialEq + std::fmt::Debug {
    let BatchHeader { producer_id, producer_epoch, base_sequence, last_offset_delta, .. } = *header;
    (producer_id, producer_epoch, base_sequence, last_offset_delta, header.is_transactional(), header.is_control())
}

/// What is accepted is stored as a sound batch of the same records, within the topic's rules.
fn check_validation(bytes: &[u8], rules: &Rules) {
    let verdict = within(16 << 20, || validate(Bytes::copy_from_slice(bytes), rules));
    let Ok(mut valid) = verdict else { return };
    valid.assign(Offset(100), LeaderEpoch(3));
    let stored = valid.parts().concat();
    let (sent, stored) = (batches(bytes).next().unwrap().unwrap(), only(&stored));
    assert_eq!((sent.verify_crc(), &stored.header), (Ok(()), valid.header()));
    assert_eq!(origin(&stored.header), origin(&sent.header));
    assert_eq!(stored.header.codec(), rules.packing.map_or(sent.header.codec(), |packing| packing.codec));
    assert!(stored.header.size <= rules.max_batch_bytes && !stored.header.is_control());
    assert!(stored.header.is_idempotent() || !stored.header.is_transactional());

    let (before, after) = (read(sent).unwrap(), read(stored).unwrap());
    assert_eq!((before.len(), stored.header.next_offset()), (after.len(), Offset(100 + after.len() as i64)));
    let latest = after.iter().map(|record| record.timestamp).max().unwrap();
    assert_eq!(stored.header.max_timestamp, latest.max(Timestamp(-1)));
    for ((offset, before), after) in (100..).map(Offset).zip(before).zip(after) {
        let timestamp = match (rules.stamps_append_time, sent.header.is_log_append_time()) {
            (true, _) => NOW,
            // The client's flag hid the record's own.
            (false, true) => after.timestamp,
            (false, false) => before.timestamp,
        };
        let range = NOW.0 - rules.timestamp_before_max_ms..=NOW.0.saturating_add(rules.timestamp_after_max_ms);
        assert!(timestamp.0 == -1 || range.contains(&timestamp.0));
        assert!(after.key.is_some() || !rules.requires_keys);
        assert_eq!(after, Seen { offset, timestamp, ..before });
    }
}

/// Exactly the records that were asked for stay, as they were.
fn check_filter(batch: Batch<'_>, records: &[Seen], choices: u8) {
    let stays = |index: usize| choices & (1 << (index % 7)) != 0;
    let (mut filter, mut asked) = (Filter::default(), 0..);
    let kept = filter.apply(batch, (choices >= 128).then_some(NOW), |_| stays(asked.next().unwrap())).unwrap();
    let expected = Vec::from_iter((0..records.len()).filter(|&index| stays(index)).map(|at| records[at].clone()));
    match kept {
        Kept::All => assert_eq!(expected, records),
        Kept::Rewritten(left) | Kept::Nothing(left) => {
            assert_eq!(matches!(kept, Kept::Nothing(_)), expected.is_empty());
            assert_eq!(only(left.bytes).header, left.header);
            assert_eq!(origin(&left.header), origin(&batch.header));
            // Every negative time means that there is none.
            let timeless = |records: Vec<Seen>| {
                let floor = Timestamp(if batch.header.is_log_append_time() { -1 } else { i64::MIN });
                Vec::from_iter(records.into_iter().map(|it| Seen { timestamp: it.timestamp.max(floor), ..it }))
            };
            assert_eq!(timeless(read(left).unwrap()), timeless(expected));
        }
    }
}

/// An uncompressed batch in a codec's framing, a block to each piece, so that any field can straddle two chunks.
fn in_pieces(batch: Batch<'_>, codec: Codec, piece_bytes: usize) -> Vec<u8> {
    let header = BatchHeader { attributes: batch.header.attributes | codec as i16, ..batch.header };
    let (opening, ending): (&[u8], &[u8]) = match codec {
        Codec::Snappy => (b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", b""),
        Codec::Lz4 => (b"\x04\x22\x4d\x18\x60\x40\x82", &[0; 4]),
        _ => (b"", b""),
    };
    let mut out = [&header.to_bytes(), opening].concat();
    for piece in batch.bytes[HEADER_BYTES..].chunks(piece_bytes) {
        let length = piece.len() as u32;
        match codec {
            Codec::None => out.put_slice(piece),
            Codec::Gzip => {
                let mut crc = flate2::Crc::new();
                crc.update(piece);
                out.put_slice(b"\x1f\x8b\x08\0\0\0\0\0\0\xff\x01");
                out.put_u32_le(length | !length << 16);
                out.put_slice(piece);
                out.put_u32_le(crc.sum());
                out.put_u32_le(length);
            }
            Codec::Snappy => {
                let block = snap::raw::Encoder::new().compress_vec(piece).unwrap();
                out.put_u32(block.len() as u32);
                out.put_slice(&block);
            }
            Codec::Lz4 => {
                out.put_u32_le(length | 1 << 31);
                out.put_slice(piece);
            }
            Codec::Zstd => {
                out.put_slice(b"\x28\xb5\x2f\xfd\0\0");
                out.put_uint_le((length << 3 | 1).into(), 3);
                out.put_slice(piece);
            }
        }
    }
    out.put_slice(ending);
    close(&mut out);
    out
}
