//! The rates that hold back replicas which are not in sync: Kafka's settings, and the rate that a move carries.

use std::time::Instant;

use highwater_common::config::TopicConfig;
use parking_lot::Mutex;

use crate::core::{Pace, Throttle};
use crate::measure::Counter;
use crate::node::Node;

#[derive(Clone, Copy)]
pub enum Side {
    Leader,
    Follower,
}

#[derive(Default)]
struct Flow {
    throttle: Mutex<Throttle>,
    bytes: Counter,
}

/// By [`Side`].
#[derive(Default)]
pub struct Throttles {
    by_settings: [Flow; 2],
    of_moves: [Flow; 2],
}

/// The throttles that one replica's traffic counts against, with their rates. Most often there is none.
pub struct Brakes<'a> {
    flows: [Option<(&'a Flow, u64)>; 2],
    is_in_sync: bool,
}

fn configured_rate(node: &Node, side: Side) -> Option<u64> {
    match side {
        Side::Leader => node.live().leader_throttle,
        Side::Follower => node.live().follower_throttle,
    }
}

impl Throttles {
    pub fn brakes(&self, node: &Node, side: Side, config: &TopicConfig, index: i32, pace: Pace) -> Brakes<'_> {
        let listed = match side {
            Side::Leader => &config.throttled_leaders,
            Side::Follower => &config.throttled_followers,
        };
        let by_settings = listed.has(index, node.id).then(|| configured_rate(node, side)).flatten();
        let flows = [(&self.by_settings, by_settings), (&self.of_moves, pace.copy_rate)];
        let flows = flows.map(|(flows, rate)| Some((&flows[side as usize], rate?)));
        Brakes { flows, is_in_sync: pace.is_in_sync }
    }

    /// Each throttle's name, its rate if it is in force, and the bytes that it has counted.
    pub fn readings(&self, node: &Node) -> [(&'static str, Option<u64>, u64); 4] {
        let (mut sending, mut receiving) = (None, None);
        let image = node.image.read();
        for partition in image.reassigning().filter_map(|id| image.partition(id)) {
            let Some(reassignment) = &partition.reassignment else { continue };
            sending = sending.or(reassignment.bytes_per_second.filter(|_| partition.leader == Some(node.id)));
            receiving = receiving.or(reassignment.bytes_per_second.filter(|_| reassignment.adding.contains(&node.id)));
        }
        let ([leader, follower], [move_out, move_in]) = (&self.by_settings, &self.of_moves);
        [
            ("leader", configured_rate(node, Side::Leader), leader.bytes.get()),
            ("follower", configured_rate(node, Side::Follower), follower.bytes.get()),
            ("move_out", sending, move_out.bytes.get()),
            ("move_in", receiving, move_in.bytes.get()),
        ]
    }
}

impl Brakes<'_> {
    fn holding(&self) -> impl Iterator<Item = &(&Flow, u64)> {
        self.flows.iter().flatten().filter(|_| !self.is_in_sync)
    }

    /// When to ask again, unless records may go now.
    pub fn hold_until(&self, now: Instant) -> Option<Instant> {
        self.holding().filter_map(|(flow, rate)| flow.throttle.lock().holds_until(now, *rate)).max()
    }

    /// The most to take at once.
    pub fn portion(&self) -> usize {
        self.holding().map(|(_, rate)| Throttle::portion(*rate)).min().unwrap_or(usize::MAX)
    }

    pub fn count(&self, now: Instant, bytes: usize) {
        for (flow, rate) in self.flows.iter().flatten() {
            flow.bytes.add(bytes as u64);
            match self.is_in_sync {
                true => flow.throttle.lock().impose(now, *rate, bytes),
                false => flow.throttle.lock().spend(now, *rate, bytes),
            }
        }
    }
}
