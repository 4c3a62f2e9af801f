//! Sorts the given keys into implemented, foreign and unknown ones, and hands out the values of the first kind.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::path::PathBuf;
use std::time::Duration;

use super::foreign::{self, Treatment};
use super::keys::{self, Form, Key};
use super::security::{SecuritySettings, is_security_key};
use super::sources::{Given, Origin};
use super::{ConfigError, Setting, Source, Sources, TOPIC_KEYS};

/// Settings whose keys are implemented, and whose numbers and booleans have their key's form.
pub(super) struct Values {
    given: BTreeMap<&'static str, Given>,
    file: Option<PathBuf>,
    pub warnings: Vec<String>,
    /// The keys that tune what Highwater does not have.
    pub tuning: Vec<String>,
    /// Those of the keys that a listener can have its own of, with a listener's prefix and without.
    pub security: SecuritySettings,
}

impl Values {
    pub fn sort(sources: Sources) -> Result<Self, ConfigError> {
        let Sources { given, file, warnings } = sources;
        let mut values =
            Self { given: BTreeMap::new(), file, warnings, tuning: Vec::new(), security: SecuritySettings::default() };
        for (name, given) in given {
            let lower = name.to_ascii_lowercase();
            let tails = lower.match_indices('.').map(|(at, _)| &lower[at + 1..]);
            let tails = tails.filter(|_| lower.starts_with("listener.name."));
            let security_key = [lower.as_str()].into_iter().chain(tails).find(|key| is_security_key(key));
            security_key.iter().for_each(|key| values.security.insert(&name, key, given.clone()));
            // A security setting is never passed over for its letter case.
            match keys::find(&name).or(keys::find(&lower).filter(keys::Key::guards)) {
                Some(key) => values.accept(key, given)?,
                None if security_key.is_some() => {}
                None => values.set_aside(&name, &given)?,
            }
        }
        Ok(values)
    }

    fn accept(&mut self, key: Key, given: Given) -> Result<(), ConfigError> {
        let checked = key.form.check(&given.value);
        self.given.insert(key.name, given);
        if let Some(slip) = self.slip(key.name) {
            self.warn(key.name, format!("may not be what it seems: {slip}"));
        }
        checked.map_err(|accepted| self.expected(key.name, accepted))
    }

