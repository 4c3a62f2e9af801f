//! The first half of a classic rebalance: who may join, when a rebalance starts, and when all are answered.

use std::collections::BTreeSet;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::{JoinGroupRequest, JoinGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::members::{FIXED_BYTES, Member, Parked, Terms};
use super::{ClassicGroup, Phase};
use crate::context::{Caller, Context, Ticket, millis, owned, prefix};
use crate::insight::cause;
use crate::limits::{MAX_MEMBERSHIP_BYTES, MAX_STRING_BYTES};
use crate::message::Response;

/// How much of a client id or an instance id goes into a member id.
const ID_PREFIX_BYTES: usize = 255;

/// What an id that was handed out is counted as until it is used.
const INVITATION_BYTES: usize = FIXED_BYTES + ID_PREFIX_BYTES;

/// One JoinGroup, while it is handled.
struct Join<'a> {
    request: &'a JoinGroupRequest,
    caller: &'a Caller,
    ticket: Ticket,
}

impl Join<'_> {
    fn parked(&self) -> Parked {
        Parked::Join { ticket: self.ticket, version: self.caller.version }
    }

    fn cause(&self, id: &str, deed: &str) -> Option<String> {
        Some(cause(id, deed, self.request.reason.as_deref()))
    }

    fn terms(&self, cx: &Context) -> Result<Terms, ResponseError> {
        let request = self.request;
        let allowed = cx.config.min_session_timeout..=cx.config.max_session_timeout;
        let session_timeout = millis(request.session_timeout_ms).filter(|timeout| allowed.contains(timeout));
        let session_timeout = session_timeout.ok_or(ResponseError::InvalidSessionTimeout)?;
        let names = request.protocols.iter().map(|protocol| &protocol.name);
        let mut strings = names.chain(&request.group_instance_id).chain([&request.protocol_type]);
        if strings.any(|text| text.len() > MAX_STRING_BYTES) {
            return Err(ResponseError::InvalidRequest);
        }
        let mut seen = BTreeSet::new();
        let distinct = request.protocols.iter().filter(|protocol| seen.insert(&protocol.name));
        let protocols = distinct.map(|protocol| (owned(&protocol.name), Bytes::copy_from_slice(&protocol.metadata)));
        let rebalance_timeout = millis(request.rebalance_timeout_ms).unwrap_or(session_timeout);
        Ok(Terms { session_timeout, rebalance_timeout, protocols: protocols.collect() })
    }

    fn mint_member_id(&self, cx: &mut Context) -> StrBytes {
        let name = self.request.group_instance_id.as_ref().unwrap_or(&self.caller.client_id);
        StrBytes::from_string(format!("{}-{}", prefix(name, ID_PREFIX_BYTES), cx.mint_id()))
    }
}

impl ClassicGroup {
    /// Answers `ticket` now or when the rebalance is ready, unless it refuses.
    pub fn join(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        ticket: Ticket,
        request: &JoinGroupRequest,
    ) -> Result<(), ResponseError> {
        let join = Join { request, caller, ticket };
        let terms = join.terms(cx)?;
        let (id, instance_id) = (&request.member_id, request.group_instance_id.as_ref());
        let replaced = instance_id.filter(|_| id.is_empty()).and_then(|id| self.members.holder_of(id)).cloned();
        self.check_protocols(request, &terms)?;
        let invited = instance_id.is_none() && self.invited.contains_key(id);
        if !id.is_empty() && !invited {
            self.members.check(id, instance_id)?;
        }
        self.check_room(cx, &join, &terms, self.members.get(replaced.as_ref().unwrap_or(id)))?;

        if let Some(replaced) = replaced {
            self.replace_static_member(cx, &join, terms, &replaced);
        } else if let Some((id, _)) = self.invited.remove_entry(id) {
            self.add_member(cx, &join, terms, id);
        } else if !id.is_empty() {
            self.rejoin(cx, &join, terms);
        } else if instance_id.is_none() && caller.version >= 4 {
            // A client that retries its first join must not leave a member behind each time.
            let id = join.mint_member_id(cx);
            join.parked().fail(cx, &id, ResponseError::MemberIdRequired);
            self.invited.insert(id, cx.deadline(terms.session_timeout));
        } else {
            let id = join.mint_member_id(cx);
            self.add_member(cx, &join, terms, id);
        }
        Ok(())
    }

