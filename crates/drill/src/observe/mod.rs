//! Measures both planes of a cluster while a drill runs, and sums them up by phase.
//!
//! Every node is asked by tasks of its own (`poll`), which leave what they hear in one `view`. That is read four times
//! a second into a `history` of bounded size. So a dead or paused node leaves a gap, and holds nothing up. The observer
//! writes nothing to the cluster, and judges nothing.

mod history;
mod poll;
#[cfg(test)]
mod tests;
mod view;

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::{Address, AdminAddress};
pub use history::{MAX_MARKS, MAX_PHASES};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::JoinSet;

use self::history::History;
use self::view::View;
use crate::ledger::Ledger;
use crate::report::{Reading, Timeline};

const PERIOD: Duration = Duration::from_millis(250);

/// Dropping it stops the measuring.
#[derive(Debug)]
pub struct Observer {
    shared: Arc<Shared>,
    _tasks: JoinSet<()>,
}

#[derive(Debug)]
struct Shared {
    topic: String,
    state: Mutex<State>,
    /// Wakes those who watch for a new leader.
    marked: Notify,
}

#[derive(Debug)]
struct State {
    view: View,
    history: History,
}

impl Observer {
    /// `admins` are the admin listeners of all nodes. With none, the replicas' offsets stay unknown.
    pub fn start(bootstrap: Vec<Address>, admins: Vec<AdminAddress>, topic: &str, group: Option<&str>) -> Self {
        let state = Mutex::new(State { view: View::default(), history: History::new(Instant::now()) });
        let shared = Arc::new(Shared { topic: topic.into(), state, marked: Notify::new() });
        let mut tasks = poll::start(&shared, bootstrap, admins, group);
        let sampled = shared.clone();
        tasks.spawn(async move {
            loop {
                tokio::time::sleep(PERIOD).await;
                let (State { view, history }, now) = (&mut *sampled.state.lock(), Instant::now());
                history.sample(now, view.reading(now));
            }
        });
        Self { shared, _tasks: tasks }
    }

    /// The first call names the first phase, and each later one begins the next. Once there are [`MAX_PHASES`], the
    /// last one goes on, and this says false.
    pub fn phase(&self, name: &str) -> bool {
        self.shared.state.lock().history.phase(Instant::now(), name)
    }

    /// Notes a fault or a repair, best just before it. Those beyond [`MAX_MARKS`] are left out.
    pub fn mark(&self, text: &str) {
        self.shared.state.lock().history.mark(Instant::now(), text);
        self.shared.marked.notify_waiters();
    }

    pub fn latest(&self) -> Reading {
        self.shared.state.lock().view.reading(Instant::now())
    }

    /// Adds the figures of these loads, each with its name. The phases are in the order in which they began.
    pub fn finish(self, loads: &[(&str, &Ledger)]) -> Timeline {
        self.shared.state.lock().history.timeline(Instant::now(), loads)
    }
}
