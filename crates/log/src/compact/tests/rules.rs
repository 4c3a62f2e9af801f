//! What a pass keeps, and when one is due.

use highwater_common::ProducerId;

use super::*;

#[test]
fn the_latest_record_of_each_key_stays_at_its_offset_with_every_codec() {
    for codec in Codec::ALL {
        let mut replica = Replica::new(compacted());
        for records in ["a=1 b=1 c=1", "a=2", "b=2 a=3 =keyless"] {
            replica.write_with(BatchBuilder::new(codec), records);
        }
        replica.roll();
        let stats = replica.pass();
        assert_eq!(replica.shown(), "2:c=1 4:b=2 5:a=3");
        assert_eq!((stats.keys, stats.removed_records, stats.written_bytes), (3, 4, replica.log.size_bytes()));
        assert!(replica.headers().iter().all(|header| header.codec() == codec));
        assert_eq!((replica.log.start(), replica.log.end(), replica.due()), (Offset(0), Offset(7), None));

        replica.segment("c=2");
        replica.pass();
        replica.lose_power();
        assert_eq!((&*replica.shown(), replica.due()), ("4:b=2 5:a=3 7:c=2", None));
    }
}

#[test]
fn neither_the_active_segment_nor_an_uncommitted_record_replaces_anything() {
    let mut replica = Replica::new(compacted());
    replica.segment("a=1, a=2 b=1 c=1");
    replica.segment("b=2, b=3");
    replica.write("c=2, c=3");
    let committed = |to| CompactionLimits { high_watermark: Offset(to), ..replica.limits() };
    assert_eq!(replica.log.compaction_due(committed(3)), None);

    let limits = committed(5);
    let job = replica.log.plan_compaction(limits, 1 << 16, [7; 16]).unwrap();
    finish(&mut replica.log, job, u64::MAX).unwrap();
    assert_eq!(replica.shown(), "1:a=2 2:b=1 3:c=1 4:b=2 5:b=3 6:c=2 7:c=3");
    replica.compact();
    assert_eq!(replica.shown(), "1:a=2 3:c=1 5:b=3 6:c=2 7:c=3");
}

#[test]
fn a_topic_that_does_not_compact_is_never_due() {
    let mut replica = Replica::new(TopicConfig { compacts: false, max_compaction_lag_ms: 1, ..compacted() });
    replica.segment("a=1, a=2");
    replica.write("a=3");
    replica.wait(10);
    assert_eq!((replica.due(), replica.log.roll_for_compaction(replica.now)), (None, false));
}

#[test]
fn a_log_waits_for_its_dirty_ratio() {
    let mut replica = Replica::new(TopicConfig { min_cleanable_dirty_ratio: 0.5, ..compacted() });
    replica.segment("a=1, b=1, c=1");
    assert_eq!(replica.due(), Some(Urgency::Dirty { per_million: 1_000_000 }));
    replica.pass();
    replica.segment("a=2, a=3");
    assert_eq!(replica.due(), None);
    replica.segment("a=4");
    assert_eq!(replica.due(), Some(Urgency::Dirty { per_million: 500_000 }));
}

#[test]
fn a_record_is_left_alone_for_the_least_lag() {
    let mut replica = Replica::new(TopicConfig { min_compaction_lag_ms: 100, ..compacted() });
    replica.segment("a=1, a=2");
    replica.wait(99);
    replica.segment("a=3, a=4");
    assert_eq!(replica.due(), None);
    replica.wait(1);
    replica.compact();
    assert_eq!(replica.shown(), "1:a=2 2:a=3 3:a=4");
}

#[test]
fn the_greatest_lag_overrides_the_ratio_and_closes_a_quiet_segment() {
    let config = TopicConfig { max_compaction_lag_ms: 100, min_cleanable_dirty_ratio: 0.9, ..compacted() };
    let mut replica = Replica::new(config);
    replica.segment("a=1, b=1, c=1");
    replica.pass();
    replica.write("a=2");
    replica.wait(99);
    assert!(!replica.log.roll_for_compaction(replica.now));
    replica.wait(3);
    assert!(replica.log.roll_for_compaction(replica.now));
    keep_up(&mut replica.log).unwrap();
    assert_eq!(replica.due(), Some(Urgency::Overdue { by_ms: 2 }));
    assert!(replica.due() > Some(Urgency::Dirty { per_million: 1_000_000 }));
    assert_eq!((replica.compact(), &*replica.shown()), (1, "1:b=1 2:c=1 3:a=2"));
    assert!(!replica.log.roll_for_compaction(replica.now));
}

