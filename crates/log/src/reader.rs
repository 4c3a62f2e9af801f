//! A walk through one segment of a log that knows what the segment should hold. Where it does not, this finds out how
//! far the damage goes, and tells the log.

use std::fmt::Display;
use std::io::ErrorKind;

use highwater_common::Offset;
use highwater_wire::batch::{Batch, BatchHeader};

use crate::damage::Damage;
use crate::fault::Fault;
use crate::index::Index;
use crate::read::{ReadError, View, Wait};
use crate::segment::{Extent, Segment};
use crate::walk::Walk;

#[derive(Debug)]
pub(crate) struct Reader {
    view: View,
    segment: Segment,
    index: Index,
    walk: Walk,
    wait: Wait,
    /// Where the walk last started, or came out of damage.
    origin: Extent,
}

impl Reader {
    /// Starts after the longest indexed start of the segment that `fits`.
    pub fn open(view: &View, segment: &Segment, wait: Wait, fits: impl Fn(&Extent) -> bool) -> Result<Self, ReadError> {
        let (whole, folder) = (&segment.extent, &view.folder);
        let open = || {
            Ok((segment.walk(folder, Extent::empty(whole.base), wait)?, segment.index(folder, view.generation, wait)?))
        };
        let (walk, index) = open().map_err(|fault: Fault| match fault.kind {
            ErrorKind::NotFound => view.note_damage(segment, &Extent::empty(whole.base), whole, fault),
            _ => view.judge(fault),
        })?;
        let (walk, origin) = (walk.knowing(view.epochs.clone()), Extent::empty(whole.base));
        let mut reader = Self { view: view.clone(), segment: segment.clone(), index, walk, wait, origin };
        reader.leap(fits)?;
        Ok(reader)
    }

    /// Goes forward by the index, as far as `fits`. An entry that leads to no batch has the index rebuilt, once.
    pub fn leap(&mut self, fits: impl Fn(&Extent) -> bool) -> Result<(), ReadError> {
        let (before, indexed) = (*self.passed(), self.index.longest(&self.segment.extent, &fits));
        if indexed.size <= before.size {
            return Ok(());
        }
        self.jump(indexed);
        if self.walk.peek().is_err_and(|fault| fault.is_damage()) {
            if self.wait == Wait::No {
                return Err(ReadError::WouldWait);
            }
            let rebuilt = self.segment.rebuild_index(&self.view.folder, self.view.generation, &self.index);
            rebuilt.map_err(|fault| self.view.judge(fault))?;
            let indexed = self.index.longest(&self.segment.extent, &fits);
            self.jump(if indexed.size > before.size { indexed } else { before });
        }
        Ok(())
    }

    fn jump(&mut self, passed: Extent) {
        self.walk.jump(passed);
        self.origin = passed;
    }

    pub fn passed(&self) -> &Extent {
        self.walk.passed()
    }

    pub fn pass(&mut self, header: &BatchHeader) {
        self.walk.pass(header);
    }

    /// The next header. Only what no checksum covers is checked.
    pub fn peek(&mut self) -> Result<Option<BatchHeader>, ReadError> {
        self.walk.peek().map_err(|fault| self.blame(fault))
    }

    /// The next header, once all of its batch is found sound.
    pub fn check(&mut self) -> Result<Option<BatchHeader>, ReadError> {
        let header = self.walk.check().map_err(|fault| self.blame(fault))?;
        self.view.confirm(header)
    }

    /// The batch that has just been checked.
    pub fn checked(&self, header: BatchHeader) -> Batch<'_> {
        self.walk.checked(header)
    }

    /// Checks the batch that was peeked at, and shows it to `look`.
    pub fn inspect<T, E: Display>(
        &mut self,
        look: impl FnOnce(Batch<'_>) -> Result<T, E>,
    ) -> Result<Option<T>, ReadError> {
        let Some(header) = self.check()? else { return Ok(None) };
        look(self.checked(header)).map(Some).map_err(|problem| self.view.judge(self.walk.damage(problem)))
    }

    /// Steps over batches for as long as `fits` accepts what would then be passed.
    pub fn pass_while(&mut self, fits: impl Fn(&Extent) -> bool) -> Result<Extent, ReadError> {
        self.walk.pass_while(fits).map_err(|fault| self.blame(fault))
    }

    /// Steps over all that lies below `offset`, damage too. With `checks` it trusts no header whose batch is unsound.
    pub fn pass_below(&mut self, offset: Offset, checks: bool) -> Result<Extent, ReadError> {
        loop {
            if self.passed().next >= offset && (checks || self.passed().size == 0) {
                return Ok(*self.passed());
            }
            match if checks { self.check() } else { self.peek() } {
                Ok(Some(header)) if header.next_offset() <= offset => self.pass(&header),
                Ok(_) => return Ok(*self.passed()),
                Err(ReadError::Damaged(damage)) if damage.until <= offset => self.skip(&damage),
                Err(error) => return Err(error),
            }
        }
    }

    /// Goes on after damage that this reader has just met.
    pub fn skip(&mut self, damage: &Damage) {
        let max_timestamp = self.segment.extent.max_timestamp;
        self.jump(Extent { next: damage.until, size: damage.bytes.end, max_timestamp, ..*self.passed() });
    }

    /// Leaves the walk before the damage, if there is some.
    fn blame(&mut self, fault: Fault) -> ReadError {
        if self.wait == Wait::No || !self.view.is_current() {
            return self.view.judge(Fault { kind: ErrorKind::WouldBlock, ..fault });
        }
        // A header that was taken on trust may be what led here, so the batches before it are checked too.
        let (whole, position) = (self.segment.extent, self.passed().size);
        let indexed = self.index.longest(&whole, |extent| extent.size < position);
        // The nearest entry of the index saves a walk, unless it is wrong itself or a damaged length has led past it.
        let near = Some(indexed).filter(|it| it.size > self.origin.size).and_then(|start| {
            self.walk.jump(start);
            self.walk.first_flaw(position).filter(|_| self.walk.passed().size > start.size)
        });
        let flaw = near.or_else(|| {
            self.walk.jump(self.origin);
            self.walk.first_flaw(position)
        });
        let Some(flaw) = flaw else { return self.view.judge(fault) };
        let before = *self.passed();
        let after = self.walk.end_of_damage(&self.index.first_after(&whole, before.size));
        self.view.note_damage(&self.segment, &before, &after, flaw)
    }
}
