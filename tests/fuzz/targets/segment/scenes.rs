//! Data folders as a broker leaves them, written by the log itself.

use std::collections::BTreeMap;
use std::io::IoSlice;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, SimDisk, read_whole};
use highwater_common::{BrokerEpoch, LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp};
use highwater_log::{CompactionLimits, CompactionStep, DirOptions, Fault, Log, LogDir, Recovered, RewriteError};
use highwater_wire::batch::{BatchBuilder, Codec, Marker, ValidBatch};

pub const ROOT: &str = "/data";
pub const FOLDER: &str = "/data/t-0";
pub const NOW: Timestamp = Timestamp(100);

pub type Files = BTreeMap<PathBuf, Vec<u8>>;

pub struct Node {
    pub disk: SimDisk,
    pub dir: LogDir,
    pub log: Log,
}

/// Two records, of which later batches replace the first. Every third batch is idempotent.
pub fn batch(nth: i32) -> ValidBatch {
    let mut builder = BatchBuilder::new(if nth == 4 { Codec::Snappy } else { Codec::None });
    if nth % 3 == 0 {
        builder = builder.producer(ProducerId(7), 1, nth / 3 * 2);
    }
    builder.push(Timestamp(nth.into()), Some(b"k"), Some(b"v"), &[]);
    builder.push(Timestamp(9), Some(&[nth as u8 % 5]), (nth != 7).then_some(b"w"), &[]);
    builder.into_valid()
}

pub fn marker(producer: ProducerId, commits: bool) -> Marker {
    Marker { producer_id: producer, producer_epoch: 0, commits, coordinator_epoch: 1 }
}

impl Node {
    pub fn with(files: &Files) -> Result<Self, Fault> {
        let disk = SimDisk::new(0);
        disk.create_folder(ROOT.as_ref()).unwrap();
        for (path, bytes) in files {
            disk.create_folder(path.parent().unwrap()).unwrap();
            disk.create(path).unwrap().write_at(0, &mut [IoSlice::new(bytes)]).unwrap();
        }
        Self::open(disk)
    }

    pub fn open(disk: SimDisk) -> Result<Self, Fault> {
        let options =
            DirOptions { max_open_files: 2, producer_id_expiration: Duration::from_secs(3600), max_producers: 10 };
        let Recovered { dir, mut logs } = LogDir::scan(Arc::new(disk.clone()), ROOT.as_ref(), options)?.recover()?;
        // Three batches to a segment, each with an index entry.
        let config = Arc::new(TopicConfig {
            segment_bytes: 270,
            index_interval_bytes: 0,
            compacts: true,
            min_cleanable_dirty_ratio: 0.0,
            ..TopicConfig::default()
        });
        let id = PartitionId { topic: "MkU3OEVBNTcwNTJENDM2Qg".parse().unwrap(), index: 0 };
        let (mut log, mark) = logs.pop().unwrap_or_else(|| (dir.new_log(id, "t".into(), config.clone()), Offset(0)));
        assert!((log.start()..=log.end()).contains(&mark) && log.start() >= Offset(0));
        log.set_config(config);
        Ok(Self { disk, dir, log })
    }

    fn append(&mut self, batches: std::ops::Range<i32>) {
        for nth in batches {
            self.log.append_as_leader(batch(nth), LeaderEpoch(nth / 4), NOW).unwrap();
        }
    }

    /// Two producers take turns, so that one is always open. All but the second transaction are aborted.
    fn transact(&mut self, turns: std::ops::Range<i32>) {
        for turn in turns {
            let producer = ProducerId((8 + turn % 2).into());
            if turn >= 2 {
                self.log.append_marker(marker(producer, turn == 3), None, LeaderEpoch(1), NOW).unwrap();
            }
            let mut builder = BatchBuilder::new(Codec::None).producer(producer, 0, turn / 2).transactional();
            builder.push(Timestamp(9), Some(b"t"), Some(b"v"), &[]);
            self.log.append_as_leader(builder.into_valid(), LeaderEpoch(1), NOW).unwrap();
        }
    }

