//! Changes the settings of topics, brokers and groups, with Kafka's checks. What each key accepts is left to `config`.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use highwater_common::NodeId;
use highwater_common::config::{LIVE_KEYS, LiveConfig, TOPIC_KEYS, TopicConfig, ValueType, items, parse_group_setting};
use highwater_common::control::{AlterSettings, Configured, Edit, Reason, Refusal, SettingsChange};
use highwater_common::metadata::{Cause, Record, is_internal_topic};

use super::Decider;
use super::partition::Event;
use super::topics::{named_topic, occurrences, refuse};

/// The two settings that decisions depend on. Topics and brokers have them under the same keys.
pub(super) const MIN_ISR: &str = "min.insync.replicas";
pub(super) const UNCLEAN_ELECTIONS: &str = "unclean.leader.election.enable";

/// The longest string that Kafka's protocol can describe. Only known keys are stored, so this bounds a topic's too.
const MAX_VALUE_BYTES: usize = i16::MAX as usize;
const MAX_CHANGES_IN_REQUEST: usize = 10_000;
const MAX_CONFIGURED_GROUPS: usize = 100_000;
const MAX_GROUP_BYTES: usize = 1024;

type Overrides = BTreeMap<String, String>;

impl Decider {
    /// Answers each change, in order.
    pub fn alter_settings(&mut self, now: Instant, request: &AlterSettings) -> Vec<Result<(), Refusal>> {
        let named = occurrences(request.changes.iter().map(|change| &change.of));
        let alter = |change: &SettingsChange| {
            if request.changes.len() > MAX_CHANGES_IN_REQUEST {
                return refuse(
                    Reason::PolicyViolation,
                    format!("more than {MAX_CHANGES_IN_REQUEST} resources at once"),
                );
            }
            if named[&change.of] > 1 {
                return refuse(Reason::InvalidRequest, "the request names this resource more than once");
            }
            match &change.of {
                Configured::Topic(name) => self.alter_topic(now, name, change, request.validate_only),
                Configured::Broker(id) => self.alter_brokers(now, Some(*id), change, request.validate_only),
                Configured::AllBrokers => self.alter_brokers(now, None, change, request.validate_only),
                Configured::Group(id) => self.alter_group(id, change, request.validate_only),
            }
        };
        request.changes.iter().map(alter).collect()
    }

    fn alter_topic(
        &mut self,
        now: Instant,
        name: &str,
        change: &SettingsChange,
        is_trial: bool,
    ) -> Result<(), Refusal> {
        let topic = named_topic(&self.image, name)?;
        let shared = self.image.broker_settings(None);
        let settings = edited(&topic.settings, change, |name| {
            let key = TOPIC_KEYS.iter().find(|key| key.name == name && key.value_type == ValueType::List)?;
            Some(key.node_key.and_then(|name| shared.get(name)).map_or(key.default, String::as_str))
        })?;
        self.check_topic_settings(name, &settings)?;
        if is_trial || settings == topic.settings {
            return Ok(());
        }

        let (topic, moves_min_isr) = (topic.id, settings.get(MIN_ISR) != topic.settings.get(MIN_ISR));
        self.emit(Record::SetTopicSettings { topic, settings });
        if moves_min_isr {
            let partitions = self.image.topic(topic).into_iter().flat_map(|topic| topic.indexed_partitions());
            for id in Vec::from_iter(partitions.map(|(id, _)| id)) {
                self.change(id, Event::Review, Cause::MinIsrChanged);
            }
        }
        self.count_ballots(now, Some(topic));
        Ok(())
    }

    pub(super) fn check_topic_settings(&self, name: &str, settings: &Overrides) -> Result<(), Refusal> {
        check_sizes(settings.iter())?;
        let defaults = self.image.live_config(&LiveConfig::default(), None).topic_defaults;
        let config = defaults.overridden(settings).or_else(|why| refuse(Reason::InvalidConfig, why))?;
        // It is the topic's own setting that counts, since a broker's default may change.
        if is_internal_topic(name) && !(settings.contains_key("cleanup.policy") && config.compacts && !config.deletes) {
            let message = format!(
                "'{name}' keeps cleanup.policy=compact: with another it would lose its state, or grow for ever"
            );
            return refuse(Reason::InvalidConfig, message);
        }
        if settings.keys().any(|key| key.ends_with(".compaction.lag.ms")) {
            check_lags(&config).or_else(|why| refuse(Reason::InvalidConfig, why))?;
        }
        Ok(())
    }

