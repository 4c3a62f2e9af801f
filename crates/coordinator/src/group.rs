//! One group: its offsets, and its members under one protocol or the other. Routes each request to them.

use highwater_common::metadata::Image;
use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::offset_fetch_request::OffsetFetchRequestGroup;
use kafka_protocol::messages::offset_fetch_response::OffsetFetchResponseGroup;
use kafka_protocol::messages::{
    ConsumerGroupHeartbeatRequest, GroupId, HeartbeatResponse, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse,
    OffsetCommitRequest, OffsetDeleteRequest, OffsetDeleteResponse, consumer_group_describe_response,
    describe_groups_response,
};
use kafka_protocol::protocol::StrBytes;

use crate::classic::{CONSUMER, ClassicGroup};
use crate::consumer::{ConsumerGroup, Refusal, check_heartbeat};
use crate::context::{Caller, Context, Ticket, owned, prefix};
use crate::insight::{GroupInsight, GroupProtocol, Rebalance};
use crate::message::{Request, Response, error_code};
use crate::offsets::Offsets;
use crate::records::Key;

#[derive(Default)]
pub(crate) enum Membership {
    /// There is no such group: not yet, or no longer.
    #[default]
    Absent,
    /// Also a group that only stores offsets.
    Classic(Box<ClassicGroup>),
    Consumer(Box<ConsumerGroup>),
}

#[derive(Default)]
pub(crate) struct Group {
    pub membership: Membership,
    pub offsets: Offsets,
}

type Outcome<T = ()> = Result<T, ResponseError>;

