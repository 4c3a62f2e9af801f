//! Random work on one log, with power cuts, kills and disk errors at random operations, checked against the model.
//!
//! `HIGHWATER_SEED=N` runs one seed, and `HIGHWATER_SEEDS=N` the first N.

mod ageing;

use std::panic::catch_unwind;

use rand::{Rng, SeedableRng};
use rand_chacha::ChaCha8Rng;

use super::model::{Model, Stored};
use super::*;

const SEEDS: u64 = 200;
const STEPS: usize = 400;
const PRODUCERS: i64 = 3;

type Step = Result<(), Box<dyn std::error::Error>>;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    PowerCut,
    Kill,
    WriteError,
    SyncError,
}

struct World {
    rng: ChaCha8Rng,
    node: Node,
    config: Arc<TopicConfig>,
    /// The most that the log may hold after a crash.
    model: Model,
    /// The model's batches instead, while a swap is under way.
    other_batches: Option<Vec<Stored>>,
    /// How far the log reaches after a kill, and after anything.
    written: Offset,
    synced: Offset,
    durable_start: Offset,
    /// A log cannot replay batches that it has trimmed. So once a cut follows a trim, other producers take over.
    first_producer: i64,
    /// Where the log may start instead, empty, while it is being restarted or deleted.
    other_start: Option<i64>,
    epoch: i32,
    now: Timestamp,
    trouble: Option<Trouble>,
    /// Counts what voids a job, and what voids a read.
    job_changes: u64,
    cuts: u64,
    flush: Option<Flush>,
    flushed: Option<FlushDone>,
    trim: Option<Trim>,
    job: Option<(Upkeep, u64, Offset)>,
    done: Option<UpkeepDone>,
    read: Option<(ReadPlan, u64, Vec<u8>)>,
}

