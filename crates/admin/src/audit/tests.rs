use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};
use tempfile::tempdir;

use super::rationed::{OF_A_SOURCE, OF_ALL};
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

fn line(host: u16, outcome: Outcome, detail: impl ToString) -> Audit {
    let (principal, listener, action) = (Some("User:ann".into()), "admin".into(), "DeleteTopics".into());
    let host = [10, 0, (host >> 8) as u8, host as u8].into();
    Audit { principal, host, listener, action, outcome, detail: detail.to_string() }
}

fn read(path: impl AsRef<Path>) -> Vec<Value> {
    fs::read_to_string(path).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

#[test]
fn a_line_is_json_that_no_text_can_break_in_a_file_that_only_its_owner_reads() {
    let (folder, hostile) = (tempdir().unwrap(), "a\"}\n{\"forged\":1}\u{9b}2J\u{2028}\u{202e}\u{200f}\u{61c}");
    let path = folder.path().join("audit.log");
    let log = AuditLog::start(&path, 1 << 20).unwrap();
    log.add(&line(1, Outcome::Done, hostile));
    log.add(&line(1, Outcome::Refused, "é".repeat(9000)));
    assert!(log.flush(PATIENCE));
    let [mut change, refusal] = read(&path).try_into().unwrap();
    assert!(DateTime::parse_from_rfc3339(change["at"].take().as_str().unwrap()).is_ok());
    let expected = json!({
        "version": 1, "at": null, "principal": "User:ann", "host": "10.0.0.1", "listener": "admin",
        "action": "DeleteTopics", "outcome": "done", "detail": hostile,
    });
    assert_eq!((change, refusal["detail"].as_str().unwrap().len()), (expected, MAX_REFUSAL_TEXT_BYTES));
    assert!(fs::read_to_string(&path).unwrap().lines().next().unwrap().is_ascii());
    assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
}

#[test]
fn a_flood_of_refusals_is_counted_and_hides_neither_a_change_nor_another_sources_refusal() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("audit.log");
    let log = AuditLog::start(&path, 1 << 20).unwrap();
    (0..10_000).for_each(|_| log.add(&line(1, Outcome::Refused, "flood")));
    log.add(&line(2, Outcome::Refused, "other"));
    log.add(&line(1, Outcome::Done, "change"));
    assert!(log.flush(PATIENCE));
    let lines = read(&path);
    let with = |detail: &str| lines.iter().filter(|line| line["detail"] == detail).count() as u64;
    let counted: u64 = lines.iter().filter_map(|line| line["count"].as_u64()).sum();
    assert_eq!((with("flood") + counted, with("other"), with("change")), (10_000, 1, 1));
    assert!(with("flood") < 400 && counted == log.left_out());
}

#[test]
fn rations_hold_for_each_source_and_for_all_and_come_back_with_time() {
    let (mut rations, now) = (Rations::default(), Instant::now());
    let mut admitted = |now, host: fn(u16) -> u16| {
        (0..5000).filter(|nth| rations.admit(now, &line(host(*nth), Outcome::Refused, ""))).count() as u32
    };
    assert_eq!(admitted(now, |_| 0), OF_A_SOURCE.0 * OF_A_SOURCE.1);
    assert_eq!(admitted(now + Duration::from_secs(10), |_| 0), OF_A_SOURCE.0 * 10);
    assert_eq!(admitted(now + Duration::from_secs(500), |nth| nth), OF_ALL.0 * OF_ALL.1);
}

#[test]
fn rotation_bounds_the_files_and_only_changes_push_out_a_change() {
    let folder = tempdir().unwrap();
    let files = Files::new(&folder.path().join("audit.log"), 4096);
    let write = |outcome, details: std::ops::Range<u32>| {
        files.append(&mut details.map(|nth| Line::of(&line(1, outcome, nth)).text()).collect()).unwrap()
    };
    let changes = || {
        let all = [".4", ".3", ".2", ".1", ""].map(|suffix| folder.path().join(format!("audit.log{suffix}")));
        assert_eq!(fs::read_dir(&folder).unwrap().count(), 5);
        assert!(all.iter().map(|it| fs::metadata(it).unwrap()).all(|it| it.len() <= 4096));
        assert!(all.iter().all(|it| fs::metadata(it).unwrap().permissions().mode() & 0o777 == 0o600));
        let done =
            all.iter().flat_map(read).filter(|line| line["outcome"] == "done" && line["action"] == "DeleteTopics");
        Vec::from_iter(done.map(|line| line["detail"].as_str().unwrap().parse::<u32>().unwrap()))
    };
    for nth in 0..3 {
        write(Outcome::Done, nth..nth + 1);
        write(Outcome::Refused, 0..150);
        let login = Audit { action: "POST /api/v1/session".into(), ..line(1, Outcome::Done, "logged in") };
        files.append(&mut vec![Line::of(&login).text(); 150]).unwrap();
    }
    assert_eq!(changes(), [0, 1, 2]);
    write(Outcome::Done, 3..300);
    let kept = changes();
    assert!(kept.len() > 90 && kept.iter().copied().eq(300 - kept.len() as u32..300), "{kept:?}");
}

#[test]
fn lines_wait_for_a_disk_that_fails_and_a_torn_line_spoils_no_other() {
    let folder = tempdir().unwrap();
    let path = folder.path().join("missing/audit.log");
    assert_eq!(AuditLog::check(&path).unwrap_err().kind(), io::ErrorKind::NotFound);
    let log = AuditLog::start(&path, 1 << 30).unwrap();
    (0..600).for_each(|_| log.add(&line(1, Outcome::Done, "a".repeat(MAX_CHANGE_TEXT_BYTES))));
    let deadline = Instant::now() + PATIENCE;
    while !log.is_failing() {
        assert!(!log.flush(Duration::from_millis(5)) && Instant::now() < deadline);
    }
    fs::create_dir(folder.path().join("ready")).unwrap();
    fs::write(folder.path().join("ready/audit.log"), "{\"version\":1,\"a").unwrap();
    fs::rename(folder.path().join("ready"), path.parent().unwrap()).unwrap();
    assert!(log.flush(PATIENCE) && !log.is_failing());
    let text = fs::read_to_string(&path).unwrap();
    let lines = Vec::from_iter(text.lines().skip(1).map(|line| serde_json::from_str::<Value>(line).unwrap()));
    assert_eq!(lines.iter().map(|line| line["count"].as_u64().unwrap_or(1)).sum::<u64>(), 600);
    assert!(log.left_out() > 0 && text.len() < MAX_QUEUED_BYTES + (20 << 10));
}
