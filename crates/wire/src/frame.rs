//! Whole requests and responses, to and from bytes. Reading frames from a socket is left to the caller.
//!
//! Whatever is decoded passes the guard first. Its strings and bytes are slices of the frame, and keep all of it
//! alive. As in Kafka, bytes after a message are ignored: some releases of librdkafka send a few.
//!
//! # Fields that a version lacks
//!
//! Encoding drops most of them silently. These fail it instead, unless they keep their default:
//!
//! | Response | Field | Only in versions |
//! |---|---|---|
//! | Fetch | `session_id`; a partition's `preferred_read_replica` | 7+; 11+ |
//! | ListOffsets | a partition's `leader_epoch` | 4+ |
//! | Metadata | `cluster_authorized_operations`; a topic's `topic_authorized_operations` | 8 to 10; 8+ |
//! | DescribeCluster | `endpoint_type`; a broker's `is_fenced` | 1+; 2+ |
//! | DescribeQuorum | `nodes`, and a voter's or observer's `replica_directory_id` | 2+ |
//! | FindCoordinator | `error_code`, `node_id`, `host` and `port`; `coordinators` | up to 3; 4+ |
//! | JoinGroup | `skip_assignment` | 9+ |
//! | LeaveGroup | `members` | 3+ |
//! | OffsetFetch | `topics`; `groups` | up to 7; 8+ |
//! | DescribeGroups | a group's `authorized_operations`; its `error_message` | 3+; 6+ |
//!
//! Nor does the encoder know in which versions a field may be null. A null topic name in Metadata before v12 or in
//! DeleteTopics before v6, or a null protocol name in JoinGroup before v7, encodes, and then breaks the client.

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, ApiVersionsResponse};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use crate::guard::{MAX_REQUEST_ELEMENTS, MAX_RESPONSE_ELEMENTS, Walk};
use crate::shape::Shape;
use crate::versions::{self, Api};

/// The length that opens every frame, and does not count itself.
pub const LENGTH_BYTES: usize = 4;

