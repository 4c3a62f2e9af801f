//! Registers this broker and sends its heartbeats. It runs on the control runtime, and takes no partition's lock, so
//! that a saturated data plane is not taken for a dead one.

use std::ops::Bound;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::control::{Heartbeat, LogReport, MAX_LOG_REPORTS, Reason, Register};
use highwater_common::disk::OsDisk;
use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_common::metadata::{FEATURE_LEVEL, Registration};
use highwater_common::sealed::{Format, ReadError};
use highwater_common::{BrokerEpoch, IncarnationId, PartitionId, QuorumId, Timestamp};
use highwater_net::{CallError, ControllerClient};
use tracing::warn;

use super::{CONTROL_CALL, CONTROL_RETRY};
use crate::core::Session;
use crate::node::{Node, Phase};
use crate::progress::Watchdog;

const QUORUM_PIN: Format = Format { name: "quorum pin", kind: *b"QPIN", version: 1 };
/// How long another broker may hold this id before this one gives up. A dead one's session ends well within it.
const MAX_DUPLICATE_WAIT: Duration = Duration::from_mins(1);

fn pin_path(log_dir: &Path) -> PathBuf {
    log_dir.join("quorum-pin")
}

/// The quorum that these data folders belong to, once one of them has registered with one.
pub fn pinned_quorum(log_dirs: &[PathBuf]) -> Result<Option<QuorumId>, ReadError> {
    log_dirs.iter().find_map(|folder| QUORUM_PIN.read(&OsDisk, &pin_path(folder)).transpose()).transpose()
}

fn pin(log_dir: &Path, quorum: QuorumId) -> Result<(), String> {
    let path = pin_path(log_dir);
    if QUORUM_PIN.read(&OsDisk, &path).is_ok_and(|pinned| pinned == Some(quorum)) {
        return Ok(());
    }
    QUORUM_PIN.write(&OsDisk, &path, &quorum).map_err(|error| format!("cannot write {}: {error}", path.display()))
}

pub struct Membership {
    pub node: Arc<Node>,
    pub pinned: Option<QuorumId>,
    /// The broker epoch in the clean-stop marker.
    pub clean_stop: Option<BrokerEpoch>,
    /// The partitions that have logs here.
    pub holdings: Vec<PartitionId>,
}

impl Membership {
    /// Ends only if the broker fails.
    pub async fn run(mut self) {
        let controller = self.node.controller.lane();
        let reason = loop {
            match self.register(&controller).await {
                Ok(epoch) => self.beat(&controller, epoch).await,
                Err(reason) => break reason,
            }
        };
        self.node.fail(reason);
    }

    async fn register(&mut self, controller: &ControllerClient) -> Result<BrokerEpoch, String> {
        let node = &self.node;
        let registration = Registration {
            id: node.id,
            incarnation: IncarnationId::random(),
            directories: node.folders.iter().map(|folder| folder.directory).collect(),
            rack: node.config.rack.clone(),
            endpoints: node.endpoints.clone(),
            inter_broker_listener: node.config.inter_broker_listener.clone(),
            admin: node.admin.clone(),
            min_isr: node.node_config.live.topic_defaults.min_isr,
            feature_level: FEATURE_LEVEL,
        };
        if node.folders.are_recovered() {
            self.holdings = node.replicas.read().keys().copied().collect();
        }
        let request = Register { registration, clean_stop: self.clean_stop.take(), holdings: self.holdings.clone() };
        let (mut has_warned, mut duplicate_since) = (false, None);
        let registered = loop {
            let obstacle = match controller.call(&request, Instant::now() + CONTROL_CALL).await {
                Ok(registered) => break registered,
                Err(CallError::Unavailable(why)) => why,
                Err(CallError::Refused(refusal))
                    if refusal.reason == Reason::DuplicateBrokerRegistration
                        && duplicate_since.get_or_insert_with(Instant::now).elapsed() < MAX_DUPLICATE_WAIT =>
                {
                    tokio::time::sleep(CONTROL_RETRY).await;
                    refusal.message
                }
                Err(error) => return Err(format!("broker {} cannot register: {error}", node.id)),
            };
            if !std::mem::replace(&mut has_warned, true) {
                warn!("broker {} cannot register yet, and keeps trying: {obstacle}", node.id);
            }
            node.advance(Phase::Registering(Some(obstacle)));
        };

        // The pin is durable before any of this quorum's metadata can touch a log. It changes only when a forced
        // recovery has given the old quorum a successor.
        let working = Vec::from_iter(node.folders.iter().filter(|folder| !folder.has_failed()).cloned());
        let write = move || working.iter().try_for_each(|folder| pin(&folder.path, registered.quorum));
        tokio::task::spawn_blocking(write).await.map_err(|error| error.to_string())??;
        if self.pinned.replace(registered.quorum) != Some(registered.quorum) {
            controller.pin(registered.quorum);
        }
        node.advance(Phase::CatchingUp);
        node.session.send_replace(Some(Session {
            broker: node.id,
            directory: node.directory,
            epoch: registered.epoch,
        }));
        Ok(registered.epoch)
    }

