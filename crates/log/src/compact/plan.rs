//! Whether a log is due for a pass, how far the pass goes, and which segments it merges. Memory only.

use std::ops::Range;

use highwater_common::config::TopicConfig;
use highwater_common::{Offset, Timestamp};

use super::CompactionLimits;
use super::job::Compaction;
use super::key_map::KeyMap;
use super::sieve::Sieve;
use crate::transactions::AbortWindow;
use crate::{Log, SegmentInfo};

/// A swap opens all the files of its run, and an index holds offsets as distances from its segment's base.
const MAX_RUN_SEGMENTS: usize = 256;
const MAX_RUN_OFFSETS: i64 = i32::MAX as i64;

/// Why a log is due. The greatest goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Urgency {
    /// Tombstones may go. Such a pass maps no keys, or each would set new horizons and so bring on the next.
    Tombstones,
    /// It has reached `min.cleanable.dirty.ratio`.
    Dirty { per_million: u32 },
    /// A dirty record is older than `max.compaction.lag.ms`.
    Overdue { by_ms: i64 },
}

/// How long ago the segment's first batch passed `max.compaction.lag.ms`, if it has.
fn overdue_ms(segment: &SegmentInfo, config: &TopicConfig, now: Timestamp) -> Option<i64> {
    // An emptied batch has no time, and neither has one whose producer gave none.
    let since = [segment.first_timestamp, segment.max_timestamp].into_iter().find(|time| time.0 >= 0)?;
    Some(now.0.saturating_sub(since.0).saturating_sub(config.max_compaction_lag_ms)).filter(|&ms| ms >= 0)
}

impl Log {
    /// Closes the active segment if a pass needs it, which no append may come to do. If so, the log needs upkeep.
    ///
    /// That is when it holds a record past `max.compaction.lag.ms`, or when a restart or a truncation has made a
    /// compacted segment active again.
    pub fn roll_for_compaction(&mut self, now: Timestamp) -> bool {
        let is_needed = |last: SegmentInfo| {
            !last.is_closed && (last.base < self.cleaned().cleaned_to || overdue_ms(&last, &self.config, now).is_some())
        };
        let rolls = self.config.compacts && self.segment_infos().last().is_some_and(is_needed);
        if rolls {
            self.roll();
        }
        rolls
    }

    pub fn compaction_due(&self, limits: CompactionLimits) -> Option<Urgency> {
        self.survey(limits).map(|(urgency, _)| urgency)
    }

    /// `None` unless the log is due. `map_bytes` limits the key map, and `seed` must be secret. One at a time.
    pub fn plan_compaction(
        &mut self,
        limits: CompactionLimits,
        map_bytes: usize,
        seed: [u8; 16],
    ) -> Option<Compaction> {
        let (_, until) = self.survey(limits)?;
        // A producer's batches above the high watermark may yet be truncated, which makes an earlier one its last.
        let producers = self.producers.below(self.last_stable_offset(limits.high_watermark));
        let mut anchors: Vec<_> = producers.last_batches().chain(self.epochs.starts()).collect();
        anchors.sort_unstable();
        let (cleaned, horizon) = (self.cleaned(), limits.now.0.saturating_add(self.config.delete_retention_ms));
        let map = KeyMap::new(map_bytes, seed);
        let sieve = Sieve::new(map, cleaned.cleaned_to..until, anchors, limits, Timestamp(horizon));
        let rewrite = self.plan_rewrite();
        let aborts = AbortWindow::new(self.plan_aborts(cleaned.cleaned_to..until));
        Some(Compaction::new(rewrite, self.config.clone(), cleaned, sieve, aborts))
    }

    /// Why the log is due, and the offset that a pass should clean to.
    fn survey(&self, limits: CompactionLimits) -> Option<(Urgency, Offset)> {
        let (CompactionLimits { now, high_watermark, removable_below }, config) = (limits, &*self.config);
        if !config.compacts {
            return None;
        }
        let (cleaned, stable) = (self.cleaned(), self.last_stable_offset(high_watermark));
        let is_too_young = |segment: &SegmentInfo| {
            let lag_ms = config.min_compaction_lag_ms;
            lag_ms > 0 && segment.max_timestamp.0 > now.0.saturating_sub(lag_ms)
        };

        let (mut until, mut all_bytes, mut dirty_bytes, mut overdue) = (cleaned.cleaned_to, 0.0, 0.0, None);
        let mut reach = Offset(0);
        for segment in self.segment_infos().take_while(|segment| segment.is_closed && segment.next <= stable) {
            reach = segment.next;
            if segment.next > cleaned.cleaned_to {
                if is_too_young(&segment) {
                    break;
                }
                // Where a pass has ended inside a segment, its offsets stand in for its bytes.
                let share = (segment.next - cleaned.cleaned_to) as f64 / (segment.next - segment.base) as f64;
                dirty_bytes += segment.size as f64 * share.min(1.0);
                overdue = overdue.max(overdue_ms(&segment, config, now));
                until = segment.next;
            }
            all_bytes += segment.size as f64;
        }

        if let Some(by_ms) = overdue {
            Some((Urgency::Overdue { by_ms }, until))
        } else if dirty_bytes > 0.0 && dirty_bytes / all_bytes >= config.min_cleanable_dirty_ratio {
            Some((Urgency::Dirty { per_million: (dirty_bytes / all_bytes * 1e6) as u32 }, until))
        } else {
            let is_expired = cleaned.next_horizon.is_some_and(|horizon| horizon <= now);
            let is_released = cleaned.held_tombstone.is_some_and(|held| held < removable_below.min(cleaned.cleaned_to));
            // A pass must see every tombstone, and after a restart some may be above the high watermark or active.
            let sees_all = reach >= cleaned.cleaned_to;
            ((is_expired || is_released) && sees_all).then_some((Urgency::Tombstones, cleaned.cleaned_to))
        }
    }
}

/// The segments from `first` on that become one. It goes by their sizes before the pass, so the result always fits.
pub(super) fn run_from(segments: &[SegmentInfo], first: usize, config: &TopicConfig) -> Range<usize> {
    // A large segment stands alone, or it would be copied whole to take in each small one.
    let is_small = |segment: &SegmentInfo| segment.size <= u64::from(config.segment_bytes / 2);
    // Retention goes by a segment's newest record. If old ones could always join newer ones, they would never expire.
    let period_ms = config.retention_ms.filter(|_| config.deletes).map(|ms| ms.min(config.segment_ms).max(1));
    let period = |segment: &SegmentInfo| Some(segment.max_timestamp.0).filter(|&ms| ms >= 0)?.checked_div(period_ms?);

    let (mut bytes, mut run_period) = (0, None);
    let joining = segments[first..].iter().take(MAX_RUN_SEGMENTS).take_while(|segment| {
        bytes += segment.size;
        run_period = run_period.or(period(segment));
        is_small(segment)
            && bytes <= u64::from(config.segment_bytes)
            && segment.next - segments[first].base <= MAX_RUN_OFFSETS
            && period(segment).is_none_or(|period| Some(period) == run_period)
    });
    first..first + joining.count().max(1)
}
