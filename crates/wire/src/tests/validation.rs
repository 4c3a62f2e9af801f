//! What a producer may and may not send.

use std::io::Write;
use std::ops::ControlFlow;

use bytes::Bytes;
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use kafka_protocol::ResponseError::{self, *};
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::batches::{built, first, forged, timestamps};
use super::{allocated, mutate, rng};
use crate::batch::*;

const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    now: Timestamp(1000),
    timestamp_before_max_ms: 100,
    timestamp_after_max_ms: 10,
    ..Rules::UNLIMITED
};

fn sound() -> Bytes {
    built(Codec::None, [1000, 1005, 990])
}

fn refusal(bytes: impl Into<Bytes>) -> Option<ResponseError> {
    validate(bytes.into(), &RULES).err().map(|invalid| invalid.error)
}

fn stored(bytes: Bytes) -> Vec<u8> {
    let stored = validate(bytes, &RULES).unwrap().parts().concat();
    assert_eq!(first(&stored).verify_crc(), Ok(()));
    stored
}

/// A plain batch, with its records compressed in some other client's way.
fn packed(plain: &[u8], codec: Codec, pack: impl FnOnce(&[u8]) -> Vec<u8>) -> Bytes {
    forged(plain, |header, records| (header.attributes, *records) = (codec as i16, pack(records)))
}

