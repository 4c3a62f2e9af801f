//! Keeps a full disk workable. A ballast file holds some space, and is given up for a write that makes room or that a
//! log cannot do without.

use std::io::{ErrorKind, IoSlice};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use highwater_common::disk::{PARTIAL_SUFFIX, parent};
use parking_lot::{Mutex, ReentrantMutex};
use tracing::{info, warn};

use crate::dir::LogDir;
use crate::fault::{Fault, OrFault};
use crate::files::{self, BALLAST_FILE};

/// Room for several of the largest labels, or for two thousand ordinary ones.
pub const BALLAST_BYTES: u64 = 8 << 20;
const CHUNK_BYTES: u64 = 64 << 10;

#[derive(Debug, Default)]
pub(crate) struct Ballast {
    /// Locked while the file is made or removed.
    is_kept: Mutex<bool>,
    is_spent: AtomicBool,
    /// Writes take turns at its room, or their partial copies together could use it up.
    in_use: ReentrantMutex<()>,
}

impl LogDir {
    /// Makes the ballast if it is missing and twice its size is free, and says whether it is there. While it is there
    /// this does no I/O. From the time that it is given up until this makes it again, appends find the disk full.
    pub fn keep_ballast(&self, bytes: u64) -> Result<bool, Fault> {
        let (ballast, path) = (&self.0.ballast, self.path().join(BALLAST_FILE));
        let mut is_kept = ballast.is_kept.lock();
        if !*is_kept {
            *is_kept = self.change(|| match self.make_ballast(&path, bytes) {
                Err(fault) if fault.is_full() => files::remove_if_there(self.disk(), &path).map(|()| false),
                made => made,
            })?;
            if *is_kept && ballast.is_spent.swap(false, SeqCst) {
                info!(folder = %self.path().display(), "the disk has room again");
            }
        }
        Ok(*is_kept)
    }

    fn make_ballast(&self, path: &Path, bytes: u64) -> Result<bool, Fault> {
        if self.disk().open(path).and_then(|file| file.size()).is_ok_and(|size| size == bytes) {
            return Ok(true);
        }
        if self.space()?.usable_bytes < 2 * bytes {
            return Ok(false);
        }
        let file = self.disk().create(path).or_fault("create", path)?;
        // Noise, since a file system that compresses would keep no room for zeros.
        let mut state = 1_u64;
        let mut noise = || {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 32) as u32
        };
        for position in (0..bytes).step_by(CHUNK_BYTES as usize) {
            let mut chunk = vec![0; (bytes - position).min(CHUNK_BYTES) as usize];
            chunk.as_chunks_mut().0.iter_mut().for_each(|word| *word = noise().to_le_bytes());
            file.write_at(position, &mut [IoSlice::new(&chunk)]).or_fault("write", path)?;
        }
        file.sync().or_sync_fault(path)?;
        Ok(true)
    }

    /// The room that the ballast left is not for records.
    pub(crate) fn check_room_for_records(&self) -> Result<(), Fault> {
        match self.0.ballast.is_spent.load(SeqCst) {
            true => Err(Fault::new(self.path(), ErrorKind::StorageFull, "the disk is full")),
            false => Ok(()),
        }
    }

    /// Runs `write`, and if it finds the disk full, gives up the ballast and runs it again.
    pub(crate) fn with_room<T>(&self, mut write: impl FnMut() -> Result<T, Fault>) -> Result<T, Fault> {
        let ballast = &self.0.ballast;
        let turn = ballast.is_spent.load(SeqCst).then(|| ballast.in_use.lock());
        match write() {
            Err(fault) if fault.is_full() => {
                let _turn = turn.unwrap_or_else(|| ballast.in_use.lock());
                self.spend_ballast().and_then(|()| write())
            }
            written => written,
        }
    }

    fn spend_ballast(&self) -> Result<(), Fault> {
        let (ballast, path) = (&self.0.ballast, self.path().join(BALLAST_FILE));
        let mut is_kept = ballast.is_kept.lock();
        *is_kept = false;
        if files::exists(self.disk(), &path)? {
            ballast.is_spent.store(true, SeqCst);
            warn!(file = %path.display(), "the disk is full: giving up the ballast, and refusing records");
            files::remove_if_there(self.disk(), &path)?;
            self.sync()?;
        }
        Ok(())
    }

    /// Replaces a file atomically and durably. On a full disk it leaves the old one, and nothing else.
    pub(crate) fn replace(&self, path: &Path, bytes: &[u8]) -> Result<(), Fault> {
        self.put(path, bytes, true)?;
        self.disk().sync_folder(parent(path)).or_sync_fault(parent(path))
    }

    /// Replaces a file in a way that a power cut may undo, or tear unless it is `synced`.
    pub(crate) fn put(&self, path: &Path, bytes: &[u8], synced: bool) -> Result<(), Fault> {
        let mut partial = path.as_os_str().to_owned();
        partial.push(PARTIAL_SUFFIX);
        let partial = PathBuf::from(partial);
        let put = || {
            let file = self.disk().create(&partial).or_fault("create", &partial)?;
            file.write_at(0, &mut [IoSlice::new(bytes)]).or_fault("write", &partial)?;
            if synced {
                file.sync().or_sync_fault(&partial)?;
            }
            self.disk().rename(&partial, path).or_fault("rename", &partial)
        };
        match put() {
            Err(fault) if fault.is_full() => files::remove_if_there(self.disk(), &partial).and(Err(fault)),
            put => put,
        }
    }
}
