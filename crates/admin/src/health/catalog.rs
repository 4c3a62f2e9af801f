//! Every kind of problem, with what to do about it. An id is also the anchor of its runbook.

use highwater_common::NodeId;

use crate::client::encoded;
use crate::report::{Evidence, EvidenceKind, Gravity, Plane, Remedy, Trouble};
use crate::words::MAX_NAMED;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Kind {
    pub id: &'static str,
    plane: Plane,
    severity: Gravity,
    advice: &'static str,
}

/// A row is `NAME: id, plane, severity, advice;`.
macro_rules! kinds {
    ($($name:ident: $id:literal, $plane:ident, $severity:ident, $advice:literal;)*) => {
        $(pub(super) const $name: Kind =
            Kind { id: $id, plane: Plane::$plane, severity: Gravity::$severity, advice: $advice };)*
        #[cfg(test)]
        pub(super) const ALL: &[Kind] = &[$($name),*];
    };
}

kinds! {
    QUORUM_DOWN: "quorum-down", Control, Critical,
        "Start the controllers that are down, and leave the brokers running: they serve on, but none can be replaced.";
    CONTROLLER_DOWN: "controller-down", Control, Warning, "Start it again. If its disk is gone, or it runs on a new one, remove it from the quorum and add it.";
    CONTROLLER_LAGGING: "controller-lagging", Control, Warning,
        "Wait for it before you stop another controller. If it gains nothing, look at its disk and its network.";
    METADATA_STALE: "metadata-stale", Data, Warning, "Ask another node, and check that this one reaches the controllers.";
    BROKER_DOWN: "broker-down", Data, Warning, "Find out why it left, and start it again.";
    NO_BROKER: "broker-down", Data, Critical, "Start the brokers.";
    BROKER_RECOVERING: "broker-recovering", Data, Warning, "Wait for it. A restart would begin the recovery again.";
    PARTITIONS_OFFLINE: "partitions-offline", Data, Critical,
        "Bring back the brokers that they wait for. An unclean election is the last resort, and can lose records.";
    UNDER_MIN_ISR: "under-min-isr", Data, Critical, "Bring back a replica: until then acks=all is refused.";
    PARTITIONS_STALLED: "partitions-stalled", Data, Critical,
        "It passes once the broker is fenced, which takes the quorum. Without the quorum, bring back either.";
    UNDER_REPLICATED: "under-replicated", Data, Warning,
        "Bring back the missing brokers, or find out why they fall behind.";
    REPLICAS_OFFLINE: "replicas-offline", Data, Warning, "Repair or replace the folder's disk, and restart the broker.";
    FOLDER_FAILED: "folder-failed", Data, Warning, "Repair or replace its disk, and restart the broker.";
    DISK_FULL: "disk-full", Data, Critical,
        "Shorten retention, delete records or move replicas away. Never remove a broker's files yourself.";
    DISK_FILLING: "disk-filling", Data, Warning, "Shorten retention, move replicas away or add room.";
    LOG_DAMAGED: "log-damaged", Data, Warning, "Keep the other replicas running, since the repair reads from them.";
    RECORDS_LOST: "records-lost", Data, Warning, "Tell the topic's readers, and check the disk.";
    COMPACTION_FAILED: "compaction-failed", Data, Warning, "The log grows until the cause is gone.";
    CERTIFICATE_EXPIRING: "certificate-expiring", Control, Warning,
        "Replace the node's key and certificate files before then. It reads them again without a restart.";
    CONSUMER_STUCK: "consumer-stuck", Consumer, Warning, "Look at the members' own logs, at the offset where they stand.";
    CONSUMER_HELD_UP: "consumer-held-up", Consumer, Warning,
        "Find the transaction with `highwater group describe`, and look at its producer.";
    CONSUMER_FALLING_BEHIND: "consumer-falling-behind", Consumer, Warning,
        "Add members, up to one for each partition, or make them faster.";
    CONSUMER_OFFSET_EXPIRED: "consumer-offset-expired", Consumer, Warning,
        "Those records are gone. Reset the group or delete it, and lengthen retention if it must not happen again.";
}

/// These tell of the past or of the future, while a verdict is on the work that the cluster can do now.
pub(super) fn sways_verdict(trouble: &Trouble) -> bool {
    [DISK_FILLING, RECORDS_LOST, COMPACTION_FAILED, CERTIFICATE_EXPIRING].iter().all(|kind| kind.id != trouble.id)
}

impl Kind {
    /// `evidence` is the first of `count` things.
    pub fn many(self, summary: String, count: usize, evidence: impl IntoIterator<Item = Evidence>) -> Trouble {
        let evidence = Vec::from_iter(evidence.into_iter().take(MAX_NAMED));
        let command = evidence.first().and_then(|first| self.command(first)).map(|line| format!("highwater {line}"));
        let remedy = Remedy { advice: self.advice.into(), runbook: format!("docs/runbooks.md#{}", self.id), command };
        Trouble { id: self.id.into(), plane: self.plane, severity: self.severity, summary, count, evidence, remedy }
    }

    pub fn one(self, summary: String, evidence: Evidence) -> Trouble {
        self.many(summary, 1, [evidence])
    }

    fn command(self, Evidence { node_id, topic, group_id, .. }: &Evidence) -> Option<String> {
        Some(match self {
            QUORUM_DOWN | BROKER_RECOVERING | NO_BROKER => "cluster health --wait --timeout 10m".into(),
            CONTROLLER_DOWN | CONTROLLER_LAGGING | METADATA_STALE => "quorum status".into(),
            BROKER_DOWN | FOLDER_FAILED => format!("cluster events --since 1h --node {}", (*node_id)?),
            CERTIFICATE_EXPIRING => "cluster doctor".into(),
            DISK_FULL | DISK_FILLING => "balance status".into(),
            LOG_DAMAGED | RECORDS_LOST => format!("cluster verify --topic={}", topic.as_ref()?),
            _ if self.plane == Plane::Consumer => format!("group describe --group={}", quoted(group_id.as_ref()?)?),
            _ => format!("topic describe --topic={}", topic.as_ref()?),
        })
    }
}

/// One word for a POSIX shell. There is none for text that a terminal would act on when it is pasted.
fn quoted(text: &str) -> Option<String> {
    let is_plain = text.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"._-".contains(&byte));
    let is_printable = text.chars().all(|c| "'\"".contains(c) || c.escape_debug().len() == 1);
    is_printable.then(|| if is_plain { text.to_owned() } else { format!("'{}'", text.replace('\'', r"'\''")) })
}

pub(super) fn quorum(node_id: Option<i32>) -> Evidence {
    Evidence { kind: EvidenceKind::Quorum, node_id, href: "/api/v1/quorum".into(), ..Evidence::default() }
}

pub(super) fn broker(id: NodeId) -> Evidence {
    Evidence { kind: EvidenceKind::Broker, node_id: Some(id.0), href: "/api/v1/brokers".into(), ..Evidence::default() }
}

pub(super) fn partition(topic: &str, index: i32) -> Evidence {
    let href = format!("/api/v1/topics/{topic}?partition={index}");
    Evidence {
        kind: EvidenceKind::Partition,
        topic: Some(topic.into()),
        partition: Some(index),
        href,
        ..Evidence::default()
    }
}

pub(super) fn group(id: &str) -> Evidence {
    let href = format!("/api/v1/groups/-?id={}", encoded(id));
    Evidence { kind: EvidenceKind::Group, group_id: Some(id.into()), href, ..Evidence::default() }
}
