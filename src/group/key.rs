//! The keys of `__consumer_offsets`, in Kafka's format: a type, a group, and then what of
//! the group the record is about.

use crate::state_machine::{Reader, Unreadable, Writer};

const LEGACY_OFFSET: i16 = 0;
const OFFSET: i16 = 1;
const CLASSIC_GROUP: i16 = 2;
const GROUP_EPOCH: i16 = 3;
const MEMBER_PROFILE: i16 = 5;
const TARGET_EPOCH: i16 = 6;
const MEMBER_TARGET: i16 = 7;
const MEMBER_PROGRESS: i16 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Key<'a> {
    Offset { topic: &'a str, partition: i32 },
    ClassicGroup,
    Consumer(ConsumerKey<'a>),
}

/// The parts of a group of the consumer protocol. Those of a member hold its id.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum ConsumerKey<'a> {
    GroupEpoch,
    TargetEpoch,
    Profile(&'a str),
    Target(&'a str),
    Progress(&'a str),
}

impl<'a> Key<'a> {
    /// The group and the key; nothing for a type that we neither write nor need.
    pub fn read(bytes: &'a [u8]) -> Result<Option<(&'a str, Self)>, Unreadable> {
        let mut reader = Reader::new(bytes);
        let kind = reader.int16()?;
        let group = reader.string()?;
        let key = match kind {
            LEGACY_OFFSET | OFFSET => Self::Offset {
                topic: reader.string()?,
                partition: reader.int32()?,
            },
            CLASSIC_GROUP => Self::ClassicGroup,
            GROUP_EPOCH => Self::Consumer(ConsumerKey::GroupEpoch),
            TARGET_EPOCH => Self::Consumer(ConsumerKey::TargetEpoch),
            MEMBER_PROFILE => Self::Consumer(ConsumerKey::Profile(reader.string()?)),
            MEMBER_TARGET => Self::Consumer(ConsumerKey::Target(reader.string()?)),
            MEMBER_PROGRESS => Self::Consumer(ConsumerKey::Progress(reader.string()?)),
            _ => return Ok(None),
        };
        Ok(Some((group, key)))
    }

    /// What writes this key for `group`.
    pub fn of(self, group: &'a str) -> impl FnOnce(&mut Writer) {
        let (kind, name) = match self {
            Self::Offset { topic, .. } => (OFFSET, Some(topic)),
            Self::ClassicGroup => (CLASSIC_GROUP, None),
            Self::Consumer(ConsumerKey::GroupEpoch) => (GROUP_EPOCH, None),
            Self::Consumer(ConsumerKey::TargetEpoch) => (TARGET_EPOCH, None),
            Self::Consumer(ConsumerKey::Profile(member)) => (MEMBER_PROFILE, Some(member)),
            Self::Consumer(ConsumerKey::Target(member)) => (MEMBER_TARGET, Some(member)),
            Self::Consumer(ConsumerKey::Progress(member)) => (MEMBER_PROGRESS, Some(member)),
        };
        move |writer| {
            writer.int16(kind);
            writer.string(group);
            if let Some(name) = name {
                writer.string(name);
            }
            if let Self::Offset { partition, .. } = self {
                writer.int32(partition);
            }
        }
    }
}
