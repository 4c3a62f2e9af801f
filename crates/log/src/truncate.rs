//! Takes records out of a log: its tail, all of them, or its whole folder. Each voids the reads and jobs under way.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::Arc;

use highwater_common::{EpochEnd, Offset};

use crate::checkpoint::{Checkpoint, Depth, Replay, SegmentFile};
use crate::coherent::MAX_OFFSET;
use crate::dir::LogDir;
use crate::epochs::Epochs;
use crate::fault::{Fault, OrFault};
use crate::files::{self, ASIDE_SUFFIX, DELETED_SUFFIX, Kind};
use crate::flush::Synced;
use crate::index::Index;
use crate::label::Standing;
use crate::log::Log;
use crate::producers::Producers;
use crate::read::{ReadError, Wait};
use crate::reader::Reader;
use crate::segment::{Extent, Segment};

/// The slow part of a deletion. If it never runs, the next recovery does its work.
#[derive(Debug)]
#[must_use = "the records stay on disk until this is run"]
pub struct Removal {
    dir: LogDir,
    path: PathBuf,
    /// Closing a removed file is what frees its blocks, which takes time.
    segments: Vec<Segment>,
}

impl Removal {
    pub fn run(self) -> Result<(), Fault> {
        drop(self.segments);
        self.dir.change(|| {
            // Otherwise a power cut could leave half of the files under the partition's name.
            self.dir.sync()?;
            self.dir.disk().remove_folder(&self.path).or_fault("remove", &self.path)
        })
    }
}

impl Log {
    /// Durably removes the records from `offset` on, with all of the batch that holds it. The log then ends with its last
    /// batch, which a gap or damage may put further down. An offset before the start leaves it empty and starting there.
    pub fn truncate_to(&mut self, offset: Offset) -> Result<(), Fault> {
        if offset >= self.end() {
            return Ok(());
        }
        let folder = Arc::clone(&self.folder);
        let _alone = folder.cancel_reads_and_jobs();
        self.settle_here();
        folder.dir.change(|| self.cut_at(offset).map_err(Fault::for_good))
    }

    fn cut_at(&mut self, offset: Offset) -> Result<(), Fault> {
        let folder = Arc::clone(&self.folder);
        let Some((nth, last)) = self.last_below(offset)?.filter(|(_, last)| last.extent.next > self.start) else {
            let start = offset.min(self.start);
            return self.empty_at(start, self.epochs.below(start), self.producers.below(start));
        };
        let extent = last.extent;
        self.segments.truncate(nth);
        self.segments.push(last);
        self.epochs = self.epochs.below(extent.next);
        (self.upkeep_wanted, self.upkeep_running, self.active) = (true, false, None);
        (self.last_is_closed, self.last_began) = (false, None);
        self.synced = Synced::at(self.synced.end.min(extent.next));
        self.count_unsaved();
        folder.state().damage.retain(|damage| damage.until <= extent.next);
        // First, since it is safe for the label to claim too little.
        if folder.state().standing.reaches_past(extent.next) {
            folder.amend(|standing| standing.truncate(extent.next))?;
        }
        folder.cut(Some(&extent), |base| folder.remove(Kind::Segment, base), || Ok(()))?;
        let is_blind = self.transactions.blind_from.is_some();
        if is_blind || self.producers.any_wrote_from(extent.next) || self.transactions.changed_from(extent.next) {
            Checkpoint { producers: self.producers, transactions: self.transactions, .. } = self.replay_producers()?;
        }
        Ok(())
    }

    /// Works the transactions out again if damage has hidden batches from them, which a repair may have brought back.
    /// Only then does it read anything.
    pub fn relearn_transactions(&mut self) -> Result<(), Fault> {
        if self.transactions.blind_from.is_some() {
            self.transactions = self.replay_producers()?.transactions;
            self.upkeep_wanted = true;
        }
        Ok(())
    }

    /// What is left of the last segment that has a batch wholly below `offset`, and its position in `segments`.
    fn last_below(&self, offset: Offset) -> Result<Option<(usize, Segment)>, Fault> {
        let (view, mut offset) = (self.view(), offset);
        while offset > self.start {
            let nth = self.segment_of(offset + -1);
            let segment = &self.segments[nth];
            let open = Reader::open(&view, segment, Wait::Yes, |extent| extent.next <= offset);
            match open.and_then(|mut reader| reader.pass_below(offset, true)) {
                Ok(extent) if extent.size == 0 => offset = extent.base,
                Ok(extent) => {
                    let index = segment.index(&self.folder, view.generation, Wait::Yes)?;
                    let mut left = Segment::new(Extent { last_append: segment.extent.last_append, ..extent }, 0);
                    left.live_index = Some(Index::within(index.entries(), &extent));
                    return Ok(Some((nth, left)));
                }
                Err(ReadError::Damaged(damage)) if damage.from < offset => offset = damage.from,
                Err(ReadError::Fault(fault)) => return Err(fault),
                Err(error) => return Err(Fault::new(self.folder.path(), ErrorKind::InvalidData, error)),
            }
        }
        Ok(None)
    }

