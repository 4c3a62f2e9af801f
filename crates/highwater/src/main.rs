//! The `highwater` binary: the command line, and the wiring of roles into a process.
//!
//! Results go to standard output, and logs to standard error. Exit 0 is success, 1 a failure, and 2 wrong usage.

mod access;
mod args;
mod balance;
mod cluster;
mod completions;
mod confirm;
mod dev;
mod drill;
mod first_users;
mod group;
mod logging;
mod node;
mod output;
mod password;
mod probe;
mod quorum;
mod server;
mod signals;
mod target;
mod topic;
mod transaction;

use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser, Subcommand};
use highwater_common::ClusterId;

use crate::args::Usage;
use crate::output::{ClosedPipe, Output};

/// A streaming cluster in one binary that speaks the Kafka protocol.
#[derive(Parser)]
#[command(name = "highwater", version, after_help = "To start, run `highwater dev`. HIGHWATER_LOG filters the logs.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// Print results as JSON, a line for each
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    /// How logs are written to standard error
    #[arg(long, global = true, display_order = 101, value_name = "FORMAT", value_enum, ignore_case = true)]
    #[arg(env = "HIGHWATER_LOG_FORMAT", hide_env_values = true, default_value = "text")]
    log_format: logging::Format,
}

#[derive(Subcommand)]
enum Command {
    /// Run a node, or a small cluster, on this machine without any configuration
    Dev(dev::Dev),
    /// Give a node's empty folders their identity
    Format(server::Format),
    /// Print a new cluster id
    RandomId,
    /// Run a node from a properties file
    Server(server::Server),
    /// Fail unless one node, that of --admin, is ready or in sync
    Probe(probe::Probe),
    /// Create, inspect, write to and read from topics
    Topic(topic::Topic),
    /// Inspect, reset and delete consumer groups
    Group(group::Group),
    /// Inspect and abort transactions
    Transaction(transaction::Command),
    /// Inspect and check the cluster, and elect leaders
    Cluster(cluster::Cluster),
    /// Measure the brokers' load, and even it out
    Balance(balance::Balance),
    /// Inspect the controllers' quorum
    Quorum(quorum::Quorum),
    /// Create users, and change their passwords
    User(access::User),
    /// Say who may do what
    Acl(access::Acl),
    /// Limit how fast users and clients produce, fetch and change topics
    Quota(access::Quota),
    /// Break a cluster on purpose, and account for every record
    Drill(drill::Drill),
    /// Print the script with which a shell completes these commands
    Completions(completions::Completions),
}

fn main() -> ExitCode {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    node::heap::limit_arenas();
    let cli = Cli::parse();
    let log_format = cli.log_format;
    // Tokio would catch the panic of a task, and leave a node running without it.
    let report = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        report(panic);
        std::process::abort();
    }));
    match run(cli) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<ClosedPipe>() => ExitCode::SUCCESS,
        Err(error) => {
            match log_format {
                logging::Format::Json if tracing::dispatcher::has_been_set() => tracing::error!("{error:#}"),
                _ => output::say(format!("error: {error:#}")),
            }
            ExitCode::from(if error.is::<Usage>() { 2 } else { 1 })
        }
    }
}

fn run(Cli { command, json, log_format }: Cli) -> Result<()> {
    logging::start(log_format, matches!(command, Command::Server(_)))?;
    let out = Output { json };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Dev(dev) => dev.run(out).await,
            Command::Format(format) => format.run(out),
            Command::RandomId => {
                let id = ClusterId::random().to_string();
                out.show(&serde_json::json!({ "cluster_id": id }), |_| id.clone())
            }
            Command::Server(server) => server.run().await,
            Command::Probe(probe) => probe.run(out).await,
            Command::Topic(topic) => topic.run(out).await,
            Command::Group(group) => group.run(out).await,
            Command::Transaction(transaction) => transaction.run(out).await,
            Command::Cluster(cluster) => cluster.run(out).await,
            Command::Balance(balance) => balance.run(out).await,
            Command::Quorum(quorum) => quorum.run(out).await,
            Command::User(user) => user.run(out).await,
            Command::Acl(acl) => acl.run(out).await,
            Command::Quota(quota) => quota.run(out).await,
            Command::Drill(drill) => drill.run(out).await,
            Command::Completions(completions) => completions.run(Cli::command()),
        }
    });
    // A read of standard input, or a name lookup, cannot be cancelled and would hold up the exit.
    runtime.shutdown_background();
    outcome
}
