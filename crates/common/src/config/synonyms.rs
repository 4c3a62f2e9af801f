//! Broker keys that state another key's time in a coarser unit. They are read at the start only.

use super::ValueType;
use super::setter::{MAX_INT, number};

pub struct Synonym {
    pub name: &'static str,
    /// The key in milliseconds, which counts instead if it is set.
    pub of: &'static str,
    pub default: Option<&'static str>,
    pub(super) value_type: ValueType,
    pub(super) doc: &'static str,
    millis: fn(&str) -> Result<i64, String>,
}

const MINUTE: i64 = 60_000;
const HOUR: i64 = 60 * MINUTE;

/// Of those for one key, the first that is set counts.
pub const SYNONYMS: &[Synonym] = &[
    Synonym {
        name: "log.flush.scheduler.interval.ms",
        of: "log.flush.interval.ms",
        default: Some("9223372036854775807"),
        value_type: ValueType::Long,
        doc: "Stands in for log.flush.interval.ms where that is unset.",
        millis: |text| number(text, 0..=i64::MAX),
    },
    Synonym {
        name: "log.retention.minutes",
        of: "log.retention.ms",
        default: None,
        value_type: ValueType::Int,
        doc: "Stands in for log.retention.ms where that is unset.",
        millis: |text| retention(text, MINUTE),
    },
    Synonym {
        name: "log.retention.hours",
        of: "log.retention.ms",
        default: Some("168"),
        value_type: ValueType::Int,
        doc: "Stands in for log.retention.ms where that and log.retention.minutes are unset.",
        millis: |text| retention(text, HOUR),
    },
    Synonym {
        name: "log.roll.hours",
        of: "log.roll.ms",
        default: Some("168"),
        value_type: ValueType::Int,
        doc: "Stands in for log.roll.ms where that is unset.",
        millis: |text| number(text, 1..=MAX_INT).map(|hours| i64::from(hours) * HOUR),
    },
    Synonym {
        name: "log.roll.jitter.hours",
        of: "log.roll.jitter.ms",
        default: Some("0"),
        value_type: ValueType::Int,
        doc: "Stands in for log.roll.jitter.ms where that is unset.",
        millis: |text| number(text, 0..=MAX_INT).map(|hours| i64::from(hours) * HOUR),
    },
];

fn retention(text: &str, unit: i64) -> Result<i64, String> {
    match text.parse::<i32>() {
        Ok(0) | Err(_) => Err(format!("a whole number from 1 to {MAX_INT}, or -1 for no limit")),
        Ok(count) => Ok((i64::from(count) * unit).max(-1)),
    }
}

impl Synonym {
    /// The value for [`Self::of`] that `text` means, or the accepted form.
    pub fn millis(&self, text: &str) -> Result<i64, String> {
        (self.millis)(text)
    }
}
