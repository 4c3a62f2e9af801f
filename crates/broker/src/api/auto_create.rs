//! Creates the topics that a Metadata request names and the cluster lacks.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::TopicId;
use highwater_common::control::{CreateTopics, Layout, NewTopic, Reason};
use highwater_common::events::{Audit, Outcome};
use highwater_common::metadata::{check_topic_name, is_internal_topic};
use parking_lot::Mutex;
use tracing::{debug, warn};

use super::Call;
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

pub async fn create_missing(call: &Call<'_>, mut names: Vec<&str>) {
    let node = call.node;
    if !node.config.auto_create_topics {
        return;
    }
    {
        let image = node.image.read();
        names.retain(|name| image.topic_named(name).is_none());
    }
    names.retain(|name| check_topic_name(name).is_ok() && !is_internal_topic(name) && call.may_create(name));
    if !names.is_empty() {
        names.retain(|name| !node.auto_creation.0.lock().contains(*name));
        let costs = vec![node.config.default_partitions.map(i32::unsigned_abs); names.len()];
        let mut verdicts = call.admit_changes(costs, true, Instant::now() + REQUEST_WAIT).await.verdicts.into_iter();
        names.retain(|_| verdicts.next().is_some_and(|verdict| verdict.is_ok()));
        // The topics are unknown for now, as far as the client can tell, and its other requests must not wait.
        call.caller.muted_until.lock().take();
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
    let creation = tokio::spawn(create(node.clone(), request, call.audit_line(Outcome::Done, String::new())));
    let _ = tokio::time::timeout(REQUEST_WAIT, creation).await;
}

async fn create(node: Arc<Node>, request: CreateTopics, line: Audit) {
    let deadline = Instant::now() + CREATION_WAIT;
    match node.controller.call(&request, deadline).await {
        Ok(decided) => {
            node.catch_up(decided.visible_at, deadline).await;
            for (topic, _) in request.topics.iter().zip(&decided.value).filter(|(_, result)| result.is_ok()) {
                node.timeline.audit(Audit { detail: format!("created {} automatically", topic.name), ..line.clone() });
            }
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
