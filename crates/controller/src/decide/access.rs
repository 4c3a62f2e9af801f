//! Changes ACLs, users and quotas, with Kafka's checks.

use std::collections::BTreeSet;

use highwater_common::authorize::{Acl, AclFilter};
use highwater_common::control::{AlterQuotas, AlterUsers, CreateAcls, DeleteAcls, QuotaChange, Reason, Refusal};
use highwater_common::metadata::{Access, AccessChange, Record};
use highwater_common::quota::QuotaKind;
use highwater_common::users::{Credential, ScramHash, Users, check_user_name};

use super::Decider;
use super::topics::{occurrences, refuse};

const MAX_ACLS: usize = 100_000;
const MAX_USERS: usize = 100_000;
const MAX_QUOTA_ENTITIES: usize = 100_000;
/// Each filter is held against every ACL, on the thread that also decides elections.
const MAX_COMPARISONS: usize = 5_000_000;
const MAX_MATCHES: usize = MAX_ACLS;

type UserChange = (String, ScramHash, Option<Credential>);

impl Decider {
    /// Gives a cluster that has never had a user those that this controller was formatted with.
    pub fn add_first_users(&mut self, users: &Users) {
        if !self.image.access().has_had_users {
            let mut first = Access::default();
            first.users.clone_from(users);
            first.as_changes().for_each(|change| self.change_access(change));
        }
    }

    pub fn create_acls(&mut self, request: &CreateAcls) -> Vec<Result<(), Refusal>> {
        let create = |acl: &Acl| {
            acl.check().map_err(|why| Refusal::new(Reason::InvalidRequest, why))?;
            if !self.image.access().acls.contains(acl) {
                check_room("ACLs", self.image.access().acls.count(), MAX_ACLS)?;
                self.change_access(AccessChange::AddAcl(acl.clone()));
            }
            Ok(())
        };
        request.acls.iter().map(create).collect()
    }

    /// An ACL that two filters match is in the answer to both.
    pub fn delete_acls(&mut self, request: &DeleteAcls) -> Vec<Result<Vec<Acl>, Refusal>> {
        if let Some(answers) = self.acl_deletions.recall(request.request) {
            return answers;
        }
        let (acls, mut compared, mut matched) = (&self.image.access().acls, 0, 0);
        let find = |filter: &AclFilter| {
            compared += acls.count();
            if compared > MAX_COMPARISONS || matched >= MAX_MATCHES {
                return refuse(
                    Reason::PolicyViolation,
                    "the request has too many filters for so many ACLs; send fewer at once",
                );
            }
            let found = Vec::from_iter(acls.iter().filter(|acl| filter.matches(acl)).cloned());
            matched += found.len();
            Ok(found)
        };
        let answers = Vec::from_iter(request.filters.iter().map(find));
        for acl in BTreeSet::from_iter(answers.iter().flatten().flatten()) {
            self.change_access(AccessChange::RemoveAcl(acl.clone()));
        }
        self.acl_deletions.remember(request.request, answers)
    }

    /// Answers each change, in order.
    pub fn alter_users(&mut self, request: &AlterUsers) -> Vec<Result<(), Refusal>> {
        if let Some(answers) = self.changes.recall(request.request) {
            return answers;
        }
        let answers = request.changes.iter().map(|change| self.alter_user(change)).collect();
        self.changes.remember(request.request, answers)
    }

    fn alter_user(&mut self, (user, hash, credential): &UserChange) -> Result<(), Refusal> {
        let unacceptable = |why| Refusal::new(Reason::UnacceptableCredential, why);
        check_user_name(user).map_err(unacceptable)?;
        let users = &self.image.access().users;
        match (credential, users.get(user)) {
            (Some(credential), known) => {
                credential.check().map_err(unacceptable)?;
                known.map_or_else(|| check_room("users", users.len(), MAX_USERS), |_| Ok(()))?;
            }
            (None, Some(known)) if known.contains_key(hash) => {}
            (None, _) => return refuse(Reason::ResourceNotFound, format!("the user has no {hash} password")),
        }
        self.change_access(AccessChange::SetCredential {
            user: user.clone(),
            hash: *hash,
            credential: credential.clone(),
        });
        Ok(())
    }

    /// Answers each entity, in order. All of an entity's changes are made, or none.
    pub fn alter_quotas(&mut self, request: &AlterQuotas) -> Vec<Result<(), Refusal>> {
        let named = occurrences(request.changes.iter().map(|change| &change.entity));
        let alter = |change: &QuotaChange| {
            if named[&change.entity] > 1 {
                return refuse(Reason::InvalidRequest, "the request names this entity more than once");
            }
            self.check_quotas(change)?;
            for &(kind, rate) in change.rates.iter().filter(|_| !request.validate_only) {
                if self.image.access().quotas.get(&change.entity, kind) != rate {
                    self.change_access(AccessChange::SetQuota { entity: change.entity.clone(), kind, rate });
                }
            }
            Ok(())
        };
        request.changes.iter().map(alter).collect()
    }

    fn check_quotas(&self, QuotaChange { entity, rates }: &QuotaChange) -> Result<(), Refusal> {
        let named = occurrences(rates.iter().map(|(kind, _)| *kind));
        for (kind, rate) in rates {
            let fault = if named[kind] > 1 {
                "is given more than once"
            } else if (*kind == QuotaKind::Connections) != entity.ip.is_some() {
                "is not a quota for this type of entity"
            } else if *kind != QuotaKind::Mutations && rate.is_some_and(|rate| rate.get().fract() != 0.0) {
                "must be a whole number"
            } else {
                continue;
            };
            return refuse(Reason::InvalidRequest, format!("{} {fault}", kind.key()));
        }
        let all = self.image.access().quotas.all();
        let is_new = !all.contains_key(entity) && rates.iter().any(|(_, rate)| rate.is_some());
        if is_new { check_room("entities with quotas", all.len(), MAX_QUOTA_ENTITIES) } else { Ok(()) }
    }

    fn change_access(&mut self, change: AccessChange) {
        self.emit(Record::ChangeAccess(Box::new(change)));
    }
}

fn check_room(things: &str, present: usize, limit: usize) -> Result<(), Refusal> {
    if present < limit {
        Ok(())
    } else {
        refuse(Reason::PolicyViolation, format!("a cluster may have at most {limit} {things}"))
    }
}
