//! Offsets that are committed in transactions.

use highwater_common::ProducerId;
use highwater_wire::batch::{BatchBuilder, Codec, Marker, batches};

use super::*;
use crate::{Producer, Replay};

#[derive(Clone, Copy)]
enum Step {
    Plain(i64),
    Pending(i64, i64),
    End(i64, bool),
}

/// The offset after the steps, and whether it is stable. A shard that loads their batches must say the same.
fn after(steps: &[Step]) -> (i64, bool) {
    let mut driver = Driver::new();
    let mut loader = Loader::new(driver.config.clone(), 0);
    for &step in steps {
        let mut builder = BatchBuilder::new(Codec::None);
        match step {
            Step::Plain(offset) => drop(driver.succeeds(commit("", -1, offset))),
            Step::Pending(id, offset) => {
                let producer = Producer { id: ProducerId(id), epoch: 0 };
                driver.succeeds(Request::TxnOffsetCommit(producer, commit_request("", -1, "t", offset)));
                builder = builder.producer(producer.id, 0, -1).transactional();
            }
            Step::End(id, commits) => {
                driver.shard.end_transaction(ProducerId(id), commits);
                driver.last_write += 1;
            }
        }
        driver.log.drain(..).for_each(|(key, value)| builder.push(driver.now.wall, Some(&key), value.as_deref(), &[]));
        let batch = match step {
            Step::End(id, commits) => {
                Marker { producer_id: ProducerId(id), producer_epoch: 0, commits, coordinator_epoch: 0 }
                    .batch(driver.now.wall)
            }
            _ => builder.into_valid(),
        };
        batches(&batch.parts().concat()).for_each(|batch| loader.replay_batch(&batch.unwrap()).unwrap());
    }
    let look = |driver: &mut Driver| {
        let stable = variant!(OffsetFetch, driver.succeeds(Request::StableOffsetFetch(fetch("t"))));
        (driver.committed("t"), stable.topics[0].partitions[0].error_code != UnstableOffsetCommit.code())
    };
    let live = look(&mut driver);
    driver.shard = loader.finish(driver.now, &driver.image);
    assert_eq!(look(&mut driver), live);
    live
}

#[test]
fn an_offset_counts_only_once_its_transaction_commits() {
    use Step::*;
    assert_eq!(after(&[Plain(1), Pending(7, 2)]), (1, false));
    assert_eq!(after(&[Plain(1), Pending(7, 2), End(7, false)]), (1, true));
    assert_eq!(after(&[Plain(1), Pending(7, 2), End(8, true)]), (1, false));
    assert_eq!(after(&[Pending(7, 2), Pending(7, 3), End(7, true)]), (3, true));
}

#[test]
fn the_later_record_wins_whichever_is_decided_first_as_in_compaction() {
    use Step::*;
    assert_eq!(after(&[Pending(7, 2), Plain(1), End(7, true)]), (1, true));
    assert_eq!(after(&[Pending(7, 2), Pending(8, 3), End(8, true), End(7, true)]), (3, true));
    assert_eq!(after(&[Pending(7, 2), Pending(8, 3), End(8, false), End(7, true)]), (2, true));
}
