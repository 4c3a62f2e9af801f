//! Sends to the other controllers, as openraft's network, and remembers what it learns of them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use highwater_common::config::Voter;
use highwater_common::events::{Severity, Timeline};
use highwater_common::{Address, AdminAddress, NodeId, QuorumId, Timestamp, codec};
use highwater_net::Connection;
use highwater_net::protocol::{Affiliation, Declined, PeerMessage};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse,
    VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::chronicle::event;
use super::machine::SnapshotData;
use super::messages::{Append, Candidacy, Message, RaftAnswer, RaftReply, RaftRequest, Report, Sender, SnapshotChunk};
use super::snapshots::SnapshotFile;
use super::types::{Position, Types, Vote, VoterId};
use super::{CONTACT_TIMEOUT, blocking};

/// Short and flat, so that a controller that returns is caught up at once. A refused dial costs next to nothing.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

pub(super) struct Peers {
    pub me: Sender,
    /// `controller.quorum.voters`.
    pub listed: Vec<Voter>,
    /// The term in which this controller leads and is in contact with a majority.
    pub leadership: watch::Sender<Option<u64>>,
    /// Whether a voter has said that this one was removed, and no leader has spoken to it since.
    pub told_removed: AtomicBool,
    /// The quorum that a forced recovery has put in the place of this one.
    pub successor: OnceLock<QuorumId>,
    known: Mutex<BTreeMap<VoterId, Known>>,
    pub timeline: Arc<dyn Timeline>,
}

#[derive(Clone, Default)]
pub(super) struct Known {
    pub admin: Option<AdminAddress>,
    pub last_contact: Option<Timestamp>,
    pub last_caught_up: Option<Timestamp>,
    pub feature_level: Option<u16>,
    pub heard_at: Option<Instant>,
    /// Whether its being out of reach has been logged.
    lost: bool,
}

impl Known {
    pub fn is_live(&self) -> bool {
        !self.lost && self.heard_at.is_some_and(|at| at.elapsed() < CONTACT_TIMEOUT)
    }
}

impl Peers {
    pub fn new(me: Sender, listed: Vec<Voter>, timeline: Arc<dyn Timeline>) -> Self {
        let (leadership, told_removed, successor, known) = Default::default();
        Self { me, listed, leadership, told_removed, successor, known, timeline }
    }

    /// The configuration wins over the log, so that hosts can be renamed while the quorum is down.
    pub fn address(&self, node: NodeId, logged: Option<&Address>) -> Option<Address> {
        self.listed.iter().find(|voter| voter.id == node).map(|voter| &voter.address).or(logged).cloned()
    }

    pub fn known(&self, voter: VoterId) -> Known {
        self.known.lock().get(&voter).cloned().unwrap_or_default()
    }

    pub fn heard_from(&self, sender: Sender) {
        let mut all = self.known.lock();
        let known = all.entry(sender.voter).or_default();
        (known.admin, known.last_contact) = (sender.admin, Some(Timestamp::now()));
        (known.feature_level, known.heard_at) = (Some(sender.feature_level), Some(Instant::now()));
        if std::mem::take(&mut known.lost) {
            let what = format!("controller {} hears from controller {} again", self.me.voter.node, sender.voter.node);
            self.timeline.record(event(Severity::Info, sender.voter.node, what, None));
        }
    }

    fn lost(&self, voter: VoterId, why: &str) {
        // Peers that have never answered are usually just starting.
        let mut all = self.known.lock();
        if let Some(known) = all.get_mut(&voter).filter(|known| !known.lost) {
            known.lost = true;
            let what = format!("controller {} lost contact with controller {}", self.me.voter.node, voter.node);
            self.timeline.record(event(Severity::Warning, voter.node, what, Some(why.into())));
        }
    }
}

