//! Asks leaders whether their ISRs should change, and carries their proposals to the controller.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::control::{AlterIsr, IsrProposal};
use tokio::sync::mpsc;
use tracing::{debug, info};

use super::CONTROL_CALL;
use crate::hosted::{Chore, Hosted};
use crate::node::Node;
use crate::progress::off_thread_if;

/// How often a leader with a follower behind it is looked at.
const REVIEW_INTERVAL: Duration = Duration::from_millis(100);
/// Less often while there are so many that this would take over a twentieth of the time, but still a few times within
/// `replica.lag.time.max.ms`. Or the reviews would slow the catching up that ends them.
const REST_FOR_EACH_BUSY: u32 = 20;
const MAX_PROPOSALS_IN_REQUEST: usize = 10_000;
/// More reviews than this at once leave the network thread.
const MAX_INLINE_REVIEWS: usize = 1000;

type Proposed = (Arc<Hosted>, IsrProposal);

pub async fn run(node: Arc<Node>) {
    // A partition has one proposal outstanding in each of its epochs, which is what bounds this.
    let (proposals, to_send) = mpsc::unbounded_channel();
    let at_once = async {
        loop {
            node.chores.wanted(Chore::ReviewNow).await;
            review(&node, Chore::ReviewNow, &proposals);
            tokio::task::yield_now().await;
        }
    };
    let in_time = async {
        let mut interval = REVIEW_INTERVAL;
        loop {
            node.chores.wanted(Chore::ReviewLater).await;
            let due = Instant::now() + interval;
            tokio::time::sleep_until(due.into()).await;
            // After a pause of this process, followers look late through no fault of theirs. They get a round to fetch.
            if due.elapsed() < 10 * REVIEW_INTERVAL {
                let started = Instant::now();
                review(&node, Chore::ReviewLater, &proposals);
                let rest = started.elapsed() * REST_FOR_EACH_BUSY;
                interval = rest.min(node.config.replica_lag_time_max / 8).max(REVIEW_INTERVAL);
            }
        }
    };
    tokio::join!(at_once, in_time, send(&node, to_send));
}

fn review(node: &Node, chore: Chore, proposals: &mpsc::UnboundedSender<Proposed>) {
    let (now, max_lag) = (Instant::now(), node.config.replica_lag_time_max);
    let due = node.chores.take(chore);
    let is_many = due.len() > MAX_INLINE_REVIEWS;
    let review_all = || {
        for hosted in due {
            // Copied, so that the image is not locked while this waits for a partition.
            let eligible: Vec<_> = {
                let image = node.image.read();
                let replicas = image.partition(hosted.id).into_iter().flat_map(|partition| &partition.replicas);
                replicas.filter_map(|&id| Some((id, image.broker(id).filter(|broker| !broker.fenced)?.epoch))).collect()
            };
            let proposal = hosted.change(|partition| {
                partition.replica.retain_waiters(|ack| !ack.is_closed());
                let is_eligible = |id, epoch| eligible.contains(&(id, epoch));
                partition.replica.review(now, hosted.id, partition.log.end(), max_lag, is_eligible)
            });
            if let Some(proposal) = proposal {
                let _ = proposals.send((hosted, proposal));
            }
        }
    };
    off_thread_if(is_many, review_all);
}

async fn send(node: &Node, mut to_send: mpsc::UnboundedReceiver<Proposed>) {
    let controller = node.controller.lane();
    let mut batch = Vec::new();
    while to_send.recv_many(&mut batch, MAX_PROPOSALS_IN_REQUEST).await > 0 {
        let epoch = node.broker_epoch().expect("a leader is registered");
        let (partitions, proposals): (Vec<_>, _) = batch.drain(..).unzip();
        let request = AlterIsr { broker: node.id, epoch, proposals };
        let results = match controller.call(&request, Instant::now() + CONTROL_CALL).await {
            Ok(decided) => decided.value.into_iter().map(|result| result.map_err(|refusal| refusal.message)).collect(),
            Err(error) => vec![Err(error.to_string()); partitions.len()],
        };
        let mut accepted = Vec::new();
        for ((hosted, proposal), result) in partitions.iter().zip(&request.proposals).zip(results) {
            match result {
                Ok(()) => accepted.push((hosted, proposal)),
                Err(why) => {
                    debug!("the ISR of {}-{} stays as it is: {why}", hosted.topic, hosted.id.index);
                    hosted.change(|partition| partition.replica.on_proposal_failed(Instant::now(), proposal));
                }
            }
        }
        if let [(hosted, proposal), others @ ..] = &accepted[..] {
            let members = proposal.keep.iter().chain(proposal.admit.iter().map(|(id, _)| id));
            let isr: Vec<_> = members.map(|id| id.0).collect();
            let more =
                if others.is_empty() { String::new() } else { format!(", and {} other ISRs changed", others.len()) };
            info!("the ISR of {}-{} is now {isr:?}{more}", hosted.topic, hosted.id.index);
        }
    }
}
