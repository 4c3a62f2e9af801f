//! Follows the metadata log for a broker, by long poll. Applying what comes is the broker's.

use std::time::{Duration, Instant};

use highwater_common::codec::MAX_DECODED_BYTES;
use highwater_common::metadata::{Commit, Image};
use highwater_common::{DirectoryId, MetadataOffset, NodeId};

use crate::protocol::{FetchMetadata, FetchSnapshot, Fetched, SNAPSHOT_FORMAT};
use crate::{CallError, ControllerClient};

/// For each call. It outlasts the controller's hold on an idle poll, and a failover.
const CALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Eq)]
pub enum MetadataUpdate {
    /// Every commit up to `through`. There may be none, when the log is idle or its entries carry no records.
    Commits { commits: Vec<Commit>, through: MetadataOffset },
    /// Replaces the follower's image.
    Snapshot(Box<Image>),
}

#[derive(Debug)]
pub struct MetadataFollower {
    client: ControllerClient,
    broker: NodeId,
    directory: DirectoryId,
}

impl MetadataFollower {
    /// It takes a lane of its own, so that a snapshot never holds up `client`'s calls.
    pub fn new(client: ControllerClient, broker: NodeId, directory: DirectoryId) -> Self {
        Self { client: client.lane(), broker, directory }
    }

    /// What follows `after`, as soon as there is any; with an idle log, an empty update after about a second.
    ///
    /// It never goes back before `after`. Cancelling loses nothing but the part of a snapshot fetched so far.
    pub async fn next(&mut self, after: MetadataOffset) -> Result<MetadataUpdate, CallError> {
        let fetch = FetchMetadata { broker: self.broker, directory: self.directory, after };
        match self.client.call(&fetch, Instant::now() + CALL_TIMEOUT).await? {
            Fetched::Commits { commits, through, voters } => {
                self.client.learn(voters);
                let offsets = || commits.iter().map(|commit| commit.offset);
                let rising = [after].into_iter().chain(offsets()).is_sorted_by(|earlier, later| earlier < later);
                if !rising || through < offsets().next_back().unwrap_or(after) {
                    return Err(unusable(format!("commits that do not follow offset {after}")));
                }
                Ok(MetadataUpdate::Commits { commits, through })
            }
            Fetched::Snapshot { offset, size } => match self.download(offset, size).await? {
                Some(image) if image.offset() > after => Ok(MetadataUpdate::Snapshot(image)),
                Some(_) => Err(unusable(format!("a snapshot that does not follow offset {after}"))),
                None => Ok(MetadataUpdate::Commits { commits: Vec::new(), through: after }),
            },
        }
    }

    /// `None` if the active controller no longer has this snapshot.
    async fn download(&self, offset: MetadataOffset, size: u64) -> Result<Option<Box<Image>>, CallError> {
        if size > MAX_DECODED_BYTES as u64 {
            return Err(unusable(format!("a snapshot of {size} bytes, and the limit is {MAX_DECODED_BYTES}")));
        }
        let mut sealed = Vec::new();
        while (sealed.len() as u64) < size {
            let fetch = FetchSnapshot { offset, position: sealed.len() as u64 };
            match self.client.call(&fetch, Instant::now() + CALL_TIMEOUT).await? {
                Some(chunk) if !chunk.is_empty() => sealed.extend_from_slice(&chunk),
                _ => return Ok(None),
            }
        }
        let image = tokio::task::spawn_blocking(move || SNAPSHOT_FORMAT.unseal(&sealed)).await;
        let image = image.map_err(|error| CallError::Unavailable(error.to_string()))?;
        image.map(Some).map_err(|broken| unusable(format!("an unreadable snapshot: {broken}")))
    }
}

fn unusable(what: String) -> CallError {
    CallError::Unavailable(format!("the controller sent {what}"))
}