/// A connection to one controller, dialled again when it has failed.
pub(super) struct Line {
    address: Option<Address>,
    greeting: Affiliation,
    connection: Option<Connection>,
    /// Whether a reply has come over this connection.
    has_replied: bool,
    /// The quorum that has replaced the greeting's, if the other end has named one.
    successor: Option<QuorumId>,
}

impl Line {
    pub fn new(address: Option<Address>, greeting: Affiliation) -> Self {
        Self { address, greeting, connection: None, has_replied: false, successor: None }
    }

    /// Sends `message` only over a connection that has worked both ways. Otherwise a leader that hears nothing would
    /// redial with heartbeats for ever, and keep its followers from electing another.
    async fn ask_when_heard<T: DeserializeOwned>(&mut self, message: &Message) -> Result<T, String> {
        if !(self.has_replied && self.connection.as_ref().is_some_and(|it| it.is_usable_as(&self.greeting))) {
            self.ask::<Report>(&Message::Inquire).await?;
        }
        self.ask(message).await
    }

    /// The error is for people.
    pub async fn ask<T: DeserializeOwned>(&mut self, message: &Message) -> Result<T, String> {
        let address = self.address.as_ref().ok_or("controller.quorum.voters does not list it")?;
        self.connection.take_if(|connection| !connection.is_usable_as(&self.greeting));
        self.has_replied &= self.connection.is_some();
        let connection = self.connection.get_or_insert_with(|| Connection::open(address.clone(), self.greeting));
        let why = match connection.call(PeerMessage(codec::encode(message).into())).await {
            Ok(Ok(reply)) => {
                self.has_replied = true;
                return codec::decode(&reply).map_err(|error| format!("its reply is malformed: {error}"));
            }
            Ok(Err(Declined::Foreign(theirs))) => self.greeting.conflict(&theirs).unwrap_or_default(),
            Ok(Err(Declined::Superseded(quorum))) => {
                self.successor = Some(quorum);
                format!("it has been recovered by force, as quorum {quorum}")
            }
            Ok(Err(Declined::NotActive { why, .. })) => why.escape_debug().to_string(),
            Ok(Err(Declined::Refused(refusal))) => refusal.message.escape_debug().to_string(),
            Err(error) => error.to_string(),
        };
        Err(format!("at {address}, {why}"))
    }
}

/// openraft takes a client each for replication, heartbeats and snapshots, so none waits behind another.
pub(super) struct Network {
    pub peers: Arc<Peers>,
    pub greeting: Affiliation,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Peer;

    async fn new_client(&mut self, voter: VoterId, logged: &Option<Address>) -> Peer {
        let line = Line::new(self.peers.address(voter.node, logged.as_ref()), self.greeting);
        Peer { peers: self.peers.clone(), voter, line }
    }
}

pub(super) struct Peer {
    peers: Arc<Peers>,
    voter: VoterId,
    line: Line,
}

impl Peer {
    /// It has no timeout of its own: the connection notices silence, and a slow disk is worth waiting for.
    async fn ask(&mut self, request: RaftRequest) -> Result<RaftReply, Unreachable<Types>> {
        let message = Message::Raft { from: self.peers.me.clone(), to: self.voter, request: Box::new(request) };
        match self.line.ask_when_heard(&message).await {
            Ok(RaftAnswer { from, reply }) => {
                self.peers.heard_from(from);
                Ok(reply)
            }
            Err(why) => {
                if let Some(quorum) = self.line.successor {
                    self.peers.successor.get_or_init(|| quorum);
                }
                self.peers.lost(self.voter, &why);
                Err(Unreachable::from_string(why))
            }
        }
    }

    async fn canvass(
        &mut self,
        kind: fn(Candidacy) -> RaftRequest,
        rpc: VoteRequest<Types>,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let last = rpc.last_log_id.map(Into::into);
        match self.ask(kind(Candidacy { vote: rpc.vote.into(), last, invited: rpc.leadership_transfer })).await? {
            RaftReply::Ballot { vote, last, granted } => {
                Ok(VoteResponse { vote: vote.into(), vote_granted: granted, last_log_id: last.map(Into::into) })
            }
            RaftReply::Removed => {
                self.peers.told_removed.store(true, Ordering::Relaxed);
                Err(Unreachable::from_string("this controller is no longer a voter").into())
            }
            other => Err(unfitting(other).into()),
        }
    }

