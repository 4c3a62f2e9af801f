//! A KIP-848 group as ConsumerGroupDescribe and operators see it.

use highwater_common::metadata::{Image, Topic};
use kafka_protocol::messages::TopicName;
use kafka_protocol::messages::consumer_group_describe_response::{Assignment, DescribedGroup, Member, TopicPartitions};

use super::ConsumerGroup;
use crate::context::owned;
use crate::insight::MemberInsight;
use crate::records::Partitions;

/// As opposed to a classic member of a group that is changing protocol.
const CONSUMER_MEMBER: i8 = 1;

/// Leaves out topics that have been deleted.
fn named<'a>(image: &'a Image, partitions: &Partitions) -> impl Iterator<Item = (&'a Topic, Vec<i32>)> {
    partitions.by_topic().filter_map(|(id, indexes)| Some((image.topic(id)?, indexes)))
}

fn assignment(image: &Image, partitions: &Partitions) -> Assignment {
    let topics = named(image, partitions).map(|(topic, indexes)| {
        let name = TopicName(owned(&topic.name));
        TopicPartitions::default().with_topic_id(topic.id.0).with_topic_name(name).with_partitions(indexes)
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

impl ConsumerGroup {
    pub fn describe(&self, image: &Image) -> DescribedGroup {
        let members = self.members.iter().map(|(id, member)| {
            let profile = &member.profile;
            Member::default()
                .with_member_id(id.clone())
                .with_instance_id(profile.identity.instance_id.clone())
                .with_rack_id(profile.rack.clone())
                .with_member_epoch(member.progress.epoch)
                .with_client_id(profile.identity.client_id.clone())
                .with_client_host(profile.identity.host.clone())
                .with_subscribed_topic_names(profile.subscription.names.iter().cloned().map(TopicName).collect())
                .with_subscribed_topic_regex(profile.subscription.pattern.clone())
                .with_assignment(assignment(image, &member.progress.assigned))
                .with_target_assignment(assignment(image, &member.target))
                .with_member_type(CONSUMER_MEMBER)
        });
        DescribedGroup::default()
            .with_group_state(self.state().into())
            .with_group_epoch(self.epoch.number)
            .with_assignment_epoch(self.target_epoch)
            .with_assignor_name(self.assignor_name().into())
            .with_members(members.collect())
    }

    pub fn member_insights(&self, image: &Image) -> Vec<MemberInsight> {
        let insights = self.members.iter().map(|(id, member)| {
            let assigned = named(image, &member.progress.assigned);
            let assigned = assigned.map(|(topic, indexes)| (topic.name.to_string(), indexes));
            MemberInsight::new(id, &member.profile.identity, assigned.collect())
        });
        insights.collect()
    }
}
