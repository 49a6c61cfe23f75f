//! Takes records out of a stored batch, as compaction must.
//!
//! What stays keeps its offset, timestamp and headers. The batch keeps its offset range,
//! leader epoch and producer, so sequence numbers can still be recovered from it.

use std::ops::ControlFlow;

use super::{Batch, BatchError, Codec, EXPANDED_SIZE_MAX, Record, TimestampType, records};
use crate::model::Timestamp;

/// What becomes of one record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fate {
    Drop,
    Keep,
    /// Keep it, and give its batch this delete horizon unless it has one.
    KeepUntil(Timestamp),
}

impl Batch {
    /// The batch after `decide` has judged each record, or `None` if nothing changes.
    /// It may be left without any record.
    pub fn rewrite(
        &self,
        mut decide: impl FnMut(&Record<'_>) -> Fate,
    ) -> Result<Option<Self>, BatchError> {
        self.with_plain_body(EXPANDED_SIZE_MAX, |plain| {
            let mut kept = Vec::new();
            let mut horizon = self.header.delete_horizon();
            records::walk(&self.header, plain, |record| {
                let fate = decide(&record);
                if let Fate::KeepUntil(time) = fate {
                    horizon.get_or_insert(time);
                }
                kept.push(fate != Fate::Drop);
                ControlFlow::Continue(())
            })?;
            if horizon == self.header.delete_horizon() && !kept.contains(&false) {
                return Ok(None);
            }
            self.with_only(plain, &kept, horizon).map(Some)
        })
    }

    /// The batch without any of its records.
    pub fn emptied(&self) -> Self {
        let mut header = self.header;
        header.set_record_count(0);
        header.set_base_timestamp(Timestamp::NONE);
        Self::assemble(header, Vec::new().into(), Codec::None.into())
    }

    /// A batch of those records in `plain` whose place in `kept` is true.
    fn with_only(
        &self,
        plain: &[u8],
        kept: &[bool],
        horizon: Option<Timestamp>,
    ) -> Result<Self, BatchError> {
        let count = kept.iter().filter(|&&keep| keep).count();
        if count == 0 {
            return Ok(self.emptied());
        }
        let mut header = self.header;
        header.set_record_count(count as i32);
        if let Some(horizon) = horizon {
            header.set_delete_horizon(horizon);
        }

        let mut body = Vec::with_capacity(plain.len() / kept.len() * (count + 1));
        let (base, mut newest) = (header.base_timestamp(), Timestamp::NONE);
        let mut kept = kept.iter();
        records::walk(&self.header, plain, |record| {
            if kept.next() == Some(&true) {
                records::write(&mut body, base, record.timestamp, record.contents);
                newest = newest.max(record.timestamp);
            }
            ControlFlow::Continue(())
        })?;
        if header.timestamp_type() == TimestampType::CreateTime {
            header.set_max_timestamp(TimestampType::CreateTime, newest);
        }
        Ok(Self::assemble(header, body.into(), header.codec().into()))
    }
}
