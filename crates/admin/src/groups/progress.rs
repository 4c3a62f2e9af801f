//! Judges a group by its numbers: rates, estimates, and a word for each partition. It asks nobody and reads no clock.

use std::collections::BTreeMap;

use crate::report::{Group, GroupPartition, Progress};

/// Rates are over this much time.
pub(super) const WINDOW_MS: i64 = 60_000;
/// How often clients commit by default. For this long after a commit, silence says nothing.
const COMMIT_INTERVAL_MS: i64 = 5_000;
/// A record that has waited for this long is late, and an offset that has not moved for this long stands still.
const PATIENCE_MS: i64 = 3 * COMMIT_INTERVAL_MS;

/// A burst counts as lasting a second.
pub(super) fn per_second(records: f64, span_ms: i64) -> f64 {
    records * 1000.0 / span_ms.max(1000) as f64
}

pub(super) fn judge(group: &mut Group) {
    let now = group.observed_at_ms;
    let last_rebalance = group.rebalances.iter().flatten().last();
    let scene = Scene {
        now,
        settled_at: last_rebalance.map_or(0, |it| it.started_at_ms.saturating_add(it.duration_ms)),
        is_rebalancing: !matches!(group.state.as_str(), "Stable" | "Empty"),
        only_stores_offsets: group.protocol_type.is_empty(),
    };
    for row in &mut group.partitions {
        row.consume_rate = consume_rate(row, now);
        row.status = scene.status(row);
        row.catch_up_seconds = match row.status {
            Progress::CaughtUp => Some(0.0),
            Progress::KeepingUp | Progress::CatchingUp => estimate(row),
            _ => None,
        };
    }
    excuse_busy_members(&mut group.partitions);
    group.total = group.partitions.len();

    let all = || group.partitions.iter();
    let committed = || all().filter(|row| row.current_offset.is_some());
    let any = committed().next().is_some();
    group.lag = committed().try_fold(0i64, |sum, row| Some(sum.saturating_add(row.lag?.max(0)))).filter(|_| any);
    group.lag_seconds = committed().try_fold(0.0, |most, row| Some(row.lag_seconds?.max(most))).filter(|_| any);
    group.consume_rate = committed().filter_map(|row| row.consume_rate).reduce(|sum, rate| sum + rate);
    group.produce_rate = all().map(|row| row.produce_rate).sum::<Option<f64>>().filter(|_| all().len() > 0);
    // Offsets of a topic that the members no longer read say nothing about the members.
    let has_readers = all().any(|row| row.member_id.is_some());
    let read = || all().filter(move |row| row.member_id.is_some() || !has_readers);
    let idle = if group.members.is_empty() { Progress::Gone } else { Progress::Unknown };
    group.status = read().map(|row| row.status).max().unwrap_or(idle);
    group.catch_up_seconds = match group.status {
        Progress::CaughtUp => Some(0.0),
        Progress::CatchingUp => {
            let late = read().filter(|row| row.status == Progress::CatchingUp);
            late.filter_map(|row| row.catch_up_seconds).reduce(f64::max)
        }
        _ => None,
    };
}

/// Clients work through a backlog a partition at a time. While a member moves on one late partition, its others wait
/// their turn, and fare as the member does as a whole.
fn excuse_busy_members(rows: &mut [GroupPartition]) {
    let mut by_member = BTreeMap::<_, Vec<_>>::new();
    for row in rows {
        if let Some(member) = row.member_id.clone() {
            by_member.entry(member).or_default().push(row);
        }
    }
    for rows in by_member.into_values() {
        if !rows.iter().any(|row| matches!(row.status, Progress::Slow | Progress::CatchingUp)) {
            continue;
        }
        let sum = |of: fn(&GroupPartition) -> Option<f64>| rows.iter().filter_map(|row| of(row)).sum::<f64>();
        let gain = sum(|row| row.consume_rate) - sum(|row| row.produce_rate);
        let estimate = (gain > 0.0).then(|| sum(|row| Some(row.readable()?.max(0) as f64)) / gain);
        for row in rows.into_iter().filter(|row| matches!(row.status, Progress::Stuck | Progress::NotCommitting)) {
            row.status = if estimate.is_some() { Progress::CatchingUp } else { Progress::Slow };
            row.catch_up_seconds = estimate;
        }
    }
}

