//! Starts openraft and looks after it: the first election, contact with a majority, snapshots, purging, and
//! noticing that this controller is no longer wanted.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use highwater_common::QuorumId;
use highwater_common::metadata::Image;
use openraft::async_runtime::WatchReceiver;
use openraft::{Config, Instant as _, RaftMetrics, ServerState, SnapshotPolicy};
use tokio::time::{self, Instant};

use super::chronicle::Chronicle;
use super::peers::Network;
use super::types::Types;
use super::{CONTACT_TIMEOUT, HEARTBEAT, MAX_ELECTION_TIMEOUT, MIN_ELECTION_TIMEOUT, Quorum, Raft};

/// A voter's turn to stand at start. Turns keep voters that start together from splitting the vote.
const TURN: Duration = Duration::from_millis(40);
/// This share of `snapshot_after_bytes` stays in the log behind a snapshot, so that a reader that is a little behind
/// does not need the snapshot.
const KEPT_LOG_DIVISOR: u64 = 4;
const RECOUNT_WHEN_FULL: Duration = Duration::from_secs(2);

impl Quorum {
    /// Founds the quorum if need be, and runs in it. Returns only with a fault.
    pub async fn run(&self) -> io::Result<Infallible> {
        let Err(fault) = self.take_part().await;
        // openraft reports a level that is too high as a storage fault, in words of its own.
        Err(self.with_image(Image::check_feature_level).err().map_or(fault, io::Error::other))
    }

    fn may_stand(&self) -> bool {
        self.standing.lock().awaited().is_none()
    }

    async fn take_part(&self) -> io::Result<Infallible> {
        self.found().await?;
        let config = Config {
            enable_elect: self.may_stand(),
            heartbeat_interval: HEARTBEAT.as_millis() as u64,
            election_timeout_min: MIN_ELECTION_TIMEOUT.as_millis() as u64,
            election_timeout_max: MAX_ELECTION_TIMEOUT.as_millis() as u64,
            enable_pre_vote: Some(true),
            // A restored leader that lost its last entry would log another one under the same id.
            enable_leader_restore: Some(false),
            // openraft counts entries, and our limits are in bytes.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            ..Config::default()
        };
        let config = Arc::new(config.validate().expect("the constants are valid"));
        let network = Network { peers: self.peers.clone(), greeting: self.affiliation() };
        let raft = Raft::new(self.peers.me.voter, config, network, self.log.clone(), self.machine.clone()).await;
        let raft = raft.map_err(io::Error::other)?;
        let raft = self.raft.get_or_init(|| raft);
        // Standing fails only once openraft has stopped, and the watch knows why.
        let stand_early = async { Ok(self.stand_early(raft).await) };
        let (_, never) = tokio::try_join!(stand_early, self.watch(raft))?;
        match never {}
    }

    /// Stands without waiting out an election timeout. The pre-vote keeps that harmless where there is a leader.
    async fn stand_early(&self, raft: &Raft) -> io::Result<()> {
        let vote = self.log.state().vote;
        let started = Instant::now();
        let voters = raft.with_raft_state(|state| state.membership_state.effective().voter_ids().collect::<Vec<_>>());
        let voters = voters.await.map_err(io::Error::other)?;
        for (turn, voter) in voters.iter().cycle().enumerate() {
            if turn > 0 {
                time::sleep(TURN).await;
            }
            if self.log.state().vote != vote || self.heard.lock().is_some() || started.elapsed() > MIN_ELECTION_TIMEOUT
            {
                break;
            }
            if *voter == self.peers.me.voter && self.may_stand() {
                raft.trigger().elect(true).await.map_err(io::Error::other)?;
            }
        }
        Ok(())
    }

