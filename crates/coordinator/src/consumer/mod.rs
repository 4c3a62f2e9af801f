//! The KIP-848 protocol: the coordinator assigns, and each member converges on its target through its own heartbeats.
//!
//! A change of members, subscriptions or topics raises the group epoch. The next heartbeat computes targets for it.
//! No request ever waits here.

mod assign;
mod describe;
mod heartbeat;
mod member;
mod subscriptions;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use highwater_common::{PartitionId, Timestamp};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::protocol::StrBytes;

use self::assign::{Assignor, Subscriber};
pub(crate) use self::heartbeat::{Refusal, check_heartbeat};
use self::member::{Member, stored_bytes};
use self::subscriptions::Subscriptions;
use crate::context::{Context, Now};
use crate::insight::cause;
use crate::records::{GroupEpoch, Key, Partitions, Profile, Progress, TargetEpoch};

/// The last value of each of a group's keys.
#[derive(Default)]
pub(crate) struct Stored {
    pub epoch: Option<GroupEpoch>,
    pub target_epoch: Option<TargetEpoch>,
    pub profiles: BTreeMap<StrBytes, Profile>,
    pub targets: BTreeMap<StrBytes, Partitions>,
    pub progress: BTreeMap<StrBytes, Progress>,
}

impl Stored {
    pub fn is_empty(&self) -> bool {
        let no_members = self.profiles.is_empty() && self.targets.is_empty() && self.progress.is_empty();
        no_members && self.epoch.is_none() && self.target_epoch.is_none()
    }
}

#[derive(Default)]
pub(crate) struct ConsumerGroup {
    epoch: GroupEpoch,
    target_epoch: i32,
    members: BTreeMap<StrBytes, Member>,
    by_instance: BTreeMap<StrBytes, StrBytes>,
    subscriptions: Subscriptions,
    /// What the members have been assigned or are still revoking.
    held: BTreeSet<PartitionId>,
    bytes: usize,
    /// When this coordinator last raised the epoch.
    changed_at: Option<Instant>,
}

impl ConsumerGroup {
    /// Every member starts with a whole session, and a whole timeout for what it is revoking.
    pub fn load(id: &str, mut stored: Stored, session_timeout: Duration, now: Now) -> Self {
        let (epoch, target_epoch) = (stored.epoch.unwrap_or_default(), stored.target_epoch.unwrap_or_default().0);
        let mut group = Self { epoch, target_epoch, ..Self::default() };
        for (member_id, profile) in stored.profiles {
            let member = Member {
                target: stored.targets.remove(&member_id).unwrap_or_default(),
                progress: stored.progress.remove(&member_id).unwrap_or_default(),
                session_ends: now.instant + session_timeout,
                revoke_by: now.instant + profile.rebalance_timeout,
                profile,
            };
            group.insert(id, member_id, member);
        }
        group
    }

    fn insert(&mut self, group: &str, id: StrBytes, mut member: Member) {
        member.profile.subscription = self.subscriptions.add(member.profile.subscription);
        self.by_instance.extend(member.profile.identity.instance_id.clone().map(|instance| (instance, id.clone())));
        self.held.extend(member.holds());
        self.bytes += stored_bytes(group, &id, &member.profile);
        self.members.insert(id, member);
    }

    fn take_out(&mut self, group: &str, id: &StrBytes) -> Member {
        let member = self.members.remove(id).expect("the member was looked up");
        self.subscriptions.remove(&member.profile.subscription);
        if let Some(instance_id) = &member.profile.identity.instance_id {
            self.by_instance.remove(instance_id);
        }
        member.holds().for_each(|partition| _ = self.held.remove(&partition));
        self.bytes -= stored_bytes(group, id, &member.profile);
        member
    }

    fn erase_member(cx: &mut Context, id: &StrBytes) {
        cx.erase(Key::Progress { member: id.clone() });
        cx.erase(Key::Target { member: id.clone() });
        cx.erase(Key::Profile { member: id.clone() });
    }

    fn remove(&mut self, cx: &mut Context, id: &StrBytes) {
        self.take_out(cx.group_id, id);
        Self::erase_member(cx, id);
    }

    /// Erases the records of an empty group.
    pub fn erase(&self, cx: &mut Context) {
        cx.erase(Key::TargetEpoch);
        cx.erase(Key::GroupEpoch);
    }

    pub fn is_empty(&self) -> bool {
        self.members.is_empty()
    }

    pub fn member_count(&self) -> usize {
        self.members.len()
    }

    pub fn empty_since(&self) -> Option<Timestamp> {
        self.epoch.empty_since
    }

    pub fn epoch(&self) -> i32 {
        self.epoch.number
    }

