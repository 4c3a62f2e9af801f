//! Puts numbers and lists into words.

use std::fmt::Display;

/// How many things one sentence names.
pub(crate) const MAX_NAMED: usize = 5;

pub fn count(number: impl Display, noun: &str) -> String {
    let number = number.to_string();
    format!("{number} {noun}{}", if number == "1" { "" } else { "s" })
}

/// The first few of `total` things.
pub(crate) fn some(names: impl IntoIterator<Item = impl ToString>, total: usize) -> String {
    let names = Vec::from_iter(names.into_iter().take(MAX_NAMED).map(|name| name.to_string()));
    match total.saturating_sub(names.len()) {
        0 => names.join(", "),
        more => format!("{} and {more} more", names.join(", ")),
    }
}

pub(crate) fn size(bytes: u64) -> String {
    let power = (bytes.max(1).ilog2() / 10).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{:.*} {unit}", usize::from(power > 0), bytes as f64 / (1u64 << (10 * power)) as f64)
}

pub(crate) fn span(seconds: u64) -> String {
    match seconds {
        ..120 => count(seconds, "second"),
        120..7200 => count(seconds / 60, "minute"),
        7200..172_800 => count(seconds / 3600, "hour"),
        _ => count(seconds / 86_400, "day"),
    }
}

pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    Vec::from_iter(items.into_iter().map(|item| item.to_string())).join(", ")
}
