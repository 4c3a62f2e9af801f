//! Logs with gaps, and the swaps that make them.

use std::sync::atomic::{AtomicBool, Ordering};

use highwater_common::disk::OsDisk;
use highwater_wire::batch::batches;
use parking_lot::Mutex;

use super::*;

const FAR: i64 = 5 << 31;

fn at(bases: &[i64]) -> Vec<u8> {
    bases.iter().flat_map(|&base| stored(plain(), base, 1)).collect()
}

/// Segments from 0, 8, 16 and 24 to 28, all saved, with checkpoints at 10 and 28.
fn saved(disk: &SimDisk) -> Node {
    let mut node = Node::open(disk).unwrap();
    for count in [5, 9] {
        node.append(count);
        node.keep_up();
    }
    node
}

/// Leaves two batches of the first two segments.
fn thin(rewrite: &Rewrite) -> Result<(), RewriteError> {
    let mut new = rewrite.begin(0..2)?;
    [4, 14].iter().try_for_each(|&base| new.push(&at(&[base])))?;
    rewrite.swap(new, Cleaned { cleaned_to: Offset(16), ..Cleaned::default() })
}

const THINNED: [i64; 8] = [4, 14, 16, 18, 20, 22, 24, 26];

#[test]
fn a_follower_appends_across_gaps_of_any_size_and_reads_go_on_to_the_next_batch() {
    let (mut node, batches) = (Node::with_batches(1), at(&[10, FAR, FAR + 2]));
    assert!(node.log.replicate_may_wait(&at(&[10]), NOW) && !node.log.replicate_may_wait(&at(&[2]), NOW));
    node.log.append_as_follower(&batches, EPOCH, NOW).unwrap();
    for _ in 0..2 {
        for (from, found) in [(2, 10), (9, 10), (12, FAR), (1 << 32, FAR), (FAR + 3, FAR + 2)] {
            assert_eq!(bytes_of(&node.resolve(from, FAR + 4, 1, Wait::Yes).unwrap().unwrap()).unwrap(), at(&[found]));
        }
        node.reopen();
    }
    node.log.truncate_to(Offset(1 << 32)).unwrap();
    assert_eq!((node.log.end(), read_all(&node.log).unwrap()), (Offset(12), at(&[0, 10])));
}

#[test]
fn a_segment_that_lost_its_tail_does_not_pass_for_a_gap() {
    let mut node = Node::with_batches(0);
    node.log.append_as_follower(&at(&[0, 10, 20, 30, 40]), EPOCH, NOW).unwrap();
    node.disk.shorten(&file(Kind::Segment, 0), 2 * BATCH as u64).unwrap();
    node.reopen();
    assert_eq!(node.log.end(), Offset(12));
}

#[test]
fn a_swap_fails_no_read_and_costs_no_scan_at_the_next_start() {
    let mut node = saved(&blank_disk(0));
    node.log.close().unwrap();
    let plan = node.log.plan_read(Offset(2), Offset(28), 2 * BATCH, true).unwrap();
    thin(&node.log.plan_rewrite()).unwrap();
    assert_eq!(read_all(&node.log).unwrap().len(), 14 * BATCH);
    drop(node.log.settle());
    assert_eq!(bytes_of(&plan.resolve_checked(Wait::Yes, NOW).unwrap().unwrap()).unwrap(), at(&[2, 4]));
    assert_eq!((node.bases(), read_all(&node.log).unwrap()), (vec![0, 16, 24], at(&THINNED)));
    node.stop_cleanly().unwrap();
    node.reopen();
    assert_eq!((node.clean_stop.is_some(), node.dir.unsaved_bytes()), (true, 0));
}

#[test]
fn a_crash_in_a_swap_leaves_the_old_segments_or_the_new_one_with_what_was_cleaned() {
    at_every_step(
        saved,
        |node| thin(&node.log.plan_rewrite()).is_ok(),
        |node| {
            let is_swapped = node.log.cleaned().cleaned_to == Offset(16);
            let expected = if is_swapped { at(&THINNED) } else { at(&(0..28).step_by(2).collect::<Vec<_>>()) };
            assert_eq!((read_all(&node.log).unwrap(), node.dir.unsaved_bytes()), (expected, 0));
            assert_eq!((node.log.damage(), node.names(FOLDER, ".aside")), (vec![], vec![]));
            is_swapped
        },
    );
}

#[test]
fn a_swap_that_a_truncation_or_a_trim_has_overtaken_does_nothing() {
    let changes: [fn(&mut Node); 2] =
        [|node| node.log.truncate_to(Offset(26)).unwrap(), |node| node.trim_to(8).unwrap()];
    for change in changes {
        let mut node = saved(&blank_disk(0));
        let rewrite = node.log.plan_rewrite();
        let mut new = rewrite.begin(0..2).unwrap();
        new.push(&at(&[14])).unwrap();
        change(&mut node);
        let before = read_all(&node.log).unwrap();
        assert_eq!(rewrite.swap(new, Cleaned::default()), Err(RewriteError::Stale));
        assert!(node.names(FOLDER, ".swap").is_empty());
        node.reopen();
        assert_eq!(read_all(&node.log).unwrap(), before);
    }
}

