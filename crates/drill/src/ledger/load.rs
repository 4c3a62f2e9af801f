//! Sends numbered records at a steady rate, to one partition after another, and notes what becomes of each.

use std::collections::{BTreeMap, VecDeque};
use std::fs::File;
use std::time::Duration;

use futures_util::future::select_all;
use highwater_client::{Acks, Cluster, Delivery, Error, Message, Outcome, Producer, ProducerOptions};
use highwater_common::{Address, IncarnationId};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{self, Instant};

use super::file::LedgerFile;
use super::{Entry, Fate, Ledger, Stamp};

/// How often records leave.
const TICK: Duration = Duration::from_millis(5);

#[derive(Clone, Debug)]
pub struct LoadOptions {
    pub records_per_second: u32,
    /// The size of a value, if that is more than the 30 or so bytes that number it.
    pub record_bytes: usize,
    /// The load ends by itself after this many.
    pub max_records: u32,
    pub producer: ProducerOptions,
}

impl Default for LoadOptions {
    fn default() -> Self {
        Self { records_per_second: 1000, record_bytes: 100, max_records: 1_000_000, producer: Default::default() }
    }
}

/// Dropping it stops the sending.
#[derive(Debug)]
pub struct Load {
    progress: watch::Receiver<Progress>,
    stop: oneshot::Sender<()>,
    task: JoinHandle<Ledger>,
}

/// What has become of a load's records so far. The rest of those that are sent still wait.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    pub sent: u64,
    pub acknowledged: u64,
    pub refused: u64,
    pub unknown: u64,
    /// How many sends ended in each kind of error: a broker's by Kafka's name for it, such as `NotEnoughReplicas`, or
    /// `Disconnected`, `TimedOut`, `NoLeader` or `Other`. An error that a retry overcame is not among them.
    pub errors: BTreeMap<String, u64>,
    /// Why the ledger could not be saved, which ends the load.
    pub save_error: Option<String>,
}

#[derive(Debug, Default)]
struct Progress {
    counts: Counts,
    /// For each partition that it writes to, how many records had been sent in all once its latest acknowledged one was.
    acknowledged_up_to: Vec<u64>,
}

impl Load {
    /// The topic must exist.
    pub async fn start(bootstrap: Vec<Address>, topic: &str, options: LoadOptions) -> Result<Self, Error> {
        Self::start_saving(bootstrap, topic, options, None).await
    }

    /// Also saves the ledger as it grows, to an empty file, for [`Ledger::read`]. It stops sending if that fails.
    pub async fn start_saving(
        bootstrap: Vec<Address>,
        topic: &str,
        options: LoadOptions,
        file: Option<File>,
    ) -> Result<Self, Error> {
        let producer = Producer::open(&Cluster::new(bootstrap, "ledger"), topic, options.producer.clone()).await?;
        let all = Vec::from_iter(0..producer.topic().partitions.len() as i32);
        Ok(Self::spawn(producer, topic, all, options, file))
    }

    /// Writes to these partitions alone, of which there is at least one.
    pub async fn start_on(
        bootstrap: Vec<Address>,
        topic: &str,
        partitions: Vec<i32>,
        options: LoadOptions,
    ) -> Result<Self, Error> {
        let producer = Producer::open(&Cluster::new(bootstrap, "ledger"), topic, options.producer.clone()).await?;
        Ok(Self::spawn(producer, topic, partitions, options, None))
    }

    fn spawn(producer: Producer, topic: &str, lanes: Vec<i32>, options: LoadOptions, file: Option<File>) -> Self {
        let partitions = lanes.len();
        let (report, progress) =
            watch::channel(Progress { acknowledged_up_to: vec![0; partitions], ..Default::default() });
        let stamp = Stamp { prefix: format!("{} ", IncarnationId::random()), record_bytes: options.record_bytes };
        let ledger = Ledger::new(topic, stamp, options.producer.acks != Acks::All);
        let file = file.map(|file| LedgerFile::new(file, &ledger, partitions));
        let sender = Sender { producer, ledger, lanes, pending: vec![VecDeque::new(); partitions], report, file };
        let (stop, stopped) = oneshot::channel();
        Self { progress, stop, task: tokio::spawn(sender.run(options, stopped)) }
    }

    /// How many records are acknowledged so far.
    pub fn acknowledged(&self) -> usize {
        self.progress.borrow().counts.acknowledged as usize
    }

    pub fn counts(&self) -> Counts {
        self.progress.borrow().counts.clone()
    }

    /// Waits until every partition has acknowledged a record sent after this call, and says whether that happened.
    #[must_use]
    pub async fn makes_progress(&self, within: Duration) -> bool {
        let mut progress = self.progress.clone();
        let sent = progress.borrow().counts.sent;
        let moved = progress.wait_for(|progress| progress.acknowledged_up_to.iter().all(|&up_to| up_to > sent));
        matches!(time::timeout(within, moved).await, Ok(Ok(_)))
    }

