//! `highwater drill run`: that drills pass, that they can fail, and what they leave behind.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;
use tempfile::tempdir;

const UNCLEAN: &str = r#"
modes = ["split"]
topology = { controllers = 1, brokers = 2 }
topic = { partitions = 1, replication_factor = 2, settings = { min.insync.replicas = 1 } }

[[phase]]
name = "leader alone"
do = ["wait 300ms", "kill follower"]
hold = "300ms"
expect = { isr = 1, writes = "flow" }

[[phase]]
name = "unclean election"
do = ["kill leader", "start follower", "elect-unclean"]
hold = "300ms"
expect = { leader = "moved", writes = "flow" }
"#;

/// The actions that no built-in drill takes.
const OTHER_ACTIONS: &str = r#"
topology = { controllers = 1, brokers = 3 }
topic = { partitions = 1 }

[[phase]]
name = "leader paused"
do = ["wait 300ms", "pause leader"]
expect = { leader = "moved", isr = 2 }

[[phase]]
name = "resumed"
do = ["resume leader"]
hold = "100ms"
expect = { isr = 3, writes = "flow" }

[[phase]]
name = "preferred leader"
do = ["elect-preferred"]
hold = "100ms"
expect = { leader = "moved", writes = "flow" }

[[phase]]
name = "one follower gone and one late"
do = ["disconnect follower", "delay other-follower 20ms"]
hold = "300ms"
expect = { leader = "unchanged", isr = 2, writes = "flow" }
"#;

/// The only copy is damaged, the disk has room, and there is nothing to balance.
const NOTHING_AS_SAID: &str = r#"
modes = ["combined"]
topology.combined_nodes = 1
topic.partitions = 1
settings.log.scrub.bytes.per.second = 4000000000

[[phase]]
name = "the only copy is cut"
do = ["wait 300ms", "corrupt leader 1ms"]
hold = "1ms"
expect = { replay = "blocked", writes = "flow" }

[[phase]]
name = "wrong"
do = ["limit-disk leader 1GiB"]
within = "1s"
[phase.expect]
writes = "disk-full"
damage = "repaired"
replay = "work"
leader_counts = "skewed"
outbound = "skewed"
placement = "moved"
"#;

const ONE_NODE: &str = "modes = ['combined']\ntopology.combined_nodes = 1\n[[phase]]\nname = 'only'\n";

/// `highwater drill` with the words of `line`, in `folder`.
fn command(folder: &Path, line: &str) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.arg("drill").args(line.split_whitespace()).current_dir(folder);
    command
}

/// Gives the reports of a run that has ended with `code`.
fn run(folder: &Path, line: &str, code: i32) -> Vec<Value> {
    let Output { status, stdout, .. } = command(folder, &format!("run --json --out out {line}")).output().unwrap();
    let reports: Vec<Value> = serde_json::from_slice(&stdout).unwrap();
    assert_eq!(status.code(), Some(code), "{:#?}", Vec::from_iter(reports.iter().flat_map(broken)));
    reports
}

fn refusal(folder: &Path, line: &str) -> String {
    let Output { status, stderr, .. } = command(folder, line).output().unwrap();
    assert_eq!(status.code(), Some(2));
    assert!(!folder.join("highwater-drills").exists(), "nothing has run");
    String::from_utf8(stderr).unwrap()
}

/// The expectations and final checks that did not hold.
fn broken(report: &Value) -> Vec<&Value> {
    let expected = report["phases"].as_array().unwrap().iter().map(|phase| &phase["expectations"]);
    let checks = expected.chain([&report["checks"]]).flat_map(|checks| checks.as_array().unwrap());
    checks.filter(|check| check["held"] == false).collect()
}

fn left_in(folder: &Path) -> Vec<String> {
    let names =
        fs::read_dir(folder.join("out")).unwrap().map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let mut names = Vec::from_iter(names);
    names.sort();
    names
}

#[test]
fn drills_that_pass_leave_only_their_reports() {
    let folder = tempdir().unwrap();
    let reports = run(folder.path(), "data-leader commit-order --mode combined --seed 7", 0);
    assert_eq!(Vec::from_iter(reports.iter().map(|it| it["drill"].clone())), ["data-leader", "commit-order"]);
    for report in &reports {
        assert_eq!((&report["verdict"], &report["records"]["lost"]), (&"pass".into(), &0.into()));
        assert!(report["records"]["acknowledged"].as_u64() > Some(0));
    }
    assert_eq!(left_in(folder.path()), ["junit.xml", "report.html", "report.json"]);
}

#[test]
fn the_loss_of_acks_1_at_an_isolated_leader_is_counted_apart() {
    let records = &run(tempdir().unwrap().path(), "isolated-leader", 0)[0]["records"];
    assert!(records["lost"] == 0 && records["lost_as_allowed"].as_u64() > Some(0), "{records}");
}

#[test]
fn a_teams_own_drill_can_pause_elect_disconnect_and_delay() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("ours.toml"), OTHER_ACTIONS).unwrap();
    assert_eq!(run(folder.path(), "ours.toml", 0)[0]["phases"][3]["data"]["min_isr_size"], 2);
}

#[test]
fn an_unclean_election_fails_with_the_lost_offsets_named_and_the_data_kept() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("unclean.toml"), UNCLEAN).unwrap();
    let report = &run(folder.path(), "unclean.toml", 1)[0];
    assert_eq!(report["verdict"], "fail");
    let ranges = report["loads"][0]["lost_offsets"].as_array().unwrap();
    let named: u64 = ranges.iter().map(|it| it["last"].as_u64().unwrap() - it["first"].as_u64().unwrap() + 1).sum();
    assert!(named > 0 && report["records"]["lost"] == named, "{ranges:?} {:#?}", broken(report));

    let kept = folder.path().join(report["kept"].as_str().unwrap());
    assert!(fs::read_to_string(kept.join("controller-1.log")).unwrap().contains("unclean"));
    assert!(kept.join("broker-2/drill-0").is_dir());
}

