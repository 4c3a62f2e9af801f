//! Stories about logs on the simulated disk, and what they share.

mod crashes;
mod damage;
mod flushing;
mod formats;
mod full_disk;
mod gaps;
mod incoherent;
mod model;
mod producers;
mod reading;
mod recovery;
mod retention;
mod transactions;
mod writing;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use highwater_common::config::TopicConfig;
use highwater_common::disk::{Disk, SimDisk};
use highwater_common::{BrokerEpoch, LeaderEpoch, Offset, PartitionId, ProducerId, Timestamp, TopicId};
use highwater_wire::batch::{BatchBuilder, Codec, Rules, ValidBatch, validate};

use crate::files::Kind;
use crate::*;

const ROOT: &str = "/data";
const FOLDER: &str = "/data/orders-0";
const NOW: Timestamp = Timestamp(1_000_000);
const EPOCH: LeaderEpoch = LeaderEpoch(1);
const OPTIONS: DirOptions =
    DirOptions { max_open_files: 4, producer_id_expiration: Duration::from_secs(3600), max_producers: 100 };
/// The size of a [`plain`] batch.
const BATCH: usize = 77;

fn minutes_later(minutes: i64) -> Timestamp {
    Timestamp(NOW.0 + minutes * 60_000)
}

fn partition(index: i32) -> PartitionId {
    PartitionId { topic: "MkU3OEVBNTcwNTJENDM2Qg".parse::<TopicId>().unwrap(), index }
}

fn config(segment_bytes: usize, index_interval_bytes: u32) -> Arc<TopicConfig> {
    Arc::new(TopicConfig { segment_bytes: segment_bytes as u32, index_interval_bytes, ..TopicConfig::default() })
}

/// Four [`plain`] batches to a segment, each with an index entry.
fn small() -> Arc<TopicConfig> {
    config(4 * BATCH, 0)
}

fn builder(codec: Codec, times: &[i64], value: &[u8]) -> BatchBuilder {
    let mut builder = BatchBuilder::new(codec);
    times.iter().for_each(|&time| builder.push(Timestamp(time), None, Some(value), &[]));
    builder
}

fn valid(bytes: Bytes) -> ValidBatch {
    validate(bytes, &Rules::UNLIMITED).unwrap()
}

/// Two records.
fn plain() -> ValidBatch {
    valid(builder(Codec::None, &[5, 5], b"v").finish())
}

/// Two records.
fn sequenced(producer: i64, epoch: i16, sequence: i32) -> ValidBatch {
    valid(builder(Codec::None, &[5, 5], b"v").producer(ProducerId(producer), epoch, sequence).finish())
}

fn stored(mut batch: ValidBatch, base: i64, epoch: i32) -> Vec<u8> {
    batch.assign(Offset(base), LeaderEpoch(epoch));
    batch.parts().concat()
}

fn file(kind: Kind, offset: i64) -> PathBuf {
    Path::new(FOLDER).join(kind.name(Offset(offset)))
}

fn blank_disk(seed: u64) -> SimDisk {
    let disk = SimDisk::new(seed);
    disk.create_folder(ROOT.as_ref()).unwrap();
    disk.sync_folder("/".as_ref()).unwrap();
    disk
}

fn scan(disk: &SimDisk) -> Result<Scanned, Fault> {
    LogDir::scan(Arc::new(disk.clone()), ROOT.as_ref(), OPTIONS)
}

fn bytes_of(slice: &Slice) -> Result<Vec<u8>, ReadError> {
    let mut bytes = vec![0; slice.size()];
    slice.read_into(&mut bytes, Wait::Yes).map(|()| bytes)
}

fn read_all(log: &Log) -> Result<Vec<u8>, ReadError> {
    let (mut bytes, mut from) = (Vec::new(), log.start());
    while let Some(plan) = log.plan_read(from, log.end(), usize::MAX, true) {
        let slice = plan.resolve_unchecked(Wait::Yes)?.expect("at least one batch");
        bytes.extend(bytes_of(&slice)?);
        from = slice.next_offset();
    }
    Ok(bytes)
}

