//! Cuts a connection's bytes into request frames.
//!
//! Small frames share the connection's own buffer, so that one read can bring many. A large one is read straight into
//! a buffer of its own, once the broker's shared memory has room for it.

use std::pin::Pin;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use highwater_net::Stream;
use highwater_wire::LENGTH_BYTES;
use kafka_protocol::messages::ApiKey;
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep_until};

use super::Closed;
use super::memory::{Hold, SharedMemory};
use crate::drivers::FOLLOWER_CLIENT_ID;

/// Where the client id's text starts: after the length, the API key and version, the correlation id and its own length.
const CLIENT_ID_AT: usize = LENGTH_BYTES + 10;
const MIN_READ_BYTES: usize = 2 << 10;
/// The most that the connection's own buffer reads at once, and the largest frame that it holds.
pub const MAX_SMALL_BYTES: usize = 64 << 10;
/// A frame has this long to arrive, and a second for each MiB.
const ARRIVAL_GRACE: Duration = Duration::from_secs(30);

type Reservation<'a> = Pin<Box<dyn Future<Output = Result<Hold<'a>, Closed>> + Send + 'a>>;

pub struct FrameReader<'a> {
    memory: &'a SharedMemory,
    /// The largest frame, and the setting that says so.
    pub limit: (usize, &'static str),
    /// Whether the client may use the followers' memory, if it calls itself one.
    pub may_follow: bool,
    buffer: BytesMut,
    /// Doubles while reads fill it, so that a quiet connection stays small.
    read_bytes: usize,
    /// Set once a small frame is found incomplete.
    deadline: Option<Instant>,
    /// Kept across cancellations, so that the frame keeps its place in the queue.
    reservation: Option<Reservation<'a>>,
    large: Option<Large<'a>>,
}

struct Large<'a> {
    buffer: BytesMut,
    size: usize,
    deadline: Instant,
    hold: Hold<'a>,
}

