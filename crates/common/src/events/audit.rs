//! One line of the audit log: who changed something, or was refused.

use std::net::IpAddr;

use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Audit {
    /// `None` before authentication.
    pub principal: Option<String>,
    pub host: IpAddr,
    pub listener: String,
    /// A Kafka API, a method and a route, or `Authenticate`.
    pub action: String,
    pub outcome: Outcome,
    /// For people. It never holds a secret.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Outcome {
    Done,
    /// It was permitted, and did not succeed or is not known to have.
    Failed,
    Refused,
}

impl Audit {
    pub fn failed_login(host: IpAddr, listener: &str, why: impl ToString) -> Self {
        let (listener, action) = (listener.into(), "Authenticate".into());
        Self { principal: None, host, listener, action, outcome: Outcome::Refused, detail: why.to_string() }
    }
}
