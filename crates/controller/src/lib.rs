//! The control plane: decisions, and the Raft quorum that commits them.
//!
//! [`decide`] turns requests into records, without I/O. `quorum` commits records. `service` joins the two to the
//! controller listener, and [`Controller`] runs it all.
//!
//! This crate is internal and offers no stable Rust API.

mod controller;
pub mod decide;
mod metrics;
mod quorum;
mod service;
#[cfg(test)]
mod tests;

pub use controller::{Controller, QUIET_DEPENDENCIES, StartError};
pub use quorum::{
    Backup, LocalStatus, LoggedChange, LoggedEntry, Recovery, Remains, Role, Seat, VoterId, metadata_folder,
};
