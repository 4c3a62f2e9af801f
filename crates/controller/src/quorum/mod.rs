//! The Raft quorum that commits decisions: openraft on sled. It decides nothing itself, and openraft's types stay in.
//!
//! ```text
//! __cluster_metadata/
//!   charter                         who founded the quorum, and its id       `founding`
//!   log/, log.witness               the vote and the entries                 `store`
//!   checkpoint, <offset>.snapshot   the image that purged entries built      `snapshots`
//! ```

mod backup;
mod chronicle;
mod founding;
mod handover;
mod inbound;
mod log;
mod machine;
mod membership;
mod messages;
mod peers;
mod recovery;
mod remains;
mod snapshots;
mod status;
mod store;
#[cfg(test)]
mod tests;
mod types;
mod upkeep;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use highwater_common::config::Voter;
use highwater_common::disk::Disk;
use highwater_common::events::Timeline;
use highwater_common::metadata::{FEATURE_LEVEL, Image, METADATA_TOPIC};
use highwater_common::{AdminAddress, ClusterId, MetadataOffset, QuorumId};
use highwater_net::protocol::{Affiliation, FetchSnapshot, Fetched};
use openraft::ReadPolicy;
use openraft::errors::{ClientWriteError, RaftError};
use parking_lot::Mutex;

pub use self::backup::Backup;
use self::founding::Standing;
use self::log::Log;
use self::machine::Machine;
pub use self::membership::Obstacle;
use self::messages::Sender;
use self::peers::Peers;
pub use self::recovery::Recovery;
pub use self::remains::{LoggedChange, LoggedEntry, Remains, Seat};
pub use self::status::{LocalStatus, Role};
pub use self::types::{Decision, VoterId};
use crate::metrics::Metrics;

type Raft = openraft::Raft<types::Types, Arc<Machine>>;

/// openraft also makes this the timeout of a heartbeat.
const HEARTBEAT: Duration = Duration::from_millis(150);
const MIN_ELECTION_TIMEOUT: Duration = Duration::from_millis(400);
/// openraft also makes this the leader's lease, and a follower's election timeout starts only when the lease ends. So
/// an election starts 950 to 1100 ms after the last heartbeat.
const MAX_ELECTION_TIMEOUT: Duration = Duration::from_millis(550);
/// openraft's leader never steps down by itself. Ours stops acting when a successor could be standing.
const CONTACT_TIMEOUT: Duration = MAX_ELECTION_TIMEOUT.saturating_add(MIN_ELECTION_TIMEOUT);
/// Between attempts that openraft turns down because the lease has lapsed.
const LEASE_RETRY_PAUSE: Duration = Duration::from_millis(10);

/// Where a controller keeps its files, given its `metadata.log.dir`.
pub fn metadata_folder(metadata_dir: &Path) -> PathBuf {
    metadata_dir.join(METADATA_TOPIC)
}

pub struct Options {
    pub disk: Arc<dyn Disk>,
    pub folder: PathBuf,
    pub cluster: ClusterId,
    pub me: VoterId,
    pub admin: Option<AdminAddress>,
    /// `controller.quorum.voters`.
    pub listed: Vec<Voter>,
    pub snapshot_after_bytes: u64,
    pub timeline: Arc<dyn Timeline>,
}

/// This controller no longer leads, with a majority, in the term in question. What it proposed may yet commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Deposed;

pub struct Quorum {
    pub metrics: Arc<Metrics>,
    disk: Arc<dyn Disk>,
    folder: PathBuf,
    cluster: ClusterId,
    snapshot_after_bytes: u64,
    log: Log,
    machine: Arc<Machine>,
    peers: Arc<Peers>,
    standing: Mutex<Standing>,
    /// What the active controller has asked this blank one to become.
    invitation: Mutex<Option<Standing>>,
    /// Set once the quorum is founded and the log replayed.
    raft: OnceLock<Raft>,
    /// Why it takes no part in a quorum, if it does not.
    waiting: Mutex<Option<String>>,
    /// Held while the voters change.
    changing: tokio::sync::Mutex<()>,
    /// The last term whose leader gave the leadership away.
    resigned: Mutex<Option<u64>>,
    heard: Mutex<Option<status::Heard>>,
    incoming: Mutex<Option<inbound::Incoming>>,
}

