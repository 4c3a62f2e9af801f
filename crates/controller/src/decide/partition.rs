//! The one place that computes a partition's next state: leader, ISR, ELR, last known replicas, minimum and epochs.
//!
//! The rule behind all of it: the high watermark stands still while the ISR is below its minimum. So whoever leaves
//! the ISR then still holds every committed record, unless it also stopped uncleanly.

use std::collections::BTreeMap;

use highwater_common::metadata::{Image, Nodes, Partition, Reassignment};
use highwater_common::{LeaderEpoch, NodeId, PartitionEpoch, PartitionId};

use super::settings::MIN_ISR;

/// What happened to a partition.
pub(super) enum Event {
    /// Something outside it changed: a broker was fenced or unfenced, or a setting of the minimum moved.
    Review,
    /// This replica's broker has registered again. Unless it stopped cleanly, the log may have lost its tail.
    Restarted { replica: NodeId, clean: bool },
    /// This replica's folder has failed, so nobody knows how much of its log will be there again.
    FolderFailed(NodeId),
    /// This replica's broker has been unregistered. If it returns, its stop cannot be told from an unclean one.
    Forgotten(NodeId),
    /// The leader asks for this ISR.
    Proposed(Nodes),
    /// `winner` reported the best log, and `equals` the very same one. Those `astray` have parted from the committed log.
    BestLog { winner: NodeId, equals: Nodes, astray: Nodes },
    /// The replicas are to become these, in this order, whatever a move that is running had in mind.
    Moved { to: Nodes, bytes_per_second: Option<u64>, elects_first: bool },
    /// The first replica, which is in the ISR, takes over.
    Preferred,
    /// This replica leads although it may lack committed records. What the others hold beyond it no longer counts.
    Unclean(NodeId),
    /// This broker, which the recovered metadata does not list as a replica, holds a log of the partition.
    FoundOn(NodeId),
}

/// The first state of a partition. At least one of `replicas` is unfenced.
pub(super) fn first_state(image: &Image, settings: &BTreeMap<String, String>, replicas: Nodes) -> Partition {
    let isr: Nodes = replicas.iter().copied().filter(|replica| image.is_unfenced(*replica)).collect();
    Partition {
        leader: Some(isr[0]),
        leader_epoch: LeaderEpoch(0),
        partition_epoch: PartitionEpoch(0),
        isr,
        elr: Nodes::new(),
        last_known: Nodes::new(),
        min_isr: min_isr(image, settings, replicas.len()),
        reassignment: None,
        recovering: false,
        offline: Default::default(),
        replicas,
    }
}

/// The state after `event`, or `None` if there is nothing to record.
pub(super) fn next_state(image: &Image, id: PartitionId, event: Event) -> Option<Partition> {
    let topic = image.topic(id.topic).expect("a changed partition's topic exists");
    let current = &topic.partitions[id.index as usize];
    let mut next = current.clone();
    // A leader voids an earlier proposal, whose fate it does not know, by having another one recorded.
    let always_record = matches!(event, Event::Proposed(_));

    match event {
        Event::Review => {}
        Event::Restarted { replica, clean } => {
            remove(&mut next.offline, replica);
            if !clean {
                distrust(&mut next, replica);
            }
        }
        Event::FolderFailed(replica) => {
            next.offline.push(replica);
            distrust(&mut next, replica);
        }
        Event::Forgotten(replica) => distrust(&mut next, replica),
        Event::Proposed(isr) => {
            next.elr.extend(current.isr.iter().copied().filter(|member| !isr.contains(member)));
            next.isr = isr;
        }
        // The other last known replicas stay listed. Should the winner lose its tail before the ISR has regrown, they
        // may again hold what it lost.
        Event::BestLog { winner, equals, astray } => {
            next.last_known.retain(|replica| !astray.contains(replica));
            next.isr.push(winner);
            next.elr = equals;
        }
        Event::Moved { to, bytes_per_second, elects_first } => {
            let original = next.reassignment.take().map_or_else(|| current.replicas.clone(), |it| it.original);
            let (adding, removing) = (without(&to, &original), without(&current.replicas, &to));
            next.replicas = to.iter().chain(&removing).copied().collect();
            next.reassignment =
                Some(Box::new(Reassignment { adding, removing, original, bytes_per_second, elects_first }));
        }
        Event::Preferred => next.leader = Some(next.replicas[0]),
        Event::Unclean(winner) => {
            (next.isr, next.elr, next.last_known) = (Nodes::from_slice(&[winner]), Nodes::new(), Nodes::new())
        }
        Event::FoundOn(holder) => {
            next.replicas.push(holder);
            next.last_known.push(holder);
            if let Some(reassignment) = &mut next.reassignment {
                reassignment.original.push(holder);
            }
        }
    }

    next.elr.extend(next.isr.iter().copied().filter(|member| !image.is_unfenced(*member)));
    next.isr.retain(|member| image.is_unfenced(*member));
    elect(image, &mut next);
    next.recovering &= next.leader.is_none();

    let min_isr_of = |replicas| min_isr(image, &topic.settings, replicas);
    if next.reassignment.is_some() {
        advance_reassignment(&mut next, min_isr_of);
        elect(image, &mut next);
    }
    next.min_isr = min_isr_of(next.reassignment.as_ref().map_or(next.replicas.len(), |it| it.original.len()));
    // The ELR was kept under the old minimum. Without a leader nothing commits under either, so there it stays.
    if next.min_isr != current.min_isr && next.leader.is_some() {
        next.last_known.append(&mut next.elr);
    }
    tidy(&mut next);

    if next == *current && !always_record {
        return None;
    }
    next.partition_epoch.0 += 1;
    // A new epoch makes the leader forget how far a removed replica had come, which may be added again with no log.
    let has_removed = current.replicas.iter().any(|replica| !next.replicas.contains(replica));
    next.leader_epoch.0 += i32::from(next.leader != current.leader || has_removed);
    assert!(next.isr.len() + next.elr.len() + next.last_known.len() > 0, "some replica answers for the committed log");
    Some(next)
}

