//! The forms of arguments that several commands take.

use std::ffi::OsStr;
use std::time::Duration;

use clap::builder::TypedValueParser;
use clap::error::ErrorKind;
use clap::{Arg, Command};
use highwater_common::metadata::check_topic_name;
use highwater_common::users::check_user_name;

/// Wrong usage that the parser cannot see. The process exits with 2.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Usage(pub String);

/// A parser for what may hold a secret. Its error leaves out the value, which clap's would quote.
#[derive(Clone)]
pub struct Unquoted<T>(pub fn(&str) -> Result<T, &'static str>);

impl<T: Clone + Send + Sync + 'static> TypedValueParser for Unquoted<T> {
    type Value = T;

    fn parse_ref(&self, command: &Command, arg: Option<&Arg>, value: &OsStr) -> Result<T, clap::Error> {
        value.to_str().ok_or("expected UTF-8").and_then(self.0).map_err(|why| {
            let flag = arg.map(ToString::to_string).unwrap_or_default();
            command.clone().error(ErrorKind::ValueValidation, format!("invalid value for '{flag}': {why}"))
        })
    }
}

pub fn key_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.to_owned())).ok_or("expected KEY=VALUE")
}

pub fn topic_name(text: &str) -> Result<String, String> {
    check_topic_name(text).map(|()| text.to_owned())
}

pub fn user_name(text: &str) -> Result<String, String> {
    check_user_name(text).map(|()| text.to_owned())
}

pub fn group_id(text: &str) -> Result<String, &'static str> {
    (1..=i16::MAX as usize).contains(&text.len()).then(|| text.to_owned()).ok_or("expected 1 to 32,767 bytes")
}

/// A number with a unit of time. A bare number is seconds.
fn seconds(text: &str) -> Option<f64> {
    const UNITS: [(&str, f64); 6] = [("ms", 0.001), ("s", 1.0), ("", 1.0), ("m", 60.0), ("h", 3600.0), ("d", 86_400.0)];
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some(number.trim().parse::<f64>().ok()? * UNITS.into_iter().find(|it| it.0 == unit)?.1)
}

/// Such as `500kB`, `80MB/s` or `1GiB`.
pub fn bytes_per_second(text: &str) -> Option<f64> {
    const UNITS: [(&str, u32); 7] = [
        ("", 1),
        ("k", 1000),
        ("m", 1_000_000),
        ("g", 1_000_000_000),
        ("ki", 1 << 10),
        ("mi", 1 << 20),
        ("gi", 1 << 30),
    ];
    let text = text.trim().to_ascii_lowercase();
    let text = text.trim_end_matches("/s").trim_end_matches('b');
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    Some(number.trim().parse::<f64>().ok()? * f64::from(UNITS.into_iter().find(|it| it.0 == unit)?.1))
}

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let seconds = seconds(text).filter(|seconds| (0.001..=86_400.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("expected a time from 1ms to 24h, such as 500ms, 10s or 2m")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_duration_has_a_unit_or_is_seconds() {
        for (text, millis) in [("250ms", 250), ("1.5s", 1500), ("3", 3000), ("2m", 120_000)] {
            assert_eq!(duration(text).unwrap().as_millis(), millis);
        }
        for text in ["", "0", "-1", "NaN", "1e99", "25h", "5 days"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
