//! What all actors share: the virtual clock, the seed's randomness, the network, and the checkers that watch them.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::{Duration, Instant};

use highwater_common::metadata::{Image, OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use highwater_common::{PartitionId, Timestamp};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use crate::check::{Checker, Rule};
use crate::message::{Actor, Call, Message};
use crate::plan::{Bug, Plan, TOPIC_NAME};

/// How long a leader holds a fetch for which it has nothing.
pub const LONG_POLL: Duration = ms(150);
/// How long any caller waits for an answer.
const CALL_TIMEOUT: Duration = ms(350);

/// Short enough that a follower which fetches one batch at a time outruns the producers.
const CALM_LATENCY: Duration = ms(5);

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub fn wall_at(now: Duration) -> Timestamp {
    Timestamp(1_700_000_000_000 + now.as_millis() as i64)
}

#[derive(Debug)]
pub enum Event {
    Tick,
    Message(Call, Message),
}

/// A call whose answer is awaited.
#[derive(Clone, Copy)]
pub struct Pending {
    pub call: Call,
    pub deadline: Duration,
}

/// One direction between two actors, out of order for a while.
pub struct Break {
    pub from: Actor,
    pub to: Actor,
    pub until: Duration,
    /// Whether its messages arrive once it is over, instead of never.
    pub holds: bool,
}

pub struct Env {
    pub now: Duration,
    pub rng: ChaCha8Rng,
    pub plan: Plan,
    pub bug: Option<Bug>,
    pub checker: Checker,
    pub breaks: Vec<Break>,
    /// The cores take an `Instant`, and only differences from this one reach them.
    origin: Instant,
    queue: BTreeMap<(Duration, u64), (Actor, Event)>,
    minted: u64,
}

impl Env {
    pub fn new(seed: u64, bug: Option<Bug>, waived: &'static [Rule]) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let plan = Plan::draw(&mut rng).exposing(bug);
        let checker = Checker::new(plan, waived);
        let (breaks, queue) = Default::default();
        Self { now: Duration::ZERO, rng, plan, bug, checker, breaks, origin: Instant::now(), queue, minted: 0 }
    }

    pub fn instant(&self) -> Instant {
        self.origin + self.now
    }

    pub fn wall(&self) -> Timestamp {
        wall_at(self.now)
    }

    pub fn is_calm(&self) -> bool {
        self.now >= self.plan.calm_at
    }

    /// The metadata that has committed.
    pub fn image(&self) -> &Image {
        self.checker.image()
    }

    /// A partition of the topic that has the clients' name now.
    pub fn partition_id(&self, index: i32) -> Option<PartitionId> {
        self.image().topic_named(TOPIC_NAME).map(|topic| PartitionId { topic: topic.id, index })
    }

    /// A number that is greater than any before it.
    pub fn mint(&mut self) -> u64 {
        self.minted += 1;
        self.minted
    }

    pub fn one_in(&mut self, cases: u32) -> bool {
        self.rng.random_ratio(1, cases)
    }

    /// A moment that lies `range` ahead.
    pub fn later(&mut self, range: Range<Duration>) -> Duration {
        let micros = range.start.as_micros() as u32..range.end.as_micros() as u32;
        self.now + Duration::from_micros(self.rng.random_range(micros).into())
    }

    pub fn schedule(&mut self, at: Duration, to: Actor, event: Event) {
        let order = self.mint();
        self.queue.insert((at, order), (to, event));
    }

    pub fn tick_within(&mut self, actor: Actor, range: Range<Duration>) {
        let at = self.later(range);
        self.schedule(at, actor, Event::Tick);
    }

    /// Moves the clock to the next event.
    pub fn next(&mut self) -> (Actor, Event) {
        let ((at, _), event) = self.queue.pop_first().expect("every actor has a tick to come");
        self.now = at;
        event
    }

    pub fn call(&mut self, caller: Actor, to: Actor, message: Message) -> Pending {
        let call = Call { caller, id: self.mint() };
        self.send(caller, to, call, message);
        Pending { call, deadline: self.now + CALL_TIMEOUT }
    }

    pub fn answer(&mut self, from: Actor, call: Call, message: Message) {
        self.send(from, call.caller, call, message);
    }

    fn send(&mut self, from: Actor, to: Actor, call: Call, message: Message) {
        let latency = if self.is_calm() { CALM_LATENCY } else { self.plan.latency };
        let mut at = self.later(Duration::ZERO..latency);
        if !self.is_calm() {
            match self.breaks.iter().find(|it| it.until > self.now && it.from == from && it.to == to) {
                Some(Break { holds: false, .. }) => return,
                Some(Break { until, .. }) => at += *until - self.now,
                None => {}
            }
            // What a transaction leaves behind does harm only if it meets the next, so it comes again often and soon.
            if message.is_of_a_transaction() && self.one_in(8) {
                let again = self.later(ms(0)..ms(300));
                self.schedule(again, to, Event::Message(call, message.clone()));
            }
            match self.rng.random_range(0..1000_u32).checked_div(self.plan.mishaps) {
                Some(0) => return,
                Some(1) => {
                    let again = self.later(ms(0)..ms(1_500));
                    self.schedule(again, to, Event::Message(call, message.clone()));
                }
                Some(2) => at = at.max(self.later(ms(0)..ms(800))),
                _ => {}
            }
        }
        self.schedule(at, to, Event::Message(call, message));
    }
}

/// The one partition of the offsets topic, once there is one.
pub fn offsets_partition(image: &Image) -> Option<PartitionId> {
    image.topic_named(OFFSETS_TOPIC).map(|topic| PartitionId { topic: topic.id, index: 0 })
}

pub fn transactions_partition(image: &Image) -> Option<PartitionId> {
    image.topic_named(TRANSACTIONS_TOPIC).map(|topic| PartitionId { topic: topic.id, index: 0 })
}
