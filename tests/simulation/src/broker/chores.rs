//! What a broker does to a log in the background: upkeep, flushes, retention and compaction.
//!
//! The real ones run off the log's lock. Here each stage takes a tick, so that anything may come between two.

use highwater_log::{Compaction, CompactionStep, Flush, FlushDone, RewriteError, Trim, Upkeep, UpkeepDone};
use rand::Rng;

use super::{Fatal, Hosted, Node, Step};
use crate::env::Env;
use crate::plan::{Bug, Retention, pick};
use crate::reached::Path;
use crate::story::tell;

#[derive(Default)]
pub struct Chores {
    upkeep: Option<Stage<Box<Upkeep>, UpkeepDone>>,
    flush: Option<Stage<Flush, FlushDone>>,
    trim: Option<Stage<Box<Trim>, ()>>,
    compaction: Option<Compaction>,
    /// Whether the disk has new segments that the log has not taken in.
    has_swapped: bool,
}

enum Stage<P, D> {
    Planned(P),
    Done(D),
}

impl Hosted {
    pub(super) fn do_chores(&mut self, env: &mut Env, node: &Node) -> Step {
        let log = &mut self.partition.log;
        self.chores.upkeep = match self.chores.upkeep.take() {
            None => log.upkeep().map(|job| Stage::Planned(Box::new(job))),
            Some(Stage::Planned(job)) => Some(Stage::Done(job.run()?)),
            Some(Stage::Done(done)) => {
                log.finish_upkeep(done);
                None
            }
        };
        self.partition.note_synced();
        let log = &mut self.partition.log;
        self.chores.trim = match self.chores.trim.take() {
            None => log.plan_trim().map(|job| Stage::Planned(Box::new(job))),
            Some(Stage::Planned(job)) => Some(Stage::Done(job.run()?)),
            Some(Stage::Done(())) => {
                drop(log.settle());
                None
            }
        };
        self.compact(env, node)?;
        if env.one_in(4) {
            self.expire(env, node);
        }
        Ok(())
    }

    /// A write waits for this, so it often gets further than one stage.
    pub(super) fn flush(&mut self, env: &mut Env, node: &Node) -> Step {
        while self.chores.flush.is_some() || self.partition.log.flush_due_at().is_some() {
            self.chores.flush = match self.chores.flush.take() {
                None => self.partition.log.plan_flush().map(Stage::Planned),
                Some(Stage::Planned(job)) => Some(Stage::Done(job.run()?)),
                Some(Stage::Done(done)) => {
                    env.checker.reached.note(Path::Flushed);
                    self.partition.log.finish_flush(done);
                    self.partition.note_synced();
                    self.fetch(env, node);
                    None
                }
            };
            if env.one_in(if env.is_calm() { 30 } else { 4 }) {
                break;
            }
        }
        Ok(())
    }

    fn expire(&mut self, env: &mut Env, node: &Node) {
        let (start, mut now) = (self.partition.log.start(), env.wall());
        if let (Some(Bug::ExpireEarly), Some(Retention::Millis(millis))) = (env.bug, env.plan.retention) {
            now.0 += millis / 2;
        }
        self.partition.enforce_retention(now);
        if env.bug == Some(Bug::ExpireAboveHighWatermark) && self.partition.replica.leading(None).is_ok() {
            let log = &mut self.partition.log;
            let start = log.retention_start(now, log.end());
            log.advance_start(start);
        }
        if self.partition.log.start() > start {
            tell!(
                env,
                "{}: broker {} expires all below {}",
                self.partition.name(),
                node.id,
                self.partition.log.start()
            );
            env.checker.reached.note(Path::Expired);
        }
    }

    fn compact(&mut self, env: &mut Env, node: &Node) -> Step {
        let Self { partition, chores, .. } = self;
        let (limits, log) = (partition.compaction_limits(env.wall()), &mut partition.log);
        if std::mem::take(&mut chores.has_swapped) {
            drop(log.settle());
            env.checker.distrust(node.id, log);
        }
        let Some(compaction) = &mut chores.compaction else {
            let Some(mut limits) = limits.filter(|_| env.one_in(3)) else { return Ok(()) };
            match env.bug {
                Some(Bug::RemoveTombstonesAlone) => limits.removable_below = log.cleaned().cleaned_to,
                Some(Bug::CompactAboveHighWatermark) => limits.high_watermark = log.end(),
                _ => {}
            }
            log.roll_for_compaction(limits.now);
            chores.compaction = log.plan_compaction(limits, 1 << 16, env.rng.random());
            return Ok(());
        };
        let step = compaction.step(pick(&mut env.rng, &[300, 1 << 20]));
        chores.has_swapped = !matches!(step, Ok(CompactionStep::Working));
        if !matches!(step, Ok(CompactionStep::Working | CompactionStep::Swapped)) {
            chores.compaction = None;
        }
        match step {
            Ok(CompactionStep::Swapped) => {
                tell!(env, "{}-{}: broker {} swaps compacted segments", log.topic(), log.id().index, node.id);
                env.checker.reached.note(Path::Compacted);
            }
            Ok(_) | Err(RewriteError::Stale) => {}
            Err(RewriteError::Fault(fault)) => return Err(fault.into()),
            Err(other) => return Err(Fatal::Disk(other.to_string())),
        }
        Ok(())
    }
}
