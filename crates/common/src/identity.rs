//! Whose a data folder is: the `identity` file that says so, and the lock that keeps a second process out.
//!
//! It writes an identity into an empty folder only, and never changes or removes one. The rest of a folder belongs to
//! the log and the controller.

use std::fs::{self, TryLockError};
use std::io;
use std::path::{self, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::config::NodeConfig;
use crate::disk::{Disk, OsDisk, PARTIAL_SUFFIX};
use crate::sealed::{self, ReadError};
use crate::{ClusterId, DirectoryId, NodeId};

pub const IDENTITY_FILE: &str = "identity";
pub const LOCK_FILE: &str = ".lock";

const FORMAT: sealed::Format = sealed::Format { name: "identity file", kind: *b"IDEN", version: 1 };

/// This type is stored: see [`crate::codec`] before changing it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Identity {
    pub cluster: ClusterId,
    pub node: NodeId,
    pub directory: DirectoryId,
}

#[derive(Debug, thiserror::Error)]
pub enum StorageError {
    #[error("{} is not formatted", .0.display())]
    Unformatted(PathBuf),
    #[error(
        "{} is already formatted, for node {} of cluster {}, and is never formatted again; pass --ignore-formatted \
         to leave it as it is",
        .0.display(), .1.node, .1.cluster
    )]
    Formatted(PathBuf, Identity),
    #[error(
        "{} belongs to node {found}, and node.id is {wanted}. Nothing was changed. Either set node.id={found}, or \
         give node {wanted} its own folder: the one it had, or an empty one to format",
        folder.display()
    )]
    OtherNode { folder: PathBuf, found: NodeId, wanted: NodeId },
    #[error(
        "{} belongs to cluster {found}, and {named_by} says {wanted}. Nothing was changed. Either keep to cluster \
         {found}, or point the node at a folder of cluster {wanted} or at an empty one to format",
        folder.display()
    )]
    OtherCluster { folder: PathBuf, found: ClusterId, wanted: ClusterId, named_by: String },
    #[error(
        "{} holds Apache Kafka's meta.properties, and Highwater does not take over Kafka's folders. Nothing was \
         changed. Choose an empty folder",
        .0.display()
    )]
    Kafka(PathBuf),
    #[error(
        "{} holds {example:?} but no {IDENTITY_FILE} file, so its contents cannot be told from another node's. \
         Nothing was changed. Either restore the file, or choose an empty folder",
        folder.display()
    )]
    Anonymous { folder: PathBuf, example: String },
    #[error("{} is in use: another process holds its {LOCK_FILE}. Stop that node, or choose another folder", .0.display())]
    Locked(PathBuf),
    #[error("metadata.log.dir, {}, lies among the partitions in log.dirs. Choose a folder outside it", .0.display())]
    Nested(PathBuf),
    #[error("log.dirs lists {} and {}, of which one holds the other or is the same. List each once", .0.display(), .1.display())]
    Overlapping(PathBuf, PathBuf),
    #[error(transparent)]
    Unreadable(#[from] ReadError),
    #[error("cannot use {}: {error}", folder.display())]
    Io { folder: PathBuf, error: io::Error },
}

/// A node's folders, checked, and locked for as long as this value lives.
#[derive(Debug)]
pub struct Storage {
    /// `log.dirs` first. Roles that share a folder share its entry.
    folders: Vec<Folder>,
    data_folders: usize,
    metadata_folder: usize,
}

#[derive(Debug)]
pub struct Folder {
    pub path: PathBuf,
    pub identity: Identity,
    /// Whether this process formatted it.
    pub is_new: bool,
    _lock: fs::File,
}

impl Storage {
    /// Opens folders that are formatted already.
    pub fn open(config: &NodeConfig) -> Result<Self, StorageError> {
        Self::prepare(config, None, |folder, found| match found {
            Some(_) => Ok(()),
            None => Err(StorageError::Unformatted(folder.into())),
        })
    }

