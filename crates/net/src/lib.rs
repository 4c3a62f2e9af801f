//! Listening, dialling, TLS, SASL, and the client of the controller.
//!
//! The controller listener speaks a protocol of our own. `frames` carries it, [`protocol`] says what the frames hold,
//! [`Connection`] and [`serve`] are its two ends, and [`ControllerClient`] finds the controller worth asking.
//!
//! This crate is internal and offers no stable Rust API.

mod census;
mod client;
mod connection;
mod dialler;
mod follower;
mod frames;
mod login;
pub mod protocol;
pub mod sasl;
mod server;
mod socket;
mod stream;
#[cfg(test)]
mod tests;
mod tls;

pub use census::{Census, Full, Seat};
pub use client::{CallError, ControllerClient};
pub use connection::Connection;
pub use dialler::{Dialler, Diallers, dial_as, diallers};
pub use follower::{MetadataFollower, MetadataUpdate};
pub use frames::{LinkError, MAX_FRAME_BYTES};
pub use login::authenticate;
pub use protocol::Call;
pub use server::serve;
pub use socket::{Bound, accept, dial, is_unresolved, override_addresses};
pub use stream::Stream;
pub use tls::{Acceptor, TlsError, certificate_expiries, is_tls_refusal};
