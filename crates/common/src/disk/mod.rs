//! The small interface that files go through, so that a simulated disk can stand in for the real one.
//!
//! The contract is POSIX's at its weakest: written bytes are durable only after [`File::sync`], and a created, renamed
//! or removed name only after [`Disk::sync_folder`] on the folder that holds it.

mod os;
mod sim;

use std::fmt::Debug;
use std::io::{self, IoSlice, Write};
use std::os::fd::BorrowedFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::sync::Arc;

pub use os::OsDisk;
pub use sim::SimDisk;

/// One name in a folder.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    pub is_folder: bool,
}

pub trait Disk: Debug + Send + Sync {
    /// Opens an existing file for reading and writing.
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Creates an empty file, emptying any that is there.
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Creates a folder and any missing parents. It may exist already.
    fn create_folder(&self, path: &Path) -> io::Result<()>;
    /// Lists a folder, sorted by name.
    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    /// Removes a folder with all that is in it.
    fn remove_folder(&self, path: &Path) -> io::Result<()>;
    fn sync_folder(&self, path: &Path) -> io::Result<()>;
    /// Measures the file system that holds `path`.
    fn space(&self, path: &Path) -> io::Result<Space>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Space {
    pub total_bytes: u64,
    pub usable_bytes: u64,
}

pub trait File: Debug + Send + Sync {
    fn size(&self) -> io::Result<u64>;
    /// Fills `buffer`, or fails with `UnexpectedEof`.
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Like [`File::read_at`], but fails with `WouldBlock` rather than wait for the device.
    fn read_cached_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()>;
    /// Writes all of `parts`, one after another.
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
    fn truncate(&self, size: u64) -> io::Result<()>;
    /// Makes the contents and the size durable. After a failure, a later success proves nothing.
    fn sync(&self) -> io::Result<()>;
    /// Drops the clean pages of the file from the cache, so that reads show what the device holds. After a failed
    /// sync, the cache can hold pages that count as clean and were never written.
    fn forget_cached(&self) -> io::Result<()> {
        Ok(())
    }
    /// The descriptor for `sendfile`, where the file has one.
    fn descriptor(&self) -> Option<BorrowedFd<'_>>;
}

/// The suffix of a file that [`replace_durably`] has not yet put in place. A leftover one is garbage.
pub const PARTIAL_SUFFIX: &str = ".partial";

/// Replaces a file so that a crash at any point leaves either the old contents or the new.
pub fn replace_durably(disk: &dyn Disk, path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(PARTIAL_SUFFIX);
    let file = disk.create(partial.as_ref())?;
    file.write_at(0, &mut [IoSlice::new(contents)])?;
    file.sync()?;
    disk.rename(partial.as_ref(), path)?;
    disk.sync_folder(parent(path))
}

/// The same on the real disk, for a secret: at no moment can anyone but the file's owner read it.
pub fn replace_privately(path: &Path, contents: &[u8]) -> io::Result<()> {
    let mut partial = path.as_os_str().to_owned();
    partial.push(PARTIAL_SUFFIX);
    // One that was left behind would keep its mode. If it cannot be removed, the next line says why.
    let _ = std::fs::remove_file(&partial);
    let mut file = std::fs::File::options().write(true).create_new(true).mode(0o600).open(&partial)?;
    file.write_all(contents)?;
    file.sync_all()?;
    OsDisk.rename(partial.as_ref(), path)?;
    OsDisk.sync_folder(parent(path))
}

pub fn read_whole(disk: &dyn Disk, path: &Path) -> io::Result<Vec<u8>> {
    let file = disk.open(path)?;
    let size = usize::try_from(file.size()?).ok().filter(|&size| size <= crate::codec::MAX_DECODED_BYTES);
    let mut bytes = vec![0; size.ok_or(io::ErrorKind::FileTooLarge)?];
    file.read_at(0, &mut bytes)?;
    Ok(bytes)
}

/// The folder that holds `path`, also when `path` is a bare name.
pub fn parent(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}
