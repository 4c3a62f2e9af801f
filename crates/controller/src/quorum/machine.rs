//! The committed image, as openraft's state machine. Whatever takes its lock runs off the runtime's thread.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use futures_util::{Stream, TryStreamExt};
use highwater_common::MetadataOffset;
use highwater_common::disk::Disk;
use highwater_common::events::Timeline;
use highwater_common::metadata::{Access, Image, Record};
use highwater_net::protocol::SNAPSHOT_FORMAT;
use openraft::RaftSnapshotBuilder;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use parking_lot::RwLock;
use tokio::sync::watch;

use super::blocking;
use super::snapshots::{self, SnapshotFile, Snapshots};
use super::types::{Checkpoint, Content, Entry, Types};
use crate::metrics::Metrics;

/// A snapshot on its way between the state machine and the network.
pub(super) enum SnapshotData {
    Stored(SnapshotFile),
    /// Read before openraft sees it, which takes any failure to install for a storage fault.
    Received {
        sealed: Vec<u8>,
        image: Box<Image>,
    },
}

/// Beyond this the metadata is not let grow. Decoding counts a partition at up to five times its bytes, and an image that
/// passed [`MAX_DECODED_BYTES`](highwater_common::codec::MAX_DECODED_BYTES) could never be read again.
pub const MAX_IMAGE_BYTES: u64 = if cfg!(test) { 8 << 20 } else { 96 << 20 };

pub(super) struct Machine {
    applied: RwLock<(Checkpoint, Image)>,
    /// The image's offset.
    pub offset: watch::Sender<MetadataOffset>,
    pub snapshots: Snapshots,
    /// A copy of that part of the image, for the listener, which must not wait while a large commit is applied.
    pub access: RwLock<Access>,
    bytes_since_snapshot: AtomicU64,
    timeline: Arc<dyn Timeline>,
    metrics: Arc<Metrics>,
}

impl Machine {
    pub fn open(
        disk: Arc<dyn Disk>,
        folder: &Path,
        timeline: Arc<dyn Timeline>,
        metrics: Arc<Metrics>,
    ) -> io::Result<Arc<Self>> {
        let (snapshots, image) = Snapshots::open(disk, folder)?;
        image.check_feature_level().map_err(io::Error::other)?;
        let checkpoint = snapshots.current().map(|file| file.checkpoint).unwrap_or_default();
        let offset = watch::Sender::new(image.offset());
        let access = RwLock::new(image.access().clone());
        let applied = RwLock::new((checkpoint, image));
        Ok(Arc::new(Self {
            applied,
            access,
            offset,
            snapshots,
            bytes_since_snapshot: AtomicU64::new(0),
            timeline,
            metrics,
        }))
    }

    pub fn with_image<T>(&self, read: impl FnOnce(&Image) -> T) -> T {
        read(&self.applied.read().1)
    }

    pub fn bytes_since_snapshot(&self) -> u64 {
        self.bytes_since_snapshot.load(Ordering::Relaxed)
    }

    /// It counts every change since the snapshot as growth.
    pub fn may_be_full(&self) -> bool {
        self.snapshots.current().map_or(0, |file| file.size) + self.bytes_since_snapshot() > MAX_IMAGE_BYTES
    }

    fn apply_entry(&self, entry: Entry, proposed_here: bool) -> io::Result<()> {
        let commit = entry.commit()?;
        match &commit {
            Some(commit) if proposed_here => {
                self.metrics.note_commit(commit.records.len());
                self.with_image(|image| self.timeline.announce(image, commit));
            }
            Some(commit) => self.with_image(|image| self.timeline.observe(image, commit)),
            None => {}
        }
        let records = commit.map(|commit| commit.records).unwrap_or_default();
        let offset = MetadataOffset(entry.position.index);
        for record in &records {
            if let Record::ChangeAccess(change) = record {
                self.access.write().apply(change);
            }
        }
        {
            let (checkpoint, image) = &mut *self.applied.write();
            records.iter().for_each(|record| image.apply(record));
            image.advance_to(offset);
            image.check_feature_level().map_err(io::Error::other)?;
            self.bytes_since_snapshot.fetch_add(entry.weight(), Ordering::Relaxed);
            checkpoint.last = Some(entry.position);
            if let Content::Members(members) = entry.content {
                (checkpoint.members_since, checkpoint.members) = (Some(entry.position), members);
            }
        }
        self.offset.send_replace(offset);
        Ok(())
    }

    fn install(&self, checkpoint: Checkpoint, data: SnapshotData) -> io::Result<()> {
        let (sealed, image) = match data {
            SnapshotData::Received { sealed, image } => (sealed, *image),
            SnapshotData::Stored(file) => {
                let sealed = file.sealed()?;
                let image = snapshots::unseal(&checkpoint, &sealed)?;
                (sealed, image)
            }
        };
        self.snapshots.save(checkpoint.clone(), &sealed)?;
        let (offset, is_known) = (image.offset(), image.check_feature_level());
        *self.access.write() = image.access().clone();
        // The old image is freed after the lock is.
        let _old = std::mem::replace(&mut *self.applied.write(), (checkpoint, image));
        is_known.map_err(io::Error::other)?;
        self.bytes_since_snapshot.store(0, Ordering::Relaxed);
        self.offset.send_replace(offset);
        tracing::info!("caught up to metadata offset {offset} from the active controller's snapshot");
        Ok(())
    }

    fn build(&self) -> io::Result<SnapshotFile> {
        let (checkpoint, sealed) = {
            let (checkpoint, image) = &*self.applied.read();
            self.bytes_since_snapshot.store(0, Ordering::Relaxed);
            (checkpoint.clone(), SNAPSHOT_FORMAT.seal(image))
        };
        self.snapshots.save(checkpoint, &sealed)
    }
}

fn offer(file: SnapshotFile) -> SnapshotOf<Types, SnapshotData> {
    SnapshotOf::<Types, _> { meta: file.checkpoint.clone().into(), snapshot: SnapshotData::Stored(file) }
}

impl RaftStateMachine<Types> for Arc<Machine> {
    type SnapshotData = SnapshotData;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let meta = SnapshotMetaOf::<Types>::from(self.applied.read().0.clone());
        Ok((meta.last_log_id, meta.last_membership))
    }

    async fn apply<S>(&mut self, entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let entries: Vec<_> = entries.try_collect().await?;
        let machine = self.clone();
        blocking(move || {
            for (entry, responder) in entries {
                machine.apply_entry(entry.into(), responder.is_some())?;
                if let Some(responder) = responder {
                    responder.send(());
                }
            }
            Ok(())
        })
        .await
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, meta: &SnapshotMetaOf<Types>, data: SnapshotData) -> io::Result<()> {
        let (machine, checkpoint) = (self.clone(), meta.into());
        blocking(move || machine.install(checkpoint, data)).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, SnapshotData>>> {
        Ok(self.snapshots.current().map(offer))
    }
}

impl RaftSnapshotBuilder<Types> for Arc<Machine> {
    type SnapshotData = SnapshotData;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, SnapshotData>> {
        let machine = self.clone();
        blocking(move || machine.build()).await.map(offer)
    }
}
