//! The series of the groups that a node coordinates. Only the coordinator has them, so a sum over nodes counts each once.
//!
//! A name that starts with `kafka_` is kafka_exporter's, with its labels. Its totals end in `_sum`, which promtool
//! refuses for a gauge, so those have names of our own.

use highwater_common::Offset;
use prometheus::proto::MetricFamily;

use super::Series;
use super::lags::{Log, Measured};
use crate::groups::Unread;

/// A group's id may have 32,767 bytes, and every one of its series repeats it.
const MAX_ID_BYTES: usize = 1024;
/// For groups, and for the topics of groups, together.
const MAX_SUMMARIES: usize = 20_000;

pub(super) fn families(measured: &Measured, max_partitions: usize) -> Vec<MetricFamily> {
    let mut all = [
        ("kafka_consumergroup_members", "The group's members."),
        ("highwater_group_commits_total", "Requests that stored offsets, since this coordinator took over."),
        ("highwater_group_rebalances_total", "Rebalances that began, since this coordinator took over."),
        ("highwater_group_committed_offsets", "The committed offsets, over the topic's partitions."),
        ("highwater_group_lag_records", "The lag in offsets, over the topic's partitions."),
        ("highwater_group_lag_seconds", "The age of the oldest record of the topic that is not committed."),
        ("kafka_consumergroup_current_offset", "The committed offset."),
        ("kafka_consumergroup_lag", "The high watermark less the committed offset."),
    ]
    .map(|(name, help)| Series::new(name, help));
    let [members, commits, rebalances, offset_sum, lag_sum, lag_seconds, offset, lag] = &mut all;
    let (mut summaries, mut partitions, mut omitted_groups, mut unmeasured) = (0, 0, measured.omitted_groups, 0);
    for group in &measured.groups {
        if group.id.len() > MAX_ID_BYTES || summaries >= MAX_SUMMARIES {
            omitted_groups += 1;
            continue;
        }
        summaries += 1 + group.offsets.len();
        let id = ("consumergroup", group.id.as_str());
        members.add(&[id], group.members as f64);
        commits.add(&[id], group.commits as f64);
        rebalances.add(&[id], group.rebalances as f64);
        for (name, offsets) in &group.offsets {
            // A total with a gap would pass for a lag that has fallen.
            let (topic, mut total, mut oldest) = (("topic", name.as_str()), Some(0.0), Some(0.0));
            for &(index, committed) in offsets {
                let log = measured.log(name, index);
                let behind = log.map(|log| (log.end - committed).max(0) as f64);
                let unread = log.and_then(|log| unread(log, committed));
                total =
                    total.zip(behind).map(|(total, behind)| total + behind - unread.map_or(0, |it| it.skipped) as f64);
                oldest = oldest.zip(unread.and_then(|it| it.age_seconds(measured.at.0))).map(|(a, b)| f64::max(a, b));
                unmeasured += usize::from(log.is_none());
                partitions += 1;
                if partitions <= max_partitions {
                    let labels = [id, topic, ("partition", &index.to_string())];
                    offset.add(&labels, committed.0 as f64);
                    behind.inspect(|behind| lag.add(&labels, *behind));
                }
            }
            offset_sum.add(&[id, topic], offsets.iter().map(|(_, offset)| offset.0 as f64).sum());
            total.inspect(|total| lag_sum.add(&[id, topic], *total));
            oldest.inspect(|oldest| lag_seconds.add(&[id, topic], *oldest));
        }
    }
    let gaps = [
        ("highwater_groups_omitted", "Groups without series: too many, or too long an id.", omitted_groups),
        (
            "highwater_group_partitions_omitted",
            "Offsets beyond metrics.max.partitions.",
            partitions.saturating_sub(max_partitions),
        ),
        ("highwater_group_partitions_unmeasured", "Offsets without a lag, since no leader answered.", unmeasured),
    ];
    let gaps = gaps.map(|(name, help, count)| Series::one(name, help, &[], count as f64));
    all.into_iter().map(MetricFamily::from).chain(gaps).collect()
}

fn unread(log: &Log, committed: Offset) -> Option<Unread> {
    let from = committed.max(log.start);
    if from < log.end { log.unread.get(&from).copied() } else { Some(Unread::default()) }
}

#[cfg(test)]
mod tests {
    use highwater_common::{Timestamp, TopicId};
    use highwater_coordinator::GroupFigures;

    use super::*;

    /// A group at offset 10 of three partitions. Those that are `answered` end at 30, and have lost all below 20.
    fn lines(answered: &[i32], max_partitions: usize) -> Vec<String> {
        let offsets = vec![("t".into(), Vec::from_iter((0..3).map(|index| (index, Offset(10)))))];
        let log = |&index: &i32| {
            let unread =
                [(Offset(20), Unread { first: Some(Timestamp(1000 * i64::from(index))), ..Unread::default() })].into();
            (index, Log { topic: TopicId::random(), start: Offset(20), end: Offset(30), unread })
        };
        let measured = Measured {
            at: Timestamp(9500),
            groups: vec![GroupFigures { id: "g".into(), offsets, ..GroupFigures::default() }],
            omitted_groups: 0,
            logs: [("t".into(), answered.iter().map(log).collect())].into(),
        };
        let text = super::super::series::text(families(&measured, max_partitions));
        let is_wanted = |line: &&str| !line.starts_with('#') && (line.contains("lag") || line.contains("partitions_"));
        text.lines().filter(is_wanted).map(|line| line.replace(r#"consumergroup="g",topic="t""#, "")).collect()
    }

    #[test]
    fn totals_cover_the_partitions_beyond_the_limit() {
        let expected = [
            "highwater_group_lag_records{} 60",
            "highwater_group_lag_seconds{} 9.5",
            "highwater_group_partitions_omitted 2",
            "highwater_group_partitions_unmeasured 0",
            r#"kafka_consumergroup_lag{,partition="0"} 20"#,
        ];
        assert_eq!(lines(&[0, 1, 2], 1), expected);
    }

    #[test]
    fn a_total_with_a_gap_is_left_out() {
        let expected = [
            "highwater_group_partitions_omitted 0",
            "highwater_group_partitions_unmeasured 2",
            r#"kafka_consumergroup_lag{,partition="1"} 20"#,
        ];
        assert_eq!(lines(&[1], 9), expected);
    }
}
