//! Judges the committed records that a log lacks: those below its start, and those in its gaps.

use std::collections::BTreeMap;
use std::ops::Range;

use highwater_common::{Offset, Timestamp};

use super::ledger::Ledger;
use super::{Kind, Rule, Stored, Verdict, require};
use crate::plan::Retention;

/// What one partition's logs may do without.
#[derive(Clone, Copy)]
pub struct Policy {
    pub retention: Option<Retention>,
    /// With compaction, how old a tombstone must be at least.
    pub tombstone_ms: Option<i64>,
}

/// Whether the start may move over `passed`, leaving `bytes_left` in the log.
pub fn check_start(ledger: &Ledger, policy: Policy, now: Timestamp, passed: Range<Offset>, bytes_left: u64) -> Verdict {
    // A segment's age is that of the records that compaction has left in it.
    let last_of_keys = latest(ledger);
    let is_obsolete = |it: &Stored| {
        !ledger.counts(it) || it.key.is_some_and(|key| last_of_keys[&key] > it.offset || it.value.is_none())
    };
    let is_compactable = |it: &Stored| policy.tombstone_ms.is_some() && is_obsolete(it);
    let is_due = match policy.retention {
        None => false,
        Some(Retention::Bytes(bytes)) => bytes_left >= bytes,
        Some(Retention::Millis(millis)) => {
            ledger.committed(passed.clone()).all(|it| it.timestamp.0 + millis <= now.0 || is_compactable(it))
        }
    };
    require(is_due && passed.end <= ledger.committed_end(), Rule::OnlyObsoleteIsRemoved, || {
        format!("the start passes {passed:?} and leaves {bytes_left} bytes, under {:?}", policy.retention)
    })
}

/// The offset of each key's last committed record.
fn latest(ledger: &Ledger) -> BTreeMap<u32, Offset> {
    let all = ledger.committed(Offset(0)..ledger.committed_end());
    all.filter(|record| ledger.counts(record)).filter_map(|record| Some((record.key?, record.offset))).collect()
}

/// The committed records in `range` that are not among `found`.
pub fn missing<'a>(ledger: &'a Ledger, range: Range<Offset>, found: &'a [Stored]) -> impl Iterator<Item = &'a Stored> {
    ledger.committed(range).filter(|record| found.binary_search_by_key(&record.offset, |it| it.offset).is_err())
}

/// `found` is what a log holds in `range`, which lies below its high watermark.
pub fn check_gaps(ledger: &Ledger, policy: Policy, now: Timestamp, range: Range<Offset>, found: &[Stored]) -> Verdict {
    let mut last_of_keys = None;
    missing(ledger, range, found).try_for_each(|gone| {
        if policy.tombstone_ms.is_some() && !ledger.counts(gone) {
            return check_transactional_gap(ledger, gone, found);
        }
        let Some((key, tombstone_ms)) = gone.key.zip(policy.tombstone_ms) else {
            return require(false, Rule::ReadableIsKept, || format!("{gone:?} is gone from a log"));
        };
        if last_of_keys.get_or_insert_with(|| latest(ledger))[&key] > gone.offset {
            return Ok(());
        }
        let has_expired = gone.value.is_none() && gone.timestamp.0 + tombstone_ms <= now.0;
        require(has_expired, Rule::OnlyObsoleteIsRemoved, || format!("{gone:?}, the last of its key, is gone"))?;
        let earlier = found
            .iter()
            .rfind(|record| record.key == Some(key) && ledger.counts(record))
            .filter(|record| record.value.is_some());
        require(earlier.is_none(), Rule::DeletedKeyStaysGone, || format!("a log has {earlier:?} without {gone:?}"))
    })
}

/// An aborted record may go, and a marker once its transaction has no record left.
fn check_transactional_gap(ledger: &Ledger, gone: &Stored, found: &[Stored]) -> Verdict {
    if gone.kind == Kind::Transactional {
        let is_aborted = ledger.fate(gone.offset) == Some(false);
        return require(is_aborted, Rule::OnlyObsoleteIsRemoved, || {
            format!("{gone:?} is gone from an open transaction")
        });
    }
    // A new copy may have a committed record from one leader, and from the next a gap where its marker was.
    let is_orphan = |it: &&Stored| {
        it.kind == Kind::Transactional && !ledger.counts(it) && ledger.marker_of(it.offset) == Some(gone)
    };
    let orphan = found.iter().find(is_orphan);
    require(orphan.is_none(), Rule::OnlyCommittedIsRead, || format!("a log has {orphan:?} without {gone:?}"))
}
