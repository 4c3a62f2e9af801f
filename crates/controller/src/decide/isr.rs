//! Checks the ISR changes that leaders propose. What a change then does to the partition is left to `partition`.

use highwater_common::NodeId;
use highwater_common::control::{AlterIsr, IsrProposal, Reason, Refusal};
use highwater_common::metadata::{Cause, Nodes};

use super::Decider;
use super::partition::Event;

impl Decider {
    /// Answers each proposal, in order. One that passes raises the partition epoch, even if the ISR stays as it is.
    pub fn alter_isr(&mut self, request: &AlterIsr) -> Result<Vec<Result<(), Refusal>>, Refusal> {
        self.current_broker(request.broker, request.epoch)?;
        let answers = request.proposals.iter().map(|proposal| {
            let isr = self.check_proposal(request.broker, proposal)?;
            self.change(proposal.partition, Event::Proposed(isr), Cause::LeaderProposed);
            Ok(())
        });
        Ok(answers.collect())
    }

    fn check_proposal(&self, sender: NodeId, proposal: &IsrProposal) -> Result<Nodes, Refusal> {
        let IsrProposal { partition: id, leader_epoch, partition_epoch, keep, admit } = proposal;
        let Some(topic) = self.image.topic(id.topic) else {
            return Err(Refusal::new(Reason::UnknownTopicId, format!("no topic has the id {}", id.topic)));
        };
        let refuse = |reason, why: String| Err(Refusal::new(reason, format!("{}-{}: {why}", topic.name, id.index)));
        let Some(partition) = topic.partition(id.index) else {
            return refuse(Reason::UnknownTopicOrPartition, "there is no such partition".into());
        };
        if *leader_epoch != partition.leader_epoch {
            let why = format!("the leader epoch is {}, not {leader_epoch}", partition.leader_epoch);
            return refuse(Reason::FencedLeaderEpoch, why);
        }
        if partition.leader != Some(sender) {
            return refuse(Reason::InvalidRequest, format!("broker {sender} is not the leader"));
        }
        if *partition_epoch != partition.partition_epoch {
            let why = format!("the partition epoch is {}, not {partition_epoch}", partition.partition_epoch);
            return refuse(Reason::InvalidUpdateVersion, why);
        }
        if !keep.contains(&sender) || keep.iter().any(|member| !partition.isr.contains(member)) {
            return refuse(Reason::InvalidRequest, "a proposal keeps the leader, and only members of the ISR".into());
        }

        let mut isr = Nodes::new();
        for member in keep.iter().chain(admit.iter().map(|(replica, _)| replica)) {
            if isr.contains(member) || !partition.replicas.contains(member) {
                return refuse(Reason::InvalidRequest, format!("broker {member} is named twice, or is not a replica"));
            }
            isr.push(*member);
        }
        for (replica, epoch) in admit {
            if partition.offline.contains(replica) {
                return refuse(Reason::IneligibleReplica, format!("the folder of its replica on {replica} has failed"));
            }
            // Under another epoch the broker may have another disk than the one that was seen to catch up.
            match self.current_broker(*replica, *epoch) {
                Ok(broker) if !broker.fenced => {}
                Ok(_) => return refuse(Reason::IneligibleReplica, format!("broker {replica} is fenced")),
                Err(stale) => return refuse(Reason::IneligibleReplica, stale.message),
            }
        }
        Ok(isr)
    }
}
