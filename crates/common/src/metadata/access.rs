//! The part of the image that says who may come in, what they may do, and how much of it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::authorize::{Acl, Acls};
use crate::quota::{Entity, QuotaKind, Quotas, Rate};
use crate::users::{Credential, ScramHash, Users};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Access {
    pub acls: Acls,
    pub users: Users,
    /// From then on, the first users that a controller was formatted with no longer count.
    pub has_had_users: bool,
    pub quotas: Quotas,
    /// How many credentials have been removed, and for each user what that was at their creation or latest removal.
    removals: u64,
    incarnations: BTreeMap<String, u64>,
}

/// This type is stored: see [`crate::codec`] before changing it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum AccessChange {
    AddAcl(Acl),
    RemoveAcl(Acl),
    /// `None` removes it.
    SetCredential {
        user: String,
        hash: ScramHash,
        credential: Option<Credential>,
    },
    /// `None` removes it.
    SetQuota {
        entity: Entity,
        kind: QuotaKind,
        rate: Option<Rate>,
    },
}

impl Access {
    /// It changes when one of the user's credentials is removed, and a namesake who comes later has another.
    pub fn incarnation(&self, user: &str) -> Option<u64> {
        self.incarnations.get(user).copied()
    }

    pub fn apply(&mut self, change: &AccessChange) {
        match change {
            AccessChange::AddAcl(acl) => self.acls.insert(acl.clone()),
            AccessChange::RemoveAcl(acl) => self.acls.remove(acl),
            AccessChange::SetCredential { user, hash, credential } => {
                let mut credentials = self.users.remove(user).unwrap_or_default();
                if credentials.remove(hash).is_some() && credential.is_none() {
                    self.removals += 1;
                    self.incarnations.remove(user);
                }
                credentials.extend(credential.clone().map(|credential| (*hash, credential)));
                if !credentials.is_empty() {
                    self.users.insert(user.clone(), credentials);
                    self.incarnations.entry(user.clone()).or_insert(self.removals);
                }
                self.has_had_users = true;
            }
            AccessChange::SetQuota { entity, kind, rate } => self.quotas.set(entity, *kind, *rate),
        }
    }

    /// The changes that would build it from nothing.
    pub fn as_changes(&self) -> impl Iterator<Item = AccessChange> {
        let users = self.users.iter().flat_map(|(user, credentials)| {
            credentials.iter().map(|(hash, credential)| AccessChange::SetCredential {
                user: user.clone(),
                hash: *hash,
                credential: Some(credential.clone()),
            })
        });
        let quotas = self.quotas.all().iter().flat_map(|(entity, rates)| {
            rates.iter().map(|(kind, rate)| AccessChange::SetQuota {
                entity: entity.clone(),
                kind: *kind,
                rate: Some(*rate),
            })
        });
        users.chain(self.acls.iter().cloned().map(AccessChange::AddAcl)).chain(quotas)
    }
}

/// Without any secret.
impl std::fmt::Display for AccessChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self {
            Self::AddAcl(acl) => write!(f, "added the ACL {acl}"),
            Self::RemoveAcl(acl) => write!(f, "removed the ACL {acl}"),
            Self::SetCredential { user, hash, credential } => {
                write!(f, "{} the {hash} password of {user:?}", if credential.is_some() { "set" } else { "removed" })
            }
            Self::SetQuota { entity, kind, rate: Some(rate) } => {
                write!(f, "set the {} of {entity} to {}", kind.key(), rate.get())
            }
            Self::SetQuota { entity, kind, rate: None } => write!(f, "removed the {} of {entity}", kind.key()),
        }
    }
}
