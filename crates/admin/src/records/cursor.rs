//! Where a read starts in each partition. The node keeps nothing between reads.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Start {
    Earliest,
    Latest,
    Offset(i64),
    /// This many offsets before the end.
    Last(i64),
    Time(i64),
}

impl FromStr for Start {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = |digits: &str| digits.parse().ok().filter(|number| *number >= 0);
        let start = match (text, text.strip_prefix('-'), text.strip_prefix('t')) {
            ("earliest", ..) => Some(Self::Earliest),
            ("latest", ..) => Some(Self::Latest),
            (_, Some(digits), _) => number(digits).map(Self::Last),
            (_, _, Some(digits)) => number(digits).map(Self::Time),
            _ => number(text).map(Self::Offset),
        };
        start.ok_or_else(|| format!("`from` is {text:?}; expected earliest, latest, an offset, or -N for the last N"))
    }
}

impl fmt::Display for Start {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Earliest => f.write_str("earliest"),
            Self::Latest => f.write_str("latest"),
            Self::Offset(offset) => write!(f, "{offset}"),
            Self::Last(count) => write!(f, "-{count}"),
            Self::Time(time) => write!(f, "t{time}"),
        }
    }
}

/// A partition that could not be read keeps the start that was asked for, and is read from there once it is back.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Cursor(pub BTreeMap<i32, Start>);

impl FromStr for Cursor {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let entry = |entry: &str| entry.split_once(':').and_then(|(at, start)| at.parse().ok().zip(start.parse().ok()));
        let entries = text.split(',').map(entry).collect::<Option<_>>();
        entries.map(Self).ok_or_else(|| "`cursor` is not the `next` of an earlier answer".into())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&Vec::from_iter(self.0.iter().map(|(index, start)| format!("{index}:{start}"))).join(","))
    }
}