impl Quorum {
    /// Reads the folder, creating it if need be. It blocks.
    pub fn open(options: Options) -> io::Result<Self> {
        let Options { disk, folder, cluster, me, admin, listed, snapshot_after_bytes, timeline } = options;
        let in_folder = |error: io::Error| io::Error::other(format!("cannot use {}: {error}", folder.display()));
        recovery::finish(&*disk, &folder).map_err(in_folder)?;
        disk.create_folder(&folder).map_err(in_folder)?;
        let standing = Standing::read(&*disk, &folder, me)?;
        let log = Log::open(&*disk, &folder)?;
        let metrics = Arc::<Metrics>::default();
        let machine = Machine::open(disk.clone(), &folder, timeline.clone(), metrics.clone())?;

        let (state, snapshot) = (log.state(), machine.snapshots.current().and_then(|file| file.checkpoint.last));
        let missing = match standing {
            Standing::Founded(_) if log.last().is_none() => Some("log"),
            Standing::Founded(_) | Standing::Invited { .. } => (state.purged > snapshot).then_some("snapshot"),
            _ => (state.vote.is_some() || snapshot.is_some()).then_some("charter"),
        };
        if let Some(part) = missing {
            return Err(in_folder(damaged(format!("its {part} is missing"))));
        }
        Ok(Self {
            metrics,
            disk,
            folder,
            cluster,
            snapshot_after_bytes,
            log,
            machine,
            peers: Arc::new(Peers::new(Sender { voter: me, admin, feature_level: FEATURE_LEVEL }, listed, timeline)),
            standing: Mutex::new(standing),
            raft: OnceLock::new(),
            waiting: Mutex::new(Some("it is starting".into())),
            invitation: Mutex::default(),
            changing: tokio::sync::Mutex::default(),
            resigned: Mutex::default(),
            heard: Mutex::default(),
            incoming: Mutex::default(),
        })
    }

    pub async fn close(&self) {
        self.peers.leadership.send_replace(None);
        if let Some(raft) = self.raft.get() {
            // It fails only if it has stopped already.
            let _ = raft.shutdown().await;
        }
        *self.heard.lock() = None;
        self.log.close().await;
    }

    pub fn affiliation(&self) -> Affiliation {
        Affiliation { cluster: self.cluster, quorum: self.standing.lock().quorum() }
    }

    /// The quorums that forced recoveries have replaced with this one.
    pub fn predecessors(&self) -> Vec<QuorumId> {
        self.standing.lock().charter().map(|charter| charter.predecessors.clone()).unwrap_or_default()
    }

    pub fn voter_count(&self) -> usize {
        self.raft.get().map_or(0, |raft| raft.voter_ids().count())
    }

