//! Gathers settings from a file, the environment and the command line, and remembers where each came from.
//!
//! It leaves their meaning to `values` and `build`.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::properties;
use super::values::shown_key;

const MAX_FILE_BYTES: u64 = 1 << 20;

/// What the names of the environment variables that hold settings start with.
pub const VARIABLE_PREFIX: &str = "HIGHWATER_";

/// Why a node cannot start with its configuration: the place, the key, and what is accepted there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ConfigError(pub(super) String);

/// Settings in layers: whatever is added later overrides what was added before.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    pub(super) given: BTreeMap<String, Given>,
    pub(super) file: Option<PathBuf>,
    pub(super) warnings: Vec<String>,
}

#[derive(Clone)]
pub(super) struct Given {
    pub value: String,
    pub origin: Origin,
}

/// Without the value, which may be a secret.
impl fmt::Debug for Given {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.origin, f)
    }
}

/// Prints as the start of a message.
#[derive(Clone, Debug)]
pub(super) enum Origin {
    Line(PathBuf, usize),
    Variable(String),
    Override,
    Program,
}

impl Origin {
    /// Of two spellings of one key, that of the higher rank counts.
    pub fn rank(&self) -> u8 {
        match self {
            Self::Line(..) | Self::Program => 0,
            Self::Variable(_) => 1,
            Self::Override => 2,
        }
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Line(file, line) => write!(f, "{}:{line}: ", file.display()),
            Self::Variable(name) => write!(f, "{}: ", name.escape_debug()),
            Self::Override => f.write_str("--override: "),
            Self::Program => Ok(()),
        }
    }
}

impl Sources {
    pub fn from_file(path: &Path) -> Result<Self, ConfigError> {
        let unreadable = |why: &dyn fmt::Display| ConfigError(format!("cannot read {}: {why}", path.display()));
        let mut bytes = Vec::new();
        let read = std::fs::File::open(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes));
        if read.map_err(|error| unreadable(&error))? as u64 > MAX_FILE_BYTES {
            return Err(unreadable(&"it is larger than 1 MiB, the limit for a properties file"));
        }
        let text = properties::decode(&bytes);
        if text.contains('\0') {
            return Err(unreadable(&"it is not text; expected lines of KEY=VALUE"));
        }
        Self::from_text(path, &text)
    }

    pub(super) fn from_text(path: &Path, text: &str) -> Result<Self, ConfigError> {
        let at = |line| Origin::Line(path.to_owned(), line);
        let properties = properties::parse(text).map_err(|bad| {
            let place = at(bad.line);
            ConfigError(format!("{place}expected four hexadecimal digits after \\u; write a backslash as \\\\"))
        })?;
        let mut sources = Self { file: Some(path.to_owned()), ..Self::default() };
        for properties::Property { line, key, value } in properties {
            if let Some(Given { value: earlier, origin: Origin::Line(_, first) }) = sources.given.get(&key)
                && earlier != value.trim()
            {
                let (place, key) = (at(line), shown_key(&key));
                sources.warnings.push(format!("{place}{key} is also set on line {first}; this later value counts"));
            }
            sources.set(&key, &value, at(line));
        }
        Ok(sources)
    }

    /// Adds settings that the program itself makes.
    pub fn with_pairs(self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        self.with(pairs, &Origin::Program)
    }

    /// Adds the settings of `--override`.
    pub fn with_overrides(self, pairs: &[(impl AsRef<str>, impl AsRef<str>)]) -> Self {
        self.with(pairs, &Origin::Override)
    }

    /// Adds the settings among environment variables: `HIGHWATER_NODE_ID` sets `node.id`.
    pub fn with_environment(
        mut self,
        variables: impl IntoIterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        for (name, value) in variables {
            let name = name.to_string_lossy();
            let Some(rest) = name.strip_prefix(VARIABLE_PREFIX) else { continue };
            if matches!(rest, "BIN" | "LOG" | "LOG_FORMAT" | "COMMAND_CONFIG")
                || is_service_link(rest, &value.to_string_lossy())
            {
                continue;
            }
            let origin = Origin::Variable(name.to_string());
            let value = value.to_str().ok_or_else(|| ConfigError(format!("{origin}expected text in UTF-8")))?;
            self.set(&rest.to_ascii_lowercase().replace('_', "."), value, origin);
        }
        Ok(self)
    }

    /// Takes a key out, and says whether it was set.
    pub fn remove(&mut self, key: &str) -> bool {
        self.given.remove(key).is_some()
    }

    /// Takes out whatever is about TLS, SASL or authorization, and says whether there was any.
    pub fn remove_security(&mut self) -> bool {
        const WORDS: [&str; 6] = ["ssl", "sasl", "security", "authorizer", "super", "acl"];
        let before = self.given.len();
        self.given.retain(|key, _| !key.split('.').any(|word| WORDS.contains(&word)));
        self.given.len() < before
    }

    /// Every setting that counts, by key.
    pub fn pairs(&self) -> Vec<(String, String)> {
        self.given.iter().map(|(key, given)| (key.clone(), given.value.clone())).collect()
    }

    fn with(mut self, pairs: &[(impl AsRef<str>, impl AsRef<str>)], origin: &Origin) -> Self {
        pairs.iter().for_each(|(key, value)| self.set(key.as_ref(), value.as_ref(), origin.clone()));
        self
    }

    fn set(&mut self, key: &str, value: &str, origin: Origin) {
        self.given.insert(key.trim().to_owned(), Given { value: value.trim().to_owned(), origin });
    }
}

/// Whether Kubernetes made this variable, for a service named `highwater` or `highwater-something`.
fn is_service_link(name: &str, value: &str) -> bool {
    let words: Vec<_> = name.split('_').collect();
    (words.last() == Some(&"PORT") && value.contains("://"))
        || words.windows(2).any(|pair| match pair {
            ["SERVICE", "HOST" | "PORT"] => true,
            ["PORT", number] => number.parse::<u16>().is_ok(),
            _ => false,
        })
}
