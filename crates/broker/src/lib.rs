//! The data plane: stores, replicates and serves records.
//!
//! `core` decides, `partition` applies its decisions to a log, and `hosted` shares that between tasks. `connection`,
//! `api` and `fetch` serve the Kafka protocol within what `access` and `quotas` allow,
//! `shards` runs the coordinators of `groups` and `transactions`, and
//! `drivers` are the tasks that talk to the controller and to other brokers. It knows the controller only as messages.
//!
//! This crate is internal and offers no stable Rust API.

mod access;
mod api;
mod audit;
mod connection;
pub mod core;
mod delete_records;
mod drivers;
mod faults;
mod fetch;
mod folders;
mod groups;
mod hosted;
mod lifecycle;
mod measure;
mod node;
pub mod partition;
mod progress;
mod quotas;
mod shards;
mod status;
mod throttles;
mod transactions;

pub use audit::Checksum;
pub use faults::DamageStatus;
pub use folders::FolderStatus;
pub use lifecycle::{Broker, Start, StartError};
pub use status::{Holdings, ReaderStatus, ReplicaStatus};
