//! Tests that run the real binary: as single commands, and as clusters of processes on loopback.

mod bad_input;
mod commands;
mod failover;
mod quorum;
mod recovery;
mod replication;
mod scene;
