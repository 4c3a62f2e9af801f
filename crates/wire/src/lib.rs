//! The Kafka protocol: framing, request guard, version table, record batches and codecs.
//!
//! This crate is internal and offers no stable Rust API.

pub mod batch;
pub mod fetch_reply;
mod frame;
mod guard;
mod shape;
#[cfg(test)]
mod tests;
pub mod versions;

pub use frame::*;
pub use guard::{MAX_REQUEST_ELEMENTS, MAX_RESPONSE_ELEMENTS};

pub fn put_unsigned_varint(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
