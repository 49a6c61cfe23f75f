//! One log as its files and the journal have it, byte for byte.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::{Range, RangeInclusive};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;
use futures::FutureExt;

use super::{at, if_present, length, names_in};
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::record::Batch;
use crate::storage::layout::{self, Kind};
use crate::storage::segment::StoredSegment;
use crate::storage::snapshot::{LogState, Outline};
use crate::storage::swap::Swap;
use crate::storage::walk::{ANY_EPOCH, NO_END, Source, Span, Stretch, Walk};

pub struct StoredLog {
    pub id: PartitionId,
    pub folder: PathBuf,
    /// As of its checkpoint. It is empty if it has none.
    pub state: LogState,
    /// Whether its checkpoint is lost, so that only its files tell what it holds.
    pub is_unaccounted: bool,
    /// Whether its files may hold acknowledged records of which the journal no longer tells.
    pub is_open_ended: bool,
    /// An offset that it is known to have reached.
    pub least_end: Offset,
    pub latest_epoch: LeaderEpoch,
    pub segments: BTreeMap<Offset, SegmentContents>,
    /// Where the compacted segments are that have yet to take their places.
    pub staging: Option<PathBuf>,
}

#[derive(Default)]
pub struct SegmentContents {
    pub stored: Option<StoredSegment>,
    /// What the checkpoint and the journal vouch for.
    pub size: u64,
    /// In order, and all beyond what the checkpoint covers.
    pub pieces: Vec<Piece>,
}

/// Bytes of a segment that a journal file holds.
pub struct Piece {
    pub bytes: Range<u64>,
    pub journal: Rc<File>,
    pub position: u64,
    /// Whether its commit's checksum matches.
    pub is_whole: bool,
}

/// A batch, or a hole, as a listing shows it.
pub struct Listed<'a> {
    pub topic: &'a Arc<str>,
    pub partition: i32,
    pub segment: &'a Path,
    pub bytes: Range<u64>,
    /// Records before this are deleted.
    pub log_start: Offset,
    /// `None` for a hole.
    pub batch: Option<Batch>,
}

impl SegmentContents {
    /// What the checkpoint vouches for.
    pub fn synced_size(&self) -> u64 {
        self.stored.map_or(0, |stored| stored.summary.size)
    }
}

impl StoredLog {
    pub fn new(id: PartitionId, folder: PathBuf, mut state: LogState, own_folder: &Path) -> Self {
        let outline = &mut state.outline;
        outline.cleaning.has_gaps |= folder.join(layout::GAPS_NOTE).exists();
        let swap = outline.cleaning.swap.take();
        let mut stored = outline.segments.clone();
        if let Some(swap) = &swap {
            stored.retain(|it| swap.replaced.binary_search(&it.summary.base).is_err());
            stored.extend(&swap.segments);
        }
        let contents = |stored: StoredSegment| SegmentContents {
            stored: Some(stored),
            size: stored.summary.size,
            pieces: Vec::new(),
        };
        let staging = swap.as_ref().map(|swap| own_folder.join(&swap.folder));
        outline.cleaning.swap = swap;
        Self {
            id,
            folder,
            is_unaccounted: false,
            is_open_ended: false,
            least_end: Offset(0),
            latest_epoch: *ANY_EPOCH.end(),
            segments: (stored.into_iter().map(|it| (it.summary.base, contents(it)))).collect(),
            staging,
            state,
        }
    }

    pub fn outline(&self) -> &Outline {
        &self.state.outline
    }

    /// The segment that was being appended to at the checkpoint.
    pub fn checkpointed_active(&self) -> Option<Offset> {
        self.outline().segments.last().map(|it| it.summary.base)
    }

    /// For a log whose checkpoint is lost, and whose files may be half swapped.
    pub fn resume(&mut self, swap: Box<Swap>, own_folder: &Path) {
        for new in &swap.segments {
            self.segments.entry(new.summary.base).or_default();
        }
        self.staging = Some(own_folder.join(&swap.folder));
        self.state.outline.cleaning.swap = Some(swap);
    }

    /// Takes in the segment files that were begun after the checkpoint.
    pub fn open_end(&mut self) -> io::Result<()> {
        self.is_open_ended = true;
        for name in names_in(&self.folder)? {
            let base = layout::segment_of(&name).filter(|&base| Kind::Log.file_name(base) == name);
            let is_later = |&base: &Offset| Some(base) > self.checkpointed_active();
            if let Some(base) = base.filter(|base| is_later(base) && !self.is_replaced(base)) {
                self.segments.entry(base).or_default();
            }
        }
        Ok(())
    }

    fn is_replaced(&self, base: &Offset) -> bool {
        let swap = self.outline().cleaning.swap.as_ref();
        swap.is_some_and(|swap| swap.replaced.binary_search(base).is_ok())
    }

    pub fn path(&self, base: Offset, kind: Kind) -> PathBuf {
        let name = kind.file_name(base);
        let staged = self.staging.as_ref().map(|staging| staging.join(&name));
        (staged.filter(|path| path.exists())).unwrap_or_else(|| self.folder.join(name))
    }

    /// `None` if the segment's file is missing.
    pub fn length(&self, base: Offset) -> io::Result<Option<u64>> {
        length(&self.path(base, Kind::Log))
    }