    pub fn state(&self) -> &'static str {
        if self.is_empty() {
            "Empty"
        } else if self.target_epoch < self.epoch.number {
            "Assigning"
        } else if self.is_settled() {
            "Stable"
        } else {
            "Reconciling"
        }
    }

    fn is_settled(&self) -> bool {
        self.members.values().all(|member| member.has_reached(self.epoch.number))
    }

    pub fn subscribes_to(&self, topic: &StrBytes) -> bool {
        self.subscriptions.includes(topic)
    }

    /// The one that most members ask for.
    fn assignor(&self) -> Assignor {
        let mut votes = BTreeMap::<Assignor, usize>::new();
        let asked = self.members.values().filter_map(|member| Assignor::named(member.profile.assignor.as_ref()?));
        asked.for_each(|assignor| *votes.entry(assignor).or_default() += 1);
        votes.into_iter().min_by_key(|(_, votes)| Reverse(*votes)).map_or(Assignor::Uniform, |(assignor, _)| assignor)
    }

    pub fn assignor_name(&self) -> &'static str {
        self.assignor().name()
    }

    /// Raises the group epoch.
    fn change(&mut self, cx: &mut Context, cause: String) {
        self.subscriptions.refresh(cx.image, cx.now.instant);
        self.epoch = GroupEpoch {
            number: self.epoch.number + 1,
            topics_hash: self.subscriptions.hash(),
            empty_since: self.is_empty().then_some(cx.now.wall),
        };
        self.changed_at = Some(cx.now.instant);
        cx.write(Key::GroupEpoch, &self.epoch);
        cx.history.begin(cx.now, cause);
        if self.is_empty() {
            cx.history.end(cx.now);
        }
    }

    /// Computes the targets for the group epoch, and stores those that differ.
    fn retarget(&mut self, cx: &mut Context) {
        let (subscriptions, topics): (Vec<_>, Vec<_>) = self.subscriptions.iter().unzip();
        let subscribers = self.members.values().map(|member| Subscriber {
            subscription: subscriptions.binary_search(&&*member.profile.subscription).expect("it was added"),
            previous: &member.target,
        });
        let targets = self.assignor().assign(&topics, &Vec::from_iter(subscribers));
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                cx.write(Key::Target { member: id.clone() }, &target);
                member.target = target;
            }
        }
        self.target_epoch = self.epoch.number;
        cx.write(Key::TargetEpoch, &TargetEpoch(self.target_epoch));
    }

    fn set_progress(&mut self, cx: &mut Context, id: &StrBytes, progress: Progress) {
        let member = self.members.get_mut(id).expect("the member was looked up");
        member.holds().for_each(|partition| _ = self.held.remove(&partition));
        member.progress = progress;
        member.holds().for_each(|partition| assert!(self.held.insert(partition), "a partition has one owner"));
        if !member.progress.revoking.is_empty() {
            member.revoke_by = cx.deadline(member.profile.rebalance_timeout);
        }
        cx.write(Key::Progress { member: id.clone() }, &member.progress);
        if self.is_settled() {
            cx.history.end(cx.now);
        }
    }

    fn find(&self, id: &StrBytes, instance_id: Option<&StrBytes>) -> Result<&Member, ResponseError> {
        match instance_id.map(|instance_id| self.by_instance.get(instance_id)) {
            Some(None) => Err(ResponseError::UnknownMemberId),
            Some(Some(holder)) if holder != id => Err(ResponseError::FencedInstanceId),
            _ => self.members.get(id).ok_or(ResponseError::UnknownMemberId),
        }
    }

    pub fn check_epoch(&self, id: &StrBytes, epoch: i32) -> Result<(), ResponseError> {
        if self.find(id, None)?.progress.epoch == epoch { Ok(()) } else { Err(ResponseError::StaleMemberEpoch) }
    }

    pub fn check_commit(&self, request: &OffsetCommitRequest, version: i16) -> Result<(), ResponseError> {
        let epoch = request.generation_id_or_member_epoch;
        if epoch < 0 && self.is_empty() {
            return Ok(());
        }
        self.find(&request.member_id, None)?;
        if version < 9 { Err(ResponseError::UnsupportedVersion) } else { self.check_epoch(&request.member_id, epoch) }
    }

    /// LeaveGroup, which is how operators remove members under either protocol.
    pub fn leave(&mut self, cx: &mut Context, leavers: &[MemberIdentity]) -> Vec<Result<(), ResponseError>> {
        let mut first_cause = None;
        let leave = |MemberIdentity { member_id, group_instance_id, reason, .. }: &MemberIdentity| {
            let named = group_instance_id.as_ref().and_then(|instance_id| self.by_instance.get(instance_id));
            let id = named.filter(|_| member_id.is_empty()).unwrap_or(member_id).clone();
            self.find(&id, group_instance_id.as_ref())?;
            self.remove(cx, &id);
            first_cause.get_or_insert_with(|| cause(&id, "was removed", reason.as_deref()));
            Ok(())
        };
        let answers = leavers.iter().map(leave).collect();
        if let Some(cause) = first_cause {
            self.change(cx, cause);
        }
        answers
    }

    /// Acts on the deadlines that have passed, and asks to be woken for the others.
    pub fn wake(&mut self, cx: &mut Context) {
        let overdue = self.members.iter().filter_map(|(id, member)| {
            if cx.is_due(member.session_ends) {
                return Some((id.clone(), "stopped sending heartbeats"));
            }
            let clings = !member.progress.revoking.is_empty() && cx.is_due(member.revoke_by);
            clings.then(|| (id.clone(), "did not give up its partitions in time"))
        });
        let overdue: Vec<_> = overdue.collect();
        for (id, _) in &overdue {
            self.remove(cx, id);
        }
        if let Some((id, deed)) = overdue.first() {
            self.change(cx, cause(id, deed, None));
        }
    }
}