#[test]
fn a_tombstone_leaves_a_quiet_log_at_its_horizon_even_after_a_restart() {
    let mut replica = Replica::new(compacted());
    replica.segment("a=1 b=1, a c=1");
    // However old a tombstone is, its time starts with the first pass.
    replica.wait(10 * DELETE_RETENTION_MS);
    assert_eq!((replica.compact(), &*replica.shown()), (1, "1:b=1 2:a 3:c=1"));
    let horizons: Vec<_> = replica.headers().iter().map(BatchHeader::delete_horizon).collect();
    assert_eq!(horizons, [None, Some(Timestamp(replica.now.0 + DELETE_RETENTION_MS))]);
    assert!(replica.rows().iter().all(|row| row.timestamp == START));

    replica.wait(DELETE_RETENTION_MS - 1);
    replica.segment("d=1");
    assert_eq!((replica.compact(), &*replica.shown()), (1, "1:b=1 2:a 3:c=1 4:d=1"));
    replica.lose_power();
    replica.wait(1);
    assert_eq!(replica.due(), None, "the restart has made the segment active again");
    assert!(replica.log.roll_for_compaction(replica.now));
    keep_up(&mut replica.log).unwrap();
    assert_eq!(replica.due(), Some(Urgency::Tombstones));
    assert_eq!((replica.compact(), &*replica.shown()), (1, "1:b=1 3:c=1 4:d=1"));
}

#[test]
fn a_tombstone_waits_for_a_replica_that_is_away() {
    let [mut leader, mut away] = [(); 2].map(|()| Replica::new(compacted()));
    leader.write("a=1 b=1");
    away.follow(&leader);
    leader.removable_below = away.log.cleaned().cleaned_to;
    leader.segment("a, c=1");
    leader.compact();
    leader.wait(DELETE_RETENTION_MS);
    assert_eq!((leader.compact(), &*leader.shown()), (1, "1:b=1 2:a 3:c=1"));
    leader.removable_below = Offset(2);
    assert_eq!(leader.due(), None);

    away.follow(&leader);
    away.roll();
    away.now = leader.now;
    away.pass();
    // The horizon came with the batch and is past, but the value has to be durably gone first.
    assert_eq!(away.shown(), "1:b=1 2:a 3:c=1");
    leader.removable_below = away.log.cleaned().cleaned_to;
    for replica in [&mut leader, &mut away] {
        assert_eq!((replica.compact(), &*replica.shown()), (1, "1:b=1 3:c=1"));
    }
}

#[test]
fn a_tombstone_does_not_wait_behind_one_with_a_later_horizon() {
    let mut replica = Replica::new(TopicConfig { delete_retention_ms: i64::MAX, ..compacted() });
    replica.segment("a");
    replica.compact();
    replica.config = compacted();
    replica.reopen();
    replica.segment("b, c=1");
    replica.compact();
    replica.wait(DELETE_RETENTION_MS);
    assert_eq!((replica.compact(), &*replica.shown()), (1, "0:a 2:c=1"));
}

#[test]
fn emptied_batches_tell_a_new_replica_the_epochs_the_producers_and_the_end() {
    let mut leader = Replica::new(compacted());
    let from_producer = |sequence| plain().producer(ProducerId(9), 0, sequence);
    leader.write("a=0");
    leader.write_with(from_producer(0), "a=1");
    leader.write_with(from_producer(1), "a=2 a=3");
    leader.epoch = LeaderEpoch(4);
    leader.segment("a=4, a=5, a");
    leader.compact();
    leader.wait(DELETE_RETENTION_MS);
    leader.compact();
    let left: Vec<_> = leader.headers().iter().map(|header| (header.base_offset.0, header.record_count)).collect();
    assert_eq!(left, [(0, 0), (2, 0), (4, 0), (6, 0)]);

    let mut new = Replica::new(compacted());
    new.follow(&leader);
    new.lose_power();
    new.follow(&leader);
    assert!(new.log.epochs().eq(leader.log.epochs()));
    new.epoch = LeaderEpoch(5);
    assert!(new.write_with(from_producer(1), "a=2 a=3").duplicate);
    assert_eq!(new.write_with(from_producer(3), "a=6").base, Offset(7));
}

#[test]
fn a_producers_last_committed_batch_holds_its_place() {
    let mut replica = Replica::new(compacted());
    replica.write("a=0");
    replica.write_with(plain().producer(ProducerId(9), 0, 0), "a=1");
    replica.segment("a=2");
    let limits = replica.limits();
    replica.write_with(plain().producer(ProducerId(9), 0, 1), "b=1");
    let job = replica.log.plan_compaction(limits, 1 << 16, [7; 16]).unwrap();
    finish(&mut replica.log, job, u64::MAX).unwrap();
    let left: Vec<_> = replica.headers().iter().map(|header| (header.base_sequence, header.record_count)).collect();
    assert_eq!(left, [(-1, 0), (0, 0), (-1, 1), (1, 1)]);
}

