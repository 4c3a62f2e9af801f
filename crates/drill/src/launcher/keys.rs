//! All that secures a local cluster: an authority of its own, the nodes' certificate, and three users with passwords.
//!
//! They live in a folder that only its owner can read. The authority and the passwords last as long as the folder, so a
//! browser that has been told to trust the one need not be told again.

use std::error::Error;
use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use chrono::{DateTime, Datelike};
use highwater_common::config::Sources;
use highwater_common::config::security::{Dialling, Login};
use highwater_common::disk::replace_privately;
use highwater_common::{ClusterId, Timestamp};
use rcgen::{
    BasicConstraints, CertificateParams, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer, KeyPair, KeyUsagePurpose,
    date_time_ymd,
};

use super::plan::escaped;
use super::{LaunchError, failed_to};

/// A node takes a folder for empty if all that it holds is hidden.
const FOLDER: &str = ".secure";
const AUTHORITY_FILE: &str = "ca.pem";
const AUTHORITY_KEY_FILE: &str = "ca.key";
const NODE_FILE: &str = "node.pem";
const MECHANISM: &str = "SCRAM-SHA-512";

/// The name of the brokers' listener, and its protocol.
pub const SECURE_LISTENER: &str = "SASL_SSL";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum User {
    /// The nodes' own. It is a super user.
    Node,
    /// The operator, a super user too.
    Admin,
    /// It may do only what ACLs allow it.
    Client,
}

impl User {
    const ALL: [Self; 3] = [Self::Node, Self::Admin, Self::Client];

    pub fn name(self) -> &'static str {
        ["node", "admin", "client"][self as usize]
    }
}

#[derive(Clone, Debug)]
pub struct Keys {
    folder: PathBuf,
    /// In the order of [`User::ALL`].
    dialling: Vec<Dialling>,
}

fn jaas(user: &str, password: &str) -> String {
    let quoted = password.replace('\\', r"\\").replace('"', "\\\"");
    format!(
        r#"org.apache.kafka.common.security.scram.ScramLoginModule required username="{user}" password="{quoted}";"#
    )
}

impl Keys {
    /// Makes what `parent` lacks, and a new certificate for loopback and for `hosts`.
    pub fn open(parent: &Path, hosts: &[&str]) -> Result<Self, LaunchError> {
        let action = format!("make keys in {}", parent.join(FOLDER).display());
        Self::make(parent, hosts).map_err(failed_to(action))
    }

    fn make(parent: &Path, hosts: &[&str]) -> Result<Self, Box<dyn Error>> {
        fs::create_dir_all(parent)?;
        let mut keys = Self { folder: parent.canonicalize()?.join(FOLDER), dialling: Vec::new() };
        DirBuilder::new().recursive(true).mode(0o700).create(&keys.folder)?;
        keys.certify(hosts)?;
        for user in User::ALL {
            let file = keys.command_config(user);
            let read = || Sources::from_file(&file)?.load_client().map(|(dialling, _)| dialling);
            let kept = file.exists().then(read).transpose()?.and_then(|dialling| dialling.brokers.login);
            // An id is 122 random bits from the system, in letters that need no quoting.
            let password = kept.map_or_else(|| ClusterId::random().to_string(), |login| login.password.reveal().into());
            // It is written anew, since the folder may have moved.
            let authority = keys.authority();
            let lines = [
                ("security.protocol", SECURE_LISTENER),
                ("sasl.mechanism", MECHANISM),
                ("sasl.jaas.config", &jaas(user.name(), &password)),
                ("ssl.truststore.type", "PEM"),
                ("ssl.truststore.location", &authority.to_string_lossy()),
            ];
            let text = String::from_iter(lines.map(|(key, value)| format!("{key}={}\n", escaped(value))));
            replace_privately(&file, text.as_bytes())?;
            keys.dialling.push(read()?);
        }
        Ok(keys)
    }

    fn certify(&self, hosts: &[&str]) -> Result<(), Box<dyn Error>> {
        let today = DateTime::from_timestamp_millis(Timestamp::now().0).unwrap_or_default();
        let named = |name: &str, hosts: Vec<String>, years: i32| {
            let mut params = CertificateParams::new(hosts)?;
            params.distinguished_name.push(DnType::CommonName, name);
            params.not_before = date_time_ymd(today.year() - 1, today.month() as u8, 1);
            params.not_after = date_time_ymd(today.year() + years, today.month() as u8, 1);
            Ok::<_, rcgen::Error>(params)
        };
        let mut authority = named("Highwater local authority", Vec::new(), 20)?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let key_file = self.folder.join(AUTHORITY_KEY_FILE);
        if !key_file.exists() || !self.authority().exists() {
            let key = KeyPair::generate()?;
            replace_privately(&key_file, key.serialize_pem().as_bytes())?;
            replace_privately(&self.authority(), authority.self_signed(&key)?.pem().as_bytes())?;
        }
        let issuer = Issuer::new(authority, KeyPair::from_pem(&fs::read_to_string(key_file)?)?);

        let hosts = ["localhost", "127.0.0.1", "::1"].iter().chain(hosts).filter(|host| !host.is_empty());
        let mut node = named(User::Node.name(), hosts.map(ToString::to_string).collect(), 1)?;
        node.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth, ExtendedKeyUsagePurpose::ClientAuth];
        node.use_authority_key_identifier_extension = true;
        let key = KeyPair::generate()?;
        let pem = key.serialize_pem() + &node.signed_by(&key, &issuer)?.pem();
        Ok(replace_privately(&self.folder.join(NODE_FILE), pem.as_bytes())?)
    }

    /// The certificate that clients are to trust.
    pub fn authority(&self) -> PathBuf {
        self.folder.join(AUTHORITY_FILE)
    }

    /// For `--command-config`, Highwater's or that of Kafka's tools.
    pub fn command_config(&self, user: User) -> PathBuf {
        self.folder.join(format!("{}.properties", user.name()))
    }

    /// Has this process, and all that runs in it, dial as that user from now on.
    pub fn dial_as(&self, user: User) -> Result<(), LaunchError> {
        highwater_net::dial_as(&self.dialling[user as usize]).map_err(failed_to(format!("dial as {}", user.name())))
    }

    /// In the order of [`User::ALL`].
    pub fn logins(&self) -> impl Iterator<Item = &Login> {
        self.dialling.iter().map(|dialling| dialling.brokers.login.as_ref().expect("each file has a login"))
    }

    /// For every node: TLS and SCRAM on each listener, and ACLs enforced.
    pub fn settings(&self) -> Vec<(String, String)> {
        let node = self.logins().nth(User::Node as usize).expect("it is one of them");
        let settings = [
            (
                "listener.security.protocol.map",
                format!("CONTROLLER:{SECURE_LISTENER},{SECURE_LISTENER}:{SECURE_LISTENER}"),
            ),
            ("inter.broker.listener.name", SECURE_LISTENER.into()),
            ("ssl.keystore.location", self.folder.join(NODE_FILE).to_string_lossy().into()),
            ("ssl.truststore.location", self.authority().to_string_lossy().into()),
            ("sasl.mechanism.inter.broker.protocol", MECHANISM.into()),
            ("sasl.mechanism.controller.protocol", MECHANISM.into()),
            ("sasl.jaas.config", jaas(&node.user, node.password.reveal())),
            ("authorizer.class.name", "org.apache.kafka.metadata.authorizer.StandardAuthorizer".into()),
            ("super.users", format!("User:{};User:{}", User::Node.name(), User::Admin.name())),
        ];
        settings.map(|(key, value)| (key.to_owned(), value)).into()
    }
}
