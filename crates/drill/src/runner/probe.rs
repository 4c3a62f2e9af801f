//! Looks whether a phase's expectations are true: by the loads, by new clients, and by a node's reports.

use std::time::{Duration, Instant};

use futures_util::future::join_all;
use highwater_admin::report::Partition;
use highwater_admin::words::list;
use highwater_client::{Consumer, ConsumerOptions, Error, Message, NewTopic, Outcome, Producer, ProducerOptions};
use highwater_common::{IncarnationId, NodeId, Offset};
use kafka_protocol::ResponseError;
use tokio::time::{sleep, timeout};

use super::stage::Stage;
use super::{PATIENCE, TOPIC, Trouble, balance, check, soon, until};
use crate::ledger::Load;
use crate::report::Check;
use crate::script::{Expectation, Leadership, Writes};

/// How long nothing must happen for an outage to count as begun.
const ONSET: Duration = Duration::from_millis(300);
/// How long one try may take, when something is expected to work.
const TRY: Duration = Duration::from_secs(3);
const GROUP: &str = "drill-probe";

/// What was seen, which is `Ok` if it is as wanted.
pub type Sight = Result<String, Trouble>;

pub struct Probe<'a> {
    pub stage: &'a Stage,
    pub loads: &'a [(String, Load)],
    /// The topic as the phase found it, if an expectation is about that.
    pub placed: &'a [Partition],
}

