//! Gives the leadership to another voter, so that nobody waits out an election timeout.

use std::time::{Duration, Instant};

use openraft::async_runtime::WatchReceiver;

use super::Quorum;

/// Taking over is three syncs in a row, and this allows for slow disks. A successor that is silent is given up sooner.
const HANDOVER_TIMEOUT: Duration = Duration::from_secs(3);
const POLL_INTERVAL: Duration = Duration::from_millis(1);

impl Quorum {
    /// Returns once another voter leads, or that is not to be had. It does nothing unless this one leads a majority.
    pub async fn hand_over(&self) {
        let (Some(term), Some(raft)) = (*self.peers.leadership.borrow(), self.raft.get()) else { return };
        let metrics = raft.metrics().borrow_watched().clone();
        let others = metrics.membership_config.voter_ids().filter(|voter| *voter != metrics.id);
        let successor = others.filter(|voter| self.peers.known(*voter).is_live()).max_by_key(|voter| {
            (metrics.replication.as_ref().and_then(|all| *all.get(voter)?), self.peers.known(*voter).heard_at)
        });
        let Some(successor) = successor else { return };
        *self.resigned.lock() = Some(term);
        let started = Instant::now();
        let handed_over = tokio::time::timeout(HANDOVER_TIMEOUT, async {
            raft.trigger().transfer_leader(successor).await.ok()?;
            // The successor may need this controller's vote, and then its word on the first entry.
            while self.peers.known(successor).is_live() {
                let has_taken_over = self.log.state().committed.is_some_and(|committed| committed.term > term);
                if let Some(heard) = self.heard_within(started.elapsed()).filter(|_| has_taken_over) {
                    return Some(heard.leader.node);
                }
                tokio::time::sleep(POLL_INTERVAL).await;
            }
            None
        });
        match handed_over.await {
            Ok(Some(leader)) => tracing::info!("handed the leadership over to controller {leader}"),
            _ => tracing::info!("controller {} did not take over the leadership, so the voters elect", successor.node),
        }
    }

    /// Whether the leader of `term` gave the leadership away, rather than lose it.
    pub fn has_resigned(&self, term: u64) -> bool {
        *self.resigned.lock() == Some(term)
    }
}
