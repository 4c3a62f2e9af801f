//! The classic protocol: all members join, one of them assigns, and all fetch their assignments.
//!
//! What members offer and are assigned is opaque, so eager, cooperative and non-consumer protocols are all the same
//! here. Only finished generations are stored: a failover during a rebalance makes the members join again.

mod embedded;
mod join;
mod members;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_common::Timestamp;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::{HeartbeatRequest, OffsetCommitRequest};
use kafka_protocol::protocol::StrBytes;

pub(crate) use self::embedded::CONSUMER;
use self::members::{Member, Members, Terms};
use crate::context::{Context, Now};
use crate::insight::{MemberInsight, cause};
use crate::records::{Generation, GenerationMember, Key};

/// No heartbeat moves any of these deadlines.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Phase {
    #[default]
    Empty,
    /// The first rebalance of an empty group, which waits for a pause in the arrivals.
    Gathering {
        began: Instant,
        deadline: Instant,
    },
    Joining {
        deadline: Instant,
    },
    /// The leader has yet to send the assignments.
    Assigning {
        deadline: Instant,
    },
    /// `deadline` is for those members that have yet to ask for their assignments.
    Stable {
        deadline: Option<Instant>,
    },
}

#[derive(Default)]
pub(crate) struct ClassicGroup {
    phase: Phase,
    generation: i32,
    /// Empty while the group has only ever stored offsets.
    protocol_type: StrBytes,
    protocol: Option<StrBytes>,
    leader: Option<StrBytes>,
    members: Members,
    /// Ids that were handed out with MEMBER_ID_REQUIRED, and until when each may be used.
    invited: BTreeMap<StrBytes, Instant>,
    /// When the last generation was stored.
    since: Option<Timestamp>,
}

impl ClassicGroup {
    pub fn empty_since(since: Option<Timestamp>) -> Self {
        Self { since, ..Self::default() }
    }

    /// Every member starts with a whole session.
    pub fn load(stored: Generation, now: Now) -> Self {
        let Generation { protocol_type, number: generation, protocol, leader, since, members: stored } = stored;
        let mut members = Members::default();
        for GenerationMember { id, identity, rebalance_timeout, session_timeout, subscription, assignment } in stored {
            let protocols = vec![(protocol.clone().unwrap_or_default(), subscription)];
            let terms = Terms { session_timeout, rebalance_timeout, protocols };
            let session_ends = now.instant + session_timeout;
            members.remove(&id);
            members.insert(id, Member { identity, terms, assignment, parked: None, session_ends, synced: true });
        }
        let phase = if members.is_empty() { Phase::Empty } else { Phase::Stable { deadline: None } };
        Self { phase, generation, protocol_type, protocol, leader, members, invited: BTreeMap::new(), since }
    }

    fn store(&mut self, cx: &mut Context) {
        self.since = Some(cx.now.wall);
        let protocol = self.protocol.clone().unwrap_or_default();
        let members = self.members.iter().map(|(id, member)| GenerationMember {
            id: id.clone(),
            identity: member.identity.clone(),
            rebalance_timeout: member.terms.rebalance_timeout,
            session_timeout: member.terms.session_timeout,
            subscription: member.metadata(&protocol),
            assignment: member.assignment.clone(),
        });
        let generation = Generation {
            protocol_type: self.protocol_type.clone(),
            number: self.generation,
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            since: self.since,
            members: members.collect(),
        };
        cx.write(Key::Generation, &generation);
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    /// Whether it has members, or is about to.
    pub fn is_in_use(&self) -> bool {
        !self.is_empty() || !self.invited.is_empty()
    }

    pub fn since(&self) -> Option<Timestamp> {
        self.since
    }

    pub fn generation(&self) -> i32 {
        self.generation
    }

    pub fn protocol_type(&self) -> &StrBytes {
        &self.protocol_type
    }

    pub fn protocol(&self) -> Option<&str> {
        self.protocol.as_deref()
    }

    pub fn state(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining { .. } => "PreparingRebalance",
            Phase::Assigning { .. } => "CompletingRebalance",
            Phase::Stable { .. } => "Stable",
        }
    }

    fn is_joining(&self) -> bool {
        matches!(self.phase, Phase::Gathering { .. } | Phase::Joining { .. })
    }

    /// Checks that the sender is a member of this generation, which also shows that it is alive.
    pub fn hear_from(
        &mut self,
        cx: &mut Context,
        id: &StrBytes,
        instance_id: Option<&StrBytes>,
        generation: i32,
    ) -> Result<(), ResponseError> {
        self.members.check(id, instance_id)?;
        if generation != self.generation {
            return Err(ResponseError::IllegalGeneration);
        }
        self.members.get_mut(id).expect("checked").renew_session(cx);
        Ok(())
    }

