//! One simulated file's bytes, in the cache and on the device, and what a power cut makes of the difference.

use rand::Rng;
use rand_chacha::ChaCha8Rng;

/// Far smaller than a device's, so that tests with tiny files see holes too.
const SECTOR_BYTES: usize = 32;

#[derive(Default)]
pub(super) struct Contents {
    pub cached: Vec<u8>,
    pub durable: Vec<u8>,
    pub unsynced: Vec<Change>,
    pub cold: bool,
}

pub(super) enum Change {
    Write(usize, Vec<u8>),
    Resize(usize),
}

impl Change {
    pub fn apply(&self, bytes: &mut Vec<u8>) {
        match self {
            Self::Write(position, data) => write(bytes, *position, data),
            Self::Resize(size) => bytes.resize(*size, 0),
        }
    }
}

fn write(bytes: &mut Vec<u8>, position: usize, data: &[u8]) {
    let end = position + data.len();
    bytes.resize(bytes.len().max(end), 0);
    bytes[position..end].copy_from_slice(data);
}

impl Contents {
    pub fn change(&mut self, change: Change) {
        change.apply(&mut self.cached);
        self.unsynced.push(change);
    }

    pub fn sync(&mut self) {
        self.unsynced.drain(..).for_each(|change| change.apply(&mut self.durable));
    }

    pub fn lose_power(&mut self, rng: &mut ChaCha8Rng) {
        let unsynced = std::mem::take(&mut self.unsynced);
        if !unsynced.is_empty() {
            if rng.random() {
                self.keep_in_order(&unsynced, rng);
            } else {
                self.keep_some_sectors(&unsynced, rng);
            }
            if rng.random_ratio(1, 4) && self.durable.len() < self.cached.len() {
                self.durable.resize(self.cached.len(), 0);
            }
        }
        self.cached.clone_from(&self.durable);
        self.cold = true;
    }

    fn keep_in_order(&mut self, changes: &[Change], rng: &mut ChaCha8Rng) {
        let (kept, lost) = changes.split_at(rng.random_range(0..=changes.len()));
        kept.iter().for_each(|change| change.apply(&mut self.durable));
        if let Some(Change::Write(position, data)) = lost.first()
            && rng.random()
        {
            write(&mut self.durable, *position, &data[..rng.random_range(0..=data.len())]);
        }
    }

    fn keep_some_sectors(&mut self, changes: &[Change], rng: &mut ChaCha8Rng) {
        let share = rng.random_range(0.5..1.0);
        for change in changes {
            match change {
                Change::Resize(_) if rng.random() => change.apply(&mut self.durable),
                Change::Resize(_) => {}
                Change::Write(position, data) => {
                    let (first, rest) = data.split_at((SECTOR_BYTES - position % SECTOR_BYTES).min(data.len()));
                    let mut position = *position;
                    for sector in [first].into_iter().chain(rest.chunks(SECTOR_BYTES)) {
                        if rng.random_bool(share) {
                            write(&mut self.durable, position, sector);
                        }
                        position += sector.len();
                    }
                }
            }
        }
    }
}