    /// Damage hides its own batches, and those after it if none of them is sound.
    fn replay_producers(&self) -> Result<Checkpoint, Fault> {
        let quick = self.replay_to(Depth::Headers)?;
        // A damaged length that was taken on trust leads past sound batches too.
        if quick.transactions.blind_from.is_some() { self.replay_to(Depth::Checksums) } else { Ok(quick) }
    }

    fn replay_to(&self, depth: Depth) -> Result<Checkpoint, Fault> {
        let files: Vec<SegmentFile> = self.segments.iter().map(|segment| (&segment.extent).into()).collect();
        let mut candidates = self.folder.list()?.checkpoints;
        let mut state = loop {
            let found = Checkpoint::best(&self.folder, &candidates, &files)?;
            let Some(blind_from) = found.transactions.blind_from else { break found };
            candidates.retain(|&end| end <= blind_from && Some(end) < found.end());
        };
        let how = &mut Replay { depth, synced_end: self.end(), skipped: Vec::new(), advance: &mut |_| {} };
        match state.replay(&self.folder, &files, how) {
            Err(fault) if !fault.is_damage() => return Err(fault),
            Err(_) => {
                _ = state.transactions.blind_from.get_or_insert(state.segments.last().map_or(self.start, |it| it.next))
            }
            Ok(()) => {}
        }
        state.transactions.forget_aborts_below(self.start);
        Ok(state)
    }

    /// Durably empties the log, forgets its epochs and producers, and has it start at `start`.
    pub fn restart_at(&mut self, start: Offset) -> Result<(), Fault> {
        self.restart(start, Epochs::default())
    }

    /// The same, with the history of a log whose last record, just below `last.end`, was of `last.epoch`.
    pub fn restart_after(&mut self, last: EpochEnd) -> Result<(), Fault> {
        let mut epochs = Epochs::default();
        if last.end > Offset(0) && last.epoch.0 >= 0 {
            epochs.note(last.epoch, last.end + -1);
        }
        self.restart(last.end, epochs)
    }

    fn restart(&mut self, start: Offset, epochs: Epochs) -> Result<(), Fault> {
        assert!(start >= Offset(0), "a log cannot start at {start}");
        if start > MAX_OFFSET {
            let problem = format_args!("a log cannot start at offset {start}, which is above {MAX_OFFSET}");
            return Err(Fault::new(self.folder.path(), ErrorKind::InvalidData, problem));
        }
        if self.segments.is_empty() && start == self.start && epochs == self.epochs {
            return Ok(());
        }
        let folder = Arc::clone(&self.folder);
        folder.dir.with_room(|| self.create_folder())?;
        let _alone = folder.cancel_reads_and_jobs();
        folder.dir.change(|| self.empty_at(start, epochs, Producers::default()).map_err(Fault::for_good))
    }

    fn empty_at(&mut self, start: Offset, epochs: Epochs, producers: Producers) -> Result<(), Fault> {
        let folder = Arc::clone(&self.folder);
        self.forget_all();
        (self.start, self.has_folder, self.synced) = (start, true, Synced::at(start));
        (self.epochs, self.producers) = (epochs.clone(), producers.clone());
        folder.state().damage.clear();
        let new = Standing { start, floor: start, epochs, producers, ..Standing::default() };
        folder.cut(None, |base| folder.remove(Kind::Segment, base), || folder.amend(|standing| *standing = new))
    }

    /// Frees the folder's name at once, and leaves the log empty. It is durable once the [`Removal`] has run.
    pub fn delete(&mut self) -> Result<Option<Removal>, Fault> {
        let dir = self.folder.dir.clone();
        Ok(self.move_away(DELETED_SUFFIX)?.map(|(path, old)| Removal { dir, path, segments: old.segments }))
    }

    /// Durably renames the folder to a name that scans leave alone, gives that name, and leaves the log empty.
    pub fn set_aside(&mut self) -> Result<Option<PathBuf>, Fault> {
        let Some((path, _)) = self.move_away(ASIDE_SUFFIX)? else { return Ok(None) };
        self.folder.dir.change(|| self.folder.dir.sync())?;
        Ok(Some(path))
    }

    fn move_away(&mut self, suffix: &str) -> Result<Option<(PathBuf, Log)>, Fault> {
        if !self.has_folder {
            return Ok(None);
        }
        let folder = Arc::clone(&self.folder);
        folder.dir.change(|| {
            let _alone = folder.cancel_reads_and_jobs();
            let rename = || files::move_away(folder.disk(), folder.dir.path(), &folder.topic, folder.id.index, suffix);
            let path = folder.dir.with_room(rename).map_err(Fault::for_good)?;
            folder.forget();
            Ok(Some((path, self.forget_all())))
        })
    }

    /// Makes this a new log in memory, and gives what it was.
    fn forget_all(&mut self) -> Log {
        let (_, layout) = self.folder.take_changes();
        let new = Log { layout, ..Log::new(Arc::clone(&self.folder), Arc::clone(&self.config)) };
        new.count_unsaved();
        std::mem::replace(self, new)
    }
}
