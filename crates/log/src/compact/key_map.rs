//! The latest offset of each key in a stretch of a log, in 16 bytes a key however long the key is.
//!
//! A key is known by 96 bits of its SipHash. Two keys that shared them would lose a record, and with ten million keys
//! the chance of that is below 1 in 10^15 a pass. The hash's secret is new in each pass, so no producer can aim for it.

use highwater_common::Offset;
use siphasher::sip128::SipHasher13;

/// The map is many tables that grow one at a time, so that growing never needs twice the memory.
const MAX_TABLE_BYTES: usize = 512 << 10;
const FIRST_SLOTS: usize = 64;

#[derive(Clone, Copy, Debug, Default)]
struct Slot {
    hash: u64,
    more_hash: u32,
    /// One more than the offset's distance from the map's first. Zero in a free slot.
    place: u32,
}

/// Open addressing with linear probing. One slot is always free.
#[derive(Debug, Default)]
struct Table {
    slots: Vec<Slot>,
    used: usize,
}

impl Table {
    /// The slot that holds the key, or the free one where it belongs.
    #[inline]
    fn find(&self, key: Slot) -> Option<usize> {
        let mut at = ((u128::from(key.hash) * self.slots.len() as u128) >> 64) as usize;
        loop {
            let slot = self.slots.get(at)?;
            if slot.place == 0 || (slot.hash, slot.more_hash) == (key.hash, key.more_hash) {
                return Some(at);
            }
            at = if at + 1 == self.slots.len() { 0 } else { at + 1 };
        }
    }

    fn holding(&self, key: Slot) -> Option<usize> {
        self.find(key).filter(|&at| self.slots[at].place != 0)
    }

    /// Whether there is room for one more key, after growing if it may.
    fn make_room(&mut self, max_slots: usize) -> bool {
        if self.slots.len() < max_slots && self.used * 4 >= self.slots.len() * 3 {
            let slots = (self.slots.len() * 2).max(FIRST_SLOTS).min(max_slots);
            let old = std::mem::replace(&mut self.slots, vec![Slot::default(); slots]);
            old.into_iter().filter(|slot| slot.place != 0).for_each(|slot| self.put(slot));
        }
        // Past nine tenths, the search for an absent key grows too long.
        (self.used + 1) * 10 <= self.slots.len() * 9
    }

    fn put(&mut self, slot: Slot) {
        let at = self.find(slot).expect("the table has slots");
        self.slots[at] = slot;
    }
}

#[derive(Debug)]
pub(super) struct KeyMap {
    hasher: SipHasher13,
    tables: Vec<Table>,
    max_slots: usize,
    max_bytes: usize,
    /// The first offset that was noted, and the last.
    span: Option<(Offset, Offset)>,
}

impl KeyMap {
    /// Has room for one key, however small `max_bytes` is.
    pub fn new(max_bytes: usize, seed: [u8; 16]) -> Self {
        let count = max_bytes.div_ceil(MAX_TABLE_BYTES).max(1);
        Self {
            hasher: SipHasher13::new_with_key(&seed),
            tables: std::iter::repeat_with(Table::default).take(count).collect(),
            max_slots: (max_bytes / count / size_of::<Slot>()).max(2),
            max_bytes,
            span: None,
        }
    }

    pub fn len(&self) -> usize {
        self.tables.iter().map(|table| table.used).sum()
    }

    #[inline]
    fn locate(&self, key: &[u8]) -> (usize, Slot) {
        let (hash, rest) = self.hasher.hash(key).as_u64();
        let table = ((rest >> 32) * self.tables.len() as u64) >> 32;
        (table as usize, Slot { hash, more_hash: rest as u32, place: 0 })
    }

    /// Offsets must rise. False if the key has no room, or the offset is too far from the first. The first always fits.
    #[must_use]
    pub fn note(&mut self, key: &[u8], offset: Offset) -> bool {
        let first = self.span.map_or(offset, |(first, _)| first);
        let Ok(place @ 1..) = u32::try_from(offset - first + 1) else { return false };
        let (table, slot) = self.locate(key);
        let table = &mut self.tables[table];
        if let Some(at) = table.holding(slot) {
            table.slots[at].place = place;
        } else if table.make_room(self.max_slots) {
            table.put(Slot { place, ..slot });
            table.used += 1;
        } else {
            return false;
        }
        self.span = Some((first, offset));
        true
    }

