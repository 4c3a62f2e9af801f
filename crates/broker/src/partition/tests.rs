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
    assert_eq!(follower.replica.high_watermark(), Offset(3));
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
    let answer =
        Replicated::Records { batches, high_watermark: Offset(10), log_start: Offset(0), removable_below: None };
    follower.replicate(WALL, LEADER, asked, answer).unwrap();
    assert_eq!(follower.log.end(), Offset(10));
}