/// Bytes that are not a message we serve. As in Kafka, the only answer is to close the connection.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("API key {0} is not served")]
    Api(i16),
    #[error("version {version} of {api:?} is not served")]
    Version { api: ApiKey, version: i16 },
    #[error("the message ends early, at its {field}")]
    Truncated { field: &'static str },
    #[error("the message's {field} has the impossible length {claimed}, with {left} bytes left")]
    Length { field: &'static str, claimed: i64, left: usize },
    #[error("the message's {field} has {length} bytes, and the limit is {limit}")]
    TooLong { field: &'static str, length: usize, limit: usize },
    #[error("the message's arrays hold more than the limit of {0} elements")]
    TooManyElements(usize),
    #[error("the response answers request {found}, where {expected} was next")]
    Correlation { expected: i32, found: i32 },
    #[error("the message cannot be decoded: {0}")]
    Content(String),
}

/// A message that its version cannot express.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("a message of {api:?} cannot be encoded at version {version}: {cause}")]
pub struct Unencodable {
    pub api: ApiKey,
    pub version: i16,
    pub cause: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RequestHead {
    pub api: ApiKey,
    pub version: i16,
    pub correlation_id: i32,
    pub client_id: Option<StrBytes>,
}

impl RequestHead {
    /// After [`parse_head`], false only for ApiVersions, which then gets [`unsupported_api_versions_reply`].
    pub fn is_served(&self) -> bool {
        versions::is_served(self.api, self.version)
    }

    /// Whether the version has compact lengths and tagged fields.
    pub(crate) fn is_flexible(&self) -> bool {
        self.api.request_header_version(self.version) >= 2
    }

    fn served(&self) -> Result<&'static Api, Malformed> {
        let api = versions::find(self.api as i16).ok_or(Malformed::Api(self.api as i16))?;
        let served = api.versions.contains(&self.version).then_some(api);
        served.ok_or(Malformed::Version { api: self.api, version: self.version })
    }

    /// A frame of the parts of `header` and then `message`, in one allocation of the exact size.
    fn encode(&self, header: &[&[u8]], message: &impl Encodable) -> Result<Bytes, Unencodable> {
        let failed = |cause: String| Unencodable { api: self.api, version: self.version, cause };
        let body = message.compute_size(self.version).map_err(|error| failed(error.to_string()))?;
        let length = header.iter().map(|part| part.len()).sum::<usize>() + body;
        let prefix = i32::try_from(length).map_err(|_| failed(format!("{length} bytes do not fit in a frame")))?;
        let mut frame = Vec::with_capacity(LENGTH_BYTES + length);
        frame.put_i32(prefix);
        header.iter().for_each(|part| frame.put_slice(part));
        message.encode(&mut frame, self.version).map_err(|error| failed(error.to_string()))?;
        assert_eq!(frame.len(), LENGTH_BYTES + length, "{:?} v{} has the size computed", self.api, self.version);
        Ok(frame.into())
    }

    fn decode<M: Decodable>(&self, shape: &Shape, mut body: Bytes, max_elements: usize) -> Result<M, Malformed> {
        Walk::new(&body, self.version, self.is_flexible(), max_elements).over(shape)?;
        M::decode(&mut body, self.version).map_err(|error| Malformed::Content(error.to_string()))
    }
}

/// The end of a header: an empty list of tagged fields, in the versions that have one.
fn no_tags(flexible: bool) -> &'static [u8] {
    if flexible { &[0] } else { &[] }
}

/// Takes the header off a request's frame, given without its length, and leaves the body.
pub fn parse_head(frame: &mut Bytes) -> Result<RequestHead, Malformed> {
    let mut fixed = frame.get(..8).ok_or(Malformed::Truncated { field: "header" })?;
    let (key, version, correlation_id) = (fixed.get_i16(), fixed.get_i16(), fixed.get_i32());
    let api = versions::find(key).ok_or(Malformed::Api(key))?.key;
    let mut head = RequestHead { api, version, correlation_id, client_id: None };
    if let Err(unserved) = head.served() {
        // A later version may lay out the rest in any way.
        return if api == ApiKey::ApiVersions { Ok(head) } else { Err(unserved) };
    }
    let mut walk = Walk::new(&frame[8..], version, head.is_flexible(), MAX_REQUEST_ELEMENTS);
    if let Ok(length) = usize::try_from(walk.take(2)?.get_i16()) {
        // A copy, so that a head that waits for its answer does not keep a large frame alive.
        head.client_id = Some(String::from_utf8_lossy(walk.take(length)?).into_owned().into());
    }
    walk.tagged(&[])?;
    frame.advance(frame.len() - walk.rest.len());
    Ok(head)
}

/// Decodes the body that [`parse_head`] left.
pub fn decode_request<R: Request>(head: &RequestHead, body: Bytes) -> Result<R, Malformed> {
    assert_eq!(R::KEY, head.api as i16, "a request is decoded as the API that its head names");
    head.decode(head.served()?.request, body, MAX_REQUEST_ELEMENTS)
}

/// How many elements [`decode_request`] would make room for. It allocates nothing.
pub fn count_request_elements(head: &RequestHead, body: &[u8]) -> Result<usize, Malformed> {
    let mut walk = Walk::new(body, head.version, head.is_flexible(), MAX_REQUEST_ELEMENTS);
    walk.over(head.served()?.request).map(|()| walk.elements)
}

/// The whole frame that answers `head`, with its length.
pub fn encode_response<M: Encodable + HeaderVersion>(head: &RequestHead, response: &M) -> Result<Bytes, Unencodable> {
    head.encode(&[&head.correlation_id.to_be_bytes(), no_tags(M::header_version(head.version) >= 1)], response)
}

/// The whole frame that answers a version of ApiVersions that is not served. It is in v0, which every client reads,
/// and names the versions to try instead.
pub fn unsupported_api_versions_reply(correlation_id: i32) -> Bytes {
    let head = RequestHead { api: ApiKey::ApiVersions, version: 0, correlation_id, client_id: None };
    let response = ApiVersionsResponse::default()
        .with_error_code(ResponseError::UnsupportedVersion.code())
        .with_api_keys(versions::find(head.api as i16).map(Api::advertised).into_iter().collect());
    encode_response(&head, &response).expect("v0 has both fields")
}

/// The whole frame of a request, with its length.
pub fn encode_request<R: Request>(head: &RequestHead, request: &R) -> Result<Bytes, Unencodable> {
    assert_eq!(R::KEY, head.api as i16, "a request is encoded as the API that its head names");
    let too_long = |_| Unencodable { api: head.api, version: head.version, cause: "the client id is too long".into() };
    let client_id = head.client_id.as_deref();
    let client_id_length = client_id.map_or(Ok(-1), |id| i16::try_from(id.len())).map_err(too_long)?;
    let header: [&[u8]; _] = [
        &R::KEY.to_be_bytes(),
        &head.version.to_be_bytes(),
        &head.correlation_id.to_be_bytes(),
        &client_id_length.to_be_bytes(),
        client_id.unwrap_or_default().as_bytes(),
        no_tags(head.is_flexible()),
    ];
    head.encode(&header, request)
}

/// Decodes the frame, given without its length, that answers `head`.
pub fn decode_response<R: Request>(head: &RequestHead, frame: Bytes) -> Result<R::Response, Malformed> {
    assert_eq!(R::KEY, head.api as i16, "a response is decoded as the API that was called");
    let flexible = R::Response::header_version(head.version) >= 1;
    let mut walk = Walk::new(&frame, head.version, flexible, MAX_RESPONSE_ELEMENTS);
    let found = walk.take(4)?.get_i32();
    if found != head.correlation_id {
        return Err(Malformed::Correlation { expected: head.correlation_id, found });
    }
    walk.tagged(&[])?;
    head.decode(head.served()?.response, frame.slice(frame.len() - walk.rest.len()..), MAX_RESPONSE_ELEMENTS)
}
