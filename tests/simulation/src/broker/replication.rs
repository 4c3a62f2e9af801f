//! Both ends of a fetch: a leader's long polls, and a follower's loop.

use std::time::Duration;

use bytes::Bytes;
use highwater_broker::core::{FetchPosition, Holding};
use highwater_broker::partition::{Content, Cursor, Isolation, Reader, Replicated, View};
use highwater_common::{NodeId, Offset};
use highwater_log::{ReplicateError, Wait};
use highwater_wire::batch;
use kafka_protocol::ResponseError;

use super::{Hosted, Node, Step};
use crate::check::Rule;
use crate::env::{Env, LONG_POLL, Pending};
use crate::message::{Actor, Call, Fetch, Message};
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

/// A fetch that waits at the leader.
pub struct Parked {
    call: Call,
    cursor: Cursor,
    isolation: Isolation,
    until: Duration,
}

#[derive(Default)]
pub struct Fetching {
    asked: Option<(Pending, NodeId, (Cursor, Holding))>,
    /// The position that the leader is known to have taken.
    stated: Option<(Cursor, Holding)>,
}

impl Fetching {
    pub fn awaits(&self, call: Call) -> bool {
        self.asked.is_some_and(|(pending, ..)| pending.call == call)
    }
}

impl Hosted {
    pub(super) fn serve_fetch(&mut self, env: &mut Env, node: &Node, call: Call, fetch: Fetch) -> Step {
        let hides_admission = env.bug == Some(Bug::IgnoreAdmissionInFlight);
        let position = match (call.caller, fetch.stated) {
            (Actor::Broker(follower), Some((broker_epoch, holding))) => {
                let eligible = !hides_admission && node.image.is_eligible(follower, broker_epoch);
                Some(FetchPosition { follower, broker_epoch, log_end: fetch.cursor.offset, eligible, holding })
            }
            _ => None,
        };
        let parked = Parked { call, cursor: fetch.cursor, isolation: fetch.isolation, until: env.now + LONG_POLL };
        self.answer_or_park(env, node, parked, position)?;
        let has_all = self.parked.last().is_some_and(|parked| parked.call == call);
        if let Some(position) = position.filter(|_| hides_admission && has_all) {
            self.admit_unannounced(env, node, position);
        }
        Ok(())
    }

    pub(super) fn wake_fetches(&mut self, env: &mut Env, node: &Node) -> Step {
        std::mem::take(&mut self.parked).into_iter().try_for_each(|parked| self.answer_or_park(env, node, parked, None))
    }

    fn answer_or_park(&mut self, env: &mut Env, node: &Node, fetch: Parked, position: Option<FetchPosition>) -> Step {
        let reader = match fetch.call.caller {
            Actor::Broker(_) => Reader::Follower(position),
            _ if env.bug == Some(Bug::ReadPastStableOffset) => Reader::Consumer(Isolation::Uncommitted),
            _ => Reader::Consumer(fetch.isolation),
        };
        let answer = match self.partition.read(env.instant(), reader, fetch.cursor, env.plan.fetch_bytes, true) {
            // A consumer would ask ListOffsets for the start.
            Err(ResponseError::OffsetOutOfRange) if fetch.cursor.offset < self.partition.log.start() => {
                Message::Outrun { log_start: self.partition.log.start(), epoch: None }
            }
            Err(error) => Message::Refused(error),
            Ok(View { log_start, high_watermark, removable_below, settled_below, content, .. }) => {
                let records =
                    |batches| Message::Records { batches, high_watermark, log_start, removable_below, settled_below };
                match content {
                    Content::Diverging(end) => Message::Diverging(end),
                    Content::Outrun(epoch) => Message::Outrun { log_start, epoch },
                    Content::Nothing if env.now < fetch.until => {
                        self.parked.push(fetch);
                        return Ok(());
                    }
                    Content::Nothing => records(Bytes::new()),
                    Content::Records { plan, aborts, .. } => {
                        let slice = plan.resolve_checked(Wait::Yes, env.wall())?;
                        let mut batches = vec![0; slice.as_ref().map_or(0, |slice| slice.size())];
                        slice.iter().try_for_each(|slice| slice.read_into(&mut batches, Wait::Yes))?;
                        let listed = aborts
                            .zip(slice)
                            .map(|(aborts, it)| aborts.within(fetch.cursor.offset..it.next_offset(), Wait::Yes));
                        match fetch.isolation {
                            Isolation::Uncommitted => records(batches.into()),
                            Isolation::Committed => Message::StableRecords {
                                batches: batches.into(),
                                aborted: listed.transpose()?.unwrap_or_default(),
                            },
                        }
                    }
                }
            }
        };
        env.answer(node.actor(), fetch.call, answer);
        Ok(())
    }