#[test]
fn a_crash_leaves_a_prefix_with_all_that_was_synced() {
    let number = |name| std::env::var(name).ok().map(|text: String| text.parse::<u64>().expect(name));
    let all = 0..number("HIGHWATER_SEEDS").unwrap_or(SEEDS);
    for seed in number("HIGHWATER_SEED").map_or(all, |seed| seed..seed + 1) {
        assert!(catch_unwind(|| World::new(seed).run()).is_ok(), "replay this failure with HIGHWATER_SEED={seed}");
    }
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = ChaCha8Rng::seed_from_u64(seed);
        let sizes = config(rng.random_range(300..2000), [0, 150, 400, 4096][rng.random_range(0..4)]);
        let retention_bytes = Some(rng.random_range(0..3000));
        let config = Arc::new(TopicConfig { retention_bytes, retention_ms: None, ..TopicConfig::clone(&sizes) });
        let mut node = Node::open(&blank_disk(rng.random())).unwrap();
        node.log.set_config(Arc::clone(&config));
        Self {
            rng,
            node,
            config,
            model: Model::default(),
            other_batches: None,
            written: Offset(0),
            synced: Offset(0),
            durable_start: Offset(0),
            first_producer: 0,
            flush: None,
            flushed: None,
            trim: None,
            other_start: None,
            epoch: 0,
            now: NOW,
            trouble: None,
            job_changes: 0,
            cuts: 0,
            job: None,
            done: None,
            read: None,
        }
    }

    fn run(mut self) {
        for _ in 0..STEPS {
            if let Err(error) = self.step() {
                assert!(self.trouble.is_some(), "a healthy disk gave: {error}");
                if self.trouble == Some(Trouble::WriteError) {
                    assert_eq!(self.node.dir.fault(), None, "a full disk has failed the folder");
                } else if !error.is::<ReadError>() || self.node.disk.is_down() {
                    assert!(self.node.stop_cleanly().is_err(), "the stop is clean after: {error}");
                }
                self.reopen(false);
            }
        }
    }

    fn step(&mut self) -> Step {
        match self.rng.random_range(0..125) {
            0..35 => self.lead()?,
            35..45 => self.follow()?,
            45..57 => self.keep_up()?,
            57..67 => self.read()?,
            67..72 => self.search()?,
            72..77 => self.truncate()?,
            77..85 => self.plan_trouble(),
            85..88 => self.epoch += self.rng.random_range(1..3),
            88..91 => {
                // The clock swings, so that the log goes idle while no producer ever expires.
                self.now = minutes_later(self.rng.random_range(0..10));
                self.node.log.expire(self.now);
                self.node.disk.chill_cache();
            }
            91..94 => self.close()?,
            94..98 => {
                self.trouble.get_or_insert(if self.rng.random() { Trouble::PowerCut } else { Trouble::Kill });
                self.reopen(false);
            }
            100..103 => self.advance_start(),
            103..110 => self.trim()?,
            110..117 => self.flush()?,
            117..121 => self.thin_out()?,
            121..123 => self.rot()?,
            123..125 => drop(self.node.log.settle()),
            _ if self.rng.random_ratio(1, 2) => self.start_over()?,
            _ => {}
        }
        self.check_memory();
        // The next crash holds the log to its word.
        self.synced = self.synced.max(self.node.log.synced_end());
        self.durable_start = self.node.log.durable_start();
        Ok(())
    }

    fn plan_trouble(&mut self) {
        if self.trouble.is_some() {
            return;
        }
        let (disk, operations) = (&self.node.disk, self.rng.random_range(0..60));
        let trouble = [Trouble::PowerCut, Trouble::Kill, Trouble::WriteError, Trouble::SyncError];
        match self.trouble.insert(trouble[[0, 0, 0, 1, 1, 1, 2, 3][self.rng.random_range(0..8)]]) {
            Trouble::PowerCut => disk.cut_power_after(operations),
            Trouble::Kill => disk.kill_after(operations),
            Trouble::WriteError => disk.fail_write_after(operations / 6),
            Trouble::SyncError => disk.fail_sync_after(operations / 6),
        }
    }

    /// Ends the process as the planned trouble says, and starts it until recovery gets through.
    fn reopen(&mut self, must_be_clean: bool) {
        (self.job, self.done, self.read) = (None, None, None);
        (self.flush, self.flushed, self.trim) = (None, None, None);
        let (disk, mut attempts) = (self.node.disk.clone(), 0);
        self.node = loop {
            if matches!(self.trouble, Some(Trouble::PowerCut | Trouble::SyncError)) {
                self.written = self.synced;
            }
            match self.trouble.take() {
                Some(Trouble::PowerCut) => disk.cut_power(),
                _ => disk.restart(),
            }
            if self.rng.random_ratio(1, 3) {
                self.plan_trouble();
            }
            attempts += 1;
            match Node::open(&disk) {
                Ok(node) => break node,
                Err(fault) => assert!(self.trouble.is_some(), "recovery on a healthy disk gave: {fault}"),
            }
        };
        disk.restart();
        self.trouble = None;
        let log = &mut self.node.log;
        log.set_config(Arc::clone(&self.config));

        let (start, end, held) = (log.start(), log.end(), read_all(log).unwrap());
        if self.other_start.take() == Some(start.0) && start == end {
            self.model = Model { start: start.0, batches: Vec::new() };
        } else {
            assert!(self.durable_start <= start && start.0 <= self.model.start, "the log starts at {start}");
        }
        let floor = log.segments.first().map_or(end, |first| first.extent.base);
        let is_swapped = log.size_bytes() != self.model.between(floor, end).len() as u64;
        if let Some(other) = self.other_batches.take().filter(|_| is_swapped) {
            self.model.batches = other;
        }
        assert!(end >= self.written, "the log ends at {end}, and had to reach {}", self.written);
        assert!(held == self.model.between(start, end), "the log is not a prefix of the model");
        assert_eq!(log.damage(), []);
        if self.node.clean_stop.is_some() {
            assert_eq!((start.0, end), (self.model.start, self.model.end()), "a stop that lost something is clean");
        } else {
            assert!(!must_be_clean || attempts > 1, "a clean stop counts as unclean");
        }
        self.cut_model(end);
        (self.model.start, self.written) = (start.0, end);
        self.check_memory();
        self.check_producers();
    }

    fn cut_model(&mut self, end: Offset) {
        let has_advanced =
            self.model.batches.first().is_some_and(|first| first.header.base_offset.0 < self.model.start);
        if has_advanced && end < self.model.end() {
            self.first_producer += PRODUCERS;
        }
        self.model.cut(end);
    }

    fn check_memory(&mut self) {
        let (log, model) = (&self.node.log, &self.model);
        assert_eq!((log.start().0, log.end()), (model.start, model.end()));
        let floor = log.segments.first().map_or(log.end(), |first| first.extent.base);
        let held = model.batches[model.count_below(floor)..].iter();
        assert_eq!(log.size_bytes(), held.map(|batch| u64::from(batch.header.size)).sum::<u64>());
        assert!(log.durable_start() <= log.start() && log.synced_end() <= log.end());
        assert_eq!(
            self.node.dir.unsaved_bytes(),
            log.segments.iter().map(|it| it.extent.size - it.saved_bytes).sum::<u64>()
        );
        let epochs = model.epochs();
        assert_eq!(log.epochs().collect::<Vec<_>>(), epochs);
        let asked = LeaderEpoch(self.rng.random_range(-1..self.epoch + 2));
        assert_eq!(log.end_of_epoch(asked), epochs.iter().rfind(|known| known.epoch <= asked).copied());
        let offset = Offset(self.rng.random_range(model.start - 1..=model.end().0));
        let holder = model.batches.iter().rfind(|batch| batch.header.base_offset <= offset);
        let holder = holder.filter(|_| (model.start..model.end().0).contains(&offset.0));
        assert_eq!(log.epoch_at(offset), holder.map(|batch| batch.header.leader_epoch));
    }

    /// Each producer's last five batches are known as retries, and the one before them is not.
    fn check_producers(&self) {
        for producer in self.first_producer..self.first_producer + PRODUCERS {
            let stranger = *sequenced(producer, 0, 1 << 30).header();
            for header in self.model.written_by(producer).take(6).map(|batch| &batch.header).chain([&stranger]) {
                let verdict = self.model.verdict(header).map(|appended| appended.duplicate.then_some(appended));
                assert_eq!(self.node.log.producers.check(header), verdict);
            }
        }
    }

    fn batch(&mut self, orderly: bool) -> (ValidBatch, Vec<i64>) {
        let rng = &mut self.rng;
        let times: Vec<_> = (0..rng.random_range(1..4)).map(|_| self.model.end().0 + rng.random_range(0..30)).collect();
        let value = vec![rng.random(); [0, 8, 8, 40][rng.random_range(0..4)]];
        let mut builder = builder(if rng.random_ratio(1, 10) { Codec::Snappy } else { Codec::None }, &times, &value);
        let producer = rng.random_range(-1..PRODUCERS);
        if producer >= 0 {
            let producer = self.first_producer + producer;
            let (epoch, next) = self.model.next_of(producer).unwrap_or((1, i32::MAX - 4));
            let earlier = self.model.written_by(producer).nth(rng.random_range(0..7));
            let (epoch, sequence) = match (rng.random_range(0..20), earlier) {
                (0, _) => (epoch + 1, 0),
                (1, _) if !orderly => (epoch + rng.random_range(-1..=1), next ^ 1),
                (2..6, Some(old)) if !orderly => (old.header.producer_epoch, old.header.base_sequence),
                _ => (epoch, next),
            };
            builder = builder.producer(ProducerId(producer), epoch, sequence);
        }
        (valid(builder.finish()), times)
    }

    fn lead(&mut self) -> Step {
        let (batch, times) = self.batch(false);
        let verdict = self.model.verdict(batch.header());
        if verdict.as_ref().is_ok_and(|appended| !appended.duplicate) {
            self.model.push(batch.clone(), times, self.epoch, 0);
        }
        let announced = self.node.log.append_may_wait_at(batch.header().size as usize, self.now);
        let before = self.node.disk.operations();
        match self.node.log.append_as_leader(batch, LeaderEpoch(self.epoch), self.now) {
            Err(AppendError::Fault(fault)) => return Err(fault.into()),
            answer => assert_eq!(answer, verdict),
        }
        assert!(announced || self.node.disk.operations() <= before + 1, "an append did more than write, unannounced");
        self.written = self.model.end();
        Ok(())
    }

    fn follow(&mut self) -> Step {
        let before = self.model.batches.len();
        for _ in 0..self.rng.random_range(0..6) {
            self.epoch += i32::from(self.rng.random_ratio(1, 8));
            let (batch, times) = self.batch(true);
            let gap = if self.rng.random_ratio(1, 30) { [1, 7, 1 << 33][self.rng.random_range(0..3)] } else { 0 };
            self.model.push(batch, times, self.epoch, gap);
        }
        let whole = self.model.bytes(before..self.model.batches.len());
        let partial = &stored(plain(), self.model.end().0, self.epoch)[..self.rng.random_range(0..BATCH)];
        match self.node.log.append_as_follower(&[&whole, partial].concat(), LeaderEpoch(self.epoch), self.now) {
            Err(ReplicateError::Fault(fault)) => return Err(fault.into()),
            answer => assert_eq!(answer, Ok(whole.len())),
        }
        self.written = self.model.end();
        Ok(())
    }

    /// Takes upkeep through one or more of its three stages, so that other steps come between them.
    fn keep_up(&mut self) -> Step {
        if let Some(done) = self.done.take() {
            self.node.log.finish_upkeep(done);
        } else if let Some((job, job_changes, covered)) = self.job.take() {
            self.done = Some(job.run()?);
            if job_changes == self.job_changes {
                self.synced = self.synced.max(covered);
            }
        } else {
            self.job = self.node.log.upkeep().map(|job| (job, self.job_changes, self.written));
        }
        if self.rng.random() { self.keep_up() } else { Ok(()) }
    }

    fn some_boundary(&mut self) -> Offset {
        let count = self.model.batches.len();
        self.model.boundary(if self.rng.random() { count } else { self.rng.random_range(0..=count) })
    }

    fn read(&mut self) -> Step {
        if let Some((plan, cuts, expected)) = self.read.take() {
            if cuts == self.cuts {
                let slice = match plan.resolve_checked(Wait::No, self.now) {
                    Err(ReadError::WouldWait) => plan.resolve_checked(Wait::Yes, self.now)?,
                    resolved => resolved?,
                };
                assert!(slice.as_ref().map(bytes_of).transpose()?.unwrap_or_default() == expected);
            } else {
                assert_eq!(plan.resolve_unchecked(Wait::Yes).unwrap_err(), ReadError::Truncated);
            }
        }
        drop(self.node.log.settle());
        let (until, end) = (self.some_boundary(), self.model.end().0);
        let lowest = if self.rng.random() { self.model.start } else { self.model.start.max(end - 8) };
        let from = Offset(self.rng.random_range(lowest..=end));
        let (max_bytes, at_least_one) = (self.rng.random_range(0..900), self.rng.random());
        let plan = self.node.log.plan_read(from, until, max_bytes, at_least_one);
        assert_eq!(plan.is_some(), from < until);
        let Some(plan) = plan else { return Ok(()) };

        let segment_end = self.node.log.segments[self.node.log.segment_of(from)].extent.next;
        let (first, visible) = (self.model.count_below(from), self.model.count_below(until.min(segment_end)));
        let fits =
            |&last: &usize| self.model.bytes(first..last).len() <= max_bytes || (at_least_one && last == first + 1);
        let last = (first + 1..=visible).take_while(fits).last().unwrap_or(first);
        self.read = Some((plan, self.cuts, self.model.bytes(first..last)));
        if self.rng.random() { self.read() } else { Ok(()) }
    }

    fn search(&mut self) -> Step {
        let time = Timestamp(self.rng.random_range(self.model.start..self.model.end().0 + 40));
        let until = self.some_boundary();
        for target in [TimeTarget::AtOrAfter(time), TimeTarget::Greatest] {
            assert_eq!(self.node.log.plan_time_search(target, until).run()?, self.model.search(target, until));
        }
        Ok(())
    }

    fn begin_cut(&mut self, kept: Offset) {
        (self.written, self.synced) = (kept, self.synced.min(kept));
        (self.cuts, self.job_changes) = (self.cuts + 1, self.job_changes + 1);
    }

    /// Makes trouble likely in the middle of a step that has many operations.
    fn tempt_fate(&mut self) {
        if self.rng.random_ratio(1, 3) {
            self.plan_trouble();
        }
    }

    fn truncate(&mut self) -> Step {
        self.tempt_fate();
        let depth = [2, 6, 30][self.rng.random_range(0..3)];
        let offset = Offset(self.model.start.max(self.model.end().0 - self.rng.random_range(0..=depth)));
        let (start, kept) = (Offset(self.model.start), self.model.boundary(self.model.count_below(offset)));
        if offset == self.model.end() {
            return Ok(self.node.log.truncate_to(offset)?);
        }
        // A log that is emptied may end at its old durable start.
        self.begin_cut(if kept > start { kept } else { Offset(0) });
        self.node.log.truncate_to(offset)?;
        self.cut_model(kept.max(start));
        self.written = self.model.end();
        self.check_producers();
        Ok(())
    }

    fn close(&mut self) -> Step {
        self.tempt_fate();
        self.job_changes += 1;
        // With nothing to save, the stop rests on a checkpoint that a killed process may not have made durable. Losing
        // it loses no record, and makes the stop unclean.
        let log = &self.node.log;
        let checkpoints = log.segments[log.segment_of(log.start())..].iter().any(|segment| !segment.is_saved());
        self.node.log.close()?;
        self.synced = self.written;
        if self.rng.random() {
            self.node.stop_cleanly()?;
            self.trouble = Some(Trouble::PowerCut);
            self.reopen(checkpoints);
        }
        Ok(())
    }

    fn start_over(&mut self) -> Step {
        self.tempt_fate();
        let start = if self.rng.random() { 0 } else { self.rng.random_range(1..200) };
        if start > 0 && start == self.model.start {
            return Ok(());
        }
        self.begin_cut(Offset(0));
        self.read = None;
        // What is left of an interrupted attempt has lost some of its producers.
        self.first_producer += PRODUCERS;
        self.other_start = Some(start);
        if start > 0 {
            self.node.log.restart_at(Offset(start))?;
        } else if let Some(removal) = self.node.log.delete()? {
            removal.run()?;
        }
        (self.model, self.other_start) = (Model { start, batches: Vec::new() }, None);
        Ok(())
    }
}
