//! The quorum's parts on their own. Whole quorums are in the crate's `tests`.

mod golden;
mod levels;
mod storage;
mod terms;

use std::io;
use std::path::Path;
use std::sync::Arc;

use highwater_common::config::Voter;
use highwater_common::disk::OsDisk;
use highwater_common::metadata::Record;
use highwater_common::{ClusterId, DirectoryId, NodeId, Timestamp, TopicId};
use uuid::Uuid;

use super::types::{Content, Decision, Entry, Position, VoterId};
use super::{Options, Quorum};

/// What openraft's own test suite needs.
impl From<u64> for VoterId {
    fn from(id: u64) -> Self {
        voter(id as i32)
    }
}

pub(super) fn voter(id: i32) -> VoterId {
    VoterId { node: NodeId(id), directory: DirectoryId(Uuid::from_u128(id as u128)) }
}

fn sole_voter(folder: &Path) -> io::Result<Quorum> {
    Quorum::open(Options {
        disk: Arc::new(OsDisk),
        folder: folder.into(),
        cluster: ClusterId::random(),
        me: voter(1),
        admin: None,
        listed: vec![Voter { id: NodeId(1), address: "127.0.0.1:0".parse().unwrap() }],
        snapshot_after_bytes: u64::MAX,
        timeline: Arc::new(highwater_common::events::Unrecorded),
    })
}

fn create_topic(name: &str) -> Record {
    let id = TopicId(Uuid::from_u128(7));
    Record::CreateTopic { id, name: name.into(), settings: Default::default(), partitions: Vec::new() }
}

fn entry(term: u64, index: u64, bytes: usize) -> Entry {
    let decision = Decision::new(term, Timestamp(5), &[create_topic(&"x".repeat(bytes))]);
    Entry { position: Position { term, index }, content: Content::Decision(decision) }
}
