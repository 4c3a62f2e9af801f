//! Sends replies. Small ones are gathered into one write; large ranges of records go from the page cache to the socket,
//! or under TLS through the buffer, a piece at a time.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use highwater_log::{ReadError, Slice, Wait};
use highwater_net::Stream;
use highwater_wire::fetch_reply::Spliced;
use kafka_protocol::ResponseError;
use tokio::io::{AsyncWriteExt, Interest};
use tokio::net::TcpStream;
use tokio::time::{Instant, timeout, timeout_at};

use super::Closed;
use super::memory::{Hold, forfeited};
use crate::fetch::Records;
use crate::node::Node;

/// Below this, copying the records costs less than the extra system calls and packets of `sendfile`.
const MIN_SENDFILE_BYTES: usize = 32 << 10;
/// The buffer is sent once it holds this much.
const FLUSH_BYTES: usize = 64 << 10;
/// A larger reply that the client does not take at once counts against the shared memory.
const MAX_OWN_BYTES: usize = 2 * FLUSH_BYTES;
/// How long it may wait for its share. It exists already, so this bounds what is held beyond the limit.
const CREDIT: Duration = Duration::from_millis(250);
/// The page cache is asked at this stride whether it holds a range. It is Linux's default read-ahead, the unit in
/// which pages of a log tend to come and go.
const PROBE_STRIDE: usize = 128 << 10;

pub struct ReplyWriter<'a> {
    node: &'a Node,
    buffer: Vec<u8>,
    patience: Patience<'a>,
}

/// How long the client may take over what is being sent.
struct Patience<'a> {
    node: &'a Node,
    /// The memory that waits for the client.
    pinned_bytes: usize,
    credit_until: Option<Instant>,
    hold: Option<Hold<'a>>,
}

impl<'a> ReplyWriter<'a> {
    pub fn new(node: &'a Node) -> Self {
        Self { node, buffer: Vec::new(), patience: Patience::new(node, 0) }
    }

    pub fn push(&mut self, reply: &[u8]) {
        self.buffer.extend_from_slice(reply);
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FLUSH_BYTES
    }

    pub async fn flush(&mut self, stream: &mut Stream) -> Result<(), Closed> {
        self.patience.pinned_bytes = self.buffer.len();
        self.send_buffer(stream, false).await?;
        self.patience = Patience::new(self.node, 0);
        if self.buffer.capacity() > 2 * MAX_OWN_BYTES {
            self.shrink();
        }
        Ok(())
    }

    /// For a connection that has gone quiet.
    pub fn shrink(&mut self) {
        self.buffer.shrink_to_fit();
    }

    pub async fn send_records(&mut self, stream: &mut Stream, reply: Spliced<Records>) -> Result<(), Closed> {
        self.patience.pinned_bytes = reply.bytes.len() + size_of_val(&reply.holes[..]);
        let (mut sent, may_splice) = (0, os::HAS_SENDFILE && matches!(stream, Stream::Plain(_)));
        for (hole, Records { slice, .. }) in &reply.holes {
            self.push(&reply.bytes[sent..*hole]);
            sent = *hole;
            match slice.file().descriptor().filter(|_| may_splice && slice.size() >= MIN_SENDFILE_BYTES) {
                Some(file) => self.send_file(stream, slice, file).await?,
                None => self.copy(stream, slice).await?,
            }
        }
        self.push(&reply.bytes[sent..]);
        Ok(())
    }

    async fn copy(&mut self, stream: &mut Stream, slice: &Slice) -> Result<(), Closed> {
        for at in (0..slice.size()).step_by(FLUSH_BYTES) {
            let start = self.buffer.len();
            self.buffer.resize(start + FLUSH_BYTES.min(slice.size() - at), 0);
            if let Err(error) = self.node.read_disk(|wait| slice.read_part(at, &mut self.buffer[start..], wait)) {
                self.buffer.clear();
                return Err(Closed::Unreadable(error));
            }
            if self.is_full() {
                self.send_buffer(stream, true).await?;
            }
        }
        Ok(())
    }

