//! The lines of a phase's `do`: faults and their cures, such as `kill leader` and `slow follower 10s`.

use std::str::FromStr;
use std::time::Duration;

use highwater_common::NodeId;
use highwater_common::config::{LiveConfig, TopicConfig};
use serde::{Deserialize, Deserializer};

use super::{Time, parsed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub verb: Verb,
    pub nodes: Vec<Who>,
    /// Zero for a verb that takes none.
    pub time: Duration,
    /// Likewise.
    pub bytes: u64,
    /// A key and its value, for the verbs that set one.
    pub setting: Option<(String, String)>,
    /// As written.
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verb {
    Kill,
    Stop,
    Start,
    Restart,
    Pause,
    Resume,
    Isolate,
    Disconnect,
    Delay,
    Slow,
    LimitDisk,
    StallData,
    StallMetadata,
    Corrupt,
    Heal,
    Wait,
    EraseMetadata,
    ForceRecovery,
    AddVoter,
    ElectPreferred,
    ElectUnclean,
    CrashConsumers,
    Set,
    SetTopic,
    StoreFiller,
    ExpireFiller,
    DeleteFiller,
    Balance,
}

/// Each verb's word, and what follows it.
const VERBS: [(&str, (Verb, &str)); 28] = [
    ("kill", (Verb::Kill, " NODE...")),
    ("stop", (Verb::Stop, " NODE...")),
    ("start", (Verb::Start, " NODE...")),
    ("restart", (Verb::Restart, " NODE...")),
    ("pause", (Verb::Pause, " NODE...")),
    ("resume", (Verb::Resume, " NODE...")),
    ("isolate", (Verb::Isolate, " NODE...")),
    ("disconnect", (Verb::Disconnect, " NODE...")),
    ("delay", (Verb::Delay, " NODE... TIME")),
    ("slow", (Verb::Slow, " NODE... TIME")),
    ("limit-disk", (Verb::LimitDisk, " NODE... SIZE")),
    ("stall-data", (Verb::StallData, " NODE...")),
    ("stall-metadata", (Verb::StallMetadata, " NODE...")),
    ("corrupt", (Verb::Corrupt, " NODE TIME")),
    ("heal", (Verb::Heal, "")),
    ("wait", (Verb::Wait, " TIME")),
    ("erase-metadata", (Verb::EraseMetadata, " NODE...")),
    ("force-recovery", (Verb::ForceRecovery, " NODE")),
    ("add-voter", (Verb::AddVoter, " NODE...")),
    ("elect-preferred", (Verb::ElectPreferred, "")),
    ("elect-unclean", (Verb::ElectUnclean, "")),
    ("crash-consumers", (Verb::CrashConsumers, "")),
    ("set", (Verb::Set, " KEY=VALUE")),
    ("set-topic", (Verb::SetTopic, " KEY=VALUE")),
    ("store-filler", (Verb::StoreFiller, " SIZE")),
    ("expire-filler", (Verb::ExpireFiller, "")),
    ("delete-filler", (Verb::DeleteFiller, "")),
    ("balance", (Verb::Balance, "")),
];

impl Verb {
    pub fn needs_proxies(self) -> bool {
        matches!(self, Self::Isolate | Self::Disconnect | Self::Delay | Self::Slow)
    }

    pub fn needs_disk_faults(self) -> bool {
        matches!(self, Self::LimitDisk | Self::StallData | Self::StallMetadata)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Who {
    Id(NodeId),
    Leader,
    Follower(usize),
    ActiveController,
    Standby(usize),
    Spare,
    Brokers,
    Controllers,
    All,
}

const NAMES: [(&str, Who); 10] = [
    ("leader", Who::Leader),
    ("follower", Who::Follower(0)),
    ("other-follower", Who::Follower(1)),
    ("active-controller", Who::ActiveController),
    ("standby-controller", Who::Standby(0)),
    ("other-standby-controller", Who::Standby(1)),
    ("spare-broker", Who::Spare),
    ("brokers", Who::Brokers),
    ("controllers", Who::Controllers),
    ("all", Who::All),
];

fn look_up<T: Copy>(table: &[(&str, T)], word: &str, kind: &str) -> Result<T, String> {
    table.iter().find(|it| it.0 == word).map(|it| it.1).ok_or_else(|| {
        format!("{word:?} is no {kind} one of {}", Vec::from_iter(table.iter().map(|it| it.0)).join(", "))
    })
}

fn size(text: &str) -> Result<u64, String> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit = [("KiB", 1 << 10), ("MiB", 1 << 20), ("GiB", 1 << 30)].into_iter().find(|it| it.0 == unit);
    let bytes = number.parse::<u32>().ok().zip(unit).map(|(number, unit)| u64::from(number) * unit.1);
    let bytes = bytes.filter(|&bytes| bytes <= 1 << 30);
    bytes.ok_or_else(|| format!("found {text:?}; expected a size from 0KiB to 1GiB, such as \"4MiB\""))
}

/// Refuses what the cluster would refuse.
fn setting(verb: Verb, key: &str, value: &str) -> Result<(String, String), String> {
    let (key, value) = (key.trim().to_owned(), value.trim().to_owned());
    match verb {
        Verb::Set => LiveConfig::default().set(&key, &value)?,
        _ => drop(TopicConfig::default().overridden(&[(key.clone(), value.clone())].into())?),
    }
    Ok((key, value))
}

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        let (verb, form) = look_up(&VERBS, first, "action; expected")?;
        let misshapen = || format!("found {text:?}; expected \"{first}{form}\"");
        let bare = Self { verb, nodes: Vec::new(), time: Duration::ZERO, bytes: 0, setting: None, text: text.into() };
        if form.ends_with("VALUE") {
            let (key, value) = text.split_once(first).and_then(|it| it.1.split_once('=')).ok_or_else(misshapen)?;
            return Ok(Self { setting: Some(setting(verb, key, value)?), ..bare });
        }
        let bytes = if form.ends_with("SIZE") { size(words.next_back().ok_or_else(misshapen)?)? } else { 0 };
        let time = match form.ends_with("TIME") {
            true => words.next_back().ok_or_else(misshapen)?.parse::<Time>()?.0,
            false => Duration::ZERO,
        };
        let who = |word: &str| match word.parse() {
            Ok(id) => Ok(Who::Id(NodeId(id))),
            Err(_) => look_up(&NAMES, word, "node; expected an id or"),
        };
        let nodes = words.map(who).collect::<Result<Vec<_>, _>>()?;
        let is_one = matches!(nodes[..], [one] if !matches!(one, Who::Brokers | Who::Controllers | Who::All));
        if nodes.is_empty() == form.contains("NODE") || (form.split(' ').any(|it| it == "NODE") && !is_one) {
            return Err(misshapen());
        }
        Ok(Self { nodes, time, bytes, ..bare })
    }
}

impl<'de> Deserialize<'de> for Action {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parsed(from)
    }
}
