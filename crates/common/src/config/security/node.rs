//! A node's security: how each of its listeners takes connections, and how it dials the other nodes.

use std::collections::BTreeMap;
use std::time::Duration;

use super::scope::{JAAS, LISTENER_PREFIX, REAUTHENTICATION, Scope, plain};
use super::*;
use crate::config::ConfigError;
use crate::config::network::{Listeners, is_loopback};
use crate::config::node::AdminConfig;
use crate::config::values::Values;

/// The admin listener's name in `listener.name.NAME.KEY`.
const ADMIN: &str = "admin";
const ADMIN_PROTOCOL: &str = "admin.security.protocol";
const INTER_BROKER_NAME: &str = "inter.broker.listener.name";
const INTER_BROKER_PROTOCOL: &str = "security.inter.broker.protocol";
const INTER_BROKER_MECHANISM: &str = "sasl.mechanism.inter.broker.protocol";
const CONTROLLER_MECHANISM: &str = "sasl.mechanism.controller.protocol";

/// The listener that followers fetch from, if a setting names it.
pub(in crate::config) fn inter_broker_name(values: &Values) -> Result<Option<String>, ConfigError> {
    match (values.given(INTER_BROKER_NAME), protocol(values, INTER_BROKER_PROTOCOL)?) {
        (Some(_), Some(_)) => {
            Err(values.expected(INTER_BROKER_PROTOCOL, format!("no value beside {INTER_BROKER_NAME}")))
        }
        (name, protocol) => Ok(name.or(protocol.map(Protocol::name)).map(str::to_ascii_uppercase)),
    }
}

fn protocol(values: &Values, key: &str) -> Result<Option<Protocol>, ConfigError> {
    let named = |name| Protocol::named(name).ok_or_else(|| values.expected(key, Protocol::NAMES));
    values.given(key).map(named).transpose()
}

pub(in crate::config) fn security(
    values: &mut Values,
    listeners: &Listeners,
    admin: &AdminConfig,
) -> Result<SecurityConfig, ConfigError> {
    let reader = Reader { values, protocols: &listeners.protocols };
    reader.check_listener_names()?;
    let own = Vec::from_iter(listeners.broker.iter().chain(&listeners.controller).map(|it| it.listener.as_str()));
    let served = own.iter().map(|name| Ok((name.to_string(), reader.listener(name)?)));
    let served = served.collect::<Result<BTreeMap<_, _>, ConfigError>>()?;

    let controller = listeners.controller_name.as_str();
    let inter_broker = inter_broker_name(values)?.or((!listeners.broker.is_empty()).then(|| "PLAINTEXT".into()));
    let controllers = reader.dial(controller, CONTROLLER_MECHANISM, &served)?;
    // A controller dials brokers only to fill its reports. Told nothing of their listener, it takes it to be like its own.
    let brokers = match &inter_broker {
        Some(name) => reader.dial(name, INTER_BROKER_MECHANISM, &served)?,
        None => controllers.clone(),
    };
    let known = Vec::from_iter(inter_broker.as_deref().into_iter().chain([controller]).chain(own));
    let (admin_security, mut admins) = reader.admin(&known, &served)?;
    admins.login = admins.login.or(controllers.login.clone()).or(brokers.login.clone());
    if admins.login.is_none() && admin_security.sasl.is_some() {
        // The login comes from where the admin listener has borrowed its users.
        let lenders = known.iter().filter(|name| served.get(**name).is_some_and(|it| it.sasl.is_some()));
        let mut logins = lenders.flat_map(|name| Mechanism::ALL.map(|it| reader.scope(&[name]).login(it)));
        admins.login = logins.find_map(|login| login.ok().flatten());
    }

    let config = SecurityConfig {
        listeners: served,
        admin: admin_security,
        dialling: Dialling { brokers, controllers, admins },
        policy: reader.policy()?,
        max_unauthenticated_bytes: values.number("sasl.server.max.receive.size"),
        metrics_token: values.given("admin.metrics.token").map(Secret::new),
        allows_remote_changes: values.boolean("admin.allow.remote.changes"),
        audit_file: values.given("audit.log.file").map(Into::into),
        audit_max_bytes: values.number("audit.log.max.bytes"),
    };
    let doubts = reader.doubts(&config, admin);
    values.warnings.extend(doubts);
    Ok(config)
}

