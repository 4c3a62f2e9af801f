//! Replaces a damaged range, with another replica's batches or with empty ones. Either way the segment is copied and
//! swapped, which leaves a bad sector behind and is safe against a crash. Fetches nothing.

use std::ops::Range;

use highwater_common::disk::File;
use highwater_common::{LeaderEpoch, Offset, ProducerId, Timestamp};
use highwater_wire::batch::{self, BatchHeader, HEADER_BYTES};
use tracing::{error, info};

use crate::damage::{Damage, Loss};
use crate::fault::Fault;
use crate::folder::Job;
use crate::log::Log;
use crate::read::{ReadError, View, Wait};
use crate::reader::Reader;
use crate::rewrite::RewriteError;
use crate::segment::{Extent, Segment};
use crate::swap::{Draft, Placement};
use crate::upkeep::Upkeep;
use crate::walk::check_offsets;

/// Past this many, a new loss is merged into the last.
const MAX_LOSSES: usize = 100;
const COPY_BYTES: u64 = 1 << 20;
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
}

/// The batches for a damaged range.
#[derive(Debug)]
struct Filling {
    bytes: Vec<u8>,
    next: Offset,
    max_timestamp: Timestamp,
    has_gaps: bool,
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
        Some(Repair { view: self.view(), job: self.job(), upkeep, segment, damage, start: self.start, is_compacted })
    }
}

impl Repair {
    /// Takes what the range needs from `batches`, which another replica gave for a fetch from the range's start. They
    /// must reach its end, and have the epochs that this log knows for their offsets, which makes them the same records.
    pub fn patch(self, batches: &[u8]) -> Result<(), RewriteError> {
        let (filling, damage) = (self.select(batches).map_err(RewriteError::Refused)?, self.damage.clone());
        self.replace(filling, None)?;
        info!(file = %damage.path.display(), "offsets {} to {} are repaired", damage.from, damage.until + -1);
        Ok(())
    }

    /// Gives the range up. Empty batches take its place, so that offsets and epochs stay whole, and the damaged file is
    /// kept aside. If the range can be read after all, it is only forgotten.
    pub fn excise(self) -> Result<(), RewriteError> {
        if self.reads_after_all()? {
            self.job.folder.state().damage.retain(|known| *known != self.damage);
            return Ok(());
        }
        let (mut filling, damage) = (Filling::new(self.damage.from), self.damage.clone());
        self.pad(&mut filling, damage.until);
        let loss = Loss { from: damage.from.max(self.start), until: damage.until, problem: damage.problem };
        self.replace(filling, Some(loss))?;
        error!(file = %damage.path.display(), "offsets {} to {} are lost, and the file is kept aside", damage.from, damage.until + -1);
        Ok(())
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

    fn select(&self, batches: &[u8]) -> Result<Filling, String> {
        let Damage { from, until, .. } = self.damage;
        let (mut filling, mut reached) = (Filling::new(from), from);
        for batch in batch::batches(batches) {
            let batch =
                batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(|error| error.to_string())?;
            let header = &batch.header;
            reached = reached.max(header.next_offset());
            if header.next_offset() <= from {
                continue;
            } else if header.base_offset >= until {
                break;
            } else if header.next_offset() > until {
                return Err(format!(
                    "the batch at offset {} reaches past the range's end, {until}",
                    header.base_offset
                ));
            } else if header.record_count == 0 && !self.is_compacted {
                return Err(format!("that replica has lost the records at offset {} too", header.base_offset));
            } else if header.base_offset <= self.start && !self.is_compacted {
                // The other replica need not have what lies below the start.
                self.pad(&mut filling, header.base_offset);
            }
            check_offsets(header, filling.next, self.is_compacted)?;
            self.view.epochs.check(header)?;
            filling.push(header, batch.bytes);
        }
        if reached < until || (filling.next < until && !self.is_compacted) {
            return Err(format!("they end at offset {}, and the range at {until}", filling.next));
        }
        // A segment ends with a batch, where the next one starts.
        if until == self.segment.extent.next {
            self.pad(&mut filling, until);
        }
        filling.has_gaps |= filling.next < until;
        Ok(filling)
    }

    /// Adds empty batches up to `until`, one for each epoch.
    fn pad(&self, filling: &mut Filling, until: Offset) {
        while filling.next < until {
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

    fn replace(self, filling: Filling, loss: Option<Loss>) -> Result<(), RewriteError> {
        let Self { job, upkeep, segment, damage, .. } = self;
        let (folder, old) = (&job.folder, segment.extent);
        if let Some(upkeep) = upkeep
            && !upkeep.run()?.is_saved()
        {
            return Err(RewriteError::Stale);
        }
        let (mut draft, file) = (Draft::create(&job)?, segment.file(folder, Wait::Yes));
        let mut copy_around = |bytes: Range<u64>, then: &[u8]| {
            let is_whole = bytes.is_empty() || copy(&**file.as_ref().map_err(Fault::clone)?, bytes, &mut draft)?;
            draft.write(then).map(|()| is_whole)
        };
        let is_whole =
            copy_around(0..damage.bytes.start, &filling.bytes)? & copy_around(damage.bytes.end..old.size, &[])?;

        let extent = Extent { size: draft.size(), max_timestamp: old.max_timestamp.max(filling.max_timestamp), ..old };
        let update_damage = || {
            let mut state = folder.state();
            state.repairs += 1;
            state.damage.retain(|known| !known.touches(old.base, &damage.bytes));
            for later in state.damage.iter_mut().filter(|it| it.touches(old.base, &(damage.bytes.end..old.size))) {
                later.bytes = later.bytes.start + extent.size - old.size..later.bytes.end + extent.size - old.size;
            }
        };
        let (run, keeps_old) = (&[segment][..], loss.is_some() || !is_whole);
        draft.swap(Placement { run, extent, index: None, keeps_old, may: &|| true, then: &update_damage }, |standing| {
            standing.has_gaps |= filling.has_gaps;
            let is_full = standing.lost.len() >= MAX_LOSSES;
            match (loss, standing.lost.last_mut().filter(|_| is_full)) {
                (Some(loss), Some(last)) => {
                    (last.from, last.until) = (last.from.min(loss.from), last.until.max(loss.until))
                }
                (Some(loss), None) => standing.lost.push(loss),
                // The other replica may have records that compaction has taken from this one.
                (None, _) => standing.cleaned.lower(damage.from),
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
        Self { bytes: Vec::new(), next: from, max_timestamp: Timestamp(i64::MIN), has_gaps: false }
    }

    fn push(&mut self, header: &BatchHeader, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
        self.has_gaps |= header.base_offset > self.next;
        (self.next, self.max_timestamp) = (header.next_offset(), self.max_timestamp.max(header.max_timestamp));
    }
}
