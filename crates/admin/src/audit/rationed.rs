//! Decides which refusals get a line. Each source has its own ration, so that one flood hides no other refusal.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::time::{Duration, Instant};

use highwater_common::events::Audit;
use highwater_common::quota::Allowance;

/// Lines a second, and for how many seconds they are saved up.
pub(super) const OF_A_SOURCE: (u32, u32) = (2, 100);
pub(super) const OF_ALL: (u32, u32) = (20, 50);
/// Beyond these, a new source has only the ration of all.
const MAX_SOURCES: usize = 4096;

#[derive(Default)]
pub(super) struct Rations {
    /// By a hash of the principal and the host.
    sources: HashMap<u64, Allowance>,
    hasher: RandomState,
    all: Option<Allowance>,
}

impl Rations {
    pub fn admit(&mut self, now: Instant, Audit { principal, host, .. }: &Audit) -> bool {
        let fresh = |(rate, seconds): (u32, u32)| {
            let rate = f64::from(rate).try_into().expect("a ration is positive");
            Allowance::new(now, rate, Duration::from_secs(seconds.into()))
        };
        let source = self.hasher.hash_one((principal, host));
        let mut own = self.sources.get(&source).copied().unwrap_or(fresh(OF_A_SOURCE));
        let mut all = self.all.unwrap_or(fresh(OF_ALL));
        if !own.spend(now, 1.0).is_zero() || !all.spend(now, 1.0).is_zero() {
            return false;
        }
        if self.sources.len() >= MAX_SOURCES {
            self.sources.retain(|_, allowance| !allowance.is_full(now));
        }
        if self.sources.len() < MAX_SOURCES || self.sources.contains_key(&source) {
            self.sources.insert(source, own);
        }
        self.all = Some(all);
        true
    }
}