    pub fn latest(&self, key: &[u8]) -> Option<Offset> {
        let (first, _) = self.span?;
        let (table, slot) = self.locate(key);
        let table = &self.tables[table];
        table.holding(slot).map(|at| first + i64::from(table.slots[at].place - 1))
    }

    /// `None` if the offsets lie so far apart that it would take over an eighth of the map's limit.
    pub fn latest_offsets(&self) -> Option<OffsetSet> {
        let (first, last) = self.span?;
        let words = (last - first) as usize / 64 + 1;
        let mut bits = (words * 8 <= self.max_bytes / 8).then(|| vec![0; words])?;
        for slot in self.tables.iter().flat_map(|table| &table.slots).filter(|slot| slot.place != 0) {
            bits[(slot.place - 1) as usize / 64] |= 1 << ((slot.place - 1) % 64);
        }
        Some(OffsetSet { first, bits })
    }
}

/// A bit for each offset. It answers for the mapped records in their order, without a hash or a cache miss.
#[derive(Debug)]
pub(super) struct OffsetSet {
    first: Offset,
    bits: Vec<u64>,
}

impl OffsetSet {
    #[inline]
    pub fn has(&self, offset: Offset) -> bool {
        let Ok(nth) = usize::try_from(offset - self.first) else { return false };
        self.bits.get(nth / 64).is_some_and(|word| word >> (nth % 64) & 1 == 1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bytes(map: &KeyMap) -> usize {
        map.tables.iter().map(|table| table.slots.capacity() * size_of::<Slot>()).sum()
    }

    #[test]
    fn memory_follows_the_keys_up_to_the_limit() {
        let mut roomy = KeyMap::new(128 << 20, [1; 16]);
        assert!((0..1000).all(|key: i64| roomy.note(&key.to_le_bytes(), Offset(key))));
        assert!(bytes(&roomy) <= 256 << 10);

        let limit = 1_100_000;
        let mut map = KeyMap::new(limit, [1; 16]);
        let keys = (0..).take_while(|&key: &i64| map.note(&key.to_le_bytes(), Offset(key))).count();
        assert!(bytes(&map) <= limit && keys > limit / 19, "{keys} keys in {} bytes", bytes(&map));
        assert_eq!(map.len(), keys);
        assert!((0..keys as i64).all(|key| map.latest(&key.to_le_bytes()) == Some(Offset(key))));
        assert_eq!(map.latest(&keys.to_le_bytes()), None);
    }

    #[test]
    fn the_smallest_map_takes_one_key_and_its_later_offsets() {
        let mut map = KeyMap::new(0, [1; 16]);
        assert!(map.note(b"a", Offset(1 << 40)) && !map.note(b"b", Offset((1 << 40) + 1)));
        assert!(map.note(b"a", Offset((1 << 40) + 2)));
        assert_eq!((map.latest(b"a"), map.latest(b"b")), (Some(Offset((1 << 40) + 2)), None));
    }

    #[test]
    fn an_offset_too_far_from_the_first_does_not_fit() {
        let (mut map, farthest) = (KeyMap::new(1 << 20, [1; 16]), Offset(7 + i64::from(u32::MAX) - 1));
        assert!(map.note(b"a", Offset(7)) && map.note(b"b", farthest) && !map.note(b"a", farthest + 1));
        assert_eq!((map.latest(b"a"), map.latest(b"b")), (Some(Offset(7)), Some(farthest)));
        assert!(map.latest_offsets().is_none());
    }

    #[test]
    fn the_set_holds_each_keys_latest_offset_and_no_other() {
        let mut map = KeyMap::new(1 << 20, [1; 16]);
        assert!((100..300).all(|offset| map.note(&[(offset % 70) as u8], Offset(offset))));
        let set = map.latest_offsets().unwrap();
        assert!((0..1000).filter(|&offset| set.has(Offset(offset))).eq(230..300));
    }

    #[test]
    fn the_hash_depends_on_the_seed() {
        let hash = |seed| KeyMap::new(0, [seed; 16]).locate(b"key").1.hash;
        assert_ne!(hash(1), hash(2));
    }
}
