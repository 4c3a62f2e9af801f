//! Listening, dialling and the client of the controller.
//!
//! The controller listener speaks a protocol of our own. `frames` carries it, [`protocol`] says what the frames hold,
//! [`Connection`] and [`serve`] are its two ends, and [`ControllerClient`] finds the controller worth asking.
//!
//! This crate is internal and offers no stable Rust API.

mod client;
mod connection;
mod follower;
mod frames;
pub mod protocol;
mod server;
mod socket;
#[cfg(test)]
mod tests;

pub use client::{CallError, ControllerClient};
pub use connection::Connection;
pub use follower::{MetadataFollower, MetadataUpdate};
pub use frames::{LinkError, MAX_FRAME_BYTES};
pub use protocol::Call;
pub use server::serve;
pub use socket::{Bound, accept, dial, override_addresses};
