//! Finds the mistakes that no single value shows: bad settings, and names or nodes that the drill does not have.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::config::TopicConfig;
use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::settings::node_settings;
use super::{Acks, Loss, Mode, Script, Settings, Verb, Who};
use crate::launcher::Shape;
use crate::observe::MAX_PHASES;

const MAX_LOADS: usize = 16;
const MAX_NAME_BYTES: usize = 200;

pub struct Mistake {
    /// The place in the text, in bytes.
    pub at: usize,
    pub why: String,
}

impl From<toml::de::Error> for Mistake {
    fn from(error: toml::de::Error) -> Self {
        Self { at: error.span().map_or(0, |span| span.start), why: error.message().to_owned() }
    }
}

fn ensure<T>(holds: bool, place: &Spanned<T>, why: impl ToString) -> Result<(), Mistake> {
    if holds { Ok(()) } else { Err(Mistake { at: place.span().start, why: why.to_string() }) }
}

pub fn read(text: &str) -> Result<Script, Mistake> {
    let (mut script, document) = (toml::from_str::<Script>(text)?, DeTable::parse(text)?.into_inner());
    let of_topic = document.get("topic").and_then(|topic| topic.get_ref().get("settings"));
    script.settings = settings(document.get("settings"), node_settings)?;
    script.topic.settings =
        settings(of_topic, |all| TopicConfig::default().overridden(&all.iter().cloned().collect()).map(drop))?;
    if script.loads.is_empty() {
        script.loads.push(Default::default());
    }
    if script.consumers.is_empty() {
        script.consumers.push(Default::default());
    }
    if let Some(phases) = document.get("phase") {
        ensure(!script.phases.is_empty(), phases, "a drill needs a [[phase]]")?;
    }
    if let Some(modes) = &script.modes {
        ensure(!modes.get_ref().is_empty(), modes, "expected \"split\", \"combined\" or both")?;
    }
    names("load", MAX_LOADS, script.loads.iter().map(|it| &it.name))?;
    names("consumer", MAX_LOADS, script.consumers.iter().map(|it| &it.name))?;
    for consumer in script.consumers.iter().filter(|it| it.commit == super::Commit::Transaction) {
        let fits = highwater_common::metadata::check_topic_name(consumer.name.get_ref()).is_ok();
        ensure(
            fits,
            &consumer.name,
            "this name becomes part of a topic's, so use only letters, digits, '.', '_' and '-'",
        )?;
    }
    // The healing at the end is a phase too.
    names("phase", MAX_PHASES - 1, script.phases.iter().map(|it| &it.name))?;
    expectations(&script)?;
    script.modes().iter().try_for_each(|&mode| nodes(&script, mode))?;
    Ok(script)
}

fn names<'a>(kind: &str, most: usize, names: impl Iterator<Item = &'a Spanned<String>>) -> Result<(), Mistake> {
    let mut seen = BTreeSet::new();
    for place in names {
        let name = place.get_ref();
        let is_plain = (1..=MAX_NAME_BYTES).contains(&name.len()) && !name.contains(char::is_control);
        ensure(is_plain, place, format!("a name has 1 to {MAX_NAME_BYTES} bytes, and no control character"))?;
        ensure(seen.insert(name), place, format!("two {kind}s are named {name:?}; give each a name of its own"))?;
        ensure(seen.len() <= most, place, format!("a drill has at most {most} {kind}s"))?;
    }
    Ok(())
}

