//! A leader and a follower with real logs, on simulated disks.

use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, SimDisk};
use highwater_common::metadata::Nodes;
use highwater_common::*;
use highwater_log::{DirOptions, LogDir};
use highwater_wire::batch::{self, BatchBuilder, BatchHeader, Codec, Rules};

use super::*;
use crate::core::Holding;

const LEADER: NodeId = NodeId(1);
const EPOCH: LeaderEpoch = LeaderEpoch(5);
const WALL: Timestamp = Timestamp(1);

fn replica(me: NodeId) -> Partition<()> {
    let (disk, path) = (Arc::new(SimDisk::new(0)), Path::new("/data"));
    disk.create_folder(path).unwrap();
    let options = DirOptions { max_producers: 10, max_open_files: 10, producer_id_expiration: Duration::from_secs(60) };
    let dir = LogDir::scan(disk, path, options).unwrap().recover().unwrap().dir;
    let id = PartitionId { topic: TopicId::random(), index: 0 };
    let mut partition = Partition::new(dir.new_log(id, "t".into(), Arc::new(TopicConfig::default())), Offset(0));
    let state = metadata::Partition {
        replicas: Nodes::from_slice(&[LEADER, NodeId(2)]),
        leader: Some(LEADER),
        leader_epoch: EPOCH,
        partition_epoch: PartitionEpoch(0),
        isr: Nodes::from_slice(&[LEADER]),
        elr: Nodes::new(),
        last_known: Nodes::new(),
        min_isr: 1,
        reassignment: None,
        recovering: false,
        offline: Nodes::new(),
    };
    partition.take_role(Instant::now(), me, Some(&state)).unwrap();
    partition
}

fn one_record() -> ValidBatch {
    let mut builder = BatchBuilder::new(Codec::None);
    builder.push(WALL, None, Some(b"value"), &[]);
    batch::validate(builder.finish(), &Rules::UNLIMITED).unwrap()
}

#[test]
fn a_follower_that_starts_over_reports_the_epoch_and_end_of_what_was_deleted() {
    let (mut leader, mut follower) = (replica(LEADER), replica(NodeId(2)));
    for _ in 0..3 {
        leader.append(Instant::now(), WALL, one_record(), true, None).unwrap();
    }
    assert_eq!(leader.delete_before(None), Ok(Offset(3)));

    let asked = follower.cursor_at(LEADER).unwrap();
    let view = leader.read(Instant::now(), Reader::Follower(None), asked, 1000, true).unwrap();
    let Content::Outrun(epoch) = view.content else { panic!("the follower is not told") };
    follower.replicate(WALL, LEADER, asked, Replicated::Outrun { log_start: view.log_start, epoch }).unwrap();
    assert_eq!(follower.log_report(EPOCH).epochs, [EpochEnd { epoch: EPOCH, end: Offset(3) }]);
    assert_eq!(follower.log_report(EPOCH).committed, Some(EpochEnd { epoch: EPOCH, end: Offset(3) }));
}

#[test]
fn a_follower_may_rejoin_before_it_has_followed_retention_but_not_a_deletion() {
    let is_admitted_after = |remove: fn(&mut Partition<()>)| {
        let (mut leader, now) = (replica(LEADER), Instant::now());
        leader.append(now, WALL, one_record(), true, None).unwrap();
        remove(&mut leader);
        let (log_end, holding) = (leader.log.end(), Holding::EVERYTHING);
        assert_eq!(leader.log.start(), log_end);
        let position =
            FetchPosition { follower: NodeId(2), broker_epoch: BrokerEpoch(7), log_end, eligible: true, holding };
        let cursor = Cursor { offset: log_end, leader_epoch: Some(EPOCH), last_epoch: Some(EPOCH) };
        leader.read(now, Reader::Follower(Some(position)), cursor, 1000, true).unwrap();
        leader.replica.review(now, leader.log.id(), log_end, Duration::from_secs(30), |_, _| true).is_some()
    };
    assert!(is_admitted_after(|leader| leader.enforce_retention(Timestamp(1 << 40))));
    assert!(!is_admitted_after(|leader| _ = leader.delete_before(None)));
}

#[test]
fn a_follower_whose_log_ends_inside_a_lost_range_gets_past_it() {
    let mut follower = replica(NodeId(2));
    follower.log.append_as_leader(one_record(), EPOCH, WALL).unwrap();
    let (size, leader_epoch) = (batch::HEADER_BYTES as u32, EPOCH);
    let mut padding =
        BatchHeader { size, leader_epoch, last_offset_delta: 9, record_count: 0, ..*one_record().header() };
    padding.seal(&[]);

    let (batches, asked) = (&padding.to_bytes(), follower.cursor_at(LEADER).unwrap());
    let answer = Replicated::Records {
        batches,
        high_watermark: Offset(10),
        log_start: Offset(0),
        removable_below: None,
        settled_below: None,
    };
    follower.replicate(WALL, LEADER, asked, answer).unwrap();
    assert_eq!(follower.log.end(), Offset(10));
}

