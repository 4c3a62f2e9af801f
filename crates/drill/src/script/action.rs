//! The lines of a phase's `do`: faults and their cures, such as `kill leader` and `slow follower 10s`.

use std::str::FromStr;
use std::time::Duration;

use highwater_common::NodeId;
use serde::{Deserialize, Deserializer};

use super::{Time, parsed};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Action {
    pub verb: Verb,
    pub nodes: Vec<Who>,
    /// Zero for a verb that takes none.
    pub time: Duration,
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
    Heal,
    Wait,
    EraseMetadata,
    ForceRecovery,
    AddVoter,
    ElectPreferred,
    ElectUnclean,
    CrashConsumers,
}

/// Each verb's word, and what follows it.
const VERBS: [(&str, (Verb, &str)); 18] = [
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
    ("heal", (Verb::Heal, "")),
    ("wait", (Verb::Wait, " TIME")),
    ("erase-metadata", (Verb::EraseMetadata, " NODE...")),
    ("force-recovery", (Verb::ForceRecovery, " NODE")),
    ("add-voter", (Verb::AddVoter, " NODE...")),
    ("elect-preferred", (Verb::ElectPreferred, "")),
    ("elect-unclean", (Verb::ElectUnclean, "")),
    ("crash-consumers", (Verb::CrashConsumers, "")),
];

impl Verb {
    pub fn needs_proxies(self) -> bool {
        matches!(self, Self::Isolate | Self::Disconnect | Self::Delay | Self::Slow)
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

impl FromStr for Action {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut words = text.split(|c: char| c.is_whitespace() || c == ',').filter(|word| !word.is_empty());
        let first = words.next().unwrap_or_default();
        let (verb, form) = look_up(&VERBS, first, "action; expected")?;
        let misshapen = || format!("found {text:?}; expected \"{first}{form}\"");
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
        if nodes.is_empty() == form.contains("NODE") || (form == " NODE" && !is_one) {
            return Err(misshapen());
        }
        Ok(Self { verb, nodes, time, text: text.to_owned() })
    }
}

impl<'de> Deserialize<'de> for Action {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        parsed(from)
    }
}
