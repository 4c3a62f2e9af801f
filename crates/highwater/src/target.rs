//! Which cluster a command is for, and by when it must be done.

use std::io::ErrorKind;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use highwater_admin::{AdminClient, Reporter};
use highwater_client::Cluster;
use highwater_common::Address;

use crate::{args, dev, output};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// Brokers to ask by the Kafka protocol, separated by commas [default: 127.0.0.1:9092]
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = bootstrap_server)]
    bootstrap_server: Vec<Address>,
    /// Admin listeners to ask by HTTP, separated by commas [default: as the brokers say, or http://127.0.0.1:9644]
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',', value_parser = highwater_admin::parse_url)]
    admin: Vec<Address>,
    /// How long the command may take. For produce and consume, how long the cluster may stall
    #[arg(long, global = true, value_name = "TIME", default_value = "15s", value_parser = args::duration)]
    pub timeout: Duration,
}

/// Kafka's tools also take an address as `listeners` spells it.
fn bootstrap_server(text: &str) -> Result<Address, &'static str> {
    let address = text.trim().to_ascii_lowercase();
    address.trim_start_matches("plaintext://").parse().map_err(|_| "expected HOST:PORT")
}

pub fn client(bootstrap: Vec<Address>) -> Cluster {
    Cluster::new(bootstrap, "highwater-cli")
}

impl Target {
    pub fn deadline(&self) -> Instant {
        Instant::now() + self.timeout
    }

    /// For what is done by the Kafka protocol.
    pub async fn kafka(&self, deadline: Instant) -> Result<Cluster> {
        Ok(client(match self.addresses(deadline).await? {
            (bootstrap, admin) if bootstrap.is_empty() => {
                Reporter::Admin(AdminClient::new(admin)).bootstrap_servers(deadline).await?
            }
            (bootstrap, _) => bootstrap,
        }))
    }

    /// A client of `--bootstrap-server`, if that was given.
    pub fn named_brokers(&self) -> Option<Cluster> {
        (!self.bootstrap_server.is_empty()).then(|| client(self.bootstrap_server.clone()))
    }

    /// For what an admin listener knows best.
    pub async fn reporter(&self, deadline: Instant) -> Result<Reporter> {
        Ok(match self.addresses(deadline).await? {
            (bootstrap, admin) if admin.is_empty() => Reporter::discover(client(bootstrap), deadline).await?,
            (_, admin) => Reporter::Admin(AdminClient::new(admin)),
        })
    }

    /// The Kafka and the admin addresses that are worth asking. At least one list has some.
    async fn addresses(&self, deadline: Instant) -> Result<(Vec<Address>, Vec<Address>)> {
        let local = |port| vec![Address { host: dev::HOST.into(), port }];
        let is_default = self.bootstrap_server.is_empty() && self.admin.is_empty();
        let (bootstrap, admin) = match is_default {
            true => (local(dev::PORT), local(dev::ADMIN_PORT)),
            false => (self.bootstrap_server.clone(), self.admin.clone()),
        };
        let (no_kafka, no_admin) = tokio::join!(all_refuse(&bootstrap, deadline), all_refuse(&admin, deadline));
        if no_kafka && no_admin {
            let hint = if is_default { "; start `highwater dev`, or pass --bootstrap-server or --admin" } else { "" };
            bail!("nothing listens at {}{hint}", output::list(bootstrap.iter().chain(&admin)));
        }
        // The default ports may be two clusters', so the broker says which admin listener is its own.
        let skip_admin = no_admin || (is_default && !no_kafka);
        Ok((if no_kafka { Vec::new() } else { bootstrap }, if skip_admin { Vec::new() } else { admin }))
    }
}

/// The client would retry a refused connection until the deadline, which only keeps someone waiting for an error.
async fn all_refuse(addresses: &[Address], deadline: Instant) -> bool {
    const PATIENCE: Duration = Duration::from_millis(250);
    for address in addresses {
        let dialled = highwater_net::dial(address, PATIENCE.min(deadline.saturating_duration_since(Instant::now())));
        if !dialled.await.is_err_and(|error| error.kind() == ErrorKind::ConnectionRefused) {
            return false;
        }
    }
    true
}