struct Reader<'a> {
    values: &'a Values,
    /// Of every listener that the node has heard of.
    protocols: &'a BTreeMap<String, Protocol>,
}

impl Reader<'_> {
    fn scope(&self, listeners: &[&str]) -> Scope<'_> {
        self.values.security.of_listeners(listeners)
    }

    /// A slip in a listener's name would leave that listener without what was meant for it.
    fn check_listener_names(&self) -> Result<(), ConfigError> {
        let names = || self.protocols.keys().map(String::as_str).chain([ADMIN]);
        for (key, setting) in self.values.security.iter() {
            let Some(rest) = key.strip_prefix(LISTENER_PREFIX) else { continue };
            let is_whole = |key: &str| {
                let of_mechanism = Mechanism::ALL.iter().find_map(|it| key.strip_prefix(&plain(&format!("{it}."))));
                of_mechanism.map_or(is_security_key(key), |key| [JAAS, REAUTHENTICATION].contains(&key))
            };
            if !names().any(|name| rest.strip_prefix(&plain(&format!("{name}."))).is_some_and(is_whole)) {
                let (place, names) = (setting.place(), Vec::from_iter(names()).join(", ").to_lowercase());
                return Err(ConfigError(format!(
                    "{place} is for no listener or mechanism that there is, and a security setting is never ignored; \
                     the listeners are {names}, and a mechanism is {}",
                    Mechanism::NAMES
                )));
            }
        }
        Ok(())
    }

    fn protocol_of(&self, listener: &str) -> Result<Protocol, ConfigError> {
        let unknown = || self.values.expected(INTER_BROKER_NAME, "a name in listener.security.protocol.map");
        self.protocols.get(listener).copied().ok_or_else(unknown)
    }

    fn listener(&self, name: &str) -> Result<ListenerSecurity, ConfigError> {
        let (protocol, scope) = (self.protocol_of(name)?, self.scope(&[name]));
        let tls = protocol.tls.then(|| scope.tls(protocol.sasl)).transpose()?;
        tls.as_ref().map_or(Ok(()), |tls| self.check_served(name, tls))?;
        let sasl = protocol.sasl.then(|| sasl(&scope)).transpose()?;
        Ok(ListenerSecurity { tls, sasl, failure_delay: self.failure_delay() })
    }

    fn failure_delay(&self) -> Duration {
        self.values.millis("connection.failed.authentication.delay.ms")
    }

    fn check_served(&self, name: &str, tls: &TlsConfig) -> Result<(), ConfigError> {
        if tls.identity.is_empty() {
            let accepted = format!("a PEM file with the private key and the certificates of listener {name}");
            return Err(self.values.expected("ssl.keystore.location", accepted));
        }
        // The system's authorities would let in whoever has bought a certificate.
        if tls.client_auth != ClientAuth::None && tls.trust.is_empty() {
            let accepted = format!("a PEM file with the authorities whose clients listener {name} lets in");
            return Err(self.values.expected("ssl.truststore.location", accepted));
        }
        Ok(())
    }

    fn dial(
        &self,
        listener: &str,
        mechanism_key: &str,
        served: &BTreeMap<String, ListenerSecurity>,
    ) -> Result<DialSecurity, ConfigError> {
        let (protocol, scope) = (self.protocol_of(listener)?, self.scope(&[listener]));
        let tls = protocol.tls.then(|| scope.tls(protocol.sasl)).transpose()?;
        if !protocol.sasl {
            return Ok(DialSecurity { tls, login: None });
        }
        let mechanism = Mechanism::named(self.values.text(mechanism_key)).ok_or_else(|| {
            self.values.expected(mechanism_key, format!("{}, since listener {listener} has SASL", Mechanism::NAMES))
        })?;
        let enabled = served.get(listener).and_then(|it| it.sasl.as_ref());
        if enabled.is_some_and(|sasl| !sasl.mechanisms.contains_key(&mechanism)) {
            let accepted = format!("one of the sasl.enabled.mechanisms of listener {listener}");
            return Err(self.values.expected(mechanism_key, accepted));
        }
        let login = scope.login(mechanism)?.ok_or_else(|| {
            let key = format!("{LISTENER_PREFIX}{listener}.{mechanism}.{JAAS}").to_lowercase();
            ConfigError(format!("{key} has no username and password, with which this node would log in at the others"))
        })?;
        Ok(DialSecurity { tls, login: Some(login) })
    }

    /// Unless it is told otherwise, the admin listener is as safe as the safest of the `known` listeners, whose keys
    /// and users it borrows. Else it would be a way around them.
    fn admin(
        &self,
        known: &[&str],
        served: &BTreeMap<String, ListenerSecurity>,
    ) -> Result<(ListenerSecurity, DialSecurity), ConfigError> {
        let (mut candidates, mut plain_users, mut has_login) = (Vec::new(), BTreeMap::new(), false);
        let (mut mechanisms, mut has_sasl) = (BTreeMap::from([(Mechanism::Plain, None)]), false);
        for &name in known {
            let protocol = self.protocol_of(name)?;
            has_sasl |= protocol.sasl;
            // They say which of a user's stored passwords count.
            let enabled = served.get(name).into_iter().flat_map(|it| &it.sasl).flat_map(|it| it.mechanisms.keys());
            mechanisms.extend(enabled.map(|mechanism| (*mechanism, None)));
            let tls = protocol.tls.then(|| self.scope(&[name]).tls(protocol.sasl)).transpose()?;
            has_login |= protocol.sasl || tls.as_ref().is_some_and(|tls| tls.client_auth == ClientAuth::Required);
            candidates.extend(tls.filter(|tls| !tls.identity.is_empty()).map(|tls| (name, tls.client_auth)));
            let is_plain = |sasl: &SaslConfig| sasl.mechanisms.contains_key(&Mechanism::Plain);
            if protocol.sasl && served.get(name).is_none_or(|it| it.sasl.as_ref().is_some_and(is_plain)) {
                plain_users.append(&mut listed_users(&self.scope(&[name]))?);
            }
        }
        let own = self.scope(&[ADMIN]);
        let has_own_jaas = own.own(JAAS).or(own.own(&format!("plain.{JAAS}"))).is_some();
        if has_own_jaas || !has_sasl {
            plain_users.append(&mut listed_users(&own)?);
        }
        let lender = candidates.iter().min_by_key(|(_, client_auth)| *client_auth == ClientAuth::None);
        let usual = Protocol { tls: lender.is_some(), sasl: has_login };
        let protocol = protocol(self.values, ADMIN_PROTOCOL)?.unwrap_or(usual);

        let scope = self.scope(&Vec::from_iter([ADMIN].into_iter().chain(lender.map(|(name, _)| *name))));
        let mut tls = protocol.tls.then(|| scope.tls(false)).transpose()?;
        if let (Some(tls), Some((name, lent)), None) = (&mut tls, lender, own.own("ssl.client.auth")) {
            (tls.client_auth, tls.names_nobody) = (*lent, self.protocol_of(name)?.sasl);
        }
        tls.as_ref().map_or(Ok(()), |tls| self.check_served(ADMIN, tls))?;
        let login = own.login(Mechanism::Plain)?.filter(|_| has_own_jaas);
        let sasl = protocol.sasl.then_some(SaslConfig { mechanisms, plain_users });
        let dial = DialSecurity { tls: tls.clone(), login };
        Ok((ListenerSecurity { tls, sasl, failure_delay: self.failure_delay() }, dial))
    }

    fn policy(&self) -> Result<Policy, ConfigError> {
        const CLASSES: [&str; 2] =
            ["org.apache.kafka.metadata.authorizer.StandardAuthorizer", "kafka.security.authorizer.AclAuthorizer"];
        let class = self.values.given("authorizer.class.name");
        if class.is_some_and(|class| !CLASSES.contains(&class)) {
            let accepted = format!("{}, or no value: Highwater does not implement another", CLASSES[0]);
            return Err(self.values.expected("authorizer.class.name", accepted));
        }
        let users = self.values.text("super.users").split(';').map(str::trim).filter(|user| !user.is_empty());
        let policy = Policy {
            enforces: class.is_some(),
            super_users: users.map(str::to_owned).collect(),
            allows_without_acls: self.values.boolean("allow.everyone.if.no.acl.found"),
        };
        if policy.super_users.iter().any(|user| !user.starts_with("User:") || user.contains(",User:")) {
            return Err(self.values.expected("super.users", "User:NAME for each, separated by semicolons"));
        }
        Ok(policy)
    }

    /// What is allowed, and is likely not what the operator wants.
    fn doubts(&self, config: &SecurityConfig, admin: &AdminConfig) -> Vec<String> {
        let (Dialling { brokers, controllers, admins }, policy) = (&config.dialling, &config.policy);
        let all = || config.listeners.values().chain([&config.admin]);
        let has_tls = all().any(|it| it.tls.is_some()) || brokers.tls.is_some() || controllers.tls.is_some();
        let has_sasl = all().any(|it| it.sasl.is_some()) || brokers.login.is_some() || controllers.login.is_some();
        let unused = |kind: &str| {
            let is_of_kind = |key: &str| key.split('.').rev().take(4).any(|word| word == kind);
            let mut given = self.values.security.iter().filter(|(_, it)| !matches!(it.text(), "" | "none"));
            let (_, setting) = given.find(|(key, _)| is_of_kind(key))?;
            Some(format!("{} has no effect: no listener's protocol has {}", setting.place(), kind.to_uppercase()))
        };
        let shows_certificate = admins.tls.as_ref().is_some_and(|tls| tls.client_auth != ClientAuth::None);
        let doubts = [
            (
                !policy.enforces && !policy.super_users.is_empty(),
                "super.users has no effect: authorizer.class.name is not set, so everyone may do everything",
            ),
            (
                policy.enforces && policy.super_users.is_empty() && !policy.allows_without_acls,
                "super.users is not set, so the nodes cannot reach each other unless ACLs allow them ClusterAction",
            ),
            (
                config.admin.sasl.is_some() && config.admin.tls.is_none() && !is_loopback(&admin.listener.host),
                "admin.listener takes passwords without TLS; set admin.security.protocol=SASL_SSL",
            ),
            (
                config.admin.authenticates() && admins.login.is_none() && !shows_certificate,
                "this node has nothing to log in with at the other nodes' admin listeners, so its reports will lack \
                 their parts; give a username and a password in listener.name.admin.sasl.jaas.config",
            ),
        ];
        let doubts = doubts.into_iter().filter(|(applies, _)| *applies).map(|(_, doubt)| doubt.to_owned());
        let unused =
            [("ssl", has_tls), ("sasl", has_sasl)].into_iter().filter(|it| !it.1).filter_map(|it| unused(it.0));
        doubts.chain(unused).collect()
    }
}

