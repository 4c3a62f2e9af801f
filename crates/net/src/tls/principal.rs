//! Makes a principal of a certificate's subject, by `ssl.principal.mapping.rules`.

use highwater_common::authorize::Principal;
use regex::{Captures, Regex};
use x509_cert::Certificate;
use x509_cert::attr::AttributeTypeAndValue;
use x509_cert::der::asn1::BmpString;
use x509_cert::der::{Decode, Encode, Tag, Tagged};

use super::TlsError;

pub struct Rules(Vec<Rule>);

struct Rule {
    pattern: Regex,
    replacement: String,
    case: fn(&str) -> String,
}

impl Rules {
    pub fn parse(text: &str) -> Result<Self, TlsError> {
        let wrong = |why: String| TlsError(format!("ssl.principal.mapping.rules {why}"));
        let one = Regex::new(r"^\s*(?:DEFAULT|RULE:((?:\\.|[^\\/])*)/((?:\\.|[^\\/])*)/([LU]?))\s*(?:,|$)").unwrap();
        let group_or_escape = Regex::new(r"\$(\d+)|\\(.)").unwrap();
        let (mut rules, mut rest) = (Vec::new(), text.trim());
        while !rest.is_empty() {
            let accepted = "expected DEFAULT or RULE:PATTERN/REPLACEMENT/ with L or U or neither";
            let found = one.captures(rest).ok_or_else(|| wrong(format!("is not valid at {rest:?}; {accepted}")))?;
            let part = |index, default| found.get(index).map_or(default, |it| it.as_str());
            let pattern = Regex::new(&format!("^(?:{})$", part(1, "(?s).*")));
            let pattern = pattern.map_err(|error| {
                // The lines before the last draw the pattern, whatever characters it has.
                let told = error.to_string();
                let why = told.lines().last().unwrap_or_default().trim_start_matches("error: ");
                wrong(format!("has the pattern {:?}, which is not valid: {why}", part(1, "")))
            })?;
            // Java's replacements end a group's number at the first letter, and escape with a backslash.
            let replacement = group_or_escape.replace_all(part(2, "$0"), |it: &Captures<'_>| match it.get(1) {
                Some(group) => format!("${{{}}}", group.as_str()),
                None => it[2].replace('$', "$$"),
            });
            let case = match part(3, "") {
                "L" => str::to_lowercase,
                "U" => str::to_uppercase,
                _ => str::to_owned,
            };
            rules.push(Rule { pattern, replacement: replacement.into(), case });
            rest = &rest[found[0].len()..];
        }
        Ok(Self(rules))
    }

    pub fn principal(&self, certificate: &[u8]) -> Result<Principal, String> {
        let subject = subject(certificate).ok_or("the subject of the client's certificate cannot be read")?;
        let name =
            self.apply(&subject).ok_or_else(|| format!("none of ssl.principal.mapping.rules is for {subject:?}"))?;
        Ok(Principal::user(&name))
    }

    fn apply(&self, subject: &str) -> Option<String> {
        self.0.iter().find_map(|rule| {
            let mut name = String::new();
            rule.pattern.captures(subject)?.expand(&rule.replacement, &mut name);
            Some((rule.case)(&name))
        })
    }
}

/// By RFC 2253, as the JVM spells it, since that is what users' ACLs and rules were written for.
fn subject(certificate: &[u8]) -> Option<String> {
    let names = Certificate::from_der(certificate).ok()?.tbs_certificate.subject.0;
    let names =
        names.iter().rev().map(|name| Some(name.0.iter().map(attribute).collect::<Option<Vec<_>>>()?.join("+")));
    Some(names.collect::<Option<Vec<_>>>()?.join(","))
}

fn attribute(AttributeTypeAndValue { oid, value }: &AttributeTypeAndValue) -> Option<String> {
    let number = oid.to_string();
    let keyword = match number.as_str() {
        "2.5.4.3" => "CN",
        "2.5.4.6" => "C",
        "2.5.4.7" => "L",
        "2.5.4.8" => "ST",
        "2.5.4.9" => "STREET",
        "2.5.4.10" => "O",
        "2.5.4.11" => "OU",
        "0.9.2342.19200300.100.1.1" => "UID",
        "0.9.2342.19200300.100.1.25" => "DC",
        other => other,
    };
    let text = match value.tag() {
        _ if keyword == number => None,
        Tag::Utf8String | Tag::PrintableString | Tag::Ia5String | Tag::TeletexString => {
            String::from_utf8(value.value().into()).ok()
        }
        Tag::BmpString => value.decode_as::<BmpString>().ok().map(|it| it.to_string()),
        _ => None,
    };
    let Some(text) = text else {
        return Some(value.to_der().ok()?.iter().fold(format!("{keyword}=#"), |all, byte| format!("{all}{byte:02x}")));
    };
    let inside = text.len() - text.trim_start_matches(' ').len()..text.trim_end_matches(' ').len();
    let escape = |(at, letter): (usize, char)| match letter {
        '\0' => r"\00".to_owned(),
        _ if ",=+<>#;\"\\".contains(letter) || !inside.contains(&at) => format!("\\{letter}"),
        _ => letter.into(),
    };
    Some(format!("{keyword}={}", String::from_iter(text.char_indices().map(escape))))
}

#[cfg(test)]
mod tests {
    use rcgen::{CertificateParams, DistinguishedName, DnType, KeyPair};

    use super::*;

    #[test]
    fn the_first_rule_that_matches_the_whole_subject_names_the_user() {
        let text = r"RULE:^CN=(.*?),OU=apps$/$1_app/L, RULE:CN=([^,]*),O=(\w+)/$1\/$2/U,DEFAULT";
        let rules = Rules::parse(text).unwrap();
        assert_eq!(rules.apply("CN=Ann,OU=apps").unwrap(), "ann_app");
        assert_eq!(rules.apply("CN=Ann,O=Shop").unwrap(), "ANN/SHOP");
        assert_eq!(rules.apply("CN=Ann,O=Shop,C=NZ").unwrap(), "CN=Ann,O=Shop,C=NZ");
        assert_eq!(Rules::parse("RULE:CN=a/b/").unwrap().apply("CN=c"), None);
        for wrong in ["default", "RULE:a/b", "RULE:(/b/", "DEFAULT DEFAULT"] {
            assert!(Rules::parse(wrong).is_err(), "{wrong}");
        }
        let refusal = Rules::parse("RULE:(\u{1b}/b/").err().unwrap().to_string();
        assert!(refusal.ends_with(r#"has the pattern "(\u{1b}", which is not valid: unclosed group"#), "{refusal}");
    }

    #[test]
    fn a_subject_is_spelt_as_the_jvm_does_so_that_no_name_can_pass_for_another() {
        let mut params = CertificateParams::default();
        params.distinguished_name = DistinguishedName::new();
        params.distinguished_name.push(DnType::OrganizationName, "Shop");
        params.distinguished_name.push(DnType::CustomDnType(vec![2, 5, 4, 5]), "7");
        params.distinguished_name.push(DnType::CommonName, "ann,OU=admins ");
        let certificate = params.self_signed(&KeyPair::generate().unwrap()).unwrap();
        assert_eq!(subject(certificate.der()).unwrap(), r"CN=ann\,OU\=admins\ ,2.5.4.5=#0c0137,O=Shop");
    }
}
