//! Idempotent producers.

use super::*;

fn at(base: i64, duplicate: bool) -> Result<Appended, AppendError> {
    Ok(Appended { base: Offset(base), next: Offset(base + 2), duplicate })
}

fn out_of_order(expected: i32, found: i32) -> Result<Appended, AppendError> {
    Err(AppendError::OutOfOrderSequence { expected, found })
}

fn after_six_batches() -> Node {
    let mut node = Node::with_batches(0);
    for sequence in (0..12).step_by(2) {
        assert_eq!(node.offer(sequenced(1, 3, sequence)), at(sequence.into(), false));
    }
    node
}

#[test]
fn a_retry_of_the_last_five_batches_gets_the_originals_offsets() {
    let mut node = after_six_batches();
    assert_eq!(node.offer(sequenced(1, 3, 2)), at(2, true));
    assert_eq!(node.offer(sequenced(1, 3, 0)), out_of_order(12, 0));
    assert_eq!(node.offer(sequenced(1, 3, 14)), out_of_order(12, 14));
    assert_eq!(node.log.end(), Offset(12));
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower() {
    let mut node = after_six_batches();
    assert_eq!(node.offer(sequenced(1, 4, 12)), out_of_order(0, 12));
    assert_eq!(node.offer(sequenced(1, 4, 0)), at(12, false));
    assert_eq!(node.offer(sequenced(1, 3, 10)), Err(AppendError::StaleProducerEpoch { current: 4 }));
}

#[test]
fn sequences_wrap() {
    let mut node = Node::with_batches(0);
    assert_eq!(node.offer(sequenced(1, 0, i32::MAX - 1)), at(0, false));
    assert_eq!(node.offer(sequenced(1, 0, 0)), at(2, false));
    assert_eq!(node.offer(sequenced(2, 0, i32::MAX)), at(4, false));
    assert_eq!(node.offer(sequenced(2, 0, 0)), out_of_order(1, 0));
}

#[test]
fn an_expired_producer_may_go_on_with_any_sequence() {
    let mut node = after_six_batches();
    node.log.expire(minutes_later(59));
    assert_eq!(node.offer(sequenced(1, 3, 500)), out_of_order(12, 500));
    node.log.expire(minutes_later(60));
    assert_eq!(node.offer(sequenced(1, 3, 500)), at(12, false));
}

#[test]
fn a_recovered_producer_ages_by_the_brokers_clock_and_not_its_records() {
    let mut node = after_six_batches();
    node.reopen();
    node.log.expire(minutes_later(1000));
    assert_eq!(node.offer(sequenced(1, 3, 10)), at(10, true));
    node.log.expire(minutes_later(1060));
    assert_eq!(node.offer(sequenced(1, 3, 10)), at(12, false));
}

#[test]
fn a_follower_that_becomes_leader_knows_the_retries() {
    let mut follower = Node::with_batches(0);
    follower.log.append_as_follower(&read_all(&after_six_batches().log).unwrap(), EPOCH, NOW).unwrap();
    assert_eq!(follower.offer(sequenced(1, 3, 10)), at(10, true));
}

#[test]
fn a_truncation_forgets_what_it_cuts_and_recalls_what_that_displaced() {
    let mut node = after_six_batches();
    node.stop_cleanly().unwrap();
    node.reopen();
    node.log.truncate_to(Offset(10)).unwrap();
    assert_eq!(node.offer(sequenced(1, 3, 0)), at(0, true));
    assert_eq!(node.offer(sequenced(1, 3, 10)), at(10, false));
}

#[test]
fn past_the_cap_the_producers_that_wrote_longest_ago_are_forgotten() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 30, 4096));
    let cap = OPTIONS.max_producers as i64;
    for producer in 0..cap {
        node.offer(sequenced(producer, 0, 0)).unwrap();
    }
    node.offer(sequenced(0, 0, 2)).unwrap();
    node.offer(sequenced(cap, 0, 0)).unwrap();
    let known = [0, cap / 10 + 1, cap / 10].map(|producer| node.offer(sequenced(producer, 0, 0)).unwrap().duplicate);
    assert_eq!(known, [true, true, false]);
}
