//! A disk in memory that keeps only what the contract promises, and decides the rest from a seed.
//!
//! A power cut keeps any part of what was not synced. A file's writes may be dropped, torn, or kept in some sectors and
//! not in others, and its size may be ahead of its data. Each change to a name is kept or lost whole, whatever became
//! of the others. There is one root, which always exists: `a/b` and `/a/b` are the same path.

mod contents;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, IoSlice};
use std::os::fd::BorrowedFd;
use std::path::{Component, Path};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use self::contents::{Change, Contents};
use super::{Disk, Entry, File, Space};

const MAX_NAME_BYTES: usize = 255;
const TOTAL_BYTES: u64 = 1 << 40;
const ROOT: Node = 0;

/// A file or a folder, whatever its name.
type Node = u64;
/// A name, and the folder that it is in.
type Name = (Node, String);

/// Clones share one disk.
#[derive(Clone)]
pub struct SimDisk(Arc<Mutex<State>>);

struct State {
    rng: ChaCha8Rng,
    /// A node that is not here is a folder.
    files: BTreeMap<Node, Contents>,
    names: BTreeMap<Name, Node>,
    durable_names: BTreeMap<Name, Node>,
    unsynced_moves: Vec<Move>,
    last_node: Node,
    /// Files that were opened before the last stop belong to a process that is gone.
    boot: u64,
    down: bool,
    operations: u64,
    open_files: usize,
    /// The operation count at which the disk goes down, and how.
    stop: Option<(u64, Stop)>,
    writes_until_error: Option<u64>,
    syncs_until_error: Option<u64>,
}

#[derive(Clone, Copy, PartialEq)]
enum Stop {
    Kill,
    PowerCut,
}

/// A creation, a renaming or a removal.
struct Move {
    node: Node,
    from: Option<Name>,
    to: Option<Name>,
}

impl Move {
    fn apply(&self, names: &mut BTreeMap<Name, Node>) {
        // The node may still be under an older name than `from`, if the move to `from` was lost.
        if let Some(from) = &self.from {
            if names.get(from) == Some(&self.node) {
                names.remove(from);
            } else {
                names.retain(|_, node| *node != self.node);
            }
        }
        names.extend(self.to.clone().map(|name| (name, self.node)));
    }
}

fn children(names: &BTreeMap<Name, Node>, folder: Node) -> impl Iterator<Item = (&String, Node)> {
    names.range((folder, String::new())..(folder + 1, String::new())).map(|((_, name), node)| (name, *node))
}

fn parts(path: &Path) -> impl Iterator<Item = String> {
    path.components().filter_map(|part| match part {
        Component::Normal(name) => Some(name.to_string_lossy().into_owned()),
        _ => None,
    })
}

/// Counts down to an injected error, and tells whether this is the one.
fn is_due(countdown: &mut Option<u64>) -> bool {
    let due = *countdown == Some(0);
    *countdown = countdown.and_then(|left| left.checked_sub(1));
    due
}

impl State {
    fn find(&self, path: &Path) -> io::Result<Node> {
        parts(path)
            .try_fold(ROOT, |folder, name| self.names.get(&(folder, name)).copied().ok_or(ErrorKind::NotFound.into()))
    }

    fn find_folder(&self, path: &Path) -> io::Result<Node> {
        let node = self.find(path)?;
        if self.files.contains_key(&node) { Err(ErrorKind::NotADirectory.into()) } else { Ok(node) }
    }

    fn find_file(&self, path: &Path) -> io::Result<Node> {
        let node = self.find(path)?;
        if self.files.contains_key(&node) { Ok(node) } else { Err(ErrorKind::IsADirectory.into()) }
    }

    fn name(&self, path: &Path) -> io::Result<Name> {
        let name = parts(path).last().filter(|name| name.len() <= MAX_NAME_BYTES).ok_or(ErrorKind::InvalidFilename)?;
        Ok((self.find_folder(super::parent(path))?, name))
    }

    fn contents(&mut self, node: Node) -> &mut Contents {
        self.files.get_mut(&node).expect("a file lasts until the power is cut")
    }

    fn make_move(&mut self, change: Move) {
        change.apply(&mut self.names);
        self.unsynced_moves.push(change);
    }

    fn add(&mut self, path: &Path) -> io::Result<Node> {
        let to = Some(self.name(path)?);
        self.last_node += 1;
        self.make_move(Move { node: self.last_node, from: None, to });
        Ok(self.last_node)
    }

    fn remove(&mut self, name: Name, node: Node) {
        let inside: Vec<_> = children(&self.names, node).map(|(name, child)| (name.clone(), child)).collect();
        for (name, child) in inside {
            self.remove((node, name), child);
        }
        self.make_move(Move { node, from: Some(name), to: None });
    }