    async fn watch(&self, raft: &Raft) -> io::Result<Infallible> {
        let mut metrics = raft.metrics();
        let (mut purged_for, mut next_ask) = (None, Instant::now());
        let mut chronicle = Chronicle::default();
        loop {
            if let Some(successor) = self.peers.successor.get() {
                return self.retire(raft, *successor).await;
            }
            let (leadership, has_no_peer, is_member, snapshot) = {
                let metrics = metrics.borrow_and_update();
                metrics.running_state.clone().map_err(io::Error::other)?;
                // The first report is empty.
                let members = &metrics.membership_config;
                let is_member = members.log_id().is_none() || members.get_node(&metrics.id).is_some();
                (leadership(&metrics), members.nodes().count() == 1, is_member, metrics.snapshot.map(|last| last.index))
            };
            self.peers.leadership.send_if_modified(|current| std::mem::replace(current, leadership) != leadership);
            self.note_removal(is_member);
            self.note_leadership(&mut chronicle);
            self.settle_in().await?;
            raft.runtime_config().elect(self.may_stand());
            // A leader with no voter or learner to call has no use for openraft's clock, which wakes it 33 times a second.
            raft.runtime_config().tick(!(has_no_peer && leadership.is_some()));
            // Only a snapshot shows whether the metadata is full, or deletions have made room.
            let is_recount_due = self.machine.may_be_full() && Instant::now() >= next_ask + RECOUNT_WHEN_FULL;
            let due_after_bytes = if is_recount_due { 1 } else { self.snapshot_after_bytes.max(1) };
            if self.machine.bytes_since_snapshot() >= due_after_bytes && Instant::now() >= next_ask {
                // openraft ignores this while it is building one, yet reports again, so asking needs a pace.
                next_ask = Instant::now() + HEARTBEAT;
                raft.trigger().snapshot().await.map_err(io::Error::other)?;
            }
            if snapshot != purged_for {
                purged_for = snapshot;
                let keep_bytes = self.snapshot_after_bytes / KEPT_LOG_DIVISOR;
                if let Some(through) = snapshot.and_then(|snapshot| self.log.purge_point(snapshot, keep_bytes)) {
                    raft.trigger().purge_log(through).await.map_err(io::Error::other)?;
                }
            }
            // Contact also lapses while openraft is stuck, and reports nothing.
            if let Ok(Err(_)) = time::timeout(HEARTBEAT, metrics.changed()).await {
                return Err(io::Error::other("the Raft task ended"));
            }
        }
    }

    /// The leader stops speaking to a voter as it removes it, so that one mostly learns of it by asking for votes.
    fn note_removal(&self, is_member: bool) {
        const REMOVED: &str = "this controller was removed from the quorum, and takes no part in it. Stop it, or add it \
                               again with `highwater quorum add`";
        let is_left_out = self.peers.told_removed.load(Ordering::Relaxed) || (!is_member && self.may_stand());
        let is_removed = is_left_out && self.heard_within(CONTACT_TIMEOUT).is_none();
        let before = std::mem::replace(&mut *self.waiting.lock(), is_removed.then(|| REMOVED.into()));
        if is_removed && before.as_deref() != Some(REMOVED) {
            tracing::warn!("{REMOVED}");
        }
    }

    /// The process goes on, since a broker in it is needed by the recovered quorum.
    async fn retire(&self, raft: &Raft, successor: QuorumId) -> io::Result<Infallible> {
        let why = format!(
            "a forced recovery has replaced this controller's quorum with {successor}, so it takes no part in either. \
             Stop it, move {} away, start it, and add it with `highwater quorum add`",
            self.folder.display()
        );
        tracing::warn!("{why}");
        *self.waiting.lock() = Some(why);
        self.peers.leadership.send_replace(None);
        raft.shutdown().await.map_err(io::Error::other)?;
        std::future::pending().await
    }
}

fn is_alone(metrics: &RaftMetrics<Types>) -> bool {
    metrics.membership_config.voter_ids().eq([metrics.id])
}

fn leadership(metrics: &RaftMetrics<Types>) -> Option<u64> {
    let in_contact = metrics.last_quorum_acked.is_some_and(|acked| acked.into_inner().elapsed() < CONTACT_TIMEOUT);
    (metrics.state == ServerState::Leader && (is_alone(metrics) || in_contact)).then_some(metrics.current_term)
}
