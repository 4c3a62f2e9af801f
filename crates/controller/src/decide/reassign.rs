//! Checks the moves that are asked for, with Kafka's errors. When a move may end is left to `partition`.

use highwater_common::control::{Reason, Reassign, Refusal};
use highwater_common::metadata::{Cause, Partition};
use highwater_common::{NodeId, PartitionId};

use super::partition::Event;
use super::topics::{named_topic, refuse};
use super::{Decider, MAX_PARTITIONS_IN_REQUEST};

impl Decider {
    /// Answers each move, in order. A leader that stays a replica keeps leading.
    pub fn reassign(&mut self, request: &Reassign) -> Vec<Result<(), Refusal>> {
        if let Some(answers) = self.changes.recall(request.request) {
            return answers;
        }
        let answers = request.moves.iter().map(|(topic, index, to)| {
            if request.moves.len() > MAX_PARTITIONS_IN_REQUEST {
                return refuse(Reason::PolicyViolation, format!("more than {MAX_PARTITIONS_IN_REQUEST} moves at once"));
            }
            let id = PartitionId { topic: named_topic(&self.image, topic)?.id, index: *index };
            match to {
                Some(to) => self.move_as_asked(id, to, request.may_change_replication_factor),
                None => self.cancel_as_asked(id),
            }
        });
        let answers = answers.collect();
        self.changes.remember(request.request, answers)
    }

    /// Starts one of the cluster's own moves, in place of any that is running. The first of `to` leads once it ends.
    pub fn start_move(&mut self, id: PartitionId, to: &[NodeId], bytes_per_second: Option<u64>) -> Result<(), Refusal> {
        self.retarget(id, to, bytes_per_second, true)
    }

    /// Goes back to the original replicas, if a move is running.
    ///
    /// An added replica that the ISR cannot spare stays, as one being removed, until an original one has caught up.
    pub fn cancel_move(&mut self, id: PartitionId) {
        let Some(running) = self.image.partition(id).and_then(|it| it.reassignment.as_ref()) else { return };
        let event = Event::Moved { to: running.original.clone(), bytes_per_second: None, elects_first: false };
        self.change(id, event, Cause::ReassignmentCancelled);
    }

    fn move_as_asked(&mut self, id: PartitionId, to: &[NodeId], may_change_factor: bool) -> Result<(), Refusal> {
        let (name, partition) = self.named_partition(id)?;
        let target = partition.target();
        if !may_change_factor && !to.is_empty() && to.len() != target.len() {
            let message =
                format!("{name} has {} replicas, and the request forbids making that {}", target.len(), to.len());
            return refuse(Reason::InvalidReplicationFactor, message);
        }
        // Asking again for a move that is running does not take its rate away.
        if *target == *to { Ok(()) } else { self.retarget(id, to, None, false) }
    }

    fn cancel_as_asked(&mut self, id: PartitionId) -> Result<(), Refusal> {
        let (name, partition) = self.named_partition(id)?;
        let Some(running) = &partition.reassignment else {
            return refuse(Reason::NoReassignmentInProgress, format!("{name} is not being reassigned"));
        };
        let mut holders = partition.isr.iter().chain(&partition.elr).chain(&partition.last_known);
        if !holders.any(|holder| running.original.contains(holder)) {
            let message = format!("the move of {name} cannot be cancelled: only added replicas hold its committed log");
            return refuse(Reason::InvalidReplicaAssignment, message);
        }
        self.cancel_move(id);
        Ok(())
    }

    fn retarget(
        &mut self,
        id: PartitionId,
        to: &[NodeId],
        bytes_per_second: Option<u64>,
        elects_first: bool,
    ) -> Result<(), Refusal> {
        let (name, partition) = self.named_partition(id)?;
        let to = self
            .check_replicas(to, &partition.replicas)
            .or_else(|why| refuse(Reason::InvalidReplicaAssignment, format!("the assignment of {name} {why}")))?;
        self.change(id, Event::Moved { to, bytes_per_second, elects_first }, Cause::Reassignment);
        Ok(())
    }

    fn named_partition(&self, id: PartitionId) -> Result<(String, &Partition), Refusal> {
        let Some(topic) = self.image.topic(id.topic) else {
            return refuse(Reason::UnknownTopicId, format!("no topic has the id {}", id.topic));
        };
        match topic.partition(id.index) {
            Some(partition) => Ok((format!("{}-{}", topic.name, id.index), partition)),
            None => refuse(Reason::UnknownTopicOrPartition, format!("'{}' has no partition {}", topic.name, id.index)),
        }
    }
}
