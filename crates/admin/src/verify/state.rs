//! Compares the metadata with what brokers say of themselves, and commits with logs. It asks nobody.
//!
//! Brokers answer at different moments, so a number is only held against one that was read before it, and which load
//! can only have moved further from a disagreement.

use std::collections::BTreeMap;

use highwater_client::Commits;
use highwater_common::metadata::{self, Image, Nodes};
use highwater_common::{AdminAddress, NodeId, PartitionId};

use crate::report::*;

/// One broker's answer.
pub(super) struct Said {
    holdings: Holdings,
    replicas: BTreeMap<PartitionId, Held>,
}

impl From<Holdings> for Said {
    fn from(mut holdings: Holdings) -> Self {
        let keyed =
            |held: Held| Some((PartitionId { topic: held.topic_id.parse().ok()?, index: held.partition }, held));
        Self { replicas: std::mem::take(&mut holdings.replicas).into_iter().filter_map(keyed).collect(), holdings }
    }
}

impl Said {
    /// A broker that is starting or stopping has no settled roles.
    pub fn unready(&self) -> Option<&String> {
        self.holdings.node.ready.reason.as_ref()
    }
}

/// The brokers' answers to one round of questions.
#[derive(Default)]
pub(super) struct Look(pub BTreeMap<NodeId, Said>);

impl Look {
    /// A replica, if its broker is in the same epoch as `decided`.
    pub fn replica(&self, broker: NodeId, id: PartitionId, decided: &metadata::Partition) -> Option<&LocalReplica> {
        let said = self.0.get(&broker).filter(|said| said.unready().is_none())?;
        said.replicas.get(&id)?.state.as_ref().filter(|state| state.leader_epoch == decided.leader_epoch.0)
    }

    /// How far the partition is known to be committed. Other replicas' marks may date from before an unclean election.
    pub fn high_watermark(&self, id: PartitionId, decided: &metadata::Partition) -> Option<i64> {
        let safe = decided.isr.iter().chain(&decided.elr);
        safe.filter_map(|&broker| Some(self.replica(broker, id, decided)?.high_watermark)).max()
    }
}

pub(super) fn list(ids: impl IntoIterator<Item = i32>) -> String {
    let ids = Vec::from_iter(ids.into_iter().map(|id| id.to_string()));
    if ids.is_empty() { "none".into() } else { ids.join(",") }
}

pub(super) fn about(kind: Subject, node: NodeId, (topic, partition): (&str, i32), detail: String) -> Disagreement {
    let (node_ids, topic, partition) = (vec![node.0], Some(topic.to_owned()), Some(partition));
    Disagreement { kind, node_ids, topic, partition, detail, ..Disagreement::default() }
}

/// `first` was taken before `commits` were read, and `look` after.
pub(super) fn compare(
    image: &Image,
    only: Option<&str>,
    first: &Look,
    commits: &[(String, Commits)],
    look: &Look,
) -> Vec<Disagreement> {
    let mut found = Vec::new();
    for (&broker, said) in &look.0 {
        found.extend(image.broker(broker).into_iter().flat_map(|registered| registration(registered, &said.holdings)));
        if said.unready().is_none() {
            roles(image, only, broker, said, &mut found);
        }
    }
    for topic in super::topics(image, only) {
        for (id, decided) in topic.indexed_partitions() {
            let Some(committed) = first.high_watermark(id, decided) else { continue };
            found.extend(decided.isr.iter().chain(&decided.elr).filter_map(|&broker| {
                let end = look.replica(broker, id, decided).filter(|it| it.log_end_offset < committed)?.log_end_offset;
                let set = if decided.isr.contains(&broker) { "ISR" } else { "ELR" };
                let detail = format!("broker {broker} is in the {set}, but ends at {end}, below the HW of {committed}");
                let short = about(Subject::HighWatermark, broker, (&topic.name, id.index), detail);
                Some(Disagreement { offset: Some(committed), ..short })
            }));
        }
    }
    for (group, commits) in commits {
        found.extend(commits.iter().filter_map(|((name, index), offset)| {
            let id = PartitionId { topic: image.topic_named(name)?.id, index: *index };
            let decided = image.partition(id)?;
            let (leader, offset) = (decided.leader?, offset.0);
            // A commit before the log's start is no disagreement: retention does not wait for groups.
            let end = look.replica(leader, id, decided).filter(|it| it.log_end_offset < offset)?.log_end_offset;
            let detail = format!("group {group:?} has committed offset {offset}, beyond the log's end, {end}");
            let stray = about(Subject::Commit, leader, (name, *index), detail);
            Some(Disagreement { offset: Some(offset), group_id: Some(group.clone()), ..stray })
        }));
    }
    found
}