impl<'a> FrameReader<'a> {
    pub fn new(memory: &'a SharedMemory) -> Self {
        Self {
            memory,
            limit: (memory.max_frame_bytes, "socket.request.max.bytes"),
            may_follow: false,
            buffer: BytesMut::new(),
            read_bytes: MIN_READ_BYTES,
            deadline: None,
            reservation: None,
            large: None,
        }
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
    pub async fn next(&mut self, stream: &mut Stream) -> Result<Bytes, Closed> {
        loop {
            if let Some(large) = &mut self.large {
                return large.fill(stream).await;
            }
            if self.buffer.is_empty() {
                self.read(stream, 0).await?;
            }
            let size = self.announced().map_or(Ok(0), |announced| self.checked_size(announced))?;
            if self.buffer.len() >= LENGTH_BYTES + size {
                self.buffer.advance(LENGTH_BYTES);
                self.deadline = None;
                return Ok(self.take_small(size));
            }
            if size > MAX_SMALL_BYTES && self.buffer.len() >= CLIENT_ID_AT + FOLLOWER_CLIENT_ID.len() {
                self.start_large(size).await?;
                continue;
            }
            let missing = (LENGTH_BYTES + size - self.buffer.len()).min(MAX_SMALL_BYTES);
            let deadline = *self.deadline.get_or_insert_with(|| Instant::now() + ARRIVAL_GRACE);
            tokio::time::timeout_at(deadline, self.read(stream, missing)).await.map_err(|_| Closed::HalfSent)??;
        }
    }

    fn checked_size(&self, announced: i32) -> Result<usize, Closed> {
        let (limit, setting) = self.limit;
        usize::try_from(announced).ok().filter(|size| *size <= limit).ok_or_else(|| {
            Closed::BadFrame(match self.buffer[..LENGTH_BYTES] {
                [0x16, 0x03, ..] => "the client speaks TLS, and this listener is plaintext".into(),
                [b'G', b'E', b'T', b' '] | [b'P', b'O', b'S', b'T'] | [b'H', b'E', b'A', b'D'] => {
                    "the client speaks HTTP, and this listener speaks the Kafka protocol".into()
                }
                _ => format!("it announced a request of {announced} bytes, and {setting} is {limit}"),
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

    fn is_from_follower(&self) -> bool {
        self.buffer.get(CLIENT_ID_AT..).is_some_and(|id| id.starts_with(FOLLOWER_CLIENT_ID.as_bytes()))
    }

    /// Waits for the start of the first request, and tells whether its sender calls itself a follower.
    pub async fn opens_as_follower(&mut self, stream: &mut Stream) -> Result<bool, Closed> {
        while !self.has_frame() && self.buffer.len() < CLIENT_ID_AT + FOLLOWER_CLIENT_ID.len() {
            self.read(stream, 0).await?;
        }
        Ok(self.is_from_follower())
    }

    async fn start_large(&mut self, size: usize) -> Result<(), Closed> {
        let lane = self.memory.lane_for(size, self.may_follow && self.is_from_follower());
        let hold = self.reservation.get_or_insert_with(|| Box::pin(lane.reserve(size))).await;
        (self.reservation, self.deadline) = (None, None);
        let (hold, mut buffer) = (hold?, self.memory.buffer(size));
        buffer.extend_from_slice(&self.buffer[LENGTH_BYTES..]);
        self.buffer.clear();
        // The next frame is likely large too, and what is read here of it has to be copied.
        self.read_bytes = MIN_READ_BYTES;
        let deadline = Instant::now() + ARRIVAL_GRACE + Duration::from_secs(size as u64 >> 20);
        self.large = Some(Large { buffer, size, deadline, hold });
        Ok(())
    }

    pub fn hold(&self) -> Option<&Hold<'a>> {
        self.large.as_ref().map(|large| &large.hold)
    }

    /// Gives back the buffer of the frame just read. Its share of the memory is the caller's to keep or drop.
    pub fn release(&mut self) -> Option<Hold<'a>> {
        let large = self.large.take()?;
        self.memory.recycle(large.buffer);
        Some(large.hold)
    }

    /// For a connection that has gone quiet.
    pub fn shrink(&mut self) {
        (self.buffer, self.read_bytes) = (BytesMut::from(&self.buffer[..]), MIN_READ_BYTES);
    }

    /// Waits until the client sends more, or goes away.
    pub async fn arrival(&mut self, stream: &mut Stream) -> Result<(), Closed> {
        if self.buffer.is_empty() && self.large.is_none() { self.read(stream, 0).await } else { Ok(()) }
    }

    async fn read(&mut self, stream: &mut Stream, missing: usize) -> Result<(), Closed> {
        let wanted = (missing + MIN_READ_BYTES).max(self.read_bytes);
        self.buffer.reserve(wanted);
        match stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await? {
            0 => return Err(Closed::ByClient),
            read if read == wanted => self.read_bytes = (wanted * 2).min(MAX_SMALL_BYTES),
            _ => {}
        }
        Ok(())
    }
}

impl Large<'_> {
    async fn fill(&mut self, stream: &mut Stream) -> Result<Bytes, Closed> {
        while self.buffer.len() < self.size {
            let missing = self.size - self.buffer.len();
            let mut room = (&mut self.buffer).limit(missing);
            let read = tokio::select! {
                biased;
                read = stream.read_buf(&mut room) => read?,
                closed = self.hold.forfeited() => return Err(closed),
                () = sleep_until(self.deadline) => return Err(Closed::HalfSent),
            };
            if read == 0 {
                return Err(Closed::ByClient);
            }
            self.hold.note_progress(read);
        }
        Ok(self.buffer.split().freeze())
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;
    use tokio::net::{TcpListener, TcpStream};

    use super::*;

    #[tokio::test]
    async fn waiting_out_a_throttle_takes_nothing_from_a_large_frame_that_is_half_read() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mut client = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let mut stream = Stream::from(listener.accept().await.unwrap().0);
        let (memory, frame) = (SharedMemory::new(1 << 20, 1 << 20), Vec::from_iter((0..100_000).map(|it| it as u8)));
        let mut reader = FrameReader::new(&memory);

        client.write_i32(frame.len() as i32).await.unwrap();
        client.write_all(&frame[..1000]).await.unwrap();
        while reader.large.is_none() {
            tokio::time::timeout(Duration::from_millis(10), reader.next(&mut stream)).await.unwrap_err();
        }
        let read = async {
            reader.arrival(&mut stream).await?;
            reader.next(&mut stream).await
        };
        let (read, written) = tokio::join!(read, client.write_all(&frame[1000..]));
        assert!(written.is_ok() && read.is_ok_and(|read| read == frame));
    }
}
