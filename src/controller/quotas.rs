//! Changing quotas. Each entity succeeds or fails by itself, and one that fails keeps its rates.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Draft, Request};
use crate::metadata::Record;
use crate::model::{ErrorCode, Refusal, excerpt};
use crate::security::quota::{Direction, Entity};

/// Keeps one request from holding up the controller for long.
const ENTITIES_MAX: usize = 10_000;

/// Kafka's quotas that are not enforced here, and so cannot be set.
const UNENFORCED: [&str; 2] = ["request_percentage", "controller_mutation_rate"];

#[derive(Clone, Serialize, Deserialize)]
pub struct AlterQuotas {
    /// Each is a change, or why the request's fields make none.
    pub changes: Vec<Result<QuotaChange, Refusal>>,
    pub validate_only: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct QuotaChange {
    pub entity: Entity,
    /// By key. `None` removes the quota.
    pub values: Vec<(String, Option<f64>)>,
}

impl Request for AlterQuotas {
    /// In the order asked.
    type Reply = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        if self.changes.len() > ENTITIES_MAX {
            let message = format!("A request may alter at most {ENTITIES_MAX} entities");
            return Err(invalid(message));
        }
        Ok(draft.rehearse_if(self.validate_only, |draft| {
            let changes = self.changes.into_iter();
            changes.map(|change| change?.apply(draft)).collect()
        }))
    }
}

impl QuotaChange {
    fn apply(self, draft: &mut Draft) -> Result<(), Refusal> {
        let Self { entity, values } = self;
        let old = draft.image.quotas().rates(&entity);
        let (mut rates, mut seen) = (old, HashSet::new());
        for (key, value) in &values {
            let (key, direction) = (
                excerpt(key),
                Direction::BOTH.iter().find(|it| it.key() == key),
            );
            match (direction, value) {
                _ if !seen.insert(key) => {
                    return Err(invalid(format!("Duplicate quota key {key}")));
                }
                (Some(&direction), _) => {
                    rates[direction as usize] = value.map(|it| rate(key, it)).transpose()?;
                }
                (None, None) => {}
                (None, Some(_)) if UNENFORCED.contains(&key) => {
                    let message = format!("{key} is not supported: only byte rates are enforced");
                    return Err(invalid(message));
                }
                (None, Some(_)) => return Err(invalid(format!("Invalid configuration key {key}"))),
            }
        }
        if rates != old {
            draft.push(Record::QuotasSet { entity, rates });
        }
        Ok(())
    }
}

fn rate(key: &str, value: f64) -> Result<u64, Refusal> {
    if !(1.0..=i64::MAX as f64).contains(&value) || value.fract() != 0.0 {
        return Err(invalid(format!(
            "Quota {key} must be a whole number greater than 0"
        )));
    }
    Ok(value as u64)
}

fn invalid(message: String) -> Refusal {
    Refusal::new(ErrorCode::InvalidRequest, message)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::cluster_of;
    use crate::metadata::Image;
    use crate::security::quota::Name;

    #[test]
    fn one_bad_value_leaves_all_of_an_entitys_rates_and_a_snapshot_has_them() {
        let entity = Entity {
            user: Some(Name::Default),
            client_id: None,
        };
        let change = |produce, fetch| {
            let values = Direction::BOTH.iter().zip([produce, fetch]);
            let values = values
                .map(|(it, value)| (it.key().to_owned(), Some(value)))
                .collect();
            Ok(QuotaChange {
                entity: entity.clone(),
                values,
            })
        };
        let mut cluster = cluster_of(1);
        let changes = vec![change(1.0, 2.0), change(3.0, f64::NAN)];
        let outcomes = cluster
            .decide(AlterQuotas {
                changes,
                validate_only: false,
            })
            .unwrap();
        assert!(outcomes[0].is_ok() && outcomes[1].is_err());
        let restored = Image::from_iter(&cluster.image().to_records());
        assert_eq!(restored.quotas().rates(&entity), [Some(1), Some(2)]);
    }
}