    /// Names a habit from other formats that a value shows.
    fn slip(&self, name: &str) -> Option<&'static str> {
        match self.given(name)? {
            _ if matches!(key(name).form, Form::Secret) => None,
            value if value.starts_with(['"', '\'']) => Some("quotes are part of a value"),
            value if value.contains(" #") || value.contains("\t#") => Some("only a whole line can be a comment"),
            _ => None,
        }
    }

    /// Never prints the value, which may be a secret.
    fn set_aside(&mut self, name: &str, Given { value, origin }: &Given) -> Result<(), ConfigError> {
        let (lower, shown) = (name.to_ascii_lowercase(), shown_key(name));
        if let Some(right) = TOPIC_KEYS.iter().find(|key| key.name == name).and_then(|key| key.node_key) {
            let message = format!("{origin}{shown} is a topic's setting, and has no effect here; write {right}");
            // A durability setting is never ignored.
            if name.starts_with("flush.") {
                return Err(ConfigError(message));
            }
            self.warnings.push(message);
            return Ok(());
        }
        match foreign::treatment(&lower) {
            Some(Treatment::Tuning) => self.tuning.push(shown.to_string()),
            Some(Treatment::NoEffect(why)) => self.warnings.push(format!("{origin}{shown} has no effect: {why}")),
            Some(Treatment::Refused(_)) if foreign::asks_for_nothing(&lower, value) => {}
            Some(Treatment::Refused(_)) if let Some(meant) = misspelt(&lower) => {
                return Err(ConfigError(format!(
                    "{origin}{shown} is not a known key, and a security or durability setting is never ignored; the \
                     nearest is {meant}"
                )));
            }
            Some(Treatment::Refused(feature)) => {
                return Err(ConfigError(format!(
                    "{origin}{shown} asks for {feature}, which Highwater does not implement; a security or \
                     durability setting is never ignored, so remove it to start without"
                )));
            }
            None => {
                let nearest = nearest(&lower, keys::all().map(|key| key.name).chain(foreign::names()));
                self.warnings.push(format!("{origin}{shown} is not a known key; the nearest is {nearest}"));
            }
        }
        Ok(())
    }

    pub fn is_set(&self, name: &str) -> bool {
        self.given.contains_key(name)
    }

    /// The value that was given, unless it is empty. An empty cleanup policy counts: it keeps every record.
    pub fn given(&self, name: &str) -> Option<&str> {
        let key = key(name);
        let counts = |value: &&str| !value.is_empty() || matches!(key.form, Form::Topic(_));
        self.given.get(key.name).map(|given| given.value.as_str()).filter(counts)
    }

    /// The value that was given, else the default, else nothing.
    pub fn text(&self, name: &str) -> &str {
        self.given(name).or(key(name).default).unwrap_or_default()
    }

    pub fn list(&self, name: &str) -> Vec<&str> {
        super::items(self.text(name)).collect()
    }

    pub fn boolean(&self, name: &str) -> bool {
        self.text(name).eq_ignore_ascii_case("true")
    }

    pub fn number<T: TryFrom<i64>>(&self, name: &str) -> T {
        let number = self.text(name).parse::<i64>().ok().and_then(|number| T::try_from(number).ok());
        number.unwrap_or_else(|| panic!("the form of {name} fits the field that takes it"))
    }

    pub fn given_number<T: TryFrom<i64>>(&self, name: &str) -> Option<T> {
        self.given(name).map(|_| self.number(name))
    }

    pub fn millis(&self, name: &str) -> Duration {
        self.time(name, Duration::from_millis)
    }

    /// A negative time is one without limit. That is a century here, so that adding it to an instant cannot overflow.
    pub fn time(&self, name: &str, unit: fn(u64) -> Duration) -> Duration {
        const CENTURY: Duration = Duration::from_hours(100 * 365 * 24);
        u64::try_from(self.number::<i64>(name)).map_or(CENTURY, unit).min(CENTURY)
    }

    /// The error for a key whose value, or lack of one, is not accepted.
    pub fn expected(&self, name: &str, accepted: impl Display) -> ConfigError {
        let state = match (self.given.get(name), key(name).default) {
            (Some(_), _) if matches!(key(name).form, Form::Secret) => "not valid".into(),
            (Some(given), _) => format!("{:?}", given.value),
            (None, Some(default)) => format!("{default:?} by default"),
            (None, None) => self.misspelling_of(name).map_or("not set".into(), |hint| format!("not set ({hint})")),
        };
        let slip = self.slip(name).map_or(String::new(), |slip| format!(" ({slip})"));
        ConfigError(format!("{}{name} is {state}; expected {accepted}{slip}", self.place(name)))
    }

    pub fn warn(&mut self, name: &str, message: impl Display) {
        self.warnings.push(format!("{}{name} {message}", self.place(name)));
    }

    fn misspelling_of(&self, name: &str) -> Option<&String> {
        self.warnings.iter().find(|warning| warning.ends_with(&format!("the nearest is {name}")))
    }

    fn place(&self, name: &str) -> String {
        match (self.given.get(name), &self.file) {
            (Some(given), _) => given.origin.to_string(),
            (None, Some(file)) => format!("{}: ", file.display()),
            (None, None) => String::new(),
        }
    }

    /// The keys that the operator set.
    pub fn chosen_keys(&self) -> impl Iterator<Item = Key> {
        self.given.iter().filter(|(_, given)| !matches!(given.origin, Origin::Program)).map(|(name, _)| key(name))
    }

    /// Gives `name` the value of `other`, where it has none of its own.
    pub fn fall_back(&mut self, name: &'static str, other: &str) {
        if let (None, Some(given)) = (self.given(name), self.given.get(other)) {
            self.given.insert(name, given.clone());
        }
    }

    pub fn settings(&self) -> Vec<Setting> {
        let setting = |key: Key| Setting {
            key: key.name,
            value: self.given(key.name).or(key.default).filter(|_| !matches!(key.form, Form::Secret)).map(|text| {
                match key.form {
                    Form::Boolean => text.to_ascii_lowercase(),
                    Form::List => self.list(key.name).join(","),
                    _ => text.to_owned(),
                }
            }),
            default: key.default,
            source: if self.given(key.name).is_some() { Source::Node } else { Source::Default },
            value_type: key.form.value_type(),
            doc: key.doc,
        };
        let mut settings: Vec<_> = keys::all().map(setting).collect();
        settings.sort_by_key(|setting| setting.key);
        settings
    }
}

fn key(name: &str) -> Key {
    keys::find(name).unwrap_or_else(|| panic!("{name} is in the table of keys"))
}

/// A line of a key or a password reads as a setting's name once the backslash before it is forgotten.
pub(super) fn shown_key(name: &str) -> String {
    const MAX_WORD_BYTES: usize = 20;
    let is_word = |word: &str| word.len() <= MAX_WORD_BYTES && !word.contains(['+', '/', '"', ';']);
    if name.split(['.', '_', '-']).all(is_word) { name.escape_debug().to_string() } else { "this line's key".into() }
}

/// The key that `name` is a slip for: it is that key cut short, or within two letters of it.
fn misspelt(name: &str) -> Option<&'static str> {
    let meant = nearest(name, keys::all().map(|key| key.name));
    let is_close = name.len() <= meant.len() + 2 && strsim::damerau_levenshtein(name, meant) <= 2;
    (is_close || meant.starts_with(name)).then_some(meant)
}

pub(super) fn nearest(name: &str, known: impl Iterator<Item = &'static str>) -> &'static str {
    // The cost of a comparison grows with the length, and no key is this long.
    let name: String = name.chars().take(100).collect();
    let scored = known.map(|known| (strsim::normalized_damerau_levenshtein(&name, known), known));
    scored.max_by(|a, b| a.0.total_cmp(&b.0)).expect("there are keys").1
}
