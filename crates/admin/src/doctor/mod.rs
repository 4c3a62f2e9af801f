//! Looks for what will go wrong as a cluster is set up, and names the fix for each finding. It changes nothing.

mod addresses;
mod layout;
#[cfg(test)]
mod tests;

use std::time::Instant;

use highwater_client as client;
use highwater_common::Timestamp;
use highwater_common::metadata::Image;

use self::layout::{Layout, Placed};
use crate::health::certificates;
use crate::report::*;
use crate::words::{count, size, span};
use crate::{AdminError, Inspect, health, survey};

const WEEK_SECONDS: u64 = 7 * 86_400;

impl Diagnosis {
    fn find(&mut self, check: &str, severity: Gravity, node_id: Option<i32>, summary: String, fix: String) {
        self.findings.push(Finding { check: check.into(), severity, node_id, summary, fix });
    }

    fn checked(&mut self, check: &str, summary: String) {
        self.checked.push(Checked { check: check.into(), summary });
    }

    fn concluded(mut self) -> Self {
        self.findings.sort_by_key(|finding| finding.severity);
        Self { ok: self.findings.iter().all(|finding| finding.severity == Gravity::Note), ..self }
    }

    /// Dials the brokers' listeners from this process. `used` are the addresses that its own client was told of.
    pub async fn with_listeners(mut self, cluster: &Cluster, used: &[String]) -> Self {
        addresses::listeners(&mut self, cluster, "this machine", used).await;
        self.concluded()
    }

    /// As far as the Kafka protocol tells, and without the listeners.
    pub async fn by_kafka(kafka: &client::Cluster, cluster: &Cluster, deadline: Instant) -> Result<Self, AdminError> {
        let topics = kafka.metadata(None, deadline).await?.topics;
        let placed =
            topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it))).map(|(topic, it)| {
                let replicas = it.replicas.iter().map(|id| id.0).collect();
                Placed {
                    topic: topic.name.as_str().into(),
                    index: it.index,
                    replicas,
                    min_isr: None,
                    is_unclean: false,
                }
            });
        let mut diagnosis = Self { unreachable: cluster.unreachable.clone(), ..Self::default() };
        Layout { cluster, partitions: placed.collect() }.examine(&mut diagnosis);
        diagnosis.checked("disks", "not checked, nor min ISRs: that takes an admin listener".into());
        Ok(diagnosis.concluded())
    }
}

/// `dials` says whether to dial the brokers' listeners too, which a client does better from where it is.
pub(crate) async fn examine(node: &impl Inspect, dials: bool) -> Result<Diagnosis, String> {
    let (cluster, (conditions, gaps), others) =
        tokio::join!(survey::cluster(node), health::conditions(node), certificates::others(node));
    let (cluster, vantage) = (cluster?, format!("node {}", node.node().node_id));
    let mut diagnosis = Diagnosis { unreachable: [cluster.unreachable.clone(), gaps].concat(), ..Diagnosis::default() };
    if dials {
        addresses::listeners(&mut diagnosis, &cluster, &vantage, &[]).await;
    }
    addresses::nodes(&mut diagnosis, &cluster, &vantage).await;
    Layout { cluster: &cluster, partitions: node.with_image(placed)? }.examine(&mut diagnosis);
    disks(&mut diagnosis, conditions.iter().map(|(_, condition)| condition));
    for Trouble { summary, evidence, remedy, .. } in certificates::troubles(&conditions, &others, Timestamp::now()) {
        diagnosis.find("certificates", Gravity::Warning, evidence[0].node_id, summary, remedy.advice);
    }
    let nodes = conditions.iter().map(|(_, condition)| &condition.node).chain(&others);
    if let listeners @ 1.. = nodes.map(|node| node.certificates.len()).sum() {
        diagnosis.checked("certificates", format!("the next two weeks, for {}", count(listeners, "listener")));
    }
    Ok(diagnosis.concluded())
}

/// A partition that is moving counts as it will be.
fn placed(image: &Image) -> Vec<Placed> {
    const UNCLEAN: &str = "unclean.leader.election.enable";
    let of_topics = image.topics().flat_map(|topic| {
        let unclean = topic.settings.get(UNCLEAN).or(image.broker_settings(None).get(UNCLEAN));
        (0..).zip(&topic.partitions).map(move |(index, it)| Placed {
            topic: topic.name.clone(),
            index,
            replicas: it.target().iter().map(|id| id.0).collect(),
            min_isr: Some(it.min_isr.into()),
            is_unclean: unclean.is_some_and(|it| it.trim().eq_ignore_ascii_case("true")),
        })
    });
    of_topics.collect()
}

fn disks<'a>(diagnosis: &mut Diagnosis, conditions: impl Iterator<Item = &'a Condition>) {
    const ROOM: &str = "shorten retention.ms or set retention.bytes on its largest topics, move replicas away with \
                        `highwater balance plan`, or enlarge the disk";
    let mut folders = 0;
    for condition in conditions {
        let id = condition.node.node_id;
        let mut find = |severity, folder: &Folder, what: String, fix: &str| {
            let summary = format!("folder {} of broker {id} {what}", folder.path);
            diagnosis.find("disks", severity, Some(id), summary, fix.into());
        };
        for folder in &condition.folders {
            if let Some(why) = &folder.failure {
                let fix = "repair or replace its disk, and restart the broker";
                find(Gravity::Critical, folder, format!("has failed: {why}"), fix);
            } else if folder.full {
                find(Gravity::Critical, folder, format!("is full, with {} free", size(folder.free_bytes)), ROOM);
            }
        }
        for (folder, seconds) in condition.filling().filter(|(_, seconds)| *seconds < WEEK_SECONDS) {
            let (free, growth) = (size(folder.free_bytes), size(folder.growth_bytes_per_sec.unsigned_abs()));
            let what = format!("will be full in about {}: it has {free} free, and grows by {growth}/s", span(seconds));
            find(Gravity::Warning, folder, what, ROOM);
        }
        folders += condition.folders.len();
    }
    diagnosis.checked("disks", format!("a week's growth in {}", count(folders, "folder")));
}
