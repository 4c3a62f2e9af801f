//! Damage in the middle of a log: finding it, serving around it, and mending it.

use highwater_common::disk::{read_whole, replace_durably};
use highwater_wire::batch::batches;

use super::full_disk::Worn;
use super::*;

/// Twelve batches in three segments, stopped and started again.
fn settled(disk: &SimDisk, index_interval_bytes: u32) -> Node {
    let mut node = Node::open(disk).unwrap();
    node.log.set_config(config(4 * BATCH, index_interval_bytes));
    node.append(12);
    node.stop_cleanly().unwrap();
    node.reopen();
    node
}

fn sound() -> Vec<u8> {
    (0..12).flat_map(|nth| stored(plain(), 2 * nth, 1)).collect()
}

/// The batch at offset 10 is damaged, and the log knows.
fn damaged(disk: &SimDisk) -> Node {
    let node = settled(disk, 0);
    disk.flip_byte(&file(Kind::Segment, 8), BATCH as u64 + 70).unwrap();
    assert_eq!(scrub(&node), [(10, 12)]);
    assert_eq!([(); 2].map(|()| node.log.folder.dir.take_news_of_damage()), [true, false]);
    node
}

fn scrub(node: &Node) -> Vec<(i64, i64)> {
    let mut cursor = Offset(0);
    while let Some(scrub) = node.log.plan_scrub(cursor, 2 * BATCH) {
        cursor = scrub.run(NOW).unwrap().next;
    }
    known(node)
}

fn known(node: &Node) -> Vec<(i64, i64)> {
    node.log.damage().iter().map(|damage| (damage.from.0, damage.until.0)).collect()
}

/// What a consumer gets that steps over each range that it is refused.
fn serve(node: &Node, now: Timestamp) -> (Vec<u8>, Vec<(i64, i64)>) {
    let (mut bytes, mut refused, mut from) = (Vec::new(), Vec::new(), node.log.start());
    while let Some(plan) = node.log.plan_read(from, node.log.end(), usize::MAX, true) {
        from = match plan.resolve_checked(Wait::Yes, now).map(Option::unwrap) {
            Ok(slice) => {
                bytes.extend(bytes_of(&slice).unwrap());
                slice.next_offset()
            }
            Err(ReadError::Damaged(damage)) => {
                refused.push((damage.from.0, damage.until.0));
                damage.until
            }
            Err(error) => panic!("{error}"),
        };
    }
    (bytes, refused)
}

fn repair(node: &mut Node, how: impl FnOnce(Repair) -> Result<(), RewriteError>) -> Result<(), RewriteError> {
    let done = how(node.log.plan_repair(&node.log.damage()[0]).unwrap());
    drop(node.log.settle());
    done
}

#[test]
fn no_flipped_byte_is_served_and_every_other_batch_is() {
    for (position, interval) in (0..4 * BATCH).flat_map(|position| [(position, 0), (position, 4096)]) {
        let mut node = settled(&blank_disk(0), interval);
        node.log.set_config(config(4 * BATCH, interval));
        node.disk.flip_byte(&file(Kind::Segment, 8), position as u64).unwrap();
        let (nth, mut rest) = (4 + position / BATCH, sound());
        rest.drain(nth * BATCH..(nth + 1) * BATCH);
        let range = vec![(2 * nth as i64, 2 * nth as i64 + 2)];
        assert!(serve(&node, NOW) == (rest, range.clone()), "position {position}: {:?}", node.log.damage());
        assert_eq!((known(&node), node.dir.fault()), (range, None));
        repair(&mut node, |repair| repair.patch(&sound())).unwrap();
        assert!(serve(&node, NOW) == (sound(), vec![]) && node.log.damage().is_empty(), "position {position}");
    }
}

