//! The group APIs. They only carry a request to its group's shard and the answer back, so they share this file.

use std::collections::HashSet;

use highwater_common::authorize::Resource;
use highwater_coordinator::{Caller, Request, Response, Viewer, merge_offset_fetch, split_offset_fetch};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;

use super::Call;
use crate::groups::{Groups, Message};
use crate::partition::Guard;
use crate::shards::Door;

/// Starts the request on its way, and gives what completes with its response.
pub(super) async fn submit(
    call: &Call<'_>,
    door: Result<Door<Groups>, ResponseError>,
    request: Request,
    guard: Option<Guard>,
) -> impl Future<Output = Response> + use<> {
    let version = call.head.version;
    let failure = request.failure(version);
    let caller = Caller {
        client_id: call.head.client_id.clone().unwrap_or_default(),
        host: call.caller.peer.ip(),
        version,
        viewer: viewer(call, &request),
    };
    let awaited = match door {
        Ok(door) => Ok(door.ask(|answer| Message::Request(caller, Box::new(request), guard, answer)).await),
        Err(error) => Err(error),
    };
    async move { async { awaited?.answer().await }.await.unwrap_or_else(|error| failure.response(error)) }
}

fn viewer(call: &Call<'_>, request: &Request) -> Option<Viewer> {
    let (policy, principal) = (&call.node.node_config.security.policy, &call.caller.principal);
    let Request::ConsumerGroupHeartbeat(heartbeat) = request else { return None };
    let subscribes = heartbeat.subscribed_topic_names.is_some() || heartbeat.subscribed_topic_regex.is_some();
    (subscribes && !policy.exempts(principal)).then(|| {
        Viewer::new(&call.node.image.read(), principal.clone(), call.caller.peer.ip(), policy.allows_without_acls)
    })
}

pub(super) fn door(call: &Call<'_>, request: &Request) -> Result<Door<Groups>, ResponseError> {
    request.check_group_id()?;
    call.node.groups.of(call.node, request.group_id().expect("only a listing has no group"))
}

/// Asks about each group once, all at the same time.
async fn ask_each(call: &Call<'_>, requests: impl IntoIterator<Item = Request>) -> Vec<Response> {
    let (mut seen, mut awaited) = (HashSet::new(), Vec::new());
    for request in requests {
        if seen.insert(request.group_id().cloned()) {
            awaited.push(submit(call, door(call, &request), request, None).await);
        }
    }
    let mut responses = Vec::with_capacity(awaited.len());
    for response in awaited {
        responses.push(response.await);
    }
    responses
}

macro_rules! unwrap {
    ($variant:ident) => {
        |response| match response {
            Response::$variant(response) => response,
            _ => unreachable!("a response has its request's variant"),
        }
    };
}

macro_rules! for_one_group {
    ($($name:ident($request:ty) -> $response:ty as $variant:ident;)*) => {$(
        pub async fn $name(call: &Call<'_>, request: $request) -> $response {
            let request = Request::$variant(request);
            unwrap!($variant)(submit(call, door(call, &request), request, None).await.await)
        }
    )*};
}

for_one_group! {
    join(JoinGroupRequest) -> JoinGroupResponse as JoinGroup;
    sync(SyncGroupRequest) -> SyncGroupResponse as SyncGroup;
    heartbeat(HeartbeatRequest) -> HeartbeatResponse as Heartbeat;
    leave(LeaveGroupRequest) -> LeaveGroupResponse as LeaveGroup;
    consumer_heartbeat(ConsumerGroupHeartbeatRequest) -> ConsumerGroupHeartbeatResponse as ConsumerGroupHeartbeat;
    commit_offsets(OffsetCommitRequest) -> OffsetCommitResponse as OffsetCommit;
    delete_offsets(OffsetDeleteRequest) -> OffsetDeleteResponse as OffsetDelete;
}

pub async fn fetch_offsets(call: &Call<'_>, request: OffsetFetchRequest) -> OffsetFetchResponse {
    let version = call.head.version;
    let kind = if request.require_stable { Request::StableOffsetFetch } else { Request::OffsetFetch };
    let responses = ask_each(call, split_offset_fetch(request, version).into_iter().map(kind)).await;
    merge_offset_fetch(responses.into_iter().map(unwrap!(OffsetFetch)).collect(), version)
}

pub async fn describe(call: &Call<'_>, request: DescribeGroupsRequest) -> DescribeGroupsResponse {
    let responses = ask_each(call, request.groups.into_iter().map(Request::DescribeGroups)).await;
    let groups = responses.into_iter().map(unwrap!(DescribeGroups)).map(|group| {
        let asked = request.include_authorized_operations && group.error_code == 0;
        let operations = call.operations(asked, Resource::Group(&group.group_id));
        group.with_authorized_operations(operations)
    });
    DescribeGroupsResponse::default().with_groups(groups.collect())
}

pub async fn consumer_describe(
    call: &Call<'_>,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let responses = ask_each(call, request.group_ids.into_iter().map(Request::ConsumerGroupDescribe)).await;
    let groups = responses.into_iter().map(unwrap!(ConsumerGroupDescribe)).map(|group| {
        let asked = request.include_authorized_operations && group.error_code == 0;
        let operations = call.operations(asked, Resource::Group(&group.group_id));
        group.with_authorized_operations(operations)
    });
    ConsumerGroupDescribeResponse::default().with_groups(groups.collect())
}

pub async fn delete(call: &Call<'_>, request: DeleteGroupsRequest) -> DeleteGroupsResponse {
    let responses = ask_each(call, request.groups_names.into_iter().map(Request::DeleteGroups)).await;
    DeleteGroupsResponse::default().with_results(responses.into_iter().map(unwrap!(DeleteGroups)).collect())
}

/// The groups that this broker coordinates. Clients ask every broker.
pub async fn list(call: &Call<'_>, request: ListGroupsRequest) -> ListGroupsResponse {
    let mut awaited = Vec::new();
    for door in call.node.groups.all() {
        awaited.push(submit(call, Ok(door), Request::ListGroups(request.clone()), None).await);
    }
    let mut all = ListGroupsResponse::default();
    for listed in awaited {
        let listed = unwrap!(ListGroups)(listed.await);
        match ResponseError::try_from_code(listed.error_code) {
            // A shard that has just moved is listed by its new broker.
            None | Some(ResponseError::NotCoordinator) => all.groups.extend(listed.groups),
            Some(_) => return listed,
        }
    }
    all
}
