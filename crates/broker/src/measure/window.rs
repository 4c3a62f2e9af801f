//! Turns readings of counters into rates over a sliding window. No I/O, and no clock.
//!
//! A plain average is exact once a change is a window old, and the rates of a partition's replicas always add up.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use highwater_common::load::{BrokerLoad, CopyProgress, PartitionLoad};
use highwater_common::{NodeId, PartitionId};

use super::Traffic;
use crate::progress::politely;

pub const READINGS_IN_WINDOW: u32 = 12;
/// A copy goes in portions, so one step says little of whether it gains.
const MIN_STEPS_FOR_GAIN: usize = 3;

#[derive(Clone, Copy, Default)]
pub struct Totals {
    pub size_bytes: u64,
    pub traffic: Traffic<u64>,
    pub retention_ms: Option<u64>,
    pub retention_bytes: Option<u64>,
}

/// The counters at one moment.
#[derive(Default)]
pub struct Reading {
    /// Those that may have changed since the last reading, in order. One that has gone has no size and no traffic.
    pub replicas: Vec<(PartitionId, Totals)>,
    /// The bytes that each replica that is being added still lacks.
    pub copies: BTreeMap<(PartitionId, NodeId), u64>,
    /// Of the average request thread.
    pub busy_seconds: f64,
    /// By folder.
    pub disk_seconds: Vec<f64>,
    /// Each upper bound in seconds, and how many produce requests took no longer.
    pub produce_times: Vec<(f64, u64)>,
}

/// From one reading to the next.
struct Step {
    took: Duration,
    /// Only the replicas that changed, in order: their growth, and their traffic.
    changes: Vec<(PartitionId, i64, Traffic<u64>)>,
    start: Reading,
}

pub struct Window {
    /// Those with records or traffic. The readings that are kept have given theirs up to this.
    replicas: BTreeMap<PartitionId, Totals>,
    last: Reading,
    steps: VecDeque<Step>,
}

impl Window {
    pub fn new(first: Reading) -> Self {
        let mut window = Self { replicas: BTreeMap::new(), last: Reading::default(), steps: VecDeque::new() };
        window.advance(Duration::ZERO, first);
        window.steps.clear();
        window
    }

    pub fn replica_count(&self) -> usize {
        self.replicas.len()
    }

    /// Takes a reading that was made `took` after the last.
    pub fn advance(&mut self, took: Duration, mut reading: Reading) {
        let changes = politely(std::mem::take(&mut reading.replicas)).filter_map(|(id, now)| {
            if now.size_bytes == 0 && now.traffic == Traffic::default() {
                self.replicas.remove(&id);
                return None;
            }
            let before = self.replicas.insert(id, now).unwrap_or_default();
            // A replica that left and came back counts from zero.
            let traffic = now.traffic.with(&before.traffic, |&now, &before| now.checked_sub(before).unwrap_or(now));
            let growth = now.size_bytes as i64 - before.size_bytes as i64;
            (growth != 0 || now.traffic != before.traffic).then_some((id, growth, traffic))
        });
        let changes = changes.collect();
        self.steps.push_back(Step { took, changes, start: std::mem::replace(&mut self.last, reading) });
        if self.steps.len() > READINGS_IN_WINDOW as usize {
            self.steps.pop_front();
        }
    }

    /// All but the size of the disks.
    pub fn load(&self) -> BrokerLoad {
        let span: Duration = self.steps.iter().map(|step| step.took).sum();
        let per_second = |amount: f64| if span.is_zero() { 0.0 } else { amount / span.as_secs_f64() };
        let permille = |seconds: f64| (per_second(seconds).clamp(0.0, 1.0) * 1000.0).round() as u16;
        let (first, last) = (self.steps.front().map_or(&self.last, |step| &step.start), &self.last);

        let mut steps = Vec::from_iter(self.steps.iter().map(|step| step.changes.iter().peekable()));
        let partitions = Vec::from_iter(politely(&self.replicas).map(|(&partition, totals)| {
            let (mut growth, mut traffic) = (0, Traffic::default());
            for changes in &mut steps {
                while changes.next_if(|(id, ..)| *id < partition).is_some() {}
                if let Some(&(_, grown, passed)) = changes.next_if(|(id, ..)| *id == partition) {
                    growth += grown;
                    traffic += passed;
                }
            }
            let rate = |bytes: u64| per_second(bytes as f64).round() as u64;
            PartitionLoad {
                partition,
                size_bytes: totals.size_bytes,
                growth_bytes_per_sec: per_second(growth as f64).round() as i64,
                produce_bytes_per_sec: rate(traffic.bytes_in),
                consume_bytes_per_sec: rate(traffic.consumer_bytes_out),
                replication_in_bytes_per_sec: rate(traffic.follower_bytes_in),
                replication_out_bytes_per_sec: rate(traffic.follower_bytes_out),
                retention_ms: totals.retention_ms,
                retention_bytes: totals.retention_bytes,
            }
        }));

        let disks = last.disk_seconds.iter().zip(&first.disk_seconds);
        BrokerLoad {
            measured_ms: span.as_millis() as u64,
            busy_permille: permille(last.busy_seconds - first.busy_seconds),
            disk_busy_permille: disks.map(|(last, first)| permille(last - first)).max().unwrap_or(0),
            produce_p99_micros: p99(&first.produce_times, &last.produce_times).map(|seconds| (seconds * 1e6) as u64),
            partitions,
            copies: last.copies.iter().map(|(&copy, &behind_bytes)| self.progress(copy, behind_bytes)).collect(),
            ..BrokerLoad::default()
        }
    }

