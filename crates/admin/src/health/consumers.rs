//! Judges the consumers, by their groups' standings.

use std::cmp::Reverse;

use super::catalog::{self, CONSUMER_FALLING_BEHIND, CONSUMER_HELD_UP, CONSUMER_OFFSET_EXPIRED, CONSUMER_STUCK, Kind};
use crate::report::{Consumers, Progress, Standing, Trouble, Verdict};
use crate::words::some;

/// A group without members is no trouble in itself: it may be a batch job's, or retired.
fn ailment(group: &Standing) -> Option<Kind> {
    match group.status {
        Progress::Stuck | Progress::NotCommitting => Some(CONSUMER_STUCK),
        Progress::HeldUp => Some(CONSUMER_HELD_UP),
        Progress::Slow => Some(CONSUMER_FALLING_BEHIND),
        _ => (group.expired > 0).then_some(CONSUMER_OFFSET_EXPIRED),
    }
}

pub(super) fn judge(mut groups: Vec<Standing>, is_whole: bool) -> (Consumers, Vec<Trouble>) {
    groups.sort_by_key(|group| Reverse(group.lag));
    let kinds = [
        (CONSUMER_STUCK, "records wait, and the commits stand still"),
        (CONSUMER_HELD_UP, "records wait behind an open transaction"),
        (CONSUMER_FALLING_BEHIND, "the commits move no faster than records arrive"),
        (CONSUMER_OFFSET_EXPIRED, "records were deleted before they were read"),
    ];
    let troubles = Vec::from_iter(kinds.into_iter().filter_map(|(kind, what)| {
        let ailing = Vec::from_iter(groups.iter().filter(|group| ailment(group) == Some(kind)));
        let names = some(ailing.iter().map(|group| short(&group.group_id)), ailing.len());
        let evidence = ailing.iter().map(|group| catalog::group(&group.group_id));
        (!ailing.is_empty()).then(|| kind.many(format!("{what}: group {names}"), ailing.len(), evidence))
    }));
    let troubled = troubles.iter().map(|trouble| trouble.count).sum();
    let verdict = match troubled {
        0 if is_whole => Verdict::Healthy,
        0 => Verdict::Unknown,
        _ => Verdict::Degraded,
    };
    let lag = groups.iter().filter_map(|group| group.lag).fold(0, i64::saturating_add);
    (Consumers { verdict, groups: groups.len(), troubled, lag }, troubles)
}

/// An id may have 32,767 bytes.
fn short(id: &str) -> String {
    match id.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &id[..end]),
        None => format!("{id:?}"),
    }
}