#[test]
fn what_does_not_happen_as_expected_fails_the_drill_and_a_teams_settings_apply() {
    let folder = tempdir().unwrap();
    let wrong = "within = '1s'\n[phase.expect]\nwrites = 'stall'\nreads = 'blocked'\ncommits = 'blocked'\n\
                 topic_changes = 'blocked'\nleader = 'moved'\nactive_controller = 'none'\nisr = 2\n\
                 high_watermark = 'stalled'\ncontrol_plane = 'down'\ndata_plane = 'degraded'";
    // Until the first records and the group's coordinator are there, some of it would be true.
    let first = "hold = '1ms'\nexpect = { writes = 'flow', commits = 'work' }\n[[phase]]\nname = 'wrong'\n";
    fs::write(folder.path().join("wrong.toml"), format!("{ONE_NODE}{first}{wrong}")).unwrap();
    fs::write(folder.path().join("team.properties"), "node.id=9\nmetadata.log.dir=theirs\nnum.partitions=7").unwrap();
    let report = &run(folder.path(), "wrong.toml --mode combined --config team.properties", 1)[0];
    // On a busy machine, a pause can pass for the onset of an outage.
    assert!(broken(report).len() >= 6 && report["records"]["lost"] == 0, "{:#?}", broken(report));

    let settings = folder.path().join(report["kept"].as_str().unwrap()).join("node-1.properties");
    let settings = fs::read_to_string(settings).unwrap();
    assert!(settings.contains("num.partitions=7") && !settings.contains("theirs"), "{settings}");
}

#[test]
fn a_secured_cluster_passes_with_a_teams_settings_and_without_its_keys() {
    let folder = tempdir().unwrap();
    let team = "listener.name.inside.ssl.keystore.location=/theirs.jks\nlistener.name.inside.connections.max.reauth.ms=9\n\
                security.inter.broker.protocol=SSL\nsuper.users=User:theirs\naudit.log.file=theirs.log\nnum.partitions=7";
    fs::write(folder.path().join("team.properties"), team).unwrap();
    let reports = run(folder.path(), "data-leader controller-majority --secure --config team.properties", 0);
    for report in [&reports[0], &reports[1]] {
        assert!(report["secure"] == true && report["records"]["acknowledged"].as_u64() > Some(0), "{report}");
    }
    assert!(!folder.path().join("theirs.log").exists());
}

#[test]
fn writes_resume_by_themselves_when_a_full_disk_has_room_again() {
    let records = &run(tempdir().unwrap().path(), "disk-full --mode combined", 0)[0]["records"];
    assert!(records["lost"] == 0 && records["acknowledged"].as_u64() > Some(0), "{records}");
}

#[test]
fn every_expectation_about_disks_and_balance_can_fail() {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("wrong.toml"), NOTHING_AS_SAID).unwrap();
    let report = &run(folder.path(), "wrong.toml --mode combined", 1)[0];
    let held = report["phases"][1]["expectations"].as_array().unwrap().iter().map(|check| &check["held"]);
    assert_eq!(Vec::from_iter(held), [false; 6], "{:#?}", broken(report));
}

#[test]
fn a_mistake_stops_the_run_before_any_drill_starts() {
    let (folder, mistake) = (tempdir().unwrap(), format!("{ONE_NODE}do = ['kill 2']"));
    let folder = folder.path();
    fs::write(folder.join("mine.toml"), mistake).unwrap();
    fs::write(folder.join("team.properties"), "\nnum.partitions=three").unwrap();
    assert!(refusal(folder, "run data-leader mine.toml").contains("mine.toml:5: "));
    assert!(refusal(folder, "run data-leader --config team.properties").contains("team.properties:2: "));
    assert!(refusal(folder, "run data-laeder").contains("data-leader"));
    assert!(refusal(folder, "run majority-then-leader --mode combined").contains("only with --mode split"));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ctrl_c_leaves_no_process_and_no_data_behind() {
    use highwater_drill::launcher::{Child, Signal};

    use crate::scene::until;

    let folder = tempdir().unwrap();
    let (folder, said) = (folder.path().canonicalize().unwrap(), folder.path().join("said"));
    fs::write(folder.join("long.toml"), "[[phase]]\nname = 'long'\ndo = ['pause leader', 'wait 5m']").unwrap();
    let mut command = command(&folder, "run long.toml --mode combined --out out");
    command.stderr(fs::File::create(&said).unwrap());
    let drill = std::cell::RefCell::new(Child::spawn(command).unwrap());
    let nodes = || {
        let lines =
            fs::read_dir("/proc").unwrap().filter_map(|it| fs::read_to_string(it.ok()?.path().join("cmdline")).ok());
        lines.filter(|line| line.contains(folder.to_str().unwrap())).count()
    };
    until("a node is paused", async || fs::read_to_string(&said).unwrap().find("pause leader").ok_or(())).await;
    assert_eq!(nodes(), 3);

    drill.borrow_mut().signal(Signal::INT);
    let status = until("the drill ends", async || drill.borrow_mut().status().ok_or(())).await;
    assert_eq!((status.code(), nodes()), (Some(1), 0));
    assert_eq!(left_in(&folder), ["junit.xml", "report.html", "report.json"]);
}
