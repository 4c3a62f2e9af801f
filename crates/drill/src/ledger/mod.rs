//! Accounts for every record: a [`Load`] sends numbered ones and notes each one's fate in a [`Ledger`], which is then
//! held against what the topic really holds.
//!
//! It is a client like any other, and knows nothing of the faults that the cluster meets meanwhile.

mod check;
mod file;
mod load;
#[cfg(test)]
pub(crate) mod tests;

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

pub use check::Findings;
pub use file::MAX_SAVED_RECORDS;
use highwater_common::Offset;
pub use load::{Counts, Load, LoadOptions};

/// What the cluster said of one send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Acknowledged(Offset),
    /// It must not be in the log.
    Refused,
    /// It may be in the log, once.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub partition: i32,
    pub fate: Fate,
    /// When it was sent, counted from [`Ledger::started`].
    pub sent: Duration,
    /// From sending it until its fate was known.
    pub took: Duration,
}

#[derive(Clone, Debug)]
pub struct Ledger {
    pub topic: String,
    /// A record's number is its index.
    pub entries: Vec<Entry>,
    /// What the first send that was not acknowledged ran into.
    pub first_error: Option<String>,
    /// How many sends ended in each kind of error.
    pub errors: BTreeMap<String, u64>,
    /// Whether the load's acknowledgements did not wait for the ISR.
    pub allowed_to_lose: bool,
    pub started: Instant,
    stamp: Stamp,
}

impl Ledger {
    fn new(topic: &str, stamp: Stamp, allowed_to_lose: bool) -> Self {
        let (entries, errors, started) = (Vec::new(), BTreeMap::new(), Instant::now());
        Self { topic: topic.into(), entries, first_error: None, errors, allowed_to_lose, started, stamp }
    }
}

/// Makes and recognises the values of one load, so that several can share a topic.
#[derive(Clone, Debug)]
struct Stamp {
    prefix: String,
    record_bytes: usize,
}

impl Stamp {
    /// The prefix, the number, a space, and letters that depend on the number.
    fn value(&self, number: usize) -> Vec<u8> {
        let mut value = format!("{}{number} ", self.prefix).into_bytes();
        value.extend((value.len()..self.record_bytes).map(|at| b'a' + ((number + at) % 26) as u8));
        value
    }

    fn is_on(&self, value: &[u8]) -> bool {
        value.starts_with(self.prefix.as_bytes())
    }

    /// The number of a value that is exactly as it was made.
    fn number(&self, value: &[u8]) -> Option<usize> {
        let digits = value.strip_prefix(self.prefix.as_bytes())?.split(|&byte| byte == b' ').next()?;
        let number = str::from_utf8(digits).ok()?.parse::<u32>().ok()? as usize;
        (self.value(number) == value).then_some(number)
    }
}
