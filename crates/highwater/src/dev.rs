//! `dev`: one combined node in this process, or a split cluster of child processes, without any configuration.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};
use highwater_common::config::{NodeConfig, Sources, is_loopback, is_wildcard};
use highwater_common::identity::Storage;
use highwater_common::{Address, AdminAddress, ClusterId, NodeId};
use highwater_drill::launcher::{Keys, LocalCluster, OWN_KEYS, Plan, SECURE_LISTENER, Shape, User};
use highwater_net::Bound;
use serde::Serialize;

use crate::args::{self, Usage};
use crate::node::Node;
use crate::output::{self, ClosedPipe, Output};
use crate::signals::StopSignals;
use crate::{first_users, server, topic};

pub const HOST: &str = "127.0.0.1";
pub const PORT: u16 = 9092;
pub const ADMIN_PORT: u16 = 9644;

#[derive(Args)]
pub struct Dev {
    /// Where the data is kept. An empty folder is formatted, and a used one reopened
    #[arg(long, value_name = "DIR", default_value = "highwater-data")]
    data_dir: PathBuf,
    /// Keep the data in a temporary folder, and remove it at the end
    #[arg(long, conflicts_with = "data_dir")]
    ephemeral: bool,
    /// The port for Kafka clients; further brokers take the next ones. 0 picks free ones
    #[arg(long, default_value_t = PORT)]
    port: u16,
    /// The port for HTTP. 0 picks a free one [default: 9644, with only a warning if it is taken]
    #[arg(long, value_name = "PORT")]
    admin_port: Option<u16>,
    /// The interface to listen on. 0.0.0.0 is all of them
    #[arg(long, value_name = "HOST", default_value = HOST, value_parser = host)]
    listen: String,
    /// The host that clients are told to connect to [default: that of --listen, or this machine's name]
    #[arg(long, value_name = "HOST", value_parser = host)]
    advertise: Option<String>,
    /// A topic to create, unless it exists
    #[arg(long = "topic", value_name = "NAME:PARTITIONS", value_parser = topic_spec)]
    topics: Vec<(String, i32)>,
    /// A setting of server.properties, for every node
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = args::Unquoted(args::key_value))]
    overrides: Vec<(String, String)>,
    /// Run a split cluster of child processes, with this many controllers [default with --brokers: 1]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=9))]
    controllers: Option<u16>,
    /// Run a split cluster of child processes, with this many brokers [default with --controllers: 1]
    #[arg(long, value_name = "M", value_parser = value_parser!(u16).range(1..=64))]
    brokers: Option<u16>,
    /// Put TLS, a login and ACLs on every listener, with keys and passwords that are made in the data folder
    #[arg(long)]
    secure: bool,
}

fn host(text: &str) -> Result<String, &'static str> {
    let bare = text.trim_start_matches('[').trim_end_matches(']');
    let valid = bare.parse::<std::net::Ipv6Addr>().is_ok() || format!("{bare}:0").parse::<Address>().is_ok();
    if valid { Ok(bare.to_owned()) } else { Err("expected a host name or an IP address, without a port") }
}

fn topic_spec(text: &str) -> Result<(String, i32), String> {
    let parts = text.rsplit_once(':').and_then(|(name, count)| Some((name, count.parse().ok().filter(|n| *n > 0)?)));
    let (name, partitions) = parts.ok_or("expected NAME:PARTITIONS, such as orders:3")?;
    Ok((args::topic_name(name)?, partitions))
}

/// What `dev` prints once it is ready. The addresses are named after the flags that take them.
#[derive(Serialize)]
struct Banner {
    bootstrap_server: String,
    admin: Option<String>,
    cluster_id: String,
    data_dir: String,
    /// With --secure: the operator's login, and the authority to trust.
    command_config: Option<String>,
    certificate_authority: Option<String>,
    nodes: Vec<BannerNode>,
}

#[derive(Serialize)]
struct BannerNode {
    node_id: NodeId,
    roles: &'static [&'static str],
    pid: Option<u32>,
    bootstrap_server: Option<String>,
    admin: Option<String>,
    log_file: Option<String>,
}