    fn check_protocols(&self, request: &JoinGroupRequest, terms: &Terms) -> Result<(), ResponseError> {
        let type_fits = match self.members.is_empty() {
            true => !request.protocol_type.is_empty(),
            false => request.protocol_type == self.protocol_type,
        };
        let fits = type_fits && terms.protocols.iter().any(|(name, _)| self.members.all_speak(name));
        if fits { Ok(()) } else { Err(ResponseError::InconsistentGroupProtocol) }
    }

    /// `existing` is the member that the join renews or replaces.
    fn check_room(
        &self,
        cx: &Context,
        join: &Join,
        terms: &Terms,
        existing: Option<&Member>,
    ) -> Result<(), ResponseError> {
        // During a rebalance the places go to whoever comes first, which shrinks a group whose limit was lowered.
        let has_place = match self.is_joining() {
            true => existing.is_some_and(Member::has_joined) || self.members.joined() < cx.config.max_size,
            false => existing.is_some() || self.members.len() < cx.config.max_size,
        };
        let instance_id = join.request.group_instance_id.as_ref();
        let identity = INVITATION_BYTES + join.caller.client_id.len() + instance_id.map_or(0, |id| id.len());
        let added = existing.map_or(terms.bytes() + identity, |old| terms.bytes().saturating_sub(old.terms.bytes()));
        let bytes = self.members.bytes() + self.invited.len() * INVITATION_BYTES + added;
        let fits = added == 0 || bytes <= MAX_MEMBERSHIP_BYTES;
        if has_place && fits { Ok(()) } else { Err(ResponseError::GroupMaxSizeReached) }
    }

    fn add_member(&mut self, cx: &mut Context, join: &Join, terms: Terms, id: StrBytes) {
        if self.members.is_empty() {
            self.protocol_type = owned(&join.request.protocol_type);
            self.leader = Some(id.clone());
        }
        let member = Member {
            identity: join.caller.identity(join.request.group_instance_id.as_ref()),
            session_ends: cx.deadline(terms.session_timeout),
            terms,
            assignment: Bytes::new(),
            parked: Some(join.parked()),
            synced: false,
        };
        let (cause, patience) = (join.cause(&id, "joined"), member.terms.rebalance_timeout);
        self.members.insert(id, member);
        if self.phase == Phase::Empty {
            self.phase = Phase::Gathering { began: cx.now.instant, deadline: cx.now.instant };
        }
        if let Phase::Gathering { began, deadline } = &mut self.phase {
            let pause_ends = cx.now.instant + cx.config.initial_rebalance_delay;
            *deadline = pause_ends.min(*began + patience).max(*deadline);
        }
        self.carry_on(cx, cause);
    }

    fn rejoin(&mut self, cx: &mut Context, join: &Join, terms: Terms) {
        let (id, mut member) = self.members.remove(&join.request.member_id).expect("the member was checked");
        let unchanged = member.terms.protocols == terms.protocols;
        // A leader joins again to have the partitions assigned anew. Anyone else may just have missed the answer.
        let missed_the_answer = match self.phase {
            Phase::Assigning { .. } => unchanged,
            Phase::Stable { .. } => unchanged && self.leader.as_ref() != Some(&id),
            _ => false,
        };
        member.terms = terms;
        member.renew_session(cx);
        if let Some(superseded) = std::mem::replace(&mut member.parked, (!missed_the_answer).then(|| join.parked())) {
            superseded.fail(cx, &id, ResponseError::RebalanceInProgress);
        }
        self.members.insert(id.clone(), member);
        if missed_the_answer {
            cx.reply(join.ticket, Response::JoinGroup(self.joined(&id)));
        } else {
            let deed =
                if unchanged { "asked for a rebalance" } else { "changed its subscription or gave up partitions" };
            self.carry_on(cx, join.cause(&id, deed));
        }
    }

