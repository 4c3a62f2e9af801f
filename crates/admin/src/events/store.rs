//! A node's timeline: it takes events on any thread, logs them, and writes them from a thread of its own.
//!
//! Readers are served from memory. So a disk that is full, failed or hung costs only what a restart would have found.

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use highwater_common::disk::Disk;
use highwater_common::events::{Audit, Event, Kind, Severity, Subject, Timeline};
use highwater_common::metadata::{Commit, Image};
use highwater_common::{IncarnationId, NodeId};
use tracing::{debug, error, info, warn};

use super::entry::{Entry, Key};
use super::file::File;
use super::kept::Kept;
use super::narrate::narrate;
use crate::AuditLog;
use crate::writer::{Shared, pause_after};

/// The target of the log lines that tell what the active controller has committed.
pub const METADATA_TARGET: &str = "metadata";

pub(super) const FILE_NAME: &str = "timeline";
const MAX_TEXT_BYTES: usize = 2000;

pub struct Events {
    pub(super) node: NodeId,
    shared: Arc<Shared<State>>,
    /// It starts anywhere, so that no two nodes and no two runs name an event alike.
    next_name: AtomicU64,
    audit_log: Option<AuditLog>,
}

#[derive(Default)]
struct State {
    kept: Kept,
    /// Whether a thread is there to write, and wanted.
    is_writing: bool,
    /// The last write failed, or the file cannot be used at all.
    is_failing: bool,
}

impl Events {
    /// A timeline without a file.
    pub fn in_memory(node: NodeId) -> Self {
        let next_name = AtomicU64::new(IncarnationId::random().0.as_u64_pair().1);
        Self { node, shared: Arc::default(), next_name, audit_log: None }
    }

    /// Without one, what is audited is dropped.
    pub fn with_audit_log(mut self, log: AuditLog) -> Self {
        self.audit_log = Some(log);
        self
    }

    pub fn audit_log(&self) -> Option<&AuditLog> {
        self.audit_log.as_ref()
    }

    /// Reads the timeline in `folder`, which exists. One that cannot be read is left as it is, and stops no node.
    pub fn open(disk: Arc<dyn Disk>, folder: &Path, node: NodeId) -> io::Result<Self> {
        let (events, path) = (Self::in_memory(node), folder.join(FILE_NAME));
        let mut state = events.shared.state.lock();
        match File::open(disk, path.clone()) {
            Ok((file, entries, is_damaged)) => {
                if is_damaged {
                    warn!("{} is damaged, and some of this node's events are lost", path.display());
                }
                entries.into_iter().for_each(|entry| state.kept.insert(entry));
                let read = state.kept.unwritten();
                state.kept.note_written(&read);
                state.is_writing = true;
                let shared = events.shared.clone();
                std::thread::Builder::new().name("timeline".into()).spawn(move || shared.write(file, is_damaged))?;
            }
            Err(why) => {
                warn!("events are kept in memory only, since {} cannot be used: {why}", path.display());
                state.is_failing = true;
            }
        }
        drop(state);
        Ok(events)
    }

    /// Waits until all events are on disk, and says whether they are.
    pub fn flush(&self, patience: Duration) -> bool {
        let mut state = self.shared.state.lock();
        self.shared.changed.wait_while_for(&mut state, |it| it.is_writing && it.kept.has_unwritten(), patience);
        !state.kept.has_unwritten()
    }

    /// Whether events fail to reach the disk.
    pub fn is_failing(&self) -> bool {
        self.shared.state.lock().is_failing
    }

    /// Oldest first.
    pub(super) fn before(&self, key: Option<Key>) -> Vec<Arc<Entry>> {
        self.shared.state.lock().kept.before(key)
    }

    fn keep(&self, entries: impl IntoIterator<Item = Entry>) {
        let mut state = self.shared.state.lock();
        entries.into_iter().for_each(|entry| state.kept.insert(shortened(entry)));
        self.shared.changed.notify_all();
    }
}

impl Drop for Events {
    fn drop(&mut self) {
        self.shared.state.lock().is_writing = false;
        self.shared.changed.notify_all();
    }
}

impl Shared<State> {
    fn write(&self, mut file: File, mut must_replace: bool) {
        loop {
            let mut state = self.state.lock();
            self.changed.wait_while(&mut state, |it| it.is_writing && !it.kept.has_unwritten());
            if !state.is_writing {
                return;
            }
            must_replace |= file.is_overgrown();
            let entries = if must_replace { state.kept.before(None) } else { state.kept.unwritten() };
            drop(state);

            let outcome = if must_replace { file.replace(&entries) } else { file.append(&entries) };
            // After a failure nothing is known of the file, which may even be gone.
            must_replace = outcome.is_err();
            let mut state = self.state.lock();
            let was_failing = std::mem::replace(&mut state.is_failing, outcome.is_err());
            if outcome.is_ok() {
                state.kept.note_written(&entries);
            }
            drop(state);
            self.changed.notify_all();
            match &outcome {
                Err(error) if !was_failing => {
                    warn!("events wait in memory: cannot write {}: {error}", file.path.display())
                }
                Ok(()) if was_failing => info!("events reach {} again", file.path.display()),
                _ => {}
            }
            pause_after(&outcome);
        }
    }
}

fn shortened(mut entry: Entry) -> Entry {
    for text in std::iter::once(&mut entry.event.what).chain(&mut entry.event.cause) {
        if text.len() > MAX_TEXT_BYTES {
            *text = format!("{}...", &text[..text.floor_char_boundary(MAX_TEXT_BYTES)]);
        }
    }
    entry
}

/// A target must be a constant, so this cannot be a function.
macro_rules! log {
    ($target:expr, $event:expr) => {{
        let Event { kind, severity, what, cause, .. } = $event;
        let line = cause.as_ref().map_or_else(|| what.clone(), |cause| format!("{what}: {cause}"));
        match (kind, severity) {
            // Groups rebalance all day in a healthy cluster.
            (Kind::Rebalance, _) => debug!(target: $target, "{line}"),
            (_, Severity::Info) => info!(target: $target, "{line}"),
            (_, Severity::Warning) => warn!(target: $target, "{line}"),
            (_, Severity::Error) => error!(target: $target, "{line}"),
        }
    }};
}

impl Timeline for Events {
    fn record(&self, event: Event) {
        self.witness(self.next_name.fetch_add(1, Ordering::Relaxed), event);
    }

    fn witness(&self, name: u64, event: Event) {
        log!("event", &event);
        let node = if let Subject::Node(node) = event.subject { node } else { self.node };
        self.keep([Entry { serial: Key::named(event.at, name).serial, event, nodes: [node].into(), spread: None }]);
    }

    fn audit(&self, line: Audit) {
        self.audit_log.iter().for_each(|log| log.add(&line));
    }

    fn observe(&self, image: &Image, commit: &Commit) {
        if !self.shared.state.lock().kept.contains(Key::of_commit(commit.at, commit.offset, 0)) {
            self.keep(narrate(image, commit).entries);
        }
    }

    fn announce(&self, image: &Image, commit: &Commit) {
        let told = narrate(image, commit);
        told.entries.iter().for_each(|entry| log!(METADATA_TARGET, &entry.event));
        told.further_losses.iter().for_each(|line| error!(target: METADATA_TARGET, "{line}"));
        self.keep(told.entries);
    }
}
