//! What a coordinator's logic looks like to its driver: state that one partition of an
//! internal topic stores, and that changes only in turns.
//!
//! A turn takes a request or the time, and leaves records in a [`Log`]. The driver appends
//! them, and lets no reply out before they commit. Loading replays the same records, of
//! which compaction may have kept only the last for each key.

#[cfg(test)]
mod bench;
mod deadlines;
mod encoding;
mod log;
mod text;

use std::time::{Duration, Instant};

use futures::channel::oneshot;

#[cfg(test)]
pub use bench::Bench;
pub use deadlines::Deadlines;
pub use encoding::{Reader, STRING_LENGTH_MAX, Unreadable, Writer};
pub use log::Log;
pub use text::{whole_match, wire};

use crate::config::BrokerConfig;
use crate::metadata::Image;
use crate::model::{ErrorCode, ProducerId, Timestamp};
use crate::security::Complaint;

pub trait StateMachine: Default + 'static {
    /// The internal topic of which each partition stores one machine.
    const TOPIC: &'static str;

    /// Takes in a stored record. No value means that the key was deleted.
    fn replay(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), Unreadable>;

    /// Takes in a record that counts only if its producer's transaction commits.
    fn replay_pending(
        &mut self,
        _: ProducerId,
        _key: &[u8],
        _value: &[u8],
    ) -> Result<(), Unreadable> {
        Err(Unreadable::Invalid("transaction"))
    }

    /// Takes in the marker that ends a producer's transaction.
    fn end_transaction(&mut self, _: ProducerId, _commit: bool) {}

    /// The first turn, after the last replayed record: starts the clocks.
    fn resume(&mut self, turn: &mut Turn);

    /// Catches up with the turn's image, before anything else sees it.
    fn follow(&mut self, older: &Image, turn: &mut Turn);

    /// When [`Self::wake`] next has something to do.
    fn deadline(&self) -> Option<Instant>;

    /// Does all that has fallen due.
    fn wake(&mut self, turn: &mut Turn);

    /// About the memory that it takes. This visits all of it.
    fn size(&self) -> usize;
}

/// Everything outside a machine that one of its turns may read or change.
pub struct Turn<'a> {
    pub now: Instant,
    pub wall_clock: Timestamp,
    pub image: &'a Image,
    pub config: &'a BrokerConfig,
    pub random: &'a mut fastrand::Rng,
    pub log: &'a mut Log,
    /// The bytes by which the machines of this kind may still grow.
    pub room: usize,
    /// The part of `room` that only the groups and ids that exist may take.
    pub reserve: usize,
}

/// A request that a later turn may answer. Dropping it tells the client to look for its
/// coordinator again.
pub type Waiter<Reply> = oneshot::Sender<Reply>;

/// Answers a waiting request, whose client may have left meanwhile.
pub fn answer<Reply>(waiter: Waiter<Reply>, reply: Reply) {
    waiter.send(reply).ok();
}

/// Adds a waiter that is woken by being dropped, and forgets those whose clients have left.
pub fn enlist(waiters: &mut Vec<Waiter<()>>) -> oneshot::Receiver<()> {
    if waiters.len() == waiters.capacity() {
        waiters.retain(|waiter| !waiter.is_canceled());
    }
    let (waiter, woken) = oneshot::channel();
    waiters.push(waiter);
    woken
}

impl Turn<'_> {
    /// The time `millis` from now. A negative timeout is due at once.
    pub fn after(&self, millis: impl TryInto<u64>) -> Instant {
        self.now + Duration::from_millis(millis.try_into().unwrap_or(0))
    }

    /// Takes room for what a request is about to add. The error has its client try again.
    pub fn claim(&mut self, bytes: usize) -> Result<(), ErrorCode> {
        self.claim_leaving(bytes, 0)
    }

    /// The same for a new group or transactional id.
    pub fn claim_for_new_key(&mut self, bytes: usize) -> Result<(), ErrorCode> {
        self.claim_leaving(bytes, self.reserve)
    }

    fn claim_leaving(&mut self, bytes: usize, kept: usize) -> Result<(), ErrorCode> {
        let left = self.room.checked_sub(bytes).filter(|&left| left >= kept);
        if left.is_none() && Complaint::Shortage.may_be_logged(self.now) {
            tracing::warn!(
                "refusing a request: corelog.memory.bytes has no room for more groups, members, \
                 offsets or transactional ids"
            );
        }
        self.room = left.ok_or(ErrorCode::CoordinatorNotAvailable)?;
        Ok(())
    }

    /// Stores `value` under `key`, or deletes the key if there is none.
    pub fn write<Value>(
        &mut self,
        key: impl FnOnce(&mut Writer),
        value: Option<&Value>,
        encode: impl FnOnce(&Value, &mut Writer),
    ) {
        let value = value.map(|value| |writer: &mut Writer| encode(value, writer));
        self.log.push(self.wall_clock, key, value);
    }
}

/// The partition, out of `count`, that stores `key`: Kafka's choice, by Java's string hash.
pub fn partition_of(key: &str, count: usize) -> usize {
    let mix = |hash: i32, unit: u16| hash.wrapping_mul(31).wrapping_add(unit.into());
    let hash = key.encode_utf16().fold(0, mix);
    hash.checked_abs().unwrap_or(0) as usize % count
}

#[cfg(test)]
mod tests {
    use super::partition_of;

    #[test]
    fn keys_are_placed_by_javas_string_hash() {
        assert_eq!(partition_of("hello", 50), 99_162_322 % 50);
        // A surrogate pair counts as two units.
        assert_eq!(partition_of("\u{1F600}", 50), 1_772_899 % 50);
        // This hashes to the one number that has no absolute value.
        assert_eq!(partition_of("polygenelubricants", 50), 0);
    }
}
