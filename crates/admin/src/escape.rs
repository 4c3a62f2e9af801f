//! Keeps text from outside from steering a terminal. Logs, metrics, commands and reports all go by this one rule.

/// Control characters, and those that reorder text or break its line.
pub fn steers(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Takes one line of JSON, which by itself escapes only some of the characters that steer, and escapes the rest.
pub fn json_line(json: &str) -> String {
    let (mut line, mut copied) = (String::with_capacity(json.len()), 0);
    for (at, c) in json.char_indices().filter(|&(_, c)| steers(c)) {
        line += &json[copied..at];
        line += &format!("\\u{:04x}", u32::from(c));
        copied = at + c.len_utf8();
    }
    line + &json[copied..]
}
