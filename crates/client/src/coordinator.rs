//! Routes a request to the coordinator of a group or a transactional id. Membership and offsets are left to the caller.

use std::borrow::Borrow;

use highwater_common::Address;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use tokio::time::Instant;

use crate::backoff::Backoff;
use crate::error::Asked;
use crate::metadata::advertised;
use crate::{Cluster, Error, text};

/// A request about one group, whose answer can say that the coordinator is elsewhere or not ready.
pub trait GroupRequest: Request {
    /// Whether it is about a transactional id instead.
    const IS_TRANSACTIONAL: bool;

    /// The error codes that speak for the whole group.
    fn group_errors(response: &Self::Response) -> impl Iterator<Item = i16>;
}

macro_rules! group_requests {
    ($is_transactional:literal; $($($request:ty),+ => |$response:ident| $errors:expr;)*) => {$($(
        impl GroupRequest for $request {
            const IS_TRANSACTIONAL: bool = $is_transactional;

            fn group_errors($response: &Self::Response) -> impl Iterator<Item = i16> {
                $errors.into_iter()
            }
        }
    )+)*};
}

group_requests! {
    true;
    InitProducerIdRequest, EndTxnRequest => |response| [response.error_code];
    DescribeTransactionsRequest => |response| response.transaction_states.iter().map(|state| state.error_code);
}

group_requests! {
    false;
    TxnOffsetCommitRequest => |response| response.topics.iter().flat_map(|t| &t.partitions).map(|p| p.error_code);
    JoinGroupRequest, SyncGroupRequest, HeartbeatRequest, LeaveGroupRequest => |response| [response.error_code];
    ConsumerGroupHeartbeatRequest, OffsetDeleteRequest => |response| [response.error_code];
    DescribeGroupsRequest, ConsumerGroupDescribeRequest => |response| response.groups.iter().map(|g| g.error_code);
    DeleteGroupsRequest => |response| response.results.iter().map(|group| group.error_code);
    OffsetFetchRequest => |response| response.groups.iter().map(|group| group.error_code).chain([response.error_code]);
    OffsetCommitRequest => |response| response.topics.iter().flat_map(|topic| &topic.partitions).map(|p| p.error_code);
}

const NOT_HERE_OR_NOT_YET: [ResponseError; 4] = [
    ResponseError::ConcurrentTransactions,
    ResponseError::NotCoordinator,
    ResponseError::CoordinatorNotAvailable,
    ResponseError::CoordinatorLoadInProgress,
];

fn noun<R: GroupRequest>() -> &'static str {
    if R::IS_TRANSACTIONAL { "transactional id" } else { "group" }
}

impl Cluster {
    /// Calls the group's coordinator, and retries while it moves or loads. Other error codes are the caller's.
    pub async fn call_coordinator<R: GroupRequest>(
        &self,
        group: &str,
        request: &R,
        deadline: impl Into<Instant>,
    ) -> Result<R::Response, Error> {
        Ok(self.ask_coordinator::<R, _>(group, deadline.into(), |_| request).await?.1)
    }

    /// Also says who answered. `build` is told the version.
    pub(crate) async fn ask_coordinator<R: GroupRequest, B: Borrow<R>>(
        &self,
        group: &str,
        deadline: Instant,
        build: impl Fn(i16) -> B,
    ) -> Result<(Address, R::Response), Error> {
        let mut backoff = Backoff::until(deadline);
        loop {
            let address = self.coordinator::<R>(group, deadline).await?;
            let answer = self.call_at::<R, _>(&address, deadline, &build).await.and_then(|response| {
                let misplaced = |code: &i16| NOT_HERE_OR_NOT_YET.iter().any(|error| error.code() == *code);
                let code = R::group_errors(&response).find(misplaced).unwrap_or(0);
                Asked(&address, format_args!("serve {} {group:?}", noun::<R>())).check(code, None).map(|()| response)
            });
            match answer {
                Err(error) => backoff.after(error).await?,
                Ok(response) => return Ok((address, response)),
            }
        }
    }

    async fn coordinator<R: GroupRequest>(&self, group: &str, deadline: Instant) -> Result<Address, Error> {
        let request = || FindCoordinatorRequest::default().with_key_type(R::IS_TRANSACTIONAL.into());
        let build = |version| match version {
            4.. => request().with_coordinator_keys(vec![text(group)]),
            _ => request().with_key(text(group)),
        };
        self.ask_any::<FindCoordinatorRequest, _, _>(deadline, build, |address, found| {
            let (code, message, host, port) = match found.coordinators.first() {
                Some(found) => (found.error_code, &found.error_message, &found.host, found.port),
                None => (found.error_code, &found.error_message, &found.host, found.port),
            };
            Asked(address, format_args!("find the coordinator of {} {group:?}", noun::<R>()))
                .check(code, message.as_deref())?;
            Ok(advertised(host, port))
        })
        .await
    }
}
