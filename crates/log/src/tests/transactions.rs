//! Open and aborted transactions, and their markers.

use highwater_common::disk::read_whole;
use highwater_wire::batch::Marker;

use super::*;

/// Two records.
fn transactional(producer: i64, epoch: i16, sequence: i32) -> ValidBatch {
    valid(builder(Codec::None, &[5, 5], b"v").producer(ProducerId(producer), epoch, sequence).transactional().finish())
}

fn marker(producer: i64, producer_epoch: i16, commits: bool) -> Marker {
    Marker { producer_id: ProducerId(producer), producer_epoch, commits, coordinator_epoch: 1 }
}

impl Node {
    fn mark(&mut self, marker: Marker, decision: Option<u64>) -> Result<Appended, AppendError> {
        self.log.append_marker(marker, decision, EPOCH, NOW)
    }

    fn stable(&self) -> i64 {
        self.log.last_stable_offset(self.log.end()).0
    }

    /// The first offset and the marker of each.
    fn aborted(&self, from: i64, until: i64) -> Vec<(i64, i64)> {
        let range = Offset(from)..Offset(until);
        let found = self.log.plan_aborts(range.clone()).map(|aborts| aborts.within(range, Wait::Yes).unwrap());
        found.into_iter().flatten().map(|it| (it.first.0, it.marker.0)).collect()
    }
}

/// Producer 1 is aborted across all the rest. Producer 2 aborts ten transactions meanwhile, and 3 leaves one open.
fn with_many_aborts() -> (Node, Vec<(i64, i64)>) {
    let mut node = Node::with_batches(0);
    node.offer(transactional(1, 0, 0)).unwrap();
    for epoch in 0..10 {
        node.offer(transactional(2, epoch, 0)).unwrap();
        node.mark(marker(2, epoch + 1, false), None).unwrap();
    }
    node.mark(marker(1, 0, false), None).unwrap();
    node.offer(transactional(3, 0, 0)).unwrap();
    (node, (0..10).map(|nth| (2 + 3 * nth, 4 + 3 * nth)).chain([(0, 32)]).collect())
}

#[test]
fn a_transaction_holds_the_stable_offset_until_its_marker_is_committed() {
    let mut node = Node::with_batches(1);
    node.offer(transactional(1, 0, 0)).unwrap();
    node.offer(transactional(2, 0, 0)).unwrap();
    node.mark(marker(2, 0, true), None).unwrap();
    assert_eq!(node.stable(), 2);
    node.mark(marker(1, 0, true), None).unwrap();
    assert_eq!([1, 4, 7, 8].map(|high_watermark| node.log.last_stable_offset(Offset(high_watermark)).0), [1, 2, 2, 8]);
}

#[test]
fn a_read_is_told_of_the_aborts_that_reach_into_it_and_of_no_others() {
    let (node, all) = with_many_aborts();
    assert_eq!(node.aborted(0, 35), all);
    assert_eq!(node.aborted(5, 8), [(5, 7), (0, 32)]);
    assert_eq!(node.aborted(33, 35), []);
}

#[test]
fn a_follower_and_every_kind_of_restart_know_the_same() {
    let (mut node, all) = with_many_aborts();
    let mut follower = Node::with_batches(0);
    follower.log.append_as_follower(&read_all(&node.log).unwrap(), EPOCH, NOW).unwrap();
    assert_eq!((follower.stable(), follower.aborted(0, 35)), (33, all.clone()));
    node.reopen();
    assert_eq!((node.stable(), node.aborted(0, 35)), (33, all.clone()));
    node.stop_cleanly().unwrap();
    node.reopen();
    assert_eq!((node.stable(), node.aborted(0, 35)), (33, all));
}

#[test]
fn a_list_of_aborts_has_its_golden_bytes_and_is_rebuilt_when_it_is_lost() {
    let (mut node, all) = with_many_aborts();
    node.stop_cleanly().unwrap();
    let (first, second) = (file(Kind::Aborts, 13), file(Kind::Aborts, 25));
    let bytes = read_whole(&node.disk, &first).unwrap();
    assert_eq!(
        bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>(),
        "4857545241425254000104081afc4a617c7004040408040a0e04101404161a538175f1"
    );
    // One is missing, and the other holds what belongs elsewhere.
    node.disk.rename(&first, &second).unwrap();
    node.reopen();
    assert_eq!(node.aborted(0, 35), all);
    assert_eq!(read_whole(&node.disk, &first).unwrap(), bytes);
}

#[test]
fn cutting_a_marker_off_opens_its_transaction_again() {
    let (mut node, all) = with_many_aborts();
    node.stop_cleanly().unwrap();
    node.reopen();
    node.log.truncate_to(Offset(13)).unwrap();
    assert_eq!((node.stable(), node.aborted(0, 13)), (0, all[..3].to_vec()));
    node.mark(marker(2, 4, true), None).unwrap();
    node.mark(marker(1, 0, true), None).unwrap();
    node.reopen();
    assert_eq!((node.stable(), node.aborted(0, 15)), (15, all[..3].to_vec()));
}

