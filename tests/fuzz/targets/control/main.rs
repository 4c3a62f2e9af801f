//! What nodes say on the controller listener: logins, greetings, requests, answers, records and sealed snapshots.
//!
//! An input is a byte that picks the type, and then a value of it.

#![no_main]

mod login;

use std::fmt::Debug;

use highwater_common::authorize::{Operation, Policy, Principal, Resource};
use highwater_common::codec;
use highwater_common::config::LiveConfig;
use highwater_common::control::*;
use highwater_common::metadata::{Access, Image, Record};
use highwater_fuzz::{repair_seal, sow, texts, within};
use highwater_net::protocol::*;
use serde::Serialize;
use serde::de::DeserializeOwned;

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

/// Checks some bytes, and says whether they were accepted.
type Check = fn(&[u8]) -> bool;

macro_rules! checks {
    ($($call:ident)*) => {
        const CHECKS: &[Check] = &[
            snapshot, login::check, value::<Request>, value::<Affiliation>, value::<Record>,
            $(value::<Answer<<$call as Call>::Reply>>),*
        ];

        /// A new call does not compile until it is listed.
        const _: fn(Request) = |($(Request::$call(_))|*)| ();
    };
}

checks! {
    Register Heartbeat AlterIsr CreateTopics DeleteTopics AllocateProducerIds DescribeQuorum FetchMetadata FetchSnapshot
    PeerMessage ElectLeaders AddVoter RemoveVoter ListPredecessors AlterSettings CreatePartitions Reassign
    UnregisterBroker ReportLoad DescribeLoad StartPlan CancelPlan CreateAcls DeleteAcls AlterUsers AlterQuotas
    ChargeMutations
}

/// The golden bytes, under each type that accepts them.
fn seeds() -> Vec<Vec<u8>> {
    let golden = texts("crates/net/src/tests", "txt").concat();
    let mut values = Vec::from_iter(golden.lines().map(|line| {
        let hex = line.rsplit(' ').next().unwrap();
        Vec::from_iter((0..hex.len()).step_by(2).map(|at| u8::from_str_radix(&hex[at..at + 2], 16).unwrap()))
    }));
    values.push(login::SEED.into());
    let mut seeds = Vec::new();
    for (choice, check) in (0..).zip(CHECKS) {
        seeds.push([&[choice, 16][..], &[1; 16], &[0]].concat());
        seeds.extend(values.iter().filter(|value| check(value)).map(|value| [&[choice], &value[..]].concat()));
    }
    assert!(seeds.iter().any(|seed| seed.starts_with(b"\0HWTR")), "a snapshot is among the seeds");
    assert!(login::check(login::SEED));
    seeds
}

fn run(input: &[u8]) {
    if let Some((&choice, bytes)) = input.split_first() {
        CHECKS[usize::from(choice) % CHECKS.len()](bytes);
    }
}

/// Lists within lists may each reserve an element for every byte.
fn memory_for(bytes: &[u8]) -> usize {
    (16 << 10) + 1024 * bytes.len()
}

fn value<T: Serialize + DeserializeOwned + Debug>(bytes: &[u8]) -> bool {
    let Ok(value) = within(memory_for(bytes), || codec::decode::<T>(bytes)) else { return false };
    let encoded = codec::encode(&value);
    assert!(encoded.len() <= bytes.len(), "nothing is made up in {value:?}");
    assert_eq!(codec::encode(&codec::decode::<T>(&encoded).unwrap()), encoded);
    assert!(codec::decode::<T>(&bytes[..bytes.len() - 1]).is_err(), "a cut is noticed");
    true
}

fn snapshot(bytes: &[u8]) -> bool {
    let mut sealed = bytes.to_vec();
    repair_seal(&mut sealed);
    assert!(sealed == bytes || SNAPSHOT_FORMAT.unseal::<Image>(bytes).is_err());
    let Ok(image) = within(memory_for(bytes), || SNAPSHOT_FORMAT.unseal::<Image>(&sealed)) else { return false };
    let resealed = SNAPSHOT_FORMAT.seal(&image);
    assert_eq!(SNAPSHOT_FORMAT.seal(&SNAPSHOT_FORMAT.unseal::<Image>(&resealed).unwrap()), resealed);
    check_access(image.access());
    check_image(image);
    true
}

/// Every ACL can be found and judged by, whatever its name and host are.
fn check_access(access: &Access) {
    let (acls, policy) = (&access.acls, Policy { enforces: true, ..Policy::default() });
    assert_eq!(acls.iter().filter(|acl| acls.contains(acl)).count(), acls.count());
    for acl in acls.iter() {
        let who = Principal::user(acl.principal.strip_prefix("User:").unwrap_or_default());
        policy.allows(acls, &who, [10, 0, 0, 1].into(), Operation::Describe, Resource::Topic(&acl.name));
        drop(acl.check());
    }
}

/// Its look-ups agree with each other, and it takes the records that a controller could decide against it.
fn check_image(mut image: Image) {
    let topics = Vec::from_iter(image.topics().cloned());
    assert_eq!(topics.len(), image.topic_count());
    assert_eq!(topics.iter().map(|topic| topic.partitions.len()).sum::<usize>(), image.partition_count());
    for broker in image.brokers() {
        assert_eq!(image.broker(broker.registration.id), Some(broker));
        image.live_config(&LiveConfig::default(), Some(broker.registration.id));
    }
    assert_eq!(image.move_states().len(), image.plan().map_or(0, |(plan, _)| plan.moves.len()));
    for topic in &topics {
        assert_eq!((image.topic(topic.id), image.topic_named(&topic.name)), (Some(topic), Some(topic)));
        for (id, partition) in topic.indexed_partitions() {
            assert!(partition.replicas.iter().all(|&replica| image.hosted_on(replica).any(|hosted| hosted == id)));
        }
        image.apply(&Record::DeleteTopic { id: topic.id });
    }
    assert_eq!((image.topic_count(), image.partition_count(), image.reassigning().count()), (0, 0, 0));
}
