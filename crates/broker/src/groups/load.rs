//! Reads a partition of the offsets topic into a shard's loader.

use std::ops::ControlFlow;
use std::time::Duration;

use highwater_common::Timestamp;
use highwater_coordinator::Loader;
use highwater_log::Wait;
use highwater_wire::batch;

use crate::hosted::Hosted;
use crate::node::Node;

const READ_BYTES: usize = 1 << 20;
/// With no pause at all, the first of many members that start together has a generation to itself before the next one
/// arrives. Undoing that takes a heartbeat interval, and two with a cooperative assignor.
const MIN_INITIAL_DELAY: Duration = Duration::from_millis(100);

/// Replays the whole log, committed or not: a leader never truncates, so all of it commits or the epoch ends.
/// It waits for the disk.
pub fn replay(node: &Node, hosted: &Hosted) -> Result<Loader, String> {
    let mut config = node.config.groups.clone();
    config.initial_rebalance_delay = config.initial_rebalance_delay.max(MIN_INITIAL_DELAY);
    let mut loader = Loader::new(config, rand::random());
    let (mut next, end) = hosted.look(|partition| (partition.log.start(), partition.log.end()));
    let mut buffer = Vec::new();
    while let Some(plan) = hosted.look(|it| it.log.plan_read(next.max(it.log.start()), end, READ_BYTES, true)) {
        let read = plan.resolve_checked(Wait::Yes, Timestamp::now()).and_then(|slice| {
            let Some(slice) = slice else { return Ok(end) };
            buffer.resize(slice.size(), 0);
            slice.read_into(&mut buffer, Wait::Yes).map(|()| slice.next_offset())
        });
        let from = std::mem::replace(&mut next, read.map_err(|error| node.read_failed(error).to_string())?);
        for batch in batch::batches(&buffer) {
            let replayed = batch.and_then(|batch| {
                batch.verify_crc()?;
                batch.for_each_record(|record| match loader.replay(record.key.unwrap_or_default(), record.value) {
                    Ok(()) => ControlFlow::Continue(()),
                    Err(error) => ControlFlow::Break(format!("at offset {}, {error}", record.offset)),
                })
            });
            replayed.map_err(|error| format!("after offset {from}, {error}"))?.map_or(Ok(()), Err)?;
        }
        buffer.clear();
    }
    Ok(loader)
}
