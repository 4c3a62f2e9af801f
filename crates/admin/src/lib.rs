//! The operator's view of a cluster: the [reports](report), the HTTP routes that give them, and their client.
//!
//! It sees a node only through [`Inspect`], and knows neither the broker nor the controller. This crate is internal
//! and offers no stable Rust API.

mod client;
mod groups;
mod health;
mod inspect;
mod kafka;
pub mod report;
mod reporter;
mod routes;
mod survey;
#[cfg(test)]
mod tests;
mod verify;

pub use client::{AdminClient, AdminError, parse_url};
pub use inspect::Inspect;
pub use reporter::Reporter;
pub use routes::serve;
