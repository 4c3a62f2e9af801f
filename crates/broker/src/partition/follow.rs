//! A follower's side of a fetch: what it asks for, and what it does with the answer.

use highwater_common::{EpochEnd, LeaderEpoch, NodeId, Offset, Timestamp};
use highwater_log::ReplicateError;
use highwater_wire::batch::{self, BatchHeader, HEADER_BYTES};
use tracing::{info, warn};

use super::{Cursor, Partition};
use crate::core::truncation_point;

/// A leader's answer to a follower.
pub enum Replicated<'a> {
    Records {
        batches: &'a [u8],
        high_watermark: Offset,
        log_start: Offset,
        removable_below: Option<Offset>,
        settled_below: Option<Offset>,
    },
    Diverging(EpochEnd),
    /// The leader's log starts after this one ends. With the epoch of the record before that start.
    Outrun {
        log_start: Offset,
        epoch: Option<LeaderEpoch>,
    },
}

impl<W> Partition<W> {
    /// What to ask `leader` for, if it is the one being followed. The leader takes the question for proof that all
    /// before it is here, so it must not be asked while [a sync is owed](Self::owes_sync).
    pub fn cursor_at(&self, leader: NodeId) -> Option<Cursor> {
        let (_, epoch) = self.replica.following().filter(|(followed, _)| *followed == leader)?;
        Some(Cursor { offset: self.log.end(), leader_epoch: Some(epoch), last_epoch: self.log.last_epoch() })
    }

    pub fn owes_sync(&self) -> bool {
        self.replica.owes_sync(self.log.end())
    }

    pub fn replicate_may_wait(&self, answer: &Replicated<'_>, wall: Timestamp) -> bool {
        match answer {
            Replicated::Records { batches, settled_below, .. } => {
                settled_below.is_some_and(|settled| self.log.last_stable_offset(self.log.end()) < settled)
                    || (!batches.is_empty() && self.log.replicate_may_wait(batches, wall))
            }
            Replicated::Diverging(_) | Replicated::Outrun { .. } => true,
        }
    }

    /// Takes `leader`'s answer to a fetch at `asked`. An answer that an election has overtaken changes nothing.
    pub fn replicate(
        &mut self,
        wall: Timestamp,
        leader: NodeId,
        asked: Cursor,
        answer: Replicated<'_>,
    ) -> Result<(), ReplicateError> {
        let Some(epoch) = asked.leader_epoch.filter(|_| self.cursor_at(leader) == Some(asked)) else { return Ok(()) };
        match answer {
            Replicated::Records { batches, high_watermark, log_start, removable_below, settled_below } => {
                // The start moves even if nothing could be appended, since that is what makes room on a full disk.
                let clipped = clip_padding(batches, self.log.end());
                let appended = self.log.append_as_follower(clipped.as_ref().map_or(batches, |it| it), epoch, wall);
                self.replica.on_leader_high_watermark(high_watermark, self.log.end());
                self.replica.on_leader_removable_below(removable_below.unwrap_or(Offset(0)));
                self.log.advance_start(log_start.min(self.replica.high_watermark()));
                self.log.note_committed(self.replica.high_watermark());
                appended?;
                Ok(self.log.adopt_settled(settled_below.unwrap_or(Offset(0)))?)
            }
            Replicated::Diverging(leaders) => self.cut_at_divergence(leader, leaders),
            Replicated::Outrun { log_start, epoch } => self.start_over(leader, log_start, epoch),
        }
    }

    fn cut_at_divergence(&mut self, leader: NodeId, leaders: EpochEnd) -> Result<(), ReplicateError> {
        let (end, committed) = (self.log.end(), self.replica.high_watermark());
        let cut = truncation_point(leaders, self.log.end_of_epoch(leaders.epoch), self.log.start());
        if !(Offset(0)..end).contains(&cut) {
            return Err(ReplicateError::Rejected(format!("it reports a divergence at {cut}, outside the log")));
        }
        let truncated = self.log.truncate_to(cut);
        self.note_cut();
        truncated?;
        let name = self.name();
        if cut < committed {
            warn!("{name}: leader {leader} lacks committed offsets {cut} to {}; they are lost", committed + -1);
        } else {
            info!("{name}: cut offsets {cut} to {}, which leader {leader} does not have", end + -1);
        }
        Ok(())
    }

    fn start_over(&mut self, leader: NodeId, start: Offset, epoch: Option<LeaderEpoch>) -> Result<(), ReplicateError> {
        let end = self.log.end();
        if start <= end {
            return Err(ReplicateError::Rejected(format!(
                "it refuses offset {end}, and says that it starts at {start}"
            )));
        }
        // Without that epoch, this log would lose an election by best log to any stale one.
        let restarted = match epoch {
            Some(epoch) => self.log.restart_after(EpochEnd { epoch, end: start }),
            None => self.log.restart_at(start),
        };
        self.note_cut();
        restarted?;
        if end > Offset(0) {
            info!(
                "{}: leader {leader} has deleted all up to offset {start}, so the log starts over there",
                self.name()
            );
        }
        Ok(())
    }
}

/// One empty batch stands in for all that a leader has lost, and a follower's log may end inside it. Gives the rest of it.
fn clip_padding(batches: &[u8], end: Offset) -> Option<[u8; HEADER_BYTES]> {
    let batch = batch::batches(batches).next()?.ok()?;
    let BatchHeader { base_offset, record_count, .. } = batch.header;
    let next = batch.header.next_offset();
    if record_count > 0
        || batch.bytes.len() > HEADER_BYTES
        || base_offset >= end
        || next <= end
        || batch.verify_crc().is_err()
    {
        return None;
    }
    let mut rest = BatchHeader { base_offset: end, last_offset_delta: (next - end - 1) as i32, ..batch.header };
    rest.seal(&[]);
    Some(rest.to_bytes())
}