/// Takes the offset to have moved evenly between the two commits, and counts the part within the window.
fn consume_rate(row: &GroupPartition, now: i64) -> Option<f64> {
    let (offset, at, window) = (row.current_offset?, row.committed_at_ms?, now - WINDOW_MS);
    let Some(earlier) = row.earlier_commit.as_ref().filter(|earlier| earlier.at_ms < at && window < at) else {
        return (now.saturating_sub(at) >= PATIENCE_MS).then_some(0.0);
    };
    // After a long pause, such as an outage, the move is the work of the consumer that has just come back.
    let began = earlier.at_ms.max(at - WINDOW_MS);
    let from = began.max(window);
    let share = (at - from) as f64 / (at - began) as f64;
    let moved = offset.saturating_sub(earlier.offset).max(0) as f64;
    Some(per_second(moved * share, at.max(now - COMMIT_INTERVAL_MS) - from))
}

fn estimate(row: &GroupPartition) -> Option<f64> {
    let gain = row.consume_rate? - row.produce_rate?;
    (gain > 0.0).then_some(row.readable()? as f64 / gain)
}

struct Scene {
    now: i64,
    /// When the last rebalance ended. A member that has just got a partition has had no time for it.
    settled_at: i64,
    is_rebalancing: bool,
    /// Its consumers choose their own partitions, so only their commits show that they are there.
    only_stores_offsets: bool,
}

