//! Creates the topics that a Metadata request names and the cluster lacks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::TopicId;
use highwater_common::control::{CreateTopics, Layout, NewTopic, Reason};
use highwater_common::metadata::{check_topic_name, is_internal_topic};
use parking_lot::Mutex;
use tracing::{debug, warn};

use crate::node::Node;

/// How long the request that starts a creation waits, which usually saves its client a retry. It is short, since the
/// connection's other requests wait behind it, and the quorum may be down.
const REQUEST_WAIT: Duration = Duration::from_millis(250);
const CREATION_WAIT: Duration = Duration::from_secs(10);
/// A name is not tried again for this long after a refusal, since clients ask every few milliseconds.
const REFUSAL_PAUSE: Duration = Duration::from_secs(1);
const MAX_UNDER_WAY: usize = 1000;

/// The names whose creation is under way.
#[derive(Default)]
pub struct AutoCreation(Mutex<HashSet<String>>);

pub async fn create_missing(node: &Arc<Node>, mut names: Vec<&str>) {
    if !node.config.auto_create_topics {
        return;
    }
    {
        let image = node.image.read();
        names.retain(|name| image.topic_named(name).is_none());
    }
    names.retain(|name| check_topic_name(name).is_ok() && !is_internal_topic(name));
    if !names.is_empty() {
        let under_way = &mut *node.auto_creation.0.lock();
        names.retain(|name| under_way.len() < MAX_UNDER_WAY && under_way.insert((*name).to_owned()));
    }
    if names.is_empty() {
        return;
    }
    let layout = Layout::Placed {
        partitions: node.config.default_partitions,
        replication_factor: node.config.default_replication_factor,
    };
    let new = |name: &str| NewTopic {
        id: TopicId::random(),
        name: name.to_owned(),
        layout: layout.clone(),
        settings: Default::default(),
    };
    let request = CreateTopics { topics: names.into_iter().map(new).collect(), validate_only: false };
    let creation = tokio::spawn(create(node.clone(), request));
    let _ = tokio::time::timeout(REQUEST_WAIT, creation).await;
}

async fn create(node: Arc<Node>, request: CreateTopics) {
    let deadline = Instant::now() + CREATION_WAIT;
    match node.controller.call(&request, deadline).await {
        Ok(decided) => {
            node.catch_up(decided.visible_at, deadline).await;
            let mut results =
                request.topics.iter().zip(decided.value).filter_map(|(t, result)| Some((t, result.err()?)));
            if let Some((topic, refusal)) = results.find(|(_, refusal)| refusal.reason != Reason::TopicAlreadyExists) {
                warn!("topic {} was not created automatically: {refusal}", topic.name);
                tokio::time::sleep(REFUSAL_PAUSE).await;
            }
        }
        Err(error) => debug!("topics were not created automatically: {error}"),
    }
    let under_way = &mut *node.auto_creation.0.lock();
    for topic in &request.topics {
        under_way.remove(&topic.name);
    }
}