impl Probe<'_> {
    /// Waits until all have come true. Then an outage must last throughout `hold`, and the rest be true after it.
    pub async fn judge(&self, expected: &[Expectation], within: Duration, hold: Duration) -> Vec<Check> {
        let comes_true = async |it: &Expectation| {
            until(within, async || self.look(it, if it.is_outage() { ONSET } else { TRY.min(within) }).await).await
        };
        let stays_true = async |it: &Expectation| {
            if it.is_outage() {
                return self.look(it, hold).await;
            }
            sleep(hold).await;
            comes_true(it).await
        };
        let mut sights = join_all(expected.iter().map(comes_true)).await;
        if sights.iter().all(Result::is_ok) {
            (sights, ()) = tokio::join!(join_all(expected.iter().map(stays_true)), sleep(hold));
        }
        expected.iter().zip(sights).map(|(it, sight)| check(it.to_string(), sight)).collect()
    }

    /// Something that should happen has `window` to do so, and an outage must fill it.
    async fn look(&self, expected: &Expectation, window: Duration) -> Sight {
        let health = async || Ok::<_, Trouble>(self.stage.admin()?.health(soon()).await?);
        let happened = match expected {
            Expectation::Writes(name, writes) => {
                let (_, load) = self.loads.iter().find(|it| it.0 == *name).expect("the file's names are checked");
                return self.writes(load, *writes, window).await;
            }
            Expectation::Reads(_) => within(window, async |deadline| self.read(deadline).await).await,
            // A long partition takes more than one try's time.
            Expectation::Replay(_) if !expected.is_outage() => self.replay(Instant::now() + PATIENCE).await,
            Expectation::Replay(_) => within(window, async |deadline| self.replay(deadline).await).await,
            Expectation::Damage(wanted) => {
                return self.stage.flip.as_ref().expect("the file is checked").look(*wanted).await;
            }
            Expectation::LeaderCounts(wanted) => return balance::leader_counts(self.stage, *wanted).await,
            Expectation::Outbound(wanted) => return balance::outbound(self.stage, *wanted).await,
            Expectation::Placement(wanted) => return balance::placement(self.stage, self.placed, *wanted).await,
            Expectation::Commits(_) => within(window, async |deadline| self.commit(deadline).await).await,
            Expectation::TopicChanges(_) => within(window, async |deadline| self.change_topics(deadline).await).await,
            Expectation::Registration(_) => within(window, async |_| self.stage.registered().await).await,
            Expectation::HighWatermark(_) => {
                let first = self.high_watermark().await?;
                let advances = async || {
                    let now = self.high_watermark().await?;
                    sight(now > first, format!("it went from {first} to {now}"))
                };
                until(window, advances).await
            }
            Expectation::Leader(wanted) => {
                return leadership(*wanted, self.stage.cast.leader, self.stage.partition().await?.leader_id);
            }
            Expectation::ActiveController(wanted) => {
                return leadership(*wanted, self.stage.cast.active, health().await?.control_plane.leader_id);
            }
            Expectation::Isr(size) => {
                let isr = self.stage.partition().await?.isr;
                return sight(isr.len() == *size, format!("the ISR is [{}]", list(&isr)));
            }
            Expectation::ControlPlane(wanted) | Expectation::DataPlane(wanted) => {
                let health = health().await?;
                let (verdict, mut reasons) = match expected {
                    Expectation::ControlPlane(_) => (health.control_plane.verdict, health.control_plane.reasons),
                    _ => (health.data_plane.verdict, health.data_plane.reasons),
                };
                reasons.insert(0, format!("{verdict:?}").to_lowercase());
                return sight(verdict == *wanted, reasons.join("; "));
            }
        };
        match happened {
            Ok(seen) => sight(!expected.is_outage(), seen),
            Err(Trouble(seen)) => sight(expected.is_outage(), seen),
        }
    }

    async fn writes(&self, load: &Load, wanted: Writes, window: Duration) -> Sight {
        if wanted == Writes::Flow {
            let flows = load.makes_progress(window).await;
            let which = if flows { "every partition" } else { "not every partition" };
            return sight(flows, format!("{which} acknowledged a new record"));
        }
        let before = load.acknowledged();
        sleep(window).await;
        let more = load.acknowledged() - before;
        let seen = sight(more == 0, format!("{more} records were acknowledged in {window:?}"))?;
        if wanted == Writes::Stall { Ok(seen) } else { until(TRY, async || self.refusal(wanted).await).await }
    }

    /// A load retries, and so looks the same whether it is refused or kept waiting. One short send tells them apart.
    async fn refusal(&self, wanted: Writes) -> Sight {
        let options = ProducerOptions { idempotent: false, delivery_timeout: TRY / 3, ..Default::default() };
        let producer = Producer::open(&self.stage.client(), TOPIC, options).await?;
        let message = Message { partition: Some(self.stage.watched), value: Some(b"probe"), ..Default::default() };
        match producer.send(message).await?.await {
            // The code alone does not promise that nothing was appended, so a client leaves the outcome open.
            Outcome::Refused(error) | Outcome::Unknown(error) if wanted == Writes::DiskFull => {
                let seen = error.to_string();
                sight(error.code() == Some(ResponseError::KafkaStorageError) && seen.contains(" is full"), seen)
            }
            Outcome::Refused(error) => sight(error.code() == Some(ResponseError::NotEnoughReplicas), error.to_string()),
            Outcome::Unknown(error) => Err(error.into()),
            Outcome::Acknowledged(_) | Outcome::Sent => Err(Trouble::new("a record was acknowledged")),
        }
    }

    async fn read(&self, deadline: Instant) -> Sight {
        let retry_for = deadline.saturating_duration_since(Instant::now());
        let options = ConsumerOptions { max_wait: Duration::ZERO, partition_bytes: 1, retry_for, ..Default::default() };
        let mut consumer = Consumer::open(&self.stage.client(), TOPIC, options).await?;
        consumer.assign(self.stage.watched, Offset(0))?;
        let has_read = !consumer.poll(deadline).await?.is_empty();
        sight(has_read, format!("a new consumer read {}", if has_read { "the partition" } else { "nothing" }))
    }

    /// Reads every offset of the watched partition. A damaged batch is held against the drill, whatever later tries see.
    async fn replay(&self, deadline: Instant) -> Sight {
        let (end, retry_for) = (self.high_watermark().await?, deadline.saturating_duration_since(Instant::now()));
        let options = ConsumerOptions { retry_for, ..Default::default() };
        let (mut consumer, mut next) = (Consumer::open(&self.stage.client(), TOPIC, options).await?, 0);
        consumer.assign(self.stage.watched, Offset(0))?;
        while next < end && Instant::now() < deadline {
            let polled = consumer.poll(deadline).await;
            if let Err(error @ Error::Batch { .. }) = &polled {
                self.stage.served_damage.get_or_init(|| error.to_string());
            }
            for record in polled? {
                sight(record.offset.0 == next, format!("offset {} came in place of {next}", record.offset))?;
                next += 1;
            }
        }
        sight(next >= end && end > 0, format!("a new consumer read {} of {end} records", next.min(end)))
    }

    async fn commit(&self, deadline: Instant) -> Sight {
        let commits = [((TOPIC.to_owned(), self.stage.watched), Offset(0))].into();
        self.stage.client().commit(GROUP, &commits, deadline).await?;
        Ok("an offset was committed".into())
    }

    /// The creation decides, since a deletion that fails after it would pass for a blocked change.
    async fn change_topics(&self, deadline: Instant) -> Sight {
        let (client, name) = (self.stage.client(), format!("drill-probe-{}", IncarnationId::random()));
        client
            .create_topic(&NewTopic { name: name.clone(), partitions: Some(1), ..Default::default() }, deadline)
            .await?;
        let deleted = client.delete_topic(&name, deadline).await;
        Ok(format!("a topic was created{}", if deleted.is_ok() { " and deleted" } else { "" }))
    }

    async fn high_watermark(&self) -> Result<i64, Trouble> {
        self.stage.partition().await?.high_watermark.ok_or_else(|| Trouble::new("no leader tells its high watermark"))
    }
}

/// Tries until one attempt succeeds or the window ends.
async fn within(window: Duration, attempt: impl AsyncFn(Instant) -> Sight) -> Sight {
    let deadline = Instant::now() + window;
    let tries = until(window, async || attempt(deadline).await);
    timeout(window + TRY, tries).await.unwrap_or_else(|_| Err(Trouble::new("no answer in time")))
}

pub fn sight(is_wanted: bool, seen: String) -> Sight {
    if is_wanted { Ok(seen) } else { Err(Trouble(seen)) }
}

fn leadership(wanted: Leadership, before: Option<NodeId>, now: Option<i32>) -> Sight {
    let Some(now) = now.map(NodeId) else { return sight(wanted == Leadership::None, "nobody leads".into()) };
    match before.filter(|&before| before != now) {
        Some(before) => sight(wanted == Leadership::Moved, format!("node {now} leads in place of node {before}")),
        None => sight(wanted == Leadership::Unchanged, format!("node {now} still leads")),
    }
}
