//! What the controller has decided about one partition.

use serde::{Deserialize, Serialize};
use smallvec::SmallVec;

use crate::{LeaderEpoch, NodeId, PartitionEpoch};

/// A short list of brokers, kept inline.
pub type Nodes = SmallVec<[NodeId; 4]>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Partition {
    /// Every broker that holds the partition, including any being added or removed. The first is preferred as leader.
    pub replicas: Nodes,
    pub leader: Option<NodeId>,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The in-sync replicas: each holds every committed record. It may be empty while there is no leader.
    pub isr: Nodes,
    /// The eligible leader replicas: dropped from the ISR while the high watermark stood still, so they too hold every
    /// committed record. Empty whenever the ISR is at its minimum or above.
    pub elr: Nodes,
    /// Replicas that would be in the ISR or the ELR but for an unclean stop. Each may hold the committed log. Empty
    /// whenever the ISR is at its minimum or above.
    pub last_known: Nodes,
    /// `min.insync.replicas` as it applies here. It is part of this state so that the leader, which stops the high
    /// watermark below it, and the controller, which keeps the ELR by it, never disagree.
    pub min_isr: u16,
    pub reassignment: Option<Box<Reassignment>>,
    /// It has had no leader since a forced recovery, so any broker may hold its best log.
    pub recovering: bool,
    /// Replicas in a folder that has failed. They neither lead nor follow until their broker registers again.
    pub offline: Nodes,
}

/// A change of replicas that is under way.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reassignment {
    /// The replicas to be that are not among the original ones.
    pub adding: Nodes,
    /// The replicas that go. One that a cancelled or overridden move added is here while it is still needed.
    pub removing: Nodes,
    /// The replicas before it began, in their order: what cancelling goes back to.
    pub original: Nodes,
    /// What a broker sends, and what it receives, for all copies that carry a rate. It ends with the move.
    pub bytes_per_second: Option<u64>,
    /// The first replica takes over when it ends, if that one is in sync. Otherwise a leader that stays keeps leading.
    pub elects_first: bool,
}

impl Partition {
    /// The replicas that it has once its reassignment, if any, has ended.
    pub fn target(&self) -> Nodes {
        let goes = |replica: &NodeId| self.reassignment.as_ref().is_some_and(|it| it.removing.contains(replica));
        self.replicas.iter().copied().filter(|replica| !goes(replica)).collect()
    }

    pub fn is_under_min_isr(&self) -> bool {
        self.isr.len() < usize::from(self.min_isr)
    }

    /// Whether no replica is known to be safe, so that the election waits for replicas to report their logs.
    pub fn awaits_log_reports(&self) -> bool {
        self.leader.is_none() && self.isr.is_empty() && self.elr.is_empty()
    }
}
