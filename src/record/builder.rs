//! Makes new batches, such as those of the broker's internal topics.

use super::{Batch, Codec, HEADER_SIZE, Header, RecordHeader, TimestampType, records};
use crate::model::Timestamp;

/// Room for a usual offset commit, so that building one never moves it.
const USUAL_SIZE: usize = 2048;

/// Collects records into one batch with base offset 0 and no producer.
pub struct BatchBuilder {
    codec: Codec,
    body: Vec<u8>,
    /// Room to encode one record, whose length must be written before it.
    contents: Vec<u8>,
    count: i32,
    base_timestamp: Timestamp,
    max_timestamp: Timestamp,
}

impl BatchBuilder {
    pub fn new(codec: Codec) -> Self {
        Self {
            codec,
            body: Vec::with_capacity(USUAL_SIZE),
            contents: Vec::with_capacity(USUAL_SIZE),
            count: 0,
            base_timestamp: Timestamp::NONE,
            max_timestamp: Timestamp::NONE,
        }
    }

    pub fn push(&mut self, timestamp: Timestamp, key: Option<&[u8]>, value: Option<&[u8]>) {
        self.push_with_headers(timestamp, key, value, &[]);
    }

    pub fn push_with_headers(
        &mut self,
        timestamp: Timestamp,
        key: Option<&[u8]>,
        value: Option<&[u8]>,
        headers: &[RecordHeader<'_>],
    ) {
        if self.count == 0 {
            self.base_timestamp = timestamp;
        }
        self.contents.clear();
        records::write_contents(&mut self.contents, self.count, key, value, headers);
        let base = self.base_timestamp;
        records::write(&mut self.body, base, timestamp, &self.contents);
        self.max_timestamp = self.max_timestamp.max(timestamp);
        self.count += 1;
    }

    /// The size of the batch so far, before compression.
    pub fn size(&self) -> usize {
        HEADER_SIZE + self.body.len()
    }

    /// The batch. A log takes it only if at least one record was pushed.
    pub fn finish(self) -> Batch {
        let mut header = Header::for_records(self.count);
        header.set_base_timestamp(self.base_timestamp);
        header.set_max_timestamp(TimestampType::CreateTime, self.max_timestamp);
        Batch::assemble(header, self.body.into(), self.codec.into())
    }
}
