//! Keeps readings, phases and marks in bounded memory, and joins them with the ledgers. It is told the time.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use highwater_common::Timestamp;

use super::view::Failure;
use crate::ledger::{Entry, Fate, Ledger};
use crate::report::{Mark, Phase, Point, Produce, Reading, Timeline, Traffic};

pub const MAX_PHASES: usize = 200;
pub const MAX_MARKS: usize = 1000;
/// At this many, neighbours are merged, and each later point takes twice as many readings.
pub(super) const MAX_POINTS: usize = 800;
/// Longer names and texts are cut.
const MAX_TEXT_CHARS: usize = 200;
/// A mark this near to a leader's last answer is taken for the moment of its failure.
const NEAR: Duration = Duration::from_millis(400);

#[derive(Debug)]
pub(super) struct History {
    started: Instant,
    started_at_ms: i64,
    /// Each with the times of its metadata requests. There is always one.
    phases: Vec<(Phase, Times)>,
    is_named: bool,
    marks: Vec<Mark>,
    points: Vec<Point>,
    readings_per_point: u32,
    /// How many more readings the last point takes.
    room: u32,
}

impl History {
    pub fn new(started: Instant) -> Self {
        Self {
            started,
            started_at_ms: Timestamp::now().0,
            phases: vec![(Phase { name: "start".into(), ..Phase::default() }, Times::default())],
            is_named: false,
            marks: Vec::new(),
            points: Vec::new(),
            readings_per_point: 1,
            room: 0,
        }
    }

    fn at_ms(&self, at: Instant) -> u64 {
        at.saturating_duration_since(self.started).as_millis() as u64
    }

    fn phase_index(&self, at_ms: u64) -> usize {
        self.phases.partition_point(|(phase, _)| phase.at_ms <= at_ms) - 1
    }

    fn present(&mut self) -> &mut Phase {
        &mut self.phases.last_mut().expect("there is always a phase").0
    }

    pub fn phase(&mut self, now: Instant, name: &str) -> bool {
        let name = name.chars().take(MAX_TEXT_CHARS).collect();
        if !std::mem::replace(&mut self.is_named, true) {
            self.present().name = name;
        } else if self.phases.len() < MAX_PHASES {
            self.phases.push((Phase { name, at_ms: self.at_ms(now), ..Phase::default() }, Times::default()));
        } else {
            return false;
        }
        true
    }

    pub fn mark(&mut self, now: Instant, text: &str) {
        if self.marks.len() < MAX_MARKS {
            self.marks.push(Mark { at_ms: self.at_ms(now), text: text.chars().take(MAX_TEXT_CHARS).collect() });
        }
    }

    pub fn last_mark(&self) -> Option<Instant> {
        self.marks.last().map(|mark| self.started + Duration::from_millis(mark.at_ms))
    }

    pub fn probed(&mut self, sent: Instant, took: Option<Duration>) {
        let index = self.phase_index(self.at_ms(sent));
        let (Phase { control, .. }, times) = &mut self.phases[index];
        *(if took.is_some() { &mut control.metadata_answers } else { &mut control.metadata_errors }) += 1;
        times.extend(took);
    }

    pub fn new_leader(&mut self, now: Instant, &Failure { last_heard, noticed }: &Failure) {
        let (heard, near, noticed) = (self.at_ms(last_heard), NEAR.as_millis() as u64, self.at_ms(noticed));
        let marks = || self.marks.iter().map(|mark| mark.at_ms).filter(|&at| at <= noticed);
        let nearest = marks().filter(|at| at.abs_diff(heard) <= near).min_by_key(|at| at.abs_diff(heard));
        // A leader that is cut off from the others answers to the end, so only a mark tells when that began.
        let phase_began = self.phases[self.phase_index(noticed)].0.at_ms;
        let cut_off = marks().rfind(|&at| at >= phase_began && noticed.saturating_sub(heard) <= near);
        let took = self.at_ms(now).saturating_sub(nearest.or(cut_off).unwrap_or(heard));
        let longest = &mut self.present().data.new_leader_ms;
        *longest = Some(took).max(*longest);
    }

    pub fn sample(&mut self, now: Instant, reading: Reading) {
        let Phase { control, data, .. } = self.present();
        control.first_term = control.first_term.or(reading.term);
        control.term = reading.term.or(control.term);
        control.max_quorum_lag = control.max_quorum_lag.max(reading.quorum_lag);
        data.min_isr_size = least(data.min_isr_size, reading.isr_size);
        data.max_leaderless = data.max_leaderless.max(reading.leaderless);
        data.max_replica_lag = data.max_replica_lag.max(reading.replica_lag);
        data.max_leo_minus_hw = data.max_leo_minus_hw.max(reading.leo_minus_hw);
        data.max_consumer_lag = data.max_consumer_lag.max(reading.consumer_lag);

        let point = Point { at_ms: self.at_ms(now), reading, produce: Vec::new() };
        if let Some(last) = self.points.last_mut().filter(|_| self.room > 0) {
            *last = merge(last, &point);
            self.room -= 1;
            return;
        }
        if self.points.len() == MAX_POINTS {
            self.points = self.points.chunks(2).map(|pair| merge(&pair[0], &pair[1])).collect();
            self.readings_per_point *= 2;
        }
        self.points.push(point);
        self.room = self.readings_per_point - 1;
    }

