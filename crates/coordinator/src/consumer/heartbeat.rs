//! ConsumerGroupHeartbeat: joining, staying, changing a subscription and leaving are all this one request.

use std::sync::Arc;
use std::time::Duration;

use highwater_common::{PartitionId, TopicId};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};
use kafka_protocol::protocol::StrBytes;

use super::ConsumerGroup;
use super::assign::Assignor;
use super::member::{AWAY, Member, stored_bytes};
use super::subscriptions::compile;
use crate::context::{Caller, Context, Ticket, millis, owned, prefix, to_millis};
use crate::insight::cause;
use crate::limits::{MAX_MEMBERSHIP_BYTES, MAX_PATTERNS_IN_GROUP, MAX_STRING_BYTES};
use crate::message::Response;
use crate::records::{Key, Partitions, Profile, Progress, Subscription};

const JOINING: i32 = 0;
const LEAVING: i32 = -1;

/// The heartbeat interval right after a change.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
/// The longest interval for a member that waits for another's partitions.
const LONGEST_WAITING_INTERVAL: Duration = Duration::from_millis(500);

/// An error with a message, which clients show.
pub(crate) struct Refusal(pub ResponseError, pub String);

impl Refusal {
    pub fn response(self) -> Response {
        let response = ConsumerGroupHeartbeatResponse::default().with_error_code(self.0.code());
        Response::ConsumerGroupHeartbeat(response.with_error_message(Some(owned(prefix(&self.1, 1000)))))
    }
}

