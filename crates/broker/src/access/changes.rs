//! What the audit log says of the requests that administer the cluster. It has names and keys, and no secret.

use std::fmt::Display;

use highwater_common::events::Outcome;
use highwater_common::quota::{QuotaKind, Rate};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;

use crate::api::describe_configs::{GROUP, TOPIC};
use crate::api::{Call, acls, client_quotas};
use crate::transactions::is_by_hand;

const MAX_LISTED: usize = 100;

pub trait Change: Request {
    /// `None` or empty if it is to change nothing.
    fn summary(&self) -> Option<String>;

    fn codes(response: &Self::Response) -> Vec<i16>;

    /// Runs `handler`, and writes down what came of it.
    async fn audited<F>(self, call: &Call<'_>, handler: impl FnOnce(Self) -> F) -> Self::Response
    where
        F: Future<Output = Self::Response>,
    {
        let mut unwritten = Unwritten(call, self.summary().filter(|it| !it.is_empty()));
        let response = handler(self).await;
        let codes = Self::codes(&response);
        let errors = Vec::from_iter(codes.iter().copied().filter_map(ResponseError::try_from_code));
        match (unwritten.1.take(), errors.first()) {
            (None, _) => {}
            // An id that names no topic takes no permission, and nothing that takes none may fill the log.
            (Some(_), Some(_)) if codes.iter().all(|it| *it == ResponseError::UnknownTopicId.code()) => {}
            (Some(summary), None) => call.audit(Outcome::Done, summary),
            (Some(summary), Some(first)) => {
                call.audit(Outcome::Failed, format!("{summary}; {} of it failed, first with {first}", errors.len()));
            }
        }
        response
    }
}

/// A change whose connection is closed meanwhile may still be made, so it is written down all the same.
struct Unwritten<'a>(&'a Call<'a>, Option<String>);

impl Drop for Unwritten<'_> {
    fn drop(&mut self) {
        if let Some(summary) = self.1.take() {
            self.0.audit(Outcome::Failed, format!("{summary}; the connection was closed, and the outcome is unknown"));
        }
    }
}

fn list(items: impl Iterator<Item: Display>) -> String {
    let mut items = items.fuse();
    let listed = Vec::from_iter(items.by_ref().take(MAX_LISTED).map(|item| item.to_string())).join(", ");
    match items.count() {
        0 => listed,
        more => format!("{listed} and {more} more"),
    }
}

/// The values are left out: someone may try to set a password.
macro_rules! settings {
    ($request:ident) => {
        (!$request.validate_only).then(|| {
            list($request.resources.iter().map(|it| {
                let (keys, name) = (list(it.configs.iter().map(|config| &config.name)), it.resource_name.as_str());
                match (it.resource_type, name) {
                    (TOPIC, _) => format!("{keys} of topic {name}"),
                    (GROUP, _) => format!("{keys} of group {name}"),
                    (_, "") => format!("{keys} of all brokers"),
                    _ => format!("{keys} of broker {name}"),
                }
            }))
        })
    };
}

/// A row is `Request: |request| summary, |response| its error codes;`.
macro_rules! changes {
    ($($type:ident: |$request:ident| $summary:expr, |$response:ident| $codes:expr;)*) => {$(
        impl Change for $type {
            fn summary(&self) -> Option<String> {
                let $request = self;
                $summary
            }

            fn codes($response: &Self::Response) -> Vec<i16> {
                Vec::from_iter($codes)
            }
        }
    )*};
}

