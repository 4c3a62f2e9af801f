//! `drill watch` and `drill verify`, against a cluster that they did not start.

use std::fs::{self, File};
use std::io::{self, PipeWriter, Write};
use std::path::Path;
use std::process::Command;

use highwater_drill::launcher::{Child, Shape, Signal};
use highwater_drill::ledger::{Fate, Ledger};
use highwater_drill::report::Report;
use tempfile::tempdir;

use crate::scene::{COMBINED, Scene, deadline, until};

fn start(scene: &Scene, folder: &Path, line: &str) -> (Child, PipeWriter) {
    let (stdin, typed) = io::pipe().unwrap();
    let servers = Vec::from_iter(scene.bootstrap().iter().map(ToString::to_string)).join(",");
    let mut command = Command::new(env!("CARGO_BIN_EXE_highwater"));
    command.args(line.split(' ')).args(["--json", "--bootstrap-server", &servers]).current_dir(folder).stdin(stdin);
    let [stdout, stderr] = ["stdout", "stderr"].map(|name| File::create(folder.join(name)).unwrap());
    command.stdout(stdout).stderr(stderr);
    (Child::spawn(command).unwrap(), typed)
}

async fn report_of(child: Child, folder: &Path, code: i32) -> Report {
    let child = std::cell::RefCell::new(child);
    let status = until("the command ends", async || child.borrow_mut().status().ok_or(())).await;
    assert_eq!(status.code(), Some(code), "{}", fs::read_to_string(folder.join("stderr")).unwrap());
    serde_json::from_slice::<Vec<Report>>(&fs::read(folder.join("stdout")).unwrap()).unwrap().remove(0)
}

/// Waits until this many more records are saved as acknowledged, without a gap.
async fn goes_on(folder: &Path, more: usize) -> Ledger {
    let read = || Ledger::read(&fs::read(folder.join("out/ledger"))?[..]);
    let wanted = read().map_or(0, |ledger| ledger.entries.len()) + more;
    let settled = |it: &Ledger| it.entries.iter().take_while(|it| matches!(it.fate, Fate::Acknowledged(_))).count();
    until("the watch goes on", async || read().ok().filter(|ledger| settled(ledger) >= wanted).ok_or(())).await
}

#[tokio::test]
async fn a_watch_reports_the_operators_phases_and_what_the_fault_did() {
    let (scene, folder) = (Scene::new(COMBINED, 1, &[]).await, tempdir().unwrap());
    let (watch, mut typed) = start(&scene, folder.path(), "drill watch --out out");
    goes_on(folder.path(), 300).await;
    writeln!(typed, "one <b>dies").unwrap();
    goes_on(folder.path(), 20).await;
    scene.kill(scene.brokers()[0]);
    goes_on(folder.path(), 400).await;
    drop(typed);
    let report = report_of(watch, folder.path(), 0).await;
    let [calm, fault] = &report.timeline.phases[..] else { panic!("{:?}", report.timeline.phases) };
    assert_eq!((&*calm.name, calm.data.min_isr_size, calm.data.new_leader_ms), ("start", Some(3), None));
    assert!(calm.control.metadata_answers > 0 && calm.control.term.is_some() && calm.data.max_replica_lag.is_some());
    assert_eq!((&*fault.name, fault.data.min_isr_size), ("one <b>dies", Some(2)));
    assert!(fault.data.new_leader_ms.is_some() && report.records.acknowledged >= 720, "{fault:?}");
    let topics = scene.client().metadata(None, deadline()).await.unwrap().topics;
    assert!(topics.iter().all(|topic| !topic.name.contains("probe")));
    assert!(fs::read_to_string(folder.path().join("out/report.html")).unwrap().contains("one &lt;b&gt;dies"));
}

#[tokio::test]
async fn verify_judges_the_ledger_of_a_killed_watch_and_names_what_is_lost() {
    let (scene, folder) = (Scene::new(Shape::Combined { nodes: 1 }, 1, &[]).await, tempdir().unwrap());
    let (mut watch, _typed) = start(&scene, folder.path(), "drill watch --out out --rate 1000");
    let topic = goes_on(folder.path(), 200).await.topic;
    watch.signal(Signal::KILL);
    let verify = async |code| report_of(start(&scene, folder.path(), "drill verify out").0, folder.path(), code).await;
    let kept = verify(0).await.records.acknowledged;
    assert!(kept >= 200);

    scene.client().delete_topic(&topic, deadline()).await.unwrap();
    scene.create_topic(&topic, 1, deadline()).await.unwrap();
    let report = verify(1).await;
    let lost = report.loads[0].lost_offsets[0];
    assert_eq!((report.records.lost, lost.first, lost.last), (kept, 0, kept as i64 - 1));
}
