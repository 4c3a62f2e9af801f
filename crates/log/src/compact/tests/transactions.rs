//! What a pass does to aborted records and to markers.

use std::collections::BTreeSet;

use highwater_common::ProducerId;
use highwater_wire::batch::Marker;
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::*;

impl Replica {
    /// As a coordinator writes, without sequence numbers.
    fn transact(&mut self, producer: i64, records: &str) {
        let mut builder = plain().producer(ProducerId(producer), 0, -1).transactional();
        for (key, value) in records.split(' ').filter_map(|record| record.split_once('=')) {
            builder.push(self.now, Some(key.as_bytes()), Some(value.as_bytes()), &[]);
        }
        self.log.append_as_leader(builder.into_valid(), self.epoch, self.now).unwrap();
    }

    fn end(&mut self, producer: i64, commits: bool) {
        let marker = Marker { producer_id: ProducerId(producer), producer_epoch: 0, commits, coordinator_epoch: 0 };
        self.log.append_marker(marker, None, self.epoch, self.now).unwrap();
    }

    fn markers(&self) -> Vec<i64> {
        self.headers().iter().filter(|it| it.is_control() && it.record_count > 0).map(|it| it.base_offset.0).collect()
    }

    /// What a reader of committed records is shown, by fetches of a batch or two.
    fn committed(&self) -> Vec<Row> {
        let (mut from, stable, mut rows) = (self.log.start(), self.log.last_stable_offset(self.log.end()), Vec::new());
        while from < stable {
            let (until, aborts) = self.log.plan_stable_read(from, stable);
            let slice =
                self.log.plan_read(from, until, 160, true).unwrap().resolve_unchecked(Wait::Yes).unwrap().unwrap();
            let mut listed = aborts.map_or(Vec::new(), |it| it.within(from..slice.next_offset(), Wait::Yes).unwrap());
            let (mut bytes, mut skipped) = (vec![0; slice.size()], BTreeSet::new());
            slice.read_into(&mut bytes, Wait::Yes).unwrap();
            for batch in batches(&bytes).map(Result::unwrap) {
                let header = batch.header;
                skipped.extend(listed.extract_if(.., |it| it.first < header.next_offset()).map(|it| it.producer));
                if Marker::of(&batch).is_some_and(|marker| !marker.commits) {
                    skipped.remove(&header.producer_id);
                } else if !header.is_control() && !skipped.contains(&header.producer_id) {
                    rows.extend(rows_of(batch.bytes));
                }
            }
            from = slice.next_offset();
        }
        rows
    }

    /// Passes, with time for every horizon between them.
    fn compact_thoroughly(&mut self) {
        for _ in 0..4 {
            self.segment("filler=1");
            self.compact();
            self.wait(DELETE_RETENTION_MS);
        }
    }
}

fn value_of(replica: &Replica, key: &str) -> Option<String> {
    table(&replica.committed()).remove(key)
}

#[test]
fn an_aborted_record_goes_and_an_open_one_replaces_nothing() {
    let mut replica = Replica::new(compacted());
    replica.write("a=plain");
    replica.transact(1, "a=aborted");
    replica.end(1, false);
    replica.roll();
    replica.transact(2, "a=open");
    replica.compact_thoroughly();
    let values = replica.rows().into_iter().filter(|row| row.key.as_deref() == Some("a")).map(|row| row.value.unwrap());
    assert_eq!(Vec::from_iter(values), ["plain", "open"]);
}

#[test]
fn a_marker_outlives_its_records_and_a_producers_last_one_stays() {
    let mut replica = Replica::new(compacted());
    for (records, commits) in [("a=1", true), ("b=1", false), ("c=1", true), ("c=2", true), ("d=1", false)] {
        replica.transact(1, records);
        replica.end(1, commits);
    }
    replica.compact_thoroughly();
    assert_eq!(replica.markers(), [1, 7, 9]);
    replica.lose_power();
    assert_eq!(["a", "b", "c"].map(|key| value_of(&replica, key)), [Some("1".into()), None, Some("2".into())]);
}

#[test]
fn a_marker_waits_for_a_replica_that_is_away_with_its_transaction_open() {
    let (mut leader, mut absent) = (Replica::new(compacted()), Replica::new(compacted()));
    leader.transact(1, "a=aborted");
    absent.follow(&leader);
    leader.removable_below = absent.log.cleaned().cleaned_to;
    leader.end(1, false);
    leader.transact(1, "b=committed");
    leader.end(1, true);
    leader.compact_thoroughly();
    absent.follow(&leader);
    assert_eq!([value_of(&absent, "a"), value_of(&absent, "b")], [None, Some("committed".into())]);
    leader.removable_below = EVERYWHERE;
    leader.compact_thoroughly();
    assert_eq!(leader.markers(), [3]);
}

#[test]
fn a_copy_whose_next_leader_has_removed_the_marker_is_not_left_open() {
    let (mut leader, mut copy) = (Replica::new(compacted()), Replica::new(compacted()));
    leader.transact(1, "a=1");
    copy.follow(&leader);
    leader.end(1, true);
    leader.write("a=2");
    leader.log.expire(Timestamp(START.0 + 7_200_000));
    leader.compact_thoroughly();
    assert_eq!(leader.markers(), [0; 0]);
    copy.follow(&leader);
    copy.log.adopt_settled(leader.log.cleaned().settled_below).unwrap();
    copy.reopen();
    assert_eq!((copy.log.last_stable_offset(copy.log.end()), value_of(&copy, "a")), (copy.log.end(), Some("2".into())));
}

#[test]
fn readers_see_what_was_committed_through_tiny_maps_huge_gaps_and_power_cuts() {
    for seed in 0..40 {
        let (mut rng, mut replica) = (ChaCha8Rng::seed_from_u64(seed), Replica::seeded(seed, compacted()));
        replica.map_bytes = 0;
        // Each write with its producer, and its fate once that is known.
        let mut writes: Vec<(i64, String, String, Option<bool>)> = Vec::new();
        for step in 0..150 {
            let producer = rng.random_range(0..3);
            match rng.random_range(0..20) {
                0..9 => {
                    let keys = [(); 3].map(|()| rng.random_range(0..60).to_string());
                    replica.transact(producer, &keys.each_ref().map(|key| format!("{key}={step}")).join(" "));
                    writes.extend(keys.map(|key| (producer, key, step.to_string(), None)));
                }
                9..15 => {
                    let commits = rng.random();
                    replica.end(producer, commits);
                    writes.iter_mut().filter(|it| it.0 == producer).for_each(|it| it.3 = it.3.or(Some(commits)));
                }
                15 => {
                    let mut far = batch(plain(), replica.now, "filler=1");
                    far.assign(replica.log.end() + (1 << 32), replica.epoch);
                    replica.log.append_as_follower(&far.parts().concat(), replica.epoch, replica.now).unwrap();
                }
                16 => {
                    replica.roll();
                    replica.lose_power();
                }
                _ => {
                    replica.roll();
                    replica.wait(DELETE_RETENTION_MS);
                    replica.due().map(|_| replica.pass());
                    let mut seen = table(&replica.committed());
                    seen.remove("filler");
                    let stable = writes.iter().take_while(|it| it.3.is_some()).filter(|it| it.3 == Some(true));
                    assert_eq!(
                        seen,
                        stable.map(|it| (it.1.clone(), it.2.clone())).collect(),
                        "seed {seed}, step {step}"
                    );
                }
            }
        }
    }
}
