//! A group as operators see it: plain data. Ids and hosts are as clients gave them, so escape them for a terminal.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use highwater_common::{Offset, Timestamp};

use crate::context::{Now, prefix};
use crate::records::Identity;

const REBALANCES_KEPT: usize = 10;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct GroupInsight {
    pub protocol: GroupProtocol,
    /// Such as `consumer` or `connect`. Empty if the group only stores offsets.
    pub protocol_type: String,
    pub assignor: Option<String>,
    /// Under Kafka's name for it.
    pub state: &'static str,
    /// The generation, or the group epoch.
    pub epoch: i32,
    pub members: Vec<MemberInsight>,
    /// By topic and partition.
    pub offsets: Vec<OffsetInsight>,
    /// The latest ten since this coordinator took over, oldest first.
    pub rebalances: Vec<Rebalance>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GroupProtocol {
    Classic,
    /// KIP-848.
    Consumer,
}

impl GroupProtocol {
    /// As `group.protocol` and ListGroups spell it.
    pub fn name(self) -> &'static str {
        match self {
            Self::Classic => "classic",
            Self::Consumer => "consumer",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MemberInsight {
    pub id: String,
    pub instance_id: Option<String>,
    pub client_id: String,
    /// An IP address.
    pub host: String,
    /// Each topic and its partitions.
    pub assigned: Vec<(String, Vec<i32>)>,
}

impl MemberInsight {
    pub(crate) fn new(id: &str, identity: &Identity, assigned: Vec<(String, Vec<i32>)>) -> Self {
        Self {
            id: id.to_owned(),
            instance_id: identity.instance_id.as_deref().map(str::to_owned),
            client_id: identity.client_id.to_string(),
            host: identity.host.trim_start_matches('/').to_owned(),
            assigned,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetInsight {
    pub topic: String,
    pub partition: i32,
    /// The last commit.
    pub committed: OffsetSample,
    /// A commit from up to about a minute before it, for a rate. `None` after a first commit or a rewind.
    pub earlier: Option<OffsetSample>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct OffsetSample {
    pub offset: Offset,
    pub at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebalance {
    pub started: Timestamp,
    /// The first cause, in words that are safe to print.
    pub cause: String,
    /// Until the group was stable or empty again, or so far.
    pub duration: Duration,
    pub finished: bool,
}

/// A rebalance that has just ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rebalanced {
    pub group: String,
    pub members: usize,
    pub rebalance: Rebalance,
}

/// What the metrics say of a group.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct GroupFigures {
    pub id: String,
    pub members: usize,
    /// Requests that stored offsets, since this coordinator took over.
    pub commits: u64,
    /// Those that have begun, since this coordinator took over.
    pub rebalances: u64,
    /// Each topic, and the committed offset of each partition, in order.
    pub offsets: Vec<(String, Vec<(i32, Offset)>)>,
}

/// A group's latest rebalances, and its counts.
#[derive(Default)]
pub(crate) struct History {
    rebalances: VecDeque<Rebalance>,
    /// When the last one began, while it lasts.
    running_since: Option<Instant>,
    pub begun: u64,
    pub commits: u64,
    /// The last one that ended, until the shard has told of it.
    pub untold: Option<Rebalance>,
}

impl History {
    /// A cause that comes during a rebalance is part of that one.
    pub fn begin(&mut self, now: Now, cause: String) {
        if self.running_since.is_some() {
            return;
        }
        if self.rebalances.len() == REBALANCES_KEPT {
            self.rebalances.pop_front();
        }
        self.rebalances.push_back(Rebalance { started: now.wall, cause, duration: Duration::ZERO, finished: false });
        self.running_since = Some(now.instant);
        self.begun += 1;
    }

    pub fn end(&mut self, now: Now) {
        if let (Some(since), Some(last)) = (self.running_since.take(), self.rebalances.back_mut()) {
            (last.duration, last.finished) = (now.instant.saturating_duration_since(since), true);
            self.untold = Some(last.clone());
        }
    }

    pub fn as_of(&self, now: Now) -> Vec<Rebalance> {
        let mut rebalances = Vec::from(self.rebalances.clone());
        if let (Some(since), Some(last)) = (self.running_since, rebalances.last_mut()) {
            last.duration = now.instant.saturating_duration_since(since);
        }
        rebalances
    }
}

/// Says what a member did, with the reason that its client gave, if any.
pub(crate) fn cause(member: &str, deed: &str, reason: Option<&str>) -> String {
    let member = prefix(member, 200).escape_debug();
    match reason.filter(|reason| !reason.is_empty()) {
        Some(reason) => format!("member {member} {deed}: {:?}", prefix(reason, 200)),
        None => format!("member {member} {deed}"),
    }
}
