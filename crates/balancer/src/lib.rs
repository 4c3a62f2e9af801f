//! A load snapshot in, a placement plan out. It does no I/O and reads no clock: one snapshot always gives one plan.
//!
//! Three loads are evened out. A broker's outbound load is, over the partitions that it leads, consume + produce ×
//! (replicas − 1). Its inbound load and its disk use count every replica that it holds. This crate is internal and
//! offers no stable Rust API.

mod capture;
mod explain;
mod forced;
mod model;
mod order;
mod proposal;
mod scale;
mod search;
mod snapshot;
mod survey;
#[cfg(test)]
mod tests;
pub mod units;

use highwater_common::NodeId;

pub use self::capture::has_room;
use self::model::Model;
pub use self::proposal::{Assignment, BrokerForecast, Proposal, ProposedMove};
pub use self::scale::{RelativeLoad, WorstLoads, relate};
pub use self::snapshot::{BrokerSample, Malformed, PartitionSample, Snapshot};
pub use self::survey::{BrokerStanding, Effect, HeavyPartition, PreferredElection, Survey, Verdict, survey};

/// How far from the mean a load may be.
pub const TOLERANCE: f64 = 0.10;
/// The share of a disk, less what else is on it, that replicas may be planned to grow to.
pub const MAX_DISK_USE: f64 = 0.85;
/// A broker whose request threads or disks work this much of the time is given nothing.
pub const SATURATION: f64 = 0.85;
pub const GROWTH_DAYS: u16 = 7;

#[derive(Clone, Debug, PartialEq)]
pub enum Goal {
    Balance,
    /// Copies nothing.
    BalanceLeaders,
    /// Takes every replica off a broker.
    Drain(NodeId),
    ReplicationFactor {
        topic: String,
        factor: u16,
    },
    /// Checks these moves against the hard rules, and orders them.
    Given(Vec<Assignment>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Options {
    /// The throttle, to tell how long the copies take.
    pub bytes_per_second: Option<u64>,
    /// How much growth a disk must have room for.
    pub growth_days: u16,
}

impl Default for Options {
    fn default() -> Self {
        Self { bytes_per_second: None, growth_days: GROWTH_DAYS }
    }
}

/// Why a goal cannot be reached within the hard rules.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Impossible(String);

/// Balancing is always possible: at worst it moves nothing, and says why.
pub fn plan(snapshot: &Snapshot, goal: &Goal, options: Options) -> Result<Proposal, Impossible> {
    let leaving = if let Goal::Drain(node) = goal { Some(*node) } else { None };
    let mut model = Model::new(snapshot, options.growth_days, leaving);
    let mut is_complete = true;
    match goal {
        Goal::Balance | Goal::BalanceLeaders => is_complete = search::balance(&mut model, *goal == Goal::Balance),
        Goal::Drain(node) => forced::drain(&mut model, *node)?,
        Goal::ReplicationFactor { topic, factor } => forced::set_factor(&mut model, topic, usize::from(*factor))?,
        Goal::Given(assignments) => forced::adopt(&mut model, assignments)?,
    }
    let turns = match order::turns(&model) {
        Ok(turns) => turns,
        // Moves wait for each other's room in a circle. Those that count on no freed room fit in any order.
        Err(_) if *goal == Goal::Balance => {
            model = Model::new(snapshot, options.growth_days, None);
            model.counts_on_freed_room = false;
            search::balance(&mut model, true);
            is_complete = false;
            order::turns(&model)?
        }
        Err(impossible) => return Err(impossible),
    };
    Ok(Proposal::new(&model, &turns, goal, options, is_complete))
}
