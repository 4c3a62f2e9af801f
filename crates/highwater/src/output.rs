//! Results on standard output, and remarks on standard error. Text from outside never steers a terminal.

use std::collections::BTreeMap;
use std::fmt::{Display, Write as _};
use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use highwater_admin::escape::{json_line, steers};
use highwater_admin::report::Unreachable;
pub use highwater_admin::words::count;
use serde::Serialize;

/// Whoever reads standard output has had enough. That ends a command, and is no failure.
#[derive(Debug, thiserror::Error)]
#[error("standard output is closed")]
pub struct ClosedPipe;

#[derive(Clone, Copy)]
pub struct Output {
    pub json: bool,
}

impl Output {
    /// Prints `result` as a line of JSON, or as `text` puts it.
    pub fn show<T: Serialize>(self, result: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let lines = if self.json { json(result) } else { escape(text(result).as_bytes(), "\n") };
        written(writeln!(io::stdout(), "{lines}"))
    }

    /// Like [`Self::show`], but on a terminal the text takes the place of the last one, cut to the screen.
    pub fn refresh<T: Serialize>(self, result: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let is_screen = io::stdout().is_terminal() && std::env::var_os("TERM").is_some_and(|term| term != "dumb");
        if self.json || !is_screen {
            return self.show(result, |result| text(result) + "\n");
        }
        // The last row is the cursor's. A terminal of unknown size reports 0.
        let size = rustix::termios::tcgetwinsize(io::stdout()).ok().filter(|size| size.ws_row > 2 && size.ws_col > 0);
        let (room, width) = size.map_or((usize::MAX, usize::MAX), |it| (usize::from(it.ws_row - 1), it.ws_col.into()));
        // The mark keeps a number that is cut from passing for a whole one.
        let cut = |line: &str| match line.chars().nth(width) {
            Some(_) => line.chars().take(width - 1).chain(['>']).collect(),
            None => line.to_owned(),
        };
        let mut lines = Vec::from_iter(escape(text(result).as_bytes(), "\n").lines().map(cut));
        if lines.len() > room {
            let hidden = lines.split_off(room - 1).len();
            lines.push(format!("... and {hidden} more lines"));
        }
        // Home, wrapping off; each line is erased and written; wrapping on, and the rest of the screen is erased.
        let lines: String = lines.iter().map(|line| format!("\x1b[2K{line}\n")).collect();
        let mut stdout = io::stdout().lock();
        written(
            stdout.write_all(format!("\x1b[H\x1b[?7l{lines}\x1b[?7h\x1b[J").as_bytes()).and_then(|()| stdout.flush()),
        )
    }
}

/// One line.
pub fn json(value: &impl Serialize) -> String {
    json_line(&serde_json::to_string(value).expect("our results have strings for keys"))
}

/// Judges a write to standard output.
pub fn written(outcome: io::Result<()>) -> Result<()> {
    outcome.map_err(|error| match error.kind() {
        io::ErrorKind::BrokenPipe => ClosedPipe.into(),
        _ => anyhow::Error::new(error).context("cannot write to standard output"),
    })
}

/// Prints a remark. With standard error closed, there is nobody to tell.
pub fn say(remark: impl Display) {
    drop(writeln!(io::stderr(), "{}", escape(remark.to_string().as_bytes(), "\n")));
}

/// Spells out bytes that are not UTF-8, and control characters other than those to `keep`.
pub fn escape(bytes: &[u8], keep: &str) -> String {
    let mut text = String::with_capacity(bytes.len());
    for chunk in bytes.utf8_chunks() {
        for c in chunk.valid().chars() {
            if steers(c) && !keep.contains(c) {
                text.extend(c.escape_default());
            } else {
                text.push(c);
            }
        }
        write!(text, "{}", chunk.invalid().escape_ascii()).expect("a string takes any write");
    }
    text
}

/// Aligned columns without borders, which `awk` and `grep` can take apart.
pub fn table<const N: usize>(head: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> String {
    let mut table = comfy_table::Table::new();
    table.load_preset(comfy_table::presets::NOTHING).set_header(head);
    table.add_rows(rows.into_iter().map(|row| row.map(|cell| escape(cell.as_bytes(), ""))));
    for column in table.column_iter_mut() {
        column.set_padding((0, 2));
    }
    table.trim_fmt()
}

/// Text from outside, kept to one line. Nothing is a dash.
pub fn word(text: &str) -> String {
    or_dash((!text.is_empty()).then(|| escape(text.as_bytes(), "")))
}

/// One word, as a shell takes it.
pub fn quoted(word: &str) -> String {
    let is_plain = word.chars().all(|c| c.is_alphanumeric() || "-_./:=,@".contains(c));
    if is_plain { word.to_owned() } else { format!("'{}'", word.replace('\'', r"'\''")) }
}

pub fn or_dash(value: Option<impl Display>) -> String {
    value.map_or_else(|| "-".to_owned(), |value| value.to_string())
}

/// With commas and no spaces, so that it stays one column.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    or_dash((!items.is_empty()).then(|| items.join(",")))
}

/// Such as `0-3,7`.
pub fn runs(mut numbers: Vec<i32>) -> String {
    numbers.sort_unstable();
    list(numbers.chunk_by(|a, b| a.checked_add(1) == Some(*b)).map(|run| match run {
        [first, .., last] => format!("{first}-{last}"),
        _ => run[0].to_string(),
    }))
}

/// Such as `orders:0-3,7 refunds:2`.
pub fn assignment(topics: &BTreeMap<String, Vec<i32>>) -> String {
    let topics = topics.iter().map(|(topic, partitions)| format!("{}:{}", word(topic), runs(partitions.clone())));
    or_dash(topics.reduce(|all, topic| all + " " + &topic))
}

/// The two greatest units, without a space.
pub fn span(seconds: f64) -> String {
    match seconds as u64 {
        0 => format!("{:.0}ms", seconds * 1000.0),
        whole @ ..60 => format!("{whole}s"),
        whole @ ..3600 => format!("{}m{:02}s", whole / 60, whole % 60),
        whole @ ..86_400 => format!("{}h{:02}m", whole / 3600, whole / 60 % 60),
        whole => format!("{}d{:02}h", whole / 86_400, whole / 3600 % 24),
    }
}

/// A line for each gap in a report, each after a line break.
pub fn gaps(unreachable: &[Unreachable]) -> String {
    let line = |Unreachable { node_id, reason }: &Unreachable| match node_id {
        Some(id) => format!("\nCould not ask node {id}: {}", word(reason)),
        None => format!("\nCould not ask the quorum: {}", word(reason)),
    };
    unreachable.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_and_assignments_stay_short() {
        assert_eq!([0.25, 59.9, 61.0, 7260.0, 90_000.0].map(span), ["250ms", "59s", "1m01s", "2h01m", "1d01h"]);
        let topics = [("a".to_owned(), vec![7, 0, 1, 2]), ("b".to_owned(), vec![i32::MAX, i32::MAX])];
        assert_eq!(assignment(&topics.into()), "a:0-2,7 b:2147483647,2147483647");
    }

    #[test]
    fn control_characters_and_stray_bytes_are_spelt_out() {
        assert_eq!(escape(b"caf\xc3\xa9\t\x1b[2J\r\n\xff\xc2\x9b", "\t"), "café\t\\u{1b}[2J\\r\\n\\xff\\u{9b}");
        assert_eq!(json(&"é\x1b\u{9b}."), r#""é\u001b\u009b.""#);
    }
}
