//! Divides a segment into its sound batches and the holes between them.
//!
//! A batch is sound if its CRC matches and what no CRC covers fits its place: the length, the
//! base offset and the leader epoch. A hole ends at the next sound batch, so it is no wider
//! than the damage.

use std::io;
use std::ops::{Range, RangeInclusive};

use bytes::Bytes;

use crate::model::{LeaderEpoch, Offset};
use crate::record::{Batch, HEADER_SIZE, Header};

const WINDOW_SIZE: u64 = 1 << 20;

/// A damaged length could claim the rest of the segment. One above this is believed only if
/// something that could follow a batch does.
const BELIEVED_SIZE_MAX: usize = 16 << 20;

/// A segment's bytes, and what is known of its log.
pub trait Source {
    /// Fewer bytes, or none, where the file ends or is missing.
    async fn read(&self, range: Range<u64>) -> io::Result<Bytes>;

    /// The epochs that may have written the record at `offset`.
    fn epochs_at(&self, offset: Offset) -> RangeInclusive<LeaderEpoch>;
}

pub const ANY_EPOCH: RangeInclusive<LeaderEpoch> = LeaderEpoch(0)..=LeaderEpoch(i32::MAX);

/// Whole batches of one segment, or the place where they should be.
#[derive(Clone, Debug, PartialEq)]
pub struct Span {
    pub bytes: Range<u64>,
    pub offsets: Range<Offset>,
}

pub enum Stretch {
    Sound { position: u64, batch: Batch },
    Hole(Span),
}

pub struct Walk<'a, S> {
    source: &'a S,
    /// What is yet to be walked.
    rest: Span,
    last_epoch: LeaderEpoch,
    window: Bytes,
    window_start: u64,
}

impl<'a, S: Source> Walk<'a, S> {
    pub fn new(source: &'a S, span: Span) -> Self {
        Self {
            source,
            rest: span,
            last_epoch: LeaderEpoch(0),
            window: Bytes::new(),
            window_start: 0,
        }
    }

    pub async fn next(&mut self) -> io::Result<Option<Stretch>> {
        let (position, offset) = (self.rest.bytes.start, self.rest.offsets.start);
        if self.rest.bytes.is_empty() {
            return Ok(None);
        }
        if let Some(batch) = self.sound_batch_at(position).await? {
            self.rest.bytes.start += batch.header.size() as u64;
            self.rest.offsets.start = batch.header.next_offset();
            self.last_epoch = batch.header.leader_epoch();
            return Ok(Some(Stretch::Sound { position, batch }));
        }
        let ends = (self.rest.bytes.end, self.rest.offsets.end);
        let (end, end_offset) = self.next_sound_batch().await?.unwrap_or(ends);
        (self.rest.bytes.start, self.rest.offsets.start) = (end, end_offset);
        Ok(Some(Stretch::Hole(Span {
            bytes: position..end,
            offsets: offset..end_offset,
        })))
    }

    /// Its position and base offset. The damaged batch's own length is tried first, because a
    /// record's value may look like a batch.
    async fn next_sound_batch(&mut self) -> io::Result<Option<(u64, Offset)>> {
        let start = self.rest.bytes.start;
        let mut position = start + 1;
        if let Some(header) = self.header_at(start).await? {
            let claimed = start + header.size() as u64;
            if let Some(batch) = self.sound_batch_at(claimed).await? {
                let is_overlap = self.is_overlap(&header, &batch.header);
                if !(is_overlap && self.is_gap_after(&batch.header, claimed).await?) {
                    return Ok(Some((claimed, batch.header.base_offset())));
                }
                position = claimed + batch.header.size() as u64;
            }
        }
        loop {
            let bytes = self.bytes_from(position, HEADER_SIZE).await?;
            if bytes.len() < HEADER_SIZE {
                return Ok(None);
            }
            let Some(skipped) = Header::find(&bytes) else {
                position += (bytes.len() - HEADER_SIZE + 1) as u64;
                continue;
            };
            position += skipped as u64;
            let Some(Batch { header, .. }) = self.sound_batch_at(position).await? else {
                position += 1;
                continue;
            };
            // One that leaves the hole no offset, and a gap behind itself, has been lowered.
            let is_lowest = header.base_offset() == self.rest.offsets.start;
            if !(is_lowest && self.is_gap_after(&header, position).await?) {
                return Ok(Some((position, header.base_offset())));
            }
            position += header.size() as u64;
        }
    }

    /// Whether the damaged batch may have been raised into the next one, or that one lowered into
    /// it. Its width may be what is damaged, so a gap before it or its count of records must agree.
    fn is_overlap(&self, damaged: &Header, next: &Header) -> bool {
        let (first, base) = (self.rest.offsets.start, next.base_offset());
        let is_counted = base.0 - first.0 < damaged.record_count().into();
        base < damaged.next_offset() && (damaged.base_offset() > first || is_counted)
    }

    /// Whether offsets are skipped after the batch at `position`.
    async fn is_gap_after(&mut self, header: &Header, position: u64) -> io::Result<bool> {
        let end = position + header.size() as u64;
        let is_last = end == self.rest.bytes.end && self.has_end();
        let following = self.header_at(end).await?.map(|it| it.base_offset());
        let next = following.or(is_last.then_some(self.rest.offsets.end));
        Ok(next.is_some_and(|next| next > header.next_offset()))
    }

