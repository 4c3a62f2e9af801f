//! Replaces a damaged range with other replicas' batches, and what none has with empty ones. The segment is copied and
//! swapped, which leaves a bad sector behind and is safe against a crash. Fetches nothing.

use std::ops::Range;

use highwater_common::disk::File;
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use highwater_wire::batch::{self, BatchHeader, HEADER_BYTES};
use tracing::debug;

use crate::coherent::MAX_DAMAGED_OFFSETS;
use crate::damage::{Damage, Loss};
use crate::fault::Fault;
use crate::folder::Job;
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::rewrite::RewriteError;
use crate::segment::{Extent, Segment};
use crate::swap::{Draft, Placement};
use crate::transactions::Aborts;
use crate::upkeep::Upkeep;
use crate::walk::check_offsets;

/// Past this many, a new loss is merged into the last.
const MAX_LOSSES: usize = 100;
const COPY_BYTES: u64 = 1 << 20;
/// Up to this much waits in memory, so that an attempt which comes to nothing has mostly copied nothing.
const MAX_PENDING_BYTES: usize = 8 << 20;
const SECTOR_BYTES: usize = 4096;

/// Runs outside the log's lock. [`Log::settle`] follows it.
#[derive(Debug)]
pub struct Repair {
    view: View,
    job: Job,
    /// Only what is saved can be swapped.
    upkeep: Option<Upkeep>,
    segment: Segment,
    damage: Damage,
    start: Offset,
    /// Whether another replica may rightly lack records that this one had.
    is_compacted: bool,
    aborts: Option<Aborts>,
    filling: Filling,
    /// The offset up to which the range is dealt with. Past the filling's end in a gap.
    reached: Offset,
    lost: Vec<Range<Offset>>,
    draft: Option<Draft>,
    /// Whether all that was copied from around the range could be read.
    is_whole: bool,
}

/// The batches for a damaged range.
#[derive(Debug)]
struct Filling {
    /// Those that are not in the draft yet.
    bytes: Vec<u8>,
    next: Offset,
    max_timestamp: Timestamp,
    has_gaps: bool,
    /// The offsets of its markers.
    markers: Vec<Offset>,
}

impl Log {
    /// `None` if the log no longer has that damage. It closes the segment, and uses memory only.
    pub fn plan_repair(&mut self, damage: &Damage) -> Option<Repair> {
        self.settle_here();
        let is_same = |known: &&Damage| (known.segment, &known.bytes) == (damage.segment, &damage.bytes);
        let damage = self.folder.state().damage.iter().find(is_same)?.clone();
        let nth = self.segment_of(damage.segment);
        let segment = self.segments.get(nth)?.clone();
        if nth + 1 == self.segments.len() {
            self.roll();
        }
        let upkeep = self.plan_upkeep().filter(|_| !self.segments[..=nth].iter().all(Segment::is_saved));
        let is_compacted = self.config.compacts || self.folder.has_gaps();
        let (filling, reached) = (Filling::new(damage.from), damage.from.max(self.start));
        Some(Repair {
            view: self.view(),
            job: self.job(),
            upkeep,
            segment,
            aborts: self.plan_aborts(reached..damage.until).filter(|_| is_compacted),
            damage,
            start: self.start,
            is_compacted,
            filling,
            reached,
            lost: Vec::new(),
            draft: None,
            is_whole: true,
        })
    }
}

impl Repair {
    /// The offset that is needed next, until the whole range is dealt with.
    pub fn wanted(&self) -> Option<Offset> {
        Some(self.reached).filter(|&reached| reached < self.damage.until)
    }

    /// The room that the copy of the segment takes.
    pub fn copy_bytes(&self) -> u64 {
        self.segment.extent.size
    }

    /// Takes the batches that another replica gave for a fetch of [`Self::wanted`], up to the first that does not fit.
    /// They must have the epochs that this log knows for their offsets, which makes them the same records.
    pub fn take(&mut self, batches: &[u8]) -> Result<(), RewriteError> {
        let taken = self.select(batches).map_err(RewriteError::Refused);
        if self.filling.bytes.len() > MAX_PENDING_BYTES {
            self.write_pending()?;
        }
        taken
    }

    /// Gives up the wanted offsets below `until`. Empty batches take their place, so that offsets and epochs stay whole.
    pub fn give_up(&mut self, until: Offset) {
        let lost = self.reached..until.min(self.damage.until);
        if !lost.is_empty() {
            self.pad(lost.end);
            self.reached = lost.end;
            self.lost.push(lost);
        }
    }

