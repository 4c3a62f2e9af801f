//! Which bytes of a segment are served without a check: those that this process has just written or checked.

use std::ops::Range;

use highwater_common::Timestamp;

const TRUST_MS: u64 = 5000;
/// So many readers at different places in one segment do not make it forget each other's ranges.
const MAX_CHECKED_RANGES: usize = 8;

fn is_recent(since: Timestamp, now: Timestamp) -> bool {
    since.0.abs_diff(now.0) < TRUST_MS
}

/// Two positions in the last segment, each with a time since which all after it was written. The older comes first.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Fresh([(u64, Timestamp); 2]);

impl Fresh {
    pub fn new(position: u64, now: Timestamp) -> Self {
        Self([(position, now); 2])
    }

    pub fn note_append(&mut self, position: u64, now: Timestamp) {
        if self.0[1].1.0.abs_diff(now.0) >= TRUST_MS / 2 {
            self.0 = [self.0[1], (position, now)];
        }
    }

    pub fn covers(&self, position: u64, now: Timestamp) -> bool {
        self.0.iter().any(|&(from, since)| from <= position && is_recent(since, now))
    }
}

/// The ranges that reads have found sound, each with the time when they began to. The last was extended last.
#[derive(Debug, Default)]
pub(crate) struct Checked(Vec<(Range<u64>, Timestamp)>);

impl Checked {
    pub fn covers(&self, bytes: &Range<u64>, now: Timestamp) -> bool {
        self.0
            .iter()
            .any(|(range, since)| range.start <= bytes.start && bytes.end <= range.end && is_recent(*since, now))
    }

    pub fn note(&mut self, bytes: Range<u64>, now: Timestamp) {
        self.0.retain(|(_, since)| is_recent(*since, now));
        let continued = self.0.iter().position(|(range, _)| range.end == bytes.start);
        let latest = match continued.map(|nth| self.0.remove(nth)) {
            Some((range, since)) => (range.start..bytes.end, since),
            None => (bytes, now),
        };
        if self.0.len() == MAX_CHECKED_RANGES {
            self.0.remove(0);
        }
        self.0.push(latest);
    }

    pub fn last_time(&self) -> Option<Timestamp> {
        self.0.last().map(|&(_, since)| since)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_join_only_where_one_ends_and_the_next_starts() {
        let (mut checked, now) = (Checked::default(), Timestamp(0));
        [0..10, 10..20, 15..30].into_iter().for_each(|bytes| checked.note(bytes, now));
        assert_eq!([0..20, 15..30, 0..30].map(|bytes| checked.covers(&bytes, now)), [true, true, false]);
    }
}
