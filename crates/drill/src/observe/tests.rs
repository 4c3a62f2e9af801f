//! The view and the history, on made-up answers and times.

use kafka_protocol::messages::metadata_response::{
    MetadataResponseBroker, MetadataResponsePartition, MetadataResponseTopic,
};
use kafka_protocol::messages::{BrokerId, MetadataResponse};

use super::history::MAX_POINTS;
use super::*;

struct Story {
    started: Instant,
    view: View,
    history: History,
}

impl Story {
    /// Brokers 1 and 2 have both said that 1 leads.
    fn new() -> Self {
        let started = Instant::now();
        let mut story = Self { started, view: View::default(), history: History::new(started) };
        story.history.phase(started, "first");
        [1, 2].into_iter().for_each(|broker| story.hear(0, broker, (1, 0), &[1, 2]));
        story
    }

    fn at(&self, ms: u64) -> Instant {
        self.started + Duration::from_millis(ms)
    }

    fn hear(&mut self, ms: u64, from: u16, (leader, epoch): (i32, i32), isr: &[i32]) {
        let broker = |id| MetadataResponseBroker::default().with_node_id(BrokerId(id)).with_port(id);
        let partition = MetadataResponsePartition::default()
            .with_leader_id(BrokerId(leader))
            .with_leader_epoch(epoch)
            .with_isr_nodes(isr.iter().copied().map(BrokerId).collect());
        let answer = MetadataResponse::default()
            .with_brokers(vec![broker(1), broker(2)])
            .with_topics(vec![MetadataResponseTopic::default().with_partitions(vec![partition])]);
        let now = self.at(ms);
        for failure in self.view.hear(now, &Address { host: String::new(), port: from }, &answer) {
            self.history.new_leader(now, &failure);
        }
    }

    fn new_leader_ms(&self) -> Option<u64> {
        self.history.timeline(self.at(60_000), &[]).phases.last()?.data.new_leader_ms
    }
}

#[test]
fn the_time_to_a_new_leader_runs_from_the_fault_and_not_from_its_repair() {
    let mut story = Story::new();
    story.history.mark(story.at(100), "kill");
    story.hear(2000, 2, (-1, 1), &[]);
    story.history.mark(story.at(5000), "repair");
    story.hear(5100, 2, (2, 2), &[2]);
    assert_eq!(story.new_leader_ms(), Some(5000));
}

#[test]
fn without_a_mark_it_runs_from_the_leaders_last_answer() {
    let mut story = Story::new();
    story.hear(1000, 1, (1, 0), &[1, 2]);
    story.hear(4000, 2, (2, 1), &[2]);
    assert_eq!(story.new_leader_ms(), Some(3000));
}

#[test]
fn a_leader_that_is_cut_off_is_timed_from_the_mark_and_no_longer_believed() {
    let mut story = Story::new();
    story.history.mark(story.at(1000), "isolate");
    story.hear(3900, 1, (1, 0), &[1, 2]);
    story.hear(4000, 2, (2, 1), &[2]);
    story.hear(4100, 1, (1, 0), &[1, 2]);
    assert_eq!((story.new_leader_ms(), story.view.reading(story.at(4100)).isr_size), (Some(3000), Some(1)));
}

#[test]
fn a_handover_is_no_failure() {
    let mut story = Story::new();
    story.hear(100, 2, (2, 1), &[1, 2]);
    assert_eq!(story.new_leader_ms(), None);
}

#[test]
fn a_leader_that_is_silent_counts_as_none_whatever_the_metadata_says() {
    let mut story = Story::new();
    assert_eq!(story.view.reading(story.at(100)).leaderless, Some(0));
    story.hear(2000, 2, (1, 0), &[1, 2]);
    assert_eq!(story.view.reading(story.at(2000)).leaderless, Some(1));
}

#[test]
fn a_day_fits_in_bounded_memory_and_keeps_its_one_bad_moment() {
    let mut story = Story::new();
    for tick in 1..=24 * 3600 * 4 {
        let reading = Reading { isr_size: Some(if tick == 1234 { 1 } else { 3 }), ..Reading::default() };
        story.history.sample(story.at(tick * 250), reading);
    }
    for _ in 0..2000 {
        story.history.mark(story.at(86_400_000), "again");
        story.history.phase(story.at(86_400_000), "again");
    }
    let Timeline { series, phases, marks, .. } = story.history.timeline(story.at(86_400_000), &[]);
    assert!((MAX_POINTS / 2..=MAX_POINTS).contains(&series.len()));
    assert_eq!((phases.len(), marks.len(), phases[0].data.min_isr_size), (MAX_PHASES, MAX_MARKS, Some(1)));
    assert_eq!(series.iter().filter(|point| point.reading.isr_size == Some(1)).count(), 1);
}

#[test]
fn requests_and_records_count_in_the_phase_in_which_they_were_sent() {
    let (mut story, mut ledger) = (Story::new(), crate::ledger::tests::ledger());
    ledger.started = story.started;
    for (entry, (sent, took)) in ledger.entries.iter_mut().zip([(0, 2), (1, 4), (999, 3000), (1000, 1), (1001, 1)]) {
        (entry.sent, entry.took) = (Duration::from_millis(sent), Duration::from_millis(took));
    }
    story.history.phase(story.at(1000), "second");
    story.history.probed(story.at(900), None);
    story.history.probed(story.at(1900), Some(Duration::from_micros(12_345)));
    let phases = story.history.timeline(story.at(5000), &[("orders", &ledger)]).phases;
    let [first, second] = [0, 1].map(|index| &phases[index].data.produce[0]);
    assert_eq!((first.acknowledged, first.p50_ms, first.p99_ms), (3, Some(4.0), Some(3000.0)));
    assert_eq!((second.refused, second.unknown, second.p50_ms), (1, 1, None));
    assert_eq!((phases[0].control.metadata_errors, phases[1].control.metadata_p99_ms), (1, Some(12.3)));
    assert_eq!((phases[0].duration_ms, phases[1].duration_ms), (1000, 4000));
}
