//! One partition on disk.
//!
//! This crate is internal and offers no stable Rust API.