    fn has_end(&self) -> bool {
        self.rest.offsets.end < Offset(i64::MAX)
    }

    async fn sound_batch_at(&mut self, position: u64) -> io::Result<Option<Batch>> {
        let header = self.header_at(position).await?;
        let Some(header) = header.filter(|header| self.fits(header, position)) else {
            return Ok(None);
        };
        if self.is_belied_by_next(&header, position).await? {
            return Ok(None);
        }
        let bytes = self.bytes_from(position, header.size()).await?;
        Ok(Batch::split(bytes).next().and_then(Result::ok))
    }

    fn fits(&self, header: &Header, position: u64) -> bool {
        let (offsets, epoch) = (&self.rest.offsets, header.leader_epoch());
        position + header.size() as u64 <= self.rest.bytes.end
            && (offsets.start..header.next_offset()).contains(&header.base_offset())
            && header.next_offset() <= offsets.end
            // Where the end is unknown, a segment's offsets still fit its indexes' 31 bits.
            && (self.has_end() || header.last_offset().0 - offsets.start.0 <= i32::MAX.into())
            && epoch >= self.last_epoch
            && self.source.epochs_at(header.last_offset()).contains(&epoch)
    }

    /// Compaction leaves gaps and elections raise epochs, so an offset or an epoch that damage
    /// has raised shows only in the next header.
    async fn is_belied_by_next(&mut self, header: &Header, position: u64) -> io::Result<bool> {
        let (first, last_epoch) = (self.rest.offsets.start, self.last_epoch);
        let epochs = self.source.epochs_at(header.last_offset());
        let is_after_gap = header.base_offset() > first;
        let is_new_epoch = header.leader_epoch() > last_epoch.max(*epochs.start());
        let is_huge = header.size() > BELIEVED_SIZE_MAX;
        if !(is_after_gap || is_new_epoch || is_huge) {
            return Ok(false);
        }
        let end = position + header.size() as u64;
        let following = self.bytes_from(end, HEADER_SIZE).await?;
        let Ok(next) = Header::parse(&following) else {
            return Ok(is_huge && following.iter().take(HEADER_SIZE).any(|&byte| byte != 0));
        };
        let is_overlapped = (first..header.next_offset()).contains(&next.base_offset());
        let is_outranked = (last_epoch..header.leader_epoch()).contains(&next.leader_epoch());
        Ok((is_after_gap && is_overlapped) || (is_new_epoch && is_outranked))
    }

    async fn header_at(&mut self, position: u64) -> io::Result<Option<Header>> {
        Ok(Header::parse(&self.bytes_from(position, HEADER_SIZE).await?).ok())
    }

    /// At least `size` bytes, unless the span or the file ends first.
    async fn bytes_from(&mut self, position: u64, size: usize) -> io::Result<Bytes> {
        let (limit, size) = (self.rest.bytes.end, size as u64);
        if position >= limit {
            return Ok(Bytes::new());
        }
        let window_end = self.window_start + self.window.len() as u64;
        if position < self.window_start || limit.min(position + size) > window_end {
            let end = limit.min(position + size.max(WINDOW_SIZE));
            (self.window, self.window_start) = (self.source.read(position..end).await?, position);
        }
        Ok(self.window.slice((position - self.window_start) as usize..))
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::*;
    use crate::model::Timestamp;
    use crate::record::{BatchBuilder, Codec};

    impl Source for Bytes {
        async fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
            Ok(self.slice(range.start as usize..range.end as usize))
        }

        fn epochs_at(&self, _: Offset) -> RangeInclusive<LeaderEpoch> {
            ANY_EPOCH
        }
    }

    /// The offsets of the sound batches in a segment of ten offsets, with a record in each batch.
    /// In the first batch the byte at `flipped` is damaged.
    fn sound_among(offsets: &[i64], flipped: Option<usize>) -> Vec<i64> {
        let encode = |&offset: &i64| {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(Timestamp(0), None, None);
            let mut batch = builder.finish();
            batch.header.place(Offset(offset), LeaderEpoch(0));
            batch.to_bytes()
        };
        let mut file = Vec::from_iter(offsets.iter().map(encode)).concat();
        flipped.into_iter().for_each(|at| file[at] ^= 8);
        let file = Bytes::from(file);
        let span = Span {
            bytes: 0..file.len() as u64,
            offsets: Offset(0)..Offset(10),
        };
        let (mut walk, mut sound) = (Walk::new(&file, span), Vec::new());
        while let Some(stretch) = block_on(walk.next()).unwrap() {
            if let Stretch::Sound { batch, .. } = stretch {
                sound.push(batch.header.base_offset().0);
            }
        }
        sound
    }

    #[test]
    fn of_two_batches_that_overlap_one_is_kept_only_if_its_successor_vouches_for_it() {
        assert_eq!(sound_among(&[4, 1, 2], None), [1, 2]);
        assert_eq!(sound_among(&[2, 1, 4], None), [4]);
    }

    #[test]
    fn a_batch_that_was_lowered_into_the_damaged_one_before_it_is_part_of_the_hole() {
        let (magic, width, record) = (16, 26, HEADER_SIZE);
        for flipped in [magic, width, record] {
            assert_eq!(sound_among(&[0, 0, 2], Some(flipped)), [2]);
            assert_eq!(sound_among(&[0, 1, 5], Some(flipped)), [1, 5]);
        }
    }
}
