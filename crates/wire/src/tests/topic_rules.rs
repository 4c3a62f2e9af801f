//! What a topic's settings do to a produced batch.

use bytes::Bytes;
use highwater_common::config::TopicConfig;
use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::ResponseError::*;
use rand::Rng;

use super::batches::{built, first, forged, timestamps};
use super::filtering::records;
use super::{allocated, rng};
use crate::batch::*;

const NOW: Timestamp = Timestamp(5000);

fn rules(settings: &[(&str, &str)]) -> Rules {
    let settings = settings.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect();
    Rules::of_topic(&TopicConfig::default().overridden(&settings).unwrap(), NOW, true)
}

fn stored(sent: &Bytes, rules: &Rules) -> Vec<u8> {
    let stored = validate(sent.clone(), rules).unwrap().parts().concat();
    assert_eq!(first(&stored).verify_crc(), Ok(()));
    assert_eq!(first(&stored).bytes.len(), stored.len());
    stored
}

/// About 100 KB of text that compresses, from an idempotent producer.
fn wordy(codec: Codec) -> Bytes {
    let (mut builder, mut rng) = (BatchBuilder::new(codec).producer(ProducerId(9), 2, 40), rng());
    for index in 0..100 {
        let value: String = (0..200).map(|_| ["high ", "water ", "mark ", "low "][rng.random_range(0..4)]).collect();
        builder.push(Timestamp(index), Some(b"k"), Some(value.as_bytes()), &[Header { key: b"h", value: None }]);
    }
    builder.finish()
}

#[test]
fn a_compacted_topic_names_the_record_that_has_no_key() {
    for codec in Codec::ALL {
        let mut builder = BatchBuilder::new(codec);
        builder.push(NOW, Some(b""), Some(b"an empty key is a key"), &[]);
        builder.push(NOW, Some(b"k"), None, &[]);
        assert!(validate(builder.clone().finish(), &rules(&[("cleanup.policy", "compact")])).is_ok());

        builder.push(NOW, None, Some(&[0; 100_000]), &[]);
        let sent = builder.finish();
        assert!(validate(sent.clone(), &rules(&[])).is_ok());
        let refusal = validate(sent, &rules(&[("cleanup.policy", "compact,delete")])).unwrap_err();
        assert_eq!((refusal.error, refusal.records), (InvalidRecord, vec![(2, Flaw::NoKey)]));
        assert_eq!(refusal.message, "record 2 has no key, and the topic is compacted");
    }
}

#[test]
fn every_bad_record_is_named_up_to_a_limit_and_a_bad_timestamp_decides_the_error() {
    let rules = rules(&[("cleanup.policy", "compact"), ("message.timestamp.after.max.ms", "0")]);
    let mut builder = BatchBuilder::new(Codec::Zstd);
    for (time, key) in [(NOW, None), (NOW, Some(&b"k"[..])), (Timestamp(NOW.0 + 1), Some(b"k")), (NOW, None)] {
        builder.push(time, key, None, &[]);
    }
    let refusal = validate(builder.clone().finish(), &rules).unwrap_err();
    assert_eq!(Vec::from_iter(refusal.records.iter().map(|(index, _)| *index)), [0, 2, 3]);
    assert!(refusal.error == InvalidTimestamp && refusal.message.starts_with("record 2 has timestamp"), "{refusal:?}");

    (0..MAX_FLAWS).for_each(|_| builder.push(NOW, None, None, &[]));
    assert_eq!(validate(builder.finish(), &rules).unwrap_err().records.len(), MAX_FLAWS);
}

#[test]
fn a_client_cannot_choose_when_its_tombstones_go() {
    let sent = forged(&wordy(Codec::None), |header, _| header.attributes |= 1 << 6);
    assert_eq!(validate(sent, &rules(&[("cleanup.policy", "compact")])).unwrap_err().error, InvalidRecord);
}

#[test]
fn an_append_time_replaces_every_timestamp_and_lifts_their_limits() {
    let limited = [("message.timestamp.before.max.ms", "10"), ("message.timestamp.type", "LogAppendTime")];
    for codec in Codec::ALL {
        let sent = built(codec, [1, i64::MAX / 2]);
        assert_eq!(validate(sent.clone(), &rules(&limited[..1])).unwrap_err().error, InvalidTimestamp);

        assert_eq!(validate(sent.clone(), &rules(&limited)).unwrap().append_time(), Some(NOW));
        let stamped = stored(&sent, &rules(&limited));
        assert_eq!(timestamps(&stamped), [(0, NOW.0), (1, NOW.0)]);
        assert_eq!(stamped[HEADER_BYTES..], sent[HEADER_BYTES..]);
        assert_eq!(validate(stamped.into(), &rules(&limited)).unwrap_err().error, InvalidTimestamp);
    }
    assert_eq!(validate(built(Codec::None, [1]), &rules(&[])).unwrap().append_time(), None);
}

#[test]
fn a_batch_gets_the_topics_codec_and_keeps_all_else() {
    for sent in Codec::ALL.map(wordy) {
        let before = first(&sent).header;
        assert!(!rules(&[]).recompresses(&sent));
        for (codec, name) in Codec::ALL.into_iter().zip(["uncompressed", "gzip", "snappy", "lz4", "zstd"]) {
            let rules = rules(&[("compression.type", name), ("compression.gzip.level", "1")]);
            let stored = stored(&sent, &rules);
            let after = first(&stored).header;
            assert_eq!(after, BatchHeader { attributes: codec as i16, size: after.size, crc: after.crc, ..before });
            assert_eq!(records(first(&stored)), records(first(&sent)));
            assert_eq!(rules.recompresses(&sent), codec != before.codec());
            assert_eq!(stored != sent, codec != before.codec());
        }
    }
}

#[test]
fn a_higher_level_stores_less() {
    let sent = wordy(Codec::None);
    for (codec, low, high) in [("gzip", "1", "9"), ("zstd", "-131072", "3"), ("zstd", "3", "22")] {
        let key = format!("compression.{codec}.level");
        let size = |level| stored(&sent, &rules(&[("compression.type", codec), (&key, level)])).len();
        assert!(size(high) < size(low), "{codec} {high}");
    }
}

#[test]
fn a_batch_that_outgrows_the_limit_in_the_topics_codec_is_refused_in_little_memory() {
    let mut builder = BatchBuilder::new(Codec::Lz4);
    builder.push(NOW, None, Some(&vec![0; 16 << 20]), &[]);
    let sent = builder.finish();
    for codec in ["uncompressed", "snappy"] {
        let rules = rules(&[("compression.type", codec), ("max.message.bytes", "100000")]);
        let (refusal, bytes) = allocated(|| validate(sent.clone(), &rules).unwrap_err());
        assert_eq!(refusal.error, MessageTooLarge);
        assert_eq!(
            refusal.message,
            format!("with compression.type={codec}, the batch passes the topic's 100000 bytes")
        );
        assert!(bytes < 1 << 20, "{bytes}");
    }
}

#[test]
fn the_size_limit_is_exact_after_recompression() {
    let (sent, size) = (wordy(Codec::Gzip), wordy(Codec::None).len());
    let limited =
        |bytes: usize| rules(&[("compression.type", "uncompressed"), ("max.message.bytes", &bytes.to_string())]);
    assert_eq!(stored(&sent, &limited(size)), wordy(Codec::None));
    assert_eq!(validate(sent, &limited(size - 1)).unwrap_err().error, MessageTooLarge);
}
