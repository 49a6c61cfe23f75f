//! AlterClientQuotas: sets and removes the byte rates of users and client ids.

use std::ops::RangeInclusive;

use kafka_protocol::messages::alter_client_quotas_request::{EntityData, EntryData};
use kafka_protocol::messages::{
    AlterClientQuotasRequest, AlterClientQuotasResponse, alter_client_quotas_response as response,
};

use super::describe_client_quotas::{ADDRESS, CLIENT_ID, USER};
use super::outcomes::{code_and_message, each_outcome, invalid};
use super::{Gate, Handler};
use crate::controller::{AlterQuotas, QuotaChange};
use crate::model::Refusal;
use crate::security::acl::{Operation, Resource};
use crate::security::quota::{Entity, Name};
use crate::state_machine::STRING_LENGTH_MAX;

impl Handler for AlterClientQuotasRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=1;

    async fn handle(self, gate: Gate<'_>) -> AlterClientQuotasResponse {
        let reply = async {
            let context = gate.require(Operation::AlterConfigs, Resource::CLUSTER)?;
            let request = AlterQuotas {
                changes: self.entries.iter().map(change).collect(),
                validate_only: self.validate_only,
            };
            context.shard.ask_controller(request).await
        };
        let outcomes = each_outcome(reply.await, self.entries.len());
        let entries = self
            .entries
            .into_iter()
            .zip(outcomes)
            .map(|(asked, outcome)| {
                let (code, message) = code_and_message(outcome);
                response::EntryData::default()
                    .with_entity(asked.entity.into_iter().map(echo).collect())
                    .with_error_code(code)
                    .with_error_message(message)
            });
        AlterClientQuotasResponse::default().with_entries(entries.collect())
    }
}

fn change(asked: &EntryData) -> Result<QuotaChange, Refusal> {
    let values = asked.ops.iter();
    let values = values.map(|it| (it.key.to_string(), (!it.remove).then_some(it.value)));
    Ok(QuotaChange {
        entity: entity(&asked.entity)?,
        values: values.collect(),
    })
}

fn entity(parts: &[EntityData]) -> Result<Entity, Refusal> {
    if parts.is_empty() {
        return Err(invalid("Invalid empty client quota entity"));
    }
    let mut entity = Entity::default();
    for part in parts {
        let kind = part.entity_type.as_str();
        let slot = match kind {
            USER => &mut entity.user,
            CLIENT_ID => &mut entity.client_id,
            ADDRESS => return Err(invalid("Quotas by IP address are not supported")),
            _ => {
                return Err(invalid(format!(
                    "Unhandled client quota entity type: {kind}"
                )));
            }
        };
        let name = match part.entity_name.as_deref() {
            None => Name::Default,
            Some(name) if (1..=STRING_LENGTH_MAX).contains(&name.len()) => Name::Exact(name.into()),
            Some(_) => {
                let message = format!("A {kind} must have from 1 to {STRING_LENGTH_MAX} bytes");
                return Err(invalid(message));
            }
        };
        if slot.replace(name).is_some() {
            return Err(invalid(format!("An entity may name its {kind} only once")));
        }
    }
    Ok(entity)
}

fn echo(part: EntityData) -> response::EntityData {
    response::EntityData::default()
        .with_entity_type(part.entity_type)
        .with_entity_name(part.entity_name)
}
