//! The verdicts that real processes rarely show.

use highwater_common::MetadataOffset;

use super::*;
use crate::tests::image;

fn pulse(committed: u64, caught_up: [bool; 3]) -> Pulse {
    let voter = |(node_id, caught_up)| VoterHealth { node_id, reachable: true, caught_up: Some(caught_up) };
    let (leader, voters) = (Ok((NodeId(7), MetadataOffset(committed))), (7..).zip(caught_up).map(voter).collect());
    Pulse { leader, voters, silent: BTreeMap::new(), conditions: Vec::new(), gaps: Vec::new() }
}

fn orders() -> Image {
    image([(); 3].map(|()| "localhost:1".parse().unwrap()))
}

#[test]
fn a_voter_that_lags_is_not_counted_on() {
    let pulse = pulse(0, [true, true, false]);
    let (plane, _) = control_plane(&pulse);
    assert_eq!((plane.verdict, plane.can_lose), (Verdict::Degraded, Some(0)));
    assert_eq!([7, 8, 9].map(|id| judge_stop(&orders(), &pulse, NodeId(id)).unwrap().ok), [false, false, true]);
}

#[test]
fn a_node_with_stale_metadata_lets_nobody_stop() {
    let answer = judge_stop(&orders(), &pulse(5, [true; 3]), NodeId(9)).unwrap();
    assert_eq!(answer.reasons, ["the answering node has the metadata up to offset 0 of 5"]);
}

#[test]
fn a_broker_that_an_election_waits_for_cannot_stop() {
    let answer = judge_stop(&orders(), &pulse(0, [true; 3]), NodeId(3)).unwrap();
    assert_eq!(answer.reasons, ["offline, and cannot elect a leader without it: orders-1, orders-2"]);
}

#[test]
fn after_a_forced_recovery_a_partition_waits_for_brokers_that_are_not_its_replicas() {
    let image = orders().recovered().unwrap();
    let mut partition = image.topic_named("orders").unwrap().partitions[0].clone();
    partition.last_known.truncate(1);
    assert_eq!(waiting_for(&image, &partition), WaitingFor { node_ids: vec![1, 2, 3], needs_all: true });
    partition.recovering = false;
    assert_eq!(waiting_for(&image, &partition).node_ids, [1]);

    let (plane, _) = data_plane(&image, &pulse(0, [true; 3]));
    assert_eq!((plane.verdict, plane.partitions.offline), (Verdict::Down, 3));
    assert_eq!(plane.reasons[0], "broker 1 has not returned since a forced recovery");
}
