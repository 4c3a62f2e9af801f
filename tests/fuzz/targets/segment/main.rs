//! Recovery of a damaged data folder on the simulated disk, and then the work of a broker on what is left.
//!
//! An input is a byte that picks a folder, two that pick the work, and then edits to the folder's files.

#![no_main]

mod edits;
mod scenes;

use std::collections::BTreeSet;
use std::error::Error;
use std::io::ErrorKind;
use std::sync::LazyLock;

use edits::{EDIT_BYTES, FORGES, KINDS};
use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_fuzz::{sow, within};
use highwater_log::{Aborted, AppendError, Log, ReadError, RewriteError, TimeTarget, Wait};
use highwater_wire::batch::{BatchHeader, batches};
use scenes::{Files, NOW, Node, SCENES, batch, marker};

libfuzzer_sys::fuzz_target!(init: sow(seeds), |input: &[u8]| run(input));

const MAX_EDITS: usize = 8;

/// What each folder serves without damage.
static SOUND: LazyLock<Vec<Vec<BatchHeader>>> =
    LazyLock::new(|| SCENES.iter().map(|files| read_all(&Node::with(files).unwrap().log).unwrap()).collect());

static TRANSACTIONS: LazyLock<Vec<Option<Transactions>>> =
    LazyLock::new(|| SCENES.iter().map(|files| transactions(&Node::with(files).unwrap().log).unwrap()).collect());

/// The last stable offset, and the batches that are aborted.
type Transactions = (Offset, Vec<Offset>);
type Outcome<T = ()> = Result<T, Box<dyn Error>>;

fn seeds() -> Vec<Vec<u8>> {
    let files = (0..).zip(SCENES.iter()).flat_map(|(scene, files)| (0..files.len() as u8).map(move |it| (scene, it)));
    let seed = |(nth, (scene, file)): (usize, (u8, u8))| {
        let nth = nth as u8;
        vec![scene, nth, nth / 4, (nth % KINDS) | (nth % 5 / 3 * FORGES), file, 0, 11 + nth % 90, 1, 0]
    };
    files.enumerate().map(seed).collect()
}

fn run(input: &[u8]) {
    let Some((&[scene, work, place], edits)) = input.split_first_chunk() else { return };
    let scene = usize::from(scene) % SCENES.len();
    let (mut files, (edits, _)) = (SCENES[scene].clone(), edits.as_chunks::<EDIT_BYTES>());
    let edits = &edits[..edits.len().min(MAX_EDITS)];
    edits.iter().for_each(|&edit| edits::apply(&mut files, edit));

    // A file that lies under a good checksum may cost records or fail the folder. It may still not panic or hang.
    let is_forged = edits.iter().any(|edit| edit[0] & FORGES != 0);
    let intact_below = if is_forged { Offset(0) } else { first_touched(&SCENES[scene], &files) };
    let kept = Vec::from_iter(SOUND[scene].iter().copied().filter(|header| header.next_offset() <= intact_below));
    let outcome = within(16 << 20, || match Node::with(&files) {
        Ok(node) => {
            let found = transactions(&node.log)?;
            assert!(intact_below.0 < i64::MAX || found == TRANSACTIONS[scene], "the batches decide, not {found:?}");
            work_on(node, &kept, work, place, is_forged)
        }
        Err(fault) => {
            assert_eq!(fault.kind, ErrorKind::Unsupported, "only a newer format stops recovery: {fault}");
            Err(fault.into())
        }
    });
    assert!(is_forged || outcome.is_ok(), "{outcome:?}");
}

/// No record below this offset depends on a file that has changed. All but labels and segments can be derived.
fn first_touched(before: &Files, after: &Files) -> Offset {
    let paths = BTreeSet::from_iter(before.keys().chain(after.keys()));
    let changed = paths.into_iter().filter(|&path| before.get(path) != after.get(path));
    let bases = changed.filter(|path| edits::is_segment(path) || path.ends_with("partition")).map(|path| {
        let name = path.file_name().unwrap().to_string_lossy();
        name.strip_suffix(".log").map_or(0, |base| base.parse().unwrap_or(i64::MAX))
    });
    Offset(bases.min().unwrap_or(i64::MAX))
}

fn work_on(mut node: Node, kept: &[BatchHeader], work: u8, place: u8, is_forged: bool) -> Outcome {
    let does = |bit: u8| work & (1 << bit) != 0;
    let inside = |log: &Log| log.start() + i64::from(place).min(log.end() - log.start());
    // Before anything has walked the segments, this goes by the indexes on the disk.
    if let Some(plan) = node.log.plan_read(inside(&node.log), node.log.end(), 100, true) {
        despite_damage(plan.resolve_unchecked(Wait::Yes))?;
    }
    let served = read_all(&node.log)?;
    assert!(served.starts_with(kept), "records before the damage are served: {served:#?}, and {kept:#?}");
    for target in [TimeTarget::Greatest, TimeTarget::AtOrAfter(Timestamp(place.into()))] {
        let found = despite_damage(node.log.plan_time_search(target, node.log.end()).run())?.flatten();
        assert!(found.is_none_or(|found| found.offset >= node.log.start()));
    }
    scrub(&node.log)?;
    // A repair or a cut makes a file as long as a forged checkpoint says, and this disk is in memory.
    if is_forged && node.log.size_bytes() > 1 << 20 {
        return Ok(());
    }

    if does(0) {
        cut_out_damage(&mut node.log)?;
    }
    if does(1) {
        let to = inside(&node.log);
        node.log.truncate_to(to)?;
        assert!(node.log.end() <= to);
    }
    if does(5) {
        end_transactions(&mut node.log, does(6))?;
    }
    if does(2) {
        node.trim_to(inside(&node.log))?;
    }
    if does(3) && (is_forged || node.log.damage().is_empty()) {
        node.compact()?;
    }
    node.log.expire(NOW);
    append(&mut node.log)?;

    let (start, end, served) = (node.log.start(), node.log.end(), read_all(&node.log)?);
    let decided = transactions(&node.log)?;
    let is_whole = node.log.damage().is_empty();
    if does(4) {
        node.stop()?
    } else {
        node.keep_up()?
    }
    let log = Node::open(node.disk)?.log;
    let again = read_all(&log)?;
    if !is_forged && (is_whole || does(4)) {
        assert_eq!((log.start(), log.end(), again), (start, end, served), "a restart changes nothing");
        if is_whole {
            assert_eq!(transactions(&log)?, decided, "a restart decides no transaction anew");
        }
    }
    Ok(())
}

