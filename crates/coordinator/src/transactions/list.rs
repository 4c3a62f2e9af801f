//! Which transactional ids a ListTransactions request asks for.

use std::collections::BTreeSet;

use highwater_common::{ProducerId, Timestamp};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::ListTransactionsRequest;
use kafka_protocol::protocol::StrBytes;
use regex::{Regex, RegexBuilder};

use super::state::{Phase, Transaction};
use crate::limits::MAX_PATTERN_BYTES;

/// An empty set lets everything pass.
#[derive(Debug, Default)]
pub struct Filter {
    states: BTreeSet<StrBytes>,
    producers: BTreeSet<ProducerId>,
    longer_than_ms: Option<i64>,
    pattern: Option<Regex>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub id: StrBytes,
    pub producer: ProducerId,
    pub phase: Phase,
}

impl Filter {
    pub fn new(request: &ListTransactionsRequest) -> Result<Self, ResponseError> {
        let compile = |pattern: &str| RegexBuilder::new(pattern).size_limit(MAX_PATTERN_BYTES).build();
        // By itself first, so that it cannot close the group that anchors it.
        let whole = |pattern: &StrBytes| compile(pattern).and_then(|_| compile(&format!("^(?:{pattern})$")));
        let pattern = request.transactional_id_pattern.as_ref().filter(|pattern| !pattern.is_empty());
        Ok(Self {
            states: request.state_filters.iter().cloned().collect(),
            producers: request.producer_id_filters.iter().map(|id| ProducerId(id.0)).collect(),
            longer_than_ms: Some(request.duration_filter).filter(|ms| *ms >= 0),
            pattern: pattern.map(whole).transpose().map_err(|_| ResponseError::InvalidRegularExpression)?,
        })
    }

    pub fn unknown_states(&self) -> impl Iterator<Item = &StrBytes> {
        self.states.iter().filter(|state| !Phase::NAMES.contains(&state.as_str()))
    }

    pub(super) fn passes(&self, id: &str, transaction: &Transaction, now: Timestamp) -> bool {
        // As in Kafka, one that has never started counts as older than any.
        let age_ms = now.0 - transaction.started.map_or(-1, |started| started.0);
        (self.states.is_empty() || self.states.contains(transaction.phase.name().as_bytes()))
            && (self.producers.is_empty() || self.producers.contains(&transaction.producer.id))
            && self.longer_than_ms.is_none_or(|least| age_ms > least)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(id))
    }
}
