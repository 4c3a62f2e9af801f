//! Listening, dialling and the client of the controller.
//!
//! This crate is internal and offers no stable Rust API.

mod socket;

pub use socket::{Bound, accept, dial};
