//! Turns one node's metrics into points, and keeps the latest. It reads no clock.

use std::collections::{BTreeMap, VecDeque};

use prometheus::proto::{Metric, MetricFamily};

pub(super) const STEP_MS: i64 = 5000;
pub(super) const POINTS: usize = 720;

pub(super) struct Series {
    pub name: &'static str,
    source: Source,
    /// How the points of two nodes make one.
    pub merge: fn(f64, f64) -> f64,
}

enum Source {
    Gauge(&'static str),
    /// A counter's growth in a second.
    Rate(&'static str),
    /// Over the step, in milliseconds, of the series of a histogram that has this label value, or of all.
    P99(&'static str, Option<&'static str>),
    Lag,
}

const fn sum(name: &'static str, source: Source) -> Series {
    Series { name, source, merge: |a, b| a + b }
}

const fn max(name: &'static str, source: Source) -> Series {
    Series { name, source, merge: f64::max }
}

pub(super) const SERIES: [Series; 9] = [
    sum("bytes_in_per_sec", Source::Rate("highwater_broker_bytes_in_total")),
    sum("bytes_out_per_sec", Source::Rate("highwater_broker_consumer_bytes_out_total")),
    sum("records_in_per_sec", Source::Rate("highwater_broker_records_in_total")),
    max("produce_p99_ms", Source::P99("highwater_request_duration_seconds", Some("Produce"))),
    sum("under_replicated", Source::Gauge("kafka_server_replicamanager_underreplicatedpartitions")),
    max("offline", Source::Gauge("highwater_broker_offline_partitions")),
    sum("metadata_commits_per_sec", Source::Rate("highwater_quorum_commits_total")),
    max("metadata_commit_p99_ms", Source::P99("highwater_quorum_commit_duration_seconds", None)),
    sum("consumer_lag", Source::Lag),
];

/// A metric's one value, or a histogram's cumulative counts with its whole count last. Empty if it is absent.
type Reading = Vec<f64>;

#[derive(Default)]
pub(crate) struct Ring {
    /// Oldest first. NaN is a value that is not known.
    points: VecDeque<(i64, [f64; SERIES.len()])>,
    last: Option<(i64, [Reading; SERIES.len()])>,
}

impl Ring {
    /// Takes the sample that was due at `at_ms`, and was read at `read_at_ms`.
    pub fn record(&mut self, at_ms: i64, read_at_ms: i64, families: &[MetricFamily], lag: Option<i64>) {
        let readings = SERIES.each_ref().map(|series| series.source.read(families, lag));
        let last = self.last.as_ref().filter(|(then, _)| *then < read_at_ms);
        let point = std::array::from_fn(|at| {
            let (source, now) = (&SERIES[at].source, &readings[at]);
            let value = || match source {
                Source::Gauge(_) | Source::Lag => now.first().copied(),
                Source::Rate(_) => {
                    let (then, before) = last?;
                    Some((now.first()? - before[at].first()?).max(0.0) * 1000.0 / (read_at_ms - then) as f64)
                }
                Source::P99(..) => p99(source.metrics(families).next()?, now, &last?.1[at]),
            };
            value().unwrap_or(f64::NAN)
        });
        // The clock may have been set back.
        while self.points.pop_back_if(|(then, _)| *then >= at_ms).is_some() {}
        if self.points.len() == POINTS {
            self.points.pop_front();
        }
        self.points.push_back((at_ms, point));
        self.last = Some((read_at_ms, readings));
    }

    pub fn read(&self, start_ms: i64, count: usize) -> BTreeMap<String, Vec<Option<f64>>> {
        let found = (0..count as i64).map(|step| {
            let at = self.points.binary_search_by_key(&start_ms.saturating_add(step * STEP_MS), |(at_ms, _)| *at_ms);
            at.ok().map(|at| &self.points[at].1)
        });
        let found = Vec::from_iter(found);
        let column = |at: usize| found.iter().map(|point| point.map(|it| it[at]).filter(|it| !it.is_nan())).collect();
        SERIES.iter().enumerate().map(|(at, series)| (series.name.to_owned(), column(at))).collect()
    }
}

impl Source {
    fn metrics<'a>(&self, families: &'a [MetricFamily]) -> impl Iterator<Item = &'a Metric> {
        let (name, label) = match *self {
            Self::Gauge(name) | Self::Rate(name) => (name, None),
            Self::P99(name, label) => (name, label),
            Self::Lag => ("", None),
        };
        let has =
            |metric: &Metric, label: &str| metric.get_label().iter().any(|it| it.value().eq_ignore_ascii_case(label));
        let all = families.iter().filter(move |family| family.name() == name).flat_map(MetricFamily::get_metric);
        all.filter(move |metric| label.is_none_or(|label| has(metric, label)))
    }