#[test]
fn a_length_that_leads_past_an_entry_of_the_index_is_damage_and_no_fault() {
    let node = settled(&blank_disk(0), 0);
    let path = file(Kind::Segment, 8);
    let length = ((BATCH + BATCH / 2 - 12) as u32).to_be_bytes();
    node.disk.open(&path).unwrap().write_at(8, &mut [std::io::IoSlice::new(&length)]).unwrap();
    let plan = node.log.plan_read(Offset(8), Offset(14), usize::MAX, true).unwrap();
    let mut reader =
        crate::reader::Reader::open(&node.log.view(), &node.log.segments[1], Wait::Yes, |_| false).unwrap();
    assert!(matches!(reader.pass_while(|_| true), Err(ReadError::Damaged(_))));
    assert!(matches!(plan.resolve_checked(Wait::Yes, NOW), Err(ReadError::Damaged(_))));
    assert_eq!(known(&node), [(8, 10)]);
}

#[test]
fn bytes_that_were_just_written_or_checked_cost_nothing_and_are_checked_again_later() {
    let mut node = Node::with_batches(3);
    let mut cost = |now| {
        node.cost(|node| {
            let plan = node.log.plan_read(Offset(0), Offset(6), usize::MAX, true).unwrap();
            plan.resolve_checked(Wait::No, now).unwrap().unwrap();
        })
    };
    assert_eq!([cost(NOW), cost(minutes_later(1)), cost(minutes_later(1))], [0, 1, 0]);
    node.disk.flip_byte(&file(Kind::Segment, 0), 70).unwrap();
    assert_eq!(serve(&node, minutes_later(2)).1, [(0, 2)]);
    assert_eq!(serve(&node, NOW).1, [(0, 2)], "damage that is known is trusted");
}

#[test]
fn readers_at_two_places_find_checked_what_was_read_ahead_for_them() {
    let (mut node, later) = (Node::with_batches(0), minutes_later(1));
    node.log.set_config(config(1 << 20, 0));
    node.append(8);
    let read = |node: &Node, from, now| {
        let plan = node.log.plan_read(Offset(from), Offset(16), BATCH, true).unwrap();
        let slice = plan.resolve_checked(Wait::Yes, now).unwrap().unwrap();
        plan.following(&slice, now)
    };
    assert!(read(&node, 0, NOW).is_none(), "what was just written needs no check");
    assert!(read(&node, 14, later).is_none(), "nothing follows the last batch");
    for ahead in [read(&node, 0, later), read(&node, 8, later)] {
        ahead.unwrap().resolve_checked(Wait::Yes, later).unwrap();
    }
    let costs = [2, 10, 4].map(|from| node.cost(|node| drop(read(node, from, later))));
    assert_eq!(costs.map(|cost| cost > 0), [false, false, true]);
}

#[test]
fn a_batch_that_moved_within_a_gap_shows_where_it_meets_its_neighbour() {
    let mut node = Node::with_batches(0);
    node.log.append_as_follower(&[0, 10, 12, 300].map(|base| stored(plain(), base, 1)).concat(), EPOCH, NOW).unwrap();
    node.disk.flip_byte(&file(Kind::Segment, 0), BATCH as u64 + 7).unwrap();
    assert_eq!(serve(&node, minutes_later(1)).1, [(2, 12)]);
}

#[test]
fn a_sector_that_cannot_be_read_is_damage_and_no_fault() {
    let worn = Worn::new();
    let mut node = worn.node();
    node.append(4);
    *worn.unreadable.lock() = BATCH as u64 + 70..BATCH as u64 + 71;
    assert_eq!((serve(&node, minutes_later(1)).1, node.dir.fault()), (vec![(2, 4)], None));
    *worn.unreadable.lock() = 0..0;
    repair(&mut node, Repair::excise).unwrap();
    assert_eq!((node.log.lost(), known(&node)), (vec![], vec![]), "what can be read after all is given up");
    assert_eq!(read_all(&node.log).unwrap(), sound()[..4 * BATCH]);
}

