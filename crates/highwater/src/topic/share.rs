//! `topic consume --group`: reads this member's share of a topic, and commits only what it has written.
//!
//! A thread writes the output, so that a slow reader holds up neither heartbeats nor Ctrl-C.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io::{self, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use highwater_client::{self as client, Cluster, ConsumedRecord, Consumer, Member};
use highwater_common::Offset;
use kafka_protocol::ResponseError;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::consume::Consume;
use crate::output::{self, Output};
use crate::signals::StopSignals;
use crate::target::Target;

const COMMIT_INTERVAL: Duration = Duration::from_secs(1);
/// Records are written about this much at a time. A write that fails counts as not made, and so is read again.
const WRITE_BYTES: usize = 32 << 10;
/// How long the end waits for a write that is under way.
const LAST_WRITE_PATIENCE: Duration = Duration::from_secs(1);
/// How long one wait for records lasts, and how often a member that is done asks whether more partitions are coming.
const TICK: Duration = Duration::from_millis(200);

type Offsets = BTreeMap<i32, Offset>;

struct Share<'a> {
    flags: &'a Consume,
    group: &'a str,
    target: &'a Target,
    out: Output,
    kafka: Cluster,
    member: Member,
    consumer: Consumer,
    /// Where each partition ended at the start. `None` when following.
    ends: Option<Offsets>,
    left: u64,
    /// Fetched, and not yet handed to the writer.
    queue: VecDeque<ConsumedRecord>,
    /// At most one write, which gives the offsets after its records.
    writing: JoinSet<io::Result<Offsets>>,
    /// For each partition that it owns, the offset after all that is written.
    written: Offsets,
    committed: Offsets,
}

pub async fn run(flags: &Consume, group: &str, target: &Target, out: Output) -> Result<()> {
    // A client id of its own lets `group describe` tell this member's fetches from those of others on the host.
    let kafka = target.kafka(target.deadline()).await?.renamed(&format!("highwater-cli-{}", std::process::id()));
    let consumer = flags.consumer(&kafka, target).await?;
    let bounds = flags.bounds(&kafka, target.deadline()).await?;
    let mut share = Share {
        member: Member::new(&kafka, group, consumer.topic()),
        ends: (!flags.follow).then(|| bounds.into_iter().map(|(partition, log)| (partition, *log.end())).collect()),
        left: flags.max_messages.unwrap_or(u64::MAX),
        queue: VecDeque::new(),
        writing: JoinSet::new(),
        written: Offsets::new(),
        committed: Offsets::new(),
        flags,
        group,
        target,
        out,
        kafka,
        consumer,
    };
    let mut signals = StopSignals::new()?;
    let outcome = tokio::select! {
        outcome = share.read() => outcome,
        () = signals.next() => Ok(()),
    };
    let ended = share.finish().await;
    match outcome {
        Err(error) if !error.is::<output::ClosedPipe>() => Err(error),
        _ => ended,
    }
}

