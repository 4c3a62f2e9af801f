//! Times the reads, writes and syncs of one data folder.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::time::Instant;

use highwater_common::disk::{Disk, Entry, File, Space};
use prometheus::Histogram;

use super::meters::durations;

#[derive(Debug)]
pub struct DiskTimes {
    /// Only those that may wait for the device.
    read: Histogram,
    write: Histogram,
    sync: Histogram,
}

impl Default for DiskTimes {
    fn default() -> Self {
        Self { read: durations(), write: durations(), sync: durations() }
    }
}

impl DiskTimes {
    pub fn by_operation(&self) -> [(&'static str, &Histogram); 3] {
        [("read", &self.read), ("write", &self.write), ("sync", &self.sync)]
    }

    pub fn total_seconds(&self) -> f64 {
        self.by_operation().iter().map(|(_, times)| times.get_sample_sum()).sum()
    }
}

fn time<R>(times: &Histogram, operation: impl FnOnce() -> R) -> R {
    let start = Instant::now();
    let result = operation();
    times.observe(start.elapsed().as_secs_f64());
    result
}

#[derive(Debug)]
pub struct TimedDisk(pub Arc<dyn Disk>, pub Arc<DiskTimes>);

#[derive(Debug)]
struct TimedFile(Arc<dyn File>, Arc<DiskTimes>);

impl Disk for TimedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(TimedFile(self.0.open(path)?, self.1.clone())))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(Arc::new(TimedFile(self.0.create(path)?, self.1.clone())))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.0.create_folder(path)
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.0.list(folder)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.0.rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.0.remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.0.remove_folder(path)
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        time(&self.1.sync, || self.0.sync_folder(path))
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        self.0.space(path)
    }
}

impl File for TimedFile {
    fn size(&self) -> io::Result<u64> {
        self.0.size()
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        time(&self.1.read, || self.0.read_at(position, buffer))
    }

    fn read_cached_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read_cached_at(position, buffer)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        time(&self.1.write, || self.0.write_at(position, parts))
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.0.truncate(size)
    }

    fn sync(&self) -> io::Result<()> {
        time(&self.1.sync, || self.0.sync())
    }

    fn forget_cached(&self) -> io::Result<()> {
        self.0.forget_cached()
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        self.0.descriptor()
    }
}