/// The checks that need no group.
pub(crate) fn check_heartbeat(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Result<(), Refusal> {
    let is_blank = |text: &StrBytes| text.trim().is_empty();
    let joining = request.member_epoch == JOINING;
    let names = request.subscribed_topic_names.iter().flatten().map(|name| &name.0);
    let optional = [&request.instance_id, &request.rack_id, &request.subscribed_topic_regex].into_iter().flatten();
    let mut strings = names.chain(optional).chain([&request.member_id]);
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
    let problem = if is_blank(&request.group_id) {
        "the group id is empty"
    } else if is_blank(&request.member_id) && (version >= 1 || !joining) {
        "the member id is empty"
    } else if request.instance_id.iter().chain(&request.rack_id).any(is_blank) {
        "the instance id or the rack id is empty"
    } else if strings.any(|text| text.len() > MAX_STRING_BYTES) {
        "an id, a name or a pattern has more than 32767 bytes"
    } else if request.member_epoch < AWAY {
        "the member epoch is below -2"
    } else if request.member_epoch == AWAY && request.instance_id.is_none() {
        "only a member with an instance id can leave for a while"
    } else if joining && request.rebalance_timeout_ms < 0 && !(owns_nothing && subscribes) {
        // librdkafka carries on so when it has left in the middle of a change, which quick heartbeats make likelier.
        // Kafka's INVALID_REQUEST would end it. This has it join properly.
        return Err(Refusal(ResponseError::UnknownMemberId, "this is a member's heartbeat, and not a join".into()));
    } else if joining && request.rebalance_timeout_ms < 0 {
        "a member that joins must give its rebalance timeout"
    } else if joining && !owns_nothing {
        "a member that joins must give an empty list of partitions"
    } else if joining && !subscribes {
        "a member that joins must give topic names or a pattern"
    } else if let Some(name) = request.server_assignor.as_deref().filter(|name| Assignor::named(name).is_none()) {
        let message = format!("there is no assignor {:?}; those are uniform and range", prefix(name, 100));
        return Err(Refusal(ResponseError::UnsupportedAssignor, message));
    } else {
        return Ok(());
    };
    Err(Refusal(ResponseError::InvalidRequest, problem.into()))
}

/// A field that is absent has not changed.
fn updated_profile(old: Option<&Profile>, caller: &Caller, request: &ConsumerGroupHeartbeatRequest) -> Profile {
    let mut profile = old.cloned().unwrap_or_default();
    let own = |text: &Option<StrBytes>| text.as_deref().map(owned);
    // Clients send every field again when they change their connection, so a bare heartbeat skips this.
    if request.member_epoch == JOINING || request.rebalance_timeout_ms >= 0 {
        profile.identity = caller.identity(request.instance_id.as_ref().or(profile.identity.instance_id.as_ref()));
    }
    profile.rack = own(&request.rack_id).or(profile.rack);
    profile.assignor = own(&request.server_assignor).or(profile.assignor);
    profile.rebalance_timeout = millis(request.rebalance_timeout_ms).unwrap_or(profile.rebalance_timeout);

    let (names, pattern) = (&request.subscribed_topic_names, &request.subscribed_topic_regex);
    if names.is_some() || pattern.is_some() {
        // A new process must not inherit the half of a subscription that it leaves out.
        let fresh = request.member_epoch == JOINING;
        let mut subscription = if fresh { Subscription::default() } else { (*profile.subscription).clone() };
        if let Some(names) = names {
            subscription.names = names.iter().map(|name| owned(name)).collect();
        }
        subscription.pattern = own(pattern).or(subscription.pattern).filter(|pattern| !pattern.is_empty());
        subscription.viewer = subscription.pattern.as_ref().and(caller.viewer.clone());
        profile.subscription = Arc::new(subscription);
    }
    profile
}

impl ConsumerGroup {
    /// Answers `ticket`, unless it refuses. `request` has passed [`check_heartbeat`].
    pub fn heartbeat(
        &mut self,
        cx: &mut Context,
        caller: &Caller,
        ticket: Ticket,
        request: &ConsumerGroupHeartbeatRequest,
    ) -> Result<(), Refusal> {
        let epoch = request.member_epoch;
        let id = match request.member_id.trim().is_empty() {
            true => StrBytes::from_string(cx.mint_id().to_string()),
            false => owned(&request.member_id),
        };
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|topic| {
                topic.partitions.iter().map(|index| PartitionId { topic: TopicId(topic.topic_id), index: *index })
            });
            Partitions::from_iter(partitions)
        });
        let known_as = self.identify(&id, request, owned.as_ref())?;
        let response = ConsumerGroupHeartbeatResponse::default().with_member_id(Some(id.clone()));
        if epoch < JOINING {
            self.depart(cx, &id, epoch);
            cx.reply(ticket, Response::ConsumerGroupHeartbeat(response.with_member_epoch(epoch)));
            return Ok(());
        }

        let written = cx.output.effects.records.len();
        let old = known_as.as_ref().map(|id| (id, &self.members[id].profile));
        let profile = updated_profile(old.map(|(_, profile)| profile), caller, request);
        let mut first_cause = None;
        if old != Some((&id, &profile)) {
            self.check_room(cx, &id, &profile, old)?;
            first_cause = self.admit(cx, &id, known_as, profile);
        }
        let has_resubscribed = first_cause.is_some() && epoch != JOINING;
        if self.subscriptions.refresh(cx.image, cx.now.instant) && self.subscriptions.hash() != self.epoch.topics_hash {
            first_cause.get_or_insert_with(|| "the subscribed topics changed".into());
        }
        if let Some(cause) = first_cause {
            self.change(cx, cause);
        }
        if self.target_epoch < self.epoch.number {
            self.retarget(cx);
        }

        let member = self.members.get_mut(&id).expect("the member was admitted");
        member.session_ends = cx.deadline(cx.consumer_timing().session_timeout);
        if epoch == JOINING {
            member.progress.epoch = JOINING;
        }
        // As from Kafka, one that joins with names and a pattern gets the named topics a heartbeat before the others.
        let (subscription, image) = (&member.profile.subscription, cx.image);
        let names_first = epoch == JOINING && subscription.pattern.is_some() && !subscription.names.is_empty();
        let is_named = |id| image.topic(id).is_some_and(|topic| subscription.names.contains(topic.name.as_bytes()));
        let may_take = |one| !self.held.contains(&one) && (!names_first || is_named(one.topic));
        // Changes of a subscription come in bursts, so what they take away waits for a heartbeat without one. librdkafka
        // also stops for good if it unsubscribes and subscribes again while it is giving partitions up.
        let can_wait = |next: &Progress| has_resubscribed && !next.revoking.is_empty();
        let step = member.next_step(self.target_epoch, owned.as_ref(), may_take).filter(|next| !can_wait(next));
        let reassigned = step.as_ref().is_some_and(|next| next.assigned != member.progress.assigned);
        if let Some(progress) = step {
            self.set_progress(cx, &id, progress);
        }

        // A client that has lost an answer sends every field again.
        let subscribes = request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some();
        let is_full = request.rebalance_timeout_ms >= 0 && subscribes && owned.is_some();
        let progress = &self.members[&id].progress;
        let has_news = reassigned || is_full || progress.epoch != epoch;
        let response = response
            .with_member_epoch(progress.epoch)
            .with_heartbeat_interval_ms(to_millis(self.interval(cx, progress)))
            .with_assignment(has_news.then(|| assignment(&progress.assigned)));
        if has_news || cx.output.effects.records.len() > written {
            cx.reply(ticket, Response::ConsumerGroupHeartbeat(response));
        } else {
            cx.reply_at_once(ticket, Response::ConsumerGroupHeartbeat(response));
        }
        Ok(())
    }

    /// The id under which the sender is known, if it is. That is another than `id` when it takes over an instance id.
    fn identify(
        &self,
        id: &StrBytes,
        request: &ConsumerGroupHeartbeatRequest,
        owned: Option<&Partitions>,
    ) -> Result<Option<StrBytes>, Refusal> {
        let (epoch, instance_id) = (request.member_epoch, request.instance_id.as_ref());
        if epoch == JOINING && !self.members.contains_key(id) {
            return match instance_id.and_then(|instance_id| self.by_instance.get(instance_id)) {
                Some(holder) if self.members[holder].progress.epoch != AWAY => {
                    let message = format!("the instance id is in use by member {:?}", holder.as_str());
                    Err(Refusal(ResponseError::UnreleasedInstanceId, message))
                }
                holder => Ok(holder.cloned()),
            };
        }
        let member = self.find(id, instance_id).map_err(|error| {
            let why = if error == ResponseError::UnknownMemberId { "is not in the group" } else { "was replaced" };
            Refusal(error, format!("member {:?} {why}", id.as_str()))
        })?;
        if epoch > JOINING && !member.accepts_epoch(epoch, owned) {
            let message = format!("the member's epoch is {}, not {epoch}: it must join again", member.progress.epoch);
            return Err(Refusal(ResponseError::FencedMemberEpoch, message));
        }
        Ok(Some(id.clone()))
    }

    fn depart(&mut self, cx: &mut Context, id: &StrBytes, epoch: i32) {
        if epoch == LEAVING {
            self.remove(cx, id);
            self.change(cx, cause(id, "left", None));
        } else {
            let progress = self.members[id].progress.clone();
            self.set_progress(cx, id, Progress { epoch: AWAY, revoking: Partitions::default(), ..progress });
        }
    }

    fn check_room(
        &self,
        cx: &Context,
        id: &StrBytes,
        profile: &Profile,
        old: Option<(&StrBytes, &Profile)>,
    ) -> Result<(), Refusal> {
        let full =
            |limit: String| Err(Refusal(ResponseError::GroupMaxSizeReached, format!("a group has at most {limit}")));
        if old.is_none() && self.members.len() >= cx.config.consumer_max_size {
            return full(format!("{} members (group.consumer.max.size)", cx.config.consumer_max_size));
        }
        let freed = old.map_or(0, |(id, profile)| stored_bytes(cx.group_id, id, profile));
        if self.bytes - freed + stored_bytes(cx.group_id, id, profile) > MAX_MEMBERSHIP_BYTES {
            return full(format!("{MAX_MEMBERSHIP_BYTES} bytes of ids and subscriptions"));
        }
        if let Some(pattern) = &profile.subscription.pattern
            && !self.subscriptions.contains(&profile.subscription)
        {
            compile(pattern).map_err(|error| Refusal(ResponseError::InvalidRegularExpression, error.to_string()))?;
            if self.subscriptions.pattern_count() >= MAX_PATTERNS_IN_GROUP {
                return full(format!("{MAX_PATTERNS_IN_GROUP} different subscriptions with a pattern"));
            }
        }
        Ok(())
    }

    /// Stores a new, changed or replaced member. Gives the cause if the partitions must be assigned anew.
    fn admit(
        &mut self,
        cx: &mut Context,
        id: &StrBytes,
        known_as: Option<StrBytes>,
        profile: Profile,
    ) -> Option<String> {
        let Some(known_as) = known_as else {
            cx.write(Key::Profile { member: id.clone() }, &profile);
            let (target, progress, now) = (Partitions::default(), Progress::default(), cx.now.instant);
            self.insert(
                cx.group_id,
                id.clone(),
                Member { profile, target, progress, session_ends: now, revoke_by: now },
            );
            return Some(cause(id, "joined", None));
        };

        // Held meanwhile, so that a subscription which stays is not resolved again.
        let kept = self.subscriptions.add(profile.subscription.clone());
        let mut member = self.take_out(cx.group_id, &known_as);
        let old = std::mem::replace(&mut member.profile, profile);
        let resubscribed = old.subscription != kept || old.assignor != member.profile.assignor;
        cx.write(Key::Profile { member: id.clone() }, &member.profile);
        if known_as != *id {
            Self::erase_member(cx, &known_as);
            cx.write(Key::Target { member: id.clone() }, &member.target);
        }
        self.insert(cx.group_id, id.clone(), member);
        self.subscriptions.remove(&kept);
        resubscribed.then(|| cause(id, "changed its subscription", None))
    }

    /// Changes come in bursts, and a member hears of one only at its next heartbeat. So the interval is short after a
    /// change and doubles back to the configured one, except for a member that is waiting for partitions.
    fn interval(&self, cx: &Context, progress: &Progress) -> Duration {
        let calm = self.changed_at.map_or(Duration::MAX, |at| cx.now.instant.saturating_duration_since(at));
        let interval = if progress.waiting { LONGEST_WAITING_INTERVAL.min(calm / 10) } else { calm };
        interval.max(SHORTEST_INTERVAL).min(cx.consumer_timing().heartbeat_interval)
    }
}

fn assignment(partitions: &Partitions) -> Assignment {
    let topics = partitions.by_topic();
    let topics = topics.map(|(id, indexes)| TopicPartitions::default().with_topic_id(id.0).with_partitions(indexes));
    Assignment::default().with_topic_partitions(topics.collect())
}
