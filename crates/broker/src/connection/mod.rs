//! One client's connection: reads its requests, and answers them in order.
//!
//! Produce requests overlap: the next is appended while earlier ones wait for replication. Any other request waits
//! for those, so that it sees their effects as it would in Kafka.

mod closed;
mod door;
mod login;
mod memory;
mod reader;
mod writer;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use highwater_common::quota::QuotaKind;
use highwater_net::Stream;
use highwater_wire::{RequestHead, count_request_elements, decode_request, parse_head};
use kafka_protocol::messages::ApiKey;
use tokio::net::TcpStream;

pub use self::closed::{Closed, Closures};
use self::door::Entered;
pub use self::door::{Door, Ticket};
use self::login::Session;
pub use self::memory::SharedMemory;
use self::memory::{Hold, forfeited};
use self::reader::{FrameReader, MAX_SMALL_BYTES};
use self::writer::ReplyWriter;
use crate::access;
use crate::api::{self, Call, Caller, fetch, produce};
use crate::measure::Timed;
use crate::node::Node;

/// How many produce requests of one connection may wait for replication, and how many partitions in them. Beyond
/// either, the connection is not read.
const MAX_PRODUCES_IN_FLIGHT: usize = 1024;
const MAX_PARTITIONS_IN_FLIGHT: usize = 16_384;
/// After this long without a request, a connection gives its buffers back.
const QUIET: Duration = Duration::from_secs(2);
/// What an element of a request takes once it is decoded, with its answer.
const ELEMENT_BYTES: usize = 256;
/// A request with no more elements than this needs none of the shared memory for them.
const MAX_OWN_ELEMENTS: usize = 512;

pub async fn serve(node: Arc<Node>, door: Arc<Door>, socket: TcpStream, peer: SocketAddr, ticket: Ticket) {
    // Boxed, since a handshake's future would otherwise be part of every connection.
    let Entered { link, caller, session } = match Box::pin(door.enter(&node, socket, peer, &ticket)).await {
        Ok(entered) => entered,
        Err(closed) => return closed.report(&node, &door.name, peer),
    };
    let (producing, fetching, in_flight, partitions_in_flight) = Default::default();
    let (node, door, caller) = (&node, &*door, &caller);
    let mut connection =
        Connection { node, door, caller, link, session, producing, fetching, in_flight, partitions_in_flight };
    let Err(closed) = connection.run().await;
    closed.report(node, &door.name, peer);
}

/// The bytes in both directions.
struct Link<'a> {
    stream: Stream,
    reader: FrameReader<'a>,
    writer: ReplyWriter<'a>,
}

impl<'a> Link<'a> {
    fn new(node: &'a Node, stream: Stream) -> Self {
        Self { stream, reader: FrameReader::new(&node.memory), writer: ReplyWriter::new(node) }
    }

    /// A client that reads no replies cannot sit on the memory of a request that it has half sent.
    async fn flush(&mut self) -> Result<(), Closed> {
        tokio::select! {
            biased;
            flushed = self.writer.flush(&mut self.stream) => flushed,
            closed = forfeited(self.reader.hold()) => Err(closed),
        }
    }

    /// A client that is over a quota is not read until it is within it again.
    async fn next(&mut self, muted_until: Option<Instant>) -> Result<Bytes, Closed> {
        if let Some(until) = muted_until {
            tokio::time::timeout_at(until.into(), self.reader.arrival(&mut self.stream)).await.unwrap_or(Ok(()))?;
            tokio::time::sleep_until(until.into()).await;
        }
        self.reader.next(&mut self.stream).await
    }
}

struct Connection<'a> {
    node: &'a Arc<Node>,
    door: &'a Door,
    caller: &'a Caller,
    link: Link<'a>,
    session: Option<Session>,
    producing: produce::State,
    fetching: fetch::State,
    in_flight: VecDeque<produce::InFlight>,
    partitions_in_flight: usize,
}

impl<'a> Connection<'a> {
    async fn run(&mut self) -> Result<Infallible, Closed> {
        let max_idle = self.node.config.connection_max_idle;
        let (mut last_active, mut is_quiet, mut muted_until) = (Instant::now(), false, None);
        let mut alarm = std::pin::pin!(tokio::time::sleep(QUIET.min(max_idle)));
        loop {
            while self.in_flight.front_mut().is_some_and(produce::InFlight::is_settled) {
                self.answer_oldest_produce()?;
            }
            let has_room =
                self.in_flight.len() < MAX_PRODUCES_IN_FLIGHT && self.partitions_in_flight < MAX_PARTITIONS_IN_FLIGHT;
            // Replies to requests that arrived together leave together.
            if !(has_room && muted_until.is_none() && self.link.reader.has_frame()) || self.link.writer.is_full() {
                self.link.flush().await?;
            }
            let frame = tokio::select! {
                biased;
                () = settle(self.in_flight.front_mut()) => continue,
                frame = self.link.next(muted_until), if has_room => frame,
                () = &mut alarm => {
                    if !self.in_flight.is_empty() {
                        last_active = last_active.max(Instant::now());
                    }
                    if last_active.elapsed() >= max_idle {
                        return Err(Closed::Idle);
                    }
                    is_quiet = last_active.elapsed() >= QUIET;
                    if is_quiet {
                        self.link.reader.shrink();
                        self.link.writer.shrink();
                    }
                    alarm.as_mut().reset((last_active + if is_quiet { max_idle } else { QUIET.min(max_idle) }).into());
                    continue;
                }
            };
            let handled = match frame {
                Ok(frame) => self.handle(frame).await,
                Err(closed) => Err(closed),
            };
            if let Err(closed) = handled {
                // What was answered before the bad request is still owed, but not for long, and no memory is kept for it.
                self.link.reader.release();
                // A hoarder's reply was given up halfway, and would start again from its first byte.
                if !matches!(closed, Closed::Hoarding(_)) {
                    let _ = tokio::time::timeout(QUIET, self.link.flush()).await;
                }
                return Err(closed);
            }
            muted_until = self.caller.muted_until.lock().take();
            last_active = muted_until.unwrap_or_else(Instant::now);
            if std::mem::take(&mut is_quiet) {
                alarm.as_mut().reset((last_active + QUIET.min(max_idle)).into());
            }
        }
    }