    /// Returns when the registration has ended.
    async fn beat(&self, controller: &ControllerClient, epoch: BrokerEpoch) {
        let node = &self.node;
        let mut watchdog = Watchdog::new(Instant::now());
        let (mut was_stuck, mut was_cut_off, mut last_reported) = (false, false, None);
        loop {
            let now = Instant::now();
            let is_stuck = watchdog.is_stuck(now, &node.progress, node.config.replica_lag_time_max);
            if is_stuck && !was_stuck {
                let cause = "a disk operation has hung for replica.lag.time.max.ms".into();
                node.report(
                    Severity::Error,
                    None,
                    "all partitions are given up until the disk answers".into(),
                    Some(cause),
                );
            }
            was_stuck = is_stuck;
            let serving = *node.acting_as.lock() == Some(epoch) && !is_stuck;
            let logs = if serving { next_reports(node, &mut last_reported) } else { Vec::new() };
            let offline = node.unreported_offline.lock().iter().copied().take(MAX_LOG_REPORTS).collect();
            let heartbeat = Heartbeat { broker: node.id, epoch, serving, logs, offline };
            match controller.call(&heartbeat, now + CONTROL_CALL).await {
                Ok(()) if std::mem::take(&mut was_cut_off) => {
                    tell(node, Severity::Info, "reaches the active controller again", None)
                }
                Ok(()) => {}
                Err(CallError::Refused(refusal)) if refusal.reason == Reason::StaleBrokerEpoch => {
                    return warn!("the controller no longer knows broker epoch {epoch}; registering again");
                }
                Err(error) if !std::mem::replace(&mut was_cut_off, true) => {
                    let what = "has no active controller, and serves on with the metadata as it is";
                    tell(node, Severity::Warning, what, Some(error.to_string()));
                }
                Err(_) => {}
            }
            let next = now + node.config.heartbeat_interval;
            let _ = tokio::time::timeout_at(next.into(), node.heartbeat_due.notified()).await;
        }
    }
}

fn tell(node: &Node, severity: Severity, what: &str, cause: Option<String>) {
    let (subject, what) = (Subject::Node(node.id), format!("broker {} {what}", node.id));
    node.timeline.record(Event { at: Timestamp::now(), kind: Kind::Quorum, severity, subject, what, cause });
}

/// The reports after the `last` one sent, so that more than fit in one heartbeat all get their turn.
fn next_reports(node: &Node, last: &mut Option<PartitionId>) -> Vec<LogReport> {
    let after = last.map_or(Bound::Unbounded, Bound::Excluded);
    let all = node.log_reports.lock();
    let reports: Vec<_> =
        all.range((after, Bound::Unbounded)).take(MAX_LOG_REPORTS).map(|(_, it)| it.clone()).collect();
    *last = reports.last().filter(|_| reports.len() == MAX_LOG_REPORTS).map(|report| report.partition);
    reports
}
