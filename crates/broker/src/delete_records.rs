//! Moves logs' starts on request, and waits until no live replica could bring the records back.

use std::sync::Arc;
use std::time::{Duration, Instant};

use highwater_common::Offset;
use kafka_protocol::ResponseError;

use crate::hosted::Hosted;
use crate::node::Node;

const POLL: Duration = Duration::from_millis(5);

impl Node {
    /// Takes each partition's new start, with -1 for its high watermark. Gives the least start of its live replicas.
    pub async fn delete_records(
        &self,
        asked: Vec<(Arc<Hosted>, i64)>,
        deadline: Instant,
    ) -> Vec<Result<Offset, ResponseError>> {
        let start = |(hosted, offset): &(Arc<Hosted>, i64)| {
            hosted.change(|partition| partition.delete_before((*offset != -1).then_some(Offset(*offset))))
        };
        let mut results = Vec::from_iter(asked.iter().map(start));
        for ((hosted, _), result) in asked.iter().zip(&mut results) {
            if let Ok(start) = *result {
                *result = self.await_start(hosted, start, deadline).await;
            }
        }
        results
    }

    async fn await_start(&self, hosted: &Hosted, start: Offset, deadline: Instant) -> Result<Offset, ResponseError> {
        loop {
            let live = {
                let image = self.image.read();
                let state = image.partition(hosted.id).ok_or(ResponseError::UnknownTopicOrPartition)?;
                let is_live = |id: &_| image.is_unfenced(*id) && !state.offline.contains(id);
                Vec::from_iter(state.replicas.iter().copied().filter(is_live))
            };
            match hosted.look(|partition| partition.low_watermark(&live))? {
                least if least >= start => return Ok(least),
                _ if Instant::now() >= deadline => return Err(ResponseError::RequestTimedOut),
                _ => tokio::time::sleep(POLL).await,
            }
        }
    }
}
