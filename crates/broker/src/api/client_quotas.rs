//! DescribeClientQuotas and AlterClientQuotas.

use std::collections::BTreeMap;

use highwater_common::control::{AlterQuotas, QuotaChange};
use highwater_common::quota::{Entity, QuotaKind, Rate, Whom};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_client_quotas_request::{EntryData, OpData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, DescribeClientQuotasRequest, DescribeClientQuotasResponse,
    alter_client_quotas_response as altered, describe_client_quotas_response as described,
};

use super::Call;
use super::translate::{Failure, control_deadline, outcome, text};

const EXACT: i8 = 0;
const DEFAULT: i8 = 1;
const ANY: i8 = 2;

/// For each type that an entity must have, whom it must be for, or `None` for anyone.
type Filter<'a> = BTreeMap<&'a str, Option<Whom>>;

fn filter(request: &DescribeClientQuotasRequest) -> Result<Filter<'_>, Failure> {
    let mut filter = Filter::new();
    for component in &request.components {
        let kind = component.entity_type.as_str();
        if !Entity::TYPES.contains(&kind) {
            let error = if kind.is_empty() { ResponseError::InvalidRequest } else { ResponseError::UnsupportedVersion };
            return Err(Failure(error, format!("a quota is for a user, a client-id or an ip, and not for a {kind:?}")));
        }
        let whom = match (component.match_type, component._match.as_deref()) {
            (EXACT, name @ Some(_)) => {
                Some(Entity::of([(kind, name)]).ok().and_then(|it| it.ip).unwrap_or(name.into()))
            }
            (DEFAULT, None) => Some(Whom::Default),
            (ANY, None) => None,
            _ => {
                return Err(Failure::invalid(
                    "a match is exact and has a name, or is for the default or any and has none",
                ));
            }
        };
        if filter.insert(kind, whom).is_some() {
            return Err(Failure::invalid(format!("the filter has two parts of the type {kind}")));
        }
    }
    if filter.len() > 1 && filter.contains_key("ip") {
        return Err(Failure::invalid("a quota for an ip cannot be for a user or a client-id too"));
    }
    Ok(filter)
}

pub fn describe(call: &Call<'_>, request: DescribeClientQuotasRequest) -> DescribeClientQuotasResponse {
    let (image, mut response) = (call.node.image.read(), DescribeClientQuotasResponse::default().with_entries(None));
    let found = filter(&request).map(|filter| {
        let matches = |entity: &Entity| {
            let fits =
                |(kind, whom): &(_, &Whom)| filter.get(kind).is_some_and(|it| it.as_ref().is_none_or(|it| it == *whom));
            entity.parts().filter(fits).count() == filter.len()
                && (!request.strict || entity.parts().count() == filter.len())
        };
        let entries =
            image.access().quotas.all().iter().filter(|(entity, _)| matches(entity)).map(|(entity, rates)| {
                let parts = entity.parts().map(|(kind, whom)| {
                    described::EntityData::default()
                        .with_entity_type(text(kind))
                        .with_entity_name(whom.name().map(text))
                });
                let values = rates.iter().map(|(kind, rate)| {
                    described::ValueData::default().with_key(text(kind.key())).with_value(rate.get())
                });
                described::EntryData::default().with_entity(parts.collect()).with_values(values.collect())
            });
        response.entries = Some(entries.collect());
    });
    (response.error_code, response.error_message) = outcome(found);
    response
}

pub fn change_of(entry: &EntryData) -> Result<QuotaChange, Failure> {
    let entity = Entity::of(entry.entity.iter().map(|it| (it.entity_type.as_str(), it.entity_name.as_deref())));
    let rate = |op: &OpData| {
        let kind = QuotaKind::ALL.into_iter().find(|kind| kind.key() == op.key.as_str()).ok_or_else(|| {
            format!(
                "Highwater has no quota {:?}; it has {}",
                op.key.as_str(),
                QuotaKind::ALL.map(QuotaKind::key).join(", ")
            )
        })?;
        if !op.remove && op.value > i64::MAX as f64 {
            return Err(format!("{} is at most {}", kind.key(), i64::MAX));
        }
        Ok((kind, (!op.remove).then(|| Rate::try_from(op.value)).transpose()?))
    };
    let rates = entry.ops.iter().map(rate).collect::<Result<_, String>>();
    Ok(QuotaChange { entity: entity.map_err(Failure::invalid)?, rates: rates.map_err(Failure::invalid)? })
}

pub fn result_for(entry: &EntryData, result: Result<(), Failure>) -> altered::EntryData {
    let parts = entry.entity.iter().map(|it| {
        altered::EntityData::default().with_entity_type(it.entity_type.clone()).with_entity_name(it.entity_name.clone())
    });
    let (code, why) = outcome(result);
    altered::EntryData::default().with_entity(parts.collect()).with_error_code(code).with_error_message(why)
}

pub async fn alter(call: &Call<'_>, request: AlterClientQuotasRequest) -> AlterClientQuotasResponse {
    let ask = |changes| AlterQuotas { changes, validate_only: request.validate_only };
    let results = call.decide_each(request.entries.iter().map(change_of).collect(), ask, control_deadline(0)).await;
    let entries = request.entries.iter().zip(results).map(|(entry, result)| result_for(entry, result));
    AlterClientQuotasResponse::default().with_entries(entries.collect())
}
