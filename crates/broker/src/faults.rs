//! What a broker does when a disk lets it down: a read that finds damage, a write that finds no room, a failed folder.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::events::{Event, Kind, Severity, Subject};
use highwater_common::{Offset, PartitionId, Timestamp};
use highwater_log::{Fault, ReadError, ReadPlan, Slice, Wait};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tracing::warn;

use crate::folders::Folder;
use crate::hosted::Hosted;
use crate::node::Node;
use crate::partition::WriteError;

/// Clients retry, so a fault that passes is logged no more often than this.
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

/// Offsets of one replica that cannot be read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DamageStatus {
    pub topic: Arc<str>,
    pub index: i32,
    pub from: Offset,
    pub until: Offset,
    /// No replica had them. Otherwise they wait for repair.
    pub is_lost: bool,
    pub detail: String,
}

#[derive(Default)]
pub struct Troubles {
    /// Some log has found damage, and remembers it.
    pub damage_found: Notify,
    /// As of the last look at all logs.
    pub damage: Mutex<Vec<DamageStatus>>,
    /// When and why each partition's last compaction failed.
    pub uncleanable: Mutex<BTreeMap<PartitionId, (Instant, String)>>,
    last_complaint: Mutex<Option<Instant>>,
}

impl Node {
    /// Finds and checks a planned read's bytes.
    pub fn resolve(&self, plan: &ReadPlan) -> Result<Option<Slice>, ReadError> {
        let wall = Timestamp::now();
        self.try_read(|wait| plan.resolve_checked(wait, wall))
    }

    pub fn read_disk<T>(&self, read: impl FnMut(Wait) -> Result<T, ReadError>) -> Result<T, ResponseError> {
        self.try_read(read).map_err(|error| self.read_failed(error))
    }

    /// Leaves the network thread only if the bytes are not in memory.
    fn try_read<T>(&self, mut read: impl FnMut(Wait) -> Result<T, ReadError>) -> Result<T, ReadError> {
        match read(Wait::No) {
            Err(ReadError::WouldWait) => self.progress.track(true, || read(Wait::Yes)),
            result => result,
        }
    }

    pub fn read_failed(&self, error: ReadError) -> ResponseError {
        match error {
            ReadError::Fault(fault) => self.disk_failed(&fault),
            // Clients retry this, and the repair is most often done by then.
            ReadError::Damaged(_) => {
                self.troubles.damage_found.notify_one();
                ResponseError::KafkaStorageError
            }
            // Only a follower truncates, so leadership has moved.
            ReadError::Truncated | ReadError::WouldWait => ResponseError::NotLeaderOrFollower,
        }
    }

    /// The error for the client, and its explanation if it has one.
    pub fn write_failed(&self, error: WriteError) -> (ResponseError, String) {
        match error {
            WriteError::Refused(error, message) => (error, message.unwrap_or_default()),
            WriteError::Fault(fault) => (self.disk_failed(&fault), fault.to_string()),
        }
    }

    /// Only a write or a sync that leaves the disk's contents in doubt fails its folder. The log knows which did.
    pub fn disk_failed(&self, fault: &Fault) -> ResponseError {
        let folder = self.folders.holding(&fault.path);
        match folder.map(|folder| (folder, folder.dir.get().and_then(|dir| dir.fault()))) {
            Some((folder, Some(first))) => self.folder_failed(folder, first),
            Some((folder, None)) if fault.is_full() => folder.note_out_of_space(),
            _ => {
                let last = &mut *self.troubles.last_complaint.lock();
                if last.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
                    *last = Some(Instant::now());
                    warn!("{fault}");
                }
            }
        }
        ResponseError::KafkaStorageError
    }

    /// Takes the folder's replicas offline. Without another folder the broker stops, which is quicker.
    pub fn folder_failed(&self, folder: &Folder, fault: &impl Display) {
        if folder.failure.set(fault.to_string()).is_err() {
            return;
        }
        let what = format!("the data folder {} has failed, and its replicas are offline", folder.path.display());
        self.report(Severity::Error, None, what, Some(fault.to_string()));
        match self.folders.iter().count() {
            1 => self.fail(format!("the data folder has failed: {fault}")),
            _ if self.folders.iter().all(|it| it.has_failed()) => {
                self.fail(format!("the last data folder has failed: {fault}"))
            }
            _ => self.folders.failed.notify_one(),
        }
    }

    /// Puts something about a disk, or about one replica on it, into the timeline and the log.
    pub fn report(&self, severity: Severity, about: Option<&Hosted>, what: String, cause: Option<String>) {
        let subject = about.map_or(Subject::Node(self.id), |it| Subject::Partition(it.topic.to_string(), it.id.index));
        let what = format!("on broker {}, {what}", self.id);
        self.timeline.record(Event { at: Timestamp::now(), kind: Kind::Disk, severity, subject, what, cause });
    }
}