impl Banner {
    fn new(
        brokers: &[Address],
        cluster: ClusterId,
        folder: &Path,
        keys: Option<&Keys>,
        nodes: Vec<BannerNode>,
    ) -> Self {
        Self {
            bootstrap_server: output::list(brokers),
            admin: nodes.iter().find(|node| node.bootstrap_server.is_some()).and_then(|node| node.admin.clone()),
            cluster_id: cluster.to_string(),
            data_dir: folder.display().to_string(),
            command_config: keys.map(|keys| keys.command_config(User::Admin).display().to_string()),
            certificate_authority: keys.map(|keys| keys.authority().display().to_string()),
            nodes,
        }
    }
}

impl Dev {
    pub async fn run(self, out: Output) -> Result<()> {
        let mut signals = StopSignals::new()?;
        let temporary = self.ephemeral.then(|| tempfile::Builder::new().prefix("highwater-").tempdir());
        let temporary = temporary.transpose().context("cannot make a temporary folder")?;
        let folder = temporary.as_ref().map_or(self.data_dir.as_path(), |temporary| temporary.path());
        let keys = self.secure.then(|| self.keys(folder)).transpose()?;
        let shared = self.shared_settings(keys.as_ref())?;
        let settings = shared.pairs();
        let mut config = self.configure(shared, folder)?;
        let listeners = &config.broker.as_ref().ok_or_else(|| Usage("dev needs the broker role".into()))?.listeners;
        let listener = listeners[0].address.clone();
        let addresses = listeners.iter().map(|it| &it.address).chain([&config.admin.listener]);
        if let Some(open) = addresses.into_iter().find(|address| !self.secure && !is_loopback(&address.host)) {
            tracing::warn!("listening on {open}, beyond loopback, without authentication or encryption");
        }
        if self.is_split() {
            return self.run_cluster(&config, settings, keys, folder, out, &mut signals).await;
        }

        config.admin.required = self.admin_port.is_some() || settings.iter().any(|(key, _)| key == "admin.listener");
        let storage = Storage::open_or_format(&config)?;
        if let Some(keys) = &keys {
            let users = keys.logins().map(|it| (it.user.clone(), first_users::credentials(it.password.reveal())));
            first_users::write(&storage, &users.collect())?;
        }
        let (cluster, id, folder) = (storage.data().cluster, config.id, storage.folders()[0].path.clone());
        let node = Node::start(config, storage).await?;
        node.run(&mut signals, async {
            node.ready().await;
            let address = node.client_address().expect("dev has a broker");
            let listed = BannerNode {
                node_id: id,
                roles: &["broker", "controller"],
                pid: Some(std::process::id()),
                bootstrap_server: Some(address.to_string()),
                admin: node.admin_address().map(url),
                log_file: None,
            };
            let banner = Banner::new(std::slice::from_ref(&address), cluster, &folder, keys.as_ref(), vec![listed]);
            self.open_for_business(listener, &address, &banner, out).await
        })
        .await
    }

    fn is_split(&self) -> bool {
        self.controllers.or(self.brokers).is_some()
    }

    /// With a certificate for every name by which the node is meant to be reached.
    fn keys(&self, folder: &Path) -> Result<Keys> {
        let bare = Sources::default().with_pairs(&self.own_settings(folder, "PLAINTEXT")?).load()?.config;
        let advertised = &bare.broker.as_ref().expect("dev has a broker").advertised[0].address.host;
        Ok(Keys::open(folder, &[&self.listen, advertised])?)
    }

    /// The settings that hold for every node.
    fn shared_settings(&self, keys: Option<&Keys>) -> Result<Sources> {
        let defaults = Sources::default().with_pairs(&[("group.initial.rebalance.delay.ms", "0")]);
        let defaults = defaults.with_pairs(&keys.map(Keys::settings).unwrap_or_default());
        let mut shared = defaults.with_environment(std::env::vars_os())?;
        for key in OWN_KEYS.split_whitespace() {
            if shared.remove(key) {
                tracing::warn!("ignoring the variable that sets {key}: dev takes that from its own flags");
            }
            if self.is_split() && self.overrides.iter().any(|(overridden, _)| overridden == key) {
                bail!(Usage(format!("{key} differs from node to node, so a cluster takes it from dev's own flags")));
            }
        }
        Ok(shared.with_overrides(&self.overrides))
    }

