//! Creating topics. Each succeeds or fails by itself, and is checked in Kafka's order.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::configs::keep_internal_compacted;
use super::placement::{self, PARTITIONS_PER_REQUEST_MAX, invalid_assignment};
use super::{Draft, Request, has_coordinator, internal_topics, random_id};
use crate::config::{BrokerConfig, Overrides, TopicConfig};
use crate::metadata::{Image, Partition, Record, Topic, check_topic_name};
use crate::model::{ErrorCode, METADATA_TOPIC, NodeId, Refusal, TopicId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreateTopics {
    pub topics: Vec<NewTopic>,
    pub validate_only: bool,
}

/// A topic as a client asks for it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NewTopic {
    pub name: String,
    /// `None` takes `num.partitions`.
    pub partition_count: Option<i32>,
    /// `None` takes `default.replication.factor`, or an internal topic's own default.
    pub replication_factor: Option<i16>,
    /// Partition indexes with their replicas, in place of the two counts.
    pub assignments: Vec<(i32, Vec<NodeId>)>,
    pub configs: Vec<(String, Option<String>)>,
}

impl Request for CreateTopics {
    /// In the order asked.
    type Reply = Vec<Result<Arc<Topic>, Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let config = draft.config();
        let asked = self.topics.iter().map(|it| it.partitions_asked(&config));
        if asked.sum::<usize>() > PARTITIONS_PER_REQUEST_MAX {
            return Err(Refusal::new(
                ErrorCode::PolicyViolation,
                "Excessively large number of partitions per request.",
            ));
        }
        Ok(draft.rehearse_if(self.validate_only, |draft| {
            let topics = self.topics.into_iter();
            topics.map(|topic| topic.create(draft, &config)).collect()
        }))
    }
}

impl NewTopic {
    /// What this counts for against [`PARTITIONS_PER_REQUEST_MAX`].
    pub fn partitions_asked(&self, config: &BrokerConfig) -> usize {
        if self.assignments.is_empty() {
            let count = self.partition_count.unwrap_or(config.num_partitions);
            count.max(1) as usize
        } else {
            self.assignments.len()
        }
    }

    fn create(self, draft: &mut Draft, config: &BrokerConfig) -> Result<Arc<Topic>, Refusal> {
        check_name_is_free(&draft.image, &self.name)?;
        let overrides = self.overrides(config)?;
        placement::check_room(&draft.image, 0, self.partitions_asked(config))?;
        let partitions = if self.assignments.is_empty() {
            self.spread(draft, config)?
        } else {
            self.assign(&draft.image)?
        };
        let topic = Arc::new(Topic {
            id: unused_id(draft),
            name: self.name.into(),
            overrides: Arc::new(overrides),
            partitions: partitions.into_iter().collect(),
        });
        draft.push(Record::TopicCreated(topic.clone()));
        Ok(topic)
    }

    fn overrides(&self, config: &BrokerConfig) -> Result<Overrides, Refusal> {
        let mut overrides = Overrides::new();
        let mut without_value = Vec::new();
        for (key, value) in &self.configs {
            match value {
                Some(value) => drop(overrides.insert(key.clone(), value.clone())),
                None => without_value.push(key.as_str()),
            }
        }
        TopicConfig::resolve(config, &overrides)?;
        keep_internal_compacted(&self.name, &mut overrides, config)?;
        if !without_value.is_empty() {
            let keys = without_value.join(",");
            return Err(Refusal::new(
                ErrorCode::InvalidConfig,
                format!("Null value not supported for topic configs: {keys}"),
            ));
        }
        Ok(overrides)
    }

    fn spread(&self, draft: &Draft, config: &BrokerConfig) -> Result<Vec<Partition>, Refusal> {
        let default_factor = if has_coordinator(&self.name) {
            internal_topics::default_factor(draft) as i16
        } else {
            config.default_replication_factor
        };
        let factor = self.replication_factor.unwrap_or(default_factor);
        if factor <= 0 {
            return Err(Refusal::new(
                ErrorCode::InvalidReplicationFactor,
                "Replication factor must be larger than 0, or -1 to use the default value.",
            ));
        }
        if self.partition_count.is_some_and(|count| count <= 0) {
            return Err(Refusal::new(
                ErrorCode::InvalidPartitions,
                "Number of partitions was set to an invalid non-positive value.",
            ));
        }
        placement::spread(&draft.image, self.partitions_asked(config), factor as usize)
    }

    fn assign(&self, image: &Image) -> Result<Vec<Partition>, Refusal> {
        let also_given = self.replication_factor.map(|_| "replication factor");
        if let Some(count) = also_given.or(self.partition_count.map(|_| "numPartitions")) {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                format!(
                    "A manual partition assignment was specified, but {count} was not set to -1."
                ),
            ));
        }
        let mut partitions = BTreeMap::new();
        let mut replica_count = None;
        for (index, replicas) in &self.assignments {
            if partitions.contains_key(index) {
                return Err(invalid_assignment(format!(
                    "Found multiple manual partition assignments for partition {index}"
                )));
            }
            let partition = placement::assign(image, replicas.clone(), replica_count)?;
            replica_count = Some(replicas.len());
            partitions.insert(*index, partition);
        }
        if (0..)
            .zip(partitions.keys())
            .any(|(rank, index)| rank != *index)
        {
            return Err(invalid_assignment(
                "partitions should be a consecutive 0-based integer sequence",
            ));
        }
        Ok(partitions.into_values().collect())
    }
}

