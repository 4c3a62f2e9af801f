//! A quorum's committed image in one file, read from the live quorum as a broker would read it.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::time::Instant;

use highwater_common::codec::MAX_DECODED_BYTES;
use highwater_common::control::{DescribeQuorum, ListPredecessors};
use highwater_common::metadata::Image;
use highwater_common::sealed::Format;
use highwater_common::{ClusterId, DirectoryId, NodeId, QuorumId, Timestamp};
use highwater_net::{CallError, ControllerClient, MetadataFollower, MetadataUpdate};
use serde::{Deserialize, Serialize};

pub(super) const BACKUP_FORMAT: Format = Format { name: "metadata backup", kind: *b"BKUP", version: 1 };
const NOT_A_BROKER: NodeId = NodeId(-1);

#[derive(Debug, Serialize, Deserialize)]
pub struct Backup {
    pub cluster: ClusterId,
    pub quorum: QuorumId,
    pub predecessors: Vec<QuorumId>,
    pub taken_at: Timestamp,
    pub image: Image,
}

impl Backup {
    /// It holds all that the active controller had committed when it was asked. `client` is pinned to its quorum.
    pub async fn take(client: &ControllerClient, cluster: ClusterId, deadline: Instant) -> Result<Self, CallError> {
        let taken_at = Timestamp::now();
        let status = client.call(&DescribeQuorum, deadline).await?;
        client.pin(status.quorum);
        let predecessors = client.call(&ListPredecessors, deadline).await?;
        let mut log = MetadataFollower::new(client.clone(), NOT_A_BROKER, DirectoryId::random());
        let mut image = Image::default();
        while image.offset() < status.committed {
            let update = tokio::time::timeout_at(deadline.into(), log.next(image.offset())).await;
            match update.map_err(|_| CallError::Unavailable("the metadata could not be read in time".into()))?? {
                MetadataUpdate::Snapshot(snapshot) => image = *snapshot,
                MetadataUpdate::Commits { commits, through } => {
                    commits.iter().for_each(|commit| image.apply_commit(commit));
                    image.advance_to(through);
                }
            }
            image.check_feature_level().map_err(CallError::Unavailable)?;
        }
        Ok(Self { cluster, quorum: status.quorum, predecessors, taken_at, image })
    }

    /// The file is whole or absent, whenever the machine stops. Only its owner can read it: it holds the users' keys.
    pub fn write(&self, path: &Path) -> io::Result<()> {
        highwater_common::disk::replace_privately(path, &BACKUP_FORMAT.seal(self))
    }

    pub fn read(path: &Path) -> io::Result<Self> {
        // Not through `Disk`, which opens for writing too.
        let read = || {
            let mut sealed = Vec::new();
            File::open(path)?.take(MAX_DECODED_BYTES as u64).read_to_end(&mut sealed)?;
            BACKUP_FORMAT.unseal(&sealed).map_err(io::Error::other)
        };
        read().map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
    }
}