#[test]
fn a_patch_must_be_sound_whole_and_of_the_same_epoch() {
    let (mut node, mut corrupt) = (damaged(&blank_disk(0)), stored(plain(), 10, 1));
    corrupt[70] ^= 1;
    let cases = [
        (corrupt, "CRC"),
        (stored(plain(), 10, 2), "epoch 2"),
        (stored(plain(), 12, 1), "end at offset 10"),
        (stored(plain(), 11, 1), "reaches past"),
        (vec![], "end at offset 10"),
    ];
    for (batches, cause) in cases {
        let answer = repair(&mut node, |repair| repair.patch(&batches));
        assert!(matches!(&answer, Err(RewriteError::Refused(why)) if why.contains(cause)), "{answer:?}");
    }
    assert_eq!(known(&node), [(10, 12)]);
}

#[test]
fn a_compacted_log_takes_a_patch_of_another_size_and_keeps_track_of_other_damage() {
    let mut node = damaged(&blank_disk(0));
    node.configure(|config| config.compacts = true);
    node.log.plan_rewrite().save_cleaned(Cleaned { cleaned_to: Offset(16), ..Cleaned::default() }).unwrap();
    node.disk.flip_byte(&file(Kind::Segment, 8), 3 * BATCH as u64 + 70).unwrap();
    assert_eq!(scrub(&node), [(10, 12), (14, 16)]);
    repair(&mut node, |repair| repair.patch(&stored(plain(), 12, 1))).unwrap();
    repair(&mut node, |repair| repair.patch(&sound())).unwrap();
    node.reopen();
    let (bytes, refused) = serve(&node, NOW);
    let expected = [&sound()[..5 * BATCH], &sound()[6 * BATCH..]].concat();
    assert_eq!((bytes, refused, node.log.cleaned().cleaned_to), (expected, vec![], Offset(10)));
}

#[test]
fn the_segment_that_is_being_written_can_be_patched_while_appends_go_on() {
    let mut node = Node::with_batches(3);
    node.disk.flip_byte(&file(Kind::Segment, 0), 70).unwrap();
    assert_eq!(scrub(&node), [(0, 2)]);
    let repair = node.log.plan_repair(&node.log.damage()[0]).unwrap();
    node.append(1);
    repair.patch(&sound()).unwrap();
    node.append(1);
    node.stop_cleanly().unwrap();
    node.reopen();
    assert_eq!((node.clean_stop.is_some(), serve(&node, NOW)), (true, (sound()[..5 * BATCH].to_vec(), vec![])));
}

#[test]
fn a_crash_in_a_patch_leaves_the_damage_or_the_records() {
    at_every_step(
        damaged,
        |node| repair(node, |repair| repair.patch(&sound())).is_ok(),
        |node| {
            let (bytes, refused) = serve(node, NOW);
            assert!(bytes == sound() || (bytes.len(), &refused[..]) == (11 * BATCH, &[(10, 12)]));
            refused.is_empty()
        },
    );
}

#[test]
fn a_range_that_is_cut_out_is_listed_and_its_file_kept_whatever_crashes() {
    let before = read_whole(&damaged(&blank_disk(0)).disk, &file(Kind::Segment, 8)).unwrap();
    at_every_step(
        damaged,
        |node| repair(node, Repair::excise).is_ok(),
        |node| {
            let ((bytes, refused), aside) = (serve(node, NOW), node.names(FOLDER, ".aside"));
            let lost: Vec<_> = node.log.lost().iter().map(|loss| (loss.from.0, loss.until.0)).collect();
            assert_eq!(batches(&bytes).map(|batch| batch.unwrap().header.record_count).sum::<i32>(), 22);
            assert_eq!(([&lost[..], &refused].concat(), aside.len()), (vec![(10, 12)], lost.len()));
            assert!(aside.iter().all(|name| read_whole(&node.disk, &Path::new(FOLDER).join(name)).unwrap() == before));
            refused.is_empty()
        },
    );
}

