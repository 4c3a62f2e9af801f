//! One shard's task, for one leader epoch: loads it, takes turns with it, and loads it again after a failed write.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use highwater_common::Timestamp;
use highwater_coordinator::Now;
use kafka_protocol::ResponseError;
use tokio::sync::mpsc;
use tokio::time::sleep_until;
use tracing::{debug, error};

use super::{Door, Ended, Journal, Led, Machine};

/// Most loads take less, and their requests just wait. After it, they are told that the load is in progress.
const LOAD_GRACE: Duration = Duration::from_millis(500);
const RELOAD_PAUSE: Duration = Duration::from_secs(10);
const MAX_REQUESTS_IN_TURN: usize = 256;

type Inbox<M> = mpsc::Receiver<<M as Machine>::Message>;

pub async fn run<M: Machine>(partition: Led, door: Door<M>, mut inbox: Inbox<M>, weights: Arc<AtomicUsize>) {
    let name = format!("{}-{}", M::TOPIC, partition.hosted.id.index);
    loop {
        let loaded = tokio::select! {
            loaded = partition.load(M::loader(&partition.node)) => loaded,
            () = refuse_all::<M>(&mut inbox, LOAD_GRACE, ResponseError::CoordinatorLoadInProgress) => return,
        };
        let ended = match loaded {
            Ok(loader) => {
                let machine = M::start(loader, &partition, door.clone(), now());
                let (journal, share) = (Journal::new(partition.clone()), Share { all: &weights, own: 0 });
                Serving { machine, journal, share }.run(&mut inbox).await
            }
            Err(ended) => ended,
        };
        match ended {
            Ended::Failed(why) if partition.high_watermark().is_ok() => {
                error!("what {name} coordinates is unavailable: {why}");
                let refusing = refuse_all::<M>(&mut inbox, Duration::ZERO, ResponseError::CoordinatorNotAvailable);
                let _ = tokio::time::timeout(RELOAD_PAUSE, refusing).await;
            }
            _ => return debug!("no longer coordinating {name}"),
        }
    }
}

async fn refuse_all<M: Machine>(inbox: &mut Inbox<M>, after: Duration, error: ResponseError) {
    tokio::time::sleep(after).await;
    while let Some(message) = inbox.recv().await {
        M::refuse(message, error);
    }
}

fn now() -> Now {
    Now { instant: Instant::now(), wall: Timestamp::now() }
}

/// One shard's part in the sum of a broker's.
struct Share<'a> {
    all: &'a AtomicUsize,
    own: usize,
}

impl Share<'_> {
    fn others(&self) -> usize {
        self.all.load(Ordering::Relaxed) - self.own
    }

    fn set(&mut self, own: usize) {
        if own != self.own {
            self.all.fetch_add(own.wrapping_sub(std::mem::replace(&mut self.own, own)), Ordering::Relaxed);
        }
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        self.set(0);
    }
}

struct Serving<'a, M: Machine> {
    machine: M,
    journal: Journal<M::Response>,
    share: Share<'a>,
}

impl<M: Machine> Serving<'_, M> {
    async fn run(mut self, inbox: &mut Inbox<M>) -> Ended {
        let mut messages = Vec::new();
        let mut timer = std::pin::pin!(sleep_until(Instant::now().into()));
        loop {
            if let Err(ended) = self.turn(now(), &mut messages) {
                return ended;
            }
            let due = self.machine.next_deadline().into_iter().chain(self.journal.next_deadline()).min();
            // Waking early costs one idle turn, which is less than moving the timer for every request.
            if let Some(due) = due.filter(|&due| timer.is_elapsed() || due < timer.deadline().into_std()) {
                timer.as_mut().reset(due.into());
            }
            let (oldest_commit, mut has_settled) = (self.journal.oldest_commit.as_mut(), false);
            tokio::select! {
                biased;
                Some(_) = async { Some(oldest_commit?.await) } => has_settled = true,
                () = &mut timer, if due.is_some() => {}
                _ = inbox.recv_many(&mut messages, MAX_REQUESTS_IN_TURN) => {}
            }
            self.journal.oldest_commit.take_if(|_| has_settled);
        }
    }

    fn turn(&mut self, now: Now, messages: &mut Vec<M::Message>) -> Result<(), Ended> {
        let Self { machine, journal, share } = self;
        machine.set_others(share.others());
        messages.drain(..).try_for_each(|message| machine.take(journal, now, message))?;
        if machine.next_deadline().is_some_and(|due| due <= now.instant) {
            machine.tick(journal, now)?;
        }
        share.set(machine.weight());
        journal.append(now)?;
        journal.release(now.instant)?;
        machine.on_committed(&journal.partition, journal.committed);
        Ok(())
    }
}