    /// The segments that hold records which are not deleted.
    pub fn live_bases(&self) -> impl Iterator<Item = Offset> {
        let mut earlier = self.segments.range(..=self.outline().start_offset);
        let first = earlier.next_back().map_or(Offset(0), |(&base, _)| base);
        self.segments.range(first..).map(|(&base, _)| base)
    }

    pub fn next_base(&self, base: Offset) -> Option<Offset> {
        let mut later = self.segments.range(base.after(1)..);
        later.next().map(|(&base, _)| base)
    }

    /// What the checkpoint covers of a segment, and what came later.
    pub fn spans(&self, base: Offset) -> io::Result<[Span; 2]> {
        let segment = &self.segments[&base];
        let end = self.next_base(base).unwrap_or(NO_END);
        let synced_end = match segment.stored {
            Some(_) => end.min(self.outline().end_offset),
            None => base,
        };
        let is_open = self.is_open_ended && Some(base) >= self.checkpointed_active();
        let length = if is_open { self.length(base)? } else { None };
        let synced = Span {
            bytes: 0..segment.synced_size(),
            offsets: base..synced_end,
        };
        let later = Span {
            bytes: synced.bytes.end..segment.size.max(length.unwrap_or(0)),
            offsets: synced_end..end,
        };
        Ok([synced, later])
    }

    /// `progress` is told of the bytes that are read.
    pub fn open<'a>(&'a self, base: Offset, progress: &'a dyn Fn(u64)) -> io::Result<Reader<'a>> {
        let path = self.path(base, Kind::Log);
        Ok(Reader {
            file: if_present(&path, File::open(&path))?,
            length: self.length(base)?.unwrap_or(0),
            path,
            log: self,
            pieces: &self.segments[&base].pieces,
            progress,
        })
    }
}

pub struct Reader<'a> {
    pub path: PathBuf,
    length: u64,
    file: Option<File>,
    log: &'a StoredLog,
    pieces: &'a [Piece],
    progress: &'a dyn Fn(u64),
}

impl Reader<'_> {
    /// Where both the file and the journal end.
    pub fn held(&self) -> u64 {
        (self.pieces.last()).map_or(self.length, |it| it.bytes.end.max(self.length))
    }

    /// Fewer where no more are held.
    pub fn bytes(&self, range: Range<u64>) -> io::Result<Bytes> {
        let (start, end) = (range.start, range.end.min(self.held()).max(range.start));
        let mut bytes = vec![0; (end - start) as usize];
        if let Some(file) = &self.file {
            let in_file = &mut bytes[..self.length.min(end).saturating_sub(start) as usize];
            file.read_exact_at(in_file, start).map_err(at(&self.path))?;
        }
        let first = self.pieces.partition_point(|it| it.bytes.end <= start);
        for piece in (self.pieces[first..].iter()).take_while(|it| it.bytes.start < end) {
            let (from, to) = (piece.bytes.start.max(start), piece.bytes.end.min(end));
            let part = &mut bytes[(from - start) as usize..(to - start) as usize];
            (piece.journal).read_exact_at(part, piece.position + from - piece.bytes.start)?;
        }
        (self.progress)(end - start);
        Ok(bytes.into())
    }

    pub fn walk(
        &self,
        span: Span,
        mut visit: impl FnMut(Stretch) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut walk = Walk::new(self, span);
        while let Some(stretch) = walk.next().now_or_never().expect("no read waits")? {
            visit(stretch)?;
        }
        Ok(())
    }

    /// Whether a hole is only the zeros with which a file in use ends.
    pub fn is_padding(&self, hole: &Span, vouched_size: u64) -> io::Result<bool> {
        if hole.bytes.start < vouched_size || hole.bytes.end < self.length {
            return Ok(false);
        }
        let mut is_zero = true;
        self.for_each_piece(hole.bytes.clone(), |bytes| {
            is_zero &= bytes.iter().all(|&byte| byte == 0);
            Ok(())
        })?;
        Ok(is_zero)
    }

    pub fn for_each_piece(
        &self,
        range: Range<u64>,
        mut visit: impl FnMut(&[u8]) -> io::Result<()>,
    ) -> io::Result<()> {
        const PIECE_SIZE: u64 = 1 << 20;
        let mut starts = range.clone().step_by(PIECE_SIZE as usize);
        starts.try_for_each(|start| visit(&self.bytes(start..range.end.min(start + PIECE_SIZE))?))
    }
}

impl Source for Reader<'_> {
    async fn read(&self, range: Range<u64>) -> io::Result<Bytes> {
        self.bytes(range)
    }

    fn epochs_at(&self, offset: Offset) -> RangeInclusive<LeaderEpoch> {
        let outline = self.log.outline();
        match outline.epochs.at(offset) {
            Some(epoch) if offset < outline.end_offset => epoch..=epoch,
            least => {
                let least = least.unwrap_or_default();
                least..=self.log.latest_epoch.max(least)
            }
        }
    }

    fn is_offset_trusted_at(&self, position: u64) -> bool {
        let piece = self.pieces.partition_point(|it| it.bytes.end <= position);
        let vouches = |piece: &Piece| piece.is_whole && piece.bytes.start <= position;
        self.pieces.get(piece).is_some_and(vouches) || self.log.outline().cleaning.has_gaps
    }
}
