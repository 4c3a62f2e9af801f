//! The one place that computes a partition's next state: leader, ISR, ELR, last known replicas, minimum and epochs.
//!
//! The rule behind all of it: the high watermark stands still while the ISR is below its minimum. So whoever leaves
//! the ISR then still holds every committed record, unless it also stopped uncleanly.

use std::collections::BTreeMap;

use highwater_common::metadata::{Image, Nodes, Partition, Reassignment};
use highwater_common::{LeaderEpoch, NodeId, PartitionEpoch, PartitionId};

/// What happened to a partition.
pub(super) enum Event {
    /// Something outside it changed: a broker was fenced or unfenced, or the default minimum moved.
    Review,
    /// This replica may have lost the tail of its log.
    StoppedUncleanly(NodeId),
    /// The leader asks for this ISR.
    Proposed(Nodes),
    /// `winner` reported the best log, and `equals` the very same one.
    BestLog { winner: NodeId, equals: Nodes },
    /// The replicas become these, in this order. They include all the present ones.
    Grown(Nodes),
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
        Event::StoppedUncleanly(replica) => {
            if remove(&mut next.isr, replica) | remove(&mut next.elr, replica) {
                next.last_known.push(replica);
            }
        }
        Event::Proposed(isr) => {
            next.elr.extend(current.isr.iter().copied().filter(|member| !isr.contains(member)));
            next.isr = isr;
        }
        // The other last known replicas stay listed. Should the winner lose its tail before the ISR has regrown, they
        // may again hold what it lost.
        Event::BestLog { winner, equals } => {
            next.isr.push(winner);
            next.elr = equals;
        }
        Event::Grown(replicas) => {
            let empty = || {
                Box::new(Reassignment {
                    adding: Nodes::new(),
                    removing: Nodes::new(),
                    original: current.replicas.clone(),
                    bytes_per_second: None,
                })
            };
            let added = replicas.iter().copied().filter(|replica| !current.replicas.contains(replica));
            next.reassignment.get_or_insert_with(empty).adding.extend(added);
            next.replicas = replicas;
        }
        Event::Preferred => next.leader = Some(next.replicas[0]),
        Event::Unclean(winner) => {
            (next.isr, next.elr, next.last_known) = (Nodes::from_slice(&[winner]), Nodes::new(), Nodes::new())
        }
        Event::FoundOn(holder) => {
            next.replicas.push(holder);
            next.last_known.push(holder);
        }
    }

    next.elr.extend(next.isr.iter().copied().filter(|member| !image.is_unfenced(*member)));
    next.isr.retain(|member| image.is_unfenced(*member));
    complete_reassignment(&mut next);
    elect(image, &mut next);
    next.recovering &= next.leader.is_none();

    let adding = next.reassignment.as_ref().map_or(0, |reassignment| reassignment.adding.len());
    next.min_isr = min_isr(image, &topic.settings, next.replicas.len() - adding);
    // The ELR was kept under the old minimum. Without a leader nothing commits under either, so there it stays.
    if next.min_isr != current.min_isr && next.leader.is_some() {
        next.last_known.append(&mut next.elr);
    }
    tidy(&mut next);

    if next == *current && !always_record {
        return None;
    }
    next.partition_epoch.0 += 1;
    next.leader_epoch.0 += i32::from(next.leader != current.leader);
    assert!(next.isr.len() + next.elr.len() + next.last_known.len() > 0, "some replica answers for the committed log");
    Some(next)
}

/// `replicas` leaves out those being added.
fn min_isr(image: &Image, settings: &BTreeMap<String, String>, replicas: usize) -> u16 {
    let own = settings.get("min.insync.replicas").and_then(|text| text.parse::<usize>().ok());
    let wanted = own.or(image.default_min_isr().map(usize::from)).unwrap_or(if replicas >= 3 { 2 } else { 1 });
    u16::try_from(wanted.clamp(1, replicas)).unwrap_or(u16::MAX)
}

/// Ends a move once all that it adds are in sync. A dead replica that was there before does not hold it up.
fn complete_reassignment(next: &mut Partition) {
    let Partition { reassignment, isr, replicas, leader, .. } = next;
    let done = reassignment.take_if(|reassignment| reassignment.adding.iter().all(|added| isr.contains(added)));
    if done.is_some() && isr.contains(&replicas[0]) {
        *leader = Some(replicas[0]);
    }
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
}

fn remove(nodes: &mut Nodes, node: NodeId) -> bool {
    nodes.iter().position(|member| *member == node).map(|at| nodes.remove(at)).is_some()
}
