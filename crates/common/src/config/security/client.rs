//! A command's security, from the properties file of a Java client or of librdkafka.

use super::scope::Scope;
use super::{DialSecurity, Dialling, Login, Mechanism, Protocol, Secret, SecuritySettings, is_security_key};
use crate::config::values::{nearest, shown_key};
use crate::config::{ConfigError, Sources, keys};

const PROTOCOL: &str = "security.protocol";
const CLIENT_KEYS: [&str; 5] = [PROTOCOL, "sasl.mechanism", "sasl.mechanisms", "sasl.username", "sasl.password"];
/// A key after this is for the controller listener alone.
const CONTROLLER: &str = "controller.";

impl Sources {
    /// Reads them as a client's, and gives any warnings. Those for producers and consumers are passed over.
    pub fn load_client(self) -> Result<(Dialling, Vec<String>), ConfigError> {
        let Self { given, mut warnings, .. } = self;
        let mut settings = SecuritySettings::default();
        for (name, given) in given {
            let key = name.strip_prefix(CONTROLLER).unwrap_or(&name).to_ascii_lowercase();
            if CLIENT_KEYS.contains(&key.as_str()) || is_security_key(&key) {
                settings.insert(&name, &key, given);
            } else if ["ssl.", "sasl.", "security."].iter().any(|kind| key.starts_with(kind)) {
                let nearest = nearest(&key, keys::all().map(|it| it.name).chain(CLIENT_KEYS));
                warnings.push(format!(
                    "{}{} has no effect; the nearest key is {nearest}",
                    given.origin,
                    shown_key(&name)
                ));
            }
        }
        let brokers = dial(&settings.scope([]))?;
        if brokers == DialSecurity::default()
            && let Some((_, unused)) =
                settings.iter().find(|(key, _)| key.starts_with("ssl.") || key.starts_with("sasl."))
        {
            warnings.push(format!("{} has no effect on brokers, since {PROTOCOL} is PLAINTEXT", unused.place()));
        }
        let controllers = dial(&settings.scope([CONTROLLER.to_owned()]))?;
        Ok((Dialling { admins: brokers.clone(), brokers, controllers }, warnings))
    }
}

fn dial(scope: &Scope<'_>) -> Result<DialSecurity, ConfigError> {
    let Some(setting) = scope.get(PROTOCOL) else { return Ok(DialSecurity::default()) };
    let lacks = |what: &str| ConfigError(format!("{} asks for SASL, and {what}", setting.place()));
    let unknown = |place: String, accepted| ConfigError(format!("{place} is not valid; expected {accepted}"));
    let protocol = Protocol::named(setting.text()).ok_or_else(|| unknown(setting.place(), Protocol::NAMES))?;
    let tls = protocol.tls.then(|| scope.tls(false)).transpose()?;
    if !protocol.sasl {
        return Ok(DialSecurity { tls, login: None });
    }
    let named = scope.get("sasl.mechanism").or(scope.get("sasl.mechanisms"));
    let named = named.ok_or_else(|| lacks(&format!("sasl.mechanism is not set; expected {}", Mechanism::NAMES)))?;
    let mechanism = Mechanism::named(named.text()).ok_or_else(|| unknown(named.place(), Mechanism::NAMES))?;
    let pair = scope.get("sasl.username").zip(scope.get("sasl.password"));
    let pair = pair.map(|(user, password)| Login {
        mechanism,
        user: user.text().into(),
        password: Secret::new(password.text()),
    });
    let login = scope.login(mechanism)?.or(pair);
    let login =
        login.ok_or_else(|| lacks("neither sasl.jaas.config nor sasl.username and sasl.password name a user"))?;
    Ok(DialSecurity { tls, login: Some(login) })
}
