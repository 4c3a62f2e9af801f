//! Looks into the bytes that consumers exchange through a classic group. Every version of them starts alike.
//!
//! They are relayed untouched, whether or not they can be read here.

use kafka_protocol::protocol::StrBytes;

use crate::records::{Read, Reader};

/// The protocol type whose members use these forms.
pub(crate) const CONSUMER: &str = "consumer";

fn after_version(bytes: &[u8]) -> Read<Reader<'_>> {
    let mut input = Reader::new(bytes);
    input.i16()?;
    Ok(input)
}

pub(super) fn subscribed_topics(subscription: &[u8]) -> Read<Vec<StrBytes>> {
    after_version(subscription)?.array(Reader::string)
}

pub(super) fn assigned_partitions(assignment: &[u8]) -> Read<Vec<(String, Vec<i32>)>> {
    after_version(assignment)?.array(|input| Ok((input.string()?.to_string(), input.array(Reader::i32)?)))
}
