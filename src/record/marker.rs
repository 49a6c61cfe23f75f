//! The control batch that ends a transaction in one partition.
//!
//! Its one record has Kafka's layout, which some clients parse: the key is a version and the
//! type, and the value a version and the coordinator's epoch.

use std::ops::ControlFlow;

use bytes::Buf;

use super::{Batch, BatchBuilder, Codec, Header, NO_SEQUENCE, Record, records};
use crate::model::{ProducerEpoch, ProducerId, Timestamp};

const VERSION: [u8; 2] = 0_i16.to_be_bytes();
const ABORT: i16 = 0;
const COMMIT: i16 = 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Marker {
    pub producer: ProducerId,
    pub epoch: ProducerEpoch,
    /// Whether the transaction is committed, and not aborted.
    pub commit: bool,
    pub coordinator_epoch: i32,
}

impl Marker {
    /// The marker in a batch. `None` for any other kind of batch.
    pub fn parse(header: &Header, body: &[u8]) -> Option<Self> {
        let stamp = header.producer().filter(|_| header.is_control())?;
        let read = |record: Record<'_>| {
            let commit = match record.key?.get(VERSION.len()..)?.try_get_i16().ok()? {
                ABORT => false,
                COMMIT => true,
                _ => return None,
            };
            Some(Self {
                producer: stamp.id,
                epoch: stamp.epoch,
                commit,
                coordinator_epoch: record.value?.get(VERSION.len()..)?.try_get_i32().ok()?,
            })
        };
        let mut marker = None;
        let walked = records::walk(header, body, |record| {
            marker = read(record);
            ControlFlow::Break(())
        });
        walked.ok().and(marker)
    }

    pub fn to_batch(&self, now: Timestamp) -> Batch {
        let kind = if self.commit { COMMIT } else { ABORT };
        let key = [VERSION, kind.to_be_bytes()].concat();
        let value = [&VERSION[..], &self.coordinator_epoch.to_be_bytes()].concat();
        let mut builder = BatchBuilder::new(Codec::None);
        builder.push(now, Some(&key), Some(&value));
        let mut batch = builder.finish();
        batch.header.set_control();
        batch.transactional(self.producer, self.epoch, NO_SEQUENCE)
    }
}
