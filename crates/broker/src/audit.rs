//! Reads the data folder for an operator who compares replicas: checksums of a log, and what has been set aside.
//!
//! It all waits for the disk. Damage that it finds is reported, and then repaired.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use highwater_common::{Offset, PartitionId, Timestamp};
use highwater_log::{ReadError, Wait};
use highwater_wire::batch::{self, HEADER_BYTES};

use crate::Broker;

/// A checksum ends with the batch that reaches this, wherever segments end, so equal logs give equal checksums.
const CHECKSUM_BYTES: u64 = 8 << 20;
/// What is in memory at once, unless one batch is larger.
const READ_BYTES: usize = 1 << 20;
const MAX_LOCK_WAIT: Duration = Duration::from_secs(1);
const MAX_SET_ASIDE: usize = 1000;

/// Covers whole batches, from the one that holds the first offset that was asked for.
#[derive(Clone, Debug)]
pub struct Checksum {
    /// The offset after the last batch that it covers.
    pub next: Offset,
    pub size_bytes: u64,
    /// Of the batches' headers. Each holds the CRC of the rest of its batch, which has been checked.
    pub crc: u32,
    /// Why the log cannot be trusted at `next`.
    pub damage: Option<String>,
}

impl Checksum {
    /// Takes in a run of batches, as far as they are sound and there is room.
    fn extend(&mut self, bytes: &[u8], may_have_gaps: bool) -> Result<(), String> {
        let mut left = bytes.len();
        for batch in batch::batches(bytes) {
            let batch = batch.and_then(|batch| batch.verify_crc().map(|()| batch)).map_err(|it| it.to_string())?;
            let base = batch.header.base_offset;
            let earliest = if self.size_bytes == 0 { Offset(0) } else { self.next };
            if base < earliest || (base > self.next && !may_have_gaps) || batch.header.next_offset() <= self.next {
                return Err(format!("the batch claims to start at offset {base}"));
            }
            self.next = batch.header.next_offset();
            self.size_bytes += batch.bytes.len() as u64;
            self.crc = crc32c::crc32c_append(self.crc, &batch.bytes[..HEADER_BYTES]);
            left -= batch.bytes.len();
            if self.size_bytes >= CHECKSUM_BYTES {
                return Ok(());
            }
        }
        if left == 0 { Ok(()) } else { Err("the batch claims more bytes than it has".into()) }
    }
}

impl Broker {
    /// Reads the batches that lie below `until`, or the first 8 MiB of them.
    pub fn checksum(&self, id: PartitionId, from: Offset, until: Offset) -> Result<Checksum, String> {
        let hosted = self.node.hosted(id).ok_or("the broker holds no such replica")?;
        let (mut sum, mut buffer) = (Checksum { next: from, size_bytes: 0, crc: 0, damage: None }, Vec::new());
        let may_have_gaps = hosted.config().compacts;
        while sum.size_bytes < CHECKSUM_BYTES && sum.damage.is_none() {
            let plan = hosted.glance(Instant::now() + MAX_LOCK_WAIT, |partition, _| {
                let (start, end) = (partition.log.start(), partition.log.end());
                if sum.next < start || until > end {
                    return Err(format!("the log starts at offset {start} and ends at {end}"));
                }
                Ok(partition.log.plan_read(sum.next, until, READ_BYTES, true))
            });
            let Some(plan) = plan.ok_or("the replica waits for its disk")?? else { break };
            let read = plan.resolve_checked(Wait::Yes, Timestamp::now()).and_then(|slice| {
                buffer.resize(slice.as_ref().map_or(0, |slice| slice.size()), 0);
                slice.map_or(Ok(()), |slice| slice.read_into(&mut buffer, Wait::Yes))
            });
            sum.damage = match read {
                Ok(()) if buffer.is_empty() => break,
                Ok(()) => sum.extend(&buffer, may_have_gaps).err(),
                Err(error @ ReadError::Damaged(_)) => Some(error.to_string()),
                Err(ReadError::Fault(fault)) => Some(fault.to_string()),
                Err(error) => return Err(error.to_string()),
            };
        }
        if sum.damage.is_some() {
            self.node.troubles.damage_found.notify_one();
        }
        Ok(sum)
    }

    /// The first thousand folders and files that are named `*.aside`, of one topic or of all.
    pub fn set_aside(&self, topic: Option<&str>) -> Result<Vec<PathBuf>, String> {
        if !self.node.folders.are_recovered() {
            return Err("the broker has not recovered its logs yet".into());
        }
        let list = |folder: &Path| fs::read_dir(folder).map(|entries| entries.flatten().map(|entry| entry.path()));
        let is_wanted = |path: &PathBuf| {
            let name = path.file_name().and_then(|name| name.to_str()?.rsplit_once('-'));
            name.is_some_and(|(name, _)| topic.is_none_or(|topic| topic == name))
        };
        let is_aside = |path: &PathBuf| path.extension().is_some_and(|it| it == "aside");
        let roots = self.node.folders.iter().filter(|folder| !folder.has_failed()).map(|folder| &folder.path);
        let roots = roots.map(|root| list(root).map_err(|error| format!("cannot list {}: {error}", root.display())));
        let folders = roots.collect::<Result<Vec<_>, _>>()?.into_iter().flatten();
        // What cannot be listed is a file, or a folder that has just been deleted.
        let within = |path: PathBuf| match is_aside(&path) {
            true => vec![path],
            false => list(&path).into_iter().flatten().filter(is_aside).collect(),
        };
        let mut found = Vec::from_iter(folders.filter(is_wanted).flat_map(within).take(MAX_SET_ASIDE));
        found.sort();
        Ok(found)
    }
}