    fn read(&self, families: &[MetricFamily], lag: Option<i64>) -> Reading {
        let mut metrics = self.metrics(families);
        let total = |a, b| a + b;
        match self {
            Self::Gauge(_) => Vec::from_iter(metrics.map(|it| it.get_gauge().get_value()).reduce(total)),
            Self::Rate(_) => Vec::from_iter(metrics.map(|it| it.get_counter().get_value()).reduce(total)),
            Self::Lag => Vec::from_iter(lag.map(|lag| lag as f64)),
            Self::P99(..) => metrics.next().map(Metric::get_histogram).map_or(Vec::new(), |histogram| {
                let counts = histogram.get_bucket().iter().map(|bucket| bucket.cumulative_count());
                counts.chain([histogram.get_sample_count()]).map(|count| count as f64).collect()
            }),
        }
    }
}

/// Interpolates within a bucket, as Prometheus does. Beyond the last bucket it gives that one's bound.
fn p99(metric: &Metric, now: &[f64], before: &[f64]) -> Option<f64> {
    let counts = Vec::from_iter(now.iter().enumerate().map(|(at, count)| count - before.get(at).unwrap_or(&0.0)));
    let rank = counts.last().filter(|all| **all > 0.0)? * 0.99;
    let (mut floor, mut below) = (0.0, 0.0);
    for (bucket, &count) in metric.get_histogram().get_bucket().iter().zip(&counts) {
        if count >= rank {
            return Some((floor + (bucket.upper_bound() - floor) * (rank - below) / (count - below)) * 1000.0);
        }
        (floor, below) = (bucket.upper_bound(), count);
    }
    Some(floor * 1000.0)
}

#[cfg(test)]
mod tests {
    use prometheus::core::Collector;
    use prometheus::{HistogramOpts, HistogramVec, IntCounter};

    use super::*;

    #[test]
    fn a_point_covers_its_own_step_alone() {
        let bytes = IntCounter::new("highwater_broker_bytes_in_total", "-").unwrap();
        let options = HistogramOpts::new("highwater_request_duration_seconds", "-").buckets(vec![0.1, 0.2, 1.0]);
        let (took, mut ring) = (HistogramVec::new(options, &["api"]).unwrap(), Ring::default());
        for (step, added, seconds) in [(0, 999, Some(0.9)), (1, 500, Some(0.15)), (2, 0, None), (4, 300, Some(7.0))] {
            bytes.inc_by(added);
            took.with_label_values(&["Fetch"]).observe(0.5);
            seconds.inspect(|seconds| took.with_label_values(&["Produce"]).observe(*seconds));
            ring.record(step * STEP_MS, step * STEP_MS, &[bytes.collect(), took.collect()].concat(), Some(step));
        }
        let series = ring.read(0, 5);
        assert_eq!(series["bytes_in_per_sec"], [None, Some(100.0), Some(0.0), None, Some(30.0)]);
        let p99 = Vec::from_iter(series["produce_p99_ms"].iter().map(|point| point.map(f64::round)));
        assert_eq!(p99, [None, Some(199.0), None, None, Some(1000.0)]);
        assert_eq!((series["consumer_lag"][4], series["offline"][4]), (Some(4.0), None));
    }

    #[test]
    fn it_keeps_an_hour_and_survives_a_clock_that_is_set_back() {
        let mut ring = Ring::default();
        (0..2 * POINTS as i64).for_each(|step| ring.record(step * STEP_MS, step * STEP_MS, &[], Some(1)));
        assert_eq!(ring.points.len(), POINTS);
        ring.record(1000 * STEP_MS, 1000 * STEP_MS, &[], Some(2));
        assert_eq!(ring.read(999 * STEP_MS, 3)["consumer_lag"], [Some(1.0), Some(2.0), None]);
    }
}
