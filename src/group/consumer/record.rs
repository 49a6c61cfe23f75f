//! The records of a consumer group, in Kafka's formats.
//!
//! Kafka also stores which topics each regular expression matched. We match again on loading.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::progress::{Grants, Progress, Stage};
use super::{Partitions, by_topic};
use crate::group::Name;
use crate::group::key::{ConsumerKey, Key};
use crate::model::{PartitionId, Timestamp, TopicId};
use crate::state_machine::{Reader, Turn, Unreadable, Writer};

/// Of every value here. It is flexible.
const VERSION: i16 = 0;

/// Above zero, which is the epoch of a member that is joining.
const FIRST_EPOCH: i32 = 1;

/// The name is a member's id, and `None` a tombstone.
pub(super) enum Record {
    GroupEpoch(Option<GroupEpoch>),
    TargetEpoch(Option<TargetEpoch>),
    Profile(Name, Option<Profile>),
    Target(Name, Option<Partitions>),
    Progress(Name, Option<Progress>),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct GroupEpoch {
    pub number: i32,
    /// Of the subscribed topics and their sizes, to notice a change even across a restart.
    pub topics_hash: i64,
}

/// The group epoch that the members' targets were computed for, and when.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) struct TargetEpoch {
    pub number: i32,
    pub computed: Timestamp,
}

/// What a member has said about itself.
#[derive(Clone, Debug, Default, PartialEq)]
pub(super) struct Profile {
    pub instance_id: Option<Name>,
    pub rack_id: Option<Name>,
    pub client_id: Name,
    pub client_host: Name,
    /// Shared, so that a heartbeat that leaves them out neither copies nor compares them.
    pub topics: Arc<BTreeSet<Name>>,
    /// A regular expression for more topics. Never empty.
    pub pattern: Option<Name>,
    pub rebalance_timeout_ms: i32,
    pub assignor: Option<Name>,
}

impl Record {
    pub fn write(&self, group: &str, turn: &mut Turn) {
        fn write<V: Value>(key: ConsumerKey, value: &Option<V>, group: &str, turn: &mut Turn) {
            turn.write(
                Key::Consumer(key).of(group),
                value.as_ref(),
                |value, writer| {
                    writer.version(VERSION, VERSION);
                    value.write(writer);
                },
            );
        }
        match self {
            Self::GroupEpoch(value) => write(ConsumerKey::GroupEpoch, value, group, turn),
            Self::TargetEpoch(value) => write(ConsumerKey::TargetEpoch, value, group, turn),
            Self::Profile(id, value) => write(ConsumerKey::Profile(id), value, group, turn),
            Self::Target(id, value) => write(ConsumerKey::Target(id), value, group, turn),
            Self::Progress(id, value) => write(ConsumerKey::Progress(id), value, group, turn),
        }
    }

    pub fn read(key: ConsumerKey, value: Option<&[u8]>) -> Result<Self, Unreadable> {
        fn read<V: Value>(value: Option<&[u8]>) -> Result<Option<V>, Unreadable> {
            let Some(mut reader) = value.map(Reader::new) else {
                return Ok(None);
            };
            reader.version(VERSION, VERSION)?;
            V::read(&mut reader).map(Some)
        }
        Ok(match key {
            ConsumerKey::GroupEpoch => Self::GroupEpoch(read(value)?),
            ConsumerKey::TargetEpoch => Self::TargetEpoch(read(value)?),
            ConsumerKey::Profile(id) => Self::Profile(id.into(), read(value)?),
            ConsumerKey::Target(id) => Self::Target(id.into(), read(value)?),
            ConsumerKey::Progress(id) => Self::Progress(id.into(), read(value)?),
        })
    }
}

trait Value: Sized {
    fn write(&self, writer: &mut Writer);
    fn read(reader: &mut Reader) -> Result<Self, Unreadable>;
}

impl Default for GroupEpoch {
    fn default() -> Self {
        Self {
            number: FIRST_EPOCH,
            topics_hash: 0,
        }
    }
}

impl Value for GroupEpoch {
    fn write(&self, writer: &mut Writer) {
        writer.int32(self.number);
        writer.end_with_tagged(|writer| writer.int64(self.topics_hash));
    }

    fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        Ok(Self {
            number: reader.int32()?,
            topics_hash: reader.end()?.map_or(Ok(0), |mut tagged| tagged.int64())?,
        })
    }
}

impl Default for TargetEpoch {
    fn default() -> Self {
        Self {
            number: FIRST_EPOCH,
            computed: Timestamp(0),
        }
    }
}

impl Value for TargetEpoch {
    fn write(&self, writer: &mut Writer) {
        writer.int32(self.number);
        writer.end_with_tagged(|writer| writer.int64(self.computed.0));
    }

    fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        Ok(Self {
            number: reader.int32()?,
            computed: Timestamp(reader.end()?.map_or(Ok(0), |mut tagged| tagged.int64())?),
        })
    }
}

impl Value for Profile {
    fn write(&self, writer: &mut Writer) {
        writer.nullable_string(self.instance_id.as_deref());
        writer.nullable_string(self.rack_id.as_deref());
        writer.string(&self.client_id);
        writer.string(&self.client_host);
        writer.array(&*self.topics, |writer, topic| writer.string(topic));
        writer.nullable_string(self.pattern.as_deref());
        writer.int32(self.rebalance_timeout_ms);
        writer.nullable_string(self.assignor.as_deref());
        writer.end();
    }

    fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        Ok(Self {
            instance_id: reader.nullable_string()?.map(Name::from),
            rack_id: reader.nullable_string()?.map(Name::from),
            client_id: reader.string()?.into(),
            client_host: reader.string()?.into(),
            topics: Arc::new(reader.array(|reader| reader.string().map(Name::from))?),
            pattern: reader.nullable_string()?.map(Name::from),
            rebalance_timeout_ms: reader.int32()?,
            assignor: reader.nullable_string()?.map(Name::from),
        })
    }
}

impl Value for Partitions {
    fn write(&self, writer: &mut Writer) {
        writer.array(by_topic(self), |writer, (topic, indexes)| {
            writer.uuid(topic.0);
            writer.array(indexes, Writer::int32);
            writer.end();
        });
        writer.end();
    }

    /// A target is laid out as grants without epochs.
    fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        Ok(read_grants(reader, 0)?.into_keys().collect())
    }
}

impl Value for Progress {
    fn write(&self, writer: &mut Writer) {
        writer.int32(self.epoch);
        writer.int32(self.previous_epoch);
        writer.int8(self.stage as i8);
        write_grants(&self.assigned, writer);
        write_grants(&self.revoking, writer);
        writer.end();
    }

    fn read(reader: &mut Reader) -> Result<Self, Unreadable> {
        let (epoch, previous_epoch, stage) = (reader.int32()?, reader.int32()?, reader.int8()?);
        let mut stages = [Stage::Settled, Stage::Revoking, Stage::Waiting].into_iter();
        let stage = stages.find(|known| *known as i8 == stage);
        Ok(Self {
            epoch,
            previous_epoch,
            stage: stage.ok_or(Unreadable::Invalid("member state"))?,
            assigned: read_grants(reader, epoch)?,
            revoking: read_grants(reader, epoch)?,
        })
    }
}

fn write_grants(grants: &Grants, writer: &mut Writer) {
    writer.array(by_topic(grants.keys()), |writer, (topic, indexes)| {
        writer.uuid(topic.0);
        writer.array(indexes.iter().copied(), Writer::int32);
        let epochs = indexes
            .into_iter()
            .map(|index| grants[&PartitionId { topic, index }]);
        writer.end_with_tagged(|writer| writer.array(epochs, Writer::int32));
    });
}

fn read_grants(reader: &mut Reader, default_epoch: i32) -> Result<Grants, Unreadable> {
    let mut grants = Grants::new();
    reader.array::<_, ()>(|reader| {
        let topic = TopicId(reader.uuid()?);
        let indexes: Vec<_> = reader.array(Reader::int32)?;
        let epochs: Vec<_> = match reader.end()? {
            Some(mut tagged) => tagged.array(Reader::int32)?,
            None => Vec::new(),
        };
        let epochs = epochs.into_iter().chain(std::iter::repeat(default_epoch));
        let partitions = indexes
            .into_iter()
            .map(|index| PartitionId { topic, index });
        grants.extend(partitions.zip(epochs));
        Ok(())
    })?;
    Ok(grants)
}