fn registration(broker: &metadata::Broker, said: &Holdings) -> Option<Disagreement> {
    let (registered, mut differences) = (&broker.registration, Vec::new());
    let directories = Vec::from_iter(registered.directories.iter().map(ToString::to_string));
    if !directories.contains(&said.directory_id) {
        differences.push(format!(
            "has directory {}, and is registered with {}",
            said.directory_id,
            directories.join(",")
        ));
    }
    if let Some(epoch) = said.broker_epoch.filter(|&epoch| epoch != broker.epoch.0) {
        differences.push(format!("has broker epoch {epoch}, and is registered with {}", broker.epoch));
    }
    for endpoint in registered.endpoints.iter().filter(|&it| !said.node.listeners.contains(&it.into())) {
        differences
            .push(format!("lacks the listener {}://{}, which is registered", endpoint.listener, endpoint.address));
    }
    if said.node.admin_address != registered.admin.as_ref().map(AdminAddress::to_string) {
        differences.push("advertises another admin listener than is registered".into());
    }
    let detail = format!("broker {} {}", registered.id, differences.join("; it "));
    (!differences.is_empty()).then(|| Disagreement {
        node_ids: vec![registered.id.0],
        detail,
        ..Disagreement::default()
    })
}

fn roles(image: &Image, only: Option<&str>, broker: NodeId, said: &Said, found: &mut Vec<Disagreement>) {
    let lag = match (said.holdings.metadata_offset, image.offset().0) {
        (theirs, ours) if theirs == ours => String::new(),
        (theirs, ours) => format!(" (it is at metadata offset {theirs}, and the answering node at {ours})"),
    };
    let mut note = |kind, place: (&str, i32), what: String| {
        found.push(about(kind, broker, place, format!("broker {broker} {what}{lag}")));
    };
    for (&id, held) in &said.replicas {
        if !image.partition(id).is_some_and(|decided| decided.replicas.contains(&broker)) {
            note(Subject::Assignment, (&held.topic, id.index), "hosts a replica that is not assigned to it".into());
        }
    }
    let sorted = |mut ids: Vec<i32>| {
        ids.sort_unstable();
        list(ids)
    };
    let members = |nodes: &Nodes| sorted(nodes.iter().map(|id| id.0).collect());
    for topic in super::topics(image, only) {
        let is_expected = |it: &metadata::Partition| it.replicas.contains(&broker) && !it.offline.contains(&broker);
        for (id, decided) in topic.indexed_partitions().filter(|(_, decided)| is_expected(decided)) {
            let place = (&*topic.name, id.index);
            let Some(held) = said.replicas.get(&id) else {
                note(Subject::Assignment, place, "does not host the replica that is assigned to it".into());
                continue;
            };
            let Some(state) = &held.state else {
                note(Subject::Assignment, place, "has a replica without a role, or one that hangs on its disk".into());
                continue;
            };
            let (leader, epoch) = (decided.leader.map(|id| id.0), decided.leader_epoch.0);
            if (state.leader_id, state.leader_epoch) != (leader, epoch) {
                let (own, leader) =
                    (format!("{} in epoch {}", list(state.leader_id), state.leader_epoch), list(leader));
                note(Subject::Leader, place, format!("has leader {own}, and the metadata {leader} in epoch {epoch}"));
            }
            let (own, isr) = (sorted(held.isr.clone()), members(&decided.isr));
            if own != isr {
                note(Subject::Isr, place, format!("has the ISR {own}, and the metadata {isr}"));
            }
        }
    }
}