    async fn handle(&mut self, mut frame: Bytes) -> Result<(), Closed> {
        let (size, head) = (frame.len(), parse_head(&mut frame)?);
        if let Some(session) = self.session.as_ref().filter(|_| head.api != ApiKey::SaslHandshake) {
            session.check(self.node)?;
        }
        let (call, decoded) =
            (Call { node: self.node, caller: self.caller, head: &head }, self.make_room(&head, &frame).await?);
        if head.api == ApiKey::Produce {
            let mut request = decode_request(&head, frame)?;
            let throttle = call.meter(QuotaKind::ProduceBytes).map_or(Duration::ZERO, |meter| meter.charge(size));
            let refused = access::screen_produce(&call, &mut request).map_err(Closed::Unacknowledged)?;
            let in_flight =
                produce::handle(&call, &mut self.producing, request).await.map_err(Closed::Unacknowledged)?;
            if let Some(mut in_flight) = in_flight {
                in_flight.amend(refused, throttle);
                self.partitions_in_flight += in_flight.partition_count();
                self.in_flight.push_back(in_flight);
            }
            self.link.reader.release();
            return Ok(());
        }

        let raw = self.link.reader.release();
        if raw.is_none() && decoded.is_none() {
            return self.answer(&call, frame).await;
        }
        tokio::select! {
            biased;
            answered = Box::pin(self.answer(&call, frame)) => answered,
            closed = forfeited(raw.as_ref()) => Err(closed),
            closed = forfeited(decoded.as_ref()) => Err(closed),
        }
    }

    /// For what the request will take once it is decoded, which can be a hundred times its size.
    async fn make_room(&mut self, head: &RequestHead, body: &[u8]) -> Result<Option<Hold<'a>>, Closed> {
        // Their elements are many bytes each, and every client sends them all the time.
        let unseen_bytes =
            if matches!(head.api, ApiKey::Produce | ApiKey::Fetch) { MAX_SMALL_BYTES } else { MAX_OWN_ELEMENTS };
        let is_follower =
            || head.client_id.as_deref().is_some_and(|id| id.starts_with(crate::drivers::FOLLOWER_CLIENT_ID));
        if body.len() <= unseen_bytes || !head.is_served() || (self.link.reader.may_follow && is_follower()) {
            return Ok(None);
        }
        match count_request_elements(head, body)? {
            0..=MAX_OWN_ELEMENTS => Ok(None),
            elements => Box::pin(self.node.memory.decoded.reserve(elements * ELEMENT_BYTES)).await.map(Some),
        }
    }

    async fn answer(&mut self, call: &Call<'_>, body: Bytes) -> Result<(), Closed> {
        while let Some(oldest) = self.in_flight.front_mut() {
            self.link.flush().await?;
            oldest.settle().await;
            self.answer_oldest_produce()?;
        }
        self.link.flush().await?;
        let (head, link) = (call.head, &mut self.link);
        match (head.api, &mut self.session) {
            (ApiKey::Fetch, _) => {
                let (request, arrival) = (decode_request(head, body)?, link.reader.arrival(&mut link.stream));
                let reply = fetch::handle(call, &mut self.fetching, request, arrival).await?;
                link.writer.send_records(&mut link.stream, reply.encode(head)).await?;
            }
            (ApiKey::SaslHandshake, Some(session)) => {
                *session = Box::pin(login::renew(self.node, &self.door.security, link, (head, body), session)).await?;
            }
            _ => {
                // Boxed, since the future of the largest handler would otherwise be part of every connection.
                let started = Instant::now();
                link.writer.push(&Box::pin(api::dispatch(call, body)).await?);
                self.node.meters.time_request(Timed::Api(head.api), started.elapsed());
            }
        }
        Ok(())
    }

    fn answer_oldest_produce(&mut self) -> Result<(), Closed> {
        let oldest = self.in_flight.pop_front().expect("the caller has settled it");
        self.partitions_in_flight -= oldest.partition_count();
        self.link.writer.push(&oldest.into_reply(self.node, self.caller)?);
        Ok(())
    }
}

async fn settle(oldest: Option<&mut produce::InFlight>) {
    match oldest {
        Some(oldest) => oldest.settle().await,
        None => std::future::pending().await,
    }
}
