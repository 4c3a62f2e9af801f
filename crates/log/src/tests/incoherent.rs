//! Files that have their checksums, and numbers that cannot be.

use highwater_common::codec;
use highwater_common::disk::{read_whole, replace_durably};

use super::*;
use crate::checkpoint::Checkpoint;
use crate::coherent::MAX_OFFSET;
use crate::index::Mark;
use crate::label::Label;

#[test]
fn a_checkpoint_that_cannot_be_is_passed_over() {
    let edits: [fn(&mut Checkpoint); 5] = [
        |it| it.segments[0].size = u64::MAX,
        |it| it.segments[1].next = it.segments[1].base,
        |it| it.segments[0].next = Offset(i64::MAX),
        |it| it.epochs.note(LeaderEpoch(0), Offset(5)),
        |it| it.epochs.note(LeaderEpoch(9), Offset(21)),
    ];
    for edit in edits {
        let (mut node, path) = (Node::stopped_with_batches(10), file(Kind::Checkpoint, 20));
        let all = read_all(&node.log).unwrap();
        let mut checkpoint = files::CHECKPOINT.read(&node.disk, &path).unwrap().unwrap();
        edit(&mut checkpoint);
        files::CHECKPOINT.write(&node.disk, &path, &checkpoint).unwrap();
        node.reopen();
        assert_eq!((read_all(&node.log).unwrap(), node.log.last_epoch(), node.clean_stop), (all, Some(EPOCH), None));
    }
}

#[test]
fn a_label_that_cannot_be_has_its_folder_set_aside() {
    for start in [-1, i64::MAX] {
        let (mut node, path) = (Node::stopped_with_batches(2), Path::new(FOLDER).join(files::LABEL_FILE));
        let mut label: Label = files::LABEL.read(&node.disk, &path).unwrap().unwrap();
        label.standing.start = Offset(start);
        files::LABEL.write(&node.disk, &path, &label).unwrap();
        node.reopen();
        assert_eq!((node.log.end(), node.names(ROOT, ".aside").len()), (Offset(0), 1));
    }
}

#[test]
fn no_number_in_a_sealed_file_stops_a_start() {
    let extremes = [0, -1, i64::MIN, i64::MAX].map(|number| codec::encode(&number));
    let stopped = || {
        let mut node = Node::with_batches(5);
        node.offer(sequenced(9, 3, 40)).unwrap();
        node.stop_cleanly().unwrap();
        node
    };
    for path in [Path::new(FOLDER).join(files::LABEL_FILE), file(Kind::Checkpoint, 12), file(Kind::Index, 0)] {
        let sealed = read_whole(&stopped().disk, &path).unwrap();
        // Between the envelope's header and its checksum.
        let body = &sealed[..sealed.len() - 4];
        for (at, number) in (10..body.len()).flat_map(|at| extremes.iter().map(move |number| (at, number))) {
            let (mut node, mut forged) = (stopped(), [&body[..at], number, &body[at + 1..]].concat());
            forged.extend(crc32c::crc32c(&forged).to_be_bytes());
            replace_durably(&node.disk, &path, &forged).unwrap();
            node.reopen();
            assert!(matches!(read_all(&node.log), Ok(_) | Err(ReadError::Damaged(_))), "{path:?} at {at}");
        }
    }
}

#[test]
fn no_log_passes_the_last_offset() {
    let mut node = Node::with_batches(1);
    assert!(node.log.restart_at(MAX_OFFSET + 1).is_err());
    let refusal = node.log.append_as_follower(&stored(plain(), i64::MAX - 2, 1), EPOCH, NOW);
    assert!(matches!(refusal, Err(ReplicateError::Rejected(_))));
    node.log.append_as_follower(&stored(plain(), MAX_OFFSET.0 - 2, 1), EPOCH, NOW).unwrap();
    assert!(node.offer(plain()).unwrap_err().to_string().contains("passes the last offset"));
    node.reopen();
    assert_eq!(node.log.end(), MAX_OFFSET);
}

#[test]
fn a_stray_checkpoints_name_does_not_stretch_a_damaged_tail() {
    for next_segment in [None, Some(1 << 50)] {
        let mut node = Node::with_batches(3);
        node.disk.flip_byte(&file(Kind::Segment, 0), 2 * BATCH as u64 + 70).unwrap();
        let segment = next_segment.map(|base| file(Kind::Segment, base));
        for stray in segment.into_iter().chain([file(Kind::Checkpoint, i64::MAX)]) {
            replace_durably(&node.disk, &stray, b"noise").unwrap();
        }
        node.reopen();
        assert_eq!(node.log.end(), Offset(4));
    }
}

#[test]
fn an_index_that_points_into_a_batch_does_not_cut_it_short_beside_damage() {
    let mut node = Node::with_batches(3);
    node.stop_cleanly().unwrap();
    let entries = vec![(Mark { offset_delta: 1, position: 1 }, Timestamp(5))];
    replace_durably(&node.disk, &file(Kind::Index, 0), &files::INDEX.seal(&entries)).unwrap();
    node.disk.flip_byte(&file(Kind::Segment, 0), BATCH as u64 + 70).unwrap();
    node.reopen();
    let plan = node.log.plan_read(Offset(0), Offset(6), usize::MAX, true).unwrap();
    assert_eq!(plan.resolve_checked(Wait::Yes, NOW).unwrap().unwrap().size(), BATCH);
}