/// Stops `change` at each of its system calls in turn, by a kill and by power cuts, and then recovery at each of its
/// own. `check` sees what recovery makes of it, and says whether the change took effect. It must have once it is done.
fn at_every_step(
    setup: impl Fn(&SimDisk) -> Node,
    change: impl Fn(&mut Node) -> bool,
    check: impl Fn(&mut Node) -> bool,
) {
    for steps in 0.. {
        let mut is_done = false;
        for seed in 0..5 {
            let disk = blank_disk(steps * 5 + seed);
            let mut node = setup(&disk);
            if seed < 2 {
                disk.kill_after(steps)
            } else {
                disk.cut_power_after(steps)
            }
            is_done = change(&mut node) && !disk.is_down();
            drop(node);
            if seed < 2 {
                disk.restart()
            } else {
                disk.cut_power()
            }
            let mut attempts = (0..).map(|steps| {
                if seed % 3 == 1 {
                    disk.cut_power_after(steps);
                }
                let opened = Node::open(&disk);
                assert!(opened.is_ok() || disk.is_down(), "{:?}", opened.err());
                disk.restart();
                opened
            });
            let mut node = attempts.find_map(Result::ok).unwrap();
            assert!(check(&mut node) || !is_done, "a change that was done in {steps} steps is undone");
            assert_eq!([".swap", ".partial"].map(|suffix| node.names(FOLDER, suffix).len()), [0, 0]);
        }
        if is_done {
            return assert!(steps > 3);
        }
    }
}

/// A data folder with the log of `orders-0`.
struct Node {
    disk: SimDisk,
    dir: LogDir,
    log: Log,
    clean_stop: Option<BrokerEpoch>,
    high_watermark: Offset,
}

impl Node {
    fn open(disk: &SimDisk) -> Result<Self, Fault> {
        Self::recover(disk, scan(disk)?)
    }

    fn recover(disk: &SimDisk, scanned: Scanned) -> Result<Self, Fault> {
        let clean_stop = scanned.clean_stop();
        let Recovered { dir, mut logs } = scanned.recover()?;
        let new = || (dir.new_log(partition(0), "orders".into(), small()), Offset(0));
        let (mut log, high_watermark) = logs.pop().unwrap_or_else(new);
        assert!(logs.is_empty());
        log.set_config(small());
        Ok(Self { disk: disk.clone(), dir, log, clean_stop, high_watermark })
    }

    fn with_batches(count: usize) -> Self {
        let mut node = Self::open(&blank_disk(0)).unwrap();
        node.append(count);
        node
    }

    fn append(&mut self, count: usize) {
        for _ in 0..count {
            self.offer(plain()).unwrap();
        }
    }

    fn offer(&mut self, batch: ValidBatch) -> Result<Appended, AppendError> {
        self.log.append_as_leader(batch, EPOCH, NOW)
    }

    fn keep_up(&mut self) {
        let done = self.log.upkeep().expect("upkeep is due").run().unwrap();
        self.log.finish_upkeep(done);
    }

    fn configure(&mut self, change: impl FnOnce(&mut TopicConfig)) {
        let mut config = TopicConfig::clone(self.log.config());
        change(&mut config);
        self.log.set_config(Arc::new(config));
    }

    fn trim_to(&mut self, start: i64) -> Result<(), Fault> {
        self.log.advance_start(Offset(start));
        while let Some(trim) = self.log.plan_trim() {
            trim.run()?;
            drop(self.log.settle());
        }
        Ok(())
    }

    fn bases(&self) -> Vec<i64> {
        self.names(FOLDER, ".log").iter().map(|name| name[..20].parse().unwrap()).collect()
    }

    fn stop_cleanly(&mut self) -> Result<(), Fault> {
        self.dir.mark_clean(BrokerEpoch(7), vec![self.log.close()?])
    }

    /// The state after a clean stop.
    fn stopped_with_batches(count: usize) -> Self {
        let mut node = Self::with_batches(count);
        node.stop_cleanly().unwrap();
        node
    }

    /// Starts again without a stop, as after `kill -9`.
    fn reopen(&mut self) {
        *self = Self::open(&self.disk).unwrap();
    }

    fn names(&self, folder: &str, suffix: &str) -> Vec<String> {
        let names = self.disk.list(folder.as_ref()).unwrap().into_iter().map(|entry| entry.name);
        names.filter(|name| name.ends_with(suffix)).collect()
    }

    fn resolve(&self, from: i64, until: i64, max_bytes: usize, wait: Wait) -> Result<Option<Slice>, ReadError> {
        self.log.plan_read(Offset(from), Offset(until), max_bytes, true).unwrap().resolve_unchecked(wait)
    }

    /// How many system calls `story` makes.
    fn cost(&mut self, story: impl FnOnce(&mut Self)) -> u64 {
        let before = self.disk.operations();
        story(self);
        self.disk.operations() - before
    }
}
