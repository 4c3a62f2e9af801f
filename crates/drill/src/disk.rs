//! A disk that stalls, fails or fills when it is told to, which takes no root and no special file system.
//!
//! A node with `drill.disk.faults=true` reaches its folders through a [`FaultyDisk`]. That looks at the folder's
//! [`FAULTS_FILE`] before each operation, so every operation that begins after [`DiskFaults::write`] obeys it.

use std::fs;
use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use highwater_common::disk::{Disk, Entry, File, OsDisk, Space};
use parking_lot::Mutex;
use rustix::io::Errno;
use serde::{Deserialize, Serialize};

pub const FAULTS_FILE: &str = ".drill-faults.json";

const STALL_POLL_INTERVAL: Duration = Duration::from_millis(10);

/// What is wrong with one folder. The default is a sound one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct DiskFaults {
    /// The size of a pretended file system that holds this folder alone.
    pub capacity_bytes: Option<u64>,
    /// For the broker's files.
    pub data: IoFaults,
    /// For the controller's syncs and snapshots. The writes of its log do not go through a [`Disk`].
    pub metadata: IoFaults,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct IoFaults {
    /// Reads, writes, syncs and changes of names wait until it is lifted.
    pub stall: bool,
    /// With EIO.
    pub fail_syncs: bool,
    /// With EIO.
    pub fail_writes: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Plane {
    Data,
    Metadata,
}

impl DiskFaults {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let path = folder.join(FAULTS_FILE);
        match fs::read_to_string(&path) {
            Ok(text) => serde_json::from_str(&text)
                .map_err(|error| io::Error::other(format!("{} is not valid: {error}", path.display()))),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Self::default()),
            Err(error) => Err(error),
        }
    }

    /// Replaces the folder's faults in one step. With none, the file goes.
    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let (path, next) = (folder.join(FAULTS_FILE), folder.join(format!("{FAULTS_FILE}.next")));
        if *self == Self::default() {
            return fs::remove_file(&path).or_else(|error| if path.exists() { Err(error) } else { Ok(()) });
        }
        fs::write(&next, serde_json::to_vec(self)?)?;
        fs::rename(next, path)
    }

    pub fn of(&mut self, plane: Plane) -> &mut IoFaults {
        match plane {
            Plane::Data => &mut self.data,
            Plane::Metadata => &mut self.metadata,
        }
    }
}

/// The sizes of all files under `folder`, which is what counts against [`DiskFaults::capacity_bytes`].
pub fn bytes_under(folder: &Path) -> u64 {
    // A file that goes while it is counted takes no room.
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(found) if found.is_dir() => bytes_under(&entry.path()),
        found => found.map_or(0, |found| found.len()),
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}

/// The real disk as one plane sees it. Outside its folders it has no faults.
#[derive(Debug)]
pub struct FaultyDisk(Vec<Arc<Folder>>);

#[derive(Debug)]
struct Folder {
    path: PathBuf,
    plane: Plane,
    /// As last counted, with what was written since. `None` while the folder has no capacity.
    used_bytes: Mutex<Option<u64>>,
}

#[derive(Clone, Copy)]
enum Operation {
    Read,
    Write,
    Sync,
}

impl Folder {
    fn is_stalled(&self) -> io::Result<bool> {
        Ok(DiskFaults::read(&self.path)?.of(self.plane).stall)
    }

    /// Waits out a stall, fails if it is told to, and gives the capacity.
    fn admit(&self, operation: Operation) -> io::Result<Option<u64>> {
        loop {
            let mut faults = DiskFaults::read(&self.path)?;
            match (*faults.of(self.plane), operation) {
                (IoFaults { stall: true, .. }, _) => std::thread::sleep(STALL_POLL_INTERVAL),
                (IoFaults { fail_writes: true, .. }, Operation::Write)
                | (IoFaults { fail_syncs: true, .. }, Operation::Sync) => return Err(Errno::IO.into()),
                _ => return Ok(faults.capacity_bytes),
            }
        }
    }

