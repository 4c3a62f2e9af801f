//! Elections that nothing forces: those that an operator asks for, and the periodic return to preferred leaders.

use std::time::Instant;

use highwater_common::PartitionId;
use highwater_common::control::{ElectLeaders, Election, ElectionResult, Reason, Refusal};
use highwater_common::metadata::{Cause, Partition};

use super::Decider;
use super::partition::Event;

/// So that a returning broker takes over its partitions in steps, a tick apart.
const MAX_RETURNS_IN_TICK: usize = 1000;

fn can_return(partition: &Partition) -> bool {
    partition.leader != Some(partition.replicas[0]) && partition.isr.contains(&partition.replicas[0])
}

impl Decider {
    /// Answers for each partition that is named. Asked for all, it leaves out those that need no election.
    pub fn elect_leaders(&mut self, now: Instant, request: &ElectLeaders) -> Vec<ElectionResult> {
        let all = || self.image.topics().map(|it| (it.name.to_string(), (0..it.partitions.len() as i32).collect()));
        let topics: Vec<(String, Vec<i32>)> = request.partitions.clone().unwrap_or_else(|| all().collect());
        let mut results = Vec::new();
        for (topic, indexes) in topics {
            let id = self.image.topic_named(&topic).map(|topic| topic.id);
            let mut partitions = Vec::new();
            for index in indexes {
                let id = id.map(|topic| PartitionId { topic, index }).filter(|&id| self.image.partition(id).is_some());
                let result = match (id, request.election) {
                    (None, _) => Err(Refusal::new(Reason::UnknownTopicOrPartition, "there is no such partition")),
                    (Some(id), Election::Preferred) => self.elect_preferred(id),
                    (Some(id), Election::Unclean) => self.elect_any(now, id),
                };
                let is_needless = result.as_ref().is_err_and(|refusal| refusal.reason == Reason::ElectionNotNeeded);
                if request.partitions.is_some() || !is_needless {
                    partitions.push((index, result));
                }
            }
            results.push(ElectionResult { topic, partitions });
        }
        results
    }

    fn elect_preferred(&mut self, id: PartitionId) -> Result<(), Refusal> {
        let partition = self.image.partition(id).expect("the caller has checked");
        let preferred = partition.replicas[0];
        if partition.leader == Some(preferred) {
            return Err(Refusal::new(Reason::ElectionNotNeeded, format!("broker {preferred} leads already")));
        }
        if !can_return(partition) {
            let message = format!("broker {preferred}, the preferred leader, is not in the ISR");
            return Err(Refusal::new(Reason::PreferredLeaderNotAvailable, message));
        }
        self.change(id, Event::Preferred, Cause::Preferred);
        Ok(())
    }

    pub(super) fn return_to_preferred_leaders(&mut self, now: Instant) {
        let Some(interval) = self.settings.leader_rebalance_interval else { return };
        if now.saturating_duration_since(self.last_rebalance) < interval {
            return;
        }
        let partitions = self.image.topics().flat_map(|topic| topic.indexed_partitions());
        let due: Vec<_> =
            partitions.filter(|(_, it)| can_return(it)).map(|(id, _)| id).take(MAX_RETURNS_IN_TICK).collect();
        if due.len() < MAX_RETURNS_IN_TICK {
            self.last_rebalance = now;
        }
        due.into_iter().for_each(|id| self.change(id, Event::Preferred, Cause::Preferred));
    }
}
