//! What a partition remembers of its producers, so that a retried batch is stored once, none
//! is skipped, and every transaction ends as its coordinator decided.
//!
//! # Promises
//! - A producer's last five batches are recognised, also after the state was serialized and
//!   read back. An aborted one never is: its offset would be given out for a committed record.
//! - Idleness is measured by the broker's clock. Records' timestamps play no part, since
//!   a producer with a slow clock would be forgotten between a batch and its retry.
//! - The state follows from the log's batches alone, so every replica has the same.
//! - A partition pays for transactions, and for being replicated, only if it has them.

mod error;
mod eviction;
mod savepoints;
mod sequences;
mod table;
#[cfg(test)]
mod tests;
mod transactions;
mod verification;

use serde::{Deserialize, Serialize};

pub use error::ProducerError;
pub use eviction::{PRODUCER_SIZE, cutoff};
pub use transactions::{Aborted, TransactionVersion};
pub use verification::Guard;

use crate::model::{Offset, ProducerEpoch, ProducerId, Timestamp};
use crate::record::{Header, Marker, ProducerStamp};
use savepoints::Savepoints;
use sequences::{Producer, Stored};
use table::Table;
use transactions::{Transactions, Transactor};

/// The producers of one partition.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Producers {
    table: Table,
    transactions: Option<Box<Transactions>>,
    savepoints: Option<Box<Savepoints>>,
}

/// What to do with a batch that is not refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Append it.
    New,
    /// It is in the log already: answer with the original's place and max timestamp.
    Duplicate {
        base_offset: Offset,
        timestamp: Timestamp,
    },
}

/// One producer, as DescribeProducers shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerRow {
    pub id: ProducerId,
    pub epoch: ProducerEpoch,
    pub last_sequence: i32,
    pub last_timestamp: Timestamp,
    pub coordinator_epoch: Option<i32>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<Offset>,
}

impl Producers {
    /// Judges a validated batch. An unknown producer may start at any sequence number,
    /// because it may have been forgotten while idle.
    #[inline]
    pub fn check(&self, header: &Header) -> Result<Verdict, ProducerError> {
        let Some(stamp) = header.producer() else {
            return Ok(Verdict::New);
        };
        let verdict = match self.table.get(stamp.id) {
            Some(producer) => producer.check(&stamp),
            None => Ok(Verdict::New),
        };
        if header.is_transactional() {
            return self.check_transactional(&stamp, verdict);
        }
        match verdict? {
            Verdict::New if self.has_open(stamp.id) => Err(ProducerError::TransactionOpen),
            verdict => Ok(verdict),
        }
    }

    /// As in Kafka, being outside a transaction counts before being out of order.
    fn check_transactional(
        &self,
        stamp: &ProducerStamp,
        by_sequence: Result<Verdict, ProducerError>,
    ) -> Result<Verdict, ProducerError> {
        let is_retry = matches!(by_sequence, Ok(Verdict::Duplicate { .. }));
        if !is_retry && !self.is_in_transaction(stamp.id, stamp.epoch)? {
            let transactions = self.transactions.as_ref();
            let transactions = transactions.ok_or(ProducerError::NotInTransaction)?;
            let is_known = self.table.get(stamp.id).is_some();
            transactions.verifications.check(stamp, is_known)?;
        }
        by_sequence
    }

    /// Judges a marker. One that is repeated passes, so that its coordinator can finish.
    pub fn check_marker(
        &self,
        marker: &Marker,
        version: TransactionVersion,
    ) -> Result<(), ProducerError> {
        let Some(producer) = self.table.get(marker.producer) else {
            return Ok(());
        };
        producer.check_epoch(marker.epoch)?;
        let transactor = self.transactor(marker.producer);
        // Under version 2, a transaction with the marker's own epoch is the next one.
        if version == TransactionVersion::V2
            && marker.epoch == producer.epoch
            && transactor.open_since.is_some()
        {
            return Err(ProducerError::LateMarker(producer.epoch));
        }
        let sent = marker.coordinator_epoch;
        match transactor.coordinator_epoch {
            Some(current) if sent < current => {
                Err(ProducerError::CoordinatorFenced { sent, current })
            }
            _ => Ok(()),
        }
    }

    /// The memory that checking and recording a batch will use, for prefetching.
    #[inline]
    pub fn entry_of(&self, header: &Header) -> Option<&impl Sized> {
        self.table.likely_entry(header.producer()?.id)
    }

