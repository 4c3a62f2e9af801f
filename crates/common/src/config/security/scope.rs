//! Finds the security settings that hold for one listener: its own `listener.name.NAME.KEY`, else the plain key.

use std::collections::BTreeMap;
use std::fmt::Display;

use super::{ClientAuth, Login, Mechanism, Pem, PemSource, Secret, TlsConfig, jaas};
use crate::config::ConfigError;
use crate::config::keys::{self, Form};
use crate::config::sources::Given;

pub(super) const JAAS: &str = "sasl.jaas.config";
pub(super) const REAUTHENTICATION: &str = "connections.max.reauth.ms";
pub(super) const LISTENER_PREFIX: &str = "listener.name.";

/// Whether `name` is one of the keys that a listener can have its own of.
pub(in crate::config) fn is_security_key(name: &str) -> bool {
    let is_ours = name.starts_with("ssl.") || [JAAS, REAUTHENTICATION, "sasl.enabled.mechanisms"].contains(&name);
    is_ours && keys::find(name).is_some()
}

/// An environment variable's name cannot tell `_` and `-` from `.`, nor capitals from small letters.
pub(super) fn plain(name: &str) -> String {
    name.to_ascii_lowercase().replace(['_', '-'], ".")
}

/// By their [`plain`] keys.
#[derive(Default)]
pub(in crate::config) struct SecuritySettings(BTreeMap<String, Setting>);

pub(super) struct Setting {
    name: String,
    given: Given,
    is_secret: bool,
}

impl SecuritySettings {
    /// `key` is what `name` ends in.
    pub fn insert(&mut self, name: &str, key: &str, given: Given) {
        let is_secret = keys::find(key).is_none_or(|key| matches!(key.form, Form::Secret));
        let earlier = self.0.get(&plain(name));
        if earlier.is_none_or(|earlier| earlier.given.origin.rank() <= given.origin.rank()) {
            self.0.insert(plain(name), Setting { name: name.to_owned(), given, is_secret });
        }
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&String, &Setting)> {
        self.0.iter()
    }

    /// The prefixes are tried in turn, and then none.
    pub(super) fn scope(&self, prefixes: impl IntoIterator<Item = String>) -> Scope<'_> {
        Scope { settings: self, prefixes: prefixes.into_iter().map(|it| plain(&it)).chain([String::new()]).collect() }
    }

    pub(super) fn of_listeners(&self, names: &[&str]) -> Scope<'_> {
        self.scope(names.iter().map(|name| format!("{LISTENER_PREFIX}{name}.")))
    }
}

impl Setting {
    pub fn text(&self) -> &str {
        &self.given.value
    }

    pub fn list(&self) -> impl Iterator<Item = &str> {
        crate::config::items(self.text())
    }

    /// Starts a message.
    pub fn place(&self) -> String {
        format!("{}{}", self.given.origin, self.name.escape_debug())
    }

    pub fn expected(&self, accepted: impl Display) -> ConfigError {
        let state = if self.is_secret { "not valid".into() } else { format!("{:?}", self.text()) };
        ConfigError(format!("{} is {state}; expected {accepted}", self.place()))
    }

    pub fn jaas(&self) -> Result<BTreeMap<String, Secret>, ConfigError> {
        jaas::parse(self.text()).map_err(|accepted| self.expected(accepted))
    }
}

pub(super) struct Scope<'a> {
    settings: &'a SecuritySettings,
    prefixes: Vec<String>,
}

