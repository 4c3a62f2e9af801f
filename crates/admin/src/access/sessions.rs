//! What a node remembers of logins, so that a password is not hashed anew for every request. It is told the time.
//!
//! Each entry holds the credentials that the user had, and counts only while the user has the same.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use highwater_common::users::Credentials;
use ring::hmac;
use ring::rand::{SystemRandom, generate};

pub(super) const SESSION_LIFE: Duration = Duration::from_hours(12);
pub(super) const SESSION_IDLE: Duration = Duration::from_hours(1);
pub(super) const MAX_SESSIONS: usize = 1024;
pub(super) const MAX_SESSIONS_OF_A_USER: usize = 16;
const MAX_PASSWORDS: usize = 1024;

/// A secret under this process's key. Comparing two takes a time that tells nothing of either secret.
type Digest = Vec<u8>;

pub(super) struct Logins {
    key: hmac::Key,
    passwords: HashMap<String, (Digest, Credentials)>,
    sessions: HashMap<Digest, Session>,
}

#[derive(Clone)]
pub(super) struct Session {
    pub user: String,
    pub credentials: Credentials,
    pub ends: Instant,
    used: Instant,
}

impl Session {
    fn is_alive(&self, now: Instant) -> bool {
        now < self.ends.min(self.used + SESSION_IDLE)
    }
}

fn random() -> [u8; 32] {
    generate(&SystemRandom::new()).expect("the system has random bytes").expose()
}

impl Logins {
    pub fn new() -> Self {
        Self { key: hmac::Key::new(hmac::HMAC_SHA256, &random()), passwords: HashMap::new(), sessions: HashMap::new() }
    }

    pub fn digest(&self, secret: &str) -> Digest {
        hmac::sign(&self.key, secret.as_bytes()).as_ref().to_vec()
    }

    pub fn knows_password(&self, user: &str, password: &str, stored: &Credentials) -> bool {
        let digest = self.digest(password);
        self.passwords.get(user).is_some_and(|(known, then)| *known == digest && then == stored)
    }

    pub fn note_password(&mut self, user: &str, password: &str, stored: Credentials) {
        if self.passwords.len() >= MAX_PASSWORDS {
            self.passwords.extract_if(|_, _| true).next();
        }
        self.passwords.insert(user.to_owned(), (self.digest(password), stored));
    }

    /// Gives the token. At a limit, the session that has been idle longest ends.
    pub fn open(&mut self, now: Instant, user: &str, credentials: Credentials) -> String {
        self.sessions.retain(|_, session| session.is_alive(now));
        let is_own = |session: &Session| session.user == user;
        let has_its_share = self.sessions.values().filter(|it| is_own(it)).count() >= MAX_SESSIONS_OF_A_USER;
        if has_its_share || self.sessions.len() >= MAX_SESSIONS {
            let idlest =
                self.sessions.iter().filter(|(_, it)| !has_its_share || is_own(it)).min_by_key(|(_, it)| it.used);
            let idlest = idlest.expect("there are sessions").0.clone();
            self.sessions.remove(&idlest);
        }
        let token = BASE64_URL_SAFE_NO_PAD.encode(random());
        let session = Session { user: user.to_owned(), credentials, ends: now + SESSION_LIFE, used: now };
        self.sessions.insert(self.digest(&token), session);
        token
    }

    pub fn resume(&mut self, now: Instant, token: &str) -> Option<Session> {
        let digest = self.digest(token);
        let session = self.sessions.get_mut(&digest).filter(|session| session.is_alive(now))?;
        session.used = now;
        Some(session.clone())
    }

    pub fn close(&mut self, token: &str) {
        self.sessions.remove(&self.digest(token));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_session_ends_when_it_is_idle_and_when_it_is_old() {
        let (mut logins, start, minute) = (Logins::new(), Instant::now(), Duration::from_mins(1));
        let [idle, busy] = [(); 2].map(|()| logins.open(start, "ann", Credentials::new()));
        let lasted = (1..).take_while(|nth| logins.resume(start + minute * *nth, &busy).is_some()).count() as u32;
        assert_eq!(minute * (lasted + 1), SESSION_LIFE);
        assert!(logins.resume(start + SESSION_IDLE, &idle).is_none());
    }

    #[test]
    fn a_user_who_logs_in_without_end_ends_only_sessions_of_their_own() {
        let (mut logins, now) = (Logins::new(), Instant::now());
        let other = logins.open(now, "bob", Credentials::new());
        let own = Vec::from_iter((1..100).map(|nth| logins.open(now + Duration::from_secs(nth), "ann", [].into())));
        let alive = own.iter().skip_while(|token| logins.resume(now, token).is_none()).count();
        assert_eq!((alive, logins.resume(now, &other).is_some()), (MAX_SESSIONS_OF_A_USER, true));
        for nth in 0..MAX_SESSIONS + 10 {
            logins.open(now, &nth.to_string(), Credentials::new());
            logins.note_password(&nth.to_string(), "a", Credentials::new());
        }
        assert_eq!((logins.sessions.len(), logins.passwords.len()), (MAX_SESSIONS, MAX_PASSWORDS));
    }
}
