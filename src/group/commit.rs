//! Committing offsets and fetching them.
//!
//! A commit is one batch, so a crash keeps all of it or none. One that would make a batch
//! above [`COMMIT_SIZE_MAX`] is refused.

use std::collections::BTreeSet;
use std::sync::Arc;

use kafka_protocol::messages::OffsetCommitRequest;
use kafka_protocol::messages::offset_commit_request::OffsetCommitRequestPartition;
use kafka_protocol::messages::offset_fetch_request::{
    OffsetFetchRequestGroup, OffsetFetchRequestTopics,
};
use kafka_protocol::messages::offset_fetch_response::{
    OffsetFetchResponsePartitions, OffsetFetchResponseTopics,
};
use smallvec::SmallVec;
use uuid::Uuid;

use super::key::Key;
use super::offsets::{Committed, Offsets};
use super::pending::Whereabouts;
use super::{Groups, Members, Name, wire};
use crate::metadata::{Image, Topic};
use crate::model::{
    ErrorCode, LeaderEpoch, Offset, PartitionId, ProducerIdentity, Timestamp, TopicId,
};
use crate::state_machine::{STRING_LENGTH_MAX, Turn};

/// Each record repeats the group's id, so a small request could make a huge batch.
const COMMIT_SIZE_MAX: usize = 8 << 20;

/// From this version on, OffsetCommit and OffsetFetch name topics by id.
const TOPIC_IDS_FROM: i16 = 10;
/// From this version on, OffsetCommit may be told that its group does not exist.
const GROUP_NOT_FOUND_FROM: i16 = 9;

/// One partition of a commit, with its topic looked up.
type Entry<'a> = (&'a Topic, &'a OffsetCommitRequestPartition);

/// What became of each partition of a commit, in the request's order.
type Outcomes = SmallVec<[Result<(), ErrorCode>; 16]>;

