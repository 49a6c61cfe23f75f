//! Damage that a running broker meets in a segment: naming it, and mending it in place.
//!
//! Whatever read meets it, the segment is named once and queued. Its holes can then be filled
//! with another replica's batches. That drops nothing, so replicas that are damaged in different
//! places mend each other.
//!
//! # Invariants
//! - Only bytes within a hole change. A crash leaves a smaller hole, or the same one.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::ops::{Range, RangeInclusive};
use std::path::PathBuf;
use std::rc::Rc;

use bytes::Bytes;

use super::chain::{BLOCK, block_ceiling, block_floor};
use super::layout::Kind;
use super::log::{Log, State};
use super::read::ReadError;
use super::store::Store;
use super::walk::{ANY_EPOCH, Source, Span, Stretch, Walk};
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::runtime::{Durability, PAGE_SIZE_MAX, Presence, Signal};

/// A segment, by its base offset.
type SegmentId = (PartitionId, Offset);

/// The segments of one store that are known to be damaged.
#[derive(Default)]
pub struct Casualties {
    known: RefCell<BTreeSet<SegmentId>>,
    unattended: RefCell<VecDeque<SegmentId>>,
    added: Signal,
}

/// Where a segment lacks batches.
pub struct Hole {
    pub span: Span,
    pub path: PathBuf,
    segment: Offset,
    rewrites: (u32, u32),
}

impl State {
    /// Changes whenever a position in a segment may have come to mean other batches.
    fn rewrites(&self) -> (u32, u32) {
        (self.cuts_made, self.cleaning.swaps_made)
    }
}

impl Store {
    /// Gives each damaged segment once, and again only after [`Self::forget_damage`].
    pub async fn next_damaged_segment(&self) -> SegmentId {
        let casualties = &self.volume.casualties;
        loop {
            if let Some(segment) = casualties.unattended.borrow_mut().pop_front() {
                return segment;
            }
            casualties.added.take().await;
        }
    }

    pub fn forget_damage(&self, segment: SegmentId) {
        self.volume.casualties.known.borrow_mut().remove(&segment);
    }

    pub fn damaged_segments(&self) -> usize {
        self.volume.casualties.known.borrow().len()
    }

    /// See [`Log::refetch_from`].
    pub fn set_refetch_from(&self, log: &Rc<Log>, from: Option<Offset>) {
        let state = &mut *log.state.borrow_mut();
        if std::mem::replace(&mut state.refetch_from, from) != from {
            self.note_tidying(log, state);
        }
    }
}

impl Log {
    /// Where the log lacks records that another replica may have. If it comes to follow one, it
    /// is to be cut here first.
    pub fn refetch_from(&self) -> Option<Offset> {
        self.state.borrow().refetch_from
    }

    /// Notes that reading the segment at `base` failed, if that shows damage.
    pub(super) fn note_failure(&self, base: Offset, error: ReadError) -> ReadError {
        let error = match error {
            ReadError::Disk(cause) if cause.kind() == io::ErrorKind::NotFound => {
                let path = self.path().join(Kind::Log.file_name(base));
                ReadError::Damaged { path, position: 0 }
            }
            ReadError::Damaged { .. } => error,
            other => return other,
        };
        let (casualties, segment) = (&self.volume.casualties, (self.id, base));
        if casualties.known.borrow_mut().insert(segment) {
            tracing::error!("{error}");
            casualties.unattended.borrow_mut().push_back(segment);
            casualties.added.raise();
        }
        error
    }

    /// Whether the log still has a segment that starts at `base`.
    pub fn has_segment(&self, base: Offset) -> bool {
        let state = self.state.borrow();
        !state.closed && state.spans().any(|(segment, _)| segment.base() == base)
    }

