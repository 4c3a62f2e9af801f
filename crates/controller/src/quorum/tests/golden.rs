//! The bytes of all that the quorum stores and sends. A change to `golden.txt` is a change of format: it needs a new
//! version, unless it only adds a line. Records and the image are pinned with the protocol, in `highwater-net`.

use highwater_common::metadata::Image;
use highwater_common::{Address, ClusterId, NodeId, QuorumId, Timestamp, codec};
use uuid::Uuid;

use super::{entry, voter};
use crate::quorum::backup::{BACKUP_FORMAT, Backup};
use crate::quorum::founding::{Charter, STANDING_FORMAT, Standing};
use crate::quorum::messages::*;
use crate::quorum::snapshots::CHECKPOINT_FORMAT;
use crate::quorum::store::{ENTRY_FORMAT, STATE_FORMAT, State, WITNESS_FORMAT, entry_key};
use crate::quorum::types::{Checkpoint, Content, Entry, Members, Position, Vote};

#[test]
fn the_formats_are_as_they_were() {
    let address: Address = "host:9093".parse().unwrap();
    let (earlier, later) = (Some(Position { term: 2, index: 4 }), Some(Position { term: 3, index: 5 }));
    let vote = Vote { term: 3, candidate: voter(1), elected: true };
    let members = Members { voters: vec![[voter(1)].into()], addresses: [(voter(1), Some(address.clone()))].into() };
    let checkpoint = Checkpoint { last: later, members_since: earlier, members: members.clone() };
    let charter = Charter {
        quorum: QuorumId(Uuid::from_u128(9)),
        voters: [(voter(1), address.clone())].into(),
        predecessors: vec![QuorumId(Uuid::from_u128(8))],
    };
    let from = Sender { voter: voter(1), admin: Some(address.into()), feature_level: 1 };
    let committed = Position { term: 3, index: 5 };
    let backup = Backup {
        cluster: ClusterId(Uuid::from_u128(6)),
        quorum: charter.quorum,
        predecessors: charter.predecessors.clone(),
        taken_at: Timestamp(5),
        image: Image::default(),
    };

    let stored = |content| ENTRY_FORMAT.seal(&Entry { position: Position { term: 3, index: 5 }, content });
    let request =
        |request| codec::encode(&Message::Raft { from: from.clone(), to: voter(2), request: Box::new(request) });
    let report = |standing| {
        codec::encode(&Report { voter: voter(1), listed: [NodeId(1), NodeId(2)].into(), standing, feature_level: 1 })
    };
    let append = Append { vote, previous: earlier, entries: vec![entry(3, 5, 1)], committed: None, has_majority: true };
    let candidacy = Candidacy { vote, last: later, invited: false };
    let chunk = SnapshotChunk { vote, checkpoint: checkpoint.clone(), size: 9, position: 4, bytes: "chunk".into() };
    let replies = [
        RaftReply::Appended,
        RaftReply::AppendedThrough(later),
        RaftReply::Conflict,
        RaftReply::Outvoted(vote),
        RaftReply::Ballot { vote, last: later, granted: false },
        RaftReply::ChunkTaken,
        RaftReply::SnapshotTaken(vote),
        RaftReply::Handover { accepted: true },
        RaftReply::Removed,
    ];
    let listing = [
        ("key", entry_key(5, 1)),
        ("Entry.Blank", stored(Content::Blank)),
        ("Entry.Decision", stored(entry(2, 5, 1).content)),
        ("Entry.Members", stored(Content::Members(members))),
        ("state", STATE_FORMAT.seal(&(8u64, State { vote: Some(vote), purged: earlier, committed: later }))),
        ("log.witness", WITNESS_FORMAT.seal(&8u64.to_be_bytes())),
        ("checkpoint", CHECKPOINT_FORMAT.seal(&checkpoint)),
        ("charter", STANDING_FORMAT.seal(&(voter(1), Standing::Founded(charter.clone())))),
        ("Inquire", codec::encode(&Message::Inquire)),
        ("Report.Blank", report(Standing::Blank)),
        ("Report.Invited", report(Standing::Invited { charter: charter.clone(), committed })),
        ("Invite", codec::encode(&Message::Invite { to: voter(2), charter: charter.clone(), committed })),
        ("Handover", request(RaftRequest::Handover { vote, to: voter(2), last: later })),
        ("backup", BACKUP_FORMAT.seal(&backup)),
        ("Report.Agreed", report(Standing::Agreed(charter))),
        ("Append", request(RaftRequest::Append(append))),
        ("PreVote", request(RaftRequest::PreVote(candidacy))),
        ("Vote", request(RaftRequest::Vote(candidacy))),
        ("Snapshot", request(RaftRequest::Snapshot(chunk))),
        ("RaftAnswer", codec::encode(&RaftAnswer { from: from.clone(), reply: RaftReply::Conflict })),
        ("RaftReply", codec::encode(&replies)),
    ];
    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<Vec<_>>().concat();
    let found = listing.map(|(name, bytes)| format!("{name} {}\n", hex(&bytes))).concat();
    assert!(found == include_str!("golden.txt"), "the bytes are now:\n{found}");
}