    /// Swaps the new segment in, and gives what was lost. If anything was, the damaged file is kept aside, unless the
    /// range can be read after all: then the damage is only forgotten.
    pub fn finish(mut self) -> Result<Vec<Range<Offset>>, RewriteError> {
        let Damage { from, until, .. } = self.damage;
        if !self.is_credible() {
            return Err(RewriteError::Refused(format!("no segment can have held the offsets {from} to {until}")));
        }
        if let Some(wanted) = self.wanted() {
            return Err(RewriteError::Refused(format!("they end at offset {wanted}, and the range at {until}")));
        }
        if !self.lost.is_empty() && self.reads_after_all()? {
            self.job.folder.state().damage.retain(|known| *known != self.damage);
            return Ok(Vec::new());
        }
        // A segment ends with a batch, where the next one starts.
        if until == self.segment.extent.next || !self.is_compacted {
            self.pad(until);
        }
        self.filling.has_gaps |= self.filling.next < until;
        let (lost, path) = (self.lost.clone(), self.damage.path.clone());
        self.replace()?;
        debug!(file = %path.display(), "offsets {from} to {} are replaced, and {lost:?} lost", until + -1);
        Ok(lost)
    }

    /// All of the range from one replica.
    #[cfg(test)]
    pub fn patch(mut self, batches: &[u8]) -> Result<(), RewriteError> {
        self.take(batches)?;
        self.finish().map(drop)
    }

    /// None of it from anywhere.
    #[cfg(test)]
    pub fn excise(mut self) -> Result<(), RewriteError> {
        self.give_up(self.damage.until);
        self.finish().map(drop)
    }

    fn reads_after_all(&self) -> Result<bool, RewriteError> {
        let Damage { from, until, .. } = self.damage;
        let read = || {
            let mut reader = Reader::open(&self.view, &self.segment, Wait::Yes, |extent| extent.next <= from)?;
            reader.pass_below(from, true)?;
            while reader.passed().next < until
                && let Some(header) = reader.check()?
            {
                reader.pass(&header);
            }
            Ok(())
        };
        match read() {
            Ok(()) => Ok(true),
            Err(ReadError::Damaged(found)) if found.bytes == self.damage.bytes => Ok(false),
            // The log now knows the range as it is, and no more than that is to be given up.
            Err(ReadError::Damaged(_)) => {
                self.job.folder.state().damage.retain(|known| *known != self.damage);
                Err(RewriteError::Stale)
            }
            Err(error) => Err(error.into()),
        }
    }

    fn select(&mut self, batches: &[u8]) -> Result<(), String> {
        let until = self.damage.until;
        for batch in batch::batches(batches) {
            let batch =
                batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(|error| error.to_string())?;
            let (header, base) = (&batch.header, batch.header.base_offset);
            if header.next_offset() <= self.filling.next {
                continue;
            } else if base >= until {
                self.reached = if self.is_compacted { until } else { self.reached };
                break;
            } else if header.next_offset() > until {
                return Err(format!("the batch at offset {base} reaches past the range's end, {until}"));
            } else if header.record_count == 0 && !self.is_compacted {
                return Err(format!("that replica has lost the records at offset {base} too"));
            } else if base <= self.start && !self.is_compacted {
                // The other replica need not have what lies below the start.
                self.pad(base);
            }
            check_offsets(header, self.filling.next, self.is_compacted)?;
            self.view.epochs.check(header)?;
            self.filling.push(header, batch.bytes);
            self.reached = self.reached.max(header.next_offset());
        }
        Ok(())
    }

    /// An empty batch stands for at most 2^31 offsets, so any wider range could fill the memory with them.
    fn is_credible(&self) -> bool {
        self.damage.until - self.damage.from <= MAX_DAMAGED_OFFSETS
    }

    /// Adds empty batches up to `until`, one for each epoch.
    fn pad(&mut self, until: Offset) {
        let (is_credible, filling) = (self.is_credible(), &mut self.filling);
        while filling.next < until && is_credible {
            let (epochs, base) = (&self.view.epochs, filling.next);
            let next = epochs.starts().find(|&start| start > base).map_or(until, |start| start.min(until));
            let mut header = BatchHeader {
                base_offset: base,
                size: HEADER_BYTES as u32,
                leader_epoch: epochs.at(base).unwrap_or(LeaderEpoch(0)),
                crc: 0,
                attributes: 0,
                last_offset_delta: (next - base - 1).min(i64::from(i32::MAX - 1)) as i32,
                base_timestamp: Timestamp(-1),
                max_timestamp: Timestamp(-1),
                producer_id: ProducerId(-1),
                producer_epoch: -1,
                base_sequence: -1,
                record_count: 0,
            };
            header.seal(&[]);
            filling.push(&header, &header.to_bytes());
        }
    }

