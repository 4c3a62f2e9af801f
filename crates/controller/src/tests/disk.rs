//! The real disk, with a hand on the syncs of sled's file. The simulated disk cannot stand in, since sled bypasses it.

use std::io::{self, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::time::{Duration, Instant};

use highwater_common::disk::{Disk, Entry, File, OsDisk, Space};
use parking_lot::Mutex;

#[derive(Clone, Debug, Default)]
pub(crate) struct WatchedDisk(Arc<Syncs>);

#[derive(Debug, Default)]
struct Syncs {
    holding: AtomicBool,
    fail_next: AtomicBool,
    begun: AtomicUsize,
    ended: AtomicUsize,
    /// The file as of its last sync. The controller's other files are synced whole before they are relied on.
    durable: Mutex<Vec<u8>>,
    powerless: AtomicBool,
}

impl WatchedDisk {
    pub fn hold_syncs(&self, holding: bool) {
        self.0.holding.store(holding, SeqCst);
    }

    pub fn fail_next_sync(&self) {
        self.0.fail_next.store(true, SeqCst);
    }

    /// No sync succeeds from now on. Gives what the device holds of the file.
    pub fn cut_power(&self) -> Vec<u8> {
        let durable = self.0.durable.lock();
        self.0.powerless.store(true, SeqCst);
        durable.clone()
    }

    pub fn syncs(&self) -> usize {
        self.0.begun.load(SeqCst)
    }

    pub fn held_syncs(&self) -> usize {
        let ended = self.0.ended.load(SeqCst);
        self.syncs() - ended
    }
}

macro_rules! pass_on {
    ($self:ident => $inner:expr; $(fn $name:ident($($argument:ident: $type:ty),*) -> $output:ty;)*) => {
        $(fn $name(&$self, $($argument: $type),*) -> $output {
            $inner.$name($($argument),*)
        })*
    };
}

impl Disk for WatchedDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let file = OsDisk.open(path)?;
        Ok(if path.ends_with("db") { Arc::new(WatchedFile(file, self.0.clone())) } else { file })
    }

    pass_on! {
        self => OsDisk;
        fn create(path: &Path) -> io::Result<Arc<dyn File>>;
        fn create_folder(path: &Path) -> io::Result<()>;
        fn list(folder: &Path) -> io::Result<Vec<Entry>>;
        fn rename(from: &Path, to: &Path) -> io::Result<()>;
        fn remove_file(path: &Path) -> io::Result<()>;
        fn remove_folder(path: &Path) -> io::Result<()>;
        fn sync_folder(path: &Path) -> io::Result<()>;
        fn space(path: &Path) -> io::Result<Space>;
    }
}

#[derive(Debug)]
struct WatchedFile(Arc<dyn File>, Arc<Syncs>);

impl File for WatchedFile {
    fn sync(&self) -> io::Result<()> {
        let (Self(file, syncs), deadline) = (self, super::patiently());
        let mut contents = vec![0; file.size()? as usize];
        file.read_at(0, &mut contents)?;
        syncs.begun.fetch_add(1, SeqCst);
        while syncs.holding.load(SeqCst) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
        syncs.ended.fetch_add(1, SeqCst);
        file.sync()?;
        let mut durable = syncs.durable.lock();
        if syncs.fail_next.swap(false, SeqCst) || syncs.powerless.load(SeqCst) {
            return Err(io::Error::other("the device failed"));
        }
        *durable = contents;
        Ok(())
    }

    pass_on! {
        self => self.0;
        fn size() -> io::Result<u64>;
        fn read_at(position: u64, buffer: &mut [u8]) -> io::Result<()>;
        fn read_cached_at(position: u64, buffer: &mut [u8]) -> io::Result<()>;
        fn write_at(position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()>;
        fn truncate(size: u64) -> io::Result<()>;
        fn descriptor() -> Option<BorrowedFd<'_>>;
    }
}
