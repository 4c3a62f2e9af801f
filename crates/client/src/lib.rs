//! A small Kafka client, for followers, the command line and the drills.
//!
//! This crate is internal and offers no stable Rust API.
