//! The ledger's account as a report tells it: counts, and the offsets of what is lost.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::Check;
use super::text::thousands;
use crate::ledger::{Fate, Findings, Ledger};

const MAX_LOST_RANGES: usize = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Records {
    pub acknowledged: u64,
    pub unknown: u64,
    pub refused: u64,
    pub lost: u64,
    pub duplicated: u64,
    pub reordered: u64,
    pub unknown_but_present: u64,
    /// What loads with `acks=1` lost. It is not part of `lost`.
    pub lost_as_allowed: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct LoadReport {
    pub name: String,
    pub topic: String,
    /// It did not wait for the ISR, so it was promised nothing that outlasts a leader.
    pub allowed_to_lose: bool,
    pub records: Records,
    /// Stored, but not where the acknowledgement said.
    pub misplaced: u64,
    pub refused_but_present: u64,
    /// Stored with other bytes than were sent.
    pub garbled: u64,
    /// The first thousand, by partition and offset.
    pub lost_offsets: Vec<LostRange>,
    /// How many sends ended in each kind of error.
    pub errors: BTreeMap<String, u64>,
}

/// Offsets at which records were acknowledged, both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LostRange {
    pub partition: i32,
    pub first: i64,
    pub last: i64,
}

impl fmt::Display for LostRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self { partition, first, last } if first == last => write!(f, "partition {partition} offset {first}"),
            Self { partition, first, last } => write!(f, "partition {partition} offsets {first}-{last}"),
        }
    }
}

impl Records {
    pub(super) fn sum(loads: &[LoadReport]) -> Self {
        let mut sum = Self::default();
        for LoadReport { records, allowed_to_lose, .. } in loads {
            sum.acknowledged += records.acknowledged;
            sum.unknown += records.unknown;
            sum.refused += records.refused;
            sum.unknown_but_present += records.unknown_but_present;
            sum.lost_as_allowed += records.lost_as_allowed;
            if !allowed_to_lose {
                sum.lost += records.lost;
                sum.duplicated += records.duplicated;
                sum.reordered += records.reordered;
            }
        }
        sum
    }
}

impl LoadReport {
    pub fn new(name: &str, ledger: &Ledger, findings: &Findings) -> Self {
        let count = |numbers: &[usize]| numbers.len() as u64;
        let lost = count(&findings.lost);
        let (lost, lost_as_allowed) = if ledger.allowed_to_lose { (0, lost) } else { (lost, 0) };
        Self {
            name: name.into(),
            topic: ledger.topic.clone(),
            allowed_to_lose: ledger.allowed_to_lose,
            records: Records {
                acknowledged: findings.acknowledged as u64,
                unknown: findings.unknown as u64,
                refused: findings.refused as u64,
                lost,
                duplicated: count(&findings.duplicated),
                reordered: count(&findings.reordered),
                unknown_but_present: count(&findings.unknown_but_present),
                lost_as_allowed,
            },
            misplaced: count(&findings.misplaced),
            refused_but_present: count(&findings.refused_but_present),
            garbled: findings.garbled.len() as u64,
            lost_offsets: ranges(ledger, &findings.lost),
            errors: ledger.errors.clone(),
        }
    }

    /// Whether it kept its promises. Without one acknowledged record it proves nothing, and does not pass.
    pub fn passed(&self) -> bool {
        self.records.acknowledged > 0 && self.faults().all(|(.., is_allowed)| is_allowed)
    }

    /// Each way in which the topic differs from the ledger, how often, and whether this load must bear it.
    fn faults(&self) -> impl Iterator<Item = (&'static str, u64, bool)> {
        let Self { records, allowed_to_lose: allowed, .. } = *self;
        let faults = [
            ("lost", records.lost + records.lost_as_allowed, allowed),
            ("duplicated", records.duplicated, allowed),
            ("reordered", records.reordered, allowed),
            ("misplaced", self.misplaced, allowed),
            ("refused but present", self.refused_but_present, false),
            ("garbled", self.garbled, false),
        ];
        faults.into_iter().filter(|&(_, count, _)| count > 0)
    }

    pub(super) fn check(&self) -> Check {
        const EXAMPLES: usize = 6;
        let what = match self.allowed_to_lose {
            true => format!("\"{}\" (acks=1) may lose records, and stores none that was refused", self.name),
            false => format!("every acknowledged record of \"{}\" is there, once and in order", self.name),
        };
        let mut seen = format!("{} acknowledged", thousands(self.records.acknowledged));
        seen.extend(self.faults().map(|(fault, count, _)| format!(", {} {fault}", thousands(count))));
        if !self.lost_offsets.is_empty() {
            let examples = Vec::from_iter(self.lost_offsets.iter().take(EXAMPLES).map(LostRange::to_string));
            let more = if self.lost_offsets.len() > EXAMPLES { ", and more" } else { "" };
            seen += &format!("; lost from {}: {}{more}", self.topic, examples.join(", "));
        }
        Check::new(what, self.passed(), seen)
    }
}

fn ranges(ledger: &Ledger, lost: &[usize]) -> Vec<LostRange> {
    let place = |&number: &usize| match ledger.entries[number].fate {
        Fate::Acknowledged(offset) => Some((ledger.entries[number].partition, offset.0)),
        Fate::Refused | Fate::Unknown => None,
    };
    let mut places = Vec::from_iter(lost.iter().filter_map(place));
    places.sort_unstable();
    let runs = places.chunk_by(|a, b| a.0 == b.0 && b.1.abs_diff(a.1) <= 1).take(MAX_LOST_RANGES);
    runs.map(|run| LostRange { partition: run[0].0, first: run[0].1, last: run[run.len() - 1].1 }).collect()
}
