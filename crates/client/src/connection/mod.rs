//! One connection to one broker: TLS, version negotiation, logging in, framing and pipelining.
//!
//! It never retries or reconnects.

mod login;

use std::collections::VecDeque;
use std::io::{self, ErrorKind};
use std::marker::PhantomData;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use highwater_common::Address;
use highwater_common::config::security::Login;
use highwater_net::{Dialler, Stream};
use highwater_wire::{LENGTH_BYTES, RequestHead, decode_response, encode_request, versions};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::{Request, StrBytes};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout_at};

use crate::error::Asked;
use crate::{Error, text};

/// The largest frame that is read: above the 100 MiB that a broker takes in one request by default.
pub const MAX_RESPONSE_BYTES: usize = 256 << 20;
/// Far above any list of versions, and far below what text or TLS look like when read as a length.
const MAX_GREETING_BYTES: usize = 16 << 10;
/// How much is read before a frame's length is known. No more than this is ever moved to make room for the frame.
const FIRST_READ_BYTES: usize = 4 << 10;

#[derive(Debug)]
pub struct Connection {
    address: Address,
    client_id: StrBytes,
    stream: Stream,
    login: Option<Login>,
    /// When to log in again, if the broker limits its sessions.
    renew_at: Option<Instant>,
    /// Answers that had to be read to get at those of a login.
    read_early: VecDeque<Bytes>,
    offered: Vec<ApiVersion>,
    /// Responses are slices of this. Once they are dropped, its memory is used again.
    buffer: BytesMut,
    max_frame_bytes: usize,
    last_correlation_id: i32,
    /// Counts of the requests that get an answer, and of the answers read.
    asked: u64,
    answered: u64,
    /// Set while the two ends may disagree on where a frame starts.
    out_of_step: bool,
}

/// A request that has been sent, to be handed to [`Connection::receive`]. If it is dropped, its answer is skipped.
#[derive(Debug)]
#[must_use]
pub struct Pending<R> {
    head: RequestHead,
    turn: u64,
    request: PhantomData<fn() -> R>,
}

impl Connection {
    /// Connects, negotiates versions and logs in as this process does, all within `timeout`.
    pub async fn open(address: &Address, client_id: &str, timeout: Duration) -> Result<Self, Error> {
        Box::pin(Self::open_as(&highwater_net::diallers().brokers, address, client_id, timeout)).await
    }

    async fn open_as(dialler: &Dialler, address: &Address, client_id: &str, timeout: Duration) -> Result<Self, Error> {
        let deadline = Instant::now() + timeout;
        let dialled =
            dialler.connect(address, timeout).await.map_err(|cause| match highwater_net::is_tls_refusal(&cause) {
                true => Error::Login { address: address.clone(), why: cause.to_string() },
                false => Error::Connect { address: address.clone(), cause: Arc::new(cause) },
            });
        let mut connection = Self {
            address: address.clone(),
            client_id: text(client_id),
            stream: dialled?,
            login: dialler.login().cloned(),
            renew_at: None,
            read_early: VecDeque::new(),
            // Every broker answers v0, and later versions add nothing that this client uses.
            offered: vec![ApiVersion::default().with_api_key(ApiKey::ApiVersions as i16)],
            buffer: BytesMut::new(),
            max_frame_bytes: MAX_GREETING_BYTES,
            last_correlation_id: 0,
            asked: 0,
            answered: 0,
            out_of_step: false,
        };
        let greeting = connection.call(&ApiVersionsRequest::default(), deadline).await.map_err(explain_greeting)?;
        Asked(address, format_args!("list its API versions")).check(greeting.error_code, None)?;
        connection.offered = greeting.api_keys;
        connection.max_frame_bytes = MAX_RESPONSE_BYTES;
        connection.log_in(deadline).await?;
        Ok(connection)
    }

    pub fn address(&self) -> &Address {
        &self.address
    }

    /// The highest version of `R` that both ends speak, which is the one that is sent.
    pub fn version<R: Request>(&self) -> Result<i16, Error> {
        let common = || {
            let ours = &versions::find(R::KEY)?.versions;
            let theirs = self.offered.iter().find(|api| api.api_key == R::KEY)?;
            Some(theirs.max_version.min(*ours.end())).filter(|&top| top >= theirs.min_version.max(*ours.start()))
        };
        common().ok_or_else(|| Error::Unsupported { address: self.address.clone(), api: api_of::<R>() })
    }

    /// Whether a request sent now would be answered next, as far as this end can tell without waiting.
    pub fn is_idle(&self) -> bool {
        let silent =
            || self.stream.socket().try_read(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock);
        !self.out_of_step && self.asked == self.answered && self.buffer.is_empty() && silent()
    }

    pub async fn call<R: Request>(&mut self, request: &R, deadline: impl Into<Instant>) -> Result<R::Response, Error> {
        let deadline = deadline.into();
        let pending = self.send(request, deadline).await?;
        self.receive(&pending, deadline).await
    }

    /// Sends without waiting for the answer. Answers are received in the order of sending.
    pub async fn send<R: Request>(&mut self, request: &R, deadline: impl Into<Instant>) -> Result<Pending<R>, Error> {
        let head = self.write(request, deadline.into()).await?;
        self.asked += 1;
        Ok(Pending { head, turn: self.asked, request: PhantomData })
    }

    /// Sends a request that gets no answer: Produce with acks=0.
    pub async fn send_one_way<R: Request>(&mut self, request: &R, deadline: impl Into<Instant>) -> Result<(), Error> {
        self.write(request, deadline.into()).await.map(drop)
    }

