//! A consumer that keeps a ledger of its effects, as an application does in its database, and can be made to crash.
//!
//! A crash falls between processing a batch and committing it, in whichever order those come. It takes the
//! connections, the positions and the batch. What is left is the effects and the group's committed offsets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_client::{Cluster, Commits, ConsumedRecord, ConsumerOptions, OffsetQuery};
use highwater_common::{Address, Offset};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::task::JoinSet;
use tokio::time::sleep;

use super::pipeline::{self, Pipeline};
use super::{PATIENCE, TOPIC, Trouble, check, soon, until};
use crate::report::Check;
use crate::script::{self, Commit};

/// Between batches, which bounds the rate of commits.
const REST: Duration = Duration::from_millis(50);

/// Dropping it stops the consuming.
pub struct Consumer {
    shared: Arc<Shared>,
    _task: JoinSet<()>,
}

struct Shared {
    script: script::Consumer,
    bootstrap: Vec<Address>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    effects: Effects,
    is_to_crash: bool,
    /// Set if the log no longer reaches where the consumer has been.
    beyond_the_log: Option<String>,
}

/// How often each record has had its effect, by partition and offset.
#[derive(Default)]
struct Effects(Vec<Vec<u8>>);

impl Effects {
    /// An inbox notes a record in one transaction with its effect, so the effects themselves are the inbox.
    fn apply(&mut self, partition: i32, offset: Offset, has_inbox: bool) {
        let (partition, offset) = (partition as usize, offset.0 as usize);
        self.0.resize_with(self.0.len().max(partition + 1), Vec::new);
        let counts = &mut self.0[partition];
        counts.resize(counts.len().max(offset + 1), 0);
        counts[offset] = if has_inbox { 1 } else { counts[offset].saturating_add(1) };
    }

    /// The committed records whose number of effects is picked out.
    fn below(&self, commits: &Commits, picks: impl Fn(u8) -> bool) -> Vec<(i32, i64)> {
        let count = |partition: i32, offset: i64| self.0.get(partition as usize)?.get(offset as usize).copied();
        let all = commits.iter().flat_map(|((_, partition), end)| (0..end.0).map(|offset| (*partition, offset)));
        all.filter(|&(partition, offset)| picks(count(partition, offset).unwrap_or(0))).collect()
    }
}

impl Consumer {
    pub fn start(bootstrap: Vec<Address>, script: script::Consumer) -> Self {
        let (shared, mut task) = (Arc::new(Shared { script, bootstrap, state: Mutex::default() }), JoinSet::new());
        let own = shared.clone();
        task.spawn(async move {
            loop {
                drop(own.live().await);
                sleep(REST).await;
            }
        });
        Self { shared, _task: task }
    }

    /// Returns once it has crashed, which takes a batch.
    pub async fn crash(&self) -> Result<(), Trouble> {
        self.shared.state.lock().is_to_crash = true;
        let has_crashed = async || match self.shared.state.lock().is_to_crash {
            true => Err(Trouble::new(format!("{} has no batch to crash in", self.shared.group()))),
            false => Ok(()),
        };
        until(PATIENCE, has_crashed).await
    }

