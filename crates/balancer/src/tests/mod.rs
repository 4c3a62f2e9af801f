//! Stories told to the planner, and the clusters that they share.

mod check;
mod files;
mod forced;
pub mod random;
mod stories;

use crate::{BrokerSample, Goal, Options, PartitionSample, Proposal, Snapshot};

const MB: u64 = 1_000_000;
const GB: u64 = 1000 * MB;
const TB: u64 = 1000 * GB;

/// Brokers 1 and up, in the racks that the letters name, with 4 TB each.
fn cluster(racks: &str) -> Snapshot {
    let broker = |(id, rack): (i32, char)| BrokerSample {
        id,
        rack: Some(rack.into()),
        disk_capacity_bytes: 4 * TB,
        ..BrokerSample::default()
    };
    Snapshot { brokers: (1..).zip(racks.chars()).map(broker).collect(), partitions: Vec::new() }
}

impl Snapshot {
    /// Adds the next partition of the topic `t`.
    fn add(&mut self, replicas: &[i32], size_bytes: u64, produce: u64, consume: u64) -> &mut PartitionSample {
        self.partitions.push_mut(PartitionSample {
            topic: "t".into(),
            partition: self.partitions.len() as i32,
            replicas: replicas.to_vec(),
            size_bytes,
            produce_bytes_per_sec: produce,
            consume_bytes_per_sec: consume,
            ..PartitionSample::default()
        })
    }
}

/// Every plan of every story passes the checker.
fn plan(snapshot: &Snapshot, goal: Goal) -> Proposal {
    let proposal = crate::plan(snapshot, &goal, Options::default()).unwrap();
    check::hard_rules(snapshot, &proposal).unwrap();
    proposal
}

fn refusal(snapshot: &Snapshot, goal: Goal) -> String {
    crate::plan(snapshot, &goal, Options::default()).unwrap_err().to_string()
}

#[track_caller]
fn assert_notes(proposal: &Proposal, text: &str) {
    assert!(proposal.notes.iter().any(|note| note.contains(text)), "{:#?}", proposal.notes);
}
