//! Divides a segment into its sound batches and the holes between them.
//!
//! A batch is sound if its CRC matches and what no CRC covers fits its place: the length, the
//! base offset and the leader epoch. A hole ends at the next sound batch, so it is no wider
//! than the damage.
//!
//! In a log that was never compacted, a neighbour must confirm each base offset exactly. In any
//! other, a base offset is believed unless a neighbour contradicts it.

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

    /// Whether the batch at `position` needs no neighbour to confirm its base offset: because the
    /// log may have gaps, or a checksum covers it after all.
    fn is_offset_trusted_at(&self, position: u64) -> bool;
}

/// Stands for the end of a log whose end is not known.
pub const NO_END: Offset = Offset(i64::MAX);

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
        if let Some(batch) = self.sound_batch_at(position).await?
            && (batch.header.base_offset() == offset || self.source.is_offset_trusted_at(position))
        {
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
        let (mut position, mut is_first) = (start + 1, true);
        if let Some(header) = Header::unchecked(&self.bytes_from(start, HEADER_SIZE).await?) {
            let claimed = start + header.size() as u64;
            if let Some(batch) = self.sound_batch_at(claimed).await? {
                if self
                    .is_placed_after(&header, &batch.header, claimed)
                    .await?
                {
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
            if self.is_placed_after_hole(&header, position).await?
                || (std::mem::take(&mut is_first) && self.is_misframed(&header, position).await?)
            {
                return Ok(Some((position, header.base_offset())));
            }
            position += header.size() as u64;
        }
    }

    /// Whether to believe the base offset of `next`, which is at `position`, where the `damaged`
    /// batch claims to end. That one's width may be what is damaged, or its count.
    async fn is_placed_after(
        &mut self,
        damaged: &Header,
        next: &Header,
        position: u64,
    ) -> io::Result<bool> {
        let (first, base) = (self.rest.offsets.start, next.base_offset());
        let (skipped, count) = (base.0 - first.0, i64::from(damaged.record_count()));
        if !self.source.is_offset_trusted_at(position) {
            let width = (damaged.next_offset().0).wrapping_sub(damaged.base_offset().0);
            let is_adjacent = skipped > 0 && (skipped == width || skipped == count);
            return Ok(is_adjacent || self.is_continued(next, position).await?);
        }
        // Either may have been moved into the other.
        let is_overlap =
            base < damaged.next_offset() && (damaged.base_offset() > first || skipped < count);
        Ok(!(is_overlap && self.is_gap_after(next, position).await?))
    }

    /// The same, where nothing before the batch can be read.
    async fn is_placed_after_hole(&mut self, header: &Header, position: u64) -> io::Result<bool> {
        if !self.source.is_offset_trusted_at(position) {
            return self.is_continued(header, position).await;
        }
        // One that leaves the hole no offset, and a gap behind itself, has been lowered.
        let is_lowest = header.base_offset() == self.rest.offsets.start;
        Ok(!(is_lowest && self.is_gap_after(header, position).await?))
    }

    /// Whether all before `position` is one batch with a wrong length, which `next` follows on from.
    async fn is_misframed(&mut self, next: &Header, position: u64) -> io::Result<bool> {
        let (start, first) = (self.rest.bytes.start, self.rest.offsets.start);
        let size = (position - start) as usize;
        if size > BELIEVED_SIZE_MAX {
            return Ok(false);
        }
        let bytes = self.bytes_from(start, size).await?;
        let batch = bytes.get(..size).and_then(Batch::reframed);
        let end = |it: Batch| first.after(it.header.record_count().into());
        Ok(batch.map(end) == Some(next.base_offset()))
    }

    /// Whether what follows the batch at `position` starts at its next offset.
    async fn is_continued(&mut self, header: &Header, position: u64) -> io::Result<bool> {
        let following = self.bytes_from(position + header.size() as u64, HEADER_SIZE);
        let (following, next) = (following.await?, header.next_offset());
        Ok(next == self.rest.offsets.end || following.starts_with(&next.0.to_be_bytes()))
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
        self.rest.offsets.end < NO_END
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

    struct File {
        bytes: Bytes,
        has_gaps: bool,
    }

    impl Source for File {
        async fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
            Ok(self.bytes.slice(range.start as usize..range.end as usize))
        }

        fn epochs_at(&self, _: Offset) -> RangeInclusive<LeaderEpoch> {
            ANY_EPOCH
        }

        fn is_offset_trusted_at(&self, _: u64) -> bool {
            self.has_gaps
        }
    }

    const LENGTH: usize = 11;
    const MAGIC: usize = 16;
    const WIDTH: usize = 26;
    const COUNT: usize = 60;
    const RECORD: usize = HEADER_SIZE;

    fn sound_among(offsets: &[i64], flipped: Option<usize>) -> Vec<i64> {
        walk(offsets, flipped, true)
    }

    /// The offsets of the sound batches in a segment of ten offsets, with a record in each batch.
    /// In the first batch the byte at `flipped` is damaged.
    fn walk(offsets: &[i64], flipped: Option<usize>, has_gaps: bool) -> Vec<i64> {
        let encode = |&offset: &i64| {
            let mut builder = BatchBuilder::new(Codec::None);
            builder.push(Timestamp(0), None, None);
            let mut batch = builder.finish();
            batch.header.place(Offset(offset), LeaderEpoch(0));
            batch.to_bytes()
        };
        let mut file = Vec::from_iter(offsets.iter().map(encode)).concat();
        flipped.into_iter().for_each(|at| file[at] ^= 8);
        let span = Span {
            bytes: 0..file.len() as u64,
            offsets: Offset(0)..Offset(10),
        };
        let bytes = file.into();
        let file = File { bytes, has_gaps };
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
        for flipped in [MAGIC, WIDTH, RECORD] {
            assert_eq!(sound_among(&[0, 0, 2], Some(flipped)), [2]);
            assert_eq!(sound_among(&[0, 1, 5], Some(flipped)), [1, 5]);
        }
    }

    #[test]
    fn without_gaps_only_an_offset_that_a_neighbour_confirms_is_believed() {
        assert_eq!(walk(&[0, 1, 5], None, false), [0, 1]);
        assert_eq!(walk(&[0, 4, 7, 3, 4], None, false), [0, 3, 4]);
        for flipped in [LENGTH, MAGIC, WIDTH, COUNT, RECORD] {
            assert_eq!(walk(&[0, 1], Some(flipped), false), [1]);
            assert_eq!(walk(&[0, 1, 2], Some(flipped), false), [1, 2]);
            assert_eq!(walk(&[0, 3], Some(flipped), false), [0; 0]);
        }
    }
}