    async fn send_file(&mut self, stream: &mut Stream, slice: &Slice, file: BorrowedFd<'_>) -> Result<(), Closed> {
        self.send_buffer(stream, true).await?;
        self.node.read_disk(|wait| bring_into_memory(slice, wait)).map_err(Closed::Unreadable)?;
        let (mut position, end) = (slice.position(), slice.position() + slice.size() as u64);
        // The reply's length has gone out, so a truncation can only be answered by closing. A follower that got some
        // of the new bytes first finds them out by their checksums and epochs.
        while position < end && slice.is_current() {
            let (socket, left) = (stream.socket(), (end - position) as usize);
            let send = socket.async_io(Interest::WRITABLE, || os::sendfile(socket, file, &mut position, left));
            if self.patience.wait_for(send).await? == 0 {
                break;
            }
        }
        let is_whole = position == end && slice.is_current();
        if is_whole { Ok(()) } else { Err(Closed::Unreadable(ResponseError::NotLeaderOrFollower)) }
    }

    /// With `more`, the kernel holds a last short packet back for what follows.
    async fn send_buffer(&mut self, stream: &mut Stream, more: bool) -> Result<(), Closed> {
        let (mut unsent, mut result) = (&self.buffer[..], Ok(()));
        while !unsent.is_empty() && result.is_ok() {
            let sent = self.patience.wait_for(send_some(stream, unsent, more)).await;
            result = sent.map(|count| unsent = &unsent[count..]);
        }
        self.buffer.clear();
        result
    }
}

async fn send_some(stream: &mut Stream, bytes: &[u8], more: bool) -> io::Result<usize> {
    if let Stream::Plain(socket) = stream {
        return socket.async_io(Interest::WRITABLE, || os::send(socket, bytes, more)).await;
    }
    let count = stream.write(bytes).await?;
    stream.flush().await.map(|()| count)
}

impl<'a> Patience<'a> {
    fn new(node: &'a Node, pinned_bytes: usize) -> Self {
        Self { node, pinned_bytes, credit_until: None, hold: None }
    }

    async fn wait_for(&mut self, write: impl Future<Output = io::Result<usize>>) -> Result<usize, Closed> {
        let written = tokio::select! {
            biased;
            written = write => written?,
            // Boxed, since few writes have to wait.
            closed = async { Box::pin(self.runs_out()).await } => return Err(closed),
        };
        self.hold.iter_mut().for_each(|hold| hold.note_progress(written));
        Ok(written)
    }

    async fn runs_out(&mut self) -> Closed {
        if self.pinned_bytes > MAX_OWN_BYTES && self.hold.is_none() {
            let until = *self.credit_until.get_or_insert_with(|| Instant::now() + CREDIT);
            match timeout_at(until, self.node.memory.unread.reserve(self.pinned_bytes)).await {
                Ok(Ok(hold)) => self.hold = Some(hold),
                _ => return Closed::NoMemory("unread_replies"),
            }
        }
        timeout(self.node.config.connection_max_idle, forfeited(self.hold.as_ref())).await.unwrap_or(Closed::Idle)
    }
}

/// `sendfile` waits for the device if it must, so the range is brought in beforehand: by touching a byte of each
/// stride, or where that would wait, by reading it through.
fn bring_into_memory(slice: &Slice, wait: Wait) -> Result<(), ReadError> {
    let (file, start, size) = (slice.file(), slice.position(), slice.size());
    let strides = (0..size).step_by(PROBE_STRIDE);
    if wait == Wait::No {
        let touch = |at| file.read_cached_at(start + at as u64, &mut [0]);
        return strides.chain([size - 1]).try_for_each(touch).map_err(|_| ReadError::WouldWait);
    }
    let mut scratch = vec![0; PROBE_STRIDE];
    strides.into_iter().try_for_each(|at| slice.read_part(at, &mut scratch[..PROBE_STRIDE.min(size - at)], wait))
}

#[cfg(target_os = "linux")]
mod os {
    use rustix::net::SendFlags;

    use super::{BorrowedFd, TcpStream, io};

    pub const HAS_SENDFILE: bool = true;

    pub fn send(socket: &TcpStream, bytes: &[u8], more: bool) -> io::Result<usize> {
        Ok(rustix::net::send(socket, bytes, if more { SendFlags::MORE } else { SendFlags::empty() })?)
    }

    pub fn sendfile(socket: &TcpStream, file: BorrowedFd<'_>, position: &mut u64, bytes: usize) -> io::Result<usize> {
        Ok(rustix::fs::sendfile(socket, file, Some(position), bytes)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use super::{BorrowedFd, TcpStream, io};

    pub const HAS_SENDFILE: bool = false;

    pub fn send(socket: &TcpStream, bytes: &[u8], _more: bool) -> io::Result<usize> {
        Ok(rustix::io::write(socket, bytes)?)
    }

    pub fn sendfile(_: &TcpStream, _: BorrowedFd<'_>, _: &mut u64, _: usize) -> io::Result<usize> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
