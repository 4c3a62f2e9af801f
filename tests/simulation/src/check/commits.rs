//! Judges the committed offsets that coordinators give out.
//!
//! The network repeats and reorders commits, so their order is the one in which coordinators took them. A deposed
//! coordinator may answer from its own epoch, as in Kafka.

use std::collections::{BTreeMap, BTreeSet};

use super::{Rule, Verdict, require};
use crate::message::Turn;

const NO_OFFSET: i64 = -1;

#[derive(Default)]
pub struct Commits {
    offered: BTreeMap<Turn, i64>,
    /// The turns whose outcomes the client has seen: acknowledged, or read back.
    known: BTreeSet<Turn>,
}

impl Commits {
    pub fn offered(&mut self, turn: Turn, offset: i64) {
        self.offered.insert(turn, offset);
    }

    pub fn acknowledged(&mut self, turn: Turn) {
        self.known.insert(turn);
    }

    pub(super) fn check_fetched(&mut self, turn: Turn, offset: i64) -> Verdict {
        let floor = self.known.range(..turn).next_back().copied();
        let candidates = self.offered.range(..turn).rev().take_while(|(offered, _)| Some(**offered) >= floor);
        // Of repeats, the earliest claims the least.
        let source = candidates.filter(|(_, offered)| **offered == offset).last().map(|(turn, _)| *turn);
        self.known.extend(source);
        require(source.is_some() || (floor.is_none() && offset == NO_OFFSET), Rule::CommitIsKept, || {
            let known = floor.map(|turn| self.offered[&turn]);
            format!("the coordinator of epoch {} gives offset {offset}, after a commit of {known:?}", turn.0)
        })
    }
}
