//! The control plane: decisions, and the Raft quorum that commits them.
//!
//! This crate is internal and offers no stable Rust API.

pub mod decide;
