//! Puts numbers and lists into words.

/// How many things one sentence names.
pub(crate) const MAX_NAMED: usize = 5;

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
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
        ..120 => count(seconds as usize, "second"),
        120..7200 => count(seconds as usize / 60, "minute"),
        7200..172_800 => count(seconds as usize / 3600, "hour"),
        _ => count(seconds as usize / 86_400, "day"),
    }
}