fn sasl(scope: &Scope<'_>) -> Result<SaslConfig, ConfigError> {
    let enabled = match scope.get("sasl.enabled.mechanisms") {
        None => Mechanism::ALL[1..].to_vec(),
        Some(setting) => {
            let enabled = setting.list().map(Mechanism::named).collect::<Option<Vec<_>>>().filter(|it| !it.is_empty());
            let accepted = format!("some of {}: Highwater does not implement another", Mechanism::NAMES);
            enabled.ok_or_else(|| setting.expected(accepted))?
        }
    };
    let lifetime = |mechanism| {
        let Some(setting) = scope.of_mechanism(mechanism, REAUTHENTICATION) else { return Ok((mechanism, None)) };
        let millis: u64 = setting.text().parse().map_err(|_| setting.expected("a whole number, or 0 for no limit"))?;
        let lifetime = Duration::from_millis(millis).min(Duration::from_hours(100 * 365 * 24));
        Ok((mechanism, (millis > 0).then_some(lifetime)))
    };
    let mechanisms = enabled.into_iter().map(lifetime).collect::<Result<_, ConfigError>>()?;
    Ok(SaslConfig { mechanisms, plain_users: listed_users(scope)? })
}

/// The `user_NAME="PASSWORD"` of the JAAS setting for PLAIN.
fn listed_users(scope: &Scope<'_>) -> Result<BTreeMap<String, Secret>, ConfigError> {
    let options = scope.of_mechanism(Mechanism::Plain, JAAS).map(|it| it.jaas()).transpose()?.unwrap_or_default();
    Ok(options.into_iter().filter_map(|(key, password)| Some((key.strip_prefix("user_")?.into(), password))).collect())
}
