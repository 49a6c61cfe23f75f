//! Produce requests, written around their batches without a copy, and their responses.

use bytes::{Buf, BufMut};
use corelog::model::{ErrorCode, Offset};
use corelog::producer::TransactionVersion;
use kafka_protocol::messages::ProduceRequest;

use super::fields::Fields;
use super::{Outbox, Versioned, response_at};
use crate::error::Result;
use crate::load::source::Outgoing;
use crate::load::template::Stamp;
use crate::load::transactions::Transactions;
use crate::load::workload::Acks;

/// The Produce that adds its partitions to the open transaction. Its encoding is compact.
const ADDING_PRODUCE_VERSION: i16 = 12;

/// What all of one producer's requests have in common.
pub struct Envelope {
    is_compact: bool,
    /// A request's body up to its count of partitions.
    head: Vec<u8>,
}

impl Envelope {
    pub fn new(topic: &str, acks: Acks, transactions: Option<&Transactions>) -> Self {
        const TIMEOUT_MS: i32 = 30_000;
        let mut envelope = Self {
            is_compact: transactions.is_some_and(|it| it.version() == TransactionVersion::V2),
            head: Vec::new(),
        };
        let mut head = Vec::new();
        match transactions {
            Some(transactions) => envelope.put_text(&mut head, transactions.id()),
            None => head.put_i16(-1),
        }
        head.put_i16(acks as i16);
        head.put_i32(TIMEOUT_MS);
        envelope.put_length(&mut head, 1); // Of the list of topics.
        envelope.put_text(&mut head, topic);
        envelope.head = head;
        envelope
    }

    fn put_text(&self, buffer: &mut impl BufMut, text: &str) {
        match self.is_compact {
            true => self.put_length(buffer, text.len()),
            false => buffer.put_u16(text.len() as u16),
        }
        buffer.put_slice(text.as_bytes());
    }

    /// A compact length is one too high, and has seven bits to a byte.
    fn put_length(&self, buffer: &mut impl BufMut, length: usize) {
        if !self.is_compact {
            return buffer.put_u32(length as u32);
        }
        let mut rest = length + 1;
        while rest >= 0x80 {
            buffer.put_u8(rest as u8 | 0x80);
            rest >>= 7;
        }
        buffer.put_u8(rest as u8);
    }

    fn length_size(&self, length: usize) -> usize {
        match self.is_compact {
            true => (length + 1).ilog2() as usize / 7 + 1,
            false => size_of::<u32>(),
        }
    }

    pub fn write(
        &self,
        batches: &[Outgoing],
        mut stamp: impl FnMut(&Outgoing) -> Stamp,
        outbox: &mut Outbox,
    ) {
        // Compact partitions, topics and requests each end in a zero for "no tagged fields".
        let (version, tags) = match self.is_compact {
            true => (ADDING_PRODUCE_VERSION, 1),
            false => (ProduceRequest::VERSION, 0),
        };
        let sizes = batches.iter().map(|batch| batch.template.size());
        let sizes = sizes.map(|size| size_of::<u32>() + self.length_size(size) + size + tags);
        let framing = self.head.len() + self.length_size(batches.len()) + 2 * tags;
        outbox.begin::<ProduceRequest>(version, framing + sizes.sum::<usize>());
        outbox.buffer.put_slice(&self.head);
        self.put_length(&mut outbox.buffer, batches.len());
        for batch in batches {
            outbox.buffer.put_u32(batch.partition as u32);
            self.put_length(&mut outbox.buffer, batch.template.size());
            batch.template.write(&stamp(batch), outbox);
            if self.is_compact {
                outbox.buffer.put_u8(0);
            }
        }
        outbox.buffer.put_bytes(0, 2 * tags);
    }

    /// Calls `visit` with each partition of a response, and its base offset or error.
    pub fn read(
        &self,
        frame: &[u8],
        mut visit: impl FnMut(usize, Result<Offset, ErrorCode>) -> Result<()>,
    ) -> Result<()> {
        if self.is_compact {
            let topics = response_at::<ProduceRequest>(ADDING_PRODUCE_VERSION, frame)?.responses;
            let mut answers = topics.iter().flat_map(|topic| &topic.partition_responses);
            return answers.try_for_each(|answer| {
                let error = ErrorCode::try_from_code(answer.error_code);
                let outcome = error.map_or(Ok(Offset(answer.base_offset)), Err);
                visit(answer.index as usize, outcome)
            });
        }
        let mut fields = Fields(frame);
        fields.take(4)?; // Correlation id.
        fields.each_partition(|partition, fields| {
            let error = fields.error()?;
            let base = Offset(fields.take(24)?.get_i64()); // Then append time and log start.
            visit(partition, error.map_or(Ok(base), Err))
        })
    }
}
