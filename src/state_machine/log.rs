//! The records of one turn, gathered into batches. A crash keeps all of a batch or none.

use super::Writer;
use crate::model::{ProducerIdentity, Timestamp};
use crate::record::{Batch, BatchBuilder, Codec, NO_SEQUENCE};

/// The size from which a batch is closed at the next place where that is safe.
const FULL_BATCH_SIZE: usize = 512 * 1024;

#[derive(Default)]
pub struct Log {
    closed: Vec<Batch>,
    open: Option<BatchBuilder>,
    /// Whose transaction the open batch belongs to.
    producer: Option<ProducerIdentity>,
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
        if self
            .open
            .as_ref()
            .is_some_and(|open| open.size() >= FULL_BATCH_SIZE)
        {
            self.close();
        }
    }

    /// Has the records that follow belong to this producer's transaction, or to none.
    pub fn continue_as(&mut self, producer: Option<ProducerIdentity>) {
        self.close();
        self.producer = producer;
    }

    /// Ends the turn.
    pub fn take_batches(&mut self) -> impl Iterator<Item = Batch> {
        self.close();
        self.closed.drain(..)
    }

    fn close(&mut self) {
        let batch = self.open.take().map(BatchBuilder::finish);
        self.closed.extend(batch.map(|batch| match self.producer {
            Some(producer) => batch.transactional(producer.id, producer.epoch, NO_SEQUENCE),
            None => batch,
        }));
    }
}