fn check_name_is_free(image: &Image, name: &str) -> Result<(), Refusal> {
    check_topic_name(name)?;
    if name == METADATA_TOPIC {
        return Err(Refusal::new(
            ErrorCode::InvalidRequest,
            format!("Creation of internal topic {name} is prohibited."),
        ));
    }
    match image.colliding_name(name) {
        None => Ok(()),
        Some(existing) if **existing == *name => Err(Refusal::new(
            ErrorCode::TopicAlreadyExists,
            format!("Topic '{name}' already exists."),
        )),
        Some(existing) => Err(Refusal::new(
            ErrorCode::InvalidTopicException,
            format!("Topic '{name}' collides with existing topic: {existing}"),
        )),
    }
}

fn unused_id(draft: &mut Draft) -> TopicId {
    loop {
        let id = random_id(&mut draft.rng);
        if draft.image.topic_by_id(id).is_none() && !draft.image.was_deleted(id) {
            return id;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::{cluster_of, codes, create, topic};
    use crate::model::LeaderEpoch;

    fn assigned(assignments: &[(i32, &[i32])]) -> NewTopic {
        let on_brokers =
            |(index, ids): &(i32, &[i32])| (*index, ids.iter().copied().map(NodeId).collect());
        NewTopic {
            name: "assigned".into(),
            assignments: assignments.iter().map(on_brokers).collect(),
            ..NewTopic::default()
        }
    }

    #[test]
    fn leaders_and_replicas_are_spread_evenly_and_start_at_epoch_zero() {
        let asked = NewTopic {
            replication_factor: Some(2),
            ..topic("a", 3)
        };
        let created = create(&mut cluster_of(3), [asked]).remove(0).unwrap();
        let replicas: Vec<_> = created.partitions.iter().map(|it| &it.replicas).collect();
        assert_eq!(
            replicas,
            [[1, 2], [2, 3], [3, 1]].map(|it| it.map(NodeId)).each_ref()
        );
        for partition in created.partitions.iter() {
            assert_eq!(partition.leader, Some(partition.replicas[0]));
            assert_eq!(partition.leader_epoch, LeaderEpoch(0));
        }
    }

    #[test]
    fn a_refused_topic_does_not_hold_up_the_others() {
        let mut cluster = cluster_of(1);
        let misconfigured = NewTopic {
            configs: vec![("segment.bytes".into(), Some("1".into()))],
            ..topic("c", 1)
        };
        let asked = [
            topic("a.b", 1),
            topic("a.b", 1),
            topic("a_b", 1),
            misconfigured,
            topic("d", 0),
            topic("e", 2),
        ];
        let expected = [
            None,
            Some(ErrorCode::TopicAlreadyExists),
            Some(ErrorCode::InvalidTopicException),
            Some(ErrorCode::InvalidConfig),
            Some(ErrorCode::InvalidPartitions),
            None,
        ];
        assert_eq!(codes(&create(&mut cluster, asked)), expected);
        assert_eq!(cluster.image().partition_count(), 3);
    }

    #[test]
    fn a_manual_assignment_is_kept_in_index_order() {
        let asked = assigned(&[(1, &[1, 2]), (0, &[2, 1])]);
        let created = create(&mut cluster_of(2), [asked]).remove(0).unwrap();
        let leaders: Vec<_> = created.partitions.iter().map(|it| it.leader).collect();
        assert_eq!(leaders, [Some(NodeId(2)), Some(NodeId(1))]);
    }

    #[test]
    fn a_faulty_manual_assignment_is_refused() {
        let faulty = [
            assigned(&[(1, &[1])]),
            assigned(&[(-1, &[1]), (0, &[1])]),
            assigned(&[(0, &[1]), (0, &[2])]),
            assigned(&[(0, &[])]),
            assigned(&[(0, &[1, 1])]),
            assigned(&[(0, &[9])]),
            assigned(&[(0, &[1]), (1, &[1, 2])]),
        ];
        let refused = codes(&create(&mut cluster_of(2), faulty));
        assert_eq!(refused, [Some(ErrorCode::InvalidReplicaAssignment); 7]);
    }

    #[test]
    fn validating_changes_nothing() {
        let mut cluster = cluster_of(1);
        let request = CreateTopics {
            topics: vec![topic("a", 1)],
            validate_only: true,
        };
        assert_eq!(codes(&cluster.decide(request).unwrap()), [None]);
        assert_eq!(cluster.image().topics().len(), 0);
        assert_eq!(cluster.into_records(), cluster_of(1).into_records());
    }

    #[test]
    fn a_request_for_too_many_partitions_is_refused_whole() {
        for counts in [[10_000, 1], [i32::MAX, i32::MAX], [10_001, -10]] {
            let request = CreateTopics {
                topics: vec![topic("a", counts[0]), topic("b", counts[1])],
                validate_only: false,
            };
            let refusal = cluster_of(1).decide(request).unwrap_err();
            assert_eq!(refusal.code, ErrorCode::PolicyViolation);
        }
    }

    #[test]
    fn a_full_cluster_takes_no_further_partition() {
        let mut cluster = cluster_of(1);
        for number in 0..20 {
            let created = create(&mut cluster, [topic(&format!("t{number}"), 10_000)]);
            assert_eq!(codes(&created), [None]);
        }
        let refused = create(&mut cluster, [topic("last", 1)]);
        assert_eq!(codes(&refused), [Some(ErrorCode::PolicyViolation)]);
    }
}