    /// Waits for the answer to `pending`, skipping those to earlier requests. Its records and strings are slices of
    /// the buffer that the socket was read into. Cancelling loses nothing.
    pub async fn receive<R: Request>(
        &mut self,
        pending: &Pending<R>,
        deadline: impl Into<Instant>,
    ) -> Result<R::Response, Error> {
        let (head, turn, deadline) = (&pending.head, pending.turn, deadline.into());
        assert!(turn > self.answered, "answers are received in the order of their requests");
        self.check_in_step(head.api)?;
        loop {
            let frame = match self.read_early.pop_front() {
                Some(frame) => Ok(frame),
                None => timeout_at(deadline, self.read_frame(head.api)).await.map_err(|_| self.timeout(head.api))?,
            };
            self.out_of_step = frame.is_err();
            let frame = frame?;
            self.answered += 1;
            if self.answered == turn {
                let response = decode_response::<R>(head, frame);
                self.out_of_step = response.is_err();
                return response.map_err(|cause| Error::Malformed {
                    address: self.address.clone(),
                    api: head.api,
                    cause,
                });
            }
        }
    }

    async fn write<R: Request>(&mut self, request: &R, deadline: Instant) -> Result<RequestHead, Error> {
        self.check_in_step(api_of::<R>())?;
        if self.renew_at.is_some_and(|at| at <= Instant::now()) {
            Box::pin(self.log_in(deadline)).await?;
        }
        let head = self.write_frame(request, deadline).await?;
        self.out_of_step = false;
        Ok(head)
    }

    /// Leaves the connection out of step, as it must stay if the write fails, or is cancelled half way.
    async fn write_frame<R: Request>(&mut self, request: &R, deadline: Instant) -> Result<RequestHead, Error> {
        let (api, version) = (api_of::<R>(), self.version::<R>()?);
        self.last_correlation_id = self.last_correlation_id.wrapping_add(1);
        let client_id = Some(self.client_id.clone());
        let head = RequestHead { api, version, correlation_id: self.last_correlation_id, client_id };
        let frame = encode_request(&head, request);
        let frame = frame.map_err(|cause| Error::Unencodable { address: self.address.clone(), cause })?;
        self.out_of_step = true;
        let written =
            timeout_at(deadline, async { self.stream.write_all(&frame).await.and(self.stream.flush().await) }).await;
        written.map_err(|_| self.timeout(api))?.map_err(|cause| self.broken(api, cause))?;
        Ok(head)
    }

    /// Safe to cancel: what has been read stays in the buffer.
    async fn read_frame(&mut self, api: ApiKey) -> Result<Bytes, Error> {
        loop {
            let wanted = match self.buffer.first_chunk().map(|length| u32::from_be_bytes(*length) as usize) {
                None => FIRST_READ_BYTES,
                Some(bytes) if bytes > self.max_frame_bytes => {
                    let (address, limit) = (self.address.clone(), self.max_frame_bytes);
                    return Err(Error::FrameTooLarge { address, api, bytes, limit });
                }
                Some(bytes) if self.buffer.len() >= LENGTH_BYTES + bytes => {
                    self.buffer.advance(LENGTH_BYTES);
                    return Ok(self.buffer.split_to(bytes).freeze());
                }
                Some(bytes) => LENGTH_BYTES + bytes - self.buffer.len(),
            };
            self.buffer.reserve(wanted);
            match self.stream.read_buf(&mut (&mut self.buffer).limit(wanted)).await {
                Ok(0) => return Err(self.broken(api, io::Error::new(ErrorKind::UnexpectedEof, "the broker closed it"))),
                Ok(_) => {}
                Err(cause) => return Err(self.broken(api, cause)),
            }
        }
    }

    fn check_in_step(&self, api: ApiKey) -> Result<(), Error> {
        if self.out_of_step { Err(self.broken(api, io::Error::other("an earlier request failed"))) } else { Ok(()) }
    }

    fn broken(&self, api: ApiKey, cause: io::Error) -> Error {
        let address = self.address.clone();
        // A listener with SASL lists its versions to anyone, and closes on the next request.
        let was_only_greeted = self.login.is_none() && self.answered == 1 && cause.kind() == ErrorKind::UnexpectedEof;
        match cause {
            _ if highwater_net::is_tls_refusal(&cause) => Error::Login { address, why: cause.to_string() },
            _ if was_only_greeted && api == ApiKey::Metadata => Error::HungUp { address },
            _ => Error::Broken { address, api, cause: Arc::new(cause) },
        }
    }

    fn timeout(&self, api: ApiKey) -> Error {
        Error::Timeout { address: self.address.clone(), api }
    }
}

fn api_of<R: Request>() -> ApiKey {
    ApiKey::try_from(R::KEY).expect("every request has a key")
}

/// A failure of the first request most often means a wrong port.
fn explain_greeting(error: Error) -> Error {
    match error {
        Error::FrameTooLarge { address, bytes, .. } => {
            let cause = match (bytes as u32).to_be_bytes() {
                [b'H', b'T', b'T', b'P'] => "it answers in HTTP".to_owned(),
                [b'H', b'W', b'C', b'P'] => "it is a controller listener, and a broker's is needed".to_owned(),
                [0x15 | 0x16, 3, ..] => {
                    "it answers in TLS; a command needs security.protocol in --command-config for that".to_owned()
                }
                start => format!("its answer starts with \"{}\"", start.escape_ascii()),
            };
            Error::NotKafka { address, cause }
        }
        Error::Malformed { address, cause, .. } => Error::NotKafka { address, cause: cause.to_string() },
        Error::Broken { address, .. } => Error::HungUp { address },
        other => other,
    }
}
