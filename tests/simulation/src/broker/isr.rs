//! Asks a leader whether its ISR should change, and carries its proposals to the controller.

use highwater_broker::core::FetchPosition;
use highwater_broker::partition::Partition;
use highwater_common::control::{AlterIsr, IsrProposal};

use super::{Hosted, Node};
use crate::env::Env;
use crate::message::{Actor, Message};
use crate::plan::Bug;
use crate::reached::Path;
use crate::story::tell;

impl Hosted {
    pub(super) fn review(&mut self, env: &mut Env, node: &Node) {
        let Partition { replica, log } = &mut self.partition;
        let may_admit = env.bug != Some(Bug::IgnoreAdmissionInFlight);
        let eligible = |id, epoch| may_admit && node.image.is_eligible(id, epoch);
        if let Some(proposal) = replica.review(env.instant(), log.id(), log.end(), env.plan.max_lag, eligible) {
            self.propose(env, node, proposal);
        }
    }

    fn propose(&mut self, env: &mut Env, node: &Node, proposal: IsrProposal) {
        let epoch = node.session.expect("a leader is registered").epoch;
        let request = AlterIsr { broker: node.id, epoch, proposals: vec![proposal.clone()] };
        let pending = env.call(node.actor(), Actor::Controller, Message::AlterIsr(Box::new(request)));
        self.proposal = Some((pending, proposal));
    }

    pub(super) fn end_proposal(&mut self, env: &Env, accepted: bool) {
        if let Some((_, proposal)) = self.proposal.take().filter(|_| !accepted) {
            self.partition.replica.on_proposal_failed(env.instant(), &proposal);
        }
    }

    pub(super) fn expire_proposal(&mut self, env: &mut Env) {
        let Some((_, proposal)) = self.proposal.as_ref().filter(|(it, _)| it.deadline <= env.now) else { return };
        for (follower, _) in &proposal.admit {
            tell!(env, "{}: the admission of broker {follower} is in doubt", self.partition.name());
            env.checker.reached.note(Path::AdmissionInDoubt);
        }
        self.end_proposal(env, false);
    }

    /// [`Bug::IgnoreAdmissionInFlight`]: a proposal that is right in every way, and that the replica knows nothing of.
    pub(super) fn admit_unannounced(&mut self, env: &mut Env, node: &Node, position: FetchPosition) {
        let replica = &self.partition.replica;
        let (Ok(leading), Some(state)) = (replica.leading(None), node.image.partition(self.id())) else { return };
        let has_caught_up = position.log_end >= replica.high_watermark().max(leading.epoch_start());
        if has_caught_up && self.proposal.is_none() && !state.isr.contains(&position.follower) {
            let proposal = IsrProposal {
                partition: self.id(),
                leader_epoch: state.leader_epoch,
                partition_epoch: state.partition_epoch,
                keep: state.isr.clone(),
                admit: vec![(position.follower, position.broker_epoch)],
            };
            self.propose(env, node, proposal);
        }
    }
}
