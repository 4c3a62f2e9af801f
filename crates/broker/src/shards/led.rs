//! A shard's partition. Every use of it checks that the epoch is still the shard's.

use std::sync::Arc;

use highwater_common::{LeaderEpoch, Offset, Timestamp};
use highwater_coordinator::{Now, Replay};
use highwater_log::Wait;
use highwater_wire::batch::{self, ValidBatch};
use tokio::sync::oneshot;

use crate::core::Outcome;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::WriteError;

const READ_BYTES: usize = 1 << 20;

/// Why a shard's state is thrown away.
pub enum Ended {
    EpochOver,
    Failed(String),
}

#[derive(Clone)]
pub struct Led {
    pub node: Arc<Node>,
    pub hosted: Arc<Hosted>,
    pub epoch: LeaderEpoch,
}

impl Led {
    /// Replays the whole log, committed or not: a leader never truncates, so all of it commits or the epoch ends.
    pub(super) async fn load<L: Replay + Send + 'static>(&self, loader: L) -> Result<L, Ended> {
        let (this, end) = (self.clone(), self.end());
        let loaded = match end {
            Offset(0) => Ok(loader),
            _ => tokio::task::spawn_blocking(move || this.replay(loader, end)).await.map_err(|_| Ended::EpochOver)?,
        };
        let loader = loaded.map_err(Ended::Failed)?;
        // No client may see what a further failover could still take back.
        while self.high_watermark()? < end {
            let _ = self.await_commit(end).await;
        }
        Ok(loader)
    }

    /// It waits for the disk.
    fn replay<L: Replay>(&self, mut loader: L, end: Offset) -> Result<L, String> {
        let (mut next, mut buffer) = (Offset(0), Vec::new());
        while let Some(plan) = self.hosted.look(|it| it.log.plan_read(next.max(it.log.start()), end, READ_BYTES, true))
        {
            let read = plan.resolve_checked(Wait::Yes, Timestamp::now()).and_then(|slice| {
                let Some(slice) = slice else { return Ok(end) };
                buffer.resize(slice.size(), 0);
                slice.read_into(&mut buffer, Wait::Yes).map(|()| slice.next_offset())
            });
            let from = std::mem::replace(&mut next, read.map_err(|error| self.node.read_failed(error).to_string())?);
            for batch in batch::batches(&buffer) {
                let batch = batch.map_err(|error| format!("after offset {from}, {error}"))?;
                loader.replay_batch(&batch).map_err(|error| error.to_string())?;
            }
            buffer.clear();
        }
        Ok(loader)
    }

    pub fn end(&self) -> Offset {
        self.hosted.look(|partition| partition.log.end())
    }

    /// Whether the ISR is large enough for a write to commit.
    pub fn can_commit(&self) -> bool {
        self.hosted.look(|partition| partition.replica.admit_write(true).is_ok())
    }

    pub(super) fn high_watermark(&self) -> Result<Offset, Ended> {
        let look = self.hosted.look(|it| it.replica.leading(Some(self.epoch)).map(|_| it.replica.high_watermark()));
        look.map_err(|_| Ended::EpochOver)
    }

    /// Completes when it is worth looking at the high watermark again.
    pub(super) fn await_commit(&self, until: Offset) -> oneshot::Receiver<Outcome> {
        let (ack, outcome) = oneshot::channel();
        self.hosted.change(|partition| partition.replica.await_commit(until, ack));
        outcome
    }

    /// Appends even below the minimum ISR, since the shard has already changed. Gives the log's new end.
    pub(super) fn append(&self, now: Now, batch: ValidBatch) -> Result<Offset, Ended> {
        let appended = self.hosted.change(|partition| {
            partition.replica.leading(Some(self.epoch))?;
            let bytes = batch.header().size as usize;
            let may_wait = partition.log.append_may_wait_at(bytes, now.wall);
            let appended =
                self.node.progress.track(may_wait, || partition.append(now.instant, now.wall, batch, false, None));
            appended.inspect(|appended| self.hosted.note_produced(*appended, bytes))
        });
        appended.map(|appended| appended.next).map_err(|error| match error {
            WriteError::Refused(error, message) => Ended::Failed(message.unwrap_or_else(|| error.to_string())),
            WriteError::Fault(fault) => Ended::Failed(self.node.disk_failed(&fault).to_string()),
        })
    }
}
