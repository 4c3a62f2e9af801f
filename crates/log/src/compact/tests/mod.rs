//! Stories about compacted logs on the simulated disk, and what they share.

mod failures;
mod random;
mod rules;
mod transactions;

use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, SimDisk};
use highwater_common::{LeaderEpoch, Offset, PartitionId, Timestamp, TopicId};
use highwater_wire::batch::{BatchBuilder, BatchHeader, Codec, Rules, ValidBatch, batches, validate};

use crate::*;

const ROOT: &str = "/data";
const FOLDER: &str = "/data/users-0";
const OPTIONS: DirOptions =
    DirOptions { max_open_files: 4, producer_id_expiration: Duration::from_secs(3600), max_producers: 100 };
const START: Timestamp = Timestamp(1_800_000_000_000);
const DELETE_RETENTION_MS: i64 = 1000;
const EVERYWHERE: Offset = Offset(i64::MAX);

fn partition() -> PartitionId {
    PartitionId { topic: "MkU3OEVBNTcwNTJENDM2Qg".parse::<TopicId>().unwrap(), index: 0 }
}

/// Anything dirty makes a log due.
fn compacted() -> TopicConfig {
    let (delete_retention_ms, min_cleanable_dirty_ratio) = (DELETE_RETENTION_MS, 0.0);
    TopicConfig { compacts: true, deletes: false, delete_retention_ms, min_cleanable_dirty_ratio, ..Default::default() }
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Row {
    offset: Offset,
    timestamp: Timestamp,
    key: Option<String>,
    value: Option<String>,
}

fn rows_of(bytes: &[u8]) -> Vec<Row> {
    let mut rows = Vec::new();
    for batch in batches(bytes).map(Result::unwrap) {
        batch.verify_crc().unwrap();
        let ended = batch.for_each_record(|record| {
            let [key, value] = [record.key, record.value].map(|it| Some(String::from_utf8_lossy(it?).into_owned()));
            rows.push(Row { offset: record.offset, timestamp: record.timestamp, key, value });
            ControlFlow::<()>::Continue(())
        });
        assert_eq!(ended, Ok(None));
    }
    rows
}

/// What a consumer knows after it has read `rows`.
fn table<'a>(rows: impl IntoIterator<Item = &'a Row>) -> BTreeMap<String, String> {
    let latest: BTreeMap<_, _> = rows.into_iter().map(|row| (&row.key, &row.value)).collect();
    latest.into_iter().filter_map(|(key, value)| key.clone().zip(value.clone())).collect()
}

/// `a=1` is a value, `a` a tombstone, and `=1` a record without a key.
fn batch(mut builder: BatchBuilder, time: Timestamp, records: &str) -> ValidBatch {
    for record in records.split(' ') {
        let (key, value) = record.split_once('=').map_or((record, None), |(key, value)| (key, Some(value)));
        builder.push(time, Some(key.as_bytes()).filter(|key| !key.is_empty()), value.map(str::as_bytes), &[]);
    }
    validate(builder.finish(), &Rules::UNLIMITED).unwrap()
}

fn plain() -> BatchBuilder {
    BatchBuilder::new(Codec::None)
}

fn keep_up(log: &mut Log) -> Result<(), Fault> {
    while let Some(upkeep) = log.upkeep() {
        log.finish_upkeep(upkeep.run()?);
    }
    Ok(())
}

/// Runs a pass to its end, as a broker does.
fn finish(log: &mut Log, mut job: Compaction, step_bytes: u64) -> Result<CompactionStats, RewriteError> {
    loop {
        let step = job.step(step_bytes);
        drop(log.settle());
        if step? == CompactionStep::Done {
            return Ok(job.stats());
        }
    }
}

/// One replica with its own disk and clock.
struct Replica {
    disk: SimDisk,
    dir: LogDir,
    log: Log,
    config: TopicConfig,
    now: Timestamp,
    epoch: LeaderEpoch,
    map_bytes: usize,
    removable_below: Offset,
}

impl Replica {
    fn new(config: TopicConfig) -> Self {
        Self::seeded(0, config)
    }

    fn seeded(seed: u64, config: TopicConfig) -> Self {
        let disk = SimDisk::new(seed);
        disk.create_folder(ROOT.as_ref()).unwrap();
        disk.sync_folder("/".as_ref()).unwrap();
        let (dir, log) = Self::open(&disk, &config);
        let (now, epoch, map_bytes, removable_below) = (START, LeaderEpoch(1), 1 << 16, EVERYWHERE);
        Self { disk, dir, log, config, now, epoch, map_bytes, removable_below }
    }

