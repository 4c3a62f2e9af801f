//! Reads and checks what a reader that is behind will ask for next, while it is busy with the last answer.

use std::sync::Arc;

use highwater_common::Timestamp;
use highwater_log::{ReadPlan, Wait};
use tokio::sync::Semaphore;
use tokio::task::JoinHandle;

use crate::node::Node;

/// A smaller range is read sooner than another thread is woken for it.
pub const MIN_BYTES: usize = 128 << 10;
/// Further readers do their own reading when they ask.
const MAX_READERS_AT_ONCE: usize = 8;

pub struct Turns(Arc<Semaphore>);

impl Default for Turns {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(MAX_READERS_AT_ONCE)))
    }
}

/// One connection's.
#[derive(Default)]
pub struct ReadAhead(Option<JoinHandle<()>>);

impl ReadAhead {
    pub fn start(&mut self, node: &Arc<Node>, plans: Vec<ReadPlan>) {
        if plans.is_empty() {
            return;
        }
        let Ok(turn) = node.read_aheads.0.clone().try_acquire_owned() else { return };
        let node = node.clone();
        self.0 = Some(tokio::task::spawn_blocking(move || {
            for plan in plans {
                // The fetch meets the same error, and tells of it.
                drop(node.progress.track(false, || plan.resolve_checked(Wait::Yes, Timestamp::now())));
            }
            drop(turn);
        }));
    }

    /// A fetch that did not wait for this would read the same bytes beside it.
    pub async fn finish(&mut self) {
        if let Some(task) = self.0.take() {
            drop(task.await);
        }
    }
}
