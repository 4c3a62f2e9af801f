//! Starting again, after clean stops, crashes and damage.

use highwater_common::disk::{read_whole, replace_durably};

use super::*;

/// Harms a cleanly stopped log of three segments, from offsets 0, 8 and 16 to 24, and starts again.
fn after(harm: impl FnOnce(&SimDisk) -> std::io::Result<()>) -> Node {
    let mut node = Node::stopped_with_batches(12);
    harm(&node.disk).unwrap();
    node.reopen();
    assert_eq!(read_all(&node.log).unwrap().len(), node.log.end().0 as usize / 2 * BATCH);
    node
}

fn outcome(node: &Node) -> (bool, i64, usize) {
    (node.clean_stop.is_some(), node.log.end().0, node.names(FOLDER, ".aside").len())
}

#[test]
fn a_clean_marker_counts_once() {
    let mut node = after(|_| Ok(()));
    assert_eq!(node.clean_stop, Some(BrokerEpoch(7)));
    node.stop_cleanly().unwrap();
    scan(&node.disk).unwrap();
    node.disk.cut_power();
    node.reopen();
    assert_eq!(outcome(&node), (false, 24, 0));
}

#[test]
fn only_what_follows_the_checkpoint_is_scanned() {
    let mut node = Node::with_batches(9);
    node.keep_up();
    node.append(2);
    for (base, position) in [(0, 70), (16, 70), (16, 2 * BATCH + 70)] {
        node.disk.flip_byte(&file(Kind::Segment, base), position as u64).unwrap();
    }
    node.reopen();
    assert_eq!(node.log.end(), Offset(20));
}

#[test]
fn a_clean_start_reads_no_segment_and_a_stop_without_writes_syncs_none() {
    let mut node = Node::stopped_with_batches(12);
    let scanned = scan(&node.disk).unwrap();
    let before = node.disk.operations();
    let (mut log, _) = scanned.recover().unwrap().logs.remove(0);
    assert!(!log.needs_upkeep());
    assert_eq!(node.disk.operations() - before, 1);
    assert_eq!(node.cost(|_| assert!(log.close().is_ok())), 0);
}

#[test]
fn a_torn_tail_is_cut_by_recovery_and_not_by_the_scan() {
    let mut node = Node::with_batches(3);
    let size = |node: &Node| read_whole(&node.disk, &file(Kind::Segment, 0)).unwrap().len();
    node.disk.shorten(&file(Kind::Segment, 0), 3 * BATCH as u64 - 1).unwrap();
    scan(&node.disk).unwrap();
    assert_eq!(size(&node), 3 * BATCH - 1);
    node.reopen();
    assert_eq!((outcome(&node), size(&node)), ((false, 4, 0), 2 * BATCH));
}

#[test]
fn a_torn_tail_costs_no_walk_of_what_is_saved() {
    let cost = |batches| {
        let mut node = Node::with_batches(0);
        node.log.set_config(config(1 << 30, 4096));
        for _ in 0..batches {
            node.offer(valid(builder(Codec::None, &[5], &[0; 5000]).finish())).unwrap();
        }
        node.log.close().unwrap();
        node.append(1);
        node.disk.shorten(&file(Kind::Segment, 0), node.log.size_bytes() - 1).unwrap();
        node.cost(|node| {
            node.reopen();
            node.append(1);
        })
    };
    assert_eq!(cost(10), cost(100));
}

#[test]
fn a_log_that_lost_records_after_a_clean_stop_is_unclean() {
    let half = 2 * BATCH as u64;
    assert_eq!(outcome(&after(|disk| disk.shorten(&file(Kind::Segment, 16), half))), (false, 20, 0));
    assert_eq!(outcome(&after(|disk| disk.remove_file(&file(Kind::Segment, 16)))), (false, 16, 0));
    let gone = after(|disk| disk.remove_folder(FOLDER.as_ref()));
    assert_eq!((gone.clean_stop, gone.log.end()), (None, Offset(0)));
}

#[test]
fn segments_after_a_gap_that_no_checkpoint_covers_are_set_aside() {
    let after = |harm: fn(&SimDisk) -> std::io::Result<()>| {
        outcome(&after(|disk| disk.remove_file(&file(Kind::Checkpoint, 24)).and_then(|()| harm(disk))))
    };
    assert_eq!(after(|disk| disk.shorten(&file(Kind::Segment, 8), 100)), (false, 10, 1));
    assert_eq!(after(|disk| disk.shorten(&file(Kind::Segment, 8), 0)), (false, 8, 1));
    assert_eq!(after(|disk| disk.remove_file(&file(Kind::Segment, 8))), (false, 8, 1));
    assert_eq!(after(|disk| disk.remove_file(&file(Kind::Segment, 0))), (false, 0, 2));
}