    /// The first hole in the segment at `base`, from the start of an `earlier` one on.
    pub async fn find_hole(
        &self,
        base: Offset,
        earlier: Option<&Hole>,
    ) -> Result<Option<Hole>, ReadError> {
        let _files = self.share_files().await?;
        if !self.has_segment(base) {
            return Ok(None);
        }
        let (mut span, rewrites) = {
            let state = self.state.borrow();
            let span = state.segment(base).uncached(state.segment_end(base));
            (span, state.rewrites())
        };
        if let Some(earlier) = earlier.filter(|earlier| earlier.rewrites == rewrites) {
            span.bytes.start = earlier.span.bytes.start;
            span.offsets.start = earlier.span.offsets.start;
        }
        let path = self.path().join(Kind::Log.file_name(base));
        let file = SegmentFile { log: self, path };
        let mut walk = Walk::new(&file, span);
        while let Some(stretch) = walk.next().await? {
            if let Stretch::Hole(span) = stretch {
                return Ok(Some(Hole {
                    span,
                    path: file.path.clone(),
                    segment: base,
                    rewrites,
                }));
            }
        }
        Ok(None)
    }

    /// Durably writes `bytes` at `position`, which must lie within the hole.
    pub async fn fill(&self, hole: &Hole, position: u64, bytes: &[u8]) -> Result<(), ReadError> {
        let Range { start, end } = hole.span.bytes;
        assert!(start <= position && position + bytes.len() as u64 <= end);
        let _files = self.share_files().await?;
        let _folder = self.folder.lock().await;
        if self.state.borrow().rewrites() != hole.rewrites || !self.has_segment(hole.segment) {
            return Err(ReadError::Truncated);
        }
        let (volume, path) = (&*self.volume, &hole.path);
        let step = PAGE_SIZE_MAX - 2 * BLOCK as usize;
        for (piece, position) in bytes.chunks(step).zip((position..).step_by(step)) {
            self.overwrite(path.clone(), position, piece).await?;
        }
        let length = self.length(hole.segment, Kind::Log);
        if volume.disk.length(path).await? > length {
            volume.disk.set_length(path, length).await?;
        }
        volume.disk.sync(path).await?;
        volume.disk.sync(&self.path()).await?;
        volume.streams.borrow_mut().forget(self.id);
        // The damage may have foiled an attempt to rebuild the indexes.
        self.state.borrow_mut().segment_mut(hole.segment).reindexed = false;
        Ok(())
    }

    /// Keeps the other bytes of the blocks that it touches.
    async fn overwrite(&self, path: PathBuf, position: u64, bytes: &[u8]) -> io::Result<()> {
        let file = self.volume.open(&path, Presence::Optional).await?;
        let (start, end) = (
            block_floor(position),
            block_ceiling(position + bytes.len() as u64),
        );
        let source = SegmentFile { log: self, path };
        let mut blocks = Vec::from(source.read(start..end).await?);
        blocks.resize((end - start) as usize, 0);
        blocks[(position - start) as usize..][..bytes.len()].copy_from_slice(bytes);
        let mut page = self.volume.pages.take(blocks.len());
        page.push(&blocks);
        let write = file.write(start, vec![page.into_slice()], Durability::Written);
        write.await
    }
}

struct SegmentFile<'a> {
    log: &'a Log,
    path: PathBuf,
}

impl Source for SegmentFile<'_> {
    async fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        let volume = &self.log.volume;
        let end = range.end.min(volume.length(&self.path).await?.unwrap_or(0));
        let mut bytes = Vec::new();
        if range.start < end {
            let read = volume.read_into(&self.path, range.start..end, &mut bytes);
            read.await?;
        }
        Ok(bytes.into())
    }

    fn epochs_at(&self, offset: Offset) -> RangeInclusive<LeaderEpoch> {
        let epoch = self.log.epoch_at(offset);
        epoch.map_or(ANY_EPOCH, |epoch| epoch..=epoch)
    }

    fn is_offset_trusted_at(&self, _: u64) -> bool {
        self.log.has_gaps()
    }
}
