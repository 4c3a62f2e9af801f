//! The users that `format` gives a cluster, so that someone can log in before any can be added.
//!
//! No error quotes `--add-scram`, since it holds a password.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use clap::Args;
use highwater_common::config::security::Mechanism;
use highwater_common::disk;
use highwater_common::identity::Storage;
use highwater_common::users::{
    Credential, Credentials, FIRST_USERS_FILE, FIRST_USERS_FORMAT, ITERATIONS, ScramHash, Users, check_user_name,
};
use highwater_net::sasl;

use crate::args::{self, Usage};
use crate::password;

const FORM: &str = "SCRAM-SHA-256=[name=NAME,password=PASSWORD], or the same for SCRAM-SHA-512";
const KEYS: [&str; 5] = ["name", "password", "salt", "saltedpassword", "iterations"];

#[derive(Args)]
pub struct FirstUsers {
    /// A first user, for both SCRAM mechanisms. The password is asked for, or is a line of standard input
    #[arg(long = "user", value_name = "NAME", value_parser = args::user_name)]
    names: Vec<String>,
    /// A first user, as kafka-storage takes one: 'SCRAM-SHA-512=[name=admin,password=secret]'
    #[arg(long, short = 'S', value_name = "USER")]
    add_scram: Vec<String>,
}

impl FirstUsers {
    pub fn read(&self) -> Result<Users> {
        let mut users = Users::new();
        let mut add =
            |name: &str, hash, credential| match users.entry(name.into()).or_default().insert(hash, credential) {
                Some(_) => Err(Usage(format!("user {name:?} is given a {hash} password twice"))),
                None => Ok(()),
            };
        for (nth, text) in (1..).zip(&self.add_scram) {
            let place =
                if self.add_scram.len() > 1 { format!("--add-scram number {nth}") } else { "--add-scram".into() };
            let (name, hash, credential) = scram(text).map_err(|why| Usage(format!("{place} is not valid: {why}")))?;
            add(&name, hash, credential)?;
        }
        for name in &self.names {
            for (hash, credential) in credentials(&password::read(name)?) {
                add(name, hash, credential)?;
            }
        }
        Ok(users)
    }
}

/// For both mechanisms.
pub fn credentials(password: &str) -> Credentials {
    ScramHash::ALL.map(|hash| (hash, sasl::credential(hash, password, *ITERATIONS.start()))).into()
}

/// Puts them beside a controller's identity, and says whether it did: the first users that a folder has stay.
pub fn write(storage: &Storage, users: &Users) -> Result<bool> {
    let folder = storage.folders().iter().find(|it| it.identity == storage.metadata()).expect("it is one of them");
    let path = folder.path.join(FIRST_USERS_FILE);
    if path.exists() {
        return Ok(false);
    }
    let written = disk::replace_privately(&path, &FIRST_USERS_FORMAT.seal(users));
    written.map(|()| true).with_context(|| format!("cannot write {}", path.display()))
}

fn scram(text: &str) -> Result<(String, ScramHash, Credential), String> {
    let parts = text.split_once('=').and_then(|(mechanism, rest)| match Mechanism::named(mechanism.trim())? {
        Mechanism::Scram(hash) => Some((hash, rest.trim().strip_prefix('[')?.strip_suffix(']')?)),
        Mechanism::Plain => None,
    });
    let (hash, inside) = parts.ok_or_else(|| format!("expected {FORM}"))?;
    let fields = fields(inside)?;
    let bytes = |key: &str| {
        let decoded = fields.get(key).map(|text| BASE64_STANDARD.decode(text.trim())).transpose();
        decoded.map_err(|_| format!("its {key} is not Base64"))
    };
    let name = fields.get("name").ok_or("it has no name")?.to_string();
    check_user_name(&name)?;
    let iterations = fields.get("iterations").map_or(Ok(*ITERATIONS.start()), |text| text.trim().parse());
    let iterations = iterations.ok().filter(|count| ITERATIONS.contains(count));
    let iterations =
        iterations.ok_or_else(|| format!("expected {} to {} iterations", ITERATIONS.start(), ITERATIONS.end()))?;
    let from_salted = |salt: Vec<u8>, salted: &[u8]| sasl::credential_of_salted(hash, salted, &salt, iterations);
    let credential = match (fields.get("password"), bytes("salt")?, bytes("saltedpassword")?) {
        (Some(_), _, Some(_)) => return Err("it has both a password and a saltedpassword".into()),
        (None | Some(&""), _, None) => return Err("it has neither a password nor a saltedpassword".into()),
        (None, None, Some(_)) => return Err("a saltedpassword needs its salt".into()),
        (Some(password), None, None) => sasl::credential(hash, password, iterations),
        (Some(password), Some(salt), None) => {
            let salted = sasl::salted_password(hash, password, &salt, iterations);
            from_salted(salt, &salted)
        }
        (None, Some(salt), Some(salted)) => {
            let expected = if hash == ScramHash::Sha256 { 32 } else { 64 };
            if salted.len() != expected {
                return Err(format!("its saltedpassword has {} bytes, and one of {hash} has {expected}", salted.len()));
            }
            from_salted(salt, &salted)
        }
    };
    credential.check().map(|()| (name, hash, credential))
}

