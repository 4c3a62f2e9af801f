//! What a leader knows of one follower.
//!
//! A follower that holds the whole log needs no bookkeeping until the next append, so an idle partition is never
//! visited.

use std::time::{Duration, Instant};

use highwater_common::{BrokerEpoch, NodeId, Offset};

/// How long the high watermark waits for a follower that is about to rejoin the ISR. Without the wait, a busy
/// partition's high watermark would always be one fetch ahead of it.
const JOINING_GRACE: Duration = Duration::from_millis(250);

/// A fetch whose log has been checked against the leader's epochs, and so is a prefix of the leader's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FetchPosition {
    pub follower: NodeId,
    pub broker_epoch: BrokerEpoch,
    pub log_end: Offset,
    /// Whether the metadata shows the broker unfenced under `broker_epoch`.
    pub eligible: bool,
    pub holding: Holding,
}

/// How far a replica has let go of old records, durably.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Holding {
    pub log_start: Offset,
    /// Below this, no record is left that a later one of its key below this has replaced.
    pub cleaned_to: Offset,
}

impl Holding {
    pub const EVERYTHING: Self = Self { log_start: Offset(0), cleaned_to: Offset(0) };
}

#[derive(Debug)]
pub struct Follower {
    pub id: NodeId,
    last_fetch: Option<LastFetch>,
    /// The last moment at which it held all that the leader then held. `None` while it does.
    behind_since: Option<Instant>,
    /// The leader's end at an earlier fetch, kept until it is reached. Producers that send several requests ahead keep a
    /// follower more than one fetch behind, however little time that is.
    goal: Option<(Instant, Offset)>,
    joining_until: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
struct LastFetch {
    at: Instant,
    broker_epoch: BrokerEpoch,
    log_end: Offset,
    leader_log_end: Offset,
    holding: Holding,
}

impl Follower {
    pub fn new(id: NodeId, now: Instant) -> Self {
        Self { id, last_fetch: None, behind_since: Some(now), goal: None, joining_until: None }
    }

    /// Unknown until it has fetched in this leader epoch.
    pub fn log_end(&self) -> Option<Offset> {
        self.last_fetch.map(|fetch| fetch.log_end)
    }

    pub fn broker_epoch(&self) -> Option<BrokerEpoch> {
        self.last_fetch.map(|fetch| fetch.broker_epoch)
    }

    pub fn holding(&self) -> Holding {
        self.last_fetch.map_or(Holding::EVERYTHING, |fetch| fetch.holding)
    }

    /// For how long it has lacked something that the leader holds.
    pub fn lag(&self, now: Instant) -> Duration {
        self.behind_since.map_or(Duration::ZERO, |since| now.saturating_duration_since(since))
    }

    pub fn is_behind(&self) -> bool {
        self.behind_since.is_some()
    }

    pub fn lags(&self, now: Instant, limit: Duration) -> bool {
        self.lag(now) > limit
    }

    pub fn is_joining(&self) -> bool {
        self.joining_until.is_some()
    }

    pub fn on_append(&mut self, now: Instant) {
        self.behind_since.get_or_insert(now);
    }

    pub fn on_fetch(&mut self, now: Instant, position: FetchPosition, leader_log_end: Offset, in_isr: bool) {
        let FetchPosition { broker_epoch, log_end, eligible, holding, .. } = position;
        let reached_previous = self.last_fetch.filter(|previous| log_end >= previous.leader_log_end);
        let reached_goal = self.goal.take_if(|(_, goal)| log_end >= *goal).map(|(at, _)| at);
        if log_end >= leader_log_end {
            self.behind_since = None;
        } else {
            let reached = reached_previous.map(|previous| previous.at).or(reached_goal);
            self.behind_since = self.behind_since.max(reached).or(Some(now));
            self.goal.get_or_insert((now, leader_log_end));
        }
        let keeps_pace = !self.is_behind() || reached_previous.is_some();
        self.joining_until = (keeps_pace && eligible && !in_isr).then(|| now + JOINING_GRACE);
        self.last_fetch = Some(LastFetch { at: now, broker_epoch, log_end, leader_log_end, holding });
    }

    /// Stops the high watermark from waiting for a follower that has gone quiet or been fenced.
    pub fn expire_grace(&mut self, now: Instant, eligible: bool) {
        self.joining_until.take_if(|until| !eligible || *until <= now);
    }
}
