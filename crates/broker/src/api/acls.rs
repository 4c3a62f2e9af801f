//! DescribeAcls, CreateAcls and DeleteAcls. The controller decides changes; the reply waits until this broker has them.

use highwater_common::authorize::{Acl, AclFilter, Operation, Pattern, PatternFilter, Permission, ResourceType};
use highwater_common::control::{CreateAcls, DeleteAcls};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_acls_request::AclCreation;
use kafka_protocol::messages::create_acls_response::AclCreationResult;
use kafka_protocol::messages::delete_acls_response::{DeleteAclsFilterResult, DeleteAclsMatchingAcl};
use kafka_protocol::messages::describe_acls_response::{AclDescription, DescribeAclsResource};
use kafka_protocol::messages::{
    CreateAclsRequest, CreateAclsResponse, DeleteAclsRequest, DeleteAclsResponse, DescribeAclsRequest,
    DescribeAclsResponse,
};
use uuid::Uuid;

use super::Call;
use super::translate::{Failure, control_deadline, outcome, text};

const ANY: i8 = 1;
const MATCH: i8 = 2;

fn known<T>(what: &str, code: i8, numbered: fn(i8) -> Option<T>) -> Result<T, Failure> {
    numbered(code).ok_or_else(|| Failure::invalid(format!("{code} is no {what} that an ACL can have")))
}

fn any_or<T>(what: &str, code: i8, numbered: fn(i8) -> Option<T>) -> Result<Option<T>, Failure> {
    (code != ANY).then(|| known(what, code, numbered)).transpose()
}

/// Two requests have the same fields for it, in types of their own.
macro_rules! filter {
    ($it:expr) => {
        (|| {
            Ok::<_, Failure>(AclFilter {
                resource_type: any_or("resource type", $it.resource_type_filter, ResourceType::numbered)?,
                pattern: match $it.pattern_type_filter {
                    ANY => PatternFilter::Any,
                    MATCH => PatternFilter::Applying,
                    code => PatternFilter::Only(known("pattern type", code, Pattern::numbered)?),
                },
                name: $it.resource_name_filter.as_deref().map(Into::into),
                principal: $it.principal_filter.as_deref().map(Into::into),
                host: $it.host_filter.as_deref().map(Into::into),
                operation: any_or("operation", $it.operation, Operation::numbered)?,
                permission: any_or("permission", $it.permission_type, Permission::numbered)?,
            })
        })()
    };
}

/// ACLs that nothing enforces would give a false sense of safety.
fn check_enforced(call: &Call<'_>) -> Result<(), Failure> {
    let off =
        || Failure(ResponseError::SecurityDisabled, "authorizer.class.name is not set, so ACLs have no effect".into());
    call.node.node_config.security.policy.enforces.then_some(()).ok_or_else(off)
}

pub fn describe(call: &Call<'_>, request: DescribeAclsRequest) -> DescribeAclsResponse {
    let filter = match check_enforced(call).and(filter!(request)) {
        Ok(filter) => filter,
        Err(Failure(error, why)) => {
            return DescribeAclsResponse::default().with_error_code(error.code()).with_error_message(Some(text(why)));
        }
    };
    let image = call.node.image.read();
    let found = Vec::from_iter(image.access().acls.iter().filter(|acl| filter.matches(acl)));
    let resources =
        found.chunk_by(|a, b| (a.resource_type, a.pattern, &a.name) == (b.resource_type, b.pattern, &b.name));
    let grant = |acl: &&Acl| {
        let grant = AclDescription::default().with_principal(text(&acl.principal)).with_host(text(&acl.host));
        grant.with_operation(acl.operation as i8).with_permission_type(acl.permission as i8)
    };
    let resources = resources.map(|acls| {
        DescribeAclsResource::default()
            .with_resource_type(acls[0].resource_type as i8)
            .with_resource_name(text(&acls[0].name))
            .with_pattern_type(acls[0].pattern as i8)
            .with_acls(acls.iter().map(grant).collect())
    });
    DescribeAclsResponse::default().with_resources(resources.collect())
}

pub fn acl_of(creation: &AclCreation) -> Result<Acl, Failure> {
    Ok(Acl {
        resource_type: known("resource type", creation.resource_type, ResourceType::numbered)?,
        pattern: known("pattern type", creation.resource_pattern_type, Pattern::numbered)?,
        name: creation.resource_name.to_string(),
        principal: creation.principal.to_string(),
        host: creation.host.to_string(),
        operation: known("operation", creation.operation, Operation::numbered)?,
        permission: known("permission", creation.permission_type, Permission::numbered)?,
    })
}

pub async fn create(call: &Call<'_>, request: CreateAclsRequest) -> CreateAclsResponse {
    let acls = request.creations.iter().map(|it| check_enforced(call).and(acl_of(it))).collect();
    let results =
        call.decide_each(acls, |acls| CreateAcls { acls }, control_deadline(0)).await.into_iter().map(outcome);
    let results = results.map(|(code, why)| AclCreationResult::default().with_error_code(code).with_error_message(why));
    CreateAclsResponse::default().with_results(results.collect())
}

pub async fn delete(call: &Call<'_>, request: DeleteAclsRequest) -> DeleteAclsResponse {
    let filters = request.filters.iter().map(|it| check_enforced(call).and(filter!(it))).collect();
    let ask = |filters| DeleteAcls { request: Uuid::new_v4(), filters };
    let deleted = |acl: Acl| {
        DeleteAclsMatchingAcl::default()
            .with_error_message(None)
            .with_resource_type(acl.resource_type as i8)
            .with_resource_name(text(acl.name))
            .with_pattern_type(acl.pattern as i8)
            .with_principal(text(acl.principal))
            .with_host(text(acl.host))
            .with_operation(acl.operation as i8)
            .with_permission_type(acl.permission as i8)
    };
    let results = call.decide_each(filters, ask, control_deadline(0)).await.into_iter().map(|result| {
        let mut answer = DeleteAclsFilterResult::default();
        let result = result.map(|acls: Vec<Acl>| answer.matching_acls = acls.into_iter().map(deleted).collect());
        (answer.error_code, answer.error_message) = outcome(result);
        answer
    });
    DeleteAclsResponse::default().with_filter_results(results.collect())
}