changes! {
    CreateTopicsRequest: |asked| (!asked.validate_only).then(|| list(asked.topics.iter().map(|it| &*it.name))),
        |answer| answer.topics.iter().map(|it| it.error_code);
    DeleteTopicsRequest: |asked| {
        let either = asked.topics.iter().map(|it| it.name.as_ref().map_or(it.topic_id.to_string(), |name| name.to_string()));
        Some(list(asked.topic_names.iter().map(|name| name.to_string()).chain(either)))
    }, |answer| answer.responses.iter().map(|it| it.error_code);
    CreatePartitionsRequest: |asked| {
        (!asked.validate_only).then(|| list(asked.topics.iter().map(|it| format!("{} to {}", *it.name, it.count))))
    }, |answer| answer.results.iter().map(|it| it.error_code);
    DeleteRecordsRequest: |asked| Some(list(asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| format!("{}-{} below {}", *topic.name, it.partition_index, it.offset))
    }))), |answer| answer.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code);
    AlterConfigsRequest: |asked| settings!(asked), |answer| answer.responses.iter().map(|it| it.error_code);
    IncrementalAlterConfigsRequest: |asked| settings!(asked), |answer| answer.responses.iter().map(|it| it.error_code);
    ElectLeadersRequest: |asked| {
        let topics = asked.topic_partitions.as_ref().map(|topics| list(topics.iter().map(|it| &*it.topic)));
        let kind = if asked.election_type == 0 { "preferred" } else { "unclean" };
        Some(format!("{kind}, for {}", topics.as_deref().unwrap_or("all topics")))
    }, |answer| {
        let partitions = answer.replica_election_results.iter().flat_map(|it| &it.partition_result);
        partitions.map(|it| it.error_code).chain([answer.error_code]).filter(|it| *it != ResponseError::ElectionNotNeeded.code())
    };
    AlterPartitionReassignmentsRequest: |asked| Some(list(asked.topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|it| {
            let to = it.replicas.as_ref().map_or("back".into(), |ids| format!("to [{}]", list(ids.iter().map(|id| id.0))));
            format!("{}-{} {to}", *topic.name, it.partition_index)
        })
    }))), |answer| answer.responses.iter().flat_map(|it| &it.partitions).map(|it| it.error_code).chain([answer.error_code]);
    WriteTxnMarkersRequest: |asked| Some(list(asked.markers.iter().filter(|it| is_by_hand(it)).map(|it| {
        let (end, topics) = (if it.transaction_result { "commit" } else { "abort" }, it.topics.iter().map(|it| &*it.name));
        format!("{end} producer {} in {}", it.producer_id.0, list(topics))
    }))), |answer| answer.markers.iter().flat_map(|it| &it.topics).flat_map(|it| &it.partitions).map(|it| it.error_code);
    UnregisterBrokerRequest: |asked| Some(format!("broker {}", asked.broker_id.0)), |answer| [answer.error_code];
    DeleteGroupsRequest: |asked| Some(list(asked.groups_names.iter().map(|id| &id.0))),
        |answer| answer.results.iter().map(|it| it.error_code);
    OffsetDeleteRequest: |asked| Some(format!("of {} in {}", *asked.group_id, list(asked.topics.iter().map(|it| &*it.name)))),
        |answer| answer.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error_code).chain([answer.error_code]);
    CreateAclsRequest: |asked| Some(list(asked.creations.iter().filter_map(|it| acls::acl_of(it).ok()))),
        |answer| answer.results.iter().map(|it| it.error_code);
    DeleteAclsRequest: |asked| Some(list(asked.filters.iter().map(|it| {
        let [whom, what] = [&it.principal_filter, &it.resource_name_filter].map(|it| it.as_deref().unwrap_or("any"));
        format!("of {whom} on {what}")
    }))), |answer| answer.filter_results.iter().map(|it| it.error_code);
    AlterUserScramCredentialsRequest: |asked| {
        let removed = asked.deletions.iter().map(|it| format!("remove a password of {}", it.name));
        Some(list(removed.chain(asked.upsertions.iter().map(|it| format!("set a password of {}", it.name)))))
    }, |answer| answer.results.iter().map(|it| it.error_code);
    AlterClientQuotasRequest: |asked| (!asked.validate_only).then(|| {
        list(asked.entries.iter().filter_map(|it| client_quotas::change_of(it).ok()).map(|change| {
            let rate = |(kind, rate): &(QuotaKind, Option<Rate>)| {
                format!("{}={}", kind.key(), rate.map_or("none".into(), |rate| rate.get().to_string()))
            };
            format!("{} for {}", list(change.rates.iter().map(rate)), change.entity)
        }))
    }), |answer| answer.entries.iter().map(|it| it.error_code);
}
