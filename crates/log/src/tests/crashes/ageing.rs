//! The steps of a log that lives long: retention, flushes, swaps and damage.

use std::error::Error;

use super::*;

impl World {
    pub(super) fn advance_start(&mut self) {
        let (log, model) = (&mut self.node.log, &mut self.model);
        let wanted = Offset(self.rng.random_range(model.start..=model.end().0));
        let to = if self.rng.random() { wanted } else { log.retention_start(self.now, wanted) };
        if to != wanted && to > log.start() {
            let left = model.between(to, model.end()).len() as u64;
            assert!(to < wanted && Some(left) >= self.config.retention_bytes, "retention leaves {left} bytes");
        }
        assert_eq!(log.advance_start(to), to.0 > model.start);
        model.start = to.0;
    }

    /// Other steps come between planning, running and settling.
    pub(super) fn trim(&mut self) -> Step {
        match self.trim.take() {
            Some(trim) => {
                self.tempt_fate();
                trim.run()?;
            }
            None => self.trim = self.node.log.plan_trim(),
        }
        if self.rng.random() { self.trim() } else { Ok(()) }
    }

    pub(super) fn flush(&mut self) -> Step {
        if let Some(done) = self.flushed.take() {
            self.node.log.finish_flush(done);
        } else if let Some(flush) = self.flush.take() {
            self.flushed = Some(flush.run()?);
        } else {
            self.flush = self.node.log.plan_flush();
        }
        if self.rng.random() { self.flush() } else { Ok(()) }
    }

    /// Swaps a run of segments for one without most of the batches that no producer or epoch rests on.
    pub(super) fn thin_out(&mut self) -> Step {
        self.tempt_fate();
        if self.rng.random_ratio(1, 4) {
            self.node.log.roll();
        }
        let rewrite = self.node.log.plan_rewrite();
        let count = rewrite.segments().len();
        if count == 0 {
            return Ok(());
        }
        let first = self.rng.random_range(0..count);
        let run = first..self.rng.random_range(first..count) + 1;
        let (mut new, next) = (rewrite.begin(run.clone()).map_err(as_read)?, rewrite.segments()[run.end - 1].next);
        let (mut thinned, epoch_starts) =
            (self.model.batches.clone(), self.node.log.epochs.starts().collect::<Vec<_>>());
        for nth in run {
            let mut batches = rewrite.read(nth, Offset(0)).map_err(as_read)?;
            while let Some(batch) = batches.next_batch().map_err(as_read)? {
                let header = batch.header;
                let is_needed = header.is_idempotent()
                    || header.next_offset() == next
                    || epoch_starts.contains(&header.base_offset);
                if is_needed || self.rng.random_ratio(1, 4) {
                    new.push(batch.bytes)?;
                } else {
                    thinned.retain(|stored| stored.header != header);
                }
            }
        }
        self.other_batches = Some(thinned);
        rewrite.swap(new, Cleaned { cleaned_to: next, ..Cleaned::default() })?;
        self.model.batches = self.other_batches.take().unwrap();
        drop(self.node.log.settle());
        Ok(())
    }

    /// Flips a byte, has the scrub find it, and patches it from the model.
    pub(super) fn rot(&mut self) -> Step {
        let (log, model) = (&mut self.node.log, &self.model);
        let visible = model.count_below(log.start())..model.batches.len();
        if self.trouble.is_some() || visible.is_empty() {
            return Ok(());
        }
        drop(log.settle());
        let nth = self.rng.random_range(visible);
        let header = model.batches[nth].header;
        let base = log.segments[log.segment_of(header.base_offset)].extent.base;
        // Within a gap, nothing can show that an offset has moved.
        let within = self.rng.random_range(if log.folder.has_gaps() { 8 } else { 0 }..header.size as usize);
        let position = model.bytes(model.count_below(base)..nth).len() + within;
        self.node.disk.flip_byte(&file(Kind::Segment, base.0), position as u64)?;
        self.read = None;

        let mut cursor = Offset(0);
        while let Some(scrub) = log.plan_scrub(cursor, self.rng.random_range(0..500)) {
            cursor = scrub.run(self.now)?.next;
        }
        let [damage] = &log.damage()[..] else { panic!("byte {within} of {header:?} gives {:?}", log.damage()) };
        assert!(damage.from <= header.base_offset.max(log.start()) && header.next_offset() <= damage.until);
        assert_eq!(damage.bytes.end - damage.bytes.start, u64::from(header.size), "{damage}");
        log.plan_repair(damage).unwrap().patch(&model.between(damage.from, model.end()))?;
        drop(log.settle());
        assert!(log.damage().is_empty() && read_all(log)? == model.between(log.start(), log.end()));
        Ok(())
    }
}

/// A read that fails does not fail the folder.
fn as_read(error: RewriteError) -> Box<dyn Error> {
    match error {
        RewriteError::Fault(fault) => ReadError::Fault(fault).into(),
        error => error.into(),
    }
}