    /// The draft begins with all that lies before the range.
    fn write_pending(&mut self) -> Result<(), RewriteError> {
        if self.draft.is_none() {
            if let Some(upkeep) = self.upkeep.take()
                && !upkeep.run()?.is_saved()
            {
                return Err(RewriteError::Stale);
            }
            self.draft = Some(Draft::create(&self.job)?);
            self.copy_old(0..self.damage.bytes.start)?;
        }
        Ok(self.draft.as_mut().expect("it has just been made").write(&std::mem::take(&mut self.filling.bytes))?)
    }

    fn copy_old(&mut self, bytes: Range<u64>) -> Result<(), Fault> {
        if !bytes.is_empty() {
            let file = self.segment.file(&self.job.folder, Wait::Yes)?;
            self.is_whole &= copy(&*file, bytes, self.draft.as_mut().expect("the caller has begun it"))?;
        }
        Ok(())
    }

    /// If the other replica has removed an abort marker, all replicas had compacted past it.
    fn settled_below(&self) -> Offset {
        let range = self.damage.from.max(self.start)..self.damage.until;
        // A list that can only be rebuilt from the damaged range must not hold up its repair.
        let aborted = self.aborts.as_ref().and_then(|aborts| aborts.within(range.clone(), Wait::Yes).ok());
        let is_removed = |marker: &Offset| {
            let is_lost = self.lost.iter().any(|lost| lost.contains(marker));
            range.contains(marker) && !is_lost && self.filling.markers.binary_search(marker).is_err()
        };
        aborted.into_iter().flatten().map(|it| it.marker).rfind(is_removed).map_or(Offset(0), |marker| marker + 1)
    }

    fn replace(mut self) -> Result<(), RewriteError> {
        let settled_below = self.settled_below();
        self.write_pending()?;
        self.copy_old(self.damage.bytes.end..self.segment.extent.size)?;
        let Self { job, segment, damage, filling, lost, draft, is_whole, .. } = self;
        let (folder, old, draft) = (&job.folder, segment.extent, draft.expect("it has been written"));

        let extent = Extent { size: draft.size(), max_timestamp: old.max_timestamp.max(filling.max_timestamp), ..old };
        let update_damage = || {
            let mut state = folder.state();
            state.repairs += 1;
            state.damage.retain(|known| !known.touches(old.base, &damage.bytes));
            for later in state.damage.iter_mut().filter(|it| it.touches(old.base, &(damage.bytes.end..old.size))) {
                later.bytes = later.bytes.start + extent.size - old.size..later.bytes.end + extent.size - old.size;
            }
        };
        let (run, keeps_old) = (&[segment][..], !lost.is_empty() || !is_whole);
        draft.swap(Placement { run, extent, index: None, keeps_old, may: &|| true, then: &update_damage }, |standing| {
            standing.has_gaps |= filling.has_gaps;
            // Another replica may have records that compaction has taken from this one.
            standing.cleaned.lower(damage.from);
            standing.cleaned.settle_below(settled_below);
            for Range { start: from, end: until } in lost {
                let is_full = standing.lost.len() >= MAX_LOSSES;
                match standing.lost.last_mut().filter(|_| is_full) {
                    Some(last) => (last.from, last.until) = (last.from.min(from), last.until.max(until)),
                    None => standing.lost.push(Loss { from, until, problem: damage.problem.clone() }),
                }
            }
        })
    }
}

/// Says whether it could read all of `bytes`. What it cannot is other damage, and stays damage as zeros.
fn copy(file: &dyn File, bytes: Range<u64>, draft: &mut Draft) -> Result<bool, Fault> {
    let (mut buffer, mut is_whole) = (Vec::new(), true);
    for position in bytes.clone().step_by(COPY_BYTES as usize) {
        buffer.resize((bytes.end - position).min(COPY_BYTES) as usize, 0);
        if file.read_at(position, &mut buffer).is_err() {
            let first = (SECTOR_BYTES - position as usize % SECTOR_BYTES).min(buffer.len());
            let ((first, rest), mut at) = (buffer.split_at_mut(first), position);
            for sector in [first].into_iter().chain(rest.chunks_mut(SECTOR_BYTES)) {
                // A read that ends early has still filled what it reached.
                sector.fill(0);
                is_whole &= file.read_at(at, sector).is_ok();
                at += sector.len() as u64;
            }
        }
        draft.write(&buffer)?;
    }
    Ok(is_whole)
}

impl Filling {
    fn new(from: Offset) -> Self {
        Self { bytes: Vec::new(), next: from, max_timestamp: Timestamp(i64::MIN), has_gaps: false, markers: Vec::new() }
    }

    fn push(&mut self, header: &BatchHeader, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.has_gaps |= header.base_offset > self.next;
        self.markers.extend((header.is_control() && header.record_count > 0).then_some(header.base_offset));
        (self.next, self.max_timestamp) = (header.next_offset(), self.max_timestamp.max(header.max_timestamp));
    }
}
