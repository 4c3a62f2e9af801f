//! Fetches, time searches and epochs.

use highwater_common::EpochEnd;

use super::*;

#[test]
fn a_read_from_inside_a_batch_gives_all_of_it_even_above_the_limit() {
    for node in [Node::with_batches(3), Node::stopped_with_batches(3)] {
        let slice = node.resolve(3, 6, 1, Wait::Yes).unwrap().unwrap();
        assert_eq!((bytes_of(&slice).unwrap(), slice.next_offset()), (stored(plain(), 2, 1), Offset(4)));
        let strict = node.log.plan_read(Offset(3), Offset(6), BATCH - 1, false).unwrap();
        assert!(strict.resolve_unchecked(Wait::Yes).unwrap().is_none());
    }
}

#[test]
fn a_high_watermark_inside_a_batch_hides_the_batch() {
    for node in [Node::with_batches(3), Node::stopped_with_batches(3)] {
        assert_eq!(node.resolve(0, 3, usize::MAX, Wait::Yes).unwrap().unwrap().size(), BATCH);
        assert!(node.resolve(2, 3, usize::MAX, Wait::Yes).unwrap().is_none());
    }
}

#[test]
fn a_read_near_the_tail_makes_no_system_call() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 30, 4096));
    node.append(2000);
    let read = |node: &mut Node, from: i64| {
        node.cost(|node| {
            let slice = node.resolve(from, 3998, 10 * BATCH + 5, Wait::No).unwrap().unwrap();
            assert_eq!((slice.position(), slice.size()), (from as u64 / 2 * BATCH as u64, 10 * BATCH));
        })
    };
    assert_eq!(read(&mut node, 2001), 0);
    assert_eq!(read(&mut node, 1001), 1);
}

#[test]
fn a_read_that_would_wait_says_so() {
    let mut node = Node::stopped_with_batches(6);
    assert_eq!(node.cost(|node| assert_eq!(node.resolve(2, 6, 100, Wait::No).unwrap_err(), ReadError::WouldWait)), 0);
    let slice = node.resolve(2, 6, 100, Wait::Yes).unwrap().unwrap();
    node.resolve(2, 6, 100, Wait::No).unwrap();
    node.disk.chill_cache();
    assert_eq!(node.resolve(2, 6, 100, Wait::No).unwrap_err(), ReadError::WouldWait);
    assert_eq!(slice.read_into(&mut [0; BATCH], Wait::No), Err(ReadError::WouldWait));
}

#[test]
fn a_truncation_voids_pending_sends_even_once_the_log_has_grown_back() {
    let mut node = Node::with_batches(3);
    let slice = node.resolve(2, 6, usize::MAX, Wait::No).unwrap().unwrap();
    let search = node.log.plan_time_search(TimeTarget::Greatest, Offset(6));
    node.append(1);
    assert!(slice.is_current());
    node.log.truncate_to(Offset(4)).unwrap();
    node.append(2);
    assert!(!slice.is_current());
    assert_eq!(bytes_of(&slice), Err(ReadError::Truncated));
    assert_eq!(search.run(), Err(ReadError::Truncated));
}

#[test]
fn a_time_search_finds_the_first_record_at_or_after_the_time_below_the_limit() {
    let mut node = Node::with_batches(0);
    for times in [[10, 30], [20, 50], [50, 40], [90, 60]] {
        node.offer(valid(builder(Codec::Gzip, &times, b"v").finish())).unwrap();
    }
    let find = |target, until| {
        let found = node.log.plan_time_search(target, Offset(until)).run().unwrap();
        found.map(|found| (found.offset.0, found.timestamp.0))
    };
    let from = |time| TimeTarget::AtOrAfter(Timestamp(time));
    assert_eq!([find(from(15), 8), find(from(31), 8), find(from(60), 8)], [(1, 30), (3, 50), (6, 90)].map(Some));
    assert_eq!([find(from(91), 8), find(from(60), 6), find(TimeTarget::Greatest, 0)], [None; 3]);
    assert_eq!([find(TimeTarget::Greatest, 6), find(TimeTarget::Greatest, 8)], [(3, 50), (6, 90)].map(Some));
}

#[test]
fn an_unknown_epoch_ends_where_the_greatest_below_it_does() {
    let mut log = Node::with_batches(0).log;
    for epoch in [2, 2, 5] {
        log.append_as_leader(plain(), LeaderEpoch(epoch), NOW).unwrap();
    }
    let ends = |epoch, end| Some(EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) });
    assert_eq!([1, 4, 9].map(|epoch| log.end_of_epoch(LeaderEpoch(epoch))), [None, ends(2, 4), ends(5, 6)]);
    log.truncate_to(Offset(5)).unwrap();
    assert_eq!(log.end_of_epoch(LeaderEpoch(9)), ends(2, 4));
}
