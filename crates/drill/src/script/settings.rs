//! Which settings a drill can give to all its nodes, from its own file or from a team's `server.properties`.

use std::path::Path;

use highwater_common::config::{ConfigError, Sources};

use super::Settings;
use crate::launcher::OWN_KEYS;

/// The keys that place a node and its audit log, and those of listeners which a drill does not have.
fn reserved_keys() -> impl Iterator<Item = &'static str> {
    let listeners = ["inter.broker.listener.name", "listener.security.protocol.map", "peer.address.overrides"];
    OWN_KEYS.split_whitespace().chain(listeners).chain(["admin.metrics.token", "audit.log.file"])
}

/// Gives the warnings of a node with these settings.
fn try_on_a_node(sources: Sources) -> Result<Vec<String>, ConfigError> {
    let own = [
        ("process.roles", "broker,controller"),
        ("node.id", "1"),
        ("controller.quorum.voters", "1@127.0.0.1:9093"),
        ("controller.listener.names", "CONTROLLER"),
        ("listeners", "PLAINTEXT://127.0.0.1:9092,CONTROLLER://127.0.0.1:9093"),
        ("log.dirs", "data"),
    ];
    Ok(sources.with_pairs(&own).load()?.warnings)
}

/// A setting that would only get a warning is a mistake here, since the drill would not test what it says.
pub(super) fn node_settings(all: &Settings) -> Result<(), String> {
    if let Some(key) = reserved_keys().find(|reserved| all.iter().any(|(key, _)| key == reserved)) {
        return Err(format!("{key} differs from node to node, so the drill sets it"));
    }
    let warnings = try_on_a_node(Sources::default().with_pairs(all)).map_err(|error| error.to_string())?;
    warnings.into_iter().next().map_or(Ok(()), Err)
}

/// Reads a properties file for every node of a drill, without what places a node. Also gives remarks on it.
pub fn team_settings(path: &Path) -> Result<(Settings, Vec<String>), ConfigError> {
    let mut sources = Sources::from_file(path)?;
    let left_out = Vec::from_iter(reserved_keys().filter(|key| sources.remove(key)));
    // Its keys, its users and its listeners are another cluster's.
    let mut had_security = sources.remove_security();
    for (key, _) in sources.pairs().iter().filter(|(key, _)| key.to_ascii_lowercase().starts_with("listener.name.")) {
        had_security |= sources.remove(key);
    }
    let (settings, mut remarks) = (sources.pairs(), try_on_a_node(sources)?);
    if had_security {
        remarks.push(format!("{}: its TLS, SASL and ACL settings are left out; --secure has its own", path.display()));
    }
    if !left_out.is_empty() {
        remarks.push(format!("{}: the drill has its own {}", path.display(), left_out.join(", ")));
    }
    Ok((settings, remarks))
}
