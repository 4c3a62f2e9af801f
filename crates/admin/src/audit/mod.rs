//! The audit log: a line of JSON for each administrative change and each refusal.
//!
//! A caller only ever adds to a bounded queue, and a thread of its own writes. Anyone can cause a refusal, and any user
//! a login, so those are `rationed`, and `file` never lets one take the place of a change.

mod file;
mod rationed;
#[cfg(test)]
mod tests;

use std::io;
use std::net::IpAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use chrono::{DateTime, SecondsFormat};
use highwater_common::Timestamp;
use highwater_common::events::{Audit, Outcome};
use serde::Serialize;
use tracing::{info, warn};

use self::file::Files;
use self::rationed::Rations;
use crate::escape;
use crate::writer::{Shared, pause_after};

const VERSION: u8 = 1;
/// How the actions of logging in and out end.
const SESSION_ROUTE: &str = " /api/v1/session";
/// What waits for the disk. Refusals get no more than a quarter of it.
const MAX_QUEUED_BYTES: usize = 8 << 20;
/// For each text of a line.
const MAX_CHANGE_TEXT_BYTES: usize = 16 << 10;
const MAX_REFUSAL_TEXT_BYTES: usize = 1 << 10;
/// How long what is left out is counted before a line says so.
const TALLY_PERIOD: Duration = Duration::from_secs(5);

pub struct AuditLog(Arc<Shared<State>>);

#[derive(Default)]
struct State {
    queue: Vec<String>,
    /// Of the queue, and of the lines that are being written.
    queued_bytes: usize,
    rations: Rations,
    tally: Option<Tally>,
    left_out: u64,
    is_failing: bool,
    is_closed: bool,
}

/// What has been left out since the last line that said so.
struct Tally {
    due: Instant,
    refusals: u64,
    changes: u64,
}

#[derive(Serialize)]
struct Line<'a> {
    version: u8,
    at: String,
    principal: Option<&'a str>,
    host: Option<IpAddr>,
    listener: Option<&'a str>,
    action: &'a str,
    outcome: Outcome,
    detail: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    count: Option<u64>,
}

impl AuditLog {
    /// The file is made with the first line, so a disk that is full or broken stops no node.
    pub fn start(path: &Path, max_bytes: u64) -> io::Result<Self> {
        let (log, files) = (Self(Arc::default()), Files::new(path, max_bytes));
        let shared = log.0.clone();
        std::thread::Builder::new().name("audit".into()).spawn(move || shared.write(&files))?;
        Ok(log)
    }

    /// Makes the file now, for a path that an operator has chosen and may have mistyped.
    pub fn check(path: &Path) -> io::Result<()> {
        file::open(path).map(drop)
    }

    pub fn add(&self, audit: &Audit) {
        let (now, is_refusal) =
            (Instant::now(), audit.outcome == Outcome::Refused || audit.action.ends_with(SESSION_ROUTE));
        let room = if is_refusal { MAX_QUEUED_BYTES / 4 } else { MAX_QUEUED_BYTES };
        let mut state = self.0.state.lock();
        if state.queued_bytes < room && (!is_refusal || state.rations.admit(now, audit)) {
            state.push(Line::of(audit).text());
        } else {
            state.left_out += 1;
            let is_counting = state.tally.is_some();
            let tally = state.tally.get_or_insert(Tally { due: now + TALLY_PERIOD, refusals: 0, changes: 0 });
            *if is_refusal { &mut tally.refusals } else { &mut tally.changes } += 1;
            if is_counting {
                return;
            }
        }
        self.0.changed.notify_all();
    }

    /// Waits until all lines are on disk, and says whether they are.
    pub fn flush(&self, patience: Duration) -> bool {
        let mut state = self.0.state.lock();
        state.close_tally();
        self.0.changed.notify_all();
        self.0.changed.wait_while_for(&mut state, |it| it.queued_bytes > 0, patience);
        state.queued_bytes == 0
    }

    /// Whether lines fail to reach the disk.
    pub fn is_failing(&self) -> bool {
        self.0.state.lock().is_failing
    }

    /// How many lines have been counted in place of being written.
    pub fn left_out(&self) -> u64 {
        self.0.state.lock().left_out
    }
}

impl Drop for AuditLog {
    fn drop(&mut self) {
        self.0.state.lock().is_closed = true;
        self.0.changed.notify_all();
    }
}

impl State {
    fn push(&mut self, line: String) {
        self.queued_bytes += line.len();
        self.queue.push(line);
    }

    fn close_tally(&mut self) {
        let Some(Tally { refusals, changes, .. }) = self.tally.take() else { return };
        for (count, outcome, what) in
            [(refusals, Outcome::Refused, "refusals or logins"), (changes, Outcome::Failed, "changes")]
        {
            if count > 0 {
                let detail = format!("{what} came faster than they are written, and {count} of them are left out");
                self.push(Line { count: Some(count), ..Line::new("LeftOut", outcome, &detail) }.text());
            }
        }
    }
}

impl Shared<State> {
    fn write(&self, files: &Files) {
        let mut lines = Vec::new();
        loop {
            let mut state = self.state.lock();
            while lines.is_empty() {
                if state.tally.as_ref().is_some_and(|tally| tally.due <= Instant::now()) {
                    state.close_tally();
                }
                lines = std::mem::take(&mut state.queue);
                match state.tally.as_ref().map(|tally| tally.due) {
                    _ if !lines.is_empty() => {}
                    _ if state.is_closed => return,
                    Some(due) => drop(self.changed.wait_until(&mut state, due)),
                    None => self.changed.wait(&mut state),
                }
            }
            drop(state);

            let bytes = |lines: &[String]| lines.iter().map(String::len).sum::<usize>();
            let (before, outcome) = (bytes(&lines), files.append(&mut lines));
            let mut state = self.state.lock();
            state.queued_bytes -= before - bytes(&lines);
            let (was_failing, is_closed) =
                (std::mem::replace(&mut state.is_failing, outcome.is_err()), state.is_closed);
            drop(state);
            self.changed.notify_all();
            match &outcome {
                Err(_) if is_closed => return,
                Err(error) if !was_failing => {
                    warn!("the audit log waits in memory: cannot write {}: {error}", files.path.display())
                }
                Ok(()) if was_failing => info!("the audit log reaches {} again", files.path.display()),
                _ => {}
            }
            pause_after(&outcome);
        }
    }
}

impl<'a> Line<'a> {
    fn new(action: &'a str, outcome: Outcome, detail: &'a str) -> Self {
        let at = DateTime::from_timestamp_millis(Timestamp::now().0).unwrap_or_default();
        let at = at.to_rfc3339_opts(SecondsFormat::Millis, true);
        Self { version: VERSION, at, principal: None, host: None, listener: None, action, outcome, detail, count: None }
    }

    fn of(Audit { principal, host, listener, action, outcome, detail }: &'a Audit) -> Self {
        let most = if *outcome == Outcome::Refused { MAX_REFUSAL_TEXT_BYTES } else { MAX_CHANGE_TEXT_BYTES };
        let cut = |text: &'a str| &text[..text.floor_char_boundary(most)];
        Self {
            principal: principal.as_deref().map(cut),
            host: Some(*host),
            listener: Some(listener),
            ..Self::new(cut(action), *outcome, cut(detail))
        }
    }

    fn text(&self) -> String {
        escape::json_line(&serde_json::to_string(self).expect("it has plain fields")) + "\n"
    }
}
