//! Hands out producer ids from blocks that the controller has committed, and keeps a block in reserve, so that new
//! producers can start while the quorum is down.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::ProducerId;
use highwater_common::control::{AllocateProducerIds, PRODUCER_ID_BLOCK, ProducerIdBlock};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::{CONTROL_CALL, CONTROL_RETRY};
use crate::node::{Node, Phase};

/// How long a producer waits for a block before it is told to try again.
const MAX_WAIT: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ProducerIds {
    blocks: Mutex<VecDeque<Range<i64>>>,
    taken: Notify,
    refilled: Notify,
}

impl ProducerIds {
    pub async fn next(&self) -> Option<ProducerId> {
        let refilled = self.refilled.notified();
        if let Some(id) = self.take() {
            return Some(id);
        }
        tokio::time::timeout(MAX_WAIT, refilled).await.ok().and_then(|()| self.take())
    }

    /// Without waiting for the controller.
    pub fn take(&self) -> Option<ProducerId> {
        self.taken.notify_one();
        let blocks = &mut *self.blocks.lock();
        let id = blocks.front_mut()?.next();
        blocks.pop_front_if(|block| block.is_empty());
        id.map(ProducerId)
    }

    fn is_low(&self) -> bool {
        self.blocks.lock().iter().map(|block| block.end - block.start).sum::<i64>() < PRODUCER_ID_BLOCK / 2
    }

    pub async fn refill(node: Arc<Node>) {
        node.reached(Phase::Fenced).await;
        let ids = &node.producer_ids;
        loop {
            let Some(epoch) = node.broker_epoch().filter(|_| ids.is_low()) else {
                ids.taken.notified().await;
                continue;
            };
            let request = AllocateProducerIds { broker: node.id, epoch };
            match node.controller.call(&request, Instant::now() + CONTROL_CALL).await {
                Ok(ProducerIdBlock(block)) => {
                    ids.blocks.lock().push_back(block.start.0..block.end.0);
                    ids.refilled.notify_waiters();
                }
                Err(_) => tokio::time::sleep(CONTROL_RETRY).await,
            }
        }
    }
}