    /// Formats the empty folders. One that is formatted must be of `cluster`, and is an error unless it is ignored.
    pub fn format(config: &NodeConfig, cluster: ClusterId, ignore_formatted: bool) -> Result<Self, StorageError> {
        Self::prepare(config, Some(cluster), |folder, found| match found {
            Some(identity) if !ignore_formatted => Err(StorageError::Formatted(folder.into(), identity)),
            _ => Ok(()),
        })
    }

    /// Opens what is formatted, and formats what is empty: for a new cluster, if all is.
    pub fn open_or_format(config: &NodeConfig) -> Result<Self, StorageError> {
        Self::prepare(config, None, |_, _| Ok(()))
    }

    fn prepare(
        config: &NodeConfig,
        cluster: Option<ClusterId>,
        admit: impl Fn(&Path, Option<Identity>) -> Result<(), StorageError>,
    ) -> Result<Self, StorageError> {
        let (paths, metadata_folder) = folders(config)?;
        let survey = || {
            let mut cluster = cluster.map(|id| (id, "--cluster-id".to_owned()));
            let mut identities = Vec::new();
            for folder in &paths {
                let found = inspect(folder, &paths)?;
                if let Some(identity) = found {
                    let first = cluster.get_or_insert_with(|| (identity.cluster, folder.display().to_string()));
                    identity.check(folder, config.id, first)?;
                }
                admit(folder, found)?;
                identities.push(found);
            }
            Ok::<_, StorageError>((cluster.map(|(id, _)| id), identities))
        };
        // The first survey keeps even a lock file out of a folder that is refused. The one under the locks counts.
        survey()?;
        let locks = paths.iter().map(|folder| lock(folder)).collect::<Result<Vec<_>, _>>()?;
        let (cluster, identities) = survey()?;
        let cluster = cluster.unwrap_or_else(ClusterId::random);

        let mut folders = Vec::new();
        for ((path, found), lock) in paths.into_iter().zip(identities).zip(locks) {
            let identity = found.unwrap_or(Identity { cluster, node: config.id, directory: DirectoryId::random() });
            if found.is_none() {
                FORMAT.write(&OsDisk, &path.join(IDENTITY_FILE), &identity).map_err(failed(&path))?;
            }
            folders.push(Folder { path, identity, is_new: found.is_none(), _lock: lock });
        }
        let data_folders = config.broker.as_ref().map_or(0, |broker| broker.log_dirs.len());
        Ok(Self { folders, data_folders, metadata_folder })
    }

    pub fn folders(&self) -> &[Folder] {
        &self.folders
    }

    /// The directory id of each of `log.dirs`, in their order.
    pub fn data_directories(&self) -> Vec<DirectoryId> {
        self.folders[..self.data_folders].iter().map(|folder| folder.identity.directory).collect()
    }

    /// The identity of the first of `log.dirs`, on a broker.
    pub fn data(&self) -> Identity {
        self.folders[0].identity
    }

    /// The identity of the folder that holds the metadata log, on a controller.
    pub fn metadata(&self) -> Identity {
        self.folders[self.metadata_folder].identity
    }
}

impl Identity {
    /// Reads a folder's identity, without locking it.
    pub fn read(folder: &Path) -> Result<Option<Self>, ReadError> {
        FORMAT.read(&OsDisk, &folder.join(IDENTITY_FILE))
    }

    fn check(self, folder: &Path, node: NodeId, cluster: &(ClusterId, String)) -> Result<(), StorageError> {
        let (folder, (wanted, named_by)) = (folder.to_owned(), cluster.clone());
        if self.cluster != wanted {
            Err(StorageError::OtherCluster { folder, found: self.cluster, wanted, named_by })
        } else if self.node != node {
            Err(StorageError::OtherNode { folder, found: self.node, wanted: node })
        } else {
            Ok(())
        }
    }
}

fn failed(folder: &Path) -> impl Fn(io::Error) -> StorageError {
    move |error| StorageError::Io { folder: folder.into(), error }
}

