//! Bounds what logs keep loaded. A value lives in its owner's slot, so a hit takes no shared lock.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

/// A place for a value that the cache may take away.
#[derive(Debug)]
pub(crate) struct Slot<T>(Arc<Mutex<Option<Held<T>>>>);

#[derive(Debug)]
struct Held<T> {
    value: T,
    /// Tells this filling of the slot from earlier ones that the queue still lists.
    ticket: u64,
    used: bool,
}

impl<T: Clone> Slot<T> {
    pub fn empty() -> Self {
        Self(Arc::default())
    }

    pub fn get(&self) -> Option<T> {
        self.0.lock().as_mut().map(|held| {
            held.used = true;
            held.value.clone()
        })
    }

    pub fn clear(&self) {
        let _dropped_outside_the_lock = self.0.lock().take();
    }
}

impl<T> Clone for Slot<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

/// Evicts the oldest first, with a second chance for what was used meanwhile. The newest value always stays.
#[derive(Debug)]
pub(crate) struct Cache<T> {
    max_weight: usize,
    queue: Mutex<Queue<T>>,
}

#[derive(Debug)]
struct Queue<T> {
    listed: VecDeque<Listed<T>>,
    weight: usize,
    last_ticket: u64,
}

#[derive(Debug)]
struct Listed<T> {
    slot: Weak<Mutex<Option<Held<T>>>>,
    ticket: u64,
    weight: usize,
}

impl<T> Cache<T> {
    pub fn new(max_weight: usize) -> Self {
        Self { max_weight, queue: Mutex::new(Queue { listed: VecDeque::new(), weight: 0, last_ticket: 0 }) }
    }

    pub fn fill(&self, slot: &Slot<T>, value: T, weight: usize) {
        // Declared first to be dropped last: closing a file can wait for the device.
        let mut evicted = Vec::new();
        let mut queue = self.queue.lock();
        let mut chances = queue.listed.len();
        while queue.weight + weight > self.max_weight
            && let Some(oldest) = queue.listed.pop_front()
        {
            if let Some(slot) = oldest.slot.upgrade() {
                let mut held = slot.lock();
                match held.as_mut().filter(|held| held.ticket == oldest.ticket) {
                    Some(held) if held.used && chances > 0 => {
                        (held.used, chances) = (false, chances - 1);
                        queue.listed.push_back(oldest);
                        continue;
                    }
                    Some(_) => evicted.push(held.take()),
                    None => {}
                }
            }
            queue.weight -= oldest.weight;
        }
        queue.last_ticket += 1;
        queue.weight += weight;
        let ticket = queue.last_ticket;
        queue.listed.push_back(Listed { slot: Arc::downgrade(&slot.0), ticket, weight });
        evicted.push(slot.0.lock().replace(Held { value, ticket, used: false }));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn what_is_in_use_outlasts_what_is_not() {
        let (cache, slots) = (Cache::new(10), [(); 3].map(|()| Slot::empty()));
        cache.fill(&slots[0], 'a', 5);
        cache.fill(&slots[1], 'b', 5);
        slots[0].get();
        cache.fill(&slots[2], 'c', 5);
        assert_eq!(slots.each_ref().map(Slot::get), [Some('a'), None, Some('c')]);
        cache.fill(&slots[1], 'B', 11);
        assert_eq!(slots.each_ref().map(Slot::get), [None, Some('B'), None]);
    }
}