mod transactions {
    use highwater_coordinator::Producer;
    use highwater_wire::batch::Marker;

    use super::*;

    const PRODUCER: Producer = Producer { id: ProducerId(7), epoch: 1 };

    fn transactional(producer: Producer) -> ValidBatch {
        let mut builder = BatchBuilder::new(Codec::None).producer(producer.id, producer.epoch, 0).transactional();
        builder.push(WALL, None, Some(b"value"), &[]);
        builder.into_valid()
    }

    fn write(leader: &mut Partition<()>, producer: Producer, guard: Option<Guard>) -> Result<(), ResponseError> {
        let admitted = leader.admit_transactional(producer, guard);
        code(admitted.and_then(|()| leader.append(Instant::now(), WALL, transactional(producer), true, None)))
    }

    fn code(result: Result<Appended, WriteError>) -> Result<(), ResponseError> {
        result.map(drop).map_err(|error| match error {
            WriteError::Refused(error, _) => error,
            WriteError::Fault(fault) => panic!("{fault}"),
        })
    }

    fn abort() -> Order {
        let marker = Marker { producer_id: PRODUCER.id, producer_epoch: 1, commits: false, coordinator_epoch: 0 };
        Order { marker, decision: None, leader_epoch: Some(EPOCH), topic: None }
    }

    #[test]
    fn an_abort_that_overtakes_a_verification_leaves_no_transaction_open() {
        let mut leader = replica(LEADER);
        let guard = leader.guard(PRODUCER);
        assert_eq!(write(&mut leader, PRODUCER, None), Err(ResponseError::NotEnoughReplicas));
        leader.append_marker(Instant::now(), WALL, abort()).unwrap();
        assert_eq!(write(&mut leader, PRODUCER, guard), Err(ResponseError::NotEnoughReplicas));
        assert_eq!((leader.last_stable_offset(), leader.log.end()), (Offset(1), Offset(1)));
    }

    #[test]
    fn the_marker_of_the_transaction_before_costs_no_second_verification() {
        let (mut leader, before) = (replica(LEADER), Producer { epoch: 0, ..PRODUCER });
        let guard = leader.guard(before);
        write(&mut leader, before, guard).unwrap();
        let guard = leader.guard(PRODUCER);
        assert_eq!(write(&mut leader, PRODUCER, guard), Err(ResponseError::InvalidTxnState));
        leader.append_marker(Instant::now(), WALL, abort()).unwrap();
        assert_eq!((write(&mut leader, PRODUCER, guard), leader.guard(PRODUCER)), (Ok(()), None));
    }

    #[test]
    fn a_new_copy_settles_what_its_leader_has_settled_although_it_holds_compaction_back() {
        let (mut leader, mut copy) = (replica(LEADER), replica(NodeId(2)));
        // The leader's log stands for one that has lost the transaction's marker.
        for log in [&mut leader.log, &mut copy.log] {
            log.append_as_leader(transactional(PRODUCER), EPOCH, WALL).unwrap();
        }
        leader.append(Instant::now(), WALL, one_record(), true, None).unwrap();
        leader.log.adopt_settled(Offset(2)).unwrap();
        assert_eq!(copy.log.last_stable_offset(copy.log.end()), Offset(0));

        let asked = copy.cursor_at(LEADER).unwrap();
        let View { log_start, high_watermark, settled_below, .. } =
            leader.read(Instant::now(), Reader::Follower(None), asked, 1000, true).unwrap();
        let removable_below = Some(copy.holding().cleaned_to);
        let answer = Replicated::Records { batches: &[], high_watermark, log_start, removable_below, settled_below };
        assert!(copy.replicate_may_wait(&answer, WALL));
        copy.replicate(WALL, LEADER, asked, answer).unwrap();
        assert_eq!(copy.log.open_transactions().len(), 0);
    }

    #[test]
    fn a_marker_for_another_epoch_or_a_namesake_is_refused() {
        let mut leader = replica(LEADER);
        for (order, error) in [
            (Order { leader_epoch: Some(LeaderEpoch(4)), ..abort() }, ResponseError::FencedLeaderEpoch),
            (Order { topic: Some(TopicId::random()), ..abort() }, ResponseError::UnknownTopicOrPartition),
        ] {
            assert_eq!(code(leader.append_marker(Instant::now(), WALL, order)), Err(error));
        }
    }
}