/// The node's folders by their real paths, so that two spellings of one folder are one, and which holds the metadata.
fn folders(config: &NodeConfig) -> Result<(Vec<PathBuf>, usize), StorageError> {
    let mut paths: Vec<PathBuf> = Vec::new();
    for folder in config.broker.iter().flat_map(|broker| &broker.log_dirs) {
        let path = real_path(folder).map_err(failed(folder))?;
        if let Some(other) = paths.iter().find(|other| other.starts_with(&path) || path.starts_with(other)) {
            return Err(StorageError::Overlapping(other.clone(), folder.clone()));
        }
        paths.push(path);
    }
    let Some(folder) = config.controller.as_ref().map(|it| &it.metadata_dir) else { return Ok((paths, 0)) };
    let metadata = real_path(folder).map_err(failed(folder))?;
    match paths.iter().position(|data| metadata.starts_with(data)) {
        Some(shared) if paths[shared] == metadata => Ok((paths, shared)),
        Some(_) => Err(StorageError::Nested(metadata)),
        None => {
            let own = paths.len();
            paths.push(metadata);
            Ok((paths, own))
        }
    }
}

/// Resolves as much of `path` as exists.
fn real_path(path: &Path) -> io::Result<PathBuf> {
    let path = path::absolute(path)?;
    match (path.canonicalize(), path.parent().zip(path.file_name())) {
        (Err(error), Some((parent, name))) if error.kind() == io::ErrorKind::NotFound => {
            Ok(real_path(parent)?.join(name))
        }
        (resolved, _) => resolved,
    }
}

/// The folder's identity, or `None` if it is empty or missing. It may hold another of the node's `own` folders.
fn inspect(folder: &Path, own: &[PathBuf]) -> Result<Option<Identity>, StorageError> {
    let entries = match OsDisk.list(folder) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        listed => listed.map_err(failed(folder))?,
    };
    if entries.iter().any(|entry| entry.name == "meta.properties") {
        return Err(StorageError::Kafka(folder.into()));
    }
    if let Some(identity) = Identity::read(folder)? {
        return Ok(Some(identity));
    }
    let is_litter = |name: &str| {
        name.starts_with('.')
            || name == "lost+found"
            || name.strip_suffix(PARTIAL_SUFFIX) == Some(IDENTITY_FILE)
            || own.iter().any(|other| other.starts_with(folder.join(name)))
    };
    match entries.into_iter().find(|entry| !is_litter(&entry.name)) {
        Some(entry) => Err(StorageError::Anonymous { folder: folder.into(), example: entry.name }),
        None => Ok(None),
    }
}