    fn progress(&self, copy: (PartitionId, NodeId), behind_bytes: u64) -> CopyProgress {
        let seen = self.steps.iter().rev().map_while(|step| Some((step.took, *step.start.copies.get(&copy)?)));
        let seen: Vec<_> = seen.collect();
        let gain = seen.last().filter(|_| seen.len() >= MIN_STEPS_FOR_GAIN).map(|&(_, at_first)| {
            let span: Duration = seen.iter().map(|(took, _)| took).sum();
            ((at_first as f64 - behind_bytes as f64) / span.as_secs_f64()) as i64
        });
        CopyProgress { partition: copy.0, replica: copy.1, behind_bytes, gain_bytes_per_sec: gain }
    }
}

/// Of what was counted between the two, taking the times in a bucket to be evenly spread.
fn p99(first: &[(f64, u64)], last: &[(f64, u64)]) -> Option<f64> {
    let before = |nth: usize| first.get(nth).map_or(0, |&(_, count)| count);
    let buckets = Vec::from_iter(last.iter().enumerate().map(|(nth, &(bound, count))| (bound, count - before(nth))));
    let rank = buckets.last().filter(|(_, all)| *all > 0)?.1 as f64 * 0.99;
    let nth = buckets.iter().position(|&(_, count)| count as f64 >= rank)?;
    let ((low, below), (high, within)) = (buckets[..nth].last().copied().unwrap_or_default(), buckets[nth]);
    Some(if high.is_finite() { low + (high - low) * (rank - below as f64) / (within - below) as f64 } else { low })
}

#[cfg(test)]
mod tests {
    use highwater_common::TopicId;

    use super::*;

    const STEP: Duration = Duration::from_secs(5);

    fn totals(size_bytes: u64, bytes_in: u64) -> Totals {
        Totals { size_bytes, traffic: Traffic { bytes_in, ..Traffic::default() }, ..Totals::default() }
    }

    fn reading(id: PartitionId, size: u64, bytes_in: u64) -> Reading {
        Reading { replicas: vec![(id, totals(size, bytes_in))], ..Reading::default() }
    }

    fn partition() -> PartitionId {
        PartitionId { topic: TopicId::random(), index: 0 }
    }

    #[test]
    fn a_rate_is_exact_from_the_first_step_and_gone_a_window_after_the_traffic() {
        let id = partition();
        // What the log held at the start is no growth.
        let mut window = Window::new(reading(id, 1 << 30, 0));
        window.advance(STEP, reading(id, (1 << 30) + 5000, 5000));
        let load = window.load().partitions[0];
        assert_eq!((load.produce_bytes_per_sec, load.growth_bytes_per_sec), (1000, 1000));
        for _ in 0..READINGS_IN_WINDOW {
            assert!(window.load().partitions[0].produce_bytes_per_sec > 0);
            window.advance(STEP, reading(id, (1 << 30) + 5000, 5000));
        }
        let load = window.load();
        assert_eq!((load.measured_ms, load.partitions[0].produce_bytes_per_sec), (60_000, 0));
    }

    #[test]
    fn replicas_that_come_and_go_are_not_taken_for_each_other() {
        let topic = TopicId::random();
        let of = |replicas: &[(i32, u64)]| Reading {
            replicas: replicas
                .iter()
                .map(|&(index, bytes)| (PartitionId { topic, index }, totals(bytes, bytes)))
                .collect(),
            ..Reading::default()
        };
        let mut window = Window::new(of(&[(0, 10), (2, 100), (3, 7)]));
        window.advance(STEP, of(&[(0, 90), (1, 50), (2, 200)]));
        window.advance(STEP, of(&[(0, 0), (1, 0), (2, 400), (4, 40)]));
        let rates = window.load().partitions.into_iter().map(|it| (it.partition.index, it.produce_bytes_per_sec));
        assert_eq!(Vec::from_iter(rates), [(2, 30), (3, 0), (4, 4)]);
    }

    #[test]
    fn a_copy_that_falls_behind_shows_a_negative_gain() {
        let copy = (partition(), NodeId(4));
        let behind = |bytes| Reading { copies: [(copy, bytes)].into(), ..Reading::default() };
        let mut window = Window::new(Reading::default());
        let gains = [1000, 1500, 2000, 2500].map(|bytes| {
            window.advance(STEP, behind(bytes));
            window.load().copies[0].gain_bytes_per_sec
        });
        assert_eq!(gains, [None, None, None, Some(-100)]);
    }

    #[test]
    fn the_slowest_hundredth_is_of_the_window_alone() {
        let first = [(0.001, 0), (0.01, 0), (f64::INFINITY, 500)];
        assert_eq!(p99(&first, &first), None);
        let p99 = p99(&first, &[(0.001, 980), (0.01, 1000), (f64::INFINITY, 1500)]).unwrap();
        assert!((p99 - 0.0055).abs() < 1e-9, "{p99}");
    }
}