impl Scope<'_> {
    /// The first of `keys` in the nearest place that has one, even if its value is empty.
    fn find(&self, keys: &[&str]) -> Option<&Setting> {
        let mut names =
            self.prefixes.iter().flat_map(|prefix| keys.iter().map(move |key| plain(&format!("{prefix}{key}"))));
        names.find_map(|name| self.settings.0.get(&name))
    }

    pub fn get(&self, key: &str) -> Option<&Setting> {
        self.find(&[key]).filter(|setting| !setting.text().is_empty())
    }

    /// Only one that has a prefix.
    pub fn own(&self, key: &str) -> Option<&Setting> {
        self.get(key).filter(|setting| plain(&setting.name) != key)
    }

    pub fn of_mechanism(&self, mechanism: Mechanism, key: &str) -> Option<&Setting> {
        self.find(&[&format!("{mechanism}.{key}"), key]).filter(|setting| !setting.text().is_empty())
    }

    /// The pieces in the nearest place that has any, so that a listener's key is never paired with another's chain.
    fn pieces(&self, keys: &[&str]) -> Vec<Pem> {
        let at = |prefix: &String| {
            let given = keys.iter().filter_map(|key| self.settings.0.get(&format!("{prefix}{key}")));
            Vec::from_iter(given.filter(|setting| !setting.text().is_empty()).map(|setting| {
                let source = match plain(&setting.name).ends_with(".location") {
                    true => PemSource::File(setting.text().into()),
                    false => PemSource::Text(Secret::new(setting.text())),
                };
                Pem { key: setting.name.clone(), source }
            }))
        };
        self.prefixes.iter().map(at).find(|pieces| !pieces.is_empty()).unwrap_or_default()
    }

    /// As in Kafka (KIP-684), a SASL listener asks for certificates only if its own setting says so.
    pub fn tls(&self, has_sasl: bool) -> Result<TlsConfig, ConfigError> {
        let mut tls = TlsConfig {
            identity: self.pieces(&[
                "ssl.keystore.location",
                "ssl.keystore.key",
                "ssl.keystore.certificate.chain",
                "ssl.key.location",
                "ssl.certificate.location",
            ]),
            key_password: self.get("ssl.key.password").map(|it| Secret::new(it.text())),
            trust: self.pieces(&["ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location"]),
            cipher_suites: self.get("ssl.cipher.suites").iter().flat_map(|it| it.list()).map(str::to_owned).collect(),
            principal_rules: self.get("ssl.principal.mapping.rules").map_or("DEFAULT", Setting::text).to_owned(),
            names_nobody: has_sasl,
            ..TlsConfig::default()
        };
        let is_misplaced =
            |it: &&Pem| matches!(&it.source, PemSource::File(path) if path.to_string_lossy().contains("-----"));
        if let Some(Pem { key, .. }) = tls.identity.iter().chain(&tls.trust).find(is_misplaced) {
            let accepted = "the path of a file; PEM itself goes in ssl.keystore.key and its siblings";
            return Err(ConfigError(format!("{} holds PEM; expected {accepted}", key.escape_debug())));
        }
        if let Some(setting) = if has_sasl { self.own("ssl.client.auth") } else { self.get("ssl.client.auth") } {
            tls.client_auth = match setting.text().to_ascii_lowercase().as_str() {
                "none" => ClientAuth::None,
                "requested" => ClientAuth::Requested,
                "required" => ClientAuth::Required,
                _ => return Err(setting.expected("none, requested or required")),
            };
        }
        if let Some(setting) = self.get("ssl.enabled.protocols") {
            let lacks = |version: &str| !setting.list().any(|item| item.eq_ignore_ascii_case(version));
            (tls.without_tls12, tls.without_tls13) = (lacks("TLSv1.2"), lacks("TLSv1.3"));
            if tls.without_tls12 && tls.without_tls13 {
                return Err(setting.expected("TLSv1.2, TLSv1.3, or both"));
            }
        }
        if let Some(setting) = self.find(&["ssl.endpoint.identification.algorithm"]) {
            tls.ignores_host_name = match setting.text().to_ascii_lowercase().as_str() {
                "https" => false,
                "" | "none" => true,
                _ => return Err(setting.expected("https, or no value")),
            };
        }
        Ok(tls)
    }

    /// `None` if no JAAS setting names a user.
    pub fn login(&self, mechanism: Mechanism) -> Result<Option<Login>, ConfigError> {
        let Some(setting) = self.of_mechanism(mechanism, JAAS) else { return Ok(None) };
        let mut options = setting.jaas()?;
        match (options.remove("username"), options.remove("password")) {
            (Some(user), Some(password)) => Ok(Some(Login { mechanism, user: user.reveal().into(), password })),
            (None, None) => Ok(None),
            _ => Err(setting.expected("both username and password, or neither")),
        }
    }
}