    fn alter_brokers(
        &mut self,
        now: Instant,
        broker: Option<NodeId>,
        change: &SettingsChange,
        is_trial: bool,
    ) -> Result<(), Refusal> {
        if let Some(id) = broker.filter(|id| self.image.broker(*id).is_none()) {
            return refuse(Reason::BrokerIdNotRegistered, format!("broker {id} is not registered"));
        }
        let (current, shared) = (self.image.broker_settings(broker), broker.map(|_| self.image.broker_settings(None)));
        let settings = edited(current, change, |name| {
            let own = LIVE_KEYS.iter().map(|key| (Some(key.name), key.value_type, key.default));
            let mut keys = own.chain(TOPIC_KEYS.iter().map(|key| (key.node_key, key.value_type, key.default)));
            let (.., default) =
                keys.find(|(key, value_type, _)| *key == Some(name) && *value_type == ValueType::List)?;
            Some(shared.and_then(|shared| shared.get(name)).map_or(default, String::as_str))
        })?;
        check_sizes(settings.iter())?;
        if let Some(key) = settings.keys().find(|key| broker.is_some() && is_for_controllers(key)) {
            let message =
                format!("the controller applies {key} to the whole cluster: set it for all brokers, not for one");
            return refuse(Reason::InvalidConfig, message);
        }
        // Kafka calls a broker's bad setting an invalid request, and a topic's an invalid configuration.
        let mut config = LiveConfig::default().overridden(shared);
        let checked = settings.iter().try_for_each(|(name, text)| config.set(name, text));
        checked.and_then(|()| check_lags(&config.topic_defaults)).or_else(|why| refuse(Reason::InvalidRequest, why))?;
        if is_trial || settings == *current {
            return Ok(());
        }

        self.emit(Record::SetBrokerSettings { broker, settings });
        if broker.is_none() {
            self.update_default_min_isr();
            self.count_ballots(now, None);
        }
        Ok(())
    }

    fn alter_group(&mut self, group: &str, change: &SettingsChange, is_trial: bool) -> Result<(), Refusal> {
        let current = self.image.group_settings(group);
        let mut settings = edited(current, change, |_| None)?;
        for (name, text) in &mut settings {
            let value = parse_group_setting(name, text).or_else(|why| refuse(Reason::InvalidConfig, why))?;
            *text = value.as_millis().to_string();
        }
        if settings == *current {
            return Ok(());
        }
        if group.len() > MAX_GROUP_BYTES {
            return refuse(
                Reason::PolicyViolation,
                format!("a group with settings has an id of at most {MAX_GROUP_BYTES} bytes"),
            );
        }
        if current.is_empty() && self.image.configured_groups().len() >= MAX_CONFIGURED_GROUPS {
            return refuse(Reason::PolicyViolation, format!("{MAX_CONFIGURED_GROUPS} groups have settings already"));
        }
        if !is_trial {
            self.emit(Record::SetGroupSettings { group: group.to_owned(), settings });
        }
        Ok(())
    }
}

fn is_for_controllers(name: &str) -> bool {
    matches!(name, MIN_ISR | UNCLEAN_ELECTIONS)
        || LIVE_KEYS.iter().any(|key| key.name == name && key.is_for_controllers())
}

/// `inherited_list` gives what a key holds while it is not set, or `None` if it is not a list.
fn edited<'a>(
    current: &Overrides,
    change: &SettingsChange,
    inherited_list: impl Fn(&str) -> Option<&'a str>,
) -> Result<Overrides, Refusal> {
    let mut settings = if change.replace { Overrides::new() } else { current.clone() };
    let mut seen = BTreeSet::new();
    for (key, edit) in &change.edits {
        if !seen.insert(key) {
            return refuse(Reason::InvalidRequest, format!("the request changes {key:?} more than once"));
        }
        let text = match edit {
            Edit::Set(text) => text.trim().to_owned(),
            Edit::Delete => {
                settings.remove(key);
                continue;
            }
            Edit::Append(text) | Edit::Subtract(text) => {
                let Some(inherited) = inherited_list(key) else {
                    return refuse(
                        Reason::InvalidConfig,
                        format!("{key:?} is not a list, so it can only be set or deleted"),
                    );
                };
                check_sizes([(key, text)].into_iter())?;
                let list = items(settings.get(key).map_or(inherited, String::as_str));
                let list: Vec<_> = if matches!(edit, Edit::Append(_)) {
                    let mut listed = BTreeSet::new();
                    list.chain(items(text)).filter(|item| listed.insert(*item)).collect()
                } else {
                    let unwanted: BTreeSet<_> = items(text).collect();
                    list.filter(|item| !unwanted.contains(item)).collect()
                };
                list.join(",")
            }
        };
        settings.insert(key.clone(), text);
    }
    Ok(settings)
}

fn check_sizes<'a>(mut settings: impl Iterator<Item = (&'a String, &'a String)>) -> Result<(), Refusal> {
    settings.find(|(_, text)| text.len() > MAX_VALUE_BYTES).map_or(Ok(()), |(key, text)| {
        refuse(Reason::InvalidConfig, format!("{key:?} has {} bytes; expected at most {MAX_VALUE_BYTES}", text.len()))
    })
}

fn check_lags(config: &TopicConfig) -> Result<(), String> {
    let (least, most) = (config.min_compaction_lag_ms, config.max_compaction_lag_ms);
    if least > most {
        return Err(format!("min.compaction.lag.ms would be {least}, which is above max.compaction.lag.ms, {most}"));
    }
    Ok(())
}
