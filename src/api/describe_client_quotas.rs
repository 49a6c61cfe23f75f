//! DescribeClientQuotas: the quotas that are set for the entities that match a filter.

use std::ops::RangeInclusive;

use kafka_protocol::messages::describe_client_quotas_request::ComponentData;
use kafka_protocol::messages::describe_client_quotas_response::{EntityData, EntryData, ValueData};
use kafka_protocol::messages::{DescribeClientQuotasRequest, DescribeClientQuotasResponse};

use super::outcomes::invalid;
use super::{Gate, Handler};
use crate::model::{ErrorCode, Refusal};
use crate::security::acl::{Operation, Resource};
use crate::security::quota::{Direction, Entity, Name, Rates};

pub(super) const USER: &str = "user";
pub(super) const CLIENT_ID: &str = "client-id";
pub(super) const ADDRESS: &str = "ip";

const MATCH_EXACT: i8 = 0;
const MATCH_DEFAULT: i8 = 1;
const MATCH_ANY: i8 = 2;

/// A part that an entity must have, and the name that it must have there, if any.
type Demand<'a> = (&'a str, Option<Name>);

impl Handler for DescribeClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> DescribeClientQuotasResponse {
        match describe(&self, gate) {
            Ok(entries) => DescribeClientQuotasResponse::default().with_entries(Some(entries)),
            Err(refusal) => DescribeClientQuotasResponse::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into()))
                .with_entries(None),
        }
    }
}

fn describe(request: &DescribeClientQuotasRequest, gate: Gate) -> Result<Vec<EntryData>, Refusal> {
    let view = gate
        .require(Operation::DescribeConfigs, Resource::CLUSTER)?
        .shard
        .view();
    let demands = demands(&request.components)?;
    let is_wanted = |(entity, _): &(&Entity, &Rates)| {
        let is_met = |(kind, wanted): &Demand| {
            parts(entity).any(|it| it.0 == *kind && wanted.as_ref().is_none_or(|name| name == it.1))
        };
        demands.iter().all(is_met) && !(request.strict && parts(entity).count() > demands.len())
    };
    Ok(view
        .image
        .quotas()
        .iter()
        .filter(is_wanted)
        .map(entry)
        .collect())
}

fn demands(components: &[ComponentData]) -> Result<Vec<Demand<'_>>, Refusal> {
    let mut demands = Vec::<Demand>::new();
    for component in components {
        let kind = component.entity_type.as_str();
        if kind.is_empty() || demands.iter().any(|(earlier, _)| *earlier == kind) {
            return Err(invalid(
                "Each component of a filter needs an entity type of its own",
            ));
        }
        if ![USER, CLIENT_ID, ADDRESS].contains(&kind) {
            let message = format!("Unsupported entity type {kind}");
            return Err(Refusal::new(ErrorCode::UnsupportedVersion, message));
        }
        let name = match (component.match_type, component._match.as_deref()) {
            (MATCH_EXACT, Some(name)) => Some(Name::Exact(name.into())),
            (MATCH_DEFAULT, None) => Some(Name::Default),
            (MATCH_ANY, None) => None,
            _ => {
                return Err(invalid(
                    "Match type 0 needs a name, and 1 and 2 must have none",
                ));
            }
        };
        demands.push((kind, name));
    }
    if demands.len() > 1 && demands.iter().any(|(kind, _)| *kind == ADDRESS) {
        return Err(invalid(
            "A filter for an IP address cannot have other components",
        ));
    }
    Ok(demands)
}

fn parts(entity: &Entity) -> impl Iterator<Item = (&'static str, &Name)> {
    let parts = [(USER, &entity.user), (CLIENT_ID, &entity.client_id)].into_iter();
    parts.filter_map(|(kind, name)| Some((kind, name.as_ref()?)))
}

fn entry((entity, rates): (&Entity, &Rates)) -> EntryData {
    let parts = parts(entity).map(|(kind, name)| {
        EntityData::default()
            .with_entity_type(kind.into())
            .with_entity_name(match name {
                Name::Default => None,
                Name::Exact(name) => Some(name.to_string().into()),
            })
    });
    let values = Direction::BOTH.into_iter().filter_map(|direction| {
        let value = ValueData::default().with_key(direction.key().into());
        Some(value.with_value(rates[direction as usize]? as f64))
    });
    EntryData::default()
        .with_entity(parts.collect())
        .with_values(values.collect())
}
