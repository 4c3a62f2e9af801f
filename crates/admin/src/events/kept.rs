//! The entries that a node remembers. Each kind has a limit of its own, so that a group that rebalances without end
//! does not push out last week's election.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;
use std::sync::Arc;

use highwater_common::events::Kind;

use super::entry::{Entry, Key};

pub(super) const MAX_OF_A_KIND: usize = 2000;
const MAX_BYTES_OF_A_KIND: usize = 4 << 20;

#[derive(Default)]
pub(super) struct Kept {
    entries: BTreeMap<Key, Arc<Entry>>,
    /// The keys of each kind, and what their entries weigh.
    kinds: BTreeMap<Kind, (BTreeSet<Key>, usize)>,
    /// The serials of the entries that come from no commit.
    names: BTreeSet<u64>,
    unwritten: BTreeSet<Key>,
}

impl Kept {
    /// Does nothing with an entry that it has.
    pub fn insert(&mut self, entry: Entry) {
        let key = entry.key();
        if self.entries.contains_key(&key) || (key.is_named() && !self.names.insert(key.serial)) {
            return;
        }
        let (keys, bytes) = self.kinds.entry(entry.event.kind).or_default();
        *bytes += entry.weight();
        keys.insert(key);
        self.unwritten.insert(key);
        self.entries.insert(key, Arc::new(entry));
        while keys.len() > MAX_OF_A_KIND || *bytes > MAX_BYTES_OF_A_KIND {
            let oldest = keys.pop_first().expect("nothing weighs nothing");
            *bytes -= self.entries.remove(&oldest).expect("every key has its entry").weight();
            self.names.remove(&oldest.serial);
            self.unwritten.remove(&oldest);
        }
    }

    pub fn contains(&self, key: Key) -> bool {
        self.entries.contains_key(&key)
    }

    /// Oldest first.
    pub fn before(&self, key: Option<Key>) -> Vec<Arc<Entry>> {
        let range = (Bound::Unbounded, key.map_or(Bound::Unbounded, Bound::Excluded));
        self.entries.range(range).map(|(_, entry)| entry.clone()).collect()
    }

    pub fn has_unwritten(&self) -> bool {
        !self.unwritten.is_empty()
    }

    pub fn unwritten(&self) -> Vec<Arc<Entry>> {
        self.unwritten.iter().map(|key| self.entries[key].clone()).collect()
    }

    pub fn note_written(&mut self, entries: &[Arc<Entry>]) {
        entries.iter().for_each(|entry| _ = self.unwritten.remove(&entry.key()));
    }
}
