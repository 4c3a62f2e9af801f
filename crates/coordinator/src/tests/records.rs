use std::fmt::Debug;
use std::sync::Arc;

use highwater_common::PartitionId;

use super::*;
use crate::RecordError;
use crate::records::{
    self, Generation, GenerationMember, GroupEpoch, Identity, Key, Partitions, Profile, Progress, Subscription,
    TargetEpoch, Value,
};

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Checks the bytes, that they read back, and that no damage to them panics.
#[track_caller]
fn golden<V: Value + Debug + PartialEq>(key: Key, value: V, expected: &str) {
    let (key_bytes, bytes) = (key.encode("g"), value.encode());
    assert_eq!(format!("{} {}", hex(&key_bytes), hex(&bytes)), expected);
    assert_eq!(Key::decode(&key_bytes), Ok(Some(("g".into(), key))));
    assert_eq!(V::decode(&bytes), Ok(value));
    assert!(V::decode(&bytes[..bytes.len() / 2]).is_err());
    for (at, byte) in (0..bytes.len()).flat_map(|at| [0, 0x7f, 0xff].map(|byte| (at, byte))) {
        let mut damaged = bytes.to_vec();
        damaged[at] = byte;
        let mut loader = Loader::new(GroupConfig::default(), 0);
        _ = loader.replay(&key_bytes, Some(&damaged));
        loader.finish(Now { instant: Instant::now(), wall: Timestamp(0) }, &Image::default());
    }
}

/// Kafka 4.4's own reader decodes each of these to the same fields.
#[test]
fn records_have_kafkas_bytes() {
    let (topic, at, member) = (TopicId(Uuid::from_u128(1)), Timestamp(1_000), || StrBytes::from("m"));
    let partitions = |indexes: &[i32]| Partitions::from_iter(indexes.iter().map(|&index| PartitionId { topic, index }));
    let identity = Identity { instance_id: Some("i".into()), client_id: "c".into(), host: "/h".into() };

    let key = Key::Offset { topic: "t".into(), partition: 2 };
    let commit =
        records::Commit { offset: 7, leader_epoch: 3, metadata: "x".into(), at, expires: None, topic: Some(topic) };
    golden(
        key.clone(),
        commit.clone(),
        "000100016700017400000002 0004000000000000000700000003027800000000000003e80100100\
         0000000000000000000000000000001",
    );
    golden(
        key,
        records::Commit { leader_epoch: -1, expires: Some(Timestamp(2_000)), topic: None, ..commit },
        "000100016700017400000002 0001000000000000000700017800000000000003e800000000000007d0",
    );

    let members = vec![GenerationMember {
        id: member(),
        identity: identity.clone(),
        rebalance_timeout: REBALANCE,
        session_timeout: SESSION,
        subscription: "s".into(),
        assignment: "a".into(),
    }];
    let (protocol_type, protocol, leader) = ("consumer".into(), Some("range".into()), Some(member()));
    golden(
        Key::Generation,
        Generation { protocol_type, number: 4, protocol, leader, since: Some(at), members },
        "0002000167 00030008636f6e73756d657200000004000572616e676500016d00000000000003e80\
         000000100016d00016900016300022f680000ea600000271000000001730000000161",
    );

    golden(
        Key::GroupEpoch,
        GroupEpoch { number: 5, topics_hash: 6, empty_since: Some(at) },
        "0003000167 0000000000050200080000000000000006904e0800000000000003e8",
    );
    let subscription = Arc::new(Subscription { names: ["t".into()].into(), pattern: Some("u.*".into()), viewer: None });
    let (rack, assignor) = (Some("r".into()), Some("range".into()));
    let profile = Profile { identity, rack, subscription, rebalance_timeout: REBALANCE, assignor };
    golden(
        Key::Profile { member: member() },
        profile,
        "000500016700016d 0000026902720263032f6802027404752e2a0000ea600672616e676501000100",
    );
    golden(Key::TargetEpoch, TargetEpoch(5), "0006000167 00000000000500");
    golden(
        Key::Target { member: member() },
        partitions(&[0, 1]),
        "000700016700016d 000002000000000000000000000000000000010300000000000000010000",
    );
    let (assigned, revoking) = (partitions(&[0]), partitions(&[2]));
    let progress = Progress { epoch: 4, previous_epoch: 3, waiting: false, assigned, revoking };
    golden(
        Key::Progress { member: member() },
        progress,
        "000800016700016d 000000000004000000030102000000000000000000000000000000010200000\
         00000020000000000000000000000000000000102000000020000",
    );
}

#[test]
fn an_expiry_of_minus_one_is_no_expiry() {
    let bytes = [&[0, 1][..], &[0; 8], &[0, 0], &[0; 8], &[0xff; 8]].concat();
    assert_eq!(records::Commit::decode(&bytes).unwrap().expires, None);
}

#[test]
fn an_unknown_key_is_skipped_and_a_newer_value_is_refused_by_name() {
    let mut loader = Loader::new(GroupConfig::default(), 0);
    assert_eq!(loader.replay(&[0, 99, 0xff], Some(b"anything")), Ok(()));
    let refusal = loader.replay(&Key::Generation.encode("g"), Some(&[0, 5]));
    assert_eq!(refusal, Err(RecordError::UnknownVersion { what: "a classic group", version: 5, newest: 4 }));
}