    /// The configuration of a combined node. For a cluster, it checks the settings once instead of on every node.
    fn configure(&self, shared: Sources, folder: &Path) -> Result<NodeConfig> {
        let own = self.own_settings(folder, if self.secure { SECURE_LISTENER } else { "PLAINTEXT" })?;
        server::load(shared.with_pairs(&own).with_overrides(&self.overrides))
    }

    /// Those of a combined node that follow from the flags.
    fn own_settings(&self, folder: &Path, listener: &str) -> Result<[(&'static str, String); 8]> {
        let listen = |port| Address { host: self.listen.clone(), port };
        let own_host = if is_wildcard(&self.listen) { "" } else { &self.listen };
        let advertised = Address { host: self.advertise.as_deref().unwrap_or(own_host).to_owned(), port: 0 };
        let folder = folder.to_str().filter(|path| !path.contains(','));
        let folder = folder.ok_or_else(|| Usage("the data folder's path must be UTF-8, without a comma".into()))?;
        Ok([
            ("process.roles", "broker,controller".to_owned()),
            ("node.id", "1".to_owned()),
            ("controller.quorum.voters", format!("1@{HOST}:0")),
            ("controller.listener.names", "CONTROLLER".to_owned()),
            ("listeners", format!("{listener}://{},CONTROLLER://{HOST}:0", listen(self.port))),
            ("advertised.listeners", format!("{listener}://{advertised}")),
            ("log.dirs", folder.to_owned()),
            ("admin.listener", listen(self.admin_port.unwrap_or(ADMIN_PORT)).to_string()),
        ])
    }

    async fn run_cluster(
        &self,
        combined: &NodeConfig,
        mut settings: Vec<(String, String)>,
        keys: Option<Keys>,
        folder: &Path,
        out: Output,
        signals: &mut StopSignals,
    ) -> Result<()> {
        const FACTOR: &str = "default.replication.factor";
        let brokers = self.brokers.unwrap_or(1);
        // Three controllers would otherwise have every new topic wait for a third broker, which never comes.
        if brokers < 3 && settings.iter().all(|(key, _)| key != FACTOR) {
            settings.push((FACTOR.into(), brokers.to_string()));
        }
        let shape = Shape::Split { controllers: self.controllers.unwrap_or(1), brokers };
        let advertise = combined.broker.as_ref().expect("dev has a broker").advertised[0].address.host.clone();
        let mut admin = combined.admin.listener.clone();
        if self.admin_port.is_none()
            && let Err(error) = Bound::new(&admin)
        {
            tracing::warn!("cannot listen on {admin}, so HTTP is on a free port: {error}");
            admin.port = 0;
        }
        let plan = Plan::new(std::env::current_exe().context("cannot find this program")?, folder, shape);
        keys.iter().try_for_each(|keys| keys.dial_as(User::Admin))?;
        let plan = Plan { settings, keys, listen: self.listen.clone(), advertise, port: self.port, admin, ..plan };
        let cluster = LocalCluster::create(plan)?;
        cluster.start_all()?;
        let outcome = tokio::select! {
            outcome = self.oversee(&cluster, folder, out) => outcome,
            () = signals.next() => Ok(()),
        };
        outcome.and(signals.wait_for_stop(async { Ok(cluster.stop().await?) }).await)
    }

    /// Ends only with an error. Killing a node to see what happens is what a local cluster is for, so that is none.
    async fn oversee(&self, cluster: &LocalCluster, folder: &Path, out: Output) -> Result<()> {
        cluster.wait_all_ready().await?;
        let listed = cluster.nodes().iter().map(|node| BannerNode {
            node_id: node.id,
            roles: if node.broker.is_some() { &["broker"] } else { &["controller"] },
            pid: cluster.pid(node.id),
            bootstrap_server: node.broker.as_ref().map(Address::to_string),
            admin: Some(url(node.admin.clone())),
            log_file: Some(node.log_file.display().to_string()),
        });
        let listener = Address { host: self.listen.clone(), port: self.port };
        let brokers = cluster.bootstrap();
        let banner = Banner::new(&brokers, cluster.id(), &folder.canonicalize()?, cluster.keys(), listed.collect());
        self.open_for_business(listener, &brokers[0], &banner, out).await?;
        while cluster.nodes().iter().any(|node| cluster.pid(node.id).is_some()) {
            tokio::time::sleep(Duration::from_millis(200)).await;
            for (id, status) in cluster.exited() {
                cluster.kill(id);
                let config = cluster.node(id).config_file.display();
                tracing::warn!("node {id} has ended ({status}); `highwater server --config {config}` starts it again");
            }
        }
        bail!("every node has ended")
    }

    /// Creates the topics and prints the banner.
    async fn open_for_business(&self, listener: Address, first: &Address, banner: &Banner, out: Output) -> Result<()> {
        // What is advertised may be reachable from elsewhere only.
        let local = dialable(Address { port: if listener.port == 0 { first.port } else { listener.port }, ..listener });
        for (name, partitions) in &self.topics {
            topic::ensure(&local, name, *partitions, Instant::now() + Duration::from_secs(30)).await?;
        }
        let is_default = local == Address { host: HOST.into(), port: PORT };
        let flag = if is_default { String::new() } else { format!(" --bootstrap-server {first}") };
        out.show(banner, |banner| self.banner_text(banner, &flag))
            .or_else(|error| if error.is::<ClosedPipe>() { Ok(()) } else { Err(error) })
    }

    fn banner_text(&self, banner: &Banner, flag: &str) -> String {
        let Banner { bootstrap_server, admin, data_dir, nodes, .. } = banner;
        let (version, admin) = (env!("CARGO_PKG_VERSION"), admin.as_deref().unwrap_or("off"));
        let fate = if self.ephemeral { " (removed at the end)" } else { "" };
        let row = |node: &BannerNode| {
            let [kafka, admin, log] =
                [&node.bootstrap_server, &node.admin, &node.log_file].map(|text| output::or_dash(text.as_ref()));
            [node.node_id.to_string(), node.roles.join(","), output::or_dash(node.pid), kafka, admin, log]
        };
        let table = output::table(["NODE", "ROLE", "PID", "KAFKA", "ADMIN", "LOG"], nodes.iter().map(row));
        let table = if self.is_split() { format!("\n{table}\n") } else { String::new() };
        // Under `cargo run`, the bare name is not on the PATH.
        let program = std::env::args_os().next().unwrap_or_else(|| "highwater".into());
        let program = program.display();
        let topic = self.topics.first().map_or("greetings", |(name, _)| name);
        let (secured, login) = match banner.command_config.as_ref().zip(banner.certificate_authority.as_ref()) {
            Some((file, authority)) => (
                format!("  Trust  {authority}\n  Login  admin, whose password is in {file}\n"),
                format!("export HIGHWATER_COMMAND_CONFIG={}\n  ", output::quoted(file)),
            ),
            None => Default::default(),
        };
        format!(
            "Highwater {version} is ready. Ctrl-C stops it.\n\n  \
             Kafka  {bootstrap_server}\n  \
             Admin  {admin}\n  \
             Data   {data_dir}{fate}\n{secured}{table}\n\
             Try it, with any Kafka client or with:\n\n  \
             {login}echo hello | {program} topic produce {topic}{flag}\n  \
             {program} topic consume {topic}{flag}"
        )
    }
}

fn url(admin: AdminAddress) -> String {
    AdminAddress { address: dialable(admin.address), ..admin }.url()
}

/// Where this machine reaches a listener.
fn dialable(mut address: Address) -> Address {
    if is_wildcard(&address.host) {
        address.host = HOST.into();
    }
    address
}
