//! The records of one turn, gathered into batches. A crash keeps all of a batch or none.

use super::Writer;
use crate::model::Timestamp;
use crate::record::{Batch, BatchBuilder, Codec};

/// The size from which a batch is closed at the next place where that is safe.
const FULL_BATCH_SIZE: usize = 512 * 1024;

#[derive(Default)]
pub struct Log {
    closed: Vec<Batch>,
    open: Option<BatchBuilder>,
    key: Writer,
    value: Writer,
}

impl Log {
    pub(super) fn push(
        &mut self,
        timestamp: Timestamp,
        key: impl FnOnce(&mut Writer),
        value: Option<impl FnOnce(&mut Writer)>,
    ) {
        let key = self.key.fill(key);
        let value = value.map(|value| self.value.fill(value));
        self.open
            .get_or_insert_with(|| BatchBuilder::new(Codec::None))
            .push(timestamp, Some(key), value);
    }

    /// Says that the records so far make sense without those that follow.
    pub fn allow_split(&mut self) {
        let full = self.open.take_if(|open| open.size() >= FULL_BATCH_SIZE);
        self.closed.extend(full.map(BatchBuilder::finish));
    }

    /// Ends the turn.
    pub fn take_batches(&mut self) -> impl Iterator<Item = Batch> {
        let last = self.open.take().map(BatchBuilder::finish);
        self.closed.drain(..).chain(last)
    }
}