fn gzip(builder: flate2::GzBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = builder.write(Vec::new(), flate2::Compression::fast());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

fn lz4(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

/// A zstd frame of uncompressed `start` and then so many blocks of 128 KiB of zeros, at 4 bytes each.
fn zstd_zeros(window_log: u8, start: &[u8], blocks: usize) -> Vec<u8> {
    let block = |kind: u32, size: usize| ((size as u32) << 3 | kind).to_le_bytes()[..3].to_vec();
    let frame = vec![0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3];
    let zeros = [block(2, 128 << 10), vec![0]].concat().repeat(blocks);
    [frame, block(0, start.len()), start.to_vec(), zeros, block(1, 0)].concat()
}

/// The start of a record that so many zeros complete: its value, and its count of headers.
fn record_of_zeros(zeros: usize) -> Vec<u8> {
    let mut fields = vec![0, 0, 0, 1];
    crate::put_unsigned_varint(&mut fields, 2 * (zeros as u64 - 1));
    let mut record = Vec::new();
    crate::put_unsigned_varint(&mut record, 2 * (fields.len() + zeros) as u64);
    [record, fields].concat()
}

#[test]
fn a_valid_batch_is_stored_as_sent_but_for_its_offset_and_epoch() {
    for codec in Codec::ALL {
        let sent = built(codec, [1000, 1005, 990]);
        let mut valid = validate(sent.clone(), &RULES).unwrap();
        valid.assign(Offset(40), LeaderEpoch(3));
        assert_eq!(valid.parts()[1].as_ptr(), sent[HEADER_BYTES..].as_ptr());
        let stored = valid.parts().concat();
        let header = first(&stored).header;
        assert_eq!((&header, header.leader_epoch, header.next_offset()), (valid.header(), LeaderEpoch(3), Offset(43)));
        assert_eq!((&stored[16..], timestamps(&stored)), (&sent[16..], vec![(40, 1000), (41, 1005), (42, 990)]));
    }
}

#[test]
fn validation_allocates_nothing_once_its_thread_is_warm() {
    for codec in Codec::ALL {
        let batch = built(codec, std::iter::repeat_n(1000, 20_000));
        let warm = || validate(batch.clone(), &RULES).is_ok();
        assert_eq!((warm(), allocated(warm)), (true, (true, 0)), "{codec}");
    }
}

#[test]
fn faults_in_the_framing_get_kafkas_codes() {
    let patched = |at: usize, byte: u8| {
        let mut bytes = sound().to_vec();
        bytes[at] = byte;
        refusal(bytes)
    };
    assert_eq!(patched(7, 1), Some(InvalidRecord), "a base offset");
    assert_eq!(patched(8, 0xff), Some(CorruptMessage), "a negative length");
    assert_eq!(patched(11, 20), Some(CorruptMessage), "a length that ends inside the header");
    assert_eq!(patched(16, 1), Some(InvalidRecord), "an old magic");
    assert_eq!(patched(16, 3), Some(CorruptMessage), "an unknown magic");
    assert_eq!(patched(17, sound()[17] ^ 1), Some(CorruptMessage), "a wrong CRC");
    assert_eq!(patched(HEADER_BYTES + 6, b'x'), Some(CorruptMessage), "a changed value");
    assert_eq!(refusal(sound().repeat(2)), Some(InvalidRecord), "two batches");
    for length in 0..sound().len() {
        assert_eq!(refusal(sound().slice(..length)), Some(InvalidRecord), "cut to {length}");
    }
}

#[test]
fn trailing_bytes_that_fall_short_of_a_batch_are_dropped() {
    assert_eq!(stored([&sound()[..], &sound()[..30]].concat().into()), sound());
}

#[test]
fn faults_under_a_sound_crc_are_invalid_records() {
    type Change = fn(&mut BatchHeader, &mut Vec<u8>);
    let faults: [(&str, Change); _] = [
        ("no records", |h, records| (h.record_count, h.last_offset_delta, *records) = (0, -1, Vec::new())),
        ("offsets that disagree with the count", |h, _| h.last_offset_delta = i32::MAX),
        ("fewer records than counted", |h, _| (h.record_count, h.last_offset_delta) = (i32::MAX, i32::MAX - 1)),
        ("more records than counted", |h, _| (h.record_count, h.last_offset_delta) = (2, 1)),
        ("a control batch", |h, _| h.attributes = 1 << 5),
        ("a producer without a sequence", |h, _| h.producer_id = ProducerId(1)),
        ("a record longer than its fields", |_, records| records[0] += 2),
        ("a record of negative length", |_, records| records[0] = 1),
        ("a wrong offset delta", |_, records| records[3] = 2),
        ("a key of length -2", |_, records| records[4] = 3),
        ("a negative count of headers", |_, records| records[7] = 1),
        ("an endless varint", |_, records| records[2..14].fill(0x80)),
    ];
    for (fault, change) in faults {
        let plain = forged(&sound(), change);
        let zipped = forged(&plain, |header, records| {
            header.attributes |= Codec::Gzip as i16;
            *records = gzip(flate2::GzBuilder::new(), records);
        });
        assert_eq!([refusal(plain), refusal(zipped)], [Some(InvalidRecord); 2], "{fault}");
    }
}

#[test]
fn the_size_limit_counts_the_whole_batch() {
    let within = |max_batch_bytes| validate(sound(), &Rules { max_batch_bytes, ..RULES }).err().map(|e| e.error);
    assert_eq!((within(sound().len() as u32), within(sound().len() as u32 - 1)), (None, Some(MessageTooLarge)));
}

#[test]
fn zstd_needs_a_version_that_knows_it() {
    let invalid = validate(built(Codec::Zstd, [1000]), &Rules { allow_zstd: false, ..RULES }).unwrap_err();
    assert_eq!(invalid.error, UnsupportedCompressionType);
}

#[test]
fn a_timestamp_out_of_range_names_its_record() {
    assert_eq!(refusal(built(Codec::None, [900, 1010, -1])), None);
    for outside in [899, 1011, i64::MIN, i64::MAX] {
        let invalid = validate(built(Codec::Lz4, [1000, outside]), &RULES).unwrap_err();
        assert_eq!((invalid.error, invalid.records[0].0), (InvalidTimestamp, 1));
    }
    assert!(validate(built(Codec::None, [0, i64::MAX]), &Rules::UNLIMITED).is_ok());
}

#[test]
fn a_wrong_max_timestamp_or_a_claimed_append_time_is_corrected() {
    assert_eq!(stored(forged(&sound(), |header, _| header.max_timestamp = Timestamp(-1))), sound());
    assert_eq!(stored(forged(&sound(), |header, _| header.attributes = 1 << 3)), sound());
    let timeless = forged(&sound(), |header, _| (header.attributes, header.max_timestamp) = (1 << 3, Timestamp(-1)));
    assert_eq!(refusal(timeless), Some(InvalidTimestamp));
}

#[test]
fn other_clients_framings_are_accepted() {
    let plain = built(Codec::None, std::iter::repeat_n(1000, 20_000));
    let named = || flate2::GzBuilder::new().filename("name").comment("comment").extra([1, 2, 3]);
    let checked = FrameInfo::new().block_checksums(true).content_checksum(true).block_size(BlockSize::Max4MB);
    let java_snappy = |half: &[u8]| {
        let block = snap::raw::Encoder::new().compress_vec(half).unwrap();
        [b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01", &(block.len() as u32).to_be_bytes()[..], &block].concat()
    };
    let halves =
        |records: &[u8], pack: &dyn Fn(&[u8]) -> Vec<u8>| [pack(&records[..99]), pack(&records[99..])].concat();
    for batch in [
        packed(&plain, Codec::Snappy, |records| snap::raw::Encoder::new().compress_vec(records).unwrap()),
        packed(&plain, Codec::Snappy, |records| halves(records, &java_snappy)),
        packed(&plain, Codec::Gzip, |records| halves(records, &|half| gzip(named(), half))),
        packed(&plain, Codec::Lz4, |records| lz4(checked.content_size(Some(records.len() as u64)), records)),
        packed(&plain, Codec::Zstd, |records| halves(records, &|half| zstd::encode_all(half, 1).unwrap())),
    ] {
        assert_eq!(timestamps(&stored(batch)), timestamps(&plain));
    }
}

#[test]
fn what_a_java_consumer_cannot_decompress_is_refused() {
    let linked = packed(&sound(), Codec::Lz4, |records| lz4(FrameInfo::new().block_mode(BlockMode::Linked), records));
    let unknown = forged(&sound(), |header, _| header.attributes = 5);
    let unchecked = forged(&built(Codec::Gzip, [1000]), |_, records| *records.last_mut().unwrap() ^= 1);
    assert_eq!([linked, unknown, unchecked].map(refusal), [Some(UnknownServerError); 3]);
    for codec in &Codec::ALL[1..] {
        let batch = built(*codec, [1000, 1001]);
        for length in 0..batch.len() - HEADER_BYTES {
            assert!(refusal(forged(&batch, |_, records| records.truncate(length))).is_some(), "{codec} at {length}");
        }
    }
}

#[test]
fn a_decompression_bomb_is_refused_in_little_memory() {
    let (one, mib) = (built(Codec::None, [1000]), 1 << 20);
    let zstd = |window_log, size| {
        packed(&one, Codec::Zstd, |_| zstd_zeros(window_log, &record_of_zeros(size), size / (128 << 10)))
    };
    let member = gzip(flate2::GzBuilder::new(), &vec![0; mib]);
    let members = [gzip(flate2::GzBuilder::new(), &record_of_zeros(150 * mib)), member.repeat(150)].concat();
    for (batch, expected) in [
        (zstd(20, 127 * mib), None),
        (zstd(20, 1000 * mib), Some(MessageTooLarge)),
        (zstd(27, 15 * mib), None),
        (zstd(27, 17 * mib), Some(MessageTooLarge)),
        (zstd(28, mib), Some(UnknownServerError)),
        (packed(&one, Codec::Gzip, |_| members), Some(MessageTooLarge)),
        (packed(&one, Codec::Snappy, |_| vec![0xff, 0xff, 0xff, 0x1f, 0, 0]), Some(UnknownServerError)),
    ] {
        let rules = Rules { max_batch_bytes: 4 << 20, ..RULES };
        let (verdict, bytes) = allocated(|| validate(batch, &rules).err().map(|invalid| invalid.error));
        assert_eq!((verdict, bytes < 256 << 10), (expected, true), "{bytes} bytes");
    }
}

#[test]
fn a_mutated_batch_never_panics_and_is_readable_if_accepted() {
    let (mut rng, mut accepted) = (rng(), 0);
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        (0..4).for_each(|_| builder.push(RULES.now, Some(b"k"), Some(&[7; 40]), &[Header { key: b"h", value: None }]));
        let batch = builder.finish();
        for _ in 0..4000 {
            let mut bytes = batch.to_vec();
            mutate(&mut bytes, &mut rng);
            if BatchHeader::parse(&bytes).is_ok() {
                bytes = forged(&bytes, |_, _| ()).into();
            }
            let read = batches(&bytes).next().map(|batch| batch?.for_each_record(|_| ControlFlow::<()>::Continue(())));
            let (verdict, size) = allocated(|| refusal(bytes.clone()));
            assert!(size < 256 << 10 && (verdict.is_some() || read == Some(Ok(None))), "{codec}: {bytes:02x?}");
            accepted += usize::from(verdict.is_none());
        }
    }
    assert!((1000..19_000).contains(&accepted), "{accepted}");
}
