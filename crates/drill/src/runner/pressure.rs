//! Load that a phase puts on one plane: topics that come, change and go, or a producer that writes as fast as it can.
//!
//! Each has a thread and topics of its own, so that it slows the cluster and not the measuring. No ledger counts it.

use std::time::{Duration, Instant};
use std::{io, thread};

use highwater_client::{Cluster, ConfigResource, Error, Message, NewTopic, Producer, ProducerOptions};
use highwater_common::{Address, IncarnationId};
use tokio::sync::{oneshot, watch};
use tokio::time::{sleep, timeout};

use super::soon;
use crate::report::Check;

const FLOOD_RECORD_BYTES: usize = 4 << 10;
/// A flood moves to a new topic after this much, which bounds the disk that it takes.
const FLOOD_TOPIC_BYTES: usize = 256 << 20;
/// The most changes whose latencies are kept.
const MAX_LATENCIES: usize = 1 << 20;
const RETRY_PAUSE: Duration = Duration::from_millis(50);

#[derive(Clone, Copy)]
pub enum Kind {
    Churn,
    Flood,
}

/// Dropping it ends the load.
pub struct Pressure {
    running: watch::Sender<()>,
    outcome: oneshot::Receiver<Check>,
}

impl Pressure {
    pub fn start(kind: Kind, bootstrap: Vec<Address>) -> io::Result<Self> {
        let ((running, stop), (report, outcome)) = (watch::channel(()), oneshot::channel());
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        thread::Builder::new().name("pressure".into()).spawn(move || {
            let worker = Worker { client: Cluster::new(bootstrap, "drill-pressure"), stop };
            drop(report.send(match kind {
                Kind::Churn => runtime.block_on(worker.churn()),
                Kind::Flood => runtime.block_on(worker.flood()),
            }));
        })?;
        Ok(Self { running, outcome })
    }

    /// Says what it achieved. A load that achieved nothing has tested nothing, and does not hold.
    pub async fn stop(self) -> Check {
        drop(self.running);
        self.outcome.await.expect("the load does not panic")
    }
}

struct Worker {
    client: Cluster,
    stop: watch::Receiver<()>,
}

impl Worker {
    fn goes_on(&self) -> bool {
        self.stop.has_changed().is_ok()
    }

    async fn create(&self, name: &str) -> Result<(), Error> {
        let topic = NewTopic { name: name.into(), partitions: Some(3), ..Default::default() };
        self.client.create_topic(&topic, soon()).await.map(drop)
    }

    async fn change(&self, name: &str) -> Result<(), Error> {
        let changes = [("retention.ms".into(), Some("3600000".into()))];
        self.client.alter_configs(&ConfigResource::Topic(name.into()), &changes, false, soon()).await
    }

    async fn churn(self) -> Check {
        let (mut latencies, mut failures) = (Vec::new(), 0);
        while self.goes_on() {
            let (name, began) = (format!("drill-churn-{}", IncarnationId::random()), Instant::now());
            let created = self.create(&name).await;
            let changed = created.and(self.change(&name).await);
            if changed.and(self.client.delete_topic(&name, soon()).await).is_err() {
                failures += 1;
                sleep(RETRY_PAUSE).await;
            } else if latencies.len() < MAX_LATENCIES {
                latencies.push(began.elapsed());
            }
        }
        latencies.sort();
        let at = |percent: usize| latencies.get(latencies.len() * percent / 100).copied().unwrap_or_default();
        let seen = format!("{} topics, p50 {:.1?}, p99 {:.1?}; {failures} failed", latencies.len(), at(50), at(99));
        Check::new("topics are created, changed and deleted meanwhile", !latencies.is_empty(), seen)
    }

    async fn flood(self) -> Check {
        let (began, mut records) = (Instant::now(), 0);
        while self.goes_on() {
            let name = format!("drill-flood-{}", IncarnationId::random());
            match self.fill(&name).await {
                Ok(acknowledged) => records += acknowledged,
                Err(_) => sleep(RETRY_PAUSE).await,
            }
            drop(self.client.delete_topic(&name, soon()).await);
        }
        let rate = (records * FLOOD_RECORD_BYTES as u64) as f64 / f64::from(1 << 20) / began.elapsed().as_secs_f64();
        Check::new("a producer writes as fast as it can meanwhile", records > 0, format!("{rate:.1} MiB/s"))
    }

    /// Gives the number of records that were acknowledged.
    async fn fill(&self, name: &str) -> Result<u64, Error> {
        self.create(name).await?;
        let delivery_timeout = Duration::from_secs(5);
        let options = ProducerOptions { buffer_bytes: 8 << 20, delivery_timeout, ..Default::default() };
        let producer = Producer::open(&self.client, name, options).await?;
        let value = [b'x'; FLOOD_RECORD_BYTES];
        for _ in (0..FLOOD_TOPIC_BYTES / FLOOD_RECORD_BYTES).take_while(|_| self.goes_on()) {
            producer.send(Message { value: Some(&value), ..Default::default() }).await?;
        }
        Ok(timeout(2 * delivery_timeout, producer.flush()).await.map_or(0, |totals| totals.acknowledged))
    }
}
