//! Accepts one listener's connections.

use std::sync::Arc;

use highwater_common::authorize::Principal;
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tracing::warn;

use crate::api::Caller;
use crate::connection;
use crate::node::{Node, Phase};

pub async fn run(node: Arc<Node>, name: Arc<str>, socket: TcpListener) {
    // Until then connections wait in the backlog, since this broker's own metadata would not list it.
    node.reached(Phase::Ready).await;
    let limit = node.files.connections / node.config.listeners.len();
    let mut connections = JoinSet::new();
    let mut was_full = false;
    loop {
        let (stream, peer) = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = highwater_net::accept(&socket) => accepted,
        };
        let is_full = connections.len() >= limit;
        if is_full && !was_full {
            warn!(
                "listener {name} closes new connections: its {limit} are all that the open-file limit leaves room for"
            );
        }
        was_full = is_full;
        if !is_full {
            let caller = Caller { principal: Principal::anonymous(), peer, listener: name.clone() };
            connections.spawn(connection::serve(node.clone(), stream, caller));
        }
    }
}
