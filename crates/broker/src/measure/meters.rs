//! The counters that requests add to.

use std::collections::{BTreeMap, HashMap};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use highwater_common::TopicId;
use highwater_common::load::BrokerLoad;
use kafka_protocol::messages::ApiKey;
use parking_lot::Mutex;
use prometheus::{Histogram, HistogramOpts};

use super::tally::Tally;

/// Further client ids are counted together, under [`OTHER_CLIENTS`].
const MAX_CLIENT_IDS: usize = 500;
const MAX_CLIENT_ID_BYTES: usize = 200;
const OTHER_CLIENTS: &str = "(others)";
/// Above every key that Kafka has.
const MAX_API_KEYS: usize = 128;

#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// What has passed through one replica, or several. Bytes are those of record batches.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Traffic<T = Counter> {
    pub records_in: T,
    pub bytes_in: T,
    pub consumer_bytes_out: T,
    pub follower_bytes_in: T,
    pub follower_bytes_out: T,
}

impl Traffic {
    pub fn read(&self) -> Traffic<u64> {
        self.with(&Traffic::<()>::default(), |counter, ()| counter.get())
    }
}

impl<T> Traffic<T> {
    /// Combines the two, field by field.
    pub fn with<U, R>(&self, other: &Traffic<U>, combine: impl Fn(&T, &U) -> R) -> Traffic<R> {
        Traffic {
            records_in: combine(&self.records_in, &other.records_in),
            bytes_in: combine(&self.bytes_in, &other.bytes_in),
            consumer_bytes_out: combine(&self.consumer_bytes_out, &other.consumer_bytes_out),
            follower_bytes_in: combine(&self.follower_bytes_in, &other.follower_bytes_in),
            follower_bytes_out: combine(&self.follower_bytes_out, &other.follower_bytes_out),
        }
    }
}

impl std::ops::AddAssign for Traffic<u64> {
    fn add_assign(&mut self, more: Self) {
        *self = self.with(&more, |a, b| a + b);
    }
}

/// The traffic of replicas that have left, so that no topic's total ever falls.
pub type Retired = HashMap<TopicId, (Arc<str>, Traffic<u64>)>;

/// What a request is timed as.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timed {
    Api(ApiKey),
    /// A follower's long polls would drown the consumers'.
    FetchFollower,
}

pub struct Meters {
    requests: [OnceLock<(Timed, Histogram)>; MAX_API_KEYS + 1],
    clients: Mutex<BTreeMap<String, Arc<Counter>>>,
    /// Changes only under the write lock of the node's replicas.
    pub retired: Mutex<Retired>,
    pub isr_shrinks: Counter,
    pub isr_expands: Counter,
    pub repairs: Counter,
    /// Requests of which the ACLs refused some part.
    pub refusals: Counter,
    pub scrubbed_bytes: Counter,
    pub compactions: Counter,
    pub compaction_read_bytes: Counter,
    pub compaction_micros: Counter,
    /// Those that have ended, by [how](highwater_coordinator::transactions::Ended).
    pub transactions: [Counter; 4],
    pub load: Mutex<Arc<BrokerLoad>>,
    pub tally: Mutex<Tally>,
}

impl Default for Meters {
    fn default() -> Self {
        Self {
            requests: std::array::from_fn(|_| OnceLock::new()),
            clients: Mutex::default(),
            retired: Mutex::default(),
            isr_shrinks: Counter::default(),
            isr_expands: Counter::default(),
            repairs: Counter::default(),
            refusals: Counter::default(),
            scrubbed_bytes: Counter::default(),
            compactions: Counter::default(),
            compaction_read_bytes: Counter::default(),
            compaction_micros: Counter::default(),
            transactions: Default::default(),
            load: Mutex::default(),
            tally: Mutex::default(),
        }
    }
}

/// For times from 100 µs to 30 s. Its name is given when it is exported.
pub fn durations() -> Histogram {
    let bounds =
        [0.1, 0.25, 0.5, 1.0, 2.5, 5.0, 10.0, 25.0, 50.0, 100.0, 250.0, 500.0, 1000.0, 2500.0, 10_000.0, 30_000.0];
    let options = HistogramOpts::new("seconds", "seconds").buckets(bounds.map(|ms| ms / 1000.0).into());
    Histogram::with_opts(options).expect("the bounds rise")
}

impl Meters {
    pub fn time_request(&self, timed: Timed, took: Duration) {
        let place = match timed {
            Timed::Api(api) => api as usize,
            Timed::FetchFollower => MAX_API_KEYS,
        };
        self.requests[place].get_or_init(|| (timed, durations())).1.observe(took.as_secs_f64());
    }

    /// Each kind of request that has been answered.
    pub fn requests(&self) -> impl Iterator<Item = &(Timed, Histogram)> {
        self.requests.iter().filter_map(OnceLock::get)
    }

    /// Where to count what is fetched under a client id. A connection asks once.
    pub fn fetched_by(&self, client_id: &str) -> Arc<Counter> {
        let mut id = &client_id[..client_id.floor_char_boundary(MAX_CLIENT_ID_BYTES)];
        let clients = &mut *self.clients.lock();
        if clients.len() >= MAX_CLIENT_IDS && !clients.contains_key(id) {
            clients.retain(|id, counter| Arc::strong_count(counter) > 1 || id == OTHER_CLIENTS);
            if clients.len() >= MAX_CLIENT_IDS {
                id = OTHER_CLIENTS;
            }
        }
        clients.entry(id.to_owned()).or_default().clone()
    }

    pub fn fetched_by_client(&self) -> Vec<(String, u64)> {
        self.clients.lock().iter().map(|(id, counter)| (id.clone(), counter.get())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn client_ids_are_bounded_and_those_that_have_left_make_room() {
        let meters = Meters::default();
        let connected: Vec<_> = (0..2 * MAX_CLIENT_IDS).map(|n| meters.fetched_by(&n.to_string())).collect();
        connected.iter().for_each(|counter| counter.add(1));
        let counted = meters.fetched_by_client();
        assert_eq!(counted.len(), MAX_CLIENT_IDS + 1);
        assert!(counted.contains(&(OTHER_CLIENTS.into(), MAX_CLIENT_IDS as u64)));
        drop(connected);
        meters.fetched_by("new").add(7);
        assert_eq!(meters.fetched_by_client(), [(OTHER_CLIENTS.into(), MAX_CLIENT_IDS as u64), ("new".into(), 7)]);
    }
}
