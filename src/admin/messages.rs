//! What a fetch gives a reader: the records that it may see, and copies of them to keep.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ops::{ControlFlow, Range};

use bytes::Bytes;
use kafka_protocol::messages::fetch_response::PartitionData;
use serde::ser::SerializeMap;
use serde::{Serialize, Serializer};

use super::text::as_text;
use super::{AdminError, Result, TopicPartition};
use crate::model::{Offset, ProducerId, Timestamp};
use crate::record::{Batch, BatchError, Header, Marker, Record};

/// Tells which batches of one fetched partition an application never sees.
pub struct Aborts {
    /// Where each aborted transaction that lies ahead begins, the nearest last.
    ahead: Vec<(Offset, ProducerId)>,
    aborting: HashSet<ProducerId>,
}

impl Aborts {
    pub fn new(listed: impl Iterator<Item = (Offset, ProducerId)>) -> Self {
        let mut ahead = Vec::from_iter(listed);
        ahead.sort_by_key(|(first, _)| Reverse(*first));
        let aborting = HashSet::new();
        Self { ahead, aborting }
    }

    /// Whether a batch is a marker, or aborted. It must be shown each batch, in order.
    pub fn hides(&mut self, header: &Header, body: &[u8]) -> bool {
        while let Some((_, producer)) = self.ahead.pop_if(|it| it.0 <= header.last_offset()) {
            self.aborting.insert(producer);
        }
        if header.is_control() {
            if let Some(marker) = Marker::parse(header, body).filter(|marker| !marker.commit) {
                self.aborting.remove(&marker.producer);
            }
            return true;
        }
        header.is_transactional()
            && (header.producer()).is_some_and(|it| self.aborting.contains(&it.id))
    }
}

/// A stretch of one partition, without its markers and aborted records.
pub struct Run {
    pub key: TopicPartition,
    /// Reading goes on from its end.
    pub offsets: Range<Offset>,
    batches: Vec<Batch>,
}

impl Run {
    /// What `fetched` has of `wanted`. A broker lists aborted transactions only to those
    /// who read committed records, and may cut the last batch short.
    pub(super) fn new(
        key: TopicPartition,
        wanted: Range<Offset>,
        fetched: PartitionData,
    ) -> Result<Self> {
        let listed = fetched.aborted_transactions.into_iter().flatten();
        let mut aborts =
            Aborts::new(listed.map(|it| (Offset(it.first_offset), ProducerId(it.producer_id.0))));
        let (mut batches, mut next) = (Vec::new(), wanted.start);
        for batch in Batch::split(fetched.records.unwrap_or_default()) {
            let batch = match batch {
                Ok(batch) => batch,
                Err(BatchError::Incomplete) => break,
                // What came before it is delivered, and the next fetch starts with the damage.
                Err(_) if next > wanted.start => break,
                Err(cause) => return Err(unreadable(&key, next, cause)),
            };
            let header = batch.header;
            if !aborts.hides(&header, &batch.body) {
                batches.push(batch);
            }
            next = next.max(header.next_offset());
        }
        Ok(Self {
            key,
            offsets: wanted.start..next.min(wanted.end),
            batches,
        })
    }

    /// Shows `visit` each record until it breaks. Returns the offset after the last one shown,
    /// or the run's end if it never broke.
    pub fn for_each(&self, mut visit: impl FnMut(Record<'_>) -> ControlFlow<()>) -> Result<Offset> {
        let mut stopped = None;
        for batch in &self.batches {
            let walked = batch.for_each_record(|record| {
                if self.offsets.contains(&record.offset) && visit(record).is_break() {
                    stopped = Some(record.offset.after(1));
                    return ControlFlow::Break(());
                }
                ControlFlow::Continue(())
            });
            walked.map_err(|cause| unreadable(&self.key, batch.header.base_offset(), cause))?;
            if let Some(next) = stopped {
                return Ok(next);
            }
        }
        Ok(self.offsets.end)
    }
}

fn unreadable(key: &TopicPartition, offset: Offset, cause: BatchError) -> AdminError {
    AdminError::Invalid(format!("cannot read offset {offset} in {key}: {cause}"))
}

/// A record that has outlived its batch.
#[derive(Clone, Debug, Serialize)]
pub struct Message {
    #[serde(flatten)]
    pub source: TopicPartition,
    pub offset: Offset,
    pub timestamp: Timestamp,
    pub key: Option<Contents>,
    pub value: Option<Contents>,
    pub headers: Vec<MessageHeader>,
}

#[derive(Clone, Debug, Serialize)]
pub struct MessageHeader {
    pub name: Contents,
    pub value: Option<Contents>,
}

/// In JSON, a string if it is text, and else `{"hex": "..."}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Contents(pub Bytes);

impl Serialize for Contents {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if let Some(text) = as_text(&self.0) {
            return serializer.serialize_str(text);
        }
        let mut map = serializer.serialize_map(Some(1))?;
        map.serialize_entry("hex", &hex::encode(&self.0))?;
        map.end()
    }
}

impl Message {
    pub fn new(source: &TopicPartition, record: Record<'_>) -> Self {
        let copy = |bytes: &[u8]| Contents(Bytes::copy_from_slice(bytes));
        let headers = record.headers().map(|(name, value)| MessageHeader {
            name: copy(name),
            value: value.map(copy),
        });
        Self {
            source: source.clone(),
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(copy),
            value: record.value.map(copy),
            headers: headers.collect(),
        }
    }
}