/// Makes the folder durably if it is missing, and locks it. The kernel frees the lock however the process ends.
fn lock(folder: &Path) -> Result<fs::File, StorageError> {
    let missing = folder.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    OsDisk.create_folder(folder).map_err(failed(folder))?;
    for parent in folder.ancestors().skip(1).take(missing) {
        OsDisk.sync_folder(parent).map_err(failed(folder))?;
    }
    let file = fs::File::options().append(true).create(true).open(folder.join(LOCK_FILE)).map_err(failed(folder))?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StorageError::Locked(folder.into())),
        Err(TryLockError::Error(error)) => Err(failed(folder)(error)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(id: &str, data: &Path, metadata: &Path) -> NodeConfig {
        NodeConfig::from_pairs(&[
            ("process.roles", "broker,controller"),
            ("node.id", id),
            ("controller.quorum.voters", &format!("{id}@localhost:9093")),
            ("controller.listener.names", "CONTROLLER"),
            ("listeners", "PLAINTEXT://:9092,CONTROLLER://:9093"),
            ("log.dirs", data.to_str().unwrap()),
            ("metadata.log.dir", metadata.to_str().unwrap()),
        ])
        .unwrap()
    }

    #[test]
    fn the_identity_file_keeps_its_bytes() {
        let id = |byte| uuid::Uuid::from_bytes([byte; 16]);
        let identity = Identity { cluster: ClusterId(id(1)), node: NodeId(4), directory: DirectoryId(id(2)) };
        let golden = [&b"HWTRIDEN\0\x01\x10"[..], &[1; 16], &[8, 16], &[2; 16], &[39, 11, 98, 254]].concat();
        assert_eq!(FORMAT.seal(&identity), golden);
    }

    #[test]
    fn opening_never_formats_and_formatting_happens_once() {
        let root = tempfile::tempdir().unwrap();
        let (folder, cluster) = (root.path().join("a/b"), ClusterId::random());
        let node = config("1", &folder, &root.path().join("a/./b/"));
        assert!(matches!(Storage::open(&node), Err(StorageError::Unformatted(_))));
        assert!(!folder.exists());

        let first = Storage::format(&node, cluster, false).unwrap().data();
        assert!(matches!(Storage::format(&node, cluster, false), Err(StorageError::Formatted(..))));
        assert_eq!(Storage::format(&node, cluster, true).unwrap().data(), first);
        assert_eq!(Storage::open(&node).unwrap().metadata(), first);
    }

    #[test]
    fn a_mismatch_names_both_ids_and_changes_nothing() {
        let root = tempfile::tempdir().unwrap();
        let [data, metadata, blank] = ["data", "metadata", "blank"].map(|name| root.path().join(name));
        let (ours, theirs) = (ClusterId::random(), ClusterId::random());
        Storage::format(&config("1", &data, &data), ours, false).unwrap();
        Storage::format(&config("1", &metadata, &metadata), theirs, false).unwrap();

        let error = Storage::open(&config("2", &data, &data)).unwrap_err().to_string();
        assert!(error.contains("data belongs to node 1, and node.id is 2"), "{error}");
        let mixed = Storage::open(&config("1", &data, &metadata));
        for error in [mixed, Storage::format(&config("1", &blank, &metadata), ours, true)] {
            let error = error.unwrap_err().to_string();
            assert!(error.contains(&ours.to_string()) && error.contains(&format!("belongs to cluster {theirs}")));
        }
        assert!(!blank.exists());
    }

    #[test]
    fn a_replaced_disk_gets_a_new_directory_id_in_the_same_cluster() {
        let root = tempfile::tempdir().unwrap();
        let node = config("1", &root.path().join("data"), root.path());
        let before = Storage::open_or_format(&node).map(|storage| (storage.data(), storage.metadata())).unwrap();
        fs::remove_dir_all(root.path().join("data")).unwrap();
        let after = Storage::open_or_format(&node).unwrap();
        assert_eq!((after.data().cluster, after.metadata()), (before.0.cluster, before.1));
        assert_ne!(after.data().directory, before.0.directory);
    }

    #[test]
    fn a_folder_has_one_user_at_a_time() {
        let root = tempfile::tempdir().unwrap();
        let node = config("1", root.path(), root.path());
        let first = Storage::open_or_format(&node).unwrap();
        assert!(matches!(Storage::open(&node), Err(StorageError::Locked(_))));
        drop(first);
        Storage::open(&node).unwrap();
    }

    #[test]
    fn a_folder_that_holds_something_else_is_left_untouched() {
        for (name, words) in
            [("meta.properties", "Apache Kafka"), ("orders-0", "no identity file"), (IDENTITY_FILE, "damaged")]
        {
            let root = tempfile::tempdir().unwrap();
            fs::write(root.path().join(name), "x").unwrap();
            let error = Storage::open_or_format(&config("1", root.path(), root.path())).unwrap_err().to_string();
            assert!(error.contains(words), "{error}");
            assert_eq!(OsDisk.list(root.path()).unwrap().len(), 1);
        }
    }

    #[test]
    fn a_fresh_file_system_and_an_interrupted_format_count_as_empty() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir(root.path().join("lost+found")).unwrap();
        fs::write(root.path().join("identity.partial"), "HW").unwrap();
        assert!(Storage::open_or_format(&config("1", root.path(), root.path())).unwrap().folders()[0].is_new);
    }

    #[test]
    fn the_metadata_folder_cannot_lie_among_the_partitions() {
        let root = tempfile::tempdir().unwrap();
        let node = config("1", root.path(), &root.path().join("metadata"));
        assert!(matches!(Storage::open_or_format(&node), Err(StorageError::Nested(_))));
    }
}