    fn summed_up(&self, index: usize, now: Instant) -> Phase {
        let (mut phase, times) = (self.phases[index].0.clone(), &self.phases[index].1);
        phase.duration_ms = self.phases.get(index + 1).map_or(self.at_ms(now), |(next, _)| next.at_ms) - phase.at_ms;
        (phase.control.metadata_p50_ms, phase.control.metadata_p99_ms) = (times.percentile(50), times.percentile(99));
        phase
    }

    pub fn timeline(&self, now: Instant, loads: &[(&str, &Ledger)]) -> Timeline {
        let mut phases = Vec::from_iter((0..self.phases.len()).map(|index| self.summed_up(index, now)));
        let mut series = self.points.clone();
        let point_index = |at_ms| self.points.partition_point(|point| point.at_ms < at_ms);
        for &(name, ledger) in loads {
            let mut by_phase = vec![Tally::default(); phases.len()];
            // The one more is for what comes after the last point.
            let mut by_point = vec![(Tally::default(), 0); series.len() + 1];
            for entry in &ledger.entries {
                let sent = ledger.started + entry.sent;
                let answered = self.at_ms(sent + entry.took);
                // What was sent before the observer began would swell its first figures.
                if sent >= self.started {
                    by_phase[self.phase_index(self.at_ms(sent))].add(entry);
                    by_point[point_index(self.at_ms(sent))].0.add(entry);
                    by_point[point_index(answered)].1 += u32::from(matches!(entry.fate, Fate::Acknowledged(_)));
                }
            }
            phases.iter_mut().zip(by_phase).for_each(|(phase, tally)| phase.data.produce.push(tally.produce(name)));
            let mut from_ms = 0;
            for (point, (tally, acknowledged)) in series.iter_mut().zip(by_point) {
                let Produce { refused, unknown, p50_ms, p99_ms, .. } = tally.produce("");
                let acknowledged_per_second =
                    (f64::from(acknowledged) * 1e3 / (point.at_ms - from_ms).max(1) as f64).round();
                point.produce.push(Traffic { acknowledged_per_second, errors: refused + unknown, p50_ms, p99_ms });
                from_ms = point.at_ms;
            }
        }
        let (started_at_ms, marks) = (self.started_at_ms, self.marks.clone());
        Timeline { started_at_ms, duration_ms: self.at_ms(now), phases, marks, series }
    }
}

/// The worst of both, so that a short outage outlasts any number of merges.
fn merge(earlier: &Point, later: &Point) -> Point {
    let (a, b) = (&earlier.reading, &later.reading);
    let reading = Reading {
        metadata_ms: a.metadata_ms.into_iter().chain(b.metadata_ms).reduce(f64::max),
        metadata_failed: a.metadata_failed || b.metadata_failed,
        term: a.term.and(b.term),
        active_controller_id: a.active_controller_id.and(b.active_controller_id),
        quorum_lag: a.quorum_lag.max(b.quorum_lag),
        isr_size: least(a.isr_size, b.isr_size),
        leaderless: a.leaderless.max(b.leaderless),
        replica_lag: a.replica_lag.max(b.replica_lag),
        leo_minus_hw: a.leo_minus_hw.max(b.leo_minus_hw),
        consumer_lag: a.consumer_lag.max(b.consumer_lag),
    };
    Point { at_ms: later.at_ms, reading, produce: Vec::new() }
}

fn least(a: Option<u64>, b: Option<u64>) -> Option<u64> {
    a.into_iter().chain(b).min()
}

pub(super) fn in_ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

#[derive(Clone, Default)]
struct Tally {
    counts: Produce,
    times: Times,
}

impl Tally {
    fn add(&mut self, entry: &Entry) {
        match entry.fate {
            Fate::Acknowledged(_) => {
                self.counts.acknowledged += 1;
                self.times.extend([entry.took]);
            }
            Fate::Refused => self.counts.refused += 1,
            Fate::Unknown => self.counts.unknown += 1,
        }
    }

    fn produce(self, load: &str) -> Produce {
        let [p50_ms, p99_ms, max_ms] = [50, 99, 100].map(|percent| self.times.percentile(percent));
        Produce { load: load.into(), p50_ms, p99_ms, max_ms, ..self.counts }
    }
}

/// How often each time occurred, in microseconds to three digits: 900 entries at most for each power of ten.
#[derive(Clone, Debug, Default)]
struct Times(BTreeMap<u64, u64>);

impl Times {
    fn extend(&mut self, times: impl IntoIterator<Item = Duration>) {
        for micros in times.into_iter().map(|time| time.as_micros() as u64) {
            let unit = 10u64.pow(micros.max(1).ilog10().saturating_sub(2));
            *self.0.entry(micros / unit * unit).or_default() += 1;
        }
    }

    /// By the nearest rank, in milliseconds.
    fn percentile(&self, percent: u64) -> Option<f64> {
        let (rank, mut seen) = ((self.0.values().sum::<u64>() * percent).div_ceil(100), 0);
        let found = self.0.iter().find(|&(_, count)| {
            seen += count;
            seen >= rank
        });
        found.map(|(&micros, _)| in_ms(Duration::from_micros(micros)))
    }
}