impl Group {
    pub fn exists(&self) -> bool {
        !matches!(self.membership, Membership::Absent)
    }

    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Absent => false,
            Membership::Classic(group) => !group.is_empty(),
            Membership::Consumer(group) => !group.is_empty(),
        }
    }

    pub fn member_count(&self) -> usize {
        match &self.membership {
            Membership::Absent => 0,
            Membership::Classic(group) => group.member_count(),
            Membership::Consumer(group) => group.member_count(),
        }
    }

    /// Sees to it that `ticket` is answered, now or later, unless it refuses. A refusal has changed nothing.
    pub fn handle(&mut self, cx: &mut Context, caller: &Caller, ticket: Ticket, request: &Request) -> Outcome {
        let (id, version) = (GroupId(cx.group_id.clone()), caller.version);
        let response = match (request, &mut self.membership) {
            (Request::JoinGroup(request), _) => return self.join(cx, caller, ticket, request),
            (Request::SyncGroup(request), Membership::Classic(group)) => return group.sync(cx, ticket, request),
            (Request::Heartbeat(request), Membership::Classic(group)) => {
                group.heartbeat(cx, request)?;
                cx.reply_at_once(ticket, Response::Heartbeat(HeartbeatResponse::default()));
                return Ok(());
            }
            (Request::SyncGroup(_) | Request::Heartbeat(_), _) => return Err(ResponseError::UnknownMemberId),
            (Request::ConsumerGroupHeartbeat(request), _) => {
                if let Err(refusal) = self.consumer_heartbeat(cx, caller, ticket, request) {
                    cx.reply_at_once(ticket, refusal.response());
                }
                return Ok(());
            }
            (Request::LeaveGroup(request), _) => Response::LeaveGroup(self.leave(cx, request, version)),
            (Request::OffsetCommit(request), _) => self.commit(cx, request, version, None),
            (Request::TxnOffsetCommit(producer, request), _) => self.commit(cx, request, version, Some(producer.id)),
            (Request::OffsetFetch(asked) | Request::StableOffsetFetch(asked), _) => {
                let only_stable = matches!(request, Request::StableOffsetFetch(_));
                Response::OffsetFetch(self.fetch(cx, asked, only_stable)?.with_group_id(id))
            }
            (Request::OffsetDelete(request), _) => Response::OffsetDelete(self.delete_offsets(cx, request)?),
            (Request::DeleteGroups(_), _) => {
                self.delete(cx)?;
                Response::DeleteGroups(DeletableGroupResult::default().with_group_id(id))
            }
            (Request::DescribeGroups(_), Membership::Classic(group)) => {
                Response::DescribeGroups(group.describe().with_group_id(id))
            }
            (Request::DescribeGroups(_), _) => {
                let mut dead = describe_groups_response::DescribedGroup::default().with_group_state("Dead".into());
                if version >= 6 {
                    dead.error_code = ResponseError::GroupIdNotFound.code();
                    dead.error_message = Some(StrBytes::from_string(self.why_not_found(cx, GroupProtocol::Classic)));
                }
                Response::DescribeGroups(dead.with_group_id(id))
            }
            (Request::ConsumerGroupDescribe(_), Membership::Consumer(group)) => {
                Response::ConsumerGroupDescribe(group.describe(cx.image).with_group_id(id))
            }
            (Request::ConsumerGroupDescribe(_), _) => Response::ConsumerGroupDescribe(
                consumer_group_describe_response::DescribedGroup::default()
                    .with_group_id(id)
                    .with_error_code(ResponseError::GroupIdNotFound.code())
                    .with_error_message(Some(StrBytes::from_string(self.why_not_found(cx, GroupProtocol::Consumer)))),
            ),
            (Request::ListGroups(_), _) => unreachable!("the shard lists its groups"),
        };
        cx.reply(ticket, response);
        Ok(())
    }

    /// In Kafka's words, which its tools print.
    fn why_not_found(&self, cx: &Context, wanted: GroupProtocol) -> String {
        let id = prefix(cx.group_id, 500);
        match self.exists() {
            true => format!("Group {id} is not a {} group.", wanted.name()),
            false => format!("Group {id} not found."),
        }
    }

    fn join(&mut self, cx: &mut Context, caller: &Caller, ticket: Ticket, request: &JoinGroupRequest) -> Outcome {
        if let Membership::Classic(group) = &mut self.membership {
            return group.join(cx, caller, ticket, request);
        }
        if self.has_members() {
            return Err(ResponseError::InconsistentGroupProtocol);
        }
        let mut group = Box::new(ClassicGroup::empty_since(self.empty_since()));
        group.join(cx, caller, ticket, request)?;
        self.replace_membership(cx, Membership::Classic(group));
        Ok(())
    }

    fn consumer_heartbeat(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        ticket: Ticket,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(), Refusal> {
        check_heartbeat(request, caller.version)?;
        if let Membership::Consumer(group) = &mut self.membership {
            return group.heartbeat(cx, caller, ticket, request);
        }
        if self.has_members() {
            let message = "the group has members that use group.protocol=classic, and a group cannot mix protocols: \
                           stop them all first, and the group keeps its offsets";
            return Err(Refusal(ResponseError::GroupIdNotFound, message.into()));
        }
        if request.member_epoch != 0 {
            return Err(Refusal(ResponseError::GroupIdNotFound, self.why_not_found(cx, GroupProtocol::Consumer)));
        }
        let mut group = Box::<ConsumerGroup>::default();
        group.heartbeat(cx, caller, ticket, request)?;
        self.replace_membership(cx, Membership::Consumer(group));
        Ok(())
    }

    /// Erases the records of the present membership, which is empty.
    fn replace_membership(&mut self, cx: &mut Context, next: Membership) {
        match std::mem::replace(&mut self.membership, next) {
            Membership::Absent => {}
            Membership::Classic(_) => cx.erase(Key::Generation),
            Membership::Consumer(group) => group.erase(cx),
        }
    }

    fn leave(&mut self, cx: &mut Context, request: &LeaveGroupRequest, version: i16) -> LeaveGroupResponse {
        let sender = [MemberIdentity::default().with_member_id(request.member_id.clone())];
        let leavers = if version < 3 { &sender } else { &request.members[..] };
        let outcomes = match &mut self.membership {
            Membership::Absent => vec![Err(ResponseError::UnknownMemberId); leavers.len()],
            Membership::Classic(group) => group.leave(cx, leavers),
            Membership::Consumer(group) => group.leave(cx, leavers),
        };
        if version < 3 {
            return LeaveGroupResponse::default().with_error_code(error_code(outcomes[0]));
        }
        let members = leavers.iter().zip(outcomes).map(|(leaver, outcome)| {
            MemberResponse::default()
                .with_member_id(owned(&leaver.member_id))
                .with_group_instance_id(leaver.group_instance_id.as_deref().map(owned))
                .with_error_code(error_code(outcome))
        });
        LeaveGroupResponse::default().with_members(members.collect())
    }

    fn commit(
        &mut self,
        cx: &mut Context,
        request: &OffsetCommitRequest,
        version: i16,
        transaction: Option<ProducerId>,
    ) -> Response {
        let (generation, member, instance) =
            (request.generation_id_or_member_epoch, &request.member_id, request.group_instance_id.as_ref());
        let allowed = match &mut self.membership {
            Membership::Absent if generation < 0 => Ok(()),
            // Before KIP-447 a producer does not say whose offsets it commits, and only its own epoch fences it.
            _ if transaction.is_some() && generation < 0 && member.is_empty() && instance.is_none() => Ok(()),
            Membership::Classic(group) if transaction.is_some() && !(generation < 0 && group.is_empty()) => {
                group.hear_from(cx, member, instance, generation)
            }
            Membership::Consumer(group) if transaction.is_some() && !(generation < 0 && group.is_empty()) => {
                // Producers do not know the consumer protocol's error.
                let is_stale = |error| error == ResponseError::StaleMemberEpoch;
                group
                    .check_epoch(member, generation)
                    .map_err(|it| if is_stale(it) { ResponseError::IllegalGeneration } else { it })
            }
            Membership::Absent if version >= 9 => Err(ResponseError::GroupIdNotFound),
            Membership::Absent => Err(ResponseError::IllegalGeneration),
            Membership::Classic(group) => group.check_commit(cx, request),
            Membership::Consumer(group) => group.check_commit(request, version),
        };
        let written = cx.output.bytes;
        let response = self.offsets.commit(cx, request, allowed, transaction);
        cx.history.commits += u64::from(cx.output.bytes > written);
        if !self.exists() && !self.offsets.is_empty() {
            self.membership = Membership::Classic(Box::default());
        }
        Response::OffsetCommit(response)
    }

    fn fetch(
        &self,
        cx: &Context,
        request: &OffsetFetchRequestGroup,
        only_stable: bool,
    ) -> Outcome<OffsetFetchResponseGroup> {
        let member_id = request.member_id.clone().unwrap_or_default();
        if let Membership::Consumer(group) = &self.membership
            && (!member_id.is_empty() || request.member_epoch >= 0)
        {
            group.check_epoch(&member_id, request.member_epoch)?;
        }
        Ok(OffsetFetchResponseGroup::default().with_topics(self.offsets.fetch(
            cx.image,
            request.topics.as_deref(),
            only_stable,
        )))
    }

    fn delete_offsets(&mut self, cx: &mut Context, request: &OffsetDeleteRequest) -> Outcome<OffsetDeleteResponse> {
        let subscribed: Box<dyn Fn(&StrBytes) -> bool> = match &self.membership {
            Membership::Absent => return Err(ResponseError::GroupIdNotFound),
            Membership::Classic(group) => {
                let topics = group.subscribed_topics()?;
                Box::new(move |topic| topics.as_ref().is_none_or(|topics| topics.contains(topic)))
            }
            Membership::Consumer(group) => Box::new(|topic| group.subscribes_to(topic)),
        };
        let topics = request.topics.iter().map(|topic| self.offsets.delete(cx, topic, subscribed(&topic.name)));
        Ok(OffsetDeleteResponse::default().with_topics(topics.collect()))
    }

    fn delete(&mut self, cx: &mut Context) -> Outcome {
        if !self.exists() {
            return Err(ResponseError::GroupIdNotFound);
        }
        if self.has_members() {
            return Err(ResponseError::NonEmptyGroup);
        }
        self.offsets.erase_all(cx);
        self.replace_membership(cx, Membership::Absent);
        Ok(())
    }

    pub fn wake(&mut self, cx: &mut Context) {
        match &mut self.membership {
            Membership::Absent => {}
            Membership::Classic(group) => group.wake(cx),
            Membership::Consumer(group) => group.wake(cx),
        }
    }

    /// When a group without members lost its last one, if it ever had any.
    fn empty_since(&self) -> Option<Timestamp> {
        match &self.membership {
            Membership::Absent => None,
            Membership::Classic(group) => group.since(),
            Membership::Consumer(group) => group.empty_since(),
        }
    }

    /// Expires the offsets of a group that nobody uses, and then the group. Retention counts from the later of an
    /// offset's commit and the last member's departure.
    pub fn sweep(&mut self, cx: &mut Context) {
        let in_use = self.has_members() || matches!(&self.membership, Membership::Classic(group) if group.is_in_use());
        let retention = i64::try_from(cx.config.offsets_retention.as_millis()).unwrap_or(i64::MAX);
        let (now, empty_since) = (cx.now.wall, self.empty_since());
        self.offsets.sweep(cx, |commit| {
            let last_needed = empty_since.map_or(commit.at, |since| since.max(commit.at));
            !in_use && now >= commit.expires.unwrap_or(Timestamp(last_needed.0.saturating_add(retention)))
        });
        if !in_use && self.offsets.is_empty() {
            self.replace_membership(cx, Membership::Absent);
        }
    }

    /// The protocol, the protocol type and the state.
    pub fn summary(&self) -> Option<(GroupProtocol, StrBytes, &'static str)> {
        match &self.membership {
            Membership::Absent => None,
            Membership::Classic(group) => Some((GroupProtocol::Classic, group.protocol_type().clone(), group.state())),
            Membership::Consumer(group) => Some((GroupProtocol::Consumer, CONSUMER.into(), group.state())),
        }
    }

    pub fn insight(&self, image: &Image, rebalances: Vec<Rebalance>) -> Option<GroupInsight> {
        let (protocol, protocol_type, state) = self.summary()?;
        let (assignor, epoch, members) = match &self.membership {
            Membership::Absent => return None,
            Membership::Classic(group) => (group.protocol(), group.generation(), group.member_insights()),
            Membership::Consumer(group) => (Some(group.assignor_name()), group.epoch(), group.member_insights(image)),
        };
        Some(GroupInsight {
            protocol,
            protocol_type: protocol_type.to_string(),
            assignor: assignor.map(str::to_owned),
            state,
            epoch,
            members,
            offsets: self.offsets.insight(image),
            rebalances,
        })
    }
}
