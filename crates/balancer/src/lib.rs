//! A load snapshot in, a placement plan out. It does no I/O, and reads no clock.
//!
//! This crate is internal and offers no stable Rust API.
