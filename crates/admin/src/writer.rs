//! What the threads that write the audit log and the timeline have in common.

use std::time::Duration;

use parking_lot::{Condvar, Mutex};

/// A storm of lines or events costs the disk ten syncs a second.
const WRITE_PAUSE: Duration = Duration::from_millis(100);
const RETRY_PAUSE: Duration = Duration::from_secs(2);

/// Between a writing thread and its callers. The lock is never held while the disk is used.
#[derive(Default)]
pub(crate) struct Shared<S> {
    pub state: Mutex<S>,
    pub changed: Condvar,
}

pub(crate) fn pause_after(outcome: &std::io::Result<()>) {
    std::thread::sleep(if outcome.is_ok() { WRITE_PAUSE } else { RETRY_PAUSE });
}