    pub fn keep_up(&mut self) -> Result<(), Fault> {
        if let Some(upkeep) = self.log.upkeep() {
            self.log.finish_upkeep(upkeep.run()?);
        }
        Ok(())
    }

    pub fn trim_to(&mut self, start: Offset) -> Result<(), Fault> {
        self.log.advance_start(start);
        while let Some(trim) = self.log.plan_trim() {
            trim.run()?;
            drop(self.log.settle());
        }
        Ok(())
    }

    pub fn compact(&mut self) -> Result<(), RewriteError> {
        self.keep_up()?;
        let end = self.log.end();
        let limits = CompactionLimits { now: NOW, high_watermark: end, removable_below: end };
        let Some(mut pass) = self.log.plan_compaction(limits, 1 << 16, [0; 16]) else { return Ok(()) };
        loop {
            let step = pass.step(1 << 20);
            drop(self.log.settle());
            if step? == CompactionStep::Done {
                return Ok(());
            }
        }
    }

    pub fn stop(&mut self) -> Result<(), Fault> {
        self.dir.save_high_watermarks(&[(self.log.id(), self.log.end())])?;
        self.dir.mark_clean(BrokerEpoch(1), vec![self.log.close()?])
    }

    fn files(&self) -> Files {
        let paths = [ROOT, FOLDER].map(Path::new).into_iter().flat_map(|folder| {
            let entries = self.disk.list(folder).unwrap().into_iter();
            entries.filter(|entry| !entry.is_folder).map(|entry| folder.join(entry.name))
        });
        paths.map(|path| (path.clone(), read_whole(&self.disk, &path).unwrap())).collect()
    }
}

pub static SCENES: LazyLock<Vec<Files>> = LazyLock::new(|| {
    let mut node = Node::with(&Files::new()).unwrap();
    let mut scenes = Vec::new();
    // Never synced, stopped cleanly, killed after a checkpoint, and trimmed to the middle of a batch.
    node.append(0..7);
    scenes.push(node.files());
    node.stop().unwrap();
    scenes.push(node.files());
    node = Node::open(node.disk).unwrap();
    node.append(7..11);
    scenes.push(node.files());
    node.trim_to(Offset(7)).unwrap();
    node.append(11..14);
    node.keep_up().unwrap();
    let dirty = node.files();
    scenes.push(dirty.clone());

    // Killed while compaction swaps segments, wherever that leaves other names or another label.
    let outline =
        |files: &Files| (Vec::from_iter(files.keys().cloned()), files[&Path::new(FOLDER).join("partition")].len());
    for operations in 0.. {
        node = Node::with(&dirty).unwrap();
        node.disk.kill_after(operations);
        let is_done = node.compact().is_ok() && !node.disk.is_down();
        node.disk.restart();
        let files = node.files();
        let is_halfway = files.keys().any(|path| path.extension().is_some_and(|it| it == "partial"));
        if !is_halfway && outline(&files) != outline(scenes.last().unwrap()) {
            scenes.push(files);
        }
        if is_done {
            break;
        }
    }

    // A follower's log with gaps, of which no checkpoint covers the last.
    for nth in 14..17 {
        let mut batch = batch(nth);
        batch.assign(node.log.end() + 3, LeaderEpoch(4));
        node.log.append_as_follower(&batch.parts().concat(), LeaderEpoch(4), NOW).unwrap();
    }
    scenes.push(node.files());

    // Transactions: stopped cleanly with a page of aborts in a file, and then killed after more.
    node = Node::with(&Files::new()).unwrap();
    node.transact(0..8);
    node.stop().unwrap();
    scenes.push(node.files());
    assert!(node.files().keys().any(|path| path.extension().is_some_and(|it| it == "aborts")));
    node = Node::open(node.disk).unwrap();
    node.transact(8..10);
    scenes.push(node.files());
    scenes
});
