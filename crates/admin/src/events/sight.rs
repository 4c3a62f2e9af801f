//! Which events a caller may see: those whose subjects they may describe.

use highwater_common::authorize::Operation::DescribeConfigs;
use highwater_common::authorize::Resource;
use highwater_common::metadata::Image;

use super::EventReport;
use crate::access::Caller;

/// Takes out the other events, and the settings that a topic was created with unless the caller may read those.
pub(super) fn narrow(caller: &Caller, image: &Image, events: &mut Vec<EventReport>) {
    let (sees_all, sees_cluster) = (caller.sees_all(image), caller.sees(image, Resource::Cluster));
    let reads_settings = |of: Resource<'_>| caller.may(image, DescribeConfigs, of);
    events.retain_mut(|event| {
        let topics = || event.topics.iter().map(|name| Resource::Topic(name));
        // An event names only the first few of its topics.
        let sees_topics =
            topics().all(|it| caller.sees(image, it)) && (sees_all || event.topic_count == topics().len());
        match (event.kind.as_str(), &event.group) {
            (_, Some(id)) => caller.sees(image, Resource::Group(id)),
            ("config" | "access", _) if event.topic_count == 0 => sees_cluster && reads_settings(Resource::Cluster),
            ("quorum" | "broker", _) if event.topic_count == 0 => sees_cluster,
            // Its text may name any topic.
            _ if event.topic_count == 0 => sees_cluster && sees_all,
            ("config" | "topic", _) if !topics().all(reads_settings) => {
                event.what.truncate(event.what.find(" (").unwrap_or(event.what.len()));
                sees_topics
            }
            _ => sees_topics,
        }
    });
}