    /// A new process takes over an instance id. In a stable group it gets the old one's assignment, with no rebalance.
    fn replace_static_member(&mut self, cx: &mut Context, join: &Join, terms: Terms, replaced: &StrBytes) {
        let (old_id, mut member) = self.members.remove(replaced).expect("an instance id has a member");
        if let Some(parked) = member.parked.take() {
            parked.fail(cx, &old_id, ResponseError::FencedInstanceId);
        }
        let id = join.mint_member_id(cx);
        let leads = self.leader.as_ref() == Some(&old_id);
        if leads {
            self.leader = Some(id.clone());
        }
        member.identity = join.caller.identity(join.request.group_instance_id.as_ref());
        member.terms = terms;
        member.renew_session(cx);
        self.members.insert(id.clone(), member);

        if matches!(self.phase, Phase::Stable { .. }) && self.members.vote(self.protocol.as_ref()) == self.protocol {
            self.store(cx);
            let mut response = self.joined(&id);
            if leads && join.caller.version >= 9 {
                response.skip_assignment = true;
            } else if leads {
                // An older client cannot be told to skip the assignment, so it must not learn that it leads.
                (response.leader, response.members) = (old_id, Vec::new());
            }
            cx.reply(join.ticket, Response::JoinGroup(response));
        } else {
            let (id, member) = self.members.remove(&id).expect("just inserted");
            let cause = join.cause(&id, "restarted");
            self.members.insert(id, Member { parked: Some(join.parked()), ..member });
            self.carry_on(cx, cause);
        }
    }

    /// Starts a rebalance if there is a `cause` and none is under way, and ends the wait for joins if it is over.
    pub(super) fn carry_on(&mut self, cx: &mut Context, cause: Option<String>) {
        if let Some(cause) = cause {
            cx.history.begin(cx.now, cause);
            if !self.is_joining() {
                for (id, ticket) in self.members.unpark_syncs(cx) {
                    Parked::Sync { ticket }.fail(cx, &id, ResponseError::RebalanceInProgress);
                }
                self.phase = Phase::Joining { deadline: cx.deadline(self.members.longest_rebalance_timeout()) };
            }
        }
        let all_joined = self.members.joined() == self.members.len() && self.invited.is_empty();
        match self.phase {
            Phase::Gathering { deadline, .. } if self.members.is_empty() || cx.is_due(deadline) => self.end_joins(cx),
            Phase::Joining { deadline } if all_joined || cx.is_due(deadline) => self.end_joins(cx),
            _ => {}
        }
    }

    /// Begins the next generation. A static member that has not joined keeps its place until its session ends.
    fn end_joins(&mut self, cx: &mut Context) {
        for id in self.members.ids_where(|member| !member.has_joined() && member.identity.instance_id.is_none()) {
            self.dismiss(cx, &id);
        }
        let timeout = self.members.longest_rebalance_timeout();
        if !self.leader.as_ref().and_then(|id| self.members.get(id)).is_some_and(Member::has_joined) {
            self.leader = self.members.iter().find(|(_, member)| member.has_joined()).map(|(id, _)| id.clone());
        }
        if self.leader.is_none() && !self.members.is_empty() {
            // Only absent static members are left. Nobody is waiting, and nobody could assign.
            self.phase = Phase::Joining { deadline: cx.deadline(timeout.max(cx.config.min_session_timeout)) };
            return;
        }

        self.generation += 1;
        self.protocol = self.members.vote(self.protocol.as_ref());
        if self.members.is_empty() {
            self.phase = Phase::Empty;
            self.store(cx);
            cx.history.end(cx.now);
            return;
        }
        self.phase = Phase::Assigning { deadline: cx.deadline(timeout) };
        self.members.iter_mut().for_each(|(_, member)| member.synced = false);
        for (id, ticket) in self.members.unpark_joins(cx) {
            cx.reply(ticket, Response::JoinGroup(self.joined(&id)));
        }
    }

    /// The answer to a join that succeeded. Only the leader is told of the members.
    fn joined(&self, id: &StrBytes) -> JoinGroupResponse {
        let protocol = self.protocol.clone().unwrap_or_default();
        let describe = |(id, member): (&StrBytes, &Member)| {
            JoinGroupResponseMember::default()
                .with_member_id(id.clone())
                .with_group_instance_id(member.identity.instance_id.clone())
                .with_metadata(member.metadata(&protocol))
        };
        let leads = self.leader.as_ref() == Some(id);
        JoinGroupResponse::default()
            .with_members(if leads { self.members.iter().map(describe).collect() } else { Vec::new() })
            .with_generation_id(self.generation)
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(Some(protocol))
            .with_leader(self.leader.clone().unwrap_or_default())
            .with_member_id(id.clone())
    }
}
