//! The data plane: stores, replicates and serves records.
//!
//! This crate is internal and offers no stable Rust API.
