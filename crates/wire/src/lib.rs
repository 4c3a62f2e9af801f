//! The Kafka protocol: framing, request guard, version table, record batches and codecs.
//!
//! This crate is internal and offers no stable Rust API.
