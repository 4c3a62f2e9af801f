//! Answers the other controllers: checks who is speaking to whom, and hands the rest to openraft.

use std::io;
use std::sync::atomic::Ordering;
use std::time::Instant;

use bytes::Bytes;
use highwater_common::codec::{self, MAX_DECODED_BYTES};
use highwater_net::protocol::Affiliation;
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, TransferLeaderRequest, VoteRequest, VoteResponse};
use openraft::type_config::alias::SnapshotOf;

use super::founding::Standing;
use super::machine::SnapshotData;
use super::messages::{Append, Candidacy, Message, RaftAnswer, RaftReply, RaftRequest, SnapshotChunk};
use super::status::Heard;
use super::types::{Checkpoint, Position, Types, Vote};
use super::{Quorum, Raft, blocking, snapshots};

/// The part of a snapshot received so far.
pub(super) struct Incoming {
    vote: Vote,
    checkpoint: Checkpoint,
    sealed: Vec<u8>,
}

impl Quorum {
    /// The greeting does not conflict with ours. The error is for the peer's log.
    pub async fn answer_peer(&self, greeting: Affiliation, message: Bytes) -> io::Result<Bytes> {
        let me = self.peers.me.voter;
        let (from, to, request) = match codec::decode(&message).map_err(io::Error::other)? {
            Message::Raft { from, to, request } => (from, to, *request),
            Message::Inquire => return Ok(codec::encode(&self.report()).into()),
            Message::Invite { to, .. } if to != me => return Err(io::Error::other(format!("it is {me}, not {to}"))),
            Message::Invite { charter, committed, .. } => {
                *self.invitation.lock() = Some(Standing::Invited { charter, committed });
                return Ok(codec::encode(&()).into());
            }
        };
        if to != me {
            return Err(io::Error::other(format!("it is {me}, and the voter is {to}")));
        }
        let raft = self.raft.get().filter(|_| greeting == self.affiliation());
        let raft = raft.ok_or_else(|| io::Error::other("it has not joined this quorum"))?;
        if self.standing.lock().awaited().is_some_and(|awaited| predates(&request, awaited)) {
            return Err(io::Error::other("it has been invited by a later leader"));
        }
        self.peers.heard_from(from);
        let reply = match request {
            RaftRequest::PreVote(candidacy) | RaftRequest::Vote(candidacy) if self.is_removed(raft, candidacy) => {
                RaftReply::Removed
            }
            RaftRequest::Handover { vote, to, last } => {
                *self.resigned.lock() = Some(vote.term);
                let request = TransferLeaderRequest::new(vote.into(), to, last.map(Into::into));
                let outcome = raft.handle_transfer_leader(request).await.map_err(io::Error::other)?;
                RaftReply::Handover { accepted: outcome.is_ok() }
            }
            RaftRequest::Append(append) => self.append(raft, append).await?,
            RaftRequest::PreVote(candidacy) => ballot(raft.pre_vote(candidacy.into()).await.map_err(io::Error::other)?),
            RaftRequest::Vote(candidacy) => ballot(raft.vote(candidacy.into()).await.map_err(io::Error::other)?),
            RaftRequest::Snapshot(chunk) => self.take_chunk(raft, chunk).await?,
        };
        Ok(codec::encode(&RaftAnswer { from: self.peers.me.clone(), reply }).into())
    }

    /// A candidate with a longer log may have been added by an entry that this controller lacks.
    fn is_removed(&self, raft: &Raft, Candidacy { vote, last, .. }: Candidacy) -> bool {
        let metrics = raft.metrics();
        let metrics = metrics.borrow_watched();
        let memberships = [&metrics.membership_config, &metrics.committed_membership_config];
        last <= self.log.last()
            && memberships
                .iter()
                .all(|members| members.log_id().is_some() && members.get_node(&vote.candidate).is_none())
    }