    fn go_down(&mut self, stop: Stop) {
        (self.stop, self.down) = (None, true);
        self.boot += 1;
        if stop == Stop::Kill {
            return;
        }
        let share = [0.0, 0.5, 0.9, 1.0][self.rng.random_range(0..4)];
        for change in self.unsynced_moves.drain(..) {
            if self.rng.random_bool(share) {
                change.apply(&mut self.durable_names);
            }
        }
        let (mut files, mut folders) = (BTreeMap::new(), vec![ROOT]);
        self.names.clear();
        while let Some(folder) = folders.pop() {
            for (name, node) in children(&self.durable_names, folder) {
                self.names.insert((folder, name.clone()), node);
                match self.files.remove(&node) {
                    Some(contents) => drop(files.insert(node, contents)),
                    None => folders.push(node),
                }
            }
        }
        files.values_mut().for_each(|contents| contents.lose_power(&mut self.rng));
        self.files = files;
        self.durable_names.clone_from(&self.names);
    }
}

impl SimDisk {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(State {
            rng: ChaCha8Rng::seed_from_u64(seed),
            files: BTreeMap::new(),
            names: BTreeMap::new(),
            durable_names: BTreeMap::new(),
            unsynced_moves: Vec::new(),
            last_node: ROOT,
            boot: 0,
            down: false,
            operations: 0,
            open_files: 0,
            stop: None,
            writes_until_error: None,
            syncs_until_error: None,
        })))
    }

    /// Cuts the power and restarts. Files that were open stay dead.
    pub fn cut_power(&self) {
        self.0.lock().go_down(Stop::PowerCut);
        self.restart();
    }

    /// Lets `operations` more succeed. The next one finds the power cut, and all fail until [`SimDisk::restart`].
    pub fn cut_power_after(&self, operations: u64) {
        self.stop_after(operations, Stop::PowerCut);
    }

    /// Like [`SimDisk::cut_power_after`], but only the process dies: what is not synced stays in the cache.
    pub fn kill_after(&self, operations: u64) {
        self.stop_after(operations, Stop::Kill);
    }

    fn stop_after(&self, operations: u64, stop: Stop) {
        let mut state = self.0.lock();
        state.stop = Some((state.operations + operations, stop));
    }

    pub fn is_down(&self) -> bool {
        self.0.lock().down
    }

    /// Brings the disk up, and calls off every stop and error that has not happened yet.
    pub fn restart(&self) {
        let mut state = self.0.lock();
        (state.down, state.stop, state.writes_until_error, state.syncs_until_error) = (false, None, None, None);
    }

    /// Lets `writes` more succeed. The next one writes a part of its bytes, and finds the disk full.
    pub fn fail_write_after(&self, writes: u64) {
        self.0.lock().writes_until_error = Some(writes);
    }

    /// Lets `syncs` more succeed, of files or folders, and fails the next. As on Linux, a file's unsynced writes then
    /// stay readable, and no later sync stores them.
    pub fn fail_sync_after(&self, syncs: u64) {
        self.0.lock().syncs_until_error = Some(syncs);
    }

    /// Makes [`File::read_cached_at`] fail on each file until something reads it the slow way.
    pub fn chill_cache(&self) {
        self.0.lock().files.values_mut().for_each(|contents| contents.cold = true);
    }

    /// How many calls of [`Disk`] and [`File`] there have been: the system calls of a real disk.
    pub fn operations(&self) -> u64 {
        self.0.lock().operations
    }

    pub fn open_files(&self) -> usize {
        self.0.lock().open_files
    }

    /// Inverts one byte of a file, durably.
    pub fn flip_byte(&self, path: &Path, position: u64) -> io::Result<()> {
        self.damage(path, |bytes| {
            let byte = bytes.get_mut(position as usize).ok_or(ErrorKind::UnexpectedEof)?;
            *byte = !*byte;
            Ok(())
        })
    }

    /// Cuts a file down to `size`, durably.
    pub fn shorten(&self, path: &Path, size: u64) -> io::Result<()> {
        self.damage(path, |bytes| {
            bytes.truncate(size as usize);
            Ok(())
        })
    }

    fn damage(&self, path: &Path, harm: impl FnOnce(&mut Vec<u8>) -> io::Result<()>) -> io::Result<()> {
        let mut state = self.0.lock();
        let node = state.find_file(path)?;
        let contents = state.contents(node);
        harm(&mut contents.cached)?;
        contents.unsynced.clear();
        contents.durable.clone_from(&contents.cached);
        Ok(())
    }

    fn begin(&self) -> io::Result<MutexGuard<'_, State>> {
        let mut state = self.0.lock();
        if let Some((_, stop)) = state.stop.filter(|&(at, _)| at == state.operations) {
            state.go_down(stop);
        }
        state.operations += 1;
        if state.down { Err(io::Error::other("the simulated disk is down")) } else { Ok(state) }
    }

    fn handle(&self, state: &mut State, node: Node) -> Arc<dyn File> {
        state.open_files += 1;
        Arc::new(SimFile { disk: self.clone(), node, boot: state.boot })
    }
}

impl std::fmt::Debug for SimDisk {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SimDisk")
    }
}

fn sync_error() -> io::Error {
    io::Error::other("the simulated device failed")
}