impl Share<'_> {
    async fn read(&mut self) -> Result<()> {
        loop {
            match self.read_as_member().await {
                Err(error) if error.downcast_ref().is_some_and(client::Error::is_fenced) => {
                    output::say("The group has dropped this member. It joins again, and records may repeat.");
                    self.written.clear();
                    self.queue.clear();
                    self.member.start_over();
                    self.await_write().await?;
                    self.consumer = self.flags.consumer(&self.kafka, self.target).await?;
                }
                Err(error) if code_of(&error) == Some(ResponseError::GroupIdNotFound) => {
                    return Err(error.context("cannot join; this command needs a group without classic members"));
                }
                outcome => return outcome,
            }
        }
    }

    async fn read_as_member(&mut self) -> Result<()> {
        let (mut commit_due, mut last_progress) = (Instant::now() + COMMIT_INTERVAL, Instant::now());
        loop {
            if Instant::now() >= self.member.due() {
                self.member.heartbeat(self.target.deadline()).await?;
            }
            if Instant::now() >= commit_due {
                self.commit().await?;
                commit_due = Instant::now() + COMMIT_INTERVAL;
            }
            let wake = self.member.due().min(commit_due).min(Instant::now() + TICK);
            if !self.writing.is_empty() {
                tokio::select! {
                    done = self.await_write() => done?,
                    () = sleep_until(wake) => {}
                }
                last_progress = Instant::now();
            } else if self.left == 0 {
                return Ok(());
            } else if let Some(partitions) = self.member.reassignment().cloned() {
                self.reassign(partitions).await?;
                last_progress = Instant::now();
            } else if !self.queue.is_empty() {
                self.start_write()?;
            } else {
                let unfinished = self.unfinished();
                if self.ends.is_some() && unfinished.is_empty() && self.has_all_its_share().await? {
                    return Ok(());
                }
                if self.ends.is_some() && last_progress.elapsed() > self.target.timeout {
                    let (group, timeout) = (self.group, self.target.timeout);
                    if unfinished.is_empty() {
                        bail!("group {group:?} is still rebalancing after {timeout:?}; see `highwater group describe`");
                    }
                    bail!("no record came within {timeout:?} from partitions {}", output::list(unfinished));
                }
                let mut records = self.consumer.poll(wake).await?;
                records.retain(|record| record.offset < self.end_of(record.partition));
                self.queue = records.into();
            }
        }
    }

    fn end_of(&self, partition: i32) -> Offset {
        self.ends.as_ref().map_or(Offset(i64::MAX), |ends| ends.get(&partition).copied().unwrap_or(Offset(0)))
    }

    /// With nothing left to write, what the consumer has passed over holds no record, and counts as written.
    fn unfinished(&mut self) -> Vec<i32> {
        let mut unfinished = Vec::new();
        for (partition, written) in self.written.clone() {
            let end = self.end_of(partition);
            let passed = self.consumer.position(partition).map_or(written, |position| position.min(end).max(written));
            self.written.insert(partition, passed);
            match passed < end {
                true => unfinished.push(partition),
                false => self.consumer.unassign(partition),
            }
        }
        unfinished
    }

    /// A member that joins a busy group starts with nothing, and must not take that for the end.
    async fn has_all_its_share(&self) -> Result<bool> {
        let group = self.kafka.group(self.group, self.target.deadline()).await?.unwrap_or_default();
        let own = group.members.iter().find(|member| member.id == self.member.id());
        let assigned = own.map(|own| BTreeSet::from_iter(own.assigned.iter().flat_map(|(_, partitions)| partitions)));
        Ok(group.state == "Stable" && assigned.is_some_and(|assigned| assigned.into_iter().eq(self.written.keys())))
    }

    /// Commits before it lets go, so that the next owner neither skips nor repeats a record.
    async fn reassign(&mut self, partitions: BTreeSet<i32>) -> Result<()> {
        self.commit().await?;
        self.queue.clear();
        self.written.retain(|partition, _| partitions.contains(partition));
        // The topic may have grown since the last consumer looked.
        self.consumer = self.flags.consumer(&self.kafka, self.target).await?;
        let (name, deadline) = (self.flags.name.get(), self.target.deadline());
        if self.written.len() < partitions.len() {
            let commits = self.kafka.committed(self.group, deadline).await?;
            for (partition, log) in self.flags.bounds(&self.kafka, deadline).await? {
                if !partitions.contains(&partition) || self.written.contains_key(&partition) {
                    continue;
                }
                let start = match commits.get(&(name.to_owned(), partition)) {
                    Some(committed) if log.contains(committed) => *committed,
                    Some(committed) => {
                        let start = self.flags.start_in(partition, &log)?;
                        output::say(format!("Partition {partition} has no offset {committed}; reading from {start}."));
                        start
                    }
                    None => self.flags.start_in(partition, &log)?,
                };
                self.written.insert(partition, start);
            }
        }
        for (&partition, &position) in &self.written {
            self.consumer.assign(partition, position)?;
        }
        self.member.own(self.written.keys().copied().collect());
        Ok(())
    }

    fn start_write(&mut self) -> Result<()> {
        let (mut bytes, mut after, on_terminal) = (Vec::new(), Offsets::new(), io::stdout().is_terminal());
        while bytes.len() < WRITE_BYTES && self.left > 0 {
            let Some(record) = self.queue.pop_front() else { break };
            self.flags.print(&record, self.out, on_terminal, &mut bytes)?;
            after.insert(record.partition, Offset(record.offset.0.saturating_add(1)));
            self.left -= 1;
        }
        self.writing.spawn_blocking(move || {
            let mut stdout = io::stdout().lock();
            stdout.write_all(&bytes).and_then(|()| stdout.flush()).map(|()| after)
        });
        Ok(())
    }

    /// Safe to cancel.
    async fn await_write(&mut self) -> Result<()> {
        let Some(done) = self.writing.join_next().await else { return Ok(()) };
        output::written(done?.map(|after| {
            for (partition, offset) in after {
                self.written.entry(partition).and_modify(|written| *written = offset);
            }
        }))
    }

    async fn commit(&mut self) -> Result<()> {
        self.committed.retain(|partition, _| self.written.contains_key(partition));
        let mut news = self.written.clone();
        news.retain(|partition, offset| self.committed.get(partition) != Some(offset));
        if !news.is_empty() {
            self.member.commit(&news, self.target.deadline()).await?;
            self.committed.extend(news);
        }
        Ok(())
    }

    async fn finish(mut self) -> Result<()> {
        let wrote = timeout(LAST_WRITE_PATIENCE, self.await_write()).await.unwrap_or(Ok(()));
        let deadline = self.target.deadline();
        let committed = self.commit().await.context("the last commit failed, so records may repeat");
        let left = self.member.leave(deadline).await.context("cannot leave the group");
        committed.and(left).and(wrote)
    }
}

fn code_of(error: &anyhow::Error) -> Option<ResponseError> {
    error.downcast_ref().and_then(client::Error::code)
}
