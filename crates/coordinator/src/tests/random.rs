//! Random histories of both protocols.

use std::collections::BTreeSet;

use rand::seq::{IndexedRandom, SliceRandom};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::versions::every_request;
use super::*;

/// All that clients can learn of the group.
fn observe(driver: &Driver, shard: &mut Shard) -> Vec<Response> {
    let caller = Caller { client_id: "observer".into(), host: Ipv4Addr::LOCALHOST.into(), version: 6, viewer: None };
    let all_offsets = Request::OffsetFetch(fetch("t").with_topics(None));
    let requests = [all_offsets, Request::ConsumerGroupDescribe(group()), Request::DescribeGroups(group())];
    let ask = |request| shard.handle(driver.now, &driver.image, &caller, 0, request).replies.remove(0).response;
    requests.map(ask).into()
}

/// Drops superseded records at random, and tombstones that nothing precedes.
fn compact(log: &Log, random: &mut ChaCha8Rng) -> Log {
    let last: BTreeMap<_, _> = log.iter().map(|(key, _)| key).zip(0..).collect();
    let (thoroughness, mut kept_keys) = (random.random_range(0.5..1.5), BTreeSet::new());
    let kept = log.iter().zip(0..).filter(|((key, value), at)| {
        let needed = last[key] == *at && (value.is_some() || kept_keys.contains(key));
        let kept = needed || random.random::<f64>() > thoroughness;
        kept_keys.extend(kept.then_some(key));
        kept
    });
    kept.map(|(record, _)| record.clone()).collect()
}

fn check_every_compacted_form(driver: &Driver, random: &mut ChaCha8Rng) -> Vec<Response> {
    let whole = observe(driver, &mut driver.load(&driver.log));
    assert_eq!(observe(driver, &mut driver.load(&compact(&driver.log, random))), whole);
    let mut last_values: Log = driver.log.iter().cloned().collect::<BTreeMap<_, _>>().into_iter().collect();
    last_values.shuffle(random);
    assert_eq!(observe(driver, &mut driver.load(&last_values)), whole);
    whole
}

#[test]
fn whatever_is_asked_every_ticket_is_answered_and_every_compacted_log_loads_alike() {
    let mut states = BTreeSet::new();
    for seed in 0..60 {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let mut driver = Driver::with(GroupConfig { initial_rebalance_delay: SECOND, ..GroupConfig::default() });
        for step in 0..300 {
            let (members, epoch) = driver.inspect().map_or((Vec::new(), -1), |group| (group.members, group.epoch));
            let member = members.choose(random).map_or("", |member| &member.id);
            driver.version = random.random_range(0..12);
            match random.random_range(0..24) {
                0 => driver.pass(SESSION * random.random_range(0..7)),
                1 | 2 => driver.pass(SECOND),
                3 if step % 4 == 0 => driver.fail_over(),
                3 => _ = driver.send(Consumer::new(&step.to_string()).next()),
                4 => _ = driver.send(Request::JoinGroup(join(""))),
                5 => _ = driver.send(join_static("", ["pod-1", "pod-2"][step % 2])),
                6..12 => _ = driver.send(every_request(member, epoch)[step % 2].clone()),
                _ => _ = driver.send(every_request(member, epoch).choose(random).unwrap().clone()),
            }
            states.insert(driver.state());
            if step % 20 == 0 {
                check_every_compacted_form(&driver, random);
            }
        }
        driver.pass(3 * REBALANCE);
        assert_eq!(driver.open, BTreeMap::new());
        assert!(matches!(driver.state(), "Empty" | "Dead"));
    }
    assert_eq!(states.len(), 7, "{states:?}");
}

#[test]
fn no_partition_has_two_owners_and_the_group_settles_whatever_is_lost() {
    for seed in 0..40 {
        println!("seed {seed}");
        let random = &mut ChaCha8Rng::seed_from_u64(seed);
        let driver = &mut Driver::new();
        driver.create_topic("u", 9);
        let mut members: Vec<Consumer> = Vec::new();
        for step in 0..200 {
            let at = random.random_range(0..members.len().max(1));
            match random.random_range(0..16) {
                _ if members.is_empty() || step % 25 == 0 => members.push(Consumer::with(&step.to_string(), |hello| {
                    hello.subscribed_topic_regex = random.random_bool(0.7).then(|| "u".into());
                    hello.server_assignor = random.random_bool(0.2).then(|| "range".into());
                    hello.instance_id = random.random_bool(0.5).then(|| owned(&step.to_string()));
                })),
                0 if members[at].epoch > 0 && step % 3 == 0 => _ = driver.succeeds(members.remove(at).full(-1)),
                1 if members[at].epoch > 0 && members[at].hello.instance_id.is_some() => {
                    driver.succeeds(members[at].full(-2));
                    members[at].hello.member_id = owned(&format!("restarted-{step}"));
                    (members[at].epoch, members[at].owned) = (0, Vec::new());
                }
                2 => driver.fail_over(),
                3 if step % 5 == 0 => {
                    driver.delete_topic("u");
                    driver.create_topic("u", random.random_range(1..12));
                    driver.pass(SECOND);
                }
                4 | 5 => {
                    let member = &mut members[at];
                    driver.succeeds(member.next());
                    let retried = driver.ask(member.full(member.epoch)).response;
                    match error(&retried) {
                        None => member.hear(retried),
                        Some(FencedMemberEpoch) => (member.epoch, member.owned) = (0, Vec::new()),
                        Some(other) => panic!("{other}"),
                    }
                }
                _ => _ = members[at].beat(driver),
            }
            let owned: Vec<_> = members.iter().flat_map(Consumer::partitions).collect();
            assert_eq!(owned.len(), BTreeSet::from_iter(&owned).len());
            if step % 10 == 0 {
                let mut live = std::mem::replace(&mut driver.shard, Driver::new().shard);
                assert_eq!(observe(driver, &mut live), check_every_compacted_form(driver, random));
                driver.shard = live;
            }
        }
        members.push(Consumer::with("last", |hello| hello.subscribed_topic_regex = Some("u".into())));
        let owned = [(); 5].map(|()| members.iter_mut().map(|member| member.beat(driver)).sum::<usize>());
        assert_eq!((owned[4], driver.state()), (driver.image.partition_count(), "Stable"));
    }
}
