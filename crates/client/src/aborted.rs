//! Tells which batches of one fetch belong to aborted transactions.

use std::collections::BTreeSet;

use highwater_common::{Offset, ProducerId};
use highwater_wire::batch::{Batch, Marker};
use kafka_protocol::messages::fetch_response::PartitionData;

#[derive(Debug)]
pub struct Aborted {
    /// Those that no batch has reached yet, the latest first.
    ahead: Vec<(Offset, ProducerId)>,
    current: BTreeSet<ProducerId>,
}

impl Aborted {
    pub fn of(answer: &PartitionData) -> Self {
        let listed = answer.aborted_transactions.iter().flatten();
        let mut ahead = Vec::from_iter(listed.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))));
        ahead.sort_unstable_by(|a, b| b.cmp(a));
        Self { ahead, current: BTreeSet::new() }
    }

    /// Whether the batch is a marker, or is aborted. It must be shown every batch, in order.
    pub fn hides(&mut self, batch: &Batch<'_>) -> bool {
        let header = &batch.header;
        while let Some((_, producer)) = self.ahead.pop_if(|(first, _)| *first < header.next_offset()) {
            self.current.insert(producer);
        }
        if Marker::of(batch).is_some_and(|marker| !marker.commits) {
            self.current.remove(&header.producer_id);
        }
        header.is_control() || (header.is_transactional() && self.current.contains(&header.producer_id))
    }
}
