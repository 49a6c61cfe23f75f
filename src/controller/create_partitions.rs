//! Adding partitions to topics. Each topic succeeds or fails by itself.

use serde::{Deserialize, Serialize};

use super::placement::{self, PARTITIONS_PER_REQUEST_MAX, invalid_assignment};
use super::{Draft, Request, has_coordinator};
use crate::metadata::{Image, Partition, Record, Topic};
use crate::model::{ErrorCode, NodeId, Refusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CreatePartitions {
    pub topics: Vec<Growth>,
    pub validate_only: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Growth {
    pub name: String,
    /// How many partitions the topic is to have in all.
    pub count: i32,
    /// The replicas of each new partition; `None` leaves them to the controller.
    pub assignments: Option<Vec<Vec<NodeId>>>,
}

impl Request for CreatePartitions {
    /// In the order asked.
    type Reply = Vec<Result<(), Refusal>>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let added = self.topics.iter().filter_map(|growth| {
            let topic = draft.image.topic_by_name(&growth.name)?;
            growth.added_to(topic).ok()
        });
        if added.sum::<usize>() > PARTITIONS_PER_REQUEST_MAX {
            return Err(Refusal::new(
                ErrorCode::PolicyViolation,
                "Excessively large number of additional partitions per request.",
            ));
        }
        Ok(draft.rehearse_if(self.validate_only, |draft| {
            let topics = self.topics.into_iter();
            topics.map(|growth| growth.grow(draft)).collect()
        }))
    }
}

impl Growth {
    fn grow(self, draft: &mut Draft) -> Result<(), Refusal> {
        let topic = draft.image.topic_by_name(&self.name);
        let topic = topic.ok_or_else(super::unknown_topic)?;
        if has_coordinator(&self.name) {
            return Err(Refusal::new(
                ErrorCode::InvalidRequest,
                format!(
                    "Adding partitions to {} would lose the coordinators' state.",
                    self.name
                ),
            ));
        }
        let record = Record::PartitionsAdded {
            topic: topic.id,
            partitions: self.place(&draft.image, topic)?,
        };
        draft.push(record);
        Ok(())
    }

    fn place(self, image: &Image, topic: &Topic) -> Result<Vec<Partition>, Refusal> {
        let added = self.added_to(topic)?;
        placement::check_room(image, topic.partitions.len(), added)?;
        let replica_count = topic.replication_factor();
        match self.assignments {
            None => placement::spread(image, added, replica_count),
            Some(assignments) if assignments.len() == added => assignments
                .into_iter()
                .map(|replicas| placement::assign(image, replicas, Some(replica_count)))
                .collect(),
            Some(assignments) => Err(invalid_assignment(format!(
                "Attempted to add {added} additional partition(s), \
                 but only {} assignment(s) were specified.",
                assignments.len()
            ))),
        }
    }

    fn added_to(&self, topic: &Topic) -> Result<usize, Refusal> {
        let Self { name, count, .. } = self;
        let existing = topic.partitions.len();
        let message = match usize::try_from(*count).map(|it| it.checked_sub(existing)) {
            Ok(Some(0)) => format!("Topic already has {existing} partition(s)."),
            Ok(Some(added)) => return Ok(added),
            _ => format!(
                "The topic {name} currently has {existing} partition(s); \
                 {count} would not be an increase."
            ),
        };
        Err(Refusal::new(ErrorCode::InvalidPartitions, message))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::{cluster_of, create, topic};
    use crate::model::OFFSETS_TOPIC;

    fn grow(cluster: &mut Draft, name: &str, count: i32) -> Result<(), ErrorCode> {
        let request = CreatePartitions {
            topics: vec![Growth {
                name: name.into(),
                count,
                assignments: None,
            }],
            validate_only: false,
        };
        let outcome = cluster.decide(request).and_then(|mut each| each.remove(0));
        outcome.map_err(|refusal| refusal.code)
    }

    #[test]
    fn a_topic_grows_but_never_shrinks() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic("a", 2)]);
        assert_eq!(grow(&mut cluster, "a", 5), Ok(()));
        for count in [5, 4, 0, i32::MIN] {
            let refused = grow(&mut cluster, "a", count);
            assert_eq!(refused, Err(ErrorCode::InvalidPartitions));
        }
        assert_eq!(cluster.image().partition_count(), 5);
    }

    #[test]
    fn a_topic_grows_by_at_most_ten_thousand_at_a_time_up_to_its_limit() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic("a", 10_000)]);
        let refused = Err(ErrorCode::PolicyViolation);
        assert_eq!(grow(&mut cluster, "a", 20_001), refused);
        for step in 2..=10 {
            assert_eq!(grow(&mut cluster, "a", step * 10_000), Ok(()));
        }
        assert_eq!(grow(&mut cluster, "a", 100_001), refused);
    }

    #[test]
    fn the_offsets_topic_keeps_its_partition_count() {
        let mut cluster = cluster_of(1);
        create(&mut cluster, [topic(OFFSETS_TOPIC, 2)]);
        let refused = grow(&mut cluster, OFFSETS_TOPIC, 3);
        assert_eq!(refused, Err(ErrorCode::InvalidRequest));
    }
}
