//! A classic group's one record: Kafka's `GroupMetadataValue`.

use bytes::Bytes;

use super::{ClassicGroup, Member, Phase};
use crate::group::Name;
use crate::group::key::Key;
use crate::model::Timestamp;
use crate::state_machine::{Reader, Turn, Unreadable, Writer};

/// The version that Kafka writes, and so the one that outside readers know.
const VERSION: i16 = 3;
const FLEXIBLE_FROM: i16 = 4;

impl ClassicGroup {
    pub fn is_stored(&self) -> bool {
        self.stored.is_some()
    }

    pub(super) fn store(&mut self, turn: &mut Turn) {
        self.stored = Some(turn.wall_clock);
        turn.write(Key::ClassicGroup.of(&self.id), Some(self), Self::write);
    }

    pub fn erase(&mut self, turn: &mut Turn) {
        if self.stored.take().is_some() {
            turn.write(Key::ClassicGroup.of(&self.id), None, Self::write);
        }
    }

    fn write(&self, writer: &mut Writer) {
        writer.version(VERSION, FLEXIBLE_FROM);
        writer.string(&self.protocol_type);
        writer.int32(self.generation);
        writer.nullable_string(self.protocol.as_deref());
        writer.nullable_string(self.leader.as_deref());
        writer.int64(Timestamp::to_wire(self.stored));
        writer.array(&self.members, |writer, (id, member)| {
            writer.string(id);
            writer.nullable_string(member.instance_id.as_deref());
            writer.string(&member.client_id);
            writer.string(&member.client_host);
            writer.int32(member.rebalance_timeout_ms);
            writer.int32(member.session_timeout_ms);
            writer.bytes(&member.metadata(self.protocol.as_ref()));
            writer.bytes(&member.assignment);
        });
    }

    pub fn read(id: Name, value: &[u8]) -> Result<Self, Unreadable> {
        let mut reader = Reader::new(value);
        match reader.version(VERSION, FLEXIBLE_FROM)? {
            VERSION => {}
            older => return Err(Unreadable::Version(older)),
        }
        let mut group = Self {
            protocol_type: reader.string()?.into(),
            generation: reader.int32()?,
            protocol: reader.nullable_string()?.map(Name::from),
            leader: reader.nullable_string()?.map(Name::from),
            stored: Some(Timestamp(reader.int64()?)),
            ..Self::new(id)
        };
        reader.array::<_, ()>(|reader| {
            let protocol = group.protocol.clone();
            let protocol = protocol.ok_or(Unreadable::Invalid("protocol"))?;
            let id = reader.string()?.into();
            group.put(id, Member::read(reader, protocol)?);
            group.phase = Phase::Stable;
            Ok(())
        })?;
        Ok(group)
    }
}

impl Member {
    /// Of the protocols that the member supports, only the one in force is stored.
    fn read(reader: &mut Reader, protocol: Name) -> Result<Self, Unreadable> {
        Ok(Self {
            instance_id: reader.nullable_string()?.map(Name::from),
            client_id: reader.string()?.into(),
            client_host: reader.string()?.into(),
            rebalance_timeout_ms: reader.int32()?,
            session_timeout_ms: reader.int32()?,
            protocols: [(protocol, Bytes::copy_from_slice(reader.bytes()?))].into(),
            assignment: Bytes::copy_from_slice(reader.bytes()?),
        })
    }
}
