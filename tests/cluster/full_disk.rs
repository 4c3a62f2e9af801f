//! A real file system that fills up: a tmpfs in a user namespace, which needs no root.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use highwater_client::{Acks, Outcome};
use highwater_common::NodeId;
use highwater_drill::launcher::{Plan, Shape};
use tempfile::TempDir;

use crate::scene::{PATIENCE, Scene, TOPIC, deadline};

const NODE: NodeId = NodeId(1);
const RECORD_BYTES: usize = 500_000;

/// Holds the namespace for as long as its standard input is open.
struct SmallDisk {
    holder: Child,
    mount: PathBuf,
    scripts: TempDir,
}

impl SmallDisk {
    /// `None` where the system allows no user namespaces.
    fn mount(at: &Path) -> Option<Self> {
        std::fs::create_dir_all(at).unwrap();
        let script = r#"mount -t tmpfs -o size=48m small "$0" && echo mounted && exec cat"#;
        let mut command = Command::new("unshare");
        command.args(["--user", "--map-root-user", "--mount", "sh", "-c", script]).arg(at);
        let holder = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().ok()?;
        let mut disk = Self { holder, mount: at.into(), scripts: TempDir::new().unwrap() };
        BufReader::new(disk.holder.stdout.take()?).lines().next().map(|_| disk)
    }

    /// A program that is Highwater, inside the namespace.
    fn binary(&self) -> PathBuf {
        let (path, pid, real) =
            (self.scripts.path().join("highwater"), self.holder.id(), env!("CARGO_BIN_EXE_highwater"));
        let text = format!("#!/bin/sh\nexec nsenter -t {pid} --user --mount --preserve-credentials '{real}' \"$@\"\n");
        // Written by another process: a child that this one forks meanwhile would keep the file busy.
        let write = r#"printf %s "$1" >"$0" && chmod +x "$0""#;
        assert!(Command::new("sh").args(["-c", write]).arg(&path).arg(text).status().unwrap().success());
        path
    }

    fn path_of(&self, name: &str) -> PathBuf {
        PathBuf::from(format!("/proc/{}/root{}", self.holder.id(), self.mount.display())).join(name)
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        drop(self.holder.stdin.take());
        self.holder.wait().ok();
    }
}

/// One node with the small disk as its data folder, or `None` if there can be none here.
async fn scene(settings: &[(&str, &str)]) -> Option<(Scene, SmallDisk)> {
    let mut disk = None;
    let scene = Scene::planned(Shape::Combined { nodes: 1 }, |plan| {
        disk = SmallDisk::mount(&plan.folder.join("node-1"));
        let plan = settings.iter().fold(plan, |plan, (key, value)| plan.with(key, value));
        Plan { binary: disk.as_ref().map_or(plan.binary.clone(), SmallDisk::binary), ..plan }
    });
    let Some(disk) = disk else {
        eprintln!("skipped: this system allows no user namespace, so no small file system can be mounted");
        return None;
    };
    Some((scene.open(1).await, disk))
}

/// Writes until it is refused, and gives how many records were acknowledged, and the refusal.
async fn fill(scene: &Scene) -> (usize, String) {
    for acknowledged in 0..200 {
        let within = if acknowledged == 0 { PATIENCE } else { Duration::from_secs(2) };
        match scene.send(NODE, Acks::All, &"x".repeat(RECORD_BYTES), within).await {
            Outcome::Acknowledged(_) => {}
            other => return (acknowledged, format!("{other:?}")),
        }
    }
    panic!("100 MB fitted on a disk of 48");
}

#[tokio::test]
async fn at_the_reserve_produce_is_refused_and_all_else_goes_on_until_retention_makes_room() {
    let Some((scene, _disk)) = scene(&[]).await else { return };
    let (acknowledged, refusal) = fill(&scene).await;
    assert!(refusal.contains("KafkaStorageError") && refusal.contains("is full"), "{refusal}");

    scene.create_topic("other", 3, deadline()).await.unwrap();
    scene.client().delete_topic("other", deadline()).await.unwrap();
    scene.kill(NODE);
    scene.start(NODE).unwrap();
    scene.settle().await;
    assert_eq!(scene.readable(NODE).await.len(), acknowledged);
    assert_eq!(scene.metric(NODE, "highwater_disk_full", ""), 1.0);

    scene.set(NODE, &[("retention.bytes", "2000000")]).await;
    let outcome = scene.send(NODE, Acks::All, "again", PATIENCE).await;
    assert!(matches!(outcome, Outcome::Acknowledged(offset) if offset.0 == acknowledged as i64), "{outcome:?}");
}

#[tokio::test]
async fn with_not_a_byte_free_records_can_still_be_read_and_deleted() {
    let metadata = TempDir::new().unwrap();
    let settings = [("metadata.log.dir", metadata.path().to_str().unwrap()), ("log.dir.reserve.bytes", "0")];
    let Some((scene, disk)) = scene(&settings).await else { return };
    scene.write(NODE, &crate::stores::filler(30, RECORD_BYTES)).await;
    assert!(std::fs::write(disk.path_of("another program's file"), vec![1; 64 << 20]).is_err());
    let outcome = scene.send(NODE, Acks::All, &"x".repeat(RECORD_BYTES), Duration::from_secs(1)).await;
    assert!(!matches!(outcome, Outcome::Acknowledged(_)), "{outcome:?}");
    assert_eq!(scene.readable(NODE).await.len(), 30);

    assert_eq!(scene.client().delete_records(TOPIC, 0, 28, deadline()).await.unwrap(), 28);
    let outcome = scene.send(NODE, Acks::All, "again", PATIENCE).await;
    assert!(matches!(outcome, Outcome::Acknowledged(_)), "{outcome:?}");
    assert_eq!(Vec::from_iter(scene.read_from(NODE, 28).await.iter().map(|it| it.0)), [28, 29, 30]);
    assert!(scene.exited().is_empty());
}
