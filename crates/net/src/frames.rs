//! Frames over one TCP connection, in both directions at once. Never looks inside a frame.
//!
//! ```text
//! each side, once:  "HWCP" | protocol version: u16
//! then frames:      body length: u32 | call id: u32 | body                      (big-endian)
//! ```
//!
//! Call id 0 is the connection's own: the dialler's first frame is its greeting, and an empty one is a ping or its echo.

use std::future::poll_fn;
use std::io;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{self, Instant};

use crate::{Stream, login};

const MAGIC: &[u8; 4] = b"HWCP";
const VERSION: u16 = 1;
const PREAMBLE_BYTES: usize = 6;
const HEADER_BYTES: usize = 8;

pub(crate) const OWN_ID: u32 = 0;
/// Room for the largest entry of the metadata log. Memory is taken as bytes arrive, never on a frame's say-so.
pub const MAX_FRAME_BYTES: usize = 128 << 20;
/// The most calls that one connection has unanswered.
pub(crate) const MAX_CALLS_IN_FLIGHT: usize = 256;
/// How long a frame may stay half-sent, or the peer may take nothing of what we write.
const STALL_LIMIT: Duration = Duration::from_secs(30);
/// An idle connection to a host that vanished is found out by the kernel after this, and its probes.
const KEEPALIVE: Duration = Duration::from_secs(30);
const READ_BYTES: usize = 4 << 10;
/// Beyond this much unwritten, no more work is taken on.
const BACKLOG_BYTES: usize = 4 << 20;

/// Why a connection to or from a controller listener ended.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LinkError {
    #[error("{0}")]
    Io(String),
    #[error("the connection was closed")]
    Closed,
    #[error("it does not answer")]
    Silent,
    #[error(
        "it does not speak Highwater's controller protocol; Kafka clients belong on a broker's listener, and \
         controller.quorum.voters names controllers' listeners"
    )]
    Stranger,
    #[error("it speaks version {0} of the controller protocol, and this release speaks version {VERSION}")]
    Version(u16),
    #[error("it announced a frame of {size} bytes, and the limit is {limit}")]
    TooLarge { size: usize, limit: usize },
    #[error("it stalled in the middle of a frame")]
    Stalled,
    #[error("it sent a malformed message: {0}")]
    Malformed(String),
    #[error("the login failed: {0}")]
    Login(String),
    #[error("{0}")]
    Tls(String),
}

impl LinkError {
    /// For a peer that begins with these bytes, and not with the preamble.
    pub(crate) fn of_stranger(start: &[u8]) -> Self {
        match start {
            [0x15 | 0x16, 3, ..] => Self::Tls("it speaks TLS, and this end does not".into()),
            _ if start.starts_with(&login::PREAMBLE[..3]) => Self::Login("it has SASL, and this end does not".into()),
            _ => Self::Stranger,
        }
    }
}