    /// Remembers a batch that has its place in the log. Gives the transaction that it aborts.
    #[inline]
    pub fn record(&mut self, header: &Header, body: &[u8], now: Timestamp) -> Option<Aborted> {
        let stamp = header.producer()?;
        if self.savepoints.is_some() {
            self.save(stamp.id);
        }
        let batch = Stored::new(&stamp, header);
        if header.is_control() {
            return self.record_marker(&stamp, &Marker::parse(header, body)?, batch, now);
        }
        match self.table.get_mut(stamp.id) {
            Some(producer) if producer.epoch == stamp.epoch => producer.push(batch, now),
            _ => self
                .table
                .insert(Producer::starting_with(&stamp, batch, now)),
        }
        if header.is_transactional() {
            let transactions = self.transactions.get_or_insert_default();
            transactions.join(stamp.id, header.base_offset());
        }
        None
    }

    fn record_marker(
        &mut self,
        stamp: &ProducerStamp,
        marker: &Marker,
        batch: Stored,
        now: Timestamp,
    ) -> Option<Aborted> {
        let transactions = self.transactions.get_or_insert_default();
        let aborted = transactions.end(marker, batch.base_offset, batch.timestamp);
        match self.table.get_mut(marker.producer) {
            Some(producer) if producer.epoch == marker.epoch => {
                producer.last_active = now;
                if aborted.is_some() {
                    producer.forget_batches();
                }
            }
            _ => self
                .table
                .insert(Producer::starting_with(stamp, batch, now)),
        }
        aborted
    }

    /// Notes a new high watermark of a log that ends at `end`.
    #[inline]
    pub fn advance(&mut self, high_watermark: Offset, end: Offset) {
        if let Some(transactions) = &mut self.transactions {
            transactions.decide_below(high_watermark);
        }
        if let Some(savepoints) = &mut self.savepoints {
            savepoints.advance(high_watermark, end);
        }
    }

    /// Where the oldest transaction begins that has no marker below the high watermark.
    #[inline]
    pub fn first_unstable(&self) -> Option<Offset> {
        self.transactions.as_ref()?.first_unstable()
    }

    /// Forgets the producers whose last batch came before `idle_since`, unless they have a
    /// transaction open.
    pub fn expire(&mut self, idle_since: Timestamp) {
        let mut table = std::mem::take(&mut self.table);
        table.retain(|producer| producer.last_active >= idle_since || self.has_open(producer.id));
        if let Some(transactions) = &mut self.transactions {
            transactions.retain(|id| table.get(id).is_some());
            transactions.verifications.expire(idle_since);
        }
        self.table = table;
    }

    /// The base offset of each batch that is a producer's latest, or that truncation could make
    /// so, in no order.
    pub fn latest_batches(&self) -> impl Iterator<Item = Offset> {
        let saved = self.savepoints.iter().flat_map(|saved| saved.producers());
        let producers = self.table.iter().chain(saved);
        producers.map(|producer| producer.latest().base_offset)
    }

    pub fn row(&self, id: ProducerId) -> Option<ProducerRow> {
        let (producer, transactor) = (self.table.get(id)?, self.transactor(id));
        Some(ProducerRow {
            id,
            epoch: producer.epoch,
            last_sequence: producer.last_sequence,
            last_timestamp: transactor.ended_at.unwrap_or(producer.latest().timestamp),
            coordinator_epoch: transactor.coordinator_epoch,
            transaction_start: transactor.open_since,
        })
    }

    /// Every producer, in no order.
    pub fn describe(&self) -> impl Iterator<Item = ProducerRow> {
        self.table
            .iter()
            .filter_map(|producer| self.row(producer.id))
    }

    /// Whether state that was decoded has what the other methods take for granted.
    pub fn is_coherent(&self) -> bool {
        let saved = self.savepoints.iter().flat_map(|saved| saved.producers());
        self.table.iter().chain(saved).all(Producer::is_coherent)
            && self.transactions.as_ref().is_none_or(|it| it.is_coherent())
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.table.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether any ever did.
    pub fn use_transactions(&self) -> bool {
        self.transactions.is_some()
    }

    #[inline]
    fn transactor(&self, id: ProducerId) -> Transactor {
        let transactions = self.transactions.as_ref();
        transactions.map_or_else(Transactor::default, |all| all.transactor(id))
    }

    #[inline]
    fn has_open(&self, id: ProducerId) -> bool {
        self.transactor(id).open_since.is_some()
    }

    /// Whether the producer has a transaction open under `epoch`, if it may write at all.
    fn is_in_transaction(
        &self,
        id: ProducerId,
        epoch: ProducerEpoch,
    ) -> Result<bool, ProducerError> {
        let Some(producer) = self.table.get(id) else {
            return Ok(false);
        };
        producer.check_epoch(epoch)?;
        match self.has_open(id) {
            true if epoch > producer.epoch => Err(ProducerError::Concurrent),
            is_open => Ok(is_open),
        }
    }
}
