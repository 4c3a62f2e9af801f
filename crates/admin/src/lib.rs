//! The operator's view of a cluster.
//!
//! This crate is internal and offers no stable Rust API.