/// `KEY=VALUE,KEY="VALUE"`. Only a value in quotes can hold a comma.
fn fields(mut rest: &str) -> Result<BTreeMap<&'static str, &str>, String> {
    let mut fields = BTreeMap::new();
    while !rest.trim().is_empty() {
        let (key, after) = rest.split_once('=').unwrap_or_default();
        let key = KEYS.into_iter().find(|known| known.eq_ignore_ascii_case(key.trim())).ok_or_else(|| {
            let (nth, keys) = (fields.len() + 1, KEYS.join(", "));
            format!("its part {nth} is not KEY=VALUE with one of {keys}; put a value with a comma in double quotes")
        })?;
        let value;
        (value, rest) = match after.strip_prefix('"') {
            Some(quoted) => {
                let closed = quoted.split_once("\",").or_else(|| Some((quoted.trim_end().strip_suffix('"')?, "")));
                closed.ok_or_else(|| format!("its {key} has no closing quote"))?
            }
            None => after.split_once(',').unwrap_or((after, "")),
        };
        if fields.insert(key, value).is_some() {
            return Err(format!("it has its {key} twice"));
        }
    }
    Ok(fields)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_password_and_its_salted_form_give_the_keys_of_rfc_7677() {
        let salt = "salt=\"W22ZaJ0SNY7soEsUEjb6gQ==\"";
        for secret in ["password=pencil", "saltedpassword=xKSVEDI6tPlSysH6mUQZOeeOp01r6B3fcJbodRPcYV0="] {
            let (name, hash, made) = scram(&format!("SCRAM-SHA-256=[name=user, {salt},{secret}]")).unwrap();
            assert_eq!((&*name, hash, made.iterations), ("user", ScramHash::Sha256, 4096));
            assert_eq!(BASE64_STANDARD.encode(made.stored_key), "WG5d8oPm3OtcPnkdi4Uo7BkeZkBFzpcXkuLmtbsT4qY=");
        }
        assert_eq!(fields(r#"password="a,b=c]",name=d=e"#).unwrap(), [("name", "d=e"), ("password", "a,b=c]")].into());
    }

    #[test]
    fn a_mistake_is_named_and_the_password_is_not() {
        for (text, cause) in [
            ("PLAIN=[name=a,password=hunter2]", "expected SCRAM-SHA-256"),
            ("SCRAM-SHA-512=name=a,password=hunter2", "expected SCRAM-SHA-256"),
            ("SCRAM-SHA-512=[password=hunter2]", "no name"),
            ("SCRAM-SHA-512=[name=a,password=]", "neither"),
            ("SCRAM-SHA-512=[name=a,password=my,hunter2]", "part 3"),
            ("SCRAM-SHA-512=[name=a,password=\"hunter2]", "closing quote"),
            ("SCRAM-SHA-512=[name=a,password=hunter2,password=b]", "twice"),
            ("SCRAM-SHA-512=[name=a,password=hunter2,iterations=4095]", "4096 to 16384"),
            ("SCRAM-SHA-512=[name=a,salt=AA==,saltedpassword=hunter2!]", "Base64"),
            ("SCRAM-SHA-512=[name=a,salt=AA==,saltedpassword=hunter22]", "has 6 bytes"),
            ("SCRAM-SHA-512=[name=a,saltedpassword=hunter22]", "needs its salt"),
        ] {
            let error = scram(text).unwrap_err();
            assert!(error.contains(cause) && !error.contains("hunter2"), "{text}: {error}");
        }
    }
}
