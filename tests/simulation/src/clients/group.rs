//! A group without members that commits ever greater offsets, and reads each back.

use super::{Route, Work};
use crate::env::{Env, Pending, offsets_partition};
use crate::message::{Actor, Call, Message};
use crate::reached::Path;

#[derive(Default)]
pub struct Committer {
    route: Route,
    pending: Option<Pending>,
    /// Whether a commit was acknowledged since the last read.
    has_committed: bool,
}

impl Work for Committer {
    fn act(&mut self, env: &mut Env, me: Actor, may_start: bool) {
        if self.pending.take_if(|pending| pending.deadline <= env.now).is_some() {
            self.route.forget();
        }
        let coordinator = offsets_partition(env.image()).and_then(|id| self.route.leader(env, id));
        if let Some(coordinator) = coordinator.filter(|_| may_start && self.pending.is_none()) {
            // A new coordinator must often be read before a commit covers up what it has lost.
            let request = if env.one_in(2) { Message::FetchOffset } else { Message::CommitOffset(env.mint() as i64) };
            self.pending = Some(env.call(me, coordinator, request));
        }
    }

    fn receive(&mut self, env: &mut Env, call: Call, answer: Message) -> bool {
        if self.pending.take_if(|pending| pending.call == call).is_none() {
            return false;
        }
        match answer {
            Message::OffsetCommitted(turn) => {
                env.checker.reached.note(Path::OffsetCommitted);
                env.checker.commits.acknowledged(turn);
                self.has_committed = true;
            }
            Message::OffsetFetched(turn, offset) => {
                env.checker.offset_fetched(turn, offset);
                return std::mem::take(&mut self.has_committed);
            }
            _ => self.route.forget(),
        }
        false
    }
}