#[test]
fn no_byte_after_damage_is_deleted() {
    let mut node = Node::with_batches(12);
    node.disk.flip_byte(&file(Kind::Segment, 8), BATCH as u64 + 70).unwrap();
    let all = read_all(&node.log).unwrap();
    node.reopen();
    assert_eq!(outcome(&node), (false, 10, 2));
    let aside = node.names(FOLDER, ".aside").into_iter();
    let kept = aside.flat_map(|name| read_whole(&node.disk, &Path::new(FOLDER).join(name)).unwrap());
    assert_eq!(kept.collect::<Vec<_>>(), all[5 * BATCH..]);
}

#[test]
fn a_flipped_byte_anywhere_in_an_unsaved_batch_ends_the_log_there() {
    for position in 0..2 * BATCH {
        let mut node = Node::with_batches(3);
        node.disk.flip_byte(&file(Kind::Segment, 0), position as u64).unwrap();
        node.reopen();
        // No checksum covers the epoch. One that rises shows only when the next batch's is lower.
        let sound = position / BATCH + usize::from((13..16).contains(&(position % BATCH)));
        assert_eq!(node.log.end(), Offset(2 * sound as i64), "position {position}");
    }
}

#[test]
fn a_shortened_log_does_not_believe_its_old_side_files_once_it_has_grown_again() {
    let mut node = after(|disk| disk.shorten(&file(Kind::Segment, 16), BATCH as u64));
    node.log.set_config(config(10_000, 0));
    for _ in 0..5 {
        node.log.append_as_leader(valid(builder(Codec::None, &[7], &[0; 50]).finish()), LeaderEpoch(2), NOW).unwrap();
    }
    let bytes = read_all(&node.log).unwrap();
    node.reopen();
    assert_eq!((read_all(&node.log).unwrap(), node.log.epoch_at(Offset(18))), (bytes, Some(LeaderEpoch(2))));
}

#[test]
fn missing_and_damaged_side_files_are_rebuilt() {
    let (index, checkpoint) = (file(Kind::Index, 8), file(Kind::Checkpoint, 24));
    let original = read_whole(&Node::stopped_with_batches(12).disk, &index).unwrap();
    for path in [&index, &checkpoint] {
        for mut node in [after(|disk| disk.remove_file(path)), after(|disk| disk.flip_byte(path, 12))] {
            node.stop_cleanly().unwrap();
            assert_eq!(read_whole(&node.disk, &index).unwrap(), original);
            node.reopen();
            assert_eq!((outcome(&node), node.dir.unsaved_bytes()), ((true, 24, 0), 0));
        }
    }
}

#[test]
fn a_folder_without_its_own_label_is_set_aside_unless_it_holds_no_records() {
    let label = Path::new(FOLDER).join(files::LABEL_FILE);
    assert_eq!(after(|disk| disk.flip_byte(&label, 12)).names(ROOT, ""), ["orders-0.0.aside"]);
    assert_eq!(after(|disk| disk.rename(FOLDER.as_ref(), "/data/copy-0".as_ref())).names(ROOT, ""), ["copy-0.0.aside"]);
    assert_eq!(after(|disk| disk.create_folder("/data/orders-1".as_ref())).names(ROOT, ""), ["orders-0"]);
}

#[test]
fn what_is_not_a_partition_is_left_alone() {
    let folders = ["__cluster_metadata", "lost+found", "mine.deleted", "orders-0.0.aside", "orders-01"];
    let node = after(|disk| {
        folders.iter().try_for_each(|name| disk.create_folder(&Path::new(ROOT).join(name)))?;
        replace_durably(disk, "/data/notes-1".as_ref(), b"text")
    });
    assert_eq!((node.names(ROOT, "").len(), outcome(&node)), (folders.len() + 2, (true, 24, 0)));
}

#[test]
fn a_saved_high_watermark_is_clamped_into_the_log() {
    let mut node = Node::with_batches(5);
    node.dir.save_high_watermarks(&[(partition(0), Offset(8))]).unwrap();
    node.reopen();
    assert_eq!(node.high_watermark, Offset(8));
    node.log.truncate_to(Offset(4)).unwrap();
    node.reopen();
    assert_eq!(node.high_watermark, Offset(4));
    node.log.restart_at(Offset(100)).unwrap();
    node.reopen();
    assert_eq!(node.high_watermark, Offset(100));
    node.log.truncate_to(Offset(50)).unwrap();
    assert_eq!((node.log.start(), node.log.end()), (Offset(50), Offset(50)));
}

#[test]
fn however_often_a_log_is_closed_it_keeps_three_checkpoints_and_one_is_from_an_earlier_segment() {
    let mut node = Node::with_batches(0);
    for _ in 0..12 {
        node.append(1);
        node.log.close().unwrap();
    }
    assert_eq!(node.names(FOLDER, ".checkpoint"), [16, 22, 24].map(|end| Kind::Checkpoint.name(Offset(end))));
}
