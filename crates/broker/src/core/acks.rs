//! Writes that wait for the high watermark.

use std::collections::VecDeque;

use highwater_common::Offset;
use kafka_protocol::ResponseError;

/// How a wait for the high watermark ends. After an error the records may or may not survive.
pub type Outcome = Result<(), ResponseError>;

/// Waiters of type `W`, by the offset that the high watermark must reach.
#[derive(Debug)]
pub struct Waiting<W>(VecDeque<(Offset, W)>);

impl<W> Default for Waiting<W> {
    fn default() -> Self {
        Self(VecDeque::new())
    }
}

impl<W> Waiting<W> {
    pub fn push(&mut self, until: Offset, waiter: W) {
        // Only a retried batch waits for less than the last waiter does.
        let place = self.0.iter().rposition(|(other, _)| *other <= until).map_or(0, |before| before + 1);
        self.0.insert(place, (until, waiter));
    }

    pub fn pop_committed(&mut self, high_watermark: Offset) -> Option<W> {
        self.0.pop_front_if(|(until, _)| *until <= high_watermark).map(|(_, waiter)| waiter)
    }

    pub fn take_all(&mut self) -> impl Iterator<Item = W> + use<W> {
        std::mem::take(&mut self.0).into_iter().map(|(_, waiter)| waiter)
    }

    pub fn retain(&mut self, mut keep: impl FnMut(&W) -> bool) {
        self.0.retain(|(_, waiter)| keep(waiter));
    }
}
