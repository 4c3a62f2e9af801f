//! Which cluster a command is for, as whom it dials, and by when it must be done.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use clap::Args;
use highwater_admin::{AdminClient, Reporter};
use highwater_client::Cluster;
use highwater_common::config::Sources;
use highwater_common::{Address, AdminAddress};

use crate::{args, dev, output};

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub struct Target {
    /// Brokers to ask by the Kafka protocol, separated by commas [default: 127.0.0.1:9092]
    #[arg(long, global = true, value_name = "HOST:PORT", value_delimiter = ',', value_parser = bootstrap_server)]
    bootstrap_server: Vec<Address>,
    /// Admin listeners to ask by HTTP, separated by commas [default: as the brokers say, or http://127.0.0.1:9644]
    #[arg(long, global = true, value_name = "URL", value_delimiter = ',', value_parser = args::Unquoted(admin_url))]
    admin: Vec<AdminUrl>,
    /// A Kafka client's properties file, for TLS and the login
    #[arg(long, global = true, value_name = "FILE", env = "HIGHWATER_COMMAND_CONFIG")]
    command_config: Option<PathBuf>,
    /// How long the command may take. For produce and consume, how long the cluster may stall
    #[arg(long, global = true, value_name = "TIME", default_value = "15s", value_parser = args::duration)]
    pub timeout: Duration,
}

#[derive(Clone)]
struct AdminUrl {
    address: AdminAddress,
    /// Without one, it has TLS if the command's properties have.
    has_scheme: bool,
}

impl AdminUrl {
    fn usual() -> Self {
        Self { address: local(dev::ADMIN_PORT).into(), has_scheme: false }
    }

    /// Comes after the login, which tells whether the command has TLS.
    fn completed(&self) -> AdminAddress {
        let tls = if self.has_scheme { self.address.tls } else { highwater_net::diallers().admins.has_tls() };
        AdminAddress { tls, ..self.address.clone() }
    }
}

fn local(port: u16) -> Address {
    Address { host: dev::HOST.into(), port }
}

fn admin_url(text: &str) -> Result<AdminUrl, &'static str> {
    if text.contains('@') {
        return Err("a user and a password go in the file of --command-config, and not in the URL");
    }
    Ok(AdminUrl { address: text.parse()?, has_scheme: text.contains("://") })
}

/// Kafka's tools also take an address as `listeners` spells it.
fn bootstrap_server(text: &str) -> Result<Address, &'static str> {
    let address = text.trim().to_ascii_lowercase();
    let protocols = ["plaintext://", "ssl://", "sasl_plaintext://", "sasl_ssl://"];
    protocols
        .iter()
        .find_map(|it| address.strip_prefix(it))
        .unwrap_or(&address)
        .parse()
        .map_err(|_| "expected HOST:PORT")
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

    /// For what is asked of one node, in whose place no other may answer.
    pub fn one_node(&self) -> Result<AdminClient> {
        self.log_in()?;
        let address = match (&self.bootstrap_server[..], &self.admin[..]) {
            ([], []) => AdminUrl::usual().completed(),
            ([], [url]) => url.completed(),
            _ => bail!(args::Usage("this asks one node: pass one --admin address, and no --bootstrap-server".into())),
        };
        Ok(AdminClient::new(vec![address]))
    }

    /// A client of `--bootstrap-server`, if that was given.
    pub fn named_brokers(&self) -> Option<Cluster> {
        (!self.bootstrap_server.is_empty() && self.log_in().is_ok()).then(|| client(self.bootstrap_server.clone()))
    }

    /// Has the process dial as `--command-config` says. The file is read once, since it may be a pipe.
    fn log_in(&self) -> Result<()> {
        static READ: OnceLock<Result<(), String>> = OnceLock::new();
        let Some(file) = &self.command_config else { return Ok(()) };
        let read = || {
            let (dialling, warnings) = Sources::from_file(file)?.load_client()?;
            warnings.iter().for_each(|warning| output::say(format!("warning: {warning}")));
            anyhow::Ok(highwater_net::dial_as(&dialling)?)
        };
        Ok(READ.get_or_init(|| read().map_err(|error| error.to_string())).clone().map_err(args::Usage)?)
    }

    /// For what an admin listener knows best.
    pub async fn reporter(&self, deadline: Instant) -> Result<Reporter> {
        Ok(match self.addresses(deadline).await? {
            (bootstrap, admin) if admin.is_empty() => Reporter::discover(client(bootstrap), deadline).await?,
            (_, admin) => Reporter::Admin(AdminClient::new(admin)),
        })
    }

    /// For what the Kafka protocol cannot do.
    pub async fn admin(&self, deadline: Instant) -> Result<AdminClient> {
        match self.reporter(deadline).await? {
            Reporter::Admin(admin) => Ok(admin),
            Reporter::Kafka(_) => bail!(
                "no admin listener was found, and this command needs one; pass --admin. Brokers name theirs only to \
                 a caller who may DescribeConfigs on the cluster"
            ),
        }
    }

    /// The Kafka and the admin addresses that are worth asking. At least one list has some.
    async fn addresses(&self, deadline: Instant) -> Result<(Vec<Address>, Vec<AdminAddress>)> {
        self.log_in()?;
        let is_default = self.bootstrap_server.is_empty() && self.admin.is_empty();
        let (bootstrap, admin) = match is_default {
            true => (vec![local(dev::PORT)], vec![AdminUrl::usual().completed()]),
            false => (self.bootstrap_server.clone(), self.admin.iter().map(AdminUrl::completed).collect()),
        };
        let sockets = Vec::from_iter(admin.iter().map(|it| it.address.clone()));
        let (no_kafka, no_admin) = tokio::join!(all_refuse(&bootstrap, deadline), all_refuse(&sockets, deadline));
        if no_kafka && no_admin {
            let hint = if is_default { "; start `highwater dev`, or pass --bootstrap-server or --admin" } else { "" };
            bail!("nothing listens at {}{hint}", output::list(bootstrap.iter().chain(&sockets)));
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
