//! Why there is no answer, sorted by what the asker can do about it.

use highwater_client as client;
use highwater_common::control::{Reason, Refusal};
use highwater_net::CallError;
use hyper::StatusCode;
use kafka_protocol::ResponseError;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AdminError {
    /// The request can never succeed as it is.
    #[error("{0}")]
    Invalid(String),
    /// The caller has not logged in, or lacks a permission.
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    NotFound(String),
    /// The cluster's present state rules it out.
    #[error("{0}")]
    Conflict(String),
    /// A node answered that it cannot tell, or that it is not healthy. Nothing was changed.
    #[error("{0}")]
    Unavailable(String),
    /// No node answered.
    #[error("{0}")]
    Unreachable(String),
    /// A change was asked for, and may or may not have been made.
    #[error("{0}")]
    Uncertain(String),
}

impl AdminError {
    pub(crate) fn status(&self) -> StatusCode {
        match self {
            Self::Invalid(_) => StatusCode::BAD_REQUEST,
            Self::Denied(_) => StatusCode::FORBIDDEN,
            Self::NotFound(_) => StatusCode::NOT_FOUND,
            Self::Conflict(_) => StatusCode::CONFLICT,
            Self::Unavailable(_) | Self::Unreachable(_) => StatusCode::SERVICE_UNAVAILABLE,
            Self::Uncertain(_) => StatusCode::GATEWAY_TIMEOUT,
        }
    }

    pub(crate) fn of(status: StatusCode, why: String) -> Self {
        match status {
            StatusCode::UNAUTHORIZED | StatusCode::FORBIDDEN => Self::Denied(why),
            StatusCode::NOT_FOUND => Self::NotFound(why),
            StatusCode::CONFLICT | StatusCode::TOO_MANY_REQUESTS => Self::Conflict(why),
            StatusCode::GATEWAY_TIMEOUT => Self::Uncertain(why),
            _ if status.is_client_error() => Self::Invalid(why),
            _ => Self::Unavailable(why),
        }
    }

    /// For the failure of a change: unless it was refused, it may have been made.
    pub(crate) fn of_change(error: client::Error) -> Self {
        let is_open = matches!(error.code(), None | Some(ResponseError::RequestTimedOut))
            && !matches!(error, client::Error::NoLeader { .. } | client::Error::Login { .. });
        match Self::from(error) {
            Self::Unavailable(why) | Self::Unreachable(why) if is_open => Self::uncertain(why),
            refused => refused,
        }
    }

    fn uncertain(why: String) -> Self {
        Self::Uncertain(format!("the change may or may not have been made: {why}"))
    }
}

impl From<client::Error> for AdminError {
    fn from(error: client::Error) -> Self {
        use ResponseError as E;
        let kind = match error.code() {
            _ if error.is_unknown_topic() => return Self::NotFound(error.to_string()),
            Some(E::GroupIdNotFound | E::BrokerIdNotRegistered) => Self::NotFound,
            Some(E::TopicAlreadyExists | E::NonEmptyGroup | E::ReassignmentInProgress | E::PolicyViolation) => {
                Self::Conflict
            }
            Some(E::TopicDeletionDisabled | E::NoReassignmentInProgress) => Self::Conflict,
            Some(E::InvalidRequest | E::InvalidConfig | E::InvalidTopicException | E::InvalidGroupId) => Self::Invalid,
            Some(E::InvalidPartitions | E::InvalidReplicationFactor | E::InvalidReplicaAssignment) => Self::Invalid,
            Some(E::InvalidRecord | E::InvalidTimestamp | E::MessageTooLarge | E::OffsetOutOfRange) => Self::Invalid,
            Some(E::ClusterAuthorizationFailed | E::TopicAuthorizationFailed | E::GroupAuthorizationFailed) => {
                return Self::Denied(error.to_string());
            }
            Some(_) => return Self::Unavailable(error.to_string()),
            None if matches!(error, client::Error::UnknownPartition { .. }) => Self::NotFound,
            None if matches!(error, client::Error::RecordTooLarge { .. } | client::Error::Unencodable { .. }) => {
                Self::Invalid
            }
            None => Self::Unreachable,
        };
        // Which broker passed a refusal on does not matter.
        match error {
            client::Error::Server { message: Some(message), .. } => kind(message),
            error => kind(error.to_string()),
        }
    }
}

impl From<Refusal> for AdminError {
    fn from(Refusal { reason, message }: Refusal) -> Self {
        use Reason as R;
        match reason {
            R::UnknownTopicOrPartition | R::UnknownTopicId | R::BrokerIdNotRegistered => Self::NotFound(message),
            R::InvalidRequest | R::InvalidTopic | R::InvalidPartitions | R::InvalidConfig => Self::Invalid(message),
            R::InvalidReplicationFactor | R::InvalidReplicaAssignment => Self::Invalid(message),
            R::ClusterAuthorizationFailed => Self::Denied(message),
            R::AwaitingBrokers => Self::Unavailable(message),
            _ => Self::Conflict(message),
        }
    }
}

impl From<CallError> for AdminError {
    fn from(error: CallError) -> Self {
        match error {
            CallError::Refused(refusal) => refusal.into(),
            CallError::Unavailable(why) => Self::Uncertain(why),
            CallError::Foreign(why) => Self::Unavailable(why),
        }
    }
}

/// [`Inspect`](crate::Inspect) says in plain text why it cannot tell.
impl From<String> for AdminError {
    fn from(why: String) -> Self {
        Self::Unavailable(why)
    }
}