    async fn append(&self, raft: &Raft, append: Append) -> io::Result<RaftReply> {
        let Append { vote, previous, entries, committed, has_majority } = append;
        // openraft asserts all this.
        let mut last = previous;
        let in_order = entries.iter().all(|entry| {
            let (next_index, term) = last.map_or((Some(0), 0), |last| (last.index.checked_add(1), last.term));
            last = Some(entry.position);
            Some(entry.position.index) == next_index && entry.position.term >= term
        });
        if !in_order || !vote.elected || last.is_some_and(|last| last.term > vote.term) {
            return Err(io::Error::other("the entries do not continue an elected leader's log"));
        }
        if self.log.state().vote.is_none_or(|own| own.term <= vote.term) {
            self.peers.told_removed.store(false, Ordering::Relaxed);
            let mut heard = self.heard.lock();
            let committed = committed.map(|committed| committed.index);
            let to_apply = heard.and_then(|earlier| earlier.committed).or(committed);
            *heard = Some(Heard { leader: vote.candidate, at: Instant::now(), has_majority, committed, to_apply });
        }
        let request = AppendEntriesRequest {
            vote: vote.into(),
            prev_log_id: previous.map(Into::into),
            entries: entries.into_iter().map(Into::into).collect(),
            leader_commit: committed.map(Into::into),
        };
        Ok(match raft.append_entries(request).await.map_err(io::Error::other)? {
            AppendEntriesResponse::Success => RaftReply::Appended,
            AppendEntriesResponse::PartialSuccess(last) => RaftReply::AppendedThrough(last.map(Into::into)),
            AppendEntriesResponse::Conflict => RaftReply::Conflict,
            AppendEntriesResponse::HigherVote(vote) => RaftReply::Outvoted(vote.into()),
        })
    }

    async fn take_chunk(&self, raft: &Raft, chunk: SnapshotChunk) -> io::Result<RaftReply> {
        let SnapshotChunk { vote, checkpoint, size, position, bytes } = chunk;
        if let Some(own) = self.log.state().vote.filter(|own| own.term > vote.term) {
            return Ok(RaftReply::SnapshotTaken(own));
        }
        if size > MAX_DECODED_BYTES as u64 || !vote.elected || checkpoint.last.is_none_or(|last| last.term > vote.term)
        {
            return Err(io::Error::other(format!("the snapshot is not a leader's, or over {MAX_DECODED_BYTES} bytes")));
        }
        let sealed = {
            let mut slot = self.incoming.lock();
            let fits = |so_far: &mut Incoming| {
                (so_far.vote, &so_far.checkpoint, so_far.sealed.len() as u64) == (vote, &checkpoint, position)
            };
            let mut sealed = match slot.take_if(fits) {
                Some(so_far) => so_far.sealed,
                None if position == 0 => Vec::new(),
                None => return Err(io::Error::other("the chunk does not continue the snapshot being received")),
            };
            sealed.extend_from_slice(&bytes);
            if (sealed.len() as u64) < size {
                *slot = Some(Incoming { vote, checkpoint, sealed });
                return Ok(RaftReply::ChunkTaken);
            }
            *slot = None;
            sealed
        };
        let snapshot = blocking(move || {
            let image = Box::new(snapshots::unseal(&checkpoint, &sealed)?);
            Ok(SnapshotOf::<Types, _> { meta: checkpoint.into(), snapshot: SnapshotData::Received { sealed, image } })
        });
        let taken = raft.install_full_snapshot(vote.into(), snapshot.await?).await.map_err(io::Error::other)?;
        Ok(RaftReply::SnapshotTaken(taken.vote.into()))
    }
}

/// Whether the sender cannot know of the entry at `position`.
fn predates(request: &RaftRequest, position: Position) -> bool {
    match request {
        RaftRequest::PreVote(candidacy) | RaftRequest::Vote(candidacy) => candidacy.last < Some(position),
        RaftRequest::Append(Append { vote, .. })
        | RaftRequest::Snapshot(SnapshotChunk { vote, .. })
        | RaftRequest::Handover { vote, .. } => vote.term < position.term,
    }
}

impl From<Candidacy> for VoteRequest<Types> {
    fn from(Candidacy { vote, last, invited }: Candidacy) -> Self {
        Self { vote: vote.into(), last_log_id: last.map(Into::into), leadership_transfer: invited }
    }
}

fn ballot(response: VoteResponse<Types>) -> RaftReply {
    let last = response.last_log_id.map(Into::into);
    RaftReply::Ballot { vote: response.vote.into(), last, granted: response.vote_granted }
}
