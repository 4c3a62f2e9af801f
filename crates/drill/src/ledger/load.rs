//! Sends numbered records at a steady rate, to one partition after another, and notes what becomes of each.

use std::collections::VecDeque;
use std::time::Duration;

use highwater_client::{Cluster, Delivery, Error, Message, Outcome, Producer, ProducerOptions};
use highwater_common::{Address, IncarnationId};
use tokio::sync::{oneshot, watch};
use tokio::task::JoinHandle;
use tokio::time::{self, Instant};

use super::{Entry, Fate, Ledger, Stamp};

/// How often records leave and outcomes are collected, and so the precision of [`Entry::took`].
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

#[derive(Debug, Default)]
struct Progress {
    sent: usize,
    acknowledged: usize,
    /// For each partition, how many records had been sent in all once its latest acknowledged one was.
    acknowledged_up_to: Vec<usize>,
}

impl Load {
    /// The topic must exist.
    pub async fn start(bootstrap: Vec<Address>, topic: &str, options: LoadOptions) -> Result<Self, Error> {
        let producer = Producer::open(&Cluster::new(bootstrap, "ledger"), topic, options.producer.clone()).await?;
        let partitions = producer.topic().partitions.len();
        let (report, progress) =
            watch::channel(Progress { acknowledged_up_to: vec![0; partitions], ..Default::default() });
        let stamp = Stamp { prefix: format!("{} ", IncarnationId::random()), record_bytes: options.record_bytes };
        let ledger = Ledger { topic: topic.to_owned(), entries: Vec::new(), first_error: None, stamp };
        let sender = Sender { producer, ledger, pending: vec![VecDeque::new(); partitions], report };
        let (stop, stopped) = oneshot::channel();
        Ok(Self { progress, stop, task: tokio::spawn(sender.run(options, stopped)) })
    }

    /// How many records are acknowledged so far.
    pub fn acknowledged(&self) -> usize {
        self.progress.borrow().acknowledged
    }

    /// Waits until every partition has acknowledged a record sent after this call, and says whether that happened.
    #[must_use]
    pub async fn makes_progress(&self, within: Duration) -> bool {
        let mut progress = self.progress.clone();
        let sent = progress.borrow().sent;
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
    /// By partition, since one whose leader is down must not hold up the news of the others.
    pending: Vec<VecDeque<(usize, Instant, Delivery)>>,
    report: watch::Sender<Progress>,
}

impl Sender {
    async fn run(mut self, options: LoadOptions, mut stopped: oneshot::Receiver<()>) -> Ledger {
        let (started, limit) = (Instant::now(), options.max_records as usize);
        while self.ledger.entries.len() < limit && stopped.try_recv() == Err(oneshot::error::TryRecvError::Empty) {
            let due = (started.elapsed().as_secs_f64() * f64::from(options.records_per_second)) as usize;
            let tick = Instant::now() + TICK;
            // With the producer's buffer full, what is due waits for a later tick.
            let _ = time::timeout_at(tick, self.send_up_to(due.min(limit))).await;
            time::sleep_until(tick).await;
            self.collect();
        }
        while self.pending.iter().any(|queue| !queue.is_empty()) {
            time::sleep(TICK).await;
            self.collect();
        }
        self.ledger
    }

    async fn send_up_to(&mut self, count: usize) {
        for number in self.ledger.entries.len()..count {
            let (lane, value) = (number % self.pending.len(), self.ledger.stamp.value(number));
            let partition = lane as i32;
            let message = Message { partition: Some(partition), value: Some(&value), ..Message::default() };
            match self.producer.send(message).await {
                Ok(delivery) => self.pending[lane].push_back((number, Instant::now(), delivery)),
                Err(error) => drop(self.ledger.first_error.get_or_insert(error.to_string())),
            }
            // This stands for a record that was not queued. One that was gets its fate from `collect`.
            self.ledger.entries.push(Entry { partition, fate: Fate::Refused, took: Duration::ZERO });
            self.report.send_modify(|progress| progress.sent = number + 1);
        }
    }

    fn collect(&mut self) {
        for (lane, queue) in self.pending.iter_mut().enumerate() {
            while let Some((number, sent_at, delivery)) = queue.front()
                && let Some(outcome) = delivery.peek()
            {
                let (fate, error) = match outcome {
                    Outcome::Acknowledged(offset) => (Fate::Acknowledged(offset), None),
                    Outcome::Sent => (Fate::Unknown, None),
                    Outcome::Refused(error) => (Fate::Refused, Some(error)),
                    Outcome::Unknown(error) => (Fate::Unknown, Some(error)),
                };
                if self.ledger.first_error.is_none() {
                    self.ledger.first_error = error.map(|error| error.to_string());
                }
                if let Fate::Acknowledged(_) = fate {
                    self.report.send_modify(|progress| {
                        progress.acknowledged += 1;
                        progress.acknowledged_up_to[lane] = number + 1;
                    });
                }
                self.ledger.entries[*number] = Entry { partition: lane as i32, fate, took: sent_at.elapsed() };
                queue.pop_front();
            }
        }
    }
}
