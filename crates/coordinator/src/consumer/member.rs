//! One member of a KIP-848 group, and its steps towards its target.
//!
//! A member first lets go of what is no longer its own, and only then moves to the target's epoch. It is given a
//! partition only when nobody holds it. So no partition ever has two owners.

use std::time::Instant;

use highwater_common::PartitionId;

use crate::limits::RECORD_OVERHEAD;
use crate::records::{Partitions, Profile, Progress};

/// The epoch of a static member that has left and means to come back. Its partitions are kept for it.
pub(super) const AWAY: i32 = -2;

pub(super) struct Member {
    pub profile: Profile,
    pub target: Partitions,
    pub progress: Progress,
    pub session_ends: Instant,
    /// When it must have let go. It counts only while it is revoking.
    pub revoke_by: Instant,
}

/// What a member's three records take, without their partitions.
pub(super) fn stored_bytes(group: &str, id: &str, profile: &Profile) -> usize {
    let subscription = &profile.subscription;
    let strings = subscription.names.iter().chain(&subscription.pattern).chain(&profile.rack);
    let keys = 3 * (2 * RECORD_OVERHEAD + group.len() + id.len());
    keys + profile.identity.bytes() + strings.map(|text| text.len() + 3).sum::<usize>()
}

impl Member {
    pub fn holds(&self) -> impl Iterator<Item = PartitionId> {
        self.progress.assigned.iter().chain(self.progress.revoking.iter())
    }

    pub fn has_reached(&self, target_epoch: i32) -> bool {
        self.progress.epoch == target_epoch && !self.progress.waiting && self.progress.revoking.is_empty()
    }

    /// The previous epoch is accepted from a member that can only have missed the answer which raised it.
    pub fn accepts_epoch(&self, epoch: i32, owned: Option<&Partitions>) -> bool {
        let Progress { epoch: current, previous_epoch, assigned, .. } = &self.progress;
        let owns_no_more = || owned.is_some_and(|owned| owned.iter().all(|partition| assigned.contains(partition)));
        epoch == *current || (epoch < *current && epoch == *previous_epoch && owns_no_more())
    }

    /// Its next step, if it can take one. `owned` is what it says it owns, and `may_take` whether a partition that it
    /// does not hold can be given to it now.
    pub fn next_step(
        &self,
        target_epoch: i32,
        owned: Option<&Partitions>,
        may_take: impl Fn(PartitionId) -> bool,
    ) -> Option<Progress> {
        let current = &self.progress;
        let may_own =
            |partitions: &Partitions| partitions.iter().any(|one| owned.is_none_or(|owned| owned.contains(one)));
        if self.has_reached(target_epoch) || may_own(&current.revoking) {
            return None;
        }
        let revoking: Partitions = current.assigned.iter().filter(|one| !self.target.contains(*one)).collect();
        if may_own(&revoking) {
            let assigned = current.assigned.iter().filter(|one| self.target.contains(*one)).collect();
            return Some(Progress { waiting: false, assigned, revoking, ..*current });
        }
        let is_free = |one| current.assigned.contains(one) || current.revoking.contains(one) || may_take(one);
        let assigned: Partitions = self.target.iter().filter(|one| is_free(*one)).collect();
        let next = Progress {
            epoch: target_epoch,
            previous_epoch: if current.epoch == target_epoch { current.previous_epoch } else { current.epoch },
            waiting: assigned != self.target,
            assigned,
            revoking: Partitions::default(),
        };
        (next != *current).then_some(next)
    }
}