    async fn send_snapshot(&mut self, vote: Vote, file: SnapshotFile) -> Result<Vote, Unreachable<Types>> {
        let mut position = 0;
        loop {
            let reader = file.clone();
            let bytes = blocking(move || reader.chunk(position)).await.map_err(|error| Unreachable::new(&error))?;
            let next = position + bytes.len() as u64;
            let chunk = SnapshotChunk { vote, checkpoint: file.checkpoint.clone(), size: file.size, position, bytes };
            match self.ask(RaftRequest::Snapshot(chunk)).await? {
                RaftReply::ChunkTaken if next < file.size => position = next,
                RaftReply::SnapshotTaken(vote) => return Ok(vote),
                other => return Err(unfitting(other)),
            }
        }
    }
}

fn unfitting(reply: RaftReply) -> Unreachable<Types> {
    Unreachable::from_string(format!("the reply {reply:?} does not fit the request"))
}

impl RaftNetworkV2<Types> for Peer {
    type SnapshotData = SnapshotData;

    async fn append_entries(
        &mut self,
        rpc: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let reaches = rpc.entries.last().map(|entry| entry.log_id).or(rpc.prev_log_id);
        let append = Append {
            vote: rpc.vote.into(),
            previous: rpc.prev_log_id.map(Position::from),
            entries: rpc.entries.into_iter().map(Into::into).collect(),
            committed: rpc.leader_commit.map(Position::from),
            has_majority: self.peers.leadership.borrow().is_some(),
        };
        match self.ask(RaftRequest::Append(append)).await? {
            RaftReply::Appended => {
                if let Some(known) = self.peers.known.lock().get_mut(&self.voter)
                    && reaches >= rpc.leader_commit
                {
                    known.last_caught_up = known.last_contact;
                }
                Ok(AppendEntriesResponse::Success)
            }
            RaftReply::AppendedThrough(last) => Ok(AppendEntriesResponse::PartialSuccess(last.map(Into::into))),
            RaftReply::Conflict if rpc.prev_log_id.is_some() => Ok(AppendEntriesResponse::Conflict),
            RaftReply::Outvoted(vote) => Ok(AppendEntriesResponse::HigherVote(vote.into())),
            other => Err(unfitting(other).into()),
        }
    }

    async fn vote(&mut self, rpc: VoteRequest<Types>, _: RPCOption) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(RaftRequest::Vote, rpc).await
    }

    /// The default grants without asking, which lets a controller that returns depose the leader.
    async fn pre_vote(
        &mut self,
        rpc: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        self.canvass(RaftRequest::PreVote, rpc).await
    }

    async fn full_snapshot(
        &mut self,
        vote: VoteOf<Types>,
        snapshot: SnapshotOf<Types, SnapshotData>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let SnapshotData::Stored(file) = snapshot.snapshot else { unreachable!("the machine offers what it stores") };
        tokio::select! {
            closed = cancel => Err(closed.into()),
            taken = self.send_snapshot(vote.into(), file) => Ok(SnapshotResponse::new(taken?.into())),
        }
    }

    async fn transfer_leader(
        &mut self,
        rpc: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Result<TransferLeaderResponse<Types>, RPCError<Types>> {
        let (vote, last) = ((*rpc.from_leader()).into(), rpc.last_log_id().map(|last| (*last).into()));
        match self.ask(RaftRequest::Handover { vote, to: *rpc.to_node_id(), last }).await? {
            RaftReply::Handover { accepted: true } => Ok(Ok(())),
            other => Err(unfitting(other).into()),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(RETRY_PAUSE)))
    }
}