    /// Lets it reach the end of a topic that no longer grows, and compares its commits with its effects.
    pub async fn settle(self, client: &Cluster) -> Vec<Check> {
        let Shared { script, state, .. } = &*self.shared;
        let name = self.shared.group();
        let caught_up = async || {
            let commits = client.committed(name, soon()).await?;
            for end in client.list_offsets(TOPIC, None, OffsetQuery::Latest, soon()).await? {
                let (partition, end) = (end.partition, end.offset.unwrap_or(Offset(0)));
                let at = commits.get(&(TOPIC.to_owned(), partition)).copied().unwrap_or(Offset(0));
                if at != end && state.lock().beyond_the_log.is_none() {
                    return Err(Trouble::new(format!("partition {partition} is committed to {at}, and ends at {end}")));
                }
            }
            Ok(commits)
        };
        let outcome = until(PATIENCE, caught_up).await;
        let mut checks = Vec::new();
        if script.commit == Commit::Transaction {
            let read = until(PATIENCE, async || pipeline::read(client, name).await).await;
            let seen = read.map(|(effects, aborted)| {
                effects.iter().for_each(|&(partition, offset)| state.lock().effects.apply(partition, offset, false));
                format!("{} records are committed, and {aborted} aborted", effects.len())
            });
            checks.push(check(format!("every transaction of {name} ends"), seen));
        }
        let state = state.lock();
        let commits = match state.beyond_the_log.clone().map_or(outcome, |why| Err(Trouble(why))) {
            Ok(commits) => commits,
            Err(trouble) => return vec![check(format!("{name} commits the whole topic"), Err(trouble))],
        };
        let total: i64 = commits.values().map(|offset| offset.0).sum();
        let compare = |verb: &str, is_wanted: bool, picks: fn(u8) -> bool| {
            let found = state.effects.below(&commits, picks);
            let first =
                found.first().map(|(partition, offset)| format!(", first at offset {offset} of {TOPIC}-{partition}"));
            let what = format!("{name} {verb} {}", if is_wanted { "records" } else { "no record" });
            let seen = format!("{} of {total} committed records{}", found.len(), first.unwrap_or_default());
            Check::new(what, found.is_empty() != is_wanted, seen)
        };
        checks.push(compare("skips", script.skips, |count| count == 0));
        checks.push(compare("repeats", script.repeats, |count| count > 1));
        checks
    }
}

impl Shared {
    fn group(&self) -> &str {
        self.script.name.get_ref()
    }

    /// One life, from the committed offsets to a crash. An outage is waited out, since giving up would be a crash too.
    /// With transactions, that does no harm.
    async fn live(&self) -> Result<(), highwater_client::Error> {
        let client = Cluster::new(self.bootstrap.clone(), "drill-consumer");
        let mut consumer = highwater_client::Consumer::open(&client, TOPIC, ConsumerOptions::default()).await?;
        let is_transactional = self.script.commit == Commit::Transaction;
        // It comes first, since it settles the last life's transaction and so the offsets.
        let mut pipeline = if is_transactional { Some(Pipeline::open(&client, self.group()).await?) } else { None };
        let mut commits = client.committed(self.group(), soon()).await?;
        for partition in 0..consumer.topic().partitions.len() as i32 {
            consumer.assign(partition, commits.get(&(TOPIC.to_owned(), partition)).copied().unwrap_or(Offset(0)))?;
        }
        loop {
            sleep(REST).await;
            let batch = match consumer.poll(Instant::now() + PATIENCE).await {
                Ok(batch) if !batch.is_empty() => batch,
                Err(error) if error.code() == Some(ResponseError::OffsetOutOfRange) => {
                    self.state.lock().beyond_the_log = Some(format!("it read records that are gone: {error}"));
                    return std::future::pending().await;
                }
                _ => continue,
            };
            commits.extend(batch.iter().map(|it| ((TOPIC.to_owned(), it.partition), Offset(it.offset.0 + 1))));
            if let Some(pipeline) = &mut pipeline {
                pipeline.write(&batch, &commits).await?;
                if std::mem::take(&mut self.state.lock().is_to_crash) {
                    return Ok(());
                }
                pipeline.commit().await?;
                continue;
            }
            let order = [Commit::Before, Commit::After].map(|step| step == self.script.commit);
            for (step, is_commit) in order.into_iter().enumerate() {
                if step == 1 && std::mem::take(&mut self.state.lock().is_to_crash) {
                    return Ok(());
                }
                if !is_commit {
                    self.process(&batch);
                }
                while is_commit && client.commit(self.group(), &commits, soon()).await.is_err() {
                    sleep(REST).await;
                }
            }
        }
    }

    fn process(&self, batch: &[ConsumedRecord]) {
        let effects = &mut self.state.lock().effects;
        batch.iter().for_each(|record| effects.apply(record.partition, record.offset, self.script.inbox));
    }
}
