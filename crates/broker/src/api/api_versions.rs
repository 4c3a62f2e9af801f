//! ApiVersions: what this broker serves.

use bytes::Bytes;
use highwater_wire::{RequestHead, decode_request, encode_response, unsupported_api_versions_reply, versions};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::api_versions_response::{FinalizedFeatureKey, SupportedFeatureKey};
use kafka_protocol::messages::{ApiVersionsRequest, ApiVersionsResponse};

use crate::connection::Closed;

const FIRST_SOFTWARE_VERSION: i16 = 3;

/// Takes the body undecoded, since a version from the future gets an answer too.
pub fn handle(head: &RequestHead, body: Bytes) -> Result<Bytes, Closed> {
    if !head.is_served() {
        return Ok(unsupported_api_versions_reply(head.correlation_id));
    }
    let request: ApiVersionsRequest = decode_request(head, body)?;
    let is_valid = head.version < FIRST_SOFTWARE_VERSION
        || (is_plain(&request.client_software_name) && is_plain(&request.client_software_version));
    let response = match is_valid {
        true if head.version >= FIRST_SOFTWARE_VERSION => with_features(versions::api_versions_response()),
        true => versions::api_versions_response(),
        false => ApiVersionsResponse::default().with_error_code(ResponseError::InvalidRequest.code()),
    };
    Ok(encode_response(head, &response)?)
}

/// Clients end their transactions by KIP-890 only where `transaction.version` is 2. It never changes here.
fn with_features(response: ApiVersionsResponse) -> ApiVersionsResponse {
    let (name, level) = ("transaction.version", 2);
    let supported =
        SupportedFeatureKey::default().with_name(name.into()).with_min_version(level).with_max_version(level);
    let finalized = FinalizedFeatureKey::default().with_name(name.into());
    response
        .with_supported_features(vec![supported])
        .with_finalized_features(vec![finalized.with_min_version_level(level).with_max_version_level(level)])
        .with_finalized_features_epoch(0)
}

/// Letters and digits, with dots and dashes only between them.
fn is_plain(word: &str) -> bool {
    let is_alphanumeric = |c: char| c.is_ascii_alphanumeric();
    word.starts_with(is_alphanumeric)
        && word.ends_with(is_alphanumeric)
        && word.chars().all(|c| is_alphanumeric(c) || matches!(c, '.' | '-'))
}