impl Groups {
    /// OffsetCommit, or with a `transaction` what TxnOffsetCommit amounts to.
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        transaction: Option<ProducerIdentity>,
        turn: &mut Turn,
    ) -> Outcomes {
        let mut outcomes = Outcomes::new();
        let mut entries = SmallVec::<[Entry; 16]>::new();
        for asked in &request.topics {
            let topic = find_topic(turn.image, version, &asked.name, asked.topic_id);
            for partition in &asked.partitions {
                let found = topic.and_then(|topic| {
                    let found = topic.partition(partition.partition_index);
                    found.ok_or(ErrorCode::UnknownTopicOrPartition)?;
                    entries.push((topic, partition));
                    Ok(())
                });
                outcomes.push(found);
            }
        }
        if entries.is_empty() {
            return outcomes;
        }

        let metadata_max = STRING_LENGTH_MAX.min(turn.config.offset_metadata_max_bytes);
        let fits = |(_, partition): &Entry| metadata_of(partition).len() <= metadata_max;
        let fitting = entries.iter().copied().filter(fits);
        let stored = self.store(request, version, transaction, fitting, turn);
        let found = outcomes.iter_mut().filter(|outcome| outcome.is_ok());
        for (outcome, entry) in found.zip(&entries) {
            let fitted = fits(entry).then_some(());
            *outcome = stored.and(fitted.ok_or(ErrorCode::OffsetMetadataTooLarge));
        }
        outcomes
    }

    fn store<'a>(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        transaction: Option<ProducerIdentity>,
        entries: impl Iterator<Item = Entry<'a>> + Clone,
        turn: &mut Turn,
    ) -> Result<(), ErrorCode> {
        let id = request.group_id.as_str();
        if id.len() > STRING_LENGTH_MAX {
            return Err(ErrorCode::InvalidGroupId);
        }
        let sizes = entries.clone().map(|(topic, partition)| {
            Committed::RECORD_OVERHEAD + id.len() + topic.name.len() + metadata_of(partition).len()
        });
        if sizes.sum::<usize>() > COMMIT_SIZE_MAX {
            return Err(ErrorCode::InvalidCommitOffsetSize);
        }
        if request.generation_id_or_member_epoch < 0 {
            self.create_if_missing(id, turn)?;
        }
        let stored = self.change(id, |group| {
            let partitions = entries.clone().map(|(topic, partition)| PartitionId {
                topic: topic.id,
                index: partition.partition_index,
            });
            match (&mut group.members, transaction) {
                // Before KIP-447 a producer did not say for which member it commits.
                (_, Some(_)) if is_anonymous(request) => {}
                (Members::Classic(classic), Some(_)) => classic.admit_transactional(request)?,
                (Members::Classic(classic), None) => classic.admit_commit(request, turn)?,
                (Members::Consumer(consumer), _) => {
                    consumer.admit_commit(request, version, partitions)?
                }
            }
            let commits = (entries.clone())
                .map(|(topic, it)| (&topic.name, it.partition_index, metadata_of(it)));
            turn.claim(group.offsets.growth(commits, transaction.map(|it| it.id)))?;
            for entry @ (topic, partition) in entries.clone().filter(|_| transaction.is_none()) {
                let committed = committed(request, entry, turn.wall_clock);
                let index = partition.partition_index;
                (group.offsets).write(id, &topic.name, index, Some(committed), turn);
            }
            Ok(())
        });
        stored.unwrap_or(Err(match version {
            GROUP_NOT_FOUND_FROM.. => ErrorCode::GroupIdNotFound,
            _ => ErrorCode::IllegalGeneration,
        }))?;
        if let Some(producer) = transaction {
            self.store_pending(request, producer, entries, turn);
        }
        Ok(())
    }

    fn store_pending<'a>(
        &mut self,
        request: &OffsetCommitRequest,
        producer: ProducerIdentity,
        entries: impl Iterator<Item = Entry<'a>>,
        turn: &mut Turn,
    ) {
        let group = Name::from(request.group_id.as_str());
        turn.log.continue_as(Some(producer));
        for entry @ (topic, partition) in entries {
            let committed = committed(request, entry, turn.wall_clock);
            let (topic, partition) = (&topic.name, partition.partition_index);
            let key = Key::Offset { topic, partition };
            turn.write(key.of(&group), Some(&committed), Committed::write);
            let at = Whereabouts {
                group: group.clone(),
                topic: topic.clone(),
                partition,
            };
            self.add_pending(producer.id, at, committed);
        }
        turn.log.continue_as(None);
    }

    /// OffsetFetch for one group. A group that does not exist has no offsets.
    ///
    /// With `require_stable`, an offset that an open transaction may replace is refused.
    pub fn fetch(
        &self,
        request: &OffsetFetchRequestGroup,
        version: i16,
        require_stable: bool,
        image: &Image,
    ) -> Result<Vec<OffsetFetchResponseTopics>, ErrorCode> {
        let group = self.groups.get(request.group_id.as_str());
        if let Some(Members::Consumer(consumer)) = group.map(|group| &group.members) {
            consumer.admit_fetch(request.member_id.as_deref(), request.member_epoch)?;
        }
        let none = Offsets::default();
        let offsets = group.map_or(&none, |group| &group.offsets);
        let answer = |topic: &str, index, committed: Option<&Committed>| match require_stable
            && offsets.pending.contains(topic, index)
        {
            true => refused(index, ErrorCode::UnstableOffsetCommit),
            false => fetched(index, committed),
        };
        let Some(topics) = &request.topics else {
            return Ok(fetch_all(offsets, answer));
        };
        // Repeating an offset's metadata would let a small request make a huge response.
        let mut answered = BTreeSet::new();
        let fetch_topic = |asked: &OffsetFetchRequestTopics| {
            let topic = match find_topic(image, version, &asked.name, asked.topic_id) {
                Err(error @ ErrorCode::UnknownTopicId) => {
                    return refuse_fetch(asked, error);
                }
                found => found.ok(),
            };
            answer_topic(asked, |index| {
                let Some(topic) = topic else {
                    return Some(fetched(index, None));
                };
                let committed = offsets.get(&topic.name, index);
                let is_repeat = committed.is_some_and(|committed| {
                    !committed.metadata.is_empty() && !answered.insert((committed.topic, index))
                });
                (!is_repeat).then(|| answer(&topic.name, index, committed))
            })
        };
        Ok(topics.iter().map(fetch_topic).collect())
    }
}