impl Disk for SimDisk {
    fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.begin()?;
        let node = state.find_file(path)?;
        Ok(self.handle(&mut state, node))
    }

    fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        let mut state = self.begin()?;
        let node = match state.find_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => state.add(path)?,
            found => found?,
        };
        state.files.entry(node).or_default().change(Change::Resize(0));
        Ok(self.handle(&mut state, node))
    }

    fn create_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.begin()?;
        for folder in path.ancestors().collect::<Vec<_>>().into_iter().rev() {
            match state.find_folder(folder) {
                Err(error) if error.kind() == ErrorKind::NotFound => state.add(folder)?,
                found => found?,
            };
        }
        Ok(())
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<Entry>> {
        let state = self.begin()?;
        let entry =
            |(name, node): (&String, Node)| Entry { name: name.clone(), is_folder: !state.files.contains_key(&node) };
        Ok(children(&state.names, state.find_folder(folder)?).map(entry).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.begin()?;
        let (node, from, to) = (state.find(from)?, state.name(from)?, state.name(to)?);
        if state.names.get(&to).is_some_and(|&taken| children(&state.names, taken).next().is_some()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.make_move(Move { node, from: Some(from), to: Some(to) });
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        let mut state = self.begin()?;
        let (node, name) = (state.find_file(path)?, state.name(path)?);
        state.remove(name, node);
        Ok(())
    }

    fn remove_folder(&self, path: &Path) -> io::Result<()> {
        let mut state = self.begin()?;
        let (node, name) = (state.find_folder(path)?, state.name(path)?);
        state.remove(name, node);
        Ok(())
    }

    fn sync_folder(&self, path: &Path) -> io::Result<()> {
        let state = &mut *self.begin()?;
        let folder = state.find_folder(path)?;
        if is_due(&mut state.syncs_until_error) {
            return Err(sync_error());
        }
        for change in std::mem::take(&mut state.unsynced_moves) {
            if change.from.iter().chain(&change.to).any(|name| name.0 == folder) {
                change.apply(&mut state.durable_names);
                state.unsynced_moves.retain(|earlier| earlier.node != change.node);
            } else {
                state.unsynced_moves.push(change);
            }
        }
        Ok(())
    }

    fn space(&self, path: &Path) -> io::Result<Space> {
        let state = self.begin()?;
        state.find(path)?;
        let named = state.names.values().filter_map(|node| state.files.get(node));
        let used: u64 = named.map(|contents| contents.cached.len() as u64).sum();
        Ok(Space { total_bytes: TOTAL_BYTES, usable_bytes: TOTAL_BYTES - used })
    }
}

#[derive(Debug)]
struct SimFile {
    disk: SimDisk,
    node: Node,
    boot: u64,
}

impl SimFile {
    fn begin(&self) -> io::Result<MutexGuard<'_, State>> {
        let state = self.disk.begin()?;
        if state.boot == self.boot { Ok(state) } else { Err(io::Error::other("the file was opened before a restart")) }
    }

    fn read(&self, position: u64, buffer: &mut [u8], may_wait: bool) -> io::Result<()> {
        let mut state = self.begin()?;
        let contents = state.contents(self.node);
        let bytes = contents.cached.get(position as usize..).and_then(|rest| rest.get(..buffer.len()));
        if !may_wait && (contents.cold || bytes.is_none()) {
            return Err(ErrorKind::WouldBlock.into());
        }
        buffer.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        contents.cold = false;
        Ok(())
    }
}

impl Drop for SimFile {
    fn drop(&mut self) {
        self.disk.0.lock().open_files -= 1;
    }
}

impl File for SimFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.begin()?.contents(self.node).cached.len() as u64)
    }

    fn read_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read(position, buffer, true)
    }

    fn read_cached_at(&self, position: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.read(position, buffer, false)
    }

    fn write_at(&self, position: u64, parts: &mut [IoSlice<'_>]) -> io::Result<()> {
        let mut state = self.begin()?;
        let mut data = parts.iter().map(|part| &**part).collect::<Vec<_>>().concat();
        let fails = is_due(&mut state.writes_until_error);
        if fails {
            data.truncate(state.rng.random_range(0..data.len().max(1)));
        }
        state.contents(self.node).change(Change::Write(position as usize, data));
        if fails { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn truncate(&self, size: u64) -> io::Result<()> {
        self.begin()?.contents(self.node).change(Change::Resize(size as usize));
        Ok(())
    }

    fn sync(&self) -> io::Result<()> {
        let mut state = self.begin()?;
        let fails = is_due(&mut state.syncs_until_error);
        let contents = state.contents(self.node);
        if fails {
            contents.unsynced.retain(|change| matches!(change, Change::Resize(_)));
            contents.unsynced.push(Change::Resize(contents.cached.len()));
            return Err(sync_error());
        }
        contents.sync();
        Ok(())
    }

    fn forget_cached(&self) -> io::Result<()> {
        let mut state = self.begin()?;
        let Contents { cached, durable, unsynced, cold } = state.contents(self.node);
        cached.clone_from(durable);
        unsynced.iter().for_each(|change| change.apply(cached));
        *cold = true;
        Ok(())
    }

    fn descriptor(&self) -> Option<BorrowedFd<'_>> {
        None
    }
}
