//! Groups and offsets, as state machines without I/O.
//!
//! This crate is internal and offers no stable Rust API.