    /// Takes up to `wanted` bytes of room. Files are counted anew before any is denied, since some may have gone.
    fn take(&self, wanted: u64, capacity: Option<u64>) -> u64 {
        let used = &mut *self.used_bytes.lock();
        let Some(capacity) = capacity else {
            *used = None;
            return wanted;
        };
        let before = used.filter(|used| used + wanted <= capacity).unwrap_or_else(|| bytes_under(&self.path));
        let taken = wanted.min(capacity.saturating_sub(before));
        *used = Some(before + taken);
        taken
    }
}

impl FaultyDisk {
    pub fn new(plane: Plane, folders: impl IntoIterator<Item = PathBuf>) -> Self {
        Self(folders.into_iter().map(|path| Arc::new(Folder { path, plane, used_bytes: Mutex::default() })).collect())
    }

    fn holding(&self, path: &Path) -> Option<&Arc<Folder>> {
        self.0.iter().find(|folder| path.starts_with(&folder.path))
    }

    fn admit(&self, path: &Path, operation: Operation) -> io::Result<()> {
        self.holding(path).map_or(Ok(()), |folder| folder.admit(operation).map(drop))
    }

    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        match self.holding(path) {
            Some(folder) => Arc::new(FaultyFile { file, folder: folder.clone() }),
            None => file,
        }
    }
}

impl Disk for FaultyDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.admit(path, Operation::Read)?;
        Ok(self.wrap(path, OsDisk.open(path)?))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        self.admit(path, Operation::Write)?;
        Ok(self.wrap(path, OsDisk.create(path)?))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        if let Some(folder) = self.holding(path) {
            let capacity = folder.admit(Operation::Write)?;
            // A new folder needs a block, where a new file needs none.
            if !path.exists() && folder.take(1, capacity) == 0 {
                return Err(Errno::NOSPC.into());
            }
        }
        OsDisk.create_folder(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.admit(folder, Operation::Read).and_then(|()| OsDisk.list(folder))
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.admit(from, Operation::Write).and_then(|()| OsDisk.rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.admit(path, Operation::Write).and_then(|()| OsDisk.remove_file(path))
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.admit(path, Operation::Write).and_then(|()| OsDisk.remove_folder(path))
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.admit(path, Operation::Sync).and_then(|()| OsDisk.sync_folder(path))
    }

    /// The kernel answers this from memory, so it does not stall.
    fn space(&self, path: &Path) -> io::Result<Space> {
        let Some(folder) = self.holding(path) else { return OsDisk.space(path) };
        let Some(total_bytes) = DiskFaults::read(&folder.path)?.capacity_bytes else { return OsDisk.space(path) };
        let used = *folder.used_bytes.lock().insert(bytes_under(&folder.path));
        Ok(Space { total_bytes, usable_bytes: total_bytes.saturating_sub(used) })
    }
}

#[derive(Debug)]
struct FaultyFile {
    file: Arc<dyn File>,
    folder: Arc<Folder>,
}

