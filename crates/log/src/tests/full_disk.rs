//! A disk that fills up, and one with a sector that cannot be read.

use std::io::{self, ErrorKind, IoSlice};
use std::ops::Range;
use std::os::fd::BorrowedFd;

use highwater_common::disk::{Entry, File, Space};
use parking_lot::Mutex;

use super::*;

const BALLAST: u64 = 1000;

/// The simulated disk with a capacity, and with bytes that fail to be read in segments under their first name.
#[derive(Clone, Debug)]
pub struct Worn {
    disk: SimDisk,
    capacity: Arc<Mutex<u64>>,
    pub unreadable: Arc<Mutex<Range<u64>>>,
}

#[derive(Debug)]
struct WornFile(Worn, Arc<dyn File>, bool);

impl Worn {
    pub fn new() -> Self {
        Self { disk: blank_disk(0), capacity: Arc::new(u64::MAX.into()), unreadable: Arc::default() }
    }

    fn used(&self) -> u64 {
        let space = self.disk.space(ROOT.as_ref()).unwrap();
        space.total_bytes - space.usable_bytes
    }

    fn leave(&self, bytes: u64) {
        *self.capacity.lock() = self.used() + bytes;
    }

    pub fn node(&self) -> Node {
        let scanned = LogDir::scan(Arc::new(self.clone()), ROOT.as_ref(), OPTIONS).unwrap();
        Node::recover(&self.disk, scanned).unwrap()
    }

    fn wrap(&self, path: &Path, file: Arc<dyn File>) -> Arc<dyn File> {
        Arc::new(WornFile(self.clone(), file, path.extension().is_some_and(|it| it == "log")))
    }
}

impl Disk for Worn {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, self.disk.open(path)?))
    }
    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        Ok(self.wrap(path, self.disk.create(path)?))
    }
    fn create_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.create_folder(path)
    }
    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        self.disk.list(folder)
    }
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.disk.rename(from, to)
    }
    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.disk.remove_file(path)
    }
    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.remove_folder(path)
    }
    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        self.disk.sync_folder(path)
    }
    fn space(&self, _: &Path) -> io::Result<Space> {
        let total_bytes = *self.capacity.lock();
        Ok(Space { total_bytes, usable_bytes: total_bytes - self.used() })
    }
}

impl File for WornFile {
    fn size(&self) -> io::Result<u64> {
        self.1.size()
    }
    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        let bad = self.0.unreadable.lock().clone();
        if self.2 && position < bad.end && bad.start < position + buffer.len() as u64 {
            return Err(io::Error::from_raw_os_error(5));
        }
        self.1.read_at(position, buffer)
    }
    fn read_cached_at(&self, _: u64, _: &mut [u8]) -> io::Result<()> {
        Err(ErrorKind::WouldBlock.into())
    }
    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let bytes = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let fitting = self.0.space(ROOT.as_ref())?.usable_bytes.min(bytes.len() as u64) as usize;
        self.1.write_at(position, &mut [IoSlice::new(&bytes[..fitting])])?;
        if fitting < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }
    fn truncate(&self, size: u64) -> io::Result<()> {
        self.1.truncate(size)
    }
    fn sync(&self) -> io::Result<()> {
        self.1.sync()
    }
    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}

fn full_after(batches: usize) -> (Worn, Node) {
    let worn = Worn::new();
    let mut node = worn.node();
    assert_eq!(node.dir.keep_ballast(BALLAST), Ok(true));
    node.append(batches);
    worn.leave(10);
    (worn, node)
}

fn is_refused(node: &mut Node) -> bool {
    matches!(node.offer(plain()), Err(AppendError::Fault(fault)) if fault.is_full())
}

#[test]
fn an_append_to_a_full_disk_leaves_nothing_and_works_once_there_is_room() {
    // It would make the folder, add to a segment, and start one.
    for batches in [0, 3, 4] {
        let (worn, mut node) = full_after(batches);
        let before = worn.used();
        assert!(is_refused(&mut node));
        assert!(node.dir.save_high_watermarks(&[(partition(0), Offset(0))]).unwrap_err().is_full());
        assert_eq!((worn.used(), node.dir.fault()), (before, None));
        worn.leave(10_000);
        node.append(1);
        node.stop_cleanly().unwrap();
        let node = worn.node();
        assert_eq!((node.clean_stop.is_some(), read_all(&node.log).unwrap().len()), (true, (batches + 1) * BATCH));
    }
}

#[test]
fn retention_spends_the_ballast_and_records_wait_until_it_is_back() {
    let (_worn, mut node) = full_after(40);
    node.trim_to(8).unwrap();
    assert!(node.names(ROOT, "ballast").is_empty() && is_refused(&mut node));
    assert_eq!(node.dir.keep_ballast(BALLAST), Ok(false));
    node.trim_to(72).unwrap();
    assert_eq!(node.dir.keep_ballast(BALLAST), Ok(true));
    assert_eq!(node.cost(|node| assert_eq!(node.dir.keep_ballast(BALLAST), Ok(true))), 0);
    node.append(1);
}

#[test]
fn upkeep_on_a_full_disk_syncs_and_waits_and_a_stop_is_still_clean() {
    let (worn, mut node) = full_after(6);
    node.keep_up();
    assert_eq!((node.log.synced_end(), node.log.needs_upkeep(), node.dir.fault()), (Offset(12), false, None));
    node.log.expire(NOW);
    assert!(node.log.needs_upkeep());
    node.stop_cleanly().unwrap();
    assert!(worn.node().clean_stop.is_some());
}

#[test]
fn a_stop_that_finds_no_room_is_not_clean() {
    let worn = Worn::new();
    let mut node = worn.node();
    node.append(2);
    worn.leave(0);
    assert!(node.stop_cleanly().unwrap_err().is_full());
    assert_eq!(worn.node().clean_stop, None);
}

#[test]
fn recovery_truncation_and_deletion_work_on_a_full_disk() {
    let (worn, node) = full_after(4);
    node.disk.flip_byte(&file(Kind::Segment, 0), 2 * BATCH as u64 + 70).unwrap();
    let mut node = worn.node();
    assert_eq!(node.log.end(), Offset(4));
    for start in [50, 60] {
        worn.leave(0);
        node.log.restart_at(Offset(start)).unwrap();
    }
    worn.leave(0);
    node.log.delete().unwrap().unwrap().run().unwrap();
    assert_eq!((node.names(ROOT, ""), node.dir.fault()), (vec![], None));
}

#[test]
fn a_swap_that_finds_no_room_leaves_nothing() {
    let (worn, mut node) = full_after(5);
    worn.leave(1000);
    node.keep_up();
    worn.leave(10);
    let (before, rewrite) = (worn.used(), node.log.plan_rewrite());
    let mut new = rewrite.begin(0..1).unwrap();
    new.push(&stored(plain(), 6, 1)).unwrap();
    assert!(matches!(rewrite.swap(new, Cleaned::default()), Err(RewriteError::Fault(fault)) if fault.is_full()));
    assert_eq!((worn.used(), node.dir.fault()), (before, None));
}
