//! Loads as multiples of their mean.

use highwater_common::load::Weight;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::TOLERANCE;

/// One value for each load, indexed by the three constants below.
pub(crate) type Loads<T> = [T; 3];
pub(crate) const OUTBOUND: usize = 0;
pub(crate) const INBOUND: usize = 1;
pub(crate) const DISK: usize = 2;
pub(crate) const LOADS: Loads<usize> = [OUTBOUND, INBOUND, DISK];

/// A load whose mean is below this is idle: its differences are noise, and not worth a move.
const IDLE_BELOW: Loads<f64> = [10e3, 10e3, 10e6];

/// A broker's load, and how many times the mean that is. A ratio is null if the load is idle in the whole cluster, or
/// the broker is down or cordoned.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct RelativeLoad {
    pub outbound_bytes_per_sec: u64,
    pub inbound_bytes_per_sec: u64,
    pub disk_bytes: u64,
    pub outbound_ratio: Option<f64>,
    pub inbound_ratio: Option<f64>,
    /// Relative to the disk's capacity.
    pub disk_ratio: Option<f64>,
}

/// The greatest ratio of each load.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct WorstLoads {
    pub outbound: Option<f64>,
    pub inbound: Option<f64>,
    pub disk: Option<f64>,
}

impl RelativeLoad {
    pub fn weight(&self) -> Weight {
        let Self { outbound_bytes_per_sec, inbound_bytes_per_sec, disk_bytes, .. } = *self;
        Weight { outbound_bytes_per_sec, inbound_bytes_per_sec, disk_bytes }
    }

    /// Outbound, inbound and disk.
    pub fn ratios(&self) -> [Option<f64>; 3] {
        [self.outbound_ratio, self.inbound_ratio, self.disk_ratio]
    }

    pub fn is_even(&self) -> bool {
        self.ratios().into_iter().flatten().all(is_even)
    }
}

pub(crate) fn is_even(ratio: f64) -> bool {
    (1.0 - TOLERANCE..=1.0 + TOLERANCE).contains(&ratio)
}

impl WorstLoads {
    pub fn of(loads: &[RelativeLoad]) -> Self {
        let [outbound, inbound, disk] =
            LOADS.map(|load| loads.iter().filter_map(|it| it.ratios()[load]).reduce(f64::max));
        Self { outbound, inbound, disk }
    }

    /// Outbound, inbound and disk.
    pub fn ratios(&self) -> [Option<f64>; 3] {
        [self.outbound, self.inbound, self.disk]
    }
}

/// What a broker's share of a load goes by.
pub(crate) fn room(load: usize, capacity: u64) -> f64 {
    if load == DISK { capacity as f64 } else { 1.0 }
}

/// The mean for each unit of [`room`], unless the load is idle.
pub(crate) fn mean(load: usize, total: u128, capacities: &[u64]) -> Option<f64> {
    let rooms: f64 = capacities.iter().map(|capacity| room(load, *capacity)).sum();
    (rooms > 0.0 && total as f64 >= IDLE_BELOW[load] * capacities.len() as f64).then(|| total as f64 / rooms)
}

/// Takes each broker's load, with its disk's capacity if it counts towards the mean.
pub fn relate(brokers: &[(Weight, Option<u64>)]) -> Vec<RelativeLoad> {
    let loads = |it: &Weight| [it.outbound_bytes_per_sec, it.inbound_bytes_per_sec, it.disk_bytes];
    let capacities = Vec::from_iter(brokers.iter().filter_map(|(_, capacity)| *capacity));
    let counted = || brokers.iter().filter(|(_, capacity)| capacity.is_some());
    let means = LOADS.map(|load| mean(load, counted().map(|(it, _)| u128::from(loads(it)[load])).sum(), &capacities));
    let relate = |(weight, capacity): &(Weight, Option<u64>)| {
        let [outbound_ratio, inbound_ratio, disk_ratio] =
            LOADS.map(|load| Some(loads(weight)[load] as f64 / (means[load]? * room(load, (*capacity)?))));
        let Weight { outbound_bytes_per_sec, inbound_bytes_per_sec, disk_bytes } = *weight;
        RelativeLoad {
            outbound_bytes_per_sec,
            inbound_bytes_per_sec,
            disk_bytes,
            outbound_ratio,
            inbound_ratio,
            disk_ratio,
        }
    };
    brokers.iter().map(relate).collect()
}

/// How the search weighs one load.
///
/// A partition that alone is too heavy for a broker counts as just filling one, and the other brokers are held to the
/// mean of what is left. So they are evened out among themselves, and nothing chases a mean that cannot be reached.
#[derive(Clone, Copy)]
pub(crate) struct Scale {
    /// The true [`mean`].
    pub mean: Option<f64>,
    /// What counts as level 1, for each unit of room.
    pub unit: Option<f64>,
    /// No partition counts for more.
    pub cap: u64,
    /// The lowest level that is even.
    pub floor: f64,
}

/// The highest level that is even. It keeps clear of the tolerance itself, which rounding could cross.
pub(crate) const TOP: f64 = 1.0 + TOLERANCE - 1e-9;
const FLOOR: f64 = 1.0 - TOLERANCE + 1e-9;

impl Scale {
    /// `weights` has each partition's weight, and how many of the brokers bear it.
    pub fn new(load: usize, mut weights: Vec<(u64, usize)>, capacities: &[u64]) -> Self {
        let total = weights.iter().map(|(weight, bearers)| u128::from(*weight) * *bearers as u128).sum();
        let mean = mean(load, total, capacities);
        let plain = Self { mean, unit: mean, cap: u64::MAX, floor: if mean.is_some() { FLOOR } else { 0.0 } };
        let largest = room(load, capacities.iter().copied().max().unwrap_or(0));
        weights.retain(|(_, bearers)| *bearers > 0);
        let Some(mean) = mean.filter(|mean| weights.iter().any(|it| it.0 as f64 > TOP * mean * largest)) else {
            return plain;
        };
        weights.sort_unstable_by(|a, b| b.cmp(a));
        let (mut rest, mut rooms, mut level) = (total as f64, total as f64 / mean, mean);
        for (weight, bearers) in weights {
            if weight as f64 <= level * largest || level == 0.0 {
                break;
            }
            rest -= weight as f64 * bearers as f64;
            rooms -= largest * bearers as f64;
            level = if rooms > largest / 2.0 { rest.max(0.0) / rooms } else { 0.0 };
        }
        // Next to nothing may be left, and the heavy partitions must still weigh enough to be kept apart.
        let unit = level.max(mean / 4.0);
        Self { mean: Some(mean), unit: Some(unit), cap: (unit * largest) as u64, floor: FLOOR * level / unit }
    }

    /// What a level costs: nothing while it is even, and ever more steeply beyond.
    pub fn cost(&self, level: f64) -> f64 {
        let excess = greater(greater(level - TOP, self.floor - level), 0.0);
        excess * (1.0 + excess)
    }

    /// How fast the cost rises from `level` upwards.
    pub fn slope(&self, level: f64) -> f64 {
        if level >= TOP {
            1.0 + 2.0 * (level - TOP)
        } else if level < self.floor {
            -1.0 - 2.0 * (self.floor - level)
        } else {
            0.0
        }
    }
}

/// One instruction, where `f64::max` spends several on NaN. The search does little else.
pub(crate) fn greater(a: f64, b: f64) -> f64 {
    if a > b { a } else { b }
}

pub(crate) fn lesser(a: f64, b: f64) -> f64 {
    if a < b { a } else { b }
}