#[test]
fn a_marker_fences_older_producers_and_coordinators_and_is_not_repeated() {
    let mut node = Node::with_batches(0);
    node.offer(transactional(1, 0, 0)).unwrap();
    let first = node.mark(marker(1, 1, true), Some(7)).unwrap();
    assert_eq!(node.offer(transactional(1, 0, 2)), Err(AppendError::StaleProducerEpoch { current: 1 }));
    node.offer(transactional(1, 1, 0)).unwrap();
    assert_eq!(node.mark(marker(1, 1, true), Some(7)), Ok(Appended { duplicate: true, ..first }));
    let deposed = Marker { coordinator_epoch: 0, ..marker(1, 2, true) };
    assert_eq!(node.mark(deposed, Some(9)), Err(AppendError::StaleCoordinatorEpoch { current: 1 }));
    assert_eq!(node.stable(), 3);
}

#[test]
fn retention_and_expiry_leave_an_open_transaction_alone() {
    let mut node = Node::with_batches(4);
    node.offer(transactional(1, 0, 0)).unwrap();
    node.append(8);
    node.configure(|config| config.retention_ms = Some(0));
    assert_eq!(node.log.retention_start(minutes_later(1), node.log.end()), Offset(8));
    node.log.expire(minutes_later(600));
    assert!(node.log.knows_producer(ProducerId(1)));
}

#[test]
fn a_marker_renews_its_producer_which_outlives_its_records() {
    let mut node = Node::with_batches(0);
    node.offer(transactional(1, 3, 0)).unwrap();
    node.log.append_marker(marker(1, 3, true), None, EPOCH, minutes_later(50)).unwrap();
    node.trim_to(3).unwrap();
    node.log.expire(minutes_later(100));
    assert!(node.log.knows_producer(ProducerId(1)));
    node.reopen();
    assert_eq!(node.offer(transactional(1, 2, 0)), Err(AppendError::StaleProducerEpoch { current: 3 }));
    assert_eq!(node.offer(transactional(1, 3, 4)), Err(AppendError::OutOfOrderSequence { expected: 2, found: 4 }));
}

#[test]
fn open_transactions_are_capped_and_no_other_producer_displaces_them() {
    let (mut node, limit) = (Node::with_batches(0), OPTIONS.max_producers);
    for producer in 0..limit as i64 {
        node.offer(transactional(producer, 0, 0)).unwrap();
    }
    assert_eq!(node.offer(transactional(1000, 0, 0)), Err(AppendError::TooManyTransactions { limit }));
    for producer in 2000..2500 {
        node.offer(sequenced(producer, 0, 0)).unwrap();
    }
    assert!(node.offer(transactional(0, 0, 0)).unwrap().duplicate);
    assert!(node.log.producers().count() <= 2 * limit);
}

#[test]
fn an_abort_that_damage_hid_from_a_replay_counts_once_it_is_repaired() {
    for crashes_first in [false, true] {
        let mut node = Node::with_batches(0);
        node.log.set_config(config(1 << 20, 0));
        node.offer(transactional(1, 0, 0)).unwrap();
        let position = node.log.size_bytes();
        node.mark(marker(1, 1, false), None).unwrap();
        node.offer(transactional(1, 1, 0)).unwrap();
        node.mark(marker(1, 2, true), None).unwrap();
        node.offer(transactional(1, 2, 0)).unwrap();
        let sound = read_all(&node.log).unwrap();
        node.disk.flip_byte(&file(Kind::Segment, 0), position + 65).unwrap();
        node.log.truncate_to(Offset(6)).unwrap();
        assert_eq!(node.aborted(0, 6), []);

        node.log.plan_scrub(Offset(0), usize::MAX).unwrap().run(minutes_later(1)).unwrap();
        node.log.plan_repair(&node.log.damage()[0]).unwrap().patch(&sound).unwrap();
        drop(node.log.settle());
        if crashes_first {
            node.reopen();
        } else {
            node.log.relearn_transactions().unwrap();
        }
        assert_eq!((node.stable(), node.aborted(0, 6)), (6, vec![(0, 2)]));
    }
}

#[test]
fn a_damaged_length_hides_only_its_own_batch_from_a_replay() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 20, 0));
    node.append(1);
    node.offer(transactional(1, 0, 0)).unwrap();
    node.mark(marker(1, 1, false), None).unwrap();
    node.offer(transactional(1, 1, 0)).unwrap();
    let path = file(Kind::Segment, 0);
    // The first batch now seems to end inside the second.
    let longer = [read_whole(&node.disk, &path).unwrap()[11] + 10];
    node.disk.open(&path).unwrap().write_at(11, &mut [std::io::IoSlice::new(&longer)]).unwrap();
    node.log.truncate_to(Offset(5)).unwrap();
    assert_eq!(node.aborted(0, 5), [(2, 4)]);
}

#[test]
fn damage_below_the_start_does_not_keep_a_page_from_being_rebuilt() {
    let mut node = Node::with_batches(0);
    node.log.set_config(config(1 << 20, 0));
    for epoch in 0..4 {
        node.offer(transactional(1, epoch, 0)).unwrap();
        node.mark(marker(1, epoch + 1, false), None).unwrap();
    }
    node.trim_to(3).unwrap();
    node.stop_cleanly().unwrap();
    node.disk.flip_byte(&file(Kind::Segment, 0), 70).unwrap();
    node.disk.flip_byte(&file(Kind::Aborts, 11), 12).unwrap();
    node.reopen();
    assert_eq!(node.aborted(3, 12), [(3, 5), (6, 8), (9, 11)]);
}
