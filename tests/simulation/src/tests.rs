//! The run that CI makes, and proof that the checkers catch what they are meant to.

use crate::check::Rule;
use crate::plan::Bug;
use crate::reached::Path;
use crate::run::{Options, run_chosen_seeds, run_seed, run_seeds};

/// Fewer seeds than this need not reach every path.
const THOROUGH_SEEDS: u64 = 300;
const SEEDS_TO_CATCH_A_BUG: u64 = 300;

#[test]
fn nothing_acknowledged_is_lost_under_any_faults() {
    let reached = run_chosen_seeds().unwrap_or_else(|failure| panic!("{failure}"));
    println!("{reached}");
    if reached.count(Path::Seed) >= THOROUGH_SEEDS {
        assert_eq!(reached.missed(), [""; 0], "the faults no longer reach these paths");
        let unjudged = reached.count(Path::BeyondThePromise);
        assert!(unjudged * 10 < reached.count(Path::Partition), "{unjudged} partitions were not judged to their ends");
    }
}

#[test]
fn a_seed_replays_message_for_message() {
    let options = Options { traces: true, ..Options::default() };
    let trace = move |seed| run_seed(seed, options).map_or_else(|failure| failure.story, |(_, story)| story);
    for seed in 0..4 {
        let (first, second) = (trace(seed), std::thread::spawn(move || trace(seed)).join().unwrap());
        assert!(first.contains("Produced") && first.contains("Heartbeat"), "the trace lacks the messages");
        assert!(first == second, "seed {seed} runs differently the second time");
    }
}

/// The bug must break the invariant that safety rests on, and with that check waived, go on to do real harm.
fn assert_caught(bug: Bug) {
    use Rule::*;
    assert_breaks(bug, &[], &[ElectableIsComplete]);
    assert_breaks(bug, &[ElectableIsComplete], &[AcknowledgedIsKept, ReadableIsKept, CommitIsKept, ReplicasAgree]);
}

fn assert_breaks(bug: Bug, waived: &'static [Rule], rules: &[Rule]) {
    let options = Options { bug: Some(bug), waived, traces: false };
    let Err(failure) = run_seeds(0..SEEDS_TO_CATCH_A_BUG, options) else { panic!("{bug:?} breaks none of {rules:?}") };
    println!("{bug:?} is caught by seed {}: {:?}", failure.seed, failure.objection);
    assert!(rules.contains(&failure.objection.rule), "{failure}");
    let replayed = run_seed(failure.seed, options).expect_err("a failure replays");
    assert_eq!(replayed.to_string(), failure.to_string());
}

#[test]
fn truncating_to_the_high_watermark_is_caught() {
    assert_caught(Bug::TruncateToHighWatermark);
}

#[test]
fn ignoring_an_admission_in_flight_is_caught() {
    assert_caught(Bug::IgnoreAdmissionInFlight);
}

#[test]
fn electing_a_replica_after_its_unclean_restart_is_caught() {
    assert_caught(Bug::TrustUncleanRestart);
}

#[test]
fn moving_the_high_watermark_below_the_minimum_isr_is_caught() {
    assert_caught(Bug::MoveHighWatermarkBelowMinIsr);
}

#[test]
fn removing_replicas_before_the_new_ones_have_caught_up_is_caught() {
    assert_breaks(Bug::RemoveBeforeAdding, &[], &[Rule::MoveKeepsTheIsr]);
}

#[test]
fn giving_a_new_topic_the_folder_of_its_deleted_namesake_is_caught() {
    assert_breaks(Bug::ReuseFolderByName, &[], &[Rule::DeletedTopicStaysGone]);
}

#[test]
fn hiding_a_failed_folder_from_the_controller_is_caught() {
    assert_breaks(Bug::HideFailedFolder, &[Rule::RestartKeepsTheLog, Rule::Progress], &[Rule::ElectableIsComplete]);
}

#[test]
fn a_move_that_never_ends_is_caught() {
    assert_breaks(Bug::NeverCopy, &[], &[Rule::Progress]);
}

#[test]
fn expiring_records_that_are_not_committed_is_caught() {
    assert_breaks(Bug::ExpireAboveHighWatermark, &[], &[Rule::OffsetsAreOrdered]);
}

#[test]
fn expiring_records_early_is_caught() {
    assert_breaks(Bug::ExpireEarly, &[], &[Rule::OnlyObsoleteIsRemoved]);
}

#[test]
fn compacting_by_records_that_are_not_committed_is_caught() {
    assert_breaks(Bug::CompactAboveHighWatermark, &[], &[Rule::OnlyObsoleteIsRemoved]);
}

#[test]
fn removing_a_tombstone_that_a_replica_has_not_seen_is_caught() {
    assert_breaks(Bug::RemoveTombstonesAlone, &[], &[Rule::DeletedKeyStaysGone]);
}

#[test]
fn keeping_a_compacted_log_from_before_a_move_is_caught() {
    assert_breaks(Bug::KeepOutdatedLog, &[], &[Rule::DeletedKeyStaysGone]);
}

#[test]
fn committing_what_is_not_synced_under_flush_messages_is_caught() {
    assert_caught(Bug::CommitBeforeSync);
}

#[test]
fn a_write_that_is_not_verified_is_caught() {
    assert_breaks(Bug::SkipVerification, &[], &[Rule::Progress, Rule::TransactionIsAtomic]);
}

#[test]
fn reading_past_the_last_stable_offset_is_caught() {
    assert_breaks(Bug::ReadPastStableOffset, &[], &[Rule::OnlyCommittedIsRead]);
}

#[test]
fn forgetting_a_decision_in_a_failover_is_caught() {
    assert_breaks(Bug::ForgetDecisions, &[], &[Rule::Progress]);
}

#[test]
fn a_delayed_marker_that_ends_the_next_transaction_is_caught() {
    assert_breaks(Bug::RepeatMarkers, &[], &[Rule::TransactionIsAtomic]);
}

#[test]
fn a_late_end_tears_a_transaction_of_the_older_protocol() {
    assert_breaks(Bug::DeliverLateEnd, &[], &[Rule::TransactionIsAtomic]);
}
