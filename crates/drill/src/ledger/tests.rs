//! The checker, on logs with planted faults.

use super::check::Checker;
use super::*;

/// Records 0 to 2 are acknowledged at their own numbers, 3 is refused, and 4 unknown. All are for partition 0.
pub(crate) fn ledger() -> Ledger {
    let acknowledged = [0, 1, 2].map(|offset| Fate::Acknowledged(Offset(offset)));
    let fates = acknowledged.into_iter().chain([Fate::Refused, Fate::Unknown]);
    let entries = fates.map(|fate| Entry { partition: 0, fate, sent: Duration::ZERO, took: Duration::ZERO }).collect();
    Ledger { entries, ..Ledger::new("t", Stamp { prefix: "run ".into(), record_bytes: 20 }, false) }
}

fn check_values(partition: i32, log: &[Vec<u8>]) -> Findings {
    let ledger = ledger();
    let mut checker = Checker::new(&ledger);
    (0..).zip(log).for_each(|(offset, value)| checker.see(partition, Offset(offset), value));
    checker.finish()
}

fn values(numbers: &[usize]) -> Vec<Vec<u8>> {
    numbers.iter().map(|&number| ledger().stamp.value(number)).collect()
}

fn clean() -> Findings {
    Findings { acknowledged: 3, refused: 1, unknown: 1, ..Findings::default() }
}

#[track_caller]
fn caught(findings: Findings, expected: Findings) {
    assert_eq!(findings, expected);
    assert!(!findings.passed());
}

#[test]
fn a_log_that_keeps_every_promise_passes_with_or_without_the_unknown_record() {
    assert_eq!(check_values(0, &values(&[0, 1, 2])), clean());
    let findings = check_values(0, &[values(&[0, 1, 2, 4]), vec![b"another's".to_vec()]].concat());
    assert_eq!(findings, Findings { unknown_but_present: vec![4], foreign: 1, ..clean() });
    assert!(findings.passed());
}

#[test]
fn a_lost_record_is_caught_even_where_another_has_its_offset() {
    caught(check_values(0, &values(&[0, 1])), Findings { lost: vec![2], ..clean() });
    let overwritten = check_values(0, &values(&[0, 4, 2]));
    assert!(overwritten.to_string().ends_with("1 lost, starting with [1]"));
    caught(overwritten, Findings { lost: vec![1], unknown_but_present: vec![4], ..clean() });
}

#[test]
fn a_duplicate_is_caught_whatever_its_fate() {
    let expected = Findings { duplicated: vec![1, 4], unknown_but_present: vec![4], ..clean() };
    caught(check_values(0, &values(&[0, 1, 2, 1, 4, 4])), expected);
}

#[test]
fn a_reordering_is_caught() {
    caught(check_values(0, &values(&[0, 2, 1])), Findings { reordered: vec![1], misplaced: vec![1, 2], ..clean() });
}

#[test]
fn a_record_at_another_offset_or_in_another_partition_is_caught() {
    let shifted = Findings { misplaced: vec![2], unknown_but_present: vec![4], ..clean() };
    caught(check_values(0, &values(&[0, 1, 4, 2])), shifted);
    caught(check_values(1, &values(&[0, 1, 2])), Findings { misplaced: vec![0, 1, 2], ..clean() });
}

#[test]
fn a_refused_record_that_is_stored_is_caught() {
    caught(check_values(0, &values(&[0, 1, 2, 3])), Findings { refused_but_present: vec![3], ..clean() });
}

#[test]
fn a_changed_byte_and_a_record_that_was_never_sent_are_caught() {
    let mut log = values(&[0, 1, 2, 9]);
    log[1][19] ^= 1;
    caught(check_values(0, &log), Findings { lost: vec![1], garbled: vec![(0, Offset(1)), (0, Offset(3))], ..clean() });
}

#[test]
fn a_load_without_an_acknowledgement_does_not_pass() {
    assert!(!Checker::new(&Ledger { entries: vec![], ..ledger() }).finish().passed());
}

const SAVED: &str = "highwater-ledger 1\nload t 1 all run 20\nsending 5\n0 0 0 at 0\n1 0 0 at 1\n2 0 0 at 2\n\
                     3 0 0 refused\n4 0 0 unknown\n";

#[test]
fn the_file_keeps_its_form() {
    let (ledger, saved) = (ledger(), tempfile::NamedTempFile::new().unwrap());
    let mut file = file::LedgerFile::new(saved.reopen().unwrap(), &ledger, 1);
    file.announce(5).unwrap();
    ledger.entries.iter().enumerate().for_each(|(number, entry)| file.settle(number, entry));
    file.close().unwrap();
    assert_eq!(std::fs::read_to_string(&saved).unwrap(), SAVED);
    let read = Ledger::read(SAVED.as_bytes()).unwrap();
    assert_eq!((read.stamp.value(4), read.entries), (ledger.stamp.value(4), ledger.entries));
}

#[test]
fn a_file_that_is_cut_anywhere_claims_nothing_false() {
    for length in SAVED.find("sending").unwrap()..SAVED.len() {
        let read = Ledger::read(&SAVED.as_bytes()[..length]).unwrap();
        assert!(
            read.entries.iter().zip(ledger().entries).all(|(it, real)| [real.fate, Fate::Unknown].contains(&it.fate))
        );
    }
}

#[test]
fn a_damaged_file_is_an_error_with_its_line() {
    for (from, to, why) in [
        ("ledger 1", "ledger 2", "a later release's"),
        ("t 1", "t 0", "line 2"),
        ("run 20", "run 99999999999", "line 2"),
        ("sending 5", "sending 99999999999", "line 3"),
        ("sending 5", "sending 4", "line 8"),
        ("refused", &"x".repeat(1000), "line 7"),
    ] {
        let error = Ledger::read(SAVED.replace(from, to).as_bytes()).unwrap_err().to_string();
        assert!(error.contains(why), "{error}");
    }
}
