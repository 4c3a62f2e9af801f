//! Both ends of SASL PLAIN and SCRAM: tokens in, tokens out. Carrying the tokens is each protocol's own job.

mod scram;
#[cfg(test)]
mod tests;

use highwater_common::authorize::Principal;
use highwater_common::config::security::{Login, Mechanism, SaslConfig};
use highwater_common::users::{Credentials, ScramHash};
use ring::digest::{SHA256, digest};
use subtle::ConstantTimeEq;
use tokio::sync::Semaphore;

pub use self::scram::{credential, credential_of_salted, new_salt, salted_password};

/// Why a login failed. What the client is told must not say whether the user exists.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Failure {
    #[error("the user {0:?} is unknown, or the password is wrong")]
    Credentials(String),
    #[error("{0}")]
    Malformed(&'static str),
}

impl Failure {
    fn credentials(user: &str) -> Self {
        Self::Credentials(user.chars().take(128).collect())
    }
}

const OTHER_IDENTITY: Failure = Failure::Malformed("the client asks to act as another user than it logs in as");

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Identity {
    pub principal: Principal,
    /// Whether the user is in the cluster's metadata, and not in this node's settings.
    pub is_stored: bool,
}

/// The listening end of one login.
pub struct Server(Stage);

enum Stage {
    Start(Mechanism),
    Challenged(Box<scram::Challenge>),
}

pub enum Step {
    /// Send this, and go on with the client's answer.
    Challenge(Vec<u8>, Server),
    /// Send this, and the client is in.
    Done(Vec<u8>, Identity),
}

impl Server {
    pub fn new(mechanism: Mechanism) -> Self {
        Self(Stage::Start(mechanism))
    }

    pub async fn step(
        self,
        token: &[u8],
        config: &SaslConfig,
        stored: impl FnOnce(&str) -> Credentials,
    ) -> Result<Step, Failure> {
        let token = str::from_utf8(token).map_err(|_| Failure::Malformed("the token is not UTF-8"))?;
        match self.0 {
            Stage::Start(Mechanism::Plain) => {
                let parts = <[&str; 3]>::try_from(Vec::from_iter(token.splitn(4, '\0')));
                let [acts_as, user, password] = parts.map_err(|_| Failure::Malformed("the token is not of PLAIN"))?;
                if !acts_as.is_empty() && acts_as != user {
                    return Err(OTHER_IDENTITY);
                }
                // As in Kafka, a listener that lists its users lets in no other.
                let is_stored = config.plain_users.is_empty();
                if !check_password(config, user, password, if is_stored { stored(user) } else { Credentials::new() })
                    .await
                {
                    return Err(Failure::credentials(user));
                }
                Ok(Step::Done(Vec::new(), Identity { principal: Principal::user(user), is_stored }))
            }
            Stage::Start(Mechanism::Scram(hash)) => {
                let (token, challenge) = scram::Challenge::new(hash, token, stored)?;
                Ok(Step::Challenge(token.into(), Self(Stage::Challenged(Box::new(challenge)))))
            }
            Stage::Challenged(challenge) => {
                let (token, user) = challenge.verify(token)?;
                Ok(Step::Done(token.into(), Identity { principal: Principal::user(&user), is_stored: true }))
            }
        }
    }
}

/// Checks a password against the users that the settings list, or else against the user's SCRAM credentials. If the
/// listener has some SCRAM mechanism, only those count that it has: nobody thinks of changing the others.
pub async fn check_password(config: &SaslConfig, user: &str, password: &str, stored: Credentials) -> bool {
    /// Each check takes milliseconds of a core, which a flood of logins must not take from everything else.
    static TURN: Semaphore = Semaphore::const_new(1);
    if password.is_empty() {
        return false;
    }
    let listed = config.plain_users.get(user);
    let same = |a: &str, b: &str| digest(&SHA256, a.as_bytes()).as_ref().ct_eq(digest(&SHA256, b.as_bytes()).as_ref());
    if listed.is_some_and(|listed| same(listed.reveal(), password).into()) {
        return true;
    }
    // Without a credential the work is done all the same, so that the time taken tells nothing.
    let mut stored = if listed.is_some() { Credentials::new() } else { stored };
    let is_enabled = |hash: &ScramHash| config.mechanisms.contains_key(&Mechanism::Scram(*hash));
    let hashes = ScramHash::ALL.into_iter().filter(|hash| is_enabled(hash) || !ScramHash::ALL.iter().any(is_enabled));
    let candidate = |hash| (hash, stored.remove(&hash).unwrap_or_else(|| scram::stand_in(hash, user)));
    let candidates = Credentials::from_iter(hashes.map(candidate));
    let (turn, password) = (TURN.acquire().await, password.to_owned());
    let check = move || {
        let _turn = turn;
        candidates.iter().any(|(hash, credential)| scram::is_password(*hash, credential, &password))
    };
    tokio::task::spawn_blocking(check).await.unwrap_or(false)
}

/// The dialling end of one login.
pub struct Client<'a> {
    login: &'a Login,
    scram: Option<scram::Client>,
}

impl<'a> Client<'a> {
    /// Also gives the first token.
    pub fn start(login: &'a Login) -> (Self, Vec<u8>) {
        let (scram, token) = match login.mechanism {
            Mechanism::Plain => (None, format!("\0{}\0{}", login.user, login.password.reveal())),
            Mechanism::Scram(hash) => {
                let (client, token) = scram::Client::start(hash, &login.user);
                (Some(client), token)
            }
        };
        (Self { login, scram }, token.into())
    }

    /// The next token to send, or `None` once the login is complete.
    pub async fn step(&mut self, token: &[u8]) -> Result<Option<Vec<u8>>, &'static str> {
        let Some(scram) = &mut self.scram else { return Ok(None) };
        let token = str::from_utf8(token).map_err(|_| "its SCRAM message is not UTF-8")?;
        Ok(scram.step(token, &self.login.password).await?.map(Into::into))
    }
}