impl From<io::Error> for LinkError {
    fn from(error: io::Error) -> Self {
        if crate::is_tls_refusal(&error) { Self::Tls(error.to_string()) } else { Self::Io(error.to_string()) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Frame {
    pub id: u32,
    pub body: Bytes,
}

pub(crate) struct Frames {
    stream: Stream,
    inbox: BytesMut,
    outbox: BytesMut,
    /// Whether TLS may hold back some of what has left `outbox`.
    unflushed: bool,
    preamble_read: bool,
    /// When the first byte of the incomplete frame in `inbox` came.
    reading_since: Instant,
    /// When `outbox` last shrank or stopped being empty.
    writing_since: Instant,
    pub stall_limit: Duration,
}

impl Frames {
    pub async fn new(mut stream: Stream) -> Result<Self, LinkError> {
        SockRef::from(stream.socket()).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE))?;
        // Sent before anything is read, so that a peer of another version learns ours even as we hang up.
        stream.write_all(&[&MAGIC[..], &VERSION.to_be_bytes()].concat()).await?;
        stream.flush().await?;
        let now = Instant::now();
        Ok(Self {
            stream,
            inbox: BytesMut::new(),
            outbox: BytesMut::new(),
            unflushed: false,
            preamble_read: false,
            reading_since: now,
            writing_since: now,
            stall_limit: STALL_LIMIT,
        })
    }

    /// Queues a frame for [`Frames::exchange`] to write.
    pub fn push(&mut self, id: u32, body: &[u8]) {
        assert!(body.len() <= MAX_FRAME_BYTES, "what is sent is bounded where it is made");
        if self.outbox.is_empty() {
            self.writing_since = Instant::now();
        }
        self.outbox.put_u32(body.len() as u32);
        self.outbox.put_u32(id);
        self.outbox.put_slice(body);
    }

    pub fn is_backlogged(&self) -> bool {
        self.outbox.len() > BACKLOG_BYTES
    }

    /// The next whole frame among the bytes read so far.
    pub fn pop(&mut self, limit: usize) -> Result<Option<Frame>, LinkError> {
        if !self.preamble_read {
            if !self.inbox.iter().zip(MAGIC).all(|(found, expected)| found == expected) {
                return Err(LinkError::of_stranger(&self.inbox));
            }
            if self.inbox.len() < PREAMBLE_BYTES {
                return Ok(None);
            }
            self.inbox.advance(MAGIC.len());
            match self.inbox.get_u16() {
                VERSION => self.preamble_read = true,
                other => return Err(LinkError::Version(other)),
            }
        }
        let Some(mut header) = self.inbox.get(..HEADER_BYTES) else { return Ok(None) };
        let (size, id) = (header.get_u32() as usize, header.get_u32());
        if size > limit {
            return Err(LinkError::TooLarge { size, limit });
        }
        if self.inbox.len() < HEADER_BYTES + size {
            return Ok(None);
        }
        self.inbox.advance(HEADER_BYTES);
        let body = self.inbox.split_to(size).freeze();
        if size > READ_BYTES {
            // Leaves the large buffer to the frame, so that it is freed with it.
            self.inbox = BytesMut::from(&self.inbox[..]);
        }
        self.reading_since = Instant::now();
        Ok(Some(Frame { id, body }))
    }

    /// Writes some bytes or, if `read` allows, reads some. Safe to cancel.
    ///
    /// Tells whether the peer showed life: it sent something, or it is draining more than the kernel buffers for it.
    pub async fn exchange(&mut self, read: bool) -> Result<bool, LinkError> {
        let (reading, writing) = (read && !self.inbox.is_empty(), !self.outbox.is_empty() || self.unflushed);
        let waits = [reading.then_some(self.reading_since), writing.then_some(self.writing_since)];
        let stalled_at = waits.into_iter().flatten().min().map(|since| since + self.stall_limit);
        let step = poll_fn(|context| match self.poll_write(context) {
            Poll::Pending if read => self.poll_read(context),
            written => written,
        });
        tokio::select! {
            biased;
            alive = step => alive,
            () = sleep_until(stalled_at) => Err(LinkError::Stalled),
        }
    }

    fn poll_write(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, LinkError>> {
        if !self.outbox.is_empty() {
            let written = ready!(Pin::new(&mut self.stream).poll_write(context, &self.outbox))?;
            self.outbox.advance(written);
            if written > READ_BYTES && self.outbox.is_empty() {
                self.outbox = BytesMut::new();
            }
            self.unflushed = matches!(self.stream, Stream::Tls(_));
        } else if self.unflushed {
            ready!(Pin::new(&mut self.stream).poll_flush(context))?;
            self.unflushed = false;
        } else {
            return Poll::Pending;
        }
        self.writing_since = Instant::now();
        Poll::Ready(Ok(!self.outbox.is_empty()))
    }

    fn poll_read(&mut self, context: &mut Context<'_>) -> Poll<Result<bool, LinkError>> {
        let was_empty = self.inbox.is_empty();
        self.inbox.reserve(READ_BYTES);
        let count = ready!(pin!(self.stream.read_buf(&mut self.inbox)).poll(context))?;
        if was_empty {
            self.reading_since = Instant::now();
        }
        Poll::Ready(if count == 0 { Err(LinkError::Closed) } else { Ok(true) })
    }
}

/// Sleeps until `moment`, or for ever.
pub(crate) async fn sleep_until(moment: Option<Instant>) {
    match moment {
        Some(moment) => time::sleep_until(moment).await,
        None => std::future::pending().await,
    }
}
