//! `format` and `server`: the commands that take a properties file.

use std::path::PathBuf;

use anyhow::{Result, anyhow};
use clap::Args;
use highwater_common::ClusterId;
use highwater_common::config::{Loaded, NodeConfig, Source, Sources, is_secret};
use highwater_common::identity::{Folder, Storage, StorageError};
use serde_json::json;

use crate::args;
use crate::first_users::{self, FirstUsers};
use crate::node::Node;
use crate::output::{self, Output};
use crate::signals::StopSignals;

#[derive(Args)]
struct ConfigArgs {
    /// The node's properties file. HIGHWATER_* variables override it
    #[arg(long, value_name = "FILE")]
    config: PathBuf,
    /// A setting that overrides the file and the environment
    #[arg(long = "override", value_name = "KEY=VALUE", value_parser = args::Unquoted(args::key_value))]
    overrides: Vec<(String, String)>,
}

#[derive(Args)]
pub struct Format {
    #[command(flatten)]
    config: ConfigArgs,
    /// The same on every node of the cluster. `highwater random-id` makes one
    #[arg(long, value_name = "ID", allow_hyphen_values = true)]
    cluster_id: ClusterId,
    /// Succeed if a folder is already formatted for this cluster and node, and leave it as it is
    #[arg(long)]
    ignore_formatted: bool,
    #[command(flatten)]
    users: FirstUsers,
}

#[derive(Args)]
pub struct Server {
    #[command(flatten)]
    config: ConfigArgs,
}

/// Checks the settings, and logs what the operator should hear of them.
pub fn load(sources: Sources) -> Result<NodeConfig> {
    let Loaded { config, warnings, notes } = sources.load()?;
    warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
    notes.iter().for_each(|note| tracing::info!("{note}"));
    Ok(config)
}

impl ConfigArgs {
    fn load(&self) -> Result<NodeConfig> {
        load(Sources::from_file(&self.config)?.with_environment(std::env::vars_os())?.with_overrides(&self.overrides))
    }

    /// These arguments as a shell takes them, but for secrets.
    fn spelt(&self) -> String {
        let overrides = self.overrides.iter().map(|(key, value)| {
            format!(" --override {}", output::quoted(&format!("{key}={}", if is_secret(key) { "..." } else { value })))
        });
        format!("--config {}{}", output::quoted(&self.config.display().to_string()), overrides.collect::<String>())
    }
}

impl Format {
    pub fn run(self, out: Output) -> Result<()> {
        let (config, users) = (self.config.load()?, self.users.read()?);
        let storage = Storage::format(&config, self.cluster_id, self.ignore_formatted)?;
        let mut first_users = Vec::new();
        match &config.controller {
            _ if users.is_empty() => {}
            None => output::say("Only a controller keeps first users: give them when you format each controller."),
            Some(_) if first_users::write(&storage, &users)? => first_users.extend(users.keys()),
            Some(_) => output::say("The first users stay as they are. `highwater user set` changes a password."),
        }
        let (cluster, node) = (self.cluster_id.to_string(), config.id);
        let entry = |Folder { path, identity, is_new, .. }: &Folder| {
            let directory = identity.directory.to_string();
            json!({ "path": path.to_string_lossy(), "directory_id": directory, "already_formatted": !is_new })
        };
        let line = |folder: &Folder| match folder.is_new {
            true => format!("Formatted {} for node {node} of cluster {cluster}.", folder.path.display()),
            false => format!("{} is already formatted for node {node} of cluster {cluster}.", folder.path.display()),
        };
        let folders: Vec<_> = storage.folders().iter().map(entry).collect();
        let result =
            json!({ "cluster_id": cluster, "node_id": node, "directories": folders, "first_users": first_users });
        out.show(&result, |_| {
            let users = first_users.iter().map(|name| format!("User {name:?} is among the cluster's first users."));
            storage.folders().iter().map(line).chain(users).collect::<Vec<_>>().join("\n")
        })
    }
}

fn names_no_folder(config: &NodeConfig) -> bool {
    let mut given = config.settings.iter().filter(|setting| setting.source == Source::Node);
    !given.any(|setting| matches!(setting.key, "log.dirs" | "log.dir" | "metadata.log.dir"))
}

impl Server {
    pub async fn run(self) -> Result<()> {
        let mut signals = StopSignals::new()?;
        let config = self.config.load()?;
        let storage = Storage::open(&config).map_err(|error| match error {
            StorageError::Unformatted(_) if names_no_folder(&config) => anyhow!(
                "{error}. That is the default, since log.dirs is not set: name a lasting folder there, and then run\n  \
                 highwater format {} --cluster-id ID",
                self.config.spelt()
            ),
            StorageError::Unformatted(_) => anyhow!(
                "{error}. If it should hold data, check that its disk is mounted. For a new node, run\n  \
                 highwater format {} --cluster-id ID --ignore-formatted\n\
                 where ID is the cluster's id; `highwater random-id` makes one for a new cluster",
                self.config.spelt()
            ),
            other => other.into(),
        })?;
        let node = Node::start(config, storage).await?;
        node.run(&mut signals, async {
            tokio::join!(node.report_to_systemd(), async {
                node.ready().await;
                tracing::info!("ready");
            });
            Ok(())
        })
        .await
    }
}
