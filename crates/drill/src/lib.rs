//! Local clusters, faults on their links and disks, and the ledger that accounts for every record.
//!
//! This crate is internal and offers no stable Rust API.

pub mod disk;
pub mod launcher;
pub mod ledger;
pub mod links;
pub mod observe;
pub mod report;
pub mod runner;
pub mod script;
