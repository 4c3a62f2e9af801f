//! Parsers for the values of settings that can change while a node runs. An error is the accepted form.

use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// Stores a value, or gives the accepted form.
pub(super) type Setter<Config> = fn(&mut Config, &str) -> Result<(), String>;

pub(super) const MAX_INT: u32 = i32::MAX as u32;

pub(super) fn number<T: FromStr + PartialOrd + Display>(text: &str, range: RangeInclusive<T>) -> Result<T, String> {
    let accepted = || format!("a whole number from {} to {}", range.start(), range.end());
    text.parse().ok().filter(|value| range.contains(value)).ok_or_else(accepted)
}

/// A negative number is no limit.
pub(super) fn limit(text: &str) -> Result<Option<u64>, String> {
    text.parse::<i64>().map(|value| u64::try_from(value).ok()).map_err(|_| "a whole number, or -1".into())
}

pub(super) fn boolean(text: &str) -> Result<bool, String> {
    text.to_ascii_lowercase().parse().map_err(|_| "true or false".into())
}

pub(super) fn choice<T: Copy>(text: &str, choices: &[(&str, T)]) -> Result<T, String> {
    let accepted = || format!("one of {}", choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", "));
    choices.iter().find(|(name, _)| *name == text).map(|(_, value)| *value).ok_or_else(accepted)
}
