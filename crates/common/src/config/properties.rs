//! Reads Java's properties format as people save it. Knows nothing of what the keys mean.
//!
//! The `java-properties` crate refuses escaped surrogate pairs and reads a last, dangling backslash as a NUL.

/// One key and its value, with the line on which it starts.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Property {
    pub line: usize,
    pub key: String,
    pub value: String,
}

/// A line with a `\u` that four hexadecimal digits do not follow.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct BadEscape {
    pub line: usize,
}

/// Reads UTF-8, UTF-16 in either byte order, and else Latin-1, which is what Java assumes.
pub fn decode(bytes: &[u8]) -> String {
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16_lossy(&bytes.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>())
    };
    match bytes {
        // Without a byte order mark, the zero half of the first character gives UTF-16 away.
        [0xff, 0xfe, ..] | [1..=0x7f, 0, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] | [0, 1..=0x7f, ..] => utf16(u16::from_be_bytes),
        _ => {
            let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
            str::from_utf8(bytes).map_or_else(|_| bytes.iter().copied().map(char::from).collect(), str::to_owned)
        }
    }
}

pub(super) fn parse(text: &str) -> Result<Vec<Property>, BadEscape> {
    let text = text.replace("\r\n", "\n");
    let mut lines = (1..).zip(text.split(['\n', '\r']).map(|line| line.trim_matches(is_blank)));
    let mut properties = Vec::new();
    while let Some((line, first)) = lines.next() {
        if first.is_empty() || first.starts_with(['#', '!']) {
            continue;
        }
        let mut whole = first.to_owned();
        while whole.bytes().rev().take_while(|&byte| byte == b'\\').count() % 2 == 1 {
            whole.pop();
            whole.push_str(lines.next().map_or("", |(_, next)| next));
        }
        let (key, value) = split(&whole);
        let (key, value) = unescape(key).zip(unescape(value)).ok_or(BadEscape { line })?;
        properties.push(Property { line, key, value });
    }
    Ok(properties)
}

/// Besides white space: byte order marks, which joined files have in the middle, and what pasting and DOS leave behind.
fn is_blank(c: char) -> bool {
    c.is_whitespace() || matches!(c, '\u{feff}' | '\u{200b}' | '\u{1a}')
}

/// The key ends at the first `=`, `:` or blank that is not escaped.
fn split(line: &str) -> (&str, &str) {
    let mut escaped = false;
    let end = line.find(|c| {
        let ends = !escaped && (c == '=' || c == ':' || is_blank(c));
        escaped = !escaped && c == '\\';
        ends
    });
    let (key, rest) = line.split_at(end.unwrap_or(line.len()));
    let rest = rest.trim_start_matches(is_blank);
    (key, rest.strip_prefix(['=', ':']).unwrap_or(rest).trim_start_matches(is_blank))
}

fn unescape(text: &str) -> Option<String> {
    let mut units = Vec::with_capacity(text.len());
    let mut chars = text.chars();
    while let Some(c) = chars.next() {
        let c = match if c == '\\' { chars.next() } else { None } {
            None => c,
            Some('t') => '\t',
            Some('n') => '\n',
            Some('r') => '\r',
            Some('f') => '\x0c',
            Some('u') => {
                units.push((0..4).try_fold(0, |unit, _| Some(unit << 4 | chars.next()?.to_digit(16)? as u16))?);
                continue;
            }
            Some(other) => other,
        };
        units.extend_from_slice(c.encode_utf16(&mut [0; 2]));
    }
    Some(String::from_utf16_lossy(&units))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn pairs(bytes: &[u8]) -> Vec<String> {
        parse(&decode(bytes)).unwrap().iter().map(|p| format!("{} {}={}", p.line, p.key, p.value)).collect()
    }

    #[test]
    fn every_separator_and_line_ending_reads_alike() {
        assert_eq!(pairs(b"a=1\r\n b : 2 \rc\t3\n\n# d=4\n! e=5\nf"), ["1 a=1", "2 b=2", "3 c=3", "7 f="]);
    }

    #[test]
    fn a_backslash_continues_a_value_and_never_a_comment() {
        assert_eq!(pairs(b"a=1,\\\r\n   2,\\ \n 3\n# no\\\nb=x\\\\\nc=y\\"), ["1 a=1,2,3", "5 b=x\\", "6 c=y"]);
    }

    #[test]
    fn escapes_are_javas() {
        assert_eq!(pairs(br"a\=b=h\://\u00e9\ud83d\ude00\t."), ["1 a=b=h://é😀\t."]);
        assert_eq!(parse("a=1\nb=C:\\users"), Err(BadEscape { line: 2 }));
    }

    #[test]
    fn every_encoding_reads_alike() {
        for text in ["rack=Zürich\r\n", "\u{feff}rack=Zürich\r\n"] {
            let little: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
            let big: Vec<u8> = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
            for bytes in [text.as_bytes(), &little, &big, b"rack=Z\xfcrich"] {
                assert_eq!(pairs(bytes), ["1 rack=Zürich"]);
            }
        }
    }
}
