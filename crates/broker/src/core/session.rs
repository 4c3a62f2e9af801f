//! What this process may do, given its registration and the metadata that it has applied.

use highwater_common::metadata::Image;
use highwater_common::{BrokerEpoch, DirectoryId, NodeId};

/// This process's side of a registration.
#[derive(Clone, Copy, Debug)]
pub struct Session {
    pub broker: NodeId,
    pub directory: DirectoryId,
    pub epoch: BrokerEpoch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Standing {
    /// The image's roles belong to another incarnation under this id, so this one neither leads nor follows.
    Pending,
    /// The image's roles are this incarnation's.
    Current { fenced: bool },
    /// A broker with another data folder has registered under this id since.
    Replaced,
}

impl Session {
    pub fn standing(&self, image: &Image) -> Standing {
        match image.broker(self.broker) {
            Some(broker) if broker.epoch == self.epoch => Standing::Current { fenced: broker.fenced },
            Some(broker) if broker.epoch > self.epoch && !broker.registration.directories.contains(&self.directory) => {
                Standing::Replaced
            }
            _ => Standing::Pending,
        }
    }
}