fn expectations(script: &Script) -> Result<(), Mistake> {
    for load in &script.loads {
        let is_sound = load.acks == Acks::Leader || *load.loss.get_ref() == Loss::None;
        ensure(is_sound, &load.loss, "only a load with acks = 1 may lose records")?;
    }
    let (mut has_started, mut has_corrupted, mut has_filler) = (false, false, false);
    for phase in &script.phases {
        for action in &phase.actions {
            let verb = action.get_ref().verb;
            if matches!(verb, Verb::ExpireFiller | Verb::DeleteFiller) {
                ensure(has_filler, action, "there is no filler here; \"store-filler\" makes one")?;
            }
            has_filler = verb == Verb::StoreFiller || (has_filler && verb != Verb::DeleteFiller);
            has_corrupted |= verb == Verb::Corrupt;
        }
        has_started |= phase.actions.iter().any(|it| matches!(it.get_ref().verb, Verb::Start | Verb::Restart));
        for expected in [&phase.expect, &phase.expect_split, &phase.expect_combined] {
            for name in expected.writes_of.keys() {
                let is_known = script.loads.iter().any(|load| load.name == *name);
                ensure(is_known, name, format!("no load is named {:?}", name.get_ref()))?;
            }
            if let Some(place) = &expected.damage {
                ensure(has_corrupted, place, "damage is what \"corrupt\" does, and nothing is corrupted yet")?;
            }
            if let Some(place) = &expected.registration {
                ensure(has_started, place, "registration is that of a broker that the drill starts, and none is yet")?;
            }
        }
    }
    Ok(())
}

fn nodes(script: &Script, mode: Mode) -> Result<(), Mistake> {
    let (controllers, brokers, all) = match script.shape(mode) {
        Shape::Split { controllers, brokers } => (controllers, brokers, controllers + brokers),
        Shape::Combined { nodes } => (nodes, nodes, nodes),
    };
    let mut replicas = brokers.into();
    if let Some(factor) = &script.topic.replication_factor {
        replicas = factor.get_ref().0;
        ensure(replicas <= brokers.into(), factor, format!("in {mode} mode there are only {brokers} brokers"))?;
    }
    for action in script.phases.iter().flat_map(|phase| &phase.actions) {
        for who in &action.get_ref().nodes {
            let (exists, limit) = match *who {
                Who::Id(id) => ((1..=all.into()).contains(&id.0), format!("the nodes are 1 to {all}")),
                Who::Follower(rank) => (rank + 1 < replicas as usize, format!("the replica count is {replicas}")),
                Who::Standby(rank) => (rank + 1 < controllers.into(), format!("the controller count is {controllers}")),
                _ => continue,
            };
            let text = &action.get_ref().text;
            ensure(exists, action, format!("{text:?} names a node that does not exist: in {mode} mode {limit}"))?;
        }
    }
    Ok(())
}

/// Checks a table's settings together, since one may limit another. An error starts with the key that it blames.
fn settings(
    table: Option<&Spanned<DeValue<'_>>>,
    check: fn(&Settings) -> Result<(), String>,
) -> Result<Settings, Mistake> {
    let Some(table) = table else { return Ok(Settings::new()) };
    let mut placed = BTreeMap::new();
    flatten(table, "", &mut placed)?;
    let all = placed.iter().map(|(key, value)| (key.clone(), value.get_ref().clone())).collect();
    check(&all).map(|()| all).map_err(|why| {
        let blamed = why.split([' ', '"']).find(|word| !word.is_empty()).and_then(|key| placed.get(key));
        Mistake { at: blamed.map_or(table.span(), Spanned::span).start, why }
    })
}

/// Joins the keys of nested tables with dots.
fn flatten(
    value: &Spanned<DeValue<'_>>,
    key: &str,
    placed: &mut BTreeMap<String, Spanned<String>>,
) -> Result<(), Mistake> {
    let mistake = |why: String| Mistake { at: value.span().start, why };
    let text = match value.get_ref() {
        DeValue::Table(table) => {
            return table.iter().try_for_each(|(part, value)| {
                flatten(value, format!("{key}.{}", part.get_ref()).trim_start_matches('.'), placed)
            });
        }
        _ if key.is_empty() => return Err(mistake("expected a table of settings".into())),
        DeValue::String(text) => text.to_string(),
        DeValue::Boolean(flag) => flag.to_string(),
        DeValue::Integer(number) => number.to_string(),
        _ => return Err(mistake(format!("expected a string, a whole number, true or false for {key:?}"))),
    };
    // To TOML, a key is another with quotes than without.
    let earlier = placed.insert(key.trim().to_owned(), Spanned::new(value.span(), text));
    ensure(earlier.is_none(), value, format!("{key:?} is set twice"))
}
