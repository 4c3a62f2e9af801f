//! Both ends of a fetch: a leader's long polls, and a follower's loop.

use std::time::Duration;

use bytes::Bytes;
use highwater_broker::core::FetchPosition;
use highwater_broker::partition::{Content, Cursor, Reader, Replicated};
use highwater_common::NodeId;
use highwater_log::{ReplicateError, Wait};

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
    until: Duration,
}

#[derive(Default)]
pub struct Fetching {
    asked: Option<(Pending, NodeId, Cursor)>,
    /// The position that the leader is known to have taken.
    stated: Option<Cursor>,
}

impl Fetching {
    pub fn awaits(&self, call: Call) -> bool {
        self.asked.is_some_and(|(pending, ..)| pending.call == call)
    }
}

impl Hosted {
    pub(super) fn serve_fetch(&mut self, env: &mut Env, node: &Node, call: Call, fetch: Fetch) -> Step {
        let hides_admission = env.bug == Some(Bug::IgnoreAdmissionInFlight);
        let position = match (call.caller, fetch.stated_under) {
            (Actor::Broker(follower), Some(broker_epoch)) => {
                let eligible = !hides_admission && node.image.is_eligible(follower, broker_epoch);
                Some(FetchPosition {
                    follower,
                    broker_epoch,
                    log_end: fetch.cursor.offset,
                    eligible,
                    holding: highwater_broker::core::Holding::EVERYTHING,
                })
            }
            _ => None,
        };
        let parked = Parked { call, cursor: fetch.cursor, until: env.now + LONG_POLL };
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
            _ => Reader::Consumer,
        };
        let answer = match self.partition.read(env.instant(), reader, fetch.cursor, env.plan.fetch_bytes, true) {
            Err(error) => Message::Refused(error),
            Ok(view) => match view.content {
                Content::Diverging(end) => Message::Diverging(end),
                Content::Outrun(_) => Message::Refused(kafka_protocol::ResponseError::OffsetOutOfRange),
                Content::Nothing if env.now < fetch.until => {
                    self.parked.push(fetch);
                    return Ok(());
                }
                Content::Nothing => Message::Records { batches: Bytes::new(), high_watermark: view.high_watermark },
                Content::Records { plan, .. } => {
                    let slice = plan.resolve(Wait::Yes)?;
                    let mut batches = vec![0; slice.as_ref().map_or(0, |slice| slice.size())];
                    slice.iter().try_for_each(|slice| slice.read_into(&mut batches, Wait::Yes))?;
                    Message::Records { batches: batches.into(), high_watermark: view.high_watermark }
                }
            },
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
        let Some((leader, _)) = self.partition.replica.following() else { return };
        let cursor = self.partition.cursor_at(leader).expect("it is followed");
        // Unannounced admissions are retried only by a fetch that states its position again.
        let states = self.fetching.stated != Some(cursor) || env.bug == Some(Bug::IgnoreAdmissionInFlight);
        let stated_under = node.acting_as.filter(|_| states);
        let request = Message::Fetch(Fetch { partition: self.id(), cursor, stated_under });
        self.fetching.asked = Some((env.call(node.actor(), Actor::Broker(leader), request), leader, cursor));
    }

    pub(super) fn absorb(&mut self, env: &mut Env, node: &Node, answer: Message) -> Step {
        let (_, leader, asked) = std::mem::take(&mut self.fetching).asked.expect("the answer is awaited");
        let answer = match &answer {
            Message::Records { batches, high_watermark } => {
                self.fetching.stated = Some(asked);
                Replicated::Records {
                    batches,
                    high_watermark: *high_watermark,
                    log_start: highwater_common::Offset(0),
                    removable_below: None,
                }
            }
            Message::Diverging(end) => Replicated::Diverging(*end),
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
