//! Bounds the bytes of a data folder that no checkpoint covers, and so the time that a start after a crash takes.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use crate::dir::LogDir;
use crate::folder::Folder;
use crate::log::Log;

const DEFAULT_BYTES: u64 = 256 << 20;

#[derive(Debug)]
pub(crate) struct Budget {
    max_bytes: AtomicU64,
    bytes: AtomicU64,
    /// How many logs have a share in `bytes`.
    logs: AtomicU64,
}

impl Default for Budget {
    fn default() -> Self {
        Self { max_bytes: DEFAULT_BYTES.into(), bytes: 0.into(), logs: 0.into() }
    }
}

impl LogDir {
    /// What a start would have to check if the process died now.
    pub fn unsaved_bytes(&self) -> u64 {
        self.0.budget.bytes.load(Relaxed)
    }

    #[cfg(test)]
    pub(crate) fn set_unsaved_budget(&self, bytes: u64) {
        self.0.budget.max_bytes.store(bytes, Relaxed);
    }

    /// While it is, some log [needs upkeep](Log::needs_upkeep) or is having it, and that log may be an idle one.
    pub fn is_over_budget(&self) -> bool {
        self.unsaved_bytes() > self.0.budget.max_bytes.load(Relaxed)
    }
}

impl Folder {
    pub fn set_unsaved_bytes(&self, bytes: u64) {
        let (budget, before) = (&self.dir.0.budget, self.unsaved_bytes.swap(bytes, Relaxed));
        budget.bytes.fetch_add(bytes.wrapping_sub(before), Relaxed);
        if (bytes > 0) != (before > 0) {
            budget.logs.fetch_add(u64::from(bytes > 0).wrapping_sub(u64::from(before > 0)), Relaxed);
        }
    }

    pub fn add_unsaved_bytes(&self, bytes: u64) {
        self.set_unsaved_bytes(self.unsaved_bytes.load(Relaxed) + bytes);
    }

    /// Some log always has at least the mean, and one sync of such a log buys the most.
    pub fn is_over_its_share(&self) -> bool {
        let (own, logs) = (self.unsaved_bytes.load(Relaxed), self.dir.0.budget.logs.load(Relaxed));
        self.dir.is_over_budget() && own.saturating_mul(logs) >= self.dir.unsaved_bytes()
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        self.set_unsaved_bytes(0);
    }
}

impl Log {
    pub(crate) fn count_unsaved(&self) {
        self.folder.set_unsaved_bytes(self.segments.iter().map(|it| it.extent.size - it.saved_bytes).sum());
    }
}
