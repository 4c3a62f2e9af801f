//! Tests that run the real binary: as single commands, and as clusters of processes on loopback.

#[cfg(target_os = "linux")]
mod bad_input;
mod balancing;
mod checks;
mod cleanup;
mod commands;
mod damage;
mod drills;
mod failover;
mod folders;
mod forced_recovery;
#[cfg(target_os = "linux")]
mod full_disk;
mod group_commands;
mod groups;
mod http;
mod http_access;
mod http_permissions;
mod limits;
mod membership;
mod metrics;
mod partitions;
mod producers;
mod quorum;
mod recovery;
mod replication;
mod runbook;
mod scene;
mod secured;
mod stores;
mod timeline;
mod topic_changes;
mod transactions;
mod voters;
mod watch;
