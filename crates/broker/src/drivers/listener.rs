//! Accepts one listener's connections.

use std::sync::Arc;

use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::connection::{self, Door};
use crate::node::{Node, Phase};

pub async fn run(node: Arc<Node>, door: Arc<Door>, socket: TcpListener) {
    // Until then connections wait in the backlog, since this broker's own metadata would not list it.
    node.reached(Phase::Ready).await;
    let mut connections = JoinSet::new();
    loop {
        let (stream, peer) = tokio::select! {
            biased;
            Some(_) = connections.join_next() => continue,
            accepted = highwater_net::accept(&socket) => accepted,
        };
        match door.admit(&node, peer.ip()) {
            Ok(ticket) => drop(connections.spawn(connection::serve(node.clone(), door.clone(), stream, peer, ticket))),
            Err(closed) => closed.report(&node, &door.name, peer),
        }
    }
}
