//! The second half of a classic rebalance: followers wait for the leader's assignments, which are stored and relayed.

use std::collections::BTreeMap;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{SyncGroupRequest, SyncGroupResponse};
use kafka_protocol::protocol::StrBytes;

use super::members::Parked;
use super::{ClassicGroup, Phase};
use crate::context::{Context, Ticket};
use crate::insight::cause;
use crate::limits::MAX_ASSIGNMENT_BYTES;
use crate::message::Response;

impl ClassicGroup {
    /// Answers `ticket` now or when the leader has assigned, unless it refuses.
    pub fn sync(&mut self, cx: &mut Context, ticket: Ticket, request: &SyncGroupRequest) -> Result<(), ResponseError> {
        let id = &request.member_id;
        self.hear_from(cx, id, request.group_instance_id.as_ref(), request.generation_id)?;
        let differs =
            |sent: &Option<StrBytes>, own: Option<&StrBytes>| sent.is_some() && own.is_some() && sent.as_ref() != own;
        if differs(&request.protocol_type, Some(&self.protocol_type))
            || differs(&request.protocol_name, self.protocol.as_ref())
        {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        if self.is_joining() {
            return Err(ResponseError::RebalanceInProgress);
        }

        let member = self.members.get_mut(id).expect("the member was checked");
        member.synced = true;
        if let Some(superseded) = member.parked.replace(Parked::Sync { ticket }) {
            superseded.fail(cx, id, ResponseError::RebalanceInProgress);
        }
        let phase = self.phase;
        match phase {
            Phase::Assigning { .. } if self.leader.as_ref() != Some(id) => {}
            Phase::Assigning { deadline } if self.assign(request) => {
                self.phase = Phase::Stable { deadline: Some(deadline) };
                self.store(cx);
                cx.history.end(cx.now);
                for (id, ticket) in self.members.unpark_syncs(cx) {
                    cx.reply(ticket, self.synced(&id));
                }
            }
            Phase::Assigning { .. } => {
                // Kafka's answer to a group that is too large to store.
                for (id, ticket) in self.members.unpark_syncs(cx) {
                    Parked::Sync { ticket }.fail(cx, &id, ResponseError::UnknownServerError);
                }
                self.carry_on(cx, Some(cause(id, "sent assignments that are too large to store", None)));
            }
            _ => {
                self.members.get_mut(id).expect("the member was checked").parked = None;
                cx.reply(ticket, self.synced(id));
            }
        }
        Ok(())
    }

    /// Takes the leader's assignments, unless they are too large. A member that it left out gets no bytes.
    fn assign(&mut self, request: &SyncGroupRequest) -> bool {
        let given: BTreeMap<_, _> = request.assignments.iter().map(|one| (&one.member_id, &one.assignment)).collect();
        if given.values().map(|assignment| assignment.len()).sum::<usize>() > MAX_ASSIGNMENT_BYTES {
            return false;
        }
        for (id, member) in self.members.iter_mut() {
            member.assignment = given.get(id).map(|assignment| Bytes::copy_from_slice(assignment)).unwrap_or_default();
        }
        true
    }

    fn synced(&self, id: &StrBytes) -> Response {
        let response = SyncGroupResponse::default()
            .with_protocol_type(Some(self.protocol_type.clone()))
            .with_protocol_name(self.protocol.clone())
            .with_assignment(self.members.get(id).map(|member| member.assignment.clone()).unwrap_or_default());
        Response::SyncGroup(response)
    }
}