    /// Stops sending, and waits for the fates of the last records: at most the producer's delivery timeout.
    pub async fn stop(self) -> Ledger {
        drop(self.stop);
        self.task.await.expect("the load does not panic")
    }
}

struct Sender {
    producer: Producer,
    ledger: Ledger,
    /// The partitions that it writes to, in turn.
    lanes: Vec<i32>,
    /// By lane, since one whose leader is down must not hold up the news of the others.
    pending: Vec<VecDeque<(usize, Delivery)>>,
    report: watch::Sender<Progress>,
    file: Option<LedgerFile>,
}

impl Sender {
    async fn run(mut self, options: LoadOptions, mut stopped: oneshot::Receiver<()>) -> Ledger {
        let limit = options.max_records as usize;
        while self.ledger.entries.len() < limit && stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            let due = (self.ledger.started.elapsed().as_secs_f64() * f64::from(options.records_per_second)) as usize;
            let (due, tick) = (due.min(limit), Instant::now() + TICK);
            // The file knows of a record before the cluster can.
            if let Some(Err(error)) = self.file.as_mut().map(|file| file.announce(due)) {
                self.report.send_modify(|progress| progress.counts.save_error = Some(error.to_string()));
                break;
            }
            // With the producer's buffer full, what is due waits for a later tick.
            let _ = time::timeout_at(tick, self.send_up_to(due)).await;
            self.collect_until(tick).await;
        }
        while self.pending.iter().any(|queue| !queue.is_empty()) {
            // A failure to save leaves these records unknown in the file, which promises nothing false.
            drop(self.file.as_mut().map(LedgerFile::flush));
            self.collect_until(Instant::now() + TICK).await;
        }
        drop(self.file.map(LedgerFile::close));
        self.ledger
    }

    async fn send_up_to(&mut self, count: usize) {
        for number in self.ledger.entries.len()..count {
            let (lane, value) = (number % self.pending.len(), self.ledger.stamp.value(number));
            let partition = self.lanes[lane];
            let message = Message { partition: Some(partition), value: Some(&value), ..Message::default() };
            let queued = self.producer.send(message).await;
            let sent = self.ledger.started.elapsed();
            self.ledger.entries.push(Entry { partition, fate: Fate::Unknown, sent, took: Duration::ZERO });
            self.report.send_modify(|progress| progress.counts.sent += 1);
            match queued {
                Ok(delivery) => self.pending[lane].push_back((number, delivery)),
                Err(error) => self.settle(number, Outcome::Refused(error)),
            }
        }
    }

    /// Notes each outcome as it comes, so that a record's time is not rounded up to a tick.
    async fn collect_until(&mut self, tick: Instant) {
        loop {
            for lane in 0..self.pending.len() {
                while let Some(&(number, ref delivery)) = self.pending[lane].front()
                    && let Some(outcome) = delivery.peek()
                {
                    self.pending[lane].pop_front();
                    self.settle(number, outcome);
                }
            }
            let oldest = self.pending.iter().filter_map(VecDeque::front);
            let oldest = Vec::from_iter(oldest.map(|(_, delivery)| delivery.clone().into_future()));
            if oldest.is_empty() {
                return time::sleep_until(tick).await;
            }
            if time::timeout_at(tick, select_all(oldest)).await.is_err() || Instant::now() >= tick {
                return;
            }
        }
    }

    fn settle(&mut self, number: usize, outcome: Outcome) {
        let (fate, error) = match outcome {
            Outcome::Acknowledged(offset) => (Fate::Acknowledged(offset), None),
            Outcome::Sent => (Fate::Unknown, None),
            Outcome::Refused(error) => (Fate::Refused, Some(error)),
            Outcome::Unknown(error) => (Fate::Unknown, Some(error)),
        };
        let Ledger { entries, first_error, errors, started, .. } = &mut self.ledger;
        let entry = &mut entries[number];
        (entry.fate, entry.took) = (fate, started.elapsed() - entry.sent);
        if let Some(file) = &mut self.file {
            file.settle(number, entry);
        }
        self.report.send_modify(|Progress { counts, acknowledged_up_to }| {
            match fate {
                Fate::Acknowledged(_) => {
                    counts.acknowledged += 1;
                    acknowledged_up_to[number % self.lanes.len()] = number as u64 + 1;
                }
                Fate::Refused => counts.refused += 1,
                Fate::Unknown => counts.unknown += 1,
            }
            if let Some(error) = error {
                first_error.get_or_insert_with(|| error.to_string());
                for tally in [errors, &mut counts.errors] {
                    *tally.entry(kind(&error)).or_default() += 1;
                }
            }
        });
    }
}

/// Leaves out addresses and messages, so that there are few kinds.
fn kind(error: &Error) -> String {
    match error {
        Error::Server { error, .. } => format!("{error:?}"),
        Error::Connect { .. } | Error::HungUp { .. } | Error::Broken { .. } => "Disconnected".into(),
        Error::Timeout { .. } | Error::Expired(_) => "TimedOut".into(),
        Error::NoLeader { .. } | Error::UnknownNode(_) => "NoLeader".into(),
        _ => "Other".into(),
    }
}