#[test]
fn the_greatest_time_is_that_of_a_record_that_is_left() {
    let disk = blank_disk(0);
    let mut node = Node::open(&disk).unwrap();
    node.log.set_config(config(1 << 20, 0));
    let sizes = [5, 90, 7].map(|time| {
        node.offer(valid(builder(Codec::None, &[time], b"value").finish())).unwrap();
        node.log.size_bytes()
    });
    node.stop_cleanly().unwrap();
    node.reopen();
    disk.flip_byte(&file(Kind::Segment, 0), sizes[1] - 2).unwrap();
    assert_eq!(scrub(&node), [(1, 2)]);
    repair(&mut node, Repair::excise).unwrap();
    let found = node.log.plan_time_search(TimeTarget::Greatest, Offset(3)).run().unwrap();
    assert_eq!(found.map(|it| (it.offset, it.timestamp)), Some((Offset(2), Timestamp(7))));
}

#[test]
fn a_replica_that_has_lost_a_range_is_no_source_for_it() {
    let (mut source, mut node) = (damaged(&blank_disk(0)), damaged(&blank_disk(0)));
    repair(&mut source, Repair::excise).unwrap();
    let answer = repair(&mut node, |repair| repair.patch(&read_all(&source.log).unwrap()));
    assert!(matches!(answer, Err(RewriteError::Refused(why)) if why.contains("lost")));
    source.trim_to(12).unwrap();
    assert_eq!(source.log.lost(), []);
}

#[test]
fn recovery_keeps_what_follows_damage_below_its_recovery_point() {
    type Harm = fn(&SimDisk) -> std::io::Result<()>;
    let cases: [(Harm, _); 4] = [
        (|disk| disk.shorten(&file(Kind::Segment, 8), 100), (10, 16)),
        (|disk| disk.remove_file(&file(Kind::Segment, 8)), (8, 16)),
        (|disk| disk.remove_file(&file(Kind::Segment, 0)), (0, 8)),
        (
            |disk| disk.flip_byte(&file(Kind::Checkpoint, 24), 12).and(disk.flip_byte(&file(Kind::Segment, 8), 11)),
            (8, 10),
        ),
    ];
    for (harm, range) in cases {
        let mut node = Node::stopped_with_batches(12);
        harm(&node.disk).unwrap();
        node.reopen();
        assert_eq!((node.clean_stop, node.log.end(), known(&node)), (None, Offset(24), vec![range]));
        repair(&mut node, |repair| repair.patch(&sound())).unwrap();
        node.reopen();
        assert_eq!(serve(&node, NOW), (sound(), vec![]));
    }
}

#[test]
fn a_segment_that_vanishes_under_a_running_log_can_be_patched() {
    let mut node = settled(&blank_disk(0), 0);
    node.disk.remove_file(&file(Kind::Segment, 8)).unwrap();
    assert_eq!(scrub(&node), [(8, 16)]);
    repair(&mut node, |repair| repair.patch(&sound())).unwrap();
    assert_eq!(serve(&node, NOW), (sound(), vec![]));
}

#[test]
fn a_truncation_steps_over_damage_below_it_and_takes_damage_that_it_meets() {
    for (offset, end, left) in [(14, 14, vec![(10, 12)]), (11, 10, vec![]), (10, 10, vec![])] {
        let mut node = damaged(&blank_disk(0));
        node.log.truncate_to(Offset(offset)).unwrap();
        assert_eq!((node.log.end().0, known(&node)), (end, left));
    }
}

#[test]
fn an_index_that_is_whole_and_wrong_is_rebuilt() {
    let (node, path) = (settled(&blank_disk(0), 0), file(Kind::Index, 8));
    let right = read_whole(&node.disk, &path).unwrap();
    let entries = [(2_u32, 60_u32, 5_i64), (4, 2 * BATCH as u32, 5), (6, 3 * BATCH as u32, 5)];
    replace_durably(&node.disk, &path, &files::INDEX.seal(&entries[..])).unwrap();
    assert_eq!(bytes_of(&node.resolve(10, 24, 1, Wait::Yes).unwrap().unwrap()).unwrap(), stored(plain(), 10, 1));
    assert_eq!((read_whole(&node.disk, &path).unwrap(), known(&node)), (right, vec![]));
}
