//! One client's connection: reads its requests, and answers them in order.
//!
//! Produce requests overlap: the next is appended while earlier ones wait for replication. Any other request waits
//! for those, so that it sees their effects as it would in Kafka.

mod memory;
mod reader;
mod writer;

use std::collections::VecDeque;
use std::io;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use highwater_wire::{Malformed, Unencodable, decode_request, parse_head};
use kafka_protocol::messages::ApiKey;
use tokio::net::TcpStream;
use tracing::{debug, error, info};

pub use self::memory::FrameMemory;
use self::reader::FrameReader;
use self::writer::ReplyWriter;
use crate::api::{self, Call, Caller, fetch, produce};
use crate::measure::Timed;
use crate::node::Node;

/// How many produce requests of one connection may wait for replication. Beyond it, the connection is not read.
const MAX_PRODUCES_IN_FLIGHT: usize = 1024;

/// Why a connection ends.
#[derive(Debug, thiserror::Error)]
pub enum Closed {
    #[error("the client closed it")]
    ByClient,
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("it was idle for connections.max.idle.ms")]
    Idle,
    #[error("{0}")]
    BadFrame(String),
    #[error("{0}")]
    Malformed(#[from] Malformed),
    #[error("a produce request with acks=0 failed with {0}, and closing is the only way to say so")]
    Unacknowledged(kafka_protocol::ResponseError),
    #[error("records could not be read while they were being sent: {0}")]
    Unreadable(kafka_protocol::ResponseError),
    #[error("{0}")]
    Unencodable(#[from] Unencodable),
}

pub async fn serve(node: Arc<Node>, mut stream: TcpStream, caller: Caller) {
    let (read, write) = stream.split();
    let mut connection = Connection {
        node: &node,
        caller: &caller,
        reader: FrameReader::new(read, &node.frame_memory),
        writer: ReplyWriter::new(write, &node),
        producing: produce::State::default(),
        fetching: fetch::State::default(),
        in_flight: VecDeque::new(),
    };
    let Err(closed) = connection.run().await;
    let peer = caller.peer;
    match closed {
        Closed::ByClient | Closed::Io(_) | Closed::Idle => debug!("closed the connection from {peer}: {closed}"),
        Closed::Unencodable(_) => error!("closed the connection from {peer}: {closed}"),
        _ => info!("closed the connection from {peer}: {closed}"),
    }
}

struct Connection<'a> {
    node: &'a Arc<Node>,
    caller: &'a Caller,
    reader: FrameReader<'a>,
    writer: ReplyWriter<'a>,
    producing: produce::State,
    fetching: fetch::State,
    in_flight: VecDeque<produce::InFlight>,
}

impl Connection<'_> {
    async fn run(&mut self) -> Result<std::convert::Infallible, Closed> {
        let max_idle = self.node.config.connection_max_idle;
        let mut last_active = Instant::now();
        let mut idle = std::pin::pin!(tokio::time::sleep(max_idle));
        loop {
            while self.in_flight.front_mut().is_some_and(produce::InFlight::is_settled) {
                self.answer_oldest_produce()?;
            }
            let has_room = self.in_flight.len() < MAX_PRODUCES_IN_FLIGHT;
            // Replies to requests that arrived together leave together.
            if !(has_room && self.reader.has_frame()) || self.writer.is_full() {
                self.writer.flush().await?;
            }
            let frame = tokio::select! {
                biased;
                () = settle(self.in_flight.front_mut()) => continue,
                frame = self.reader.next(), if has_room => frame,
                () = &mut idle => {
                    if self.in_flight.is_empty() && last_active.elapsed() >= max_idle {
                        return Err(Closed::Idle);
                    }
                    let from = if self.in_flight.is_empty() { last_active } else { Instant::now() };
                    idle.as_mut().reset((from + max_idle).into());
                    continue;
                }
            };
            let handled = match frame {
                Ok(frame) => self.handle(frame).await,
                Err(closed) => Err(closed),
            };
            if let Err(closed) = handled {
                // What was answered before the bad request is still owed.
                let _ = self.writer.flush().await;
                return Err(closed);
            }
            last_active = Instant::now();
        }
    }

    async fn handle(&mut self, mut frame: Bytes) -> Result<(), Closed> {
        let head = parse_head(&mut frame)?;
        let call = Call { node: self.node, caller: self.caller, head: &head };
        if head.api == ApiKey::Produce {
            let request = decode_request(&head, frame)?;
            let in_flight =
                produce::handle(&call, &mut self.producing, request).await.map_err(Closed::Unacknowledged)?;
            self.in_flight.extend(in_flight);
            drop(head);
            self.reader.release();
            return Ok(());
        }

        while let Some(oldest) = self.in_flight.front_mut() {
            self.writer.flush().await?;
            oldest.settle().await;
            self.answer_oldest_produce()?;
        }
        self.writer.flush().await?;
        self.reader.release();
        if head.api == ApiKey::Fetch {
            let request = decode_request(&head, frame)?;
            let reply = fetch::handle(&call, &mut self.fetching, request, self.reader.arrival()).await?;
            self.writer.send_records(reply.encode(&head)).await
        } else {
            // Boxed, since the future of the largest handler would otherwise be part of every connection.
            let started = Instant::now();
            self.writer.push(&Box::pin(api::dispatch(&call, frame)).await?);
            self.node.meters.time_request(Timed::Api(head.api), started.elapsed());
            Ok(())
        }
    }

    fn answer_oldest_produce(&mut self) -> Result<(), Closed> {
        let oldest = self.in_flight.pop_front().expect("the caller has settled it");
        self.writer.push(&oldest.into_reply(self.node, self.caller)?);
        Ok(())
    }
}

async fn settle(oldest: Option<&mut produce::InFlight>) {
    match oldest {
        Some(oldest) => oldest.settle().await,
        None => std::future::pending().await,
    }
}
