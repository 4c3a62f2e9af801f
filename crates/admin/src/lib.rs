//! The operator's view of a cluster: the [reports](report), the HTTP routes that give them, and their client.
//!
//! It sees a node only through [`Inspect`], and knows neither the broker nor the controller. This crate is internal
//! and offers no stable Rust API.

mod access;
mod audit;
pub mod balance;
mod client;
mod console;
mod doctor;
mod error;
pub mod escape;
pub mod events;
mod groups;
mod health;
mod history;
mod inspect;
mod kafka;
mod link;
mod load;
mod memory;
pub mod metrics;
pub mod operate;
mod paging;
mod peers;
mod records;
pub mod report;
mod reporter;
mod routes;
mod survey;
#[cfg(test)]
mod tests;
mod topics;
pub mod transactions;
mod verify;
pub mod words;
mod writer;

pub use audit::AuditLog;
pub use client::AdminClient;
pub use error::AdminError;
pub use hyper::Method;
pub use inspect::Inspect;
pub use memory::Memory;
pub use reporter::Reporter;
pub use routes::serve;
