//! The settings that a single group can have. Its id need not be in use yet, and they outlast it.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::time::Duration;

use super::GroupConfig;
use super::setter::{MAX_INT, number};

pub struct GroupKey {
    pub name: &'static str,
    /// Has the value for groups without their own.
    pub node_key: &'static str,
    pub doc: &'static str,
}

const SESSION: &str = "consumer.session.timeout.ms";
const HEARTBEAT: &str = "consumer.heartbeat.interval.ms";

pub const GROUP_KEYS: &[GroupKey] = &[
    GroupKey {
        name: HEARTBEAT,
        node_key: "group.consumer.heartbeat.interval.ms",
        doc: "The time between a member's heartbeats, under the consumer protocol.",
    },
    GroupKey {
        name: SESSION,
        node_key: "group.consumer.session.timeout.ms",
        doc: "How long a member may be silent, under the consumer protocol.",
    },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConsumerTiming {
    pub session_timeout: Duration,
    pub heartbeat_interval: Duration,
}

/// What any node can say of a group's setting. The bounds are each broker's own.
pub fn parse_group_setting(name: &str, text: &str) -> Result<Duration, String> {
    if !GROUP_KEYS.iter().any(|key| key.name == name) {
        return Err(format!("{name:?} is not a setting of groups; they have {HEARTBEAT} and {SESSION}"));
    }
    let millis = number(text.trim(), 1..=MAX_INT).map_err(|form| format!("{name} is {text:?}; expected {form}"))?;
    Ok(Duration::from_millis(millis.into()))
}

impl GroupConfig {
    /// For a group with these settings of its own.
    pub fn consumer_timing(&self, own: &BTreeMap<String, String>) -> ConsumerTiming {
        let given = |name| own.get(name).and_then(|text| parse_group_setting(name, text).ok());
        ConsumerTiming {
            session_timeout: given(SESSION).unwrap_or(self.consumer_session_timeout),
            heartbeat_interval: given(HEARTBEAT).unwrap_or(self.consumer_heartbeat_interval),
        }
    }

    /// Whether a group may have these settings.
    pub fn check_own(&self, own: &BTreeMap<String, String>) -> Result<(), String> {
        for (name, text) in own {
            let bounds = if name == SESSION { &self.own_session_timeouts } else { &self.own_heartbeat_intervals };
            if !bounds.contains(&parse_group_setting(name, text)?) {
                return Err(out_of_bounds(name, text, bounds));
            }
        }
        let ConsumerTiming { session_timeout, heartbeat_interval } = self.consumer_timing(own);
        if heartbeat_interval >= session_timeout {
            let (heartbeat, session) = (heartbeat_interval.as_millis(), session_timeout.as_millis());
            return Err(format!("{HEARTBEAT} would be {heartbeat}, which is not below {SESSION}, {session}"));
        }
        Ok(())
    }
}

fn out_of_bounds(name: &str, text: &str, bounds: &RangeInclusive<Duration>) -> String {
    let (least, most, what) = (bounds.start().as_millis(), bounds.end().as_millis(), &name["consumer.".len()..]);
    format!(
        "{name} is {text:?}; expected {least} to {most}, as group.consumer.min.{what} and group.consumer.max.{what} say"
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_groups_own_settings_lie_within_the_brokers_bounds_and_in_order() {
        let config =
            GroupConfig { own_session_timeouts: Duration::ZERO..=Duration::from_mins(1), ..Default::default() };
        let check = |name: &str, text: &str| config.check_own(&[(name.to_owned(), text.to_owned())].into());
        assert_eq!([check(SESSION, "60000"), check(HEARTBEAT, "15000")], [Ok(()), Ok(())]);
        for (name, text, why) in [
            (SESSION, "60001", "expected 0 to 60000, as group.consumer.min.session.timeout.ms and"),
            (HEARTBEAT, "4999", "expected 5000 to 15000"),
            (SESSION, "5000", "which is not below"),
            (SESSION, "soon", "a whole number"),
            ("share.isolation.level", "1", "is not a setting of groups"),
        ] {
            assert!(check(name, text).is_err_and(|found| found.contains(why)), "{:?}", check(name, text));
        }
    }
}
