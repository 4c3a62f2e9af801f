//! Cuts a connection's bytes into request frames.
//!
//! Small frames share the connection's own buffer, so that one read can bring many. A large one is read straight into
//! a buffer of its own, once the broker's budget has room for it.

use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::ApiKey;
use tokio::io::AsyncReadExt;
use tokio::net::tcp::ReadHalf;
use tokio::sync::SemaphorePermit;
use tokio::time::{Instant, timeout_at};

use super::Closed;
use super::memory::FrameMemory;
use crate::drivers::FOLLOWER_CLIENT_ID;

const LENGTH_BYTES: usize = 4;
/// Where the client id's text starts: after the length, the API key and version, the correlation id and its own length.
const CLIENT_ID_AT: usize = LENGTH_BYTES + 10;
const MIN_READ_BYTES: usize = 2 << 10;
/// The most that the connection's own buffer reads at once, and the largest frame that it holds.
const MAX_SMALL_BYTES: usize = 64 << 10;
/// A large frame holds memory that others may wait for, so it has this long to arrive, and a second for each MiB.
const ARRIVAL_GRACE: Duration = Duration::from_secs(30);

type Reservation<'a> = Pin<Box<dyn Future<Output = SemaphorePermit<'a>> + Send + 'a>>;

pub struct FrameReader<'a> {
    stream: ReadHalf<'a>,
    memory: &'a FrameMemory,
    buffer: BytesMut,
    /// Doubles while reads fill it, so that a quiet connection stays small.
    read_bytes: usize,
    /// Kept across cancellations, so that the frame keeps its place in the budget's queue.
    reservation: Option<Reservation<'a>>,
    large: Option<Large<'a>>,
}

struct Large<'a> {
    buffer: BytesMut,
    size: usize,
    deadline: Instant,
    _permit: SemaphorePermit<'a>,
}

impl<'a> FrameReader<'a> {
    pub fn new(stream: ReadHalf<'a>, memory: &'a FrameMemory) -> Self {
        Self { stream, memory, buffer: BytesMut::new(), read_bytes: MIN_READ_BYTES, reservation: None, large: None }
    }

    fn announced(&self) -> Option<i32> {
        self.buffer.first_chunk().map(|length| i32::from_be_bytes(*length))
    }

    /// Whether [`Self::next`] would give a frame without reading.
    pub fn has_frame(&self) -> bool {
        let size = self.announced().and_then(|size| usize::try_from(size).ok());
        size.is_some_and(|size| self.buffer.len() >= LENGTH_BYTES + size)
    }

    /// The next frame, without its length. Cancelling loses nothing. Call [`Self::release`] before the next.
    pub async fn next(&mut self) -> Result<Bytes, Closed> {
        loop {
            if let Some(large) = &mut self.large {
                return large.fill(&mut self.stream).await;
            }
            let Some(announced) = self.announced() else {
                self.read(0).await?;
                continue;
            };
            let size = self.checked_size(announced)?;
            if self.buffer.len() >= LENGTH_BYTES + size {
                self.buffer.advance(LENGTH_BYTES);
                return Ok(self.take_small(size));
            }
            if size <= MAX_SMALL_BYTES || self.buffer.len() < CLIENT_ID_AT + FOLLOWER_CLIENT_ID.len() {
                self.read((LENGTH_BYTES + size - self.buffer.len()).min(MAX_SMALL_BYTES)).await?;
            } else {
                self.start_large(size).await;
            }
        }
    }

    fn checked_size(&self, announced: i32) -> Result<usize, Closed> {
        let limit = self.memory.max_frame_bytes;
        usize::try_from(announced).ok().filter(|size| *size <= limit).ok_or_else(|| {
            Closed::BadFrame(match self.buffer[..LENGTH_BYTES] {
                [0x16, 0x03, ..] => "the client speaks TLS, and this listener is plaintext".into(),
                [b'G', b'E', b'T', b' '] | [b'P', b'O', b'S', b'T'] | [b'H', b'E', b'A', b'D'] => {
                    "the client speaks HTTP, and this listener speaks the Kafka protocol".into()
                }
                _ => format!("it announced a request of {announced} bytes, and socket.request.max.bytes is {limit}"),
            })
        })
    }

    /// A produce request is done with before the next read. Any other may leave a name behind in some state, which
    /// must not keep the whole buffer alive.
    fn take_small(&mut self, size: usize) -> Bytes {
        if self.buffer.starts_with(&(ApiKey::Produce as i16).to_be_bytes()) {
            return self.buffer.split_to(size).freeze();
        }
        let frame = Bytes::copy_from_slice(&self.buffer[..size]);
        self.buffer.advance(size);
        frame
    }

    async fn start_large(&mut self, size: usize) {
        let is_follower = self.buffer[CLIENT_ID_AT..].starts_with(FOLLOWER_CLIENT_ID.as_bytes());
        let permit = self.reservation.get_or_insert_with(|| Box::pin(self.memory.reserve(size, is_follower))).await;
        self.reservation = None;
        let mut buffer = self.memory.buffer(size);
        buffer.extend_from_slice(&self.buffer[LENGTH_BYTES..]);
        self.buffer.clear();
        // The next frame is likely large too, and what is read here of it has to be copied.
        self.read_bytes = MIN_READ_BYTES;
        let deadline = Instant::now() + ARRIVAL_GRACE + Duration::from_secs(size as u64 >> 20);
        self.large = Some(Large { buffer, size, deadline, _permit: permit });
    }

    /// Gives back the memory of the frame just handled.
    pub fn release(&mut self) {
        if let Some(large) = self.large.take() {
            self.memory.recycle(large.buffer);
        }
    }

    /// Waits until the client sends more, or goes away.
    pub async fn arrival(&mut self) -> Result<(), Closed> {
        if self.buffer.is_empty() { self.read(0).await } else { Ok(()) }
    }

    async fn read(&mut self, missing: usize) -> Result<(), Closed> {
        let wanted = (missing + MIN_READ_BYTES).max(self.read_bytes);
        self.buffer.reserve(wanted);
        match self.stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await? {
            0 => return Err(Closed::ByClient),
            read if read == wanted => self.read_bytes = (wanted * 2).min(MAX_SMALL_BYTES),
            _ => {}
        }
        Ok(())
    }
}

impl Large<'_> {
    async fn fill(&mut self, stream: &mut ReadHalf<'_>) -> Result<Bytes, Closed> {
        while self.buffer.len() < self.size {
            let missing = self.size - self.buffer.len();
            let read = timeout_at(self.deadline, stream.read_buf(&mut (&mut self.buffer).limit(missing))).await;
            if read.map_err(|_| Closed::BadFrame(format!("a request of {} bytes came too slowly", self.size)))?? == 0 {
                return Err(Closed::ByClient);
            }
        }
        Ok(self.buffer.split().freeze())
    }
}
