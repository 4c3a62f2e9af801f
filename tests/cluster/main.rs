//! Tests that run the real binary: as single commands, and as clusters of processes on loopback.

mod commands;