/// During a move, `replicas` counts the original ones.
fn min_isr(image: &Image, settings: &BTreeMap<String, String>, replicas: usize) -> u16 {
    let own = settings.get(MIN_ISR).and_then(|text| text.parse::<usize>().ok());
    let wanted = own.or(image.default_min_isr().map(usize::from)).unwrap_or(if replicas >= 3 { 2 } else { 1 });
    u16::try_from(wanted.clamp(1, replicas)).unwrap_or(u16::MAX)
}

fn distrust(next: &mut Partition, replica: NodeId) {
    if remove(&mut next.isr, replica) | remove(&mut next.elr, replica) {
        next.last_known.push(replica);
    }
}

/// Ends a move once all that it adds are in sync, and those that it removes can be spared.
///
/// A dead replica that stays does not hold it up, unless the replica count falls: then nothing takes its place.
fn advance_reassignment(next: &mut Partition, min_isr_of: impl Fn(usize) -> u16) {
    let target = next.target();
    let Some(mut reassignment) = next.reassignment.take() else { return };
    let Reassignment { adding, removing, original, elects_first, .. } = &mut *reassignment;

    let needed = if target.len() < original.len() { &target } else { &*adding };
    let is_ready = needed.iter().all(|replica| next.isr.contains(replica));
    if is_ready && can_spare(next, removing, min_isr_of(target.len()).into()) {
        next.isr.retain(|member| target.contains(member));
        if *elects_first && next.isr.contains(&target[0]) {
            next.leader = Some(target[0]);
        }
        next.replicas = target;
        return;
    }
    // What an earlier move began to copy, and nothing depends on, need not wait for this one to end.
    removing.retain(|replica| original.contains(replica) || answers_for_log(next, *replica));
    next.replicas.retain(|replica| target.contains(replica) || removing.contains(replica));
    next.reassignment = Some(reassignment);
}

/// Whether the committed log is as safe without `leavers`, and as writable, as a minimum of `min_isr` promises.
fn can_spare(next: &Partition, leavers: &[NodeId], min_isr: usize) -> bool {
    let in_sync = without(&next.isr, leavers).len();
    let eligible = without(&without(&next.elr, &next.isr), leavers).len();
    // The ELR holds the committed log too, so it can stand in for leavers that are out of the ISR themselves.
    let keeps_isr = next.leader.is_some() && in_sync == next.isr.len();
    in_sync >= min_isr
        || (keeps_isr && in_sync + eligible >= min_isr)
        || !leavers.iter().any(|leaver| answers_for_log(next, *leaver))
}

/// Whether `replica` is in one of the lists that [`tidy`] keeps.
fn answers_for_log(next: &Partition, replica: NodeId) -> bool {
    let is_remembered = next.elr.contains(&replica) || next.last_known.contains(&replica);
    next.isr.contains(&replica) || (is_remembered && next.is_under_min_isr())
}

fn without(nodes: &[NodeId], others: &[NodeId]) -> Nodes {
    nodes.iter().copied().filter(|node| !others.contains(node)).collect()
}

/// Keeps a leader that is still in the ISR. Otherwise elects from the ISR, then from the ELR, in replica order.
fn elect(image: &Image, next: &mut Partition) {
    if next.leader.is_some_and(|leader| next.isr.contains(&leader)) {
        return;
    }
    let replicas = || next.replicas.iter().copied();
    if next.isr.is_empty() {
        next.isr.extend(replicas().find(|replica| next.elr.contains(replica) && image.is_unfenced(*replica)));
    }
    next.leader = replicas().find(|replica| next.isr.contains(replica));
}

/// Leaves each replica in the best list that has it, in replica order.
fn tidy(next: &mut Partition) {
    let [mut isr, mut elr, mut last_known] = <[Nodes; 3]>::default();
    for replica in &next.replicas {
        if next.isr.contains(replica) {
            isr.push(*replica);
        } else if next.is_under_min_isr() && next.elr.contains(replica) {
            elr.push(*replica);
        } else if next.is_under_min_isr() && next.last_known.contains(replica) {
            last_known.push(*replica);
        }
    }
    (next.isr, next.elr, next.last_known) = (isr, elr, last_known);
    next.offline = next.replicas.iter().copied().filter(|replica| next.offline.contains(replica)).collect();
}

fn remove(nodes: &mut Nodes, node: NodeId) -> bool {
    nodes.iter().position(|member| *member == node).map(|at| nodes.remove(at)).is_some()
}
