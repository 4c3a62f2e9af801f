//! The ledger as a file of lines that only grows, so that a kill at any moment leaves a true account.
//!
//! `sending N` is written before any record below N leaves, and a record whose fate is missing is unknown. The file is
//! synced when the load ends, and not before: after a power cut, its last records may be missing, and look garbled.

use std::fs::File;
use std::io::{self, BufRead, Read, Write};
use std::time::Duration;

use highwater_common::Offset;
use highwater_common::metadata::check_topic_name;

use super::{Entry, Fate, Ledger, Stamp};

const FIRST_LINE: &str = "highwater-ledger 1";
/// The most that a file may hold. A ledger takes 56 bytes of memory for each.
pub const MAX_SAVED_RECORDS: u32 = 5_000_000;
const MAX_SAVED_RECORD_BYTES: usize = 1 << 20;
const MAX_LINE_BYTES: u64 = 512;

pub(super) struct LedgerFile {
    file: File,
    unwritten: String,
    announced: usize,
}

impl LedgerFile {
    pub fn new(file: File, ledger: &Ledger, partitions: usize) -> Self {
        let Ledger { topic, stamp: Stamp { prefix, record_bytes }, allowed_to_lose, .. } = ledger;
        let acks = if *allowed_to_lose { "1" } else { "all" };
        let unwritten =
            format!("{FIRST_LINE}\nload {topic} {partitions} {acks} {} {record_bytes}\n", prefix.trim_end());
        Self { file, unwritten, announced: 0 }
    }

    /// Writes down that the records below `count` may leave, with the fates that have become known.
    pub fn announce(&mut self, count: usize) -> io::Result<()> {
        if count > self.announced {
            self.announced = count;
            self.unwritten += &format!("sending {count}\n");
        }
        self.flush()
    }

    pub fn settle(&mut self, number: usize, entry: &Entry) {
        let (sent, took) = (entry.sent.as_micros(), entry.took.as_micros());
        self.unwritten += &match entry.fate {
            Fate::Acknowledged(offset) => format!("{number} {sent} {took} at {offset}\n"),
            Fate::Refused => format!("{number} {sent} {took} refused\n"),
            Fate::Unknown => format!("{number} {sent} {took} unknown\n"),
        };
    }

    /// After a failure, the next call goes on where this one stopped, so no line is torn but the last.
    pub fn flush(&mut self) -> io::Result<()> {
        while !self.unwritten.is_empty() {
            match self.file.write(self.unwritten.as_bytes())? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                written => drop(self.unwritten.drain(..written)),
            }
        }
        Ok(())
    }

    pub fn close(mut self) -> io::Result<()> {
        self.flush().and_then(|()| self.file.sync_all())
    }
}

impl Ledger {
    /// Reads what [`super::Load::start_saving`] wrote. A last line that is cut short is left out.
    pub fn read(mut from: impl BufRead) -> io::Result<Self> {
        let invalid = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        let mut next = || {
            let mut line = Vec::new();
            let length = from.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line)?;
            let is_whole = line.pop() == Some(b'\n') || length as u64 == MAX_LINE_BYTES;
            io::Result::Ok(is_whole.then(|| String::from_utf8_lossy(&line).into_owned()))
        };
        if next()?.is_none_or(|line| line != FIRST_LINE) {
            return Err(invalid(format!(
                "it does not start with `{FIRST_LINE}`: it is no ledger, or a later release's"
            )));
        }
        let head = next()?.and_then(|line| Self::read_head(&line));
        let (mut ledger, partitions) = head.ok_or_else(|| invalid("line 2 is damaged".into()))?;
        for number in 3u64.. {
            let Some(line) = next()? else { break };
            ledger.read_line(&line, partitions).ok_or_else(|| invalid(format!("line {number} is damaged")))?;
        }
        Ok(ledger)
    }

    fn read_head(line: &str) -> Option<(Self, usize)> {
        let ["load", topic, partitions, acks @ ("1" | "all"), mark, bytes] = Vec::from_iter(line.split(' '))[..] else {
            return None;
        };
        check_topic_name(topic).ok()?;
        let record_bytes = bytes.parse().ok().filter(|&bytes| bytes <= MAX_SAVED_RECORD_BYTES)?;
        let ledger = Self::new(topic, Stamp { prefix: format!("{mark} "), record_bytes }, acks == "1");
        Some((ledger, partitions.parse().ok().filter(|&count| count > 0)?))
    }

    fn read_line(&mut self, line: &str, partitions: usize) -> Option<()> {
        let (number, sent, took, fate) = match Vec::from_iter(line.split(' '))[..] {
            ["sending", count] => {
                let count = count.parse().ok().filter(|&count| count <= MAX_SAVED_RECORDS as usize)?;
                let (fate, sent, took) = (Fate::Unknown, Duration::ZERO, Duration::ZERO);
                let unsettled = |number| Entry { partition: (number % partitions) as i32, fate, sent, took };
                self.entries.extend((self.entries.len()..count).map(unsettled));
                return Some(());
            }
            [number, sent, took, "at", offset] => {
                (number, sent, took, Fate::Acknowledged(Offset(offset.parse().ok()?)))
            }
            [number, sent, took, "refused"] => (number, sent, took, Fate::Refused),
            [number, sent, took, "unknown"] => (number, sent, took, Fate::Unknown),
            _ => return None,
        };
        let micros = |text: &str| text.parse().ok().map(Duration::from_micros);
        let entry = self.entries.get_mut(number.parse::<usize>().ok()?)?;
        *entry = Entry { fate, sent: micros(sent)?, took: micros(took)?, ..*entry };
        Some(())
    }
}
