//! Judges each change of a partition's replicas, from the metadata and the leaders' proposals alone.

use std::collections::BTreeMap;

use highwater_common::control::IsrProposal;
use highwater_common::metadata::{Cause, Image, Nodes, Partition};
use highwater_common::{PartitionEpoch, PartitionId};

use super::{Rule, Verdict, require};

#[derive(Default)]
pub struct Moves {
    /// The last ISR that was accepted against each state. An earlier one was lost in a failover.
    proposed: BTreeMap<(PartitionId, PartitionEpoch), Nodes>,
}

impl Moves {
    pub fn proposed(&mut self, proposal: &IsrProposal) {
        let isr = proposal.keep.iter().copied().chain(proposal.admit.iter().map(|(replica, _)| *replica));
        self.proposed.insert((proposal.partition, proposal.partition_epoch), isr.collect());
    }

    /// `image` is the one before the partition becomes `after`.
    pub(super) fn check(&self, image: &Image, id: PartitionId, after: &Partition, cause: Cause) -> Verdict {
        let before = image.partition(id).expect("a changed partition exists");
        let original = before.reassignment.as_ref().map_or(&before.replicas, |it| &it.original);
        // What the ISR would be now, but for any move.
        let mut unmoved = match cause {
            Cause::LeaderProposed => self.proposed[&(id, before.partition_epoch)].clone(),
            _ => before.isr.clone(),
        };
        unmoved.retain(|member| image.is_unfenced(*member) && cause != Cause::FolderFailed(*member));

        let of_original = unmoved.iter().filter(|member| original.contains(member)).count();
        let least = of_original.min(after.replicas.len()).max(unmoved.len().min(after.min_isr.into()));
        require(after.isr.len() >= least, Rule::MoveKeepsTheIsr, || {
            format!("the ISR {unmoved:?} becomes {:?}", after.isr)
        })?;
        let has_removed = original.iter().any(|replica| !after.replicas.contains(replica));
        let behind = after.replicas.iter().find(|replica| !original.contains(replica) && !after.isr.contains(replica));
        require(!has_removed || behind.is_none(), Rule::MoveKeepsTheIsr, || {
            format!("a replica is removed before {behind:?} has caught up")
        })
    }
}
