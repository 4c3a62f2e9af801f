//! False histories, for the rules that no planted bug is sure to break first.

use highwater_common::{LeaderEpoch, ProducerId, Timestamp};

use super::*;

fn record(offset: i64, value: u64) -> Stored {
    Stored {
        offset: Offset(offset),
        epoch: LeaderEpoch(0),
        producer: Some(ProducerId(1)),
        value: Some(value),
        key: None,
        timestamp: Timestamp(0),
        kind: Kind::Plain,
        is_sequenced: true,
    }
}

fn show(ledger: &mut Ledger, broker: i32, record: Stored) -> Result<(), Rule> {
    ledger.below_high_watermark(Duration::ZERO, NodeId(broker), None, 2, &record).map_err(|objection| objection.rule)
}

#[test]
fn a_repeated_record_is_objected_to() {
    let mut ledger = Ledger::default();
    assert_eq!(show(&mut ledger, 0, record(0, 7)), Ok(()));
    assert_eq!(show(&mut ledger, 0, record(1, 7)), Err(Rule::OnceAndInOrder));
}

#[test]
fn a_replica_with_another_record_is_objected_to() {
    let mut ledger = Ledger::default();
    assert_eq!(show(&mut ledger, 0, record(0, 7)), Ok(()));
    assert_eq!(show(&mut ledger, 1, record(0, 7)), Ok(()));
    assert_eq!(show(&mut ledger, 2, record(0, 8)), Err(Rule::ReplicasAgree));
}

#[test]
fn an_acknowledgement_of_what_is_not_committed_is_objected_to() {
    let mut ledger = Ledger::default();
    show(&mut ledger, 0, record(0, 7)).unwrap();
    let passes = |offset, value| ledger.check_value(Rule::AcknowledgedIsKept, Offset(offset), Some(value)).is_ok();
    assert_eq!([passes(0, 7), passes(0, 8), passes(1, 8)], [true, false, false]);
}

#[test]
fn a_second_leader_of_an_epoch_is_objected_to_even_on_the_same_broker() {
    let mut ledger = Ledger::default();
    let mut passes =
        |broker, epoch| ledger.check_leader(LeaderEpoch(3), NodeId(broker), Some(BrokerEpoch(epoch))).is_ok();
    assert_eq!([passes(0, 1), passes(0, 1), passes(1, 2), passes(0, 3)], [true, true, false, false]);
}