    pub fn heartbeat(&mut self, cx: &mut Context, request: &HeartbeatRequest) -> Result<(), ResponseError> {
        self.hear_from(cx, &request.member_id, request.group_instance_id.as_ref(), request.generation_id)?;
        if self.is_joining() { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// A member may commit until the next generation begins, which is how it saves its work before it joins again.
    pub fn check_commit(&mut self, cx: &mut Context, request: &OffsetCommitRequest) -> Result<(), ResponseError> {
        let generation = request.generation_id_or_member_epoch;
        if generation < 0 && self.is_empty() {
            return Ok(());
        }
        self.hear_from(cx, &request.member_id, request.group_instance_id.as_ref(), generation)?;
        if matches!(self.phase, Phase::Assigning { .. }) { Err(ResponseError::RebalanceInProgress) } else { Ok(()) }
    }

    /// The topics whose offsets are in use. `None` if any may be.
    pub fn subscribed_topics(&self) -> Result<Option<BTreeSet<StrBytes>>, ResponseError> {
        if !self.is_empty() && self.protocol_type != *CONSUMER {
            return Err(ResponseError::NonEmptyGroup);
        }
        Ok(self.members.subscribed_topics())
    }

    /// Answers each of `leavers`, and rebalances once for all of them.
    pub fn leave(&mut self, cx: &mut Context, leavers: &[MemberIdentity]) -> Vec<Result<(), ResponseError>> {
        let mut first_cause = None;
        let leave = |leaver: &MemberIdentity| {
            let instance_id = leaver.group_instance_id.as_ref();
            // An operator removes a static member by its instance id alone.
            let named = instance_id.filter(|_| leaver.member_id.is_empty()).and_then(|id| self.members.holder_of(id));
            let id = named.unwrap_or(&leaver.member_id).clone();
            if self.invited.remove(&id).is_none() {
                self.members.check(&id, instance_id)?;
                self.dismiss(cx, &id);
                first_cause.get_or_insert_with(|| cause(&id, "left", leaver.reason.as_deref()));
            }
            Ok(())
        };
        let answers = leavers.iter().map(leave).collect();
        self.carry_on(cx, first_cause);
        answers
    }

    /// Acts on the deadlines that have passed, and asks to be woken for the others.
    pub fn wake(&mut self, cx: &mut Context) {
        self.invited.retain(|_, deadline| !cx.is_due(*deadline));
        let mut first_cause = None;
        for id in self.members.ids_where(|member| member.parked.is_none() && cx.is_due(member.session_ends)) {
            self.dismiss(cx, &id);
            first_cause.get_or_insert_with(|| cause(&id, "stopped sending heartbeats", None));
        }
        if let Phase::Assigning { deadline } | Phase::Stable { deadline: Some(deadline) } = self.phase
            && cx.is_due(deadline)
        {
            for id in self.members.ids_where(|member| !member.synced) {
                self.dismiss(cx, &id);
                first_cause.get_or_insert_with(|| cause(&id, "did not send SyncGroup in time", None));
            }
        }
        self.carry_on(cx, first_cause);
    }

    fn dismiss(&mut self, cx: &mut Context, id: &StrBytes) {
        if let Some((_, Member { parked: Some(parked), .. })) = self.members.remove(id) {
            parked.fail(cx, &StrBytes::new(), ResponseError::UnknownMemberId);
        }
    }

    pub fn describe(&self) -> DescribedGroup {
        let protocol = self.protocol.as_ref().filter(|_| matches!(self.phase, Phase::Stable { .. }));
        let members = self.members.iter().map(|(id, member)| {
            DescribedGroupMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.identity.instance_id.clone())
                .with_client_id(member.identity.client_id.clone())
                .with_client_host(member.identity.host.clone())
                .with_member_metadata(protocol.map(|protocol| member.metadata(protocol)).unwrap_or_default())
                .with_member_assignment(protocol.map(|_| member.assignment.clone()).unwrap_or_default())
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_protocol_type(self.protocol_type.clone())
            .with_protocol_data(protocol.cloned().unwrap_or_default())
            .with_members(members.collect())
    }

    pub fn member_insights(&self) -> Vec<MemberInsight> {
        let insights = self.members.iter().map(|(id, member)| {
            let assignment = Some(&member.assignment).filter(|_| self.protocol_type == *CONSUMER);
            let assigned = assignment.and_then(|assignment| embedded::assigned_partitions(assignment).ok());
            MemberInsight::new(id, &member.identity, assigned.unwrap_or_default())
        });
        insights.collect()
    }
}
