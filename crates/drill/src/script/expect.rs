//! What a phase may expect, and how each expectation reads in a report. Looking is left to `runner`.

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;

use highwater_admin::report::Verdict;
use serde::Deserialize;
use toml::Spanned;

use super::{Load, Within};

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Expectations {
    /// Those of every load that `writes_of` leaves out.
    writes: Option<Writes>,
    #[serde(default)]
    pub(super) writes_of: BTreeMap<Spanned<String>, Writes>,
    reads: Option<Service>,
    replay: Option<Service>,
    commits: Option<Service>,
    topic_changes: Option<Service>,
    pub(super) registration: Option<Spanned<Service>>,
    leader: Option<Leadership>,
    active_controller: Option<Leadership>,
    isr: Option<Within<0, 16>>,
    high_watermark: Option<Motion>,
    control_plane: Option<Verdict>,
    data_plane: Option<Verdict>,
    pub(super) damage: Option<Spanned<Damage>>,
    leader_counts: Option<Spread>,
    outbound: Option<Spread>,
    placement: Option<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Writes {
    Flow,
    Stall,
    Refused,
    DiskFull,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    #[serde(alias = "works")]
    Work,
    Blocked,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Leadership {
    Moved,
    Unchanged,
    None,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Motion {
    Advances,
    Stalled,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Damage {
    Remains,
    Repaired,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Spread {
    Even,
    Skewed,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Placement {
    Moved,
    Unchanged,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Expectation {
    /// Of the load with this name.
    Writes(String, Writes),
    Reads(Service),
    Replay(Service),
    Commits(Service),
    TopicChanges(Service),
    Registration(Service),
    Leader(Leadership),
    ActiveController(Leadership),
    Isr(usize),
    HighWatermark(Motion),
    ControlPlane(Verdict),
    DataPlane(Verdict),
    Damage(Damage),
    LeaderCounts(Spread),
    Outbound(Spread),
    Placement(Placement),
}

impl Expectations {
    pub(super) fn list(&self, loads: &[Load]) -> Vec<Expectation> {
        let writes = loads.iter().map(|load| {
            let writes = self.writes_of.get(&load.name).copied().or(self.writes)?;
            Some(Expectation::Writes(load.name.get_ref().clone(), writes))
        });
        let others = [
            self.reads.map(Expectation::Reads),
            self.replay.map(Expectation::Replay),
            self.commits.map(Expectation::Commits),
            self.topic_changes.map(Expectation::TopicChanges),
            self.registration.as_ref().map(|it| Expectation::Registration(*it.get_ref())),
            self.leader.map(Expectation::Leader),
            self.active_controller.map(Expectation::ActiveController),
            self.isr.map(|size| Expectation::Isr(size.0 as usize)),
            self.high_watermark.map(Expectation::HighWatermark),
            self.control_plane.map(Expectation::ControlPlane),
            self.data_plane.map(Expectation::DataPlane),
            self.damage.as_ref().map(|it| Expectation::Damage(*it.get_ref())),
            self.leader_counts.map(Expectation::LeaderCounts),
            self.outbound.map(Expectation::Outbound),
            self.placement.map(Expectation::Placement),
        ];
        writes.chain(others).flatten().collect()
    }
}

impl Expectation {
    pub(super) fn replaces(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Writes(load, _), Self::Writes(other, _)) => load == other,
            _ => discriminant(self) == discriminant(other),
        }
    }

    /// Whether it says that something does not happen, which only a span of time can show.
    pub fn is_outage(&self) -> bool {
        match self {
            Self::Writes(_, writes) => *writes != Writes::Flow,
            Self::Reads(it)
            | Self::Replay(it)
            | Self::Commits(it)
            | Self::TopicChanges(it)
            | Self::Registration(it) => *it == Service::Blocked,
            Self::HighWatermark(motion) => *motion == Motion::Stalled,
            _ => false,
        }
    }
}

impl fmt::Display for Expectation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let word = |value: &dyn fmt::Debug| format!("{value:?}").to_lowercase();
        let either = |fine, outage| if self.is_outage() { outage } else { fine };
        let service = either("work", "are blocked");
        match self {
            Self::Writes(load, Writes::Refused) => write!(f, "writes of {load} are refused"),
            Self::Writes(load, Writes::DiskFull) => write!(f, "writes of {load} are refused for a full disk"),
            Self::Writes(load, _) => write!(f, "writes of {load} {}", either("flow", "stall")),
            Self::Reads(_) => write!(f, "reads {service}"),
            Self::Replay(_) => write!(f, "reading the whole partition {}", either("works", "is blocked")),
            Self::Commits(_) => write!(f, "commits {service}"),
            Self::TopicChanges(_) => write!(f, "topic changes {service}"),
            Self::Registration(_) => write!(f, "registration {}", either("works", "is blocked")),
            Self::Leader(Leadership::None) => write!(f, "the partition has no leader"),
            Self::Leader(Leadership::Moved) => write!(f, "the partition has another leader"),
            Self::Leader(Leadership::Unchanged) => write!(f, "the partition has the same leader"),
            Self::ActiveController(Leadership::None) => write!(f, "no controller is active"),
            Self::ActiveController(Leadership::Moved) => write!(f, "another controller is active"),
            Self::ActiveController(Leadership::Unchanged) => write!(f, "the same controller is active"),
            Self::Isr(size) => write!(f, "the size of the ISR is {size}"),
            Self::HighWatermark(_) => write!(f, "the high watermark {}", either("advances", "stands still")),
            Self::ControlPlane(verdict) => write!(f, "the control plane is {}", word(verdict)),
            Self::DataPlane(verdict) => write!(f, "the data plane is {}", word(verdict)),
            Self::Damage(Damage::Remains) => write!(f, "the flipped byte remains"),
            Self::Damage(Damage::Repaired) => write!(f, "the flipped byte is repaired"),
            Self::LeaderCounts(spread) => write!(f, "the brokers' leader counts are {}", word(spread)),
            Self::Outbound(spread) => write!(f, "the brokers' outbound bytes are {}", word(spread)),
            Self::Placement(Placement::Moved) => write!(f, "a leader or a replica has moved"),
            Self::Placement(Placement::Unchanged) => write!(f, "no leader or replica has moved"),
        }
    }
}