impl File for FaultyFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.folder.admit(Operation::Read).and_then(|_| self.file.read_at(position, buffer))
    }

    fn read_cached_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        if self.folder.is_stalled()? {
            return Err(io::ErrorKind::WouldBlock.into());
        }
        self.file.read_cached_at(position, buffer)
    }

    /// As on a real file system, what fits is written before the error.
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let capacity = self.folder.admit(Operation::Write)?;
        let end = position + parts.iter().map(|part| part.len() as u64).sum::<u64>();
        let growth = end.saturating_sub(self.file.size()?);
        let lacking = growth - self.folder.take(growth, capacity);
        if lacking == 0 {
            return self.file.write_at(position, parts);
        }
        let fitting = (end - position).saturating_sub(lacking) as usize;
        let bytes = Vec::from_iter(parts.iter().flat_map(|part| part.iter().copied()).take(fitting));
        self.file.write_at(position, &mut [IoSlice::new(&bytes)])?;
        Err(Errno::NOSPC.into())
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.folder.admit(Operation::Write).and_then(|_| self.file.truncate(size))
    }

    fn sync(&self) -> io::Result<()> {
        self.folder.admit(Operation::Sync).and_then(|_| self.file.sync())
    }

    fn forget_cached(&self) -> io::Result<()> {
        self.file.forget_cached()
    }

    /// `sendfile` would get round a stall.
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.file.descriptor().filter(|_| matches!(self.folder.is_stalled(), Ok(false)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn file_in(folder: &Path, plane: Plane, name: &str) -> (FaultyDisk, Arc<dyn File>) {
        let disk = FaultyDisk::new(plane, [folder.to_owned()]);
        let file = disk.create(&folder.join(name)).unwrap();
        (disk, file)
    }

    fn append(file: &dyn File, bytes: usize) -> Result<(), Option<Errno>> {
        let written = file.write_at(file.size().unwrap(), &mut [IoSlice::new(&vec![7; bytes])]);
        written.map_err(|error| Errno::from_io_error(&error))
    }

    #[test]
    fn the_room_that_is_reported_is_the_room_that_can_be_written_and_deletion_frees_it() {
        let folder = tempfile::tempdir().unwrap();
        let (disk, old) = file_in(folder.path(), Plane::Data, "old");
        append(&*old, 4000).unwrap();
        DiskFaults { capacity_bytes: Some(10_000), ..DiskFaults::default() }.write(folder.path()).unwrap();
        let Space { total_bytes, usable_bytes } = disk.space(folder.path()).unwrap();
        assert!(total_bytes == 10_000 && (5000..6000).contains(&usable_bytes), "{usable_bytes}");

        let new = disk.create(&folder.path().join("new")).unwrap();
        assert_eq!(append(&*new, 6000), Err(Some(Errno::NOSPC)));
        assert_eq!(new.size().unwrap(), usable_bytes);
        assert_eq!(disk.create_folder(&folder.path().join("more")).unwrap_err().kind(), io::ErrorKind::StorageFull);
        new.write_at(0, &mut [IoSlice::new(b"overwriting needs no room")]).unwrap();
        disk.remove_file(&folder.path().join("old")).unwrap();
        assert_eq!([append(&*new, 4000), append(&*new, 1)], [Ok(()), Err(Some(Errno::NOSPC))]);
    }

    #[test]
    fn writes_and_syncs_fail_apart_and_only_for_their_plane() {
        let folder = tempfile::tempdir().unwrap();
        let files = [(Plane::Data, "a"), (Plane::Metadata, "b")].map(|(plane, it)| file_in(folder.path(), plane, it).1);
        let data = IoFaults { fail_writes: true, ..IoFaults::default() };
        let metadata = IoFaults { fail_syncs: true, ..IoFaults::default() };
        DiskFaults { data, metadata, capacity_bytes: None }.write(folder.path()).unwrap();
        let outcomes = files.map(|file| (append(&*file, 1), file.sync().is_ok()));
        assert_eq!(outcomes, [(Err(Some(Errno::IO)), true), (Ok(()), false)]);
    }

    #[test]
    fn a_stalled_write_waits_until_the_stall_is_lifted_and_a_cached_read_does_not_wait() {
        let folder = tempfile::tempdir().unwrap();
        let (_, file) = file_in(folder.path(), Plane::Data, "a");
        append(&*file, 1).unwrap();
        let data = IoFaults { stall: true, ..IoFaults::default() };
        DiskFaults { data, ..DiskFaults::default() }.write(folder.path()).unwrap();
        std::thread::scope(|scope| {
            let writer = scope.spawn(|| append(&*file, 1));
            std::thread::sleep(5 * STALL_POLL_INTERVAL);
            let seen = (file.size().unwrap(), file.read_cached_at(0, &mut [0]).map_err(|error| error.kind()));
            DiskFaults::default().write(folder.path()).unwrap();
            assert_eq!((seen, writer.join().unwrap()), ((1, Err(io::ErrorKind::WouldBlock)), Ok(())));
        });
        assert!(!folder.path().join(FAULTS_FILE).exists());
    }
}