impl Scene {
    fn status(&self, row: &GroupPartition) -> Progress {
        let is_recent = |at: i64| self.now.saturating_sub(at) < PATIENCE_MS;
        let may_be_read = self.only_stores_offsets && row.committed_at_ms.is_none_or(|at| at > self.now - WINDOW_MS);
        if row.member_id.is_none() && !may_be_read {
            return if self.is_rebalancing { Progress::Rebalancing } else { Progress::Gone };
        }
        match (row.current_offset, row.readable(), row.lag_seconds) {
            (None, ..) if row.log_end_offset.is_some() => return Progress::NoCommit,
            (_, None, _) => return Progress::Unknown,
            (_, Some(..=0), _) => return Progress::CaughtUp,
            (.., Some(age)) if age * 1000.0 < PATIENCE_MS as f64 => return Progress::KeepingUp,
            _ if row.held_by.is_some() => return Progress::HeldUp,
            _ => {}
        }
        let Some(committed_at) = row.committed_at_ms else { return Progress::Behind };
        // A client may commit the same offset again and again.
        let repeated = row.earlier_commit.as_ref().filter(|earlier| Some(earlier.offset) == row.current_offset);
        let has_moved = is_recent(repeated.map_or(committed_at, |earlier| earlier.at_ms));
        match (has_moved, row.consume_rate.filter(|rate| *rate > 0.0).and(row.produce_rate)) {
            (true, Some(_)) if estimate(row).is_some() => Progress::CatchingUp,
            (true, Some(_)) => Progress::Slow,
            (true, None) => Progress::Behind,
            (false, _) if is_recent(self.settled_at) => Progress::Behind,
            (false, _) if row.fetched_at_ms.is_some_and(is_recent) => Progress::NotCommitting,
            (false, _) => Progress::Stuck,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::report::{Commit, Rebalance};

    const NOW: i64 = 1_000_000;

    /// 600 records behind, with 10 more each second. Its last commit was `ago` seconds ago, 30 s after another.
    fn behind(moved: i64, ago: i64) -> GroupPartition {
        let at = NOW - ago * 1000;
        GroupPartition {
            member_id: Some("m".into()),
            current_offset: Some(1000),
            log_end_offset: Some(1600),
            lag: Some(600),
            lag_seconds: Some(60.0),
            committed_at_ms: Some(at),
            earlier_commit: Some(Commit { offset: 1000 - moved, at_ms: at - 30_000 }),
            produce_rate: Some(10.0),
            ..GroupPartition::default()
        }
    }

    fn judged(partitions: Vec<GroupPartition>, rebalances: Option<Vec<Rebalance>>) -> Group {
        let (state, protocol_type) = ("Stable".into(), "consumer".into());
        let mut group = Group { state, protocol_type, observed_at_ms: NOW, partitions, rebalances, ..Group::default() };
        judge(&mut group);
        group
    }

    #[test]
    fn the_rate_of_a_consumer_that_has_stopped_committing_falls_to_zero() {
        let rates = [0, 5, 35, 50, 60, 900].map(|ago| consume_rate(&behind(900, ago), NOW).unwrap().round());
        assert_eq!(rates, [30.0, 30.0, 14.0, 5.0, 0.0, 0.0]);
    }

    #[test]
    fn a_pause_before_the_window_does_not_thin_out_the_rate() {
        let row = GroupPartition { earlier_commit: Some(Commit { offset: 400, at_ms: 0 }), ..behind(0, 0) };
        assert_eq!(consume_rate(&row, NOW), Some(10.0));
    }

    #[test]
    fn each_way_of_being_behind_has_its_word() {
        for (row, status, estimate) in [
            (behind(900, 1), Progress::CatchingUp, Some(30.0)),
            (behind(150, 1), Progress::Slow, None),
            (behind(900, 20), Progress::Stuck, None),
            (behind(0, 1), Progress::Stuck, None),
            (GroupPartition { fetched_at_ms: Some(NOW), ..behind(0, 1) }, Progress::NotCommitting, None),
            (GroupPartition { member_id: None, ..behind(900, 1) }, Progress::Gone, None),
            (GroupPartition { held_by: Some(Default::default()), ..behind(0, 900) }, Progress::HeldUp, None),
            (GroupPartition { committed_at_ms: None, ..behind(0, 0) }, Progress::Behind, None),
            (GroupPartition { lag_seconds: Some(2.0), ..behind(0, 900) }, Progress::KeepingUp, None),
            (GroupPartition { expired: Some(600), ..behind(0, 900) }, Progress::CaughtUp, Some(0.0)),
            (GroupPartition { expired: Some(400), ..behind(900, 1) }, Progress::CatchingUp, Some(10.0)),
            (GroupPartition { lag: Some(0), ..behind(0, 900) }, Progress::CaughtUp, Some(0.0)),
        ] {
            let group = judged(vec![row], None);
            assert_eq!((group.status, group.catch_up_seconds), (status, estimate));
        }
    }

    #[test]
    fn a_member_that_has_just_joined_is_not_stuck() {
        let joined = Rebalance { started_at_ms: NOW - 1000, finished: true, ..Rebalance::default() };
        assert_eq!(judged(vec![behind(0, 900)], Some(vec![joined])).status, Progress::Behind);
    }

    #[test]
    fn a_partition_that_waits_for_a_busy_member_is_not_stuck_but_one_that_an_idle_member_neglects_is() {
        for (other, status, estimate) in [
            (behind(150, 1), Progress::Slow, None),
            (behind(900, 1), Progress::CatchingUp, Some(120.0)),
            (GroupPartition { lag: Some(0), ..behind(900, 1) }, Progress::Stuck, None),
        ] {
            let group = judged(vec![other, behind(0, 30)], None);
            assert_eq!((group.status, group.catch_up_seconds), (status, estimate));
        }
    }

    #[test]
    fn a_group_is_as_its_worst_partition_and_has_no_total_with_a_gap() {
        let stuck = GroupPartition { member_id: Some("other".into()), ..behind(0, 30) };
        let unknown = GroupPartition { lag: None, ..behind(900, 1) };
        let group = judged(vec![behind(9000, 1), stuck, unknown], None);
        assert_eq!((group.status, group.catch_up_seconds, group.lag), (Progress::Stuck, None, None));
    }
}
