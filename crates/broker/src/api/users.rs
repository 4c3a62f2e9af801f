//! DescribeUserScramCredentials and AlterUserScramCredentials.

use std::collections::{BTreeMap, BTreeSet};

use highwater_common::control::AlterUsers;
use highwater_common::users::{Credentials, ScramHash};
use highwater_net::sasl::credential_of_salted;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};
use uuid::Uuid;

use super::Call;
use super::translate::{Failure, control_deadline, outcome, repeated, text};

/// As many as a cluster is likely to need at once, and few enough to hash on a network thread.
const MAX_CHANGES: usize = 10_000;

fn named_twice() -> Failure {
    Failure(ResponseError::DuplicateResource, "the request names it twice".into())
}

pub fn describe(call: &Call<'_>, request: DescribeUserScramCredentialsRequest) -> DescribeUserScramCredentialsResponse {
    let (image, asked) = (call.node.image.read(), request.users.unwrap_or_default());
    let (users, names) = (&image.access().users, asked.iter().map(|user| user.name.as_str()));
    let twice = repeated(names.clone());
    let names = if asked.is_empty() { BTreeSet::from_iter(users.keys().map(String::as_str)) } else { names.collect() };
    let infos = |credentials: &Credentials| {
        let info =
            |hash, iterations| CredentialInfo::default().with_mechanism(hash as i8).with_iterations(iterations as i32);
        credentials.iter().map(|(hash, credential)| info(*hash, credential.iterations)).collect()
    };
    let results = names.into_iter().map(|name| {
        let mut result = DescribeUserScramCredentialsResult::default().with_user(text(name));
        (result.error_code, result.error_message) = outcome(match users.get(name) {
            _ if twice.contains(name) => Err(named_twice()),
            None => Err(Failure(ResponseError::ResourceNotFound, "there is no such user".into())),
            Some(credentials) => {
                result.credential_infos = infos(credentials);
                Ok(())
            }
        });
        result
    });
    DescribeUserScramCredentialsResponse::default().with_error_message(None).with_results(results.collect())
}

/// Unlike Kafka's, one request may change both of a user's mechanisms.
pub async fn alter(call: &Call<'_>, request: AlterUserScramCredentialsRequest) -> AlterUserScramCredentialsResponse {
    let deletions = request.deletions.iter().map(|it| (it.name.as_str(), it.mechanism, None));
    let asked =
        Vec::from_iter(deletions.chain(request.upsertions.iter().map(|it| (it.name.as_str(), it.mechanism, Some(it)))));
    let twice = repeated(asked.iter().map(|(name, mechanism, _)| (*name, *mechanism)));
    let changes = asked.iter().map(|&(name, mechanism, upsertion)| {
        let unknown = || Failure(ResponseError::UnsupportedSaslMechanism, format!("{mechanism} is no SCRAM mechanism"));
        let hash = ScramHash::numbered(mechanism).ok_or_else(unknown)?;
        if twice.contains(&(name, mechanism)) {
            return Err(named_twice());
        }
        if asked.len() > MAX_CHANGES {
            return Err(Failure(
                ResponseError::PolicyViolation,
                format!("a request may make at most {MAX_CHANGES} changes"),
            ));
        }
        if upsertion.is_some_and(|it| it.salted_password.is_empty()) {
            return Err(Failure(ResponseError::UnacceptableCredential, "the salted password is empty".into()));
        }
        let credential =
            upsertion.map(|it| credential_of_salted(hash, &it.salted_password, &it.salt, it.iterations.max(0) as u32));
        Ok((name.to_owned(), hash, credential))
    });
    let ask = |changes| AlterUsers { request: Uuid::new_v4(), changes };
    let mut by_user = BTreeMap::new();
    for ((name, ..), result) in asked.iter().zip(call.decide_each(changes.collect(), ask, control_deadline(0)).await) {
        let so_far = by_user.remove(name).unwrap_or(Ok(()));
        by_user.insert(name, so_far.and(result));
    }
    let results = by_user.into_iter().map(|(name, result)| {
        let (code, why) = outcome(result);
        AlterUserScramCredentialsResult::default().with_user(text(name)).with_error_code(code).with_error_message(why)
    });
    AlterUserScramCredentialsResponse::default().with_results(results.collect())
}