fn find_topic<'a>(
    image: &'a Image,
    version: i16,
    name: &str,
    id: Uuid,
) -> Result<&'a Topic, ErrorCode> {
    let topic = match version {
        TOPIC_IDS_FROM.. => image
            .topic_by_id(TopicId(id))
            .ok_or(ErrorCode::UnknownTopicId),
        _ => (image.topic_by_name(name)).ok_or(ErrorCode::UnknownTopicOrPartition),
    };
    topic.map(Arc::as_ref)
}

fn is_anonymous(request: &OffsetCommitRequest) -> bool {
    request.generation_id_or_member_epoch < 0
        && request.member_id.is_empty()
        && request.group_instance_id.is_none()
}

fn metadata_of(partition: &OffsetCommitRequestPartition) -> &str {
    partition.committed_metadata.as_deref().unwrap_or_default()
}

fn committed(
    request: &OffsetCommitRequest,
    (topic, partition): Entry,
    now: Timestamp,
) -> Committed {
    let retention = request.retention_time_ms;
    Committed {
        offset: Offset(partition.committed_offset),
        leader_epoch: partition.committed_leader_epoch,
        metadata: metadata_of(partition).into(),
        time: now,
        expiry: (retention != -1).then(|| Timestamp(now.0.saturating_add(retention))),
        topic: Some(topic.id),
    }
}

fn fetch_all(
    offsets: &Offsets,
    answer: impl Fn(&str, i32, Option<&Committed>) -> OffsetFetchResponsePartitions,
) -> Vec<OffsetFetchResponseTopics> {
    let topics = offsets.topics().map(|(name, partitions)| {
        let id = partitions.values().find_map(|committed| committed.topic);
        let partitions = partitions
            .iter()
            .map(|(index, committed)| answer(name, *index, Some(committed)));
        OffsetFetchResponseTopics::default()
            .with_name(wire(name).into())
            .with_topic_id(id.map(|id| id.0).unwrap_or_default())
            .with_partitions(partitions.collect())
    });
    topics.collect()
}

/// Gives `error` for each partition that `asked` names.
pub fn refuse_fetch(
    asked: &OffsetFetchRequestTopics,
    error: ErrorCode,
) -> OffsetFetchResponseTopics {
    answer_topic(asked, |index| Some(refused(index, error)))
}

fn refused(index: i32, error: ErrorCode) -> OffsetFetchResponsePartitions {
    fetched(index, None).with_error_code(error.code())
}

fn answer_topic(
    asked: &OffsetFetchRequestTopics,
    answer: impl FnMut(i32) -> Option<OffsetFetchResponsePartitions>,
) -> OffsetFetchResponseTopics {
    let indexes = asked.partition_indexes.iter().copied();
    OffsetFetchResponseTopics::default()
        .with_name(asked.name.clone())
        .with_topic_id(asked.topic_id)
        .with_partitions(indexes.filter_map(answer).collect())
}

/// The metadata is never null, which sarama cannot read.
fn fetched(index: i32, committed: Option<&Committed>) -> OffsetFetchResponsePartitions {
    OffsetFetchResponsePartitions::default()
        .with_partition_index(index)
        .with_committed_offset(Offset::to_wire(committed.map(|it| it.offset)))
        .with_committed_leader_epoch(
            committed.map_or(LeaderEpoch::to_wire(None), |it| it.leader_epoch),
        )
        .with_metadata(Some(wire(committed.map_or("", |it| &it.metadata))))
}
