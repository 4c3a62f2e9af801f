//! The problems that a broker finds in its own folders and logs.

use highwater_common::NodeId;

use super::catalog::{self, COMPACTION_FAILED, DISK_FILLING, DISK_FULL, FOLDER_FAILED, LOG_DAMAGED, RECORDS_LOST};
use crate::report::{Condition, Damage, Evidence, Trouble};
use crate::words::{size, some, span};

/// A disk that lasts longer is left to `cluster doctor`.
const FILLING_WITHIN_SECONDS: u64 = 6 * 3600;

pub(super) fn troubles(id: NodeId, condition: &Condition) -> Vec<Trouble> {
    let mut found = Vec::new();
    for folder in &condition.folders {
        let place = format!("folder {} of broker {id}", folder.path);
        if let Some(why) = &folder.failure {
            found.push(FOLDER_FAILED.one(format!("{place} has failed: {why}"), catalog::broker(id)));
        } else if folder.full {
            let summary = format!("{place} is full, with {} free, and refuses produce", size(folder.free_bytes));
            found.push(DISK_FULL.one(summary, catalog::broker(id)));
        }
    }
    for (folder, seconds) in condition.filling().filter(|(_, seconds)| *seconds < FILLING_WITHIN_SECONDS) {
        let summary = format!("folder {} of broker {id} will be full in about {}", folder.path, span(seconds));
        found.push(DISK_FILLING.one(summary, catalog::broker(id)));
    }

    let replica = |topic: &str, index| Evidence { node_id: Some(id.0), ..catalog::partition(topic, index) };
    for (kind, lost, what) in
        [(LOG_DAMAGED, false, "repairs damaged records"), (RECORDS_LOST, true, "has lost records")]
    {
        let ranges = Vec::from_iter(condition.damage.iter().filter(|it| it.lost == lost));
        let name = |it: &&Damage| {
            format!("{}-{} from offset {} until {}", it.topic, it.partition, it.from_offset, it.until_offset)
        };
        if !ranges.is_empty() {
            let summary = format!("broker {id} {what}: {}", some(ranges.iter().map(name), ranges.len()));
            found.push(kind.many(summary, ranges.len(), ranges.iter().map(|it| replica(&it.topic, it.partition))));
        }
    }
    if let all @ [first, ..] = &condition.compaction_failures[..] {
        let names = some(all.iter().map(|it| format!("{}-{}", it.topic, it.partition)), all.len());
        let summary = format!("broker {id} cannot compact some logs: {names}: {}", first.error);
        found.push(COMPACTION_FAILED.many(summary, all.len(), all.iter().map(|it| replica(&it.topic, it.partition))));
    }
    found
}
