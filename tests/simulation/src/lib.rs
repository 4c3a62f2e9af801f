//! A whole cluster in one thread, under one seed. `docs/simulation.md` says what it covers and what it does not.
//!
//! The decisions and the logs are the shipped ones. `controller`, `machine` and `broker` are thin drivers around them,
//! `env` is the clock and the network, `faults` and `clients` give the cluster trouble and work, and `check` judges it.

mod broker;
mod check;
mod clients;
mod controller;
mod env;
mod faults;
mod machine;
mod message;
mod plan;
mod reached;
mod run;
mod story;
#[cfg(test)]
mod tests;
mod world;

pub use reached::Reached;
pub use run::{Failure, run_chosen_seeds};