#[test]
fn a_truncation_sees_a_swap_that_is_not_settled_and_lowers_what_is_cleaned() {
    let mut node = saved(&blank_disk(0));
    thin(&node.log.plan_rewrite()).unwrap();
    node.log.truncate_to(Offset(12)).unwrap();
    node.disk.cut_power();
    node.reopen();
    assert_eq!((read_all(&node.log).unwrap(), node.log.cleaned().cleaned_to), (at(&[4]), Offset(6)));
}

#[test]
fn upkeep_that_was_planned_before_a_swap_writes_no_checkpoint_of_the_old_segments() {
    let mut node = saved(&blank_disk(0));
    node.append(4);
    let upkeep = node.log.upkeep().unwrap();
    thin(&node.log.plan_rewrite()).unwrap();
    node.log.finish_upkeep(upkeep.run().unwrap());
    node.keep_up();
    node.reopen();
    assert_eq!((node.log.end(), node.log.damage(), node.dir.unsaved_bytes()), (Offset(36), vec![], 0));
}

#[test]
fn a_replacement_must_keep_its_order_its_epochs_and_its_last_batch() {
    let mut node = saved(&blank_disk(0));
    let rewrite = node.log.plan_rewrite();
    let mut new = rewrite.begin(0..1).unwrap();
    new.push(&at(&[2])).unwrap();
    for batch in [at(&[0]), stored(plain(), 4, 2), at(&[4, 6])] {
        assert!(matches!(new.push(&batch), Err(RewriteError::Refused(_))));
    }
    assert!(matches!(rewrite.swap(new, Cleaned::default()), Err(RewriteError::Refused(_))));
}

#[test]
fn on_a_real_disk_no_read_fails_while_swaps_trims_and_flushes_race_it() {
    let root = tempfile::tempdir().unwrap();
    let open = || LogDir::scan(Arc::new(OsDisk), root.path(), OPTIONS).unwrap();
    let dir = open().recover().unwrap().dir;
    let (log, finished) = (Mutex::new(dir.new_log(partition(0), "orders".into(), small())), AtomicBool::new(false));
    let repeat = |work: &dyn Fn()| {
        while !finished.load(Ordering::Relaxed) {
            work();
            std::thread::yield_now();
        }
    };
    let read = || {
        let plan = |log: &Log| log.plan_read(log.start(), log.end(), usize::MAX, true);
        let Some(plan) = plan(&log.lock()) else { return };
        std::thread::yield_now();
        let bytes = bytes_of(&plan.resolve_checked(Wait::Yes, minutes_later(1)).unwrap().unwrap()).unwrap();
        batches(&bytes).for_each(|batch| batch.unwrap().verify_crc().unwrap());
    };
    let trim_and_flush = || {
        let trim = log.lock().plan_trim();
        let flush = log.lock().plan_flush();
        trim.into_iter().for_each(|trim| trim.run().unwrap());
        flush.map(|flush| flush.run().unwrap()).into_iter().for_each(|done| log.lock().finish_flush(done));
    };
    let swap = |rewrite: Rewrite| {
        let Some(last) = rewrite.segments().last() else { return Ok(false) };
        let mut new = rewrite.begin(0..rewrite.segments().len())?;
        new.push(&at(&[last.next.0 - 2]))?;
        rewrite.swap(new, Cleaned::default()).map(|()| true)
    };
    let write = || {
        let mut swaps = 0;
        while swaps < 15 {
            for _ in 0..9 {
                log.lock().append_as_leader(plain(), EPOCH, NOW).unwrap();
            }
            let upkeep = log.lock().upkeep();
            upkeep.map(|upkeep| upkeep.run().unwrap()).into_iter().for_each(|done| log.lock().finish_upkeep(done));
            let rewrite = log.lock().plan_rewrite();
            let end = log.lock().end();
            log.lock().advance_start(end + -(10 + end.0 % 7 * 5));
            match swap(rewrite) {
                Err(RewriteError::Stale) => {}
                swapped => swaps += usize::from(swapped.unwrap()),
            }
        }
    };
    std::thread::scope(|scope| {
        scope.spawn(|| repeat(&read));
        scope.spawn(|| repeat(&trim_and_flush));
        let written = scope.spawn(write).join();
        finished.store(true, Ordering::Relaxed);
        written.unwrap();
    });
    let mut log = log.into_inner();
    dir.mark_clean(BrokerEpoch(7), vec![log.close().unwrap()]).unwrap();
    let scanned = open();
    assert_eq!((scanned.clean_stop(), log.damage()), (Some(BrokerEpoch(7)), vec![]));
    assert_eq!(read_all(&scanned.recover().unwrap().logs[0].0).unwrap(), read_all(&log).unwrap());
}
