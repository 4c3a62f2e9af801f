//! Reads `sasl.jaas.config`: `MODULE FLAG KEY="VALUE" ...;`. No error quotes it, since it holds passwords.

use std::collections::BTreeMap;

use super::Secret;

const FORM: &str = r#"MODULE required username="NAME" password="PASSWORD";"#;

/// The options, or the accepted form.
pub fn parse(text: &str) -> Result<BTreeMap<String, Secret>, String> {
    let bad = |what: &str| format!("{FORM} but {what}");
    let mut rest = text;
    let module = word(&mut rest).unwrap_or_default();
    if !module.ends_with("PlainLoginModule") && !module.ends_with("ScramLoginModule") {
        return Err(bad("its module is neither Kafka's PlainLoginModule nor its ScramLoginModule"));
    }
    let flag = word(&mut rest).unwrap_or_default().to_ascii_lowercase();
    if !["required", "requisite", "sufficient", "optional"].contains(&flag.as_str()) {
        return Err(bad("the word `required` does not follow the module"));
    }
    let mut options = BTreeMap::new();
    loop {
        match rest.trim() {
            ";" => return Ok(options),
            "" => return Err(bad("it does not end in a semicolon; a line that goes on must end in a backslash")),
            _ => {}
        }
        let nth = options.len() + 1;
        let key = word(&mut rest).ok_or_else(|| bad(&format!("option {nth} has no name, or follows the semicolon")))?;
        rest = rest.trim_start().strip_prefix('=').ok_or_else(|| bad(&format!("option {nth} has no equals sign")))?;
        let value = word(&mut rest).ok_or_else(|| bad(&format!("option {nth} has no value, or no closing quote")))?;
        options.insert(key, Secret::new(value));
    }
}

/// Takes a bare word, or one in quotes, in which a backslash escapes.
fn word(rest: &mut &str) -> Option<String> {
    let text = rest.trim_start();
    let quote = text.chars().next().filter(|first| matches!(first, '"' | '\''));
    let Some(quote) = quote else {
        let end = text.find(|c: char| c.is_whitespace() || "=;\"'".contains(c)).unwrap_or(text.len());
        *rest = &text[end..];
        return (end > 0).then(|| text[..end].to_owned());
    };
    let (mut chars, mut word) = (text[1..].chars(), String::new());
    loop {
        match chars.next()? {
            '\\' => word.push(match chars.next()? {
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                other => other,
            }),
            end if end == quote => break,
            other => word.push(other),
        }
    }
    *rest = chars.as_str();
    Some(word)
}