#[test]
fn a_search_by_time_finds_only_records_that_are_left() {
    let mut replica = Replica::new(compacted());
    replica.wait(500);
    replica.write("a=1");
    replica.now = START;
    replica.segment("a=2, b");
    replica.compact();
    let search = |target| replica.log.plan_time_search(target, replica.log.end()).run().unwrap().map(|it| it.offset);
    assert_eq!(search(TimeTarget::Greatest), Some(Offset(1)));
    assert_eq!(search(TimeTarget::AtOrAfter(Timestamp(0))), Some(Offset(1)));
    assert_eq!(search(TimeTarget::AtOrAfter(Timestamp(START.0 + 1))), None);
}

#[test]
fn small_segments_merge_and_a_large_one_that_loses_nothing_is_not_rewritten() {
    // A batch of one record has 70 bytes.
    let mut replica = Replica::new(TopicConfig { segment_bytes: 4 * 70, ..compacted() });
    for batches in ["a=1, b=1, c=1", "d=1, e=1", "f=1", "g=1", "h=1"] {
        replica.segment(batches);
    }
    let before = replica.shown();
    assert_eq!(replica.pass().written_bytes, 4 * 70);
    assert_eq!((replica.bases(), replica.shown()), (vec![0, 3, 7], before));

    replica.segment("c=2, i=1, j=1");
    assert_eq!(replica.pass().written_bytes, 3 * 61 + 2 * 9);
    assert_eq!(replica.shown(), "0:a=1 1:b=1 3:d=1 4:e=1 5:f=1 6:g=1 7:h=1 8:c=2 9:i=1 10:j=1");
}

#[test]
fn merging_does_not_keep_old_records_from_retention() {
    let mut replica = Replica::new(TopicConfig { deletes: true, retention_ms: Some(1000), ..compacted() });
    for key in 0..12 {
        replica.segment(&format!("{key}=1"));
        replica.compact();
        replica.wait(250);
    }
    assert_eq!(replica.bases(), [0, 4, 8]);
    assert_eq!(replica.log.retention_start(replica.now, replica.log.end()), Offset(8));
}

#[test]
fn a_segment_of_emptied_batches_does_not_block_retention() {
    let config = TopicConfig { deletes: true, retention_ms: Some(1000), segment_bytes: 100, ..compacted() };
    let mut replica = Replica::new(config);
    replica.segment("a=1, a=2");
    replica.compact();
    assert_eq!((replica.bases(), replica.headers()[0].record_count), (vec![0, 1], 0));
    replica.wait(2000);
    replica.segment("b=1");
    replica.lose_power();
    assert_eq!(replica.log.retention_start(replica.now, replica.log.end()), Offset(2));
}

#[test]
fn a_map_with_room_for_one_key_still_gets_through_a_batch() {
    let mut replica = Replica::new(compacted());
    replica.map_bytes = 0;
    replica.segment("a=1 a=2 b=1 a c=1 b=2");
    replica.pass();
    assert_eq!((replica.log.cleaned().cleaned_to, &*replica.shown()), (Offset(2), "1:a=2 2:b=1 3:a 4:c=1 5:b=2"));
    assert_eq!(replica.headers()[0].delete_horizon(), None);
    assert_eq!((replica.compact(), &*replica.shown()), (4, "3:a 4:c=1 5:b=2"));
    replica.wait(DELETE_RETENTION_MS);
    assert_eq!((replica.compact(), &*replica.shown()), (1, "4:c=1 5:b=2"));
}

#[test]
fn gaps_too_wide_for_one_segment_or_one_map_are_crossed() {
    let mut replica = Replica::new(compacted());
    let (far, farther) = ((1 << 31) + 5, 1 << 40);
    for (base, records) in [(0, "a=1 b=1 c=1"), (far, "a=2 d=1"), (farther, "b=2 d=2")] {
        let mut batch = batch(plain(), START, records);
        batch.assign(Offset(base), replica.epoch);
        replica.log.append_as_follower(&batch.parts().concat(), replica.epoch, START).unwrap();
    }
    replica.roll();
    assert_eq!(replica.compact(), 2);
    replica.lose_power();
    assert_eq!(replica.shown(), format!("2:c=1 {far}:a=2 {farther}:b=2 {}:d=2", farther + 1));
    assert_eq!(replica.log.cleaned().cleaned_to, Offset(farther + 2));
}

#[test]
fn a_step_reads_about_as_much_as_it_is_allowed() {
    let mut replica = Replica::new(compacted());
    replica.segment(&["a=1"; 50].join(", "));
    let (mut job, mut read) = (replica.plan(), 0);
    while job.step(200).unwrap() != CompactionStep::Done {
        assert!(job.stats().read_bytes - read < 200 + 70);
        read = job.stats().read_bytes;
    }
    assert_eq!(job.stats().removed_records, 49);
}
