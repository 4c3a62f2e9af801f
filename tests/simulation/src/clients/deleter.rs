//! An operator who now and then asks for DeleteRecords, up to any committed offset.

use highwater_common::{Offset, PartitionId};
use rand::Rng;

use super::Work;
use crate::env::Env;
use crate::message::{Actor, Call, Message};

pub struct Deleter(pub PartitionId);

impl Work for Deleter {
    fn act(&mut self, env: &mut Env, me: Actor, may_start: bool) {
        let Some(leader) = env.image().partition(self.0).and_then(|it| it.leader).filter(|_| may_start) else { return };
        let end = env.checker.committed_end(self.0);
        let below = Offset(if env.one_in(4) { end.0 } else { env.rng.random_range(0..=end.0) });
        env.checker.deletion_asked(self.0, below);
        env.call(me, Actor::Broker(leader), Message::DeleteRecords { partition: self.0, below });
    }

    fn receive(&mut self, _: &mut Env, _: Call, answer: Message) -> bool {
        matches!(answer, Message::RecordsDeleted)
    }
}