    /// As when the connection to the leader ends.
    pub(super) fn drop_fetch(&mut self) {
        self.fetching = Fetching::default();
    }

    /// Asks the leader, unless an answer is awaited.
    pub(super) fn fetch(&mut self, env: &mut Env, node: &Node) {
        match self.fetching.asked {
            Some((pending, ..)) if env.now < pending.deadline => return,
            Some(_) => self.drop_fetch(),
            None => {}
        }
        let Some((leader, _)) = self.partition.replica.following().filter(|_| !self.partition.owes_sync()) else {
            return;
        };
        let cursor = self.partition.cursor_at(leader).expect("it is followed");
        let holding = self.partition.holding();
        // Unannounced admissions are retried only by a fetch that states its position again.
        let states = self.fetching.stated != Some((cursor, holding)) || env.bug == Some(Bug::IgnoreAdmissionInFlight);
        let stated = node.acting_as.filter(|_| states).map(|epoch| (epoch, holding));
        let request = Message::Fetch(Fetch { partition: self.id(), cursor, isolation: Isolation::Uncommitted, stated });
        self.fetching.asked = Some((env.call(node.actor(), Actor::Broker(leader), request), leader, (cursor, holding)));
    }

    pub(super) fn absorb(&mut self, env: &mut Env, node: &Node, answer: Message) -> Step {
        let (_, leader, (asked, holding)) = std::mem::take(&mut self.fetching).asked.expect("the answer is awaited");
        let answer = match answer {
            Message::Records { ref batches, high_watermark, log_start, removable_below, settled_below } => {
                self.fetching.stated = Some((asked, holding));
                let mut next = asked.offset;
                for header in batch::batches(batches).flatten().map(|batch| batch.header) {
                    if header.base_offset > next {
                        env.checker.reached.note(Path::GapCopied);
                        env.checker.skipped(self.id(), next..header.base_offset);
                    }
                    next = header.next_offset();
                }
                Replicated::Records { batches, high_watermark, log_start, removable_below, settled_below }
            }
            Message::Diverging(end) => Replicated::Diverging(end),
            Message::Outrun { log_start, epoch } => {
                tell!(env, "{}: broker {} starts over at {log_start}", self.partition.name(), node.id);
                env.checker.reached.note(Path::FollowerRestarted);
                env.checker.skipped(self.id(), Offset(0)..log_start);
                Replicated::Outrun { log_start, epoch }
            }
            // The next tick asks again.
            _ => return Ok(()),
        };
        match self.partition.replicate(env.wall(), leader, asked, answer) {
            Ok(()) => {}
            Err(ReplicateError::Fault(fault)) => return Err(fault.into()),
            Err(ReplicateError::Rejected(why)) => {
                env.checker.object(Rule::ReplicasAgree, format!("broker {} refuses its leader: {why}", node.id));
            }
        }
        let end = self.partition.log.end();
        if end < asked.offset {
            tell!(env, "{}: broker {} cuts its log from {} to {end}", self.partition.name(), node.id, asked.offset);
            env.checker.reached.note(Path::Truncation);
        }
        self.fetch(env, node);
        Ok(())
    }
}