fn despite_damage<T>(read: Result<T, ReadError>) -> Outcome<Option<T>> {
    match read {
        Err(ReadError::Damaged(_)) => Ok(None),
        read => Ok(Some(read?)),
    }
}

/// Every batch that a consumer is given, on both sides of any damage.
fn read_all(log: &Log) -> Outcome<Vec<BatchHeader>> {
    let (mut served, mut from) = (Vec::new(), log.start());
    assert!(log.bytes_from(from) <= log.size_bytes());
    while let Some(plan) = log.plan_read(from, log.end(), usize::MAX, true) {
        let next = match plan.resolve_checked(Wait::Yes, NOW) {
            Err(ReadError::Damaged(damage)) => {
                assert!(damage.until > from, "a read from {from} is not held up by {damage:?}");
                damage.until
            }
            read => {
                let slice = read?.ok_or("no batch lies below the end")?;
                let (mut bytes, mut next) = (vec![0; slice.size()], from);
                slice.read_into(&mut bytes, Wait::Yes)?;
                for batch in batches(&bytes).map(Result::unwrap) {
                    let header = batch.header;
                    assert_eq!(batch.verify_crc(), Ok(()));
                    assert!(next < header.next_offset() && header.next_offset() <= log.end());
                    next = header.next_offset();
                    served.push(header);
                }
                // An error, since a forged index or checkpoint may give other offsets than the batches have.
                if next != slice.next_offset() {
                    return Err(format!("the batches end at {next}, and their slice at {}", slice.next_offset()).into());
                }
                next
            }
        };
        assert!(next > from, "a read from {from} gets on");
        from = next;
    }
    Ok(served)
}

/// `None` if damage hides them.
fn transactions(log: &Log) -> Outcome<Option<Transactions>> {
    let (all, stable) = (log.start()..log.end(), log.last_stable_offset(log.end()));
    assert!((log.start()..=log.end()).contains(&stable));
    // A restart may forget an open transaction whose records have all been deleted, since it then hides nothing.
    let (emptied, whole): (Vec<_>, Vec<_>) = log.open_transactions().partition(|open| open.last < log.start());
    let stable =
        if emptied.is_empty() { stable } else { whole.first().map_or(log.end(), |it| it.first.max(log.start())) };
    let aborted = log.plan_aborts(all.clone()).map_or(Ok(Vec::new()), |plan| plan.within(all, Wait::Yes));
    let Some(aborted) = despite_damage(aborted)? else { return Ok(None) };
    // An abort whose records are deleted or compacted may be forgotten as well, so it is the records that count.
    let is_aborted = |batch: &&BatchHeader| {
        let covers =
            |it: &Aborted| it.producer == batch.producer_id && (it.first..it.marker).contains(&batch.base_offset);
        batch.record_count > 0 && aborted.iter().any(covers)
    };
    Ok(Some((stable, read_all(log)?.iter().filter(is_aborted).map(|batch| batch.base_offset).collect())))
}

fn end_transactions(log: &mut Log, commits: bool) -> Outcome {
    let epoch = log.last_epoch().unwrap_or(LeaderEpoch(0));
    for open in Vec::from_iter(log.open_transactions()) {
        match log.append_marker(marker(open.producer, commits), None, epoch, NOW) {
            Ok(_) => assert_eq!(log.open_transaction(open.producer), None),
            Err(AppendError::Fault(fault)) => return Err(fault.into()),
            Err(_) => {}
        }
    }
    Ok(())
}

fn scrub(log: &Log) -> Outcome {
    let mut from = log.start();
    for _ in 0..1000 {
        let Some(step) = log.plan_scrub(from, 200) else { return Ok(()) };
        from = step.run(NOW)?.next;
    }
    panic!("the scrub does not get past {from}");
}

fn cut_out_damage(log: &mut Log) -> Outcome {
    for damage in log.damage() {
        let Some(mut repair) = log.plan_repair(&damage) else { continue };
        repair.give_up(damage.until);
        let finished = repair.finish();
        drop(log.settle());
        if !matches!(finished, Err(RewriteError::Stale)) {
            finished?;
        }
    }
    Ok(log.relearn_transactions()?)
}

fn append(log: &mut Log) -> Outcome {
    let epoch = log.last_epoch().unwrap_or(LeaderEpoch(0));
    // Whether this is a retry or out of order depends on what is left of its producer.
    if let Err(AppendError::Fault(fault)) = log.append_as_leader(batch(9), epoch, NOW) {
        return Err(fault.into());
    }
    let end = log.end();
    let appended = log.append_as_leader(batch(1), epoch, NOW)?;
    assert_eq!((appended.base, appended.next, log.end()), (end, end + 2, end + 2));
    let slice = log.plan_read(end, log.end(), usize::MAX, true).unwrap().resolve_unchecked(Wait::Yes)?.unwrap();
    assert_eq!((slice.size(), slice.next_offset()), (batch(1).header().size as usize, log.end()));
    Ok(())
}
