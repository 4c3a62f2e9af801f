//! What the metadata says of a broker's partitions, in numbers. Charts and probes ask all the time, so it is counted
//! once for each version of the metadata.

use highwater_common::metadata::{Image, Partition};
use highwater_common::{MetadataOffset, NodeId, PartitionId};

use crate::node::Node;

#[derive(Clone, Copy, Debug, Default)]
pub struct Tally {
    offset: Option<MetadataOffset>,
    pub led: usize,
    /// These four are of those that it leads.
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub at_min_isr: usize,
    pub reassigning: usize,
    /// Its replicas in failed folders.
    pub offline: usize,
    /// Of the whole cluster.
    pub leaderless: usize,
    /// Its replicas that are not in their ISR: one of them, and how many.
    pub behind: Option<(PartitionId, usize)>,
}

pub fn is_under_replicated(partition: &Partition) -> bool {
    let adding = partition.reassignment.as_ref().map_or(0, |reassignment| reassignment.adding.len());
    partition.isr.len() + adding < partition.replicas.len()
}

pub fn is_at_min_isr(partition: &Partition) -> bool {
    partition.isr.len() == usize::from(partition.min_isr)
}

impl Node {
    /// `image` is the node's own.
    pub fn tally(&self, image: &Image) -> Tally {
        let last = &mut *self.meters.tally.lock();
        if last.offset != Some(image.offset()) {
            *last = Tally::of(self.id, image);
        }
        *last
    }
}

impl Tally {
    fn of(me: NodeId, image: &Image) -> Self {
        let mut tally = Self { offset: Some(image.offset()), ..Self::default() };
        for (id, partition) in image.topics().flat_map(|topic| topic.indexed_partitions()) {
            if partition.leader == Some(me) {
                tally.led += 1;
                tally.under_replicated += usize::from(is_under_replicated(partition));
                tally.under_min_isr += usize::from(partition.is_under_min_isr());
                tally.at_min_isr += usize::from(is_at_min_isr(partition));
                tally.reassigning += usize::from(partition.reassignment.is_some());
            } else if partition.replicas.contains(&me) && !partition.isr.contains(&me) {
                tally.behind.get_or_insert((id, 0)).1 += 1;
            }
            tally.offline += usize::from(partition.offline.contains(&me));
            tally.leaderless += usize::from(partition.leader.is_none());
        }
        tally
    }
}
