//! Manages a cluster's users, ACLs and quotas.

use std::collections::BTreeMap;

use highwater_common::authorize::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceType};
use highwater_common::quota::{Entity, QuotaKind, Rate};
use highwater_common::users::ScramHash;
use highwater_net::sasl;
use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData, OpData};
use kafka_protocol::messages::alter_user_scram_credentials_request::{
    ScramCredentialDeletion, ScramCredentialUpsertion,
};
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::delete_acls_request::DeleteAclsFilter;
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterUserScramCredentialsRequest, CreateAclsRequest, DeleteAclsRequest,
    DescribeAclsRequest, DescribeClientQuotasRequest, DescribeUserScramCredentialsRequest,
};
use tokio::time::Instant;

use crate::error::Asked;
use crate::{Cluster, Error, text};

/// In a filter, for any of the protocol's enums.
const ANY: i8 = 1;
/// The pattern type that picks whatever applies to a name.
const MATCH: i8 = 2;

/// The iterations of each of a user's credentials.
pub type UserMechanisms = BTreeMap<ScramHash, u32>;

/// By Kafka's keys, of which Apache Kafka has more than Highwater.
pub type QuotaRates = BTreeMap<String, f64>;

impl Cluster {
    pub async fn users(&self, deadline: impl Into<Instant>) -> Result<BTreeMap<String, UserMechanisms>, Error> {
        let build = |_| DescribeUserScramCredentialsRequest::default().with_users(None);
        self.ask_any::<DescribeUserScramCredentialsRequest, _, _>(deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("list the users"));
            asked.check(response.error_code, response.error_message.as_deref())?;
            let users = response.results.iter().map(|user| {
                asked.check(user.error_code, user.error_message.as_deref())?;
                let known = user
                    .credential_infos
                    .iter()
                    .filter_map(|it| Some((ScramHash::numbered(it.mechanism)?, it.iterations.try_into().ok()?)));
                Ok((user.user.to_string(), known.collect()))
            });
            users.collect()
        })
        .await
    }

    /// The password is salted here, and never leaves this process.
    pub async fn set_password(
        &self,
        user: &str,
        hash: ScramHash,
        password: &str,
        iterations: u32,
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let salt = sasl::new_salt();
        let upsertion = ScramCredentialUpsertion::default()
            .with_name(text(user))
            .with_mechanism(hash as i8)
            .with_iterations(iterations as i32)
            .with_salted_password(sasl::salted_password(hash, password, &salt, iterations).into())
            .with_salt(salt.into());
        let request = AlterUserScramCredentialsRequest::default().with_upsertions(vec![upsertion]);
        self.alter_user(&request, format!("set the {hash} password of {user:?}"), deadline.into()).await
    }

    /// If an answer is lost, the retry can find that there is no such password.
    pub async fn delete_password(
        &self,
        user: &str,
        hash: ScramHash,
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let deletion = ScramCredentialDeletion::default().with_name(text(user)).with_mechanism(hash as i8);
        let request = AlterUserScramCredentialsRequest::default().with_deletions(vec![deletion]);
        self.alter_user(&request, format!("delete the {hash} password of {user:?}"), deadline.into()).await
    }

    /// A request may name a user only once.
    async fn alter_user(
        &self,
        request: &AlterUserScramCredentialsRequest,
        action: String,
        deadline: Instant,
    ) -> Result<(), Error> {
        self.ask_any::<AlterUserScramCredentialsRequest, _, _>(
            deadline,
            |_| request,
            |address, response| {
                let asked = Asked(address, format_args!("{action}"));
                let result = asked.answer(response.results.first())?;
                asked.check(result.error_code, result.error_message.as_deref())
            },
        )
        .await
    }

    /// In order. One of a kind that this release does not know is left out.
    pub async fn acls(&self, filter: &AclFilter, deadline: impl Into<Instant>) -> Result<Vec<Acl>, Error> {
        let request = DescribeAclsRequest::default()
            .with_resource_type_filter(filter.resource_type.map_or(ANY, |it| it as i8))
            .with_resource_name_filter(filter.name.as_deref().map(text))
            .with_pattern_type_filter(match filter.pattern {
                PatternFilter::Any => ANY,
                PatternFilter::Applying => MATCH,
                PatternFilter::Only(pattern) => pattern as i8,
            })
            .with_principal_filter(filter.principal.as_deref().map(text))
            .with_host_filter(filter.host.as_deref().map(text))
            .with_operation(filter.operation.map_or(ANY, |it| it as i8))
            .with_permission_type(filter.permission.map_or(ANY, |it| it as i8));
        let build = |_| &request;
        self.ask_any::<DescribeAclsRequest, _, _>(deadline.into(), build, |address, response| {
            Asked(address, format_args!("list the ACLs"))
                .check(response.error_code, response.error_message.as_deref())?;
            let all =
                response.resources.iter().flat_map(|resource| resource.acls.iter().map(move |acl| (resource, acl)));
            let mut acls = Vec::from_iter(all.filter_map(|(resource, acl)| {
                Some(Acl {
                    resource_type: ResourceType::numbered(resource.resource_type)?,
                    pattern: Pattern::numbered(resource.pattern_type)?,
                    name: resource.resource_name.to_string(),
                    principal: acl.principal.to_string(),
                    host: acl.host.to_string(),
                    operation: Operation::numbered(acl.operation)?,
                    permission: Permission::numbered(acl.permission_type)?,
                })
            }));
            acls.sort();
            Ok(acls)
        })
        .await
    }

    /// One that exists already is no error. If one is refused, the others may have been added.
    pub async fn create_acls(&self, acls: &[Acl], deadline: impl Into<Instant>) -> Result<(), Error> {
        let creation = |acl: &Acl| {
            AclCreation::default()
                .with_resource_type(acl.resource_type as i8)
                .with_resource_name(text(&acl.name))
                .with_resource_pattern_type(acl.pattern as i8)
                .with_principal(text(&acl.principal))
                .with_host(text(&acl.host))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        };
        let build = |_| CreateAclsRequest::default().with_creations(acls.iter().map(creation).collect());
        self.ask_any::<CreateAclsRequest, _, _>(deadline.into(), build, |address, response| {
            acls.iter().enumerate().try_for_each(|(at, acl)| {
                let shown = acl.to_string();
                let asked = Asked(address, format_args!("add the ACL {shown:?}"));
                let result = asked.answer(response.results.get(at))?;
                asked.check(result.error_code, result.error_message.as_deref())
            })
        })
        .await
    }

    /// Deletes just these. One that does not exist is no error.
    pub async fn delete_acls(&self, acls: &[Acl], deadline: impl Into<Instant>) -> Result<(), Error> {
        let filter = |acl: &Acl| {
            DeleteAclsFilter::default()
                .with_resource_type_filter(acl.resource_type as i8)
                .with_resource_name_filter(Some(text(&acl.name)))
                .with_pattern_type_filter(acl.pattern as i8)
                .with_principal_filter(Some(text(&acl.principal)))
                .with_host_filter(Some(text(&acl.host)))
                .with_operation(acl.operation as i8)
                .with_permission_type(acl.permission as i8)
        };
        let build = |_| DeleteAclsRequest::default().with_filters(acls.iter().map(filter).collect());
        self.ask_any::<DeleteAclsRequest, _, _>(deadline.into(), build, |address, response| {
            acls.iter().enumerate().try_for_each(|(at, acl)| {
                let shown = acl.to_string();
                let asked = Asked(address, format_args!("remove the ACL {shown:?}"));
                let result = asked.answer(response.filter_results.get(at))?;
                asked.check(result.error_code, result.error_message.as_deref())?;
                result.matching_acls.iter().try_for_each(|it| asked.check(it.error_code, it.error_message.as_deref()))
            })
        })
        .await
    }

    pub async fn quotas(&self, deadline: impl Into<Instant>) -> Result<BTreeMap<Entity, QuotaRates>, Error> {
        let build = |_| DescribeClientQuotasRequest::default();
        self.ask_any::<DescribeClientQuotasRequest, _, _>(deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("list the quotas"));
            asked.check(response.error_code, response.error_message.as_deref())?;
            let entries = response.entries.iter().flatten().filter_map(|entry| {
                let entity = Entity::of(entry.entity.iter().map(|it| (&*it.entity_type, it.entity_name.as_deref())));
                Some((entity.ok()?, entry.values.iter().map(|it| (it.key.to_string(), it.value)).collect()))
            });
            Ok(entries.collect())
        })
        .await
    }

    /// `None` removes a quota.
    pub async fn alter_quotas(
        &self,
        entity: &Entity,
        rates: &[(QuotaKind, Option<Rate>)],
        deadline: impl Into<Instant>,
    ) -> Result<(), Error> {
        let parts = entity.parts().map(|(kind, whom)| {
            EntityData::default().with_entity_type(text(kind)).with_entity_name(whom.name().map(text))
        });
        let changes = rates.iter().map(|(kind, rate)| {
            OpData::default()
                .with_key(text(kind.key()))
                .with_value(rate.map_or(0.0, Rate::get))
                .with_remove(rate.is_none())
        });
        let entry = EntryData::default().with_entity(parts.collect()).with_ops(changes.collect());
        let request = AlterClientQuotasRequest::default().with_entries(vec![entry]);
        let build = |_| &request;
        self.ask_any::<AlterClientQuotasRequest, _, _>(deadline.into(), build, |address, response| {
            let asked = Asked(address, format_args!("change the quotas of {entity}"));
            let result = asked.answer(response.entries.first())?;
            asked.check(result.error_code, result.error_message.as_deref())
        })
        .await
    }
}
