//! The drill file: what cluster to start, how to load it, what to break and when, and what must then be seen.
//!
//! It checks all that can be known without a cluster, and names the line of a mistake. Running is left to `runner`.

mod action;
mod built_in;
mod check;
mod expect;
mod settings;
#[cfg(test)]
mod tests;
mod values;

use std::fmt;
use std::io::Read;
use std::path::Path;
use std::str::FromStr;
use std::time::Duration;

pub use action::{Action, Verb, Who};
pub use built_in::built_in;
pub use expect::{Damage, Expectation, Expectations, Leadership, Motion, Placement, Service, Spread, Writes};
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
pub use settings::team_settings;
use toml::Spanned;
pub use values::{Time, Within};

use self::values::parsed;
use crate::launcher::Shape;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// Starts with the file and, where there is one, the line.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct ScriptError(String);

pub type Settings = Vec<(String, String)>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Split,
    Combined,
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if *self == Self::Split { "split" } else { "combined" })
    }
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Script {
    /// That of the file, without its ending.
    #[serde(skip)]
    pub name: String,
    /// The version of this format.
    #[serde(rename = "version")]
    _version: Option<Within<1, 1>>,
    #[serde(default)]
    pub description: String,
    modes: Option<Spanned<Vec<Mode>>>,
    #[serde(default)]
    topology: Topology,
    /// For every node.
    #[serde(default, deserialize_with = "read_later")]
    pub settings: Settings,
    #[serde(default)]
    pub topic: Topic,
    #[serde(default, rename = "load")]
    pub loads: Vec<Load>,
    #[serde(default, rename = "consumer")]
    pub consumers: Vec<Consumer>,
    #[serde(rename = "phase")]
    pub phases: Vec<Phase>,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Topology {
    controllers: Within<1, 9>,
    brokers: Within<1, 16>,
    combined_nodes: Within<1, 9>,
}

impl Default for Topology {
    fn default() -> Self {
        Self { controllers: Within(3), brokers: Within(3), combined_nodes: Within(3) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Topic {
    pub partitions: Within<1, 1000>,
    /// If none, the cluster's default.
    pub replication_factor: Option<Spanned<Within<1, 16>>>,
    #[serde(deserialize_with = "read_later")]
    pub settings: Settings,
}

impl Default for Topic {
    fn default() -> Self {
        Self { partitions: Within(3), replication_factor: None, settings: Settings::new() }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Load {
    pub name: Spanned<String>,
    #[serde(deserialize_with = "parsed")]
    pub acks: Acks,
    pub records_per_second: Within<1, 1_000_000>,
    pub record_bytes: Within<1, 1_000_000>,
    pub partitions: Partitions,
    pub request_timeout: Time,
    pub delivery_timeout: Time,
    pub loss: Spanned<Loss>,
    /// Whether a send that is refused, or whose fate is unknown, fails the drill.
    pub all_acknowledged: bool,
}

impl Default for Load {
    fn default() -> Self {
        Self {
            name: Spanned::new(0..0, "load".into()),
            acks: Acks::All,
            records_per_second: Within(500),
            record_bytes: Within(100),
            partitions: Partitions::All,
            request_timeout: Time(Duration::from_secs(2)),
            delivery_timeout: Time(Duration::from_secs(60)),
            loss: Spanned::new(0..0, Loss::None),
            all_acknowledged: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Acks {
    All,
    Leader,
}

impl FromStr for Acks {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "all" | "-1" => Ok(Self::All),
            "1" => Ok(Self::Leader),
            _ => Err(format!("acks is {text:?}; expected \"all\" or 1")),
        }
    }
}

/// Which partitions a load writes to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Partitions {
    All,
    /// Those that the watched partition's leader leads when the drill begins.
    OfLeader,
}

/// How many acknowledged records a load is to lose.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Loss {
    None,
    Some,
    Allowed,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Consumer {
    /// Also that of its group.
    pub name: Spanned<String>,
    pub commit: Commit,
    /// Whether it drops a record whose effect it has stored already.
    pub inbox: bool,
    /// Whether it is to end with records that had no effect, and with records that had several.
    pub skips: bool,
    pub repeats: bool,
}

impl Default for Consumer {
    fn default() -> Self {
        let name = Spanned::new(0..0, "consumer".into());
        Self { name, commit: Commit::After, inbox: false, skips: false, repeats: false }
    }
}

/// When a consumer commits a batch, seen from its processing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Commit {
    Before,
    After,
    /// With it: its effects are records in a topic of its own.
    Transaction,
}

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Phase {
    pub name: Spanned<String>,
    #[serde(default, rename = "do")]
    pub actions: Vec<Spanned<Action>>,
    /// Whether topics are created, changed and deleted throughout.
    #[serde(default)]
    pub churn: bool,
    /// Whether a further producer writes as fast as it can throughout.
    #[serde(default)]
    pub flood: bool,
    /// How long the expectations may take to come true.
    #[serde(default = "Time::seconds::<30>")]
    pub within: Time,
    /// How long the phase goes on after that.
    #[serde(default = "Time::seconds::<1>")]
    pub hold: Time,
    #[serde(default)]
    expect: Expectations,
    #[serde(default)]
    expect_split: Expectations,
    #[serde(default)]
    expect_combined: Expectations,
}

impl Phase {
    /// The mode's own expectations take the place of general ones about the same thing.
    pub fn expectations(&self, mode: Mode, loads: &[Load]) -> Vec<Expectation> {
        let own = if mode == Mode::Split { &self.expect_split } else { &self.expect_combined }.list(loads);
        let mut all = self.expect.list(loads);
        all.retain(|general| !own.iter().any(|it| it.replaces(general)));
        all.extend(own);
        all
    }
}

impl Script {
    pub fn read(path: &Path) -> Result<Self, ScriptError> {
        let unreadable = |why: &dyn fmt::Display| ScriptError(format!("cannot read {}: {why}", path.display()));
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(&error))? as u64 > MAX_FILE_BYTES {
            return Err(unreadable(&"it is larger than 1 MiB, the limit for a drill"));
        }
        Self::parse(path, &highwater_common::config::decode(&bytes))
    }

    fn parse(path: &Path, text: &str) -> Result<Self, ScriptError> {
        let text = text.trim_start_matches('\u{feff}').replace("\r\n", "\n").replace('\r', "\n");
        let name = path.file_stem().unwrap_or_default().to_string_lossy().into_owned();
        check::read(&text).map(|script| Self { name, ..script }).map_err(|check::Mistake { at, why }| {
            let line = 1 + text.bytes().take(at).filter(|&byte| byte == b'\n').count();
            let is_hidden = |c: &char| c.is_whitespace() && !c.is_ascii();
            let hidden = text.lines().nth(line - 1).and_then(|line| line.chars().find(is_hidden));
            let hint = hidden.map(|c| format!("; the line has U+{:04X}, which only looks like a space", u32::from(c)));
            ScriptError(format!("{}:{line}: {why}{}", path.display(), hint.unwrap_or_default()))
        })
    }

    pub fn modes(&self) -> &[Mode] {
        self.modes.as_ref().map_or(&[Mode::Split, Mode::Combined], |modes| modes.get_ref())
    }

    pub fn shape(&self, mode: Mode) -> Shape {
        let Topology { controllers, brokers, combined_nodes } = self.topology;
        match mode {
            Mode::Split => Shape::Split { controllers: controllers.0 as u16, brokers: brokers.0 as u16 },
            Mode::Combined => Shape::Combined { nodes: combined_nodes.0 as u16 },
        }
    }

    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.phases.iter().flat_map(|phase| &phase.actions).map(Spanned::get_ref)
    }
}

/// Keys with dots are nested tables to TOML, so `check` reads settings from the document, where each has its place.
fn read_later<'de, D: Deserializer<'de>>(from: D) -> Result<Settings, D::Error> {
    IgnoredAny::deserialize(from).map(|_| Settings::new())
}