    /// Reads the committed image. It may block while a large commit is applied.
    pub fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        self.machine.with_image(read)
    }

    /// The committed users and ACLs. It never waits for long.
    pub fn access(&self) -> impl std::ops::Deref<Target = highwater_common::metadata::Access> {
        self.machine.access.read()
    }

    /// The committed image's offset.
    pub fn applied(&self) -> MetadataOffset {
        *self.machine.offset.borrow()
    }

    pub async fn applied_beyond(&self, offset: MetadataOffset) {
        let _ = self.machine.offset.subscribe().wait_for(|applied| *applied > offset).await;
    }

    /// Waits until this controller leads with a majority, and the committed image holds all that any earlier proposal
    /// will ever do. Gives the term.
    pub async fn elected(&self) -> u64 {
        let mut leadership = self.peers.leadership.subscribe();
        loop {
            let term = leadership.wait_for(Option::is_some).await.ok().and_then(|term| *term);
            let term = term.expect("the sender is ours, and it holds a term");
            // Committing an entry of its own settles those before it, also ones given up on in this same term.
            if self.in_term(term, |raft| written(raft.write_blank())).await.is_ok() {
                return term;
            }
            tokio::time::sleep(LEASE_RETRY_PAUSE).await;
        }
    }

    /// Returns once this controller no longer leads in `term` with a majority.
    pub async fn deposed(&self, term: u64) -> Deposed {
        let _ = self.peers.leadership.subscribe().wait_for(|current| *current != Some(term)).await;
        Deposed
    }

    /// Commits and applies a decision in the term that it was made in.
    pub async fn propose(&self, decision: Decision) -> Result<MetadataOffset, Deposed> {
        let _timer = self.metrics.commit.start_timer();
        self.in_term(decision.term(), |raft| written(raft.client_write(decision.clone()))).await
    }

    /// Has a majority confirm, without a write, that no later leader has committed anything.
    pub async fn confirm(&self, term: u64) -> Result<MetadataOffset, Deposed> {
        self.in_term(term, |raft| async {
            let read = raft.ensure_linearizable(ReadPolicy::ReadIndex).await;
            Ok(read.ok().map(|read| (*read.log_id()).into()))
        })
        .await?;
        Ok(self.applied())
    }

    /// Repeats `attempt` while it gives `None`, which means that it did nothing. It must end in `term`.
    async fn in_term<'a, F>(&'a self, term: u64, attempt: impl Fn(&'a Raft) -> F) -> Result<MetadataOffset, Deposed>
    where
        F: Future<Output = Result<Option<types::Position>, Deposed>>,
    {
        let raft = self.raft.get().ok_or(Deposed)?;
        let attempts = async {
            loop {
                match attempt(raft).await? {
                    Some(position) if position.term == term => return Ok(MetadataOffset(position.index)),
                    Some(_) => return Err(Deposed),
                    None => tokio::time::sleep(LEASE_RETRY_PAUSE).await,
                }
            }
        };
        tokio::select! {
            biased;
            deposed = self.deposed(term) => Err(deposed),
            outcome = attempts => outcome,
        }
    }

    /// The first commits that follow `after`, or the snapshot to take if they are purged. It blocks.
    pub fn fetch(&self, after: MetadataOffset) -> io::Result<Fetched> {
        let applied = self.applied();
        if after >= applied {
            return Ok(Fetched::Commits { commits: Vec::new(), through: after, voters: self.voters() });
        }
        let entries = self.log.read(after.0 + 1..=applied.0);
        if entries.first().is_none_or(|first| first.position.index != after.0 + 1) {
            let file = self.machine.snapshots.current().expect("only what a snapshot holds is purged");
            return Ok(Fetched::Snapshot { offset: file.checkpoint.offset(), size: file.size });
        }
        let commits = entries.iter().filter_map(|entry| entry.commit().transpose()).collect::<io::Result<_>>()?;
        Ok(Fetched::Commits { commits, through: MetadataOffset(after.0 + entries.len() as u64), voters: self.voters() })
    }

    /// It blocks.
    pub fn fetch_snapshot(&self, fetch: FetchSnapshot) -> io::Result<Option<Bytes>> {
        let file = self.machine.snapshots.current().filter(|file| file.checkpoint.offset() == fetch.offset);
        file.map(|file| file.chunk(fetch.position)).transpose()
    }
}

type Written = Result<openraft::raft::ClientWriteResponse<types::Types>, WriteError>;
type WriteError = RaftError<types::Types, ClientWriteError<types::Types>>;

async fn written(write: impl Future<Output = Written>) -> Result<Option<types::Position>, Deposed> {
    match write.await {
        Ok(response) => Ok(Some(response.log_id.into())),
        // This one refusal comes before anything is logged.
        Err(RaftError::APIError(ClientWriteError::ForwardToLeader(forward)))
            if forward.reason == openraft::errors::ForwardReason::LeaseExpired =>
        {
            Ok(None)
        }
        Err(_) => Err(Deposed),
    }
}

/// Runs `work` off the runtime's thread, which heartbeats share.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> io::Result<T> + Send + 'static) -> io::Result<T> {
    tokio::task::spawn_blocking(work).await?
}

fn damaged(what: String) -> io::Error {
    io::Error::other(format!(
        "it is damaged: {what}. A controller that has lost what it acknowledged must not vote; the others carry on \
         while they are a majority"
    ))
}