    fn open(disk: &SimDisk, config: &TopicConfig) -> (LogDir, Log) {
        let scanned = LogDir::scan(Arc::new(disk.clone()), ROOT.as_ref(), OPTIONS).unwrap();
        let Recovered { dir, mut logs } = scanned.recover().unwrap();
        let config = Arc::new(config.clone());
        let mut log = logs.pop().map_or_else(|| dir.new_log(partition(), "users".into(), config.clone()), |it| it.0);
        log.set_config(config);
        (dir, log)
    }

    fn lose_power(&mut self) {
        self.disk.cut_power();
        self.reopen();
    }

    fn reopen(&mut self) {
        self.disk.restart();
        (self.dir, self.log) = Self::open(&self.disk, &self.config);
        keep_up(&mut self.log).unwrap();
    }

    fn write_with(&mut self, builder: BatchBuilder, records: &str) -> Appended {
        let appended = self.log.append_as_leader(batch(builder, self.now, records), self.epoch, self.now).unwrap();
        keep_up(&mut self.log).unwrap();
        appended
    }

    /// A comma ends a batch.
    fn write(&mut self, batches: &str) {
        batches.split(", ").for_each(|records| _ = self.write_with(plain(), records));
    }

    fn roll(&mut self) {
        self.log.roll();
        keep_up(&mut self.log).unwrap();
    }

    fn segment(&mut self, batches: &str) {
        self.write(batches);
        self.roll();
    }

    /// Fetches all that `leader` has beyond this log's end.
    fn follow(&mut self, leader: &Self) {
        self.log.append_as_follower(&leader.bytes_from(self.log.end()), leader.epoch, self.now).unwrap();
        keep_up(&mut self.log).unwrap();
    }

    fn wait(&mut self, ms: i64) {
        self.now = Timestamp(self.now.0 + ms);
    }

    fn limits(&self) -> CompactionLimits {
        CompactionLimits { now: self.now, high_watermark: self.log.end(), removable_below: self.removable_below }
    }

    fn due(&self) -> Option<Urgency> {
        self.log.compaction_due(self.limits())
    }

    fn plan(&mut self) -> Compaction {
        self.log.plan_compaction(self.limits(), self.map_bytes, [7; 16]).expect("the log is due")
    }

    fn try_pass(&mut self) -> Result<CompactionStats, RewriteError> {
        let job = self.plan();
        finish(&mut self.log, job, 150)
    }

    fn pass(&mut self) -> CompactionStats {
        self.try_pass().unwrap()
    }

    /// Runs passes for as long as the log is due, and counts them.
    fn compact(&mut self) -> usize {
        let passes = (0..1000).take_while(|_| self.due().map(|_| self.pass()).is_some()).count();
        assert!(passes < 1000, "the passes do not advance");
        passes
    }

    fn bytes_from(&self, mut from: Offset) -> Vec<u8> {
        let mut bytes = Vec::new();
        while let Some(plan) = self.log.plan_read(from, self.log.end(), usize::MAX, true) {
            let (slice, at) = (plan.resolve_unchecked(Wait::Yes).unwrap().expect("at least one batch"), bytes.len());
            bytes.resize(at + slice.size(), 0);
            slice.read_into(&mut bytes[at..], Wait::Yes).unwrap();
            from = slice.next_offset();
        }
        bytes
    }

    fn rows(&self) -> Vec<Row> {
        let mut rows = rows_of(&self.bytes_from(self.log.start()));
        rows.retain(|row| row.offset >= self.log.start());
        rows
    }

    fn headers(&self) -> Vec<BatchHeader> {
        batches(&self.bytes_from(self.log.start())).map(|batch| batch.unwrap().header).collect()
    }

    /// Like `0:a=1 3:b`.
    fn shown(&self) -> String {
        let show = |Row { offset, key, value, .. }| {
            format!("{offset}:{}{}", key.unwrap_or_default(), value.map(|it| format!("={it}")).unwrap_or_default())
        };
        self.rows().into_iter().map(show).collect::<Vec<_>>().join(" ")
    }

    fn bases(&self) -> Vec<i64> {
        self.log.segment_infos().map(|segment| segment.base.0).collect()
    }

    fn files(&self) -> Vec<String> {
        self.disk.list(FOLDER.as_ref()).unwrap().into_iter().map(|entry| entry.name).collect()
    }
}
