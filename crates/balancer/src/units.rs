//! Sizes, rates and times as people read them. A kilobyte is 1000 bytes.

pub fn bytes(bytes: u64) -> String {
    let (mut value, mut units) = (bytes as f64, ["B", "kB", "MB", "GB", "TB", "PB", "EB"].as_slice());
    while value >= 999.5 {
        (value, units) = (value / 1000.0, &units[1..]);
    }
    let decimals = if bytes < 1000 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[0])
}

pub fn rate(bytes_per_second: u64) -> String {
    bytes(bytes_per_second) + "/s"
}

pub fn time(seconds: u64) -> String {
    match seconds {
        ..60 => format!("{seconds} s"),
        60..3600 => format!("{} min {} s", seconds / 60, seconds % 60),
        3600..172_800 => format!("{} h {} min", seconds / 3600, seconds % 3600 / 60),
        _ => format!("{} days", seconds / 86_400),
    }
}

pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_size_has_three_digits() {
        let sizes = [0, 999, 1000, 9996, 52_428_800, 999_600_000, u64::MAX].map(bytes);
        assert_eq!(sizes, ["0 B", "999 B", "1.00 kB", "10.0 kB", "52.4 MB", "1.00 GB", "18.4 EB"]);
    }
}
