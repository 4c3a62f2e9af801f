//! Sends replies. Small ones are gathered into one write; large ranges of records go from the page cache to the socket.

use std::io;
use std::os::fd::BorrowedFd;

use highwater_log::{ReadError, Slice, Wait};
use highwater_wire::fetch_reply::Spliced;
use kafka_protocol::ResponseError;
use tokio::io::Interest;
use tokio::net::TcpStream;
use tokio::net::tcp::WriteHalf;

use super::Closed;
use crate::fetch::Records;
use crate::node::Node;

/// Below this, copying the records costs less than the extra system calls and packets of `sendfile`.
const MIN_SENDFILE_BYTES: usize = 32 << 10;
/// The buffer is sent once it holds this much.
const FLUSH_BYTES: usize = 128 << 10;
/// The page cache is asked at this stride whether it holds a range. It is Linux's default read-ahead, the unit in
/// which pages of a log tend to come and go.
const PROBE_STRIDE: usize = 128 << 10;

pub struct ReplyWriter<'a> {
    stream: WriteHalf<'a>,
    node: &'a Node,
    buffer: Vec<u8>,
}

impl<'a> ReplyWriter<'a> {
    pub fn new(stream: WriteHalf<'a>, node: &'a Node) -> Self {
        Self { stream, node, buffer: Vec::new() }
    }

    pub fn push(&mut self, reply: &[u8]) {
        self.buffer.extend_from_slice(reply);
    }

    pub fn is_full(&self) -> bool {
        self.buffer.len() >= FLUSH_BYTES
    }

    pub async fn flush(&mut self) -> Result<(), Closed> {
        self.send_buffer(false).await?;
        if self.buffer.capacity() > 2 * FLUSH_BYTES {
            self.buffer = Vec::new();
        }
        Ok(())
    }

    pub async fn send_records(&mut self, reply: Spliced<Records>) -> Result<(), Closed> {
        let mut sent = 0;
        for (hole, Records { slice, .. }) in &reply.holes {
            self.push(&reply.bytes[sent..*hole]);
            sent = *hole;
            match slice.file().descriptor().filter(|_| os::HAS_SENDFILE && slice.size() >= MIN_SENDFILE_BYTES) {
                Some(file) => self.send_file(slice, file).await?,
                None => self.copy(slice).await?,
            }
        }
        self.push(&reply.bytes[sent..]);
        Ok(())
    }

    async fn copy(&mut self, slice: &Slice) -> Result<(), Closed> {
        let start = self.buffer.len();
        self.buffer.resize(start + slice.size(), 0);
        if let Err(error) = self.node.read_disk(|wait| slice.read_into(&mut self.buffer[start..], wait)) {
            self.buffer.clear();
            return Err(Closed::Unreadable(error));
        }
        if self.is_full() { self.send_buffer(true).await } else { Ok(()) }
    }

    async fn send_file(&mut self, slice: &Slice, file: BorrowedFd<'_>) -> Result<(), Closed> {
        self.send_buffer(true).await?;
        self.node.read_disk(|wait| bring_into_memory(slice, wait)).map_err(Closed::Unreadable)?;
        let (mut position, end) = (slice.position(), slice.position() + slice.size() as u64);
        // The reply's length has gone out, so a truncation can only be answered by closing. A follower that got some
        // of the new bytes first finds them out by their checksums and epochs.
        while position < end && slice.is_current() {
            let left = (end - position) as usize;
            if self.when_writable(|socket| os::sendfile(socket, file, &mut position, left)).await? == 0 {
                break;
            }
        }
        let is_whole = position == end && slice.is_current();
        if is_whole { Ok(()) } else { Err(Closed::Unreadable(ResponseError::NotLeaderOrFollower)) }
    }

    /// With `more`, the kernel holds a last short packet back for what follows.
    async fn send_buffer(&mut self, more: bool) -> Result<(), Closed> {
        let mut sent = 0;
        let mut result = Ok(());
        while sent < self.buffer.len() && result.is_ok() {
            result = self.when_writable(|socket| os::send(socket, &self.buffer[sent..], more)).await.map(|n| sent += n);
        }
        self.buffer.clear();
        result
    }

    async fn when_writable(&self, mut write: impl FnMut(&TcpStream) -> io::Result<usize>) -> Result<usize, Closed> {
        let socket = self.stream.as_ref();
        loop {
            match socket.try_io(Interest::WRITABLE, || write(socket)) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    let writable = tokio::time::timeout(self.node.config.connection_max_idle, socket.writable());
                    writable.await.map_err(|_| Closed::Idle)??;
                }
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                result => return Ok(result?),
            }
        }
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
    let read = |at| file.read_at(start + at as u64, &mut scratch[..PROBE_STRIDE.min(size - at)]);
    // The log's own read tells a truncation from a failing disk.
    strides.into_iter().try_for_each(read).or_else(|_| slice.read_into(&mut vec![0; size], wait))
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
