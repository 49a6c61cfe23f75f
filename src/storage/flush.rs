//! Writes a log's tail pages and index entries to its files.
//!
//! A flush first plans, without waiting, how far each file will reach. A snapshot taken with
//! the plan therefore describes the files exactly, whatever is appended meanwhile.

use std::collections::BTreeSet;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};

use bytes::Bytes;

use super::chain::{BLOCK, Chain, block_ceiling, block_floor};
use super::layout::{self, Kind, PerKind};
use super::log::{Log, State};
use super::segment::Segment;
use super::snapshot::{LogState, Outline};
use super::space::Need;
use super::trash::Trash;
use super::volume::ignore_missing;
use crate::model::Offset;
use crate::runtime::{BLOCK_SIZE, Durability, File, Presence, is_disk_full};

/// The most bytes in one write: 1,024 slices even if each is one block.
const WRITE_SIZE_MAX: u64 = 1024 * BLOCK;

/// A busy segment's file doubles, by at most this much at a time.
const ALLOCATION_STEP_MAX: u64 = 64 << 20;

/// How much of the active segment a flush writes. Sealed ones are always settled.
#[derive(Clone, Copy, PartialEq)]
pub enum Reach {
    /// Whole blocks of committed records.
    Blocks,
    /// Every record, for a checkpoint.
    Records,
    /// Every record, and the padding is cut off. A few index entries may go on waiting.
    Quiet,
    /// Everything, and the padding is cut off, so that Kafka's tools can read the files.
    Settled,
}

/// What is known of a log's folder.
pub struct Folder {
    pub exists: bool,
    /// Whether the names of the folder and of all its segments are durable.
    names_synced: bool,
    pub has_gaps_note: bool,
    /// Whether the files may have bytes left from before a crash or a cut.
    pub suspect: bool,
    /// What has changed since the last snapshot.
    pub unsynced: BTreeSet<PathBuf>,
}

impl Folder {
    pub fn new(exists: bool, has_gaps: bool) -> Self {
        Self {
            exists,
            names_synced: exists,
            has_gaps_note: has_gaps,
            suspect: false,
            unsynced: BTreeSet::new(),
        }
    }
}

/// A log's encoded state, which is durable once these paths are synced.
pub struct Snapshot {
    pub state: Bytes,
    pub unsynced: BTreeSet<PathBuf>,
}

/// How far one segment's files are to be written, by [`Kind`].
struct Step {
    base: Offset,
    ends: PerKind<u64>,
    trim: bool,
}

impl State {
    fn plan(&self, reach: Reach) -> Vec<Step> {
        let active = self.segments.len() - 1;
        let settled = self.segments.range(..active).rposition(Segment::is_settled);
        let step = |index: usize| {
            let segment = &self.segments[index];
            let reach = if index == active {
                reach
            } else {
                Reach::Settled
            };
            let [size, offset_index, time_index, aborts] = segment.sizes();
            let ends = match reach {
                Reach::Blocks => {
                    [segment.committed, offset_index, time_index, aborts].map(block_floor)
                }
                Reach::Records => [
                    size,
                    segment.offset_index.due(size),
                    segment.time_index.due(size),
                    aborts,
                ],
                Reach::Quiet => segment.quiet_ends(),
                Reach::Settled => segment.sizes(),
            };
            Step {
                base: segment.base(),
                ends: std::array::from_fn(|kind| ends[kind].max(segment.written_ends()[kind])),
                trim: matches!(reach, Reach::Quiet | Reach::Settled),
            }
        };
        (settled.map_or(0, |index| index + 1)..=active)
            .map(step)
            .collect()
    }
}

impl Log {
    pub(super) async fn flush(&self, reach: Reach) -> io::Result<()> {
        let mut folder = self.folder.lock().await;
        if self.is_closed() {
            return Ok(());
        }
        let plan = self.state.borrow().plan(reach);
        self.carry_out(plan, &mut folder).await
    }

    /// Makes or trims the active segment's files after a cut, whatever they held before.
    pub(super) async fn trim_after_cut(&self, folder: &mut Folder) -> io::Result<()> {
        folder.suspect = true;
        let plan = self.state.borrow().plan(Reach::Settled);
        self.carry_out(plan, folder).await?;
        folder.suspect = false;
        Ok(())
    }

    /// Writes every record, and describes the log as it then stands. `None` if it is closed.
    pub(super) async fn snapshot(&self, reach: Reach) -> io::Result<Option<Snapshot>> {
        assert!(reach != Reach::Blocks);
        let mut folder = self.folder.lock().await;
        if self.is_closed() {
            return Ok(None);
        }
        let plan = self.state.borrow().plan(reach);
        let state = self.encode(plan.last().expect("the active segment has a step").ends);
        self.carry_out(plan, &mut folder).await?;
        Ok(Some(Snapshot {
            state,
            unsynced: std::mem::take(&mut folder.unsynced),
        }))
    }

    /// The log's state once the active segment's files reach `ends`, and all others are settled.
    pub(super) fn encode(&self, ends: PerKind<u64>) -> Bytes {
        let state = self.state.borrow();
        let stored = |segment: &Segment| {
            segment.stored(if segment.base() == state.active().base() {
                ends
            } else {
                segment.sizes()
            })
        };
        let outline = Outline {
            topic: self.topic.clone(),
            start_offset: state.start_offset,
            high_watermark: state.high_watermark,
            end_offset: state.end_offset,
            aborts_end: state.recent_aborts.end(),
            segments: state.segments.iter().map(stored).collect(),
            epochs: state.epochs.clone(),
            cleaning: state.cleaning.clone(),
            limits: state.limits,
            refetch_from: state.refetch_from,
        };
        LogState::encode(&outline, &state.producers)
    }

    /// Commits a range that ends at a block boundary by writing it straight to its segment.
    pub(super) async fn write_through(&self, base: Offset, range: Range<u64>) -> io::Result<()> {
        let mut folder = self.folder.lock().await;
        if self.is_closed() {
            return Ok(());
        }
        self.unless_discarded(self.write_range(base, range, &mut folder).await)
    }

    /// Writes that wait for space are given up when their log is discarded, which makes space.
    fn unless_discarded(&self, outcome: io::Result<()>) -> io::Result<()> {
        match outcome {
            Err(error) if is_disk_full(&error) && self.is_closed() => Ok(()),
            outcome => outcome,
        }
    }

    async fn write_range(
        &self,
        base: Offset,
        range: Range<u64>,
        folder: &mut Folder,
    ) -> io::Result<()> {
        let (volume, path) = (&self.volume, self.path());
        let synced = volume.durability == Durability::Synced;
        self.create_files(base, &path, folder).await?;
        self.note_gaps(&path, folder).await?;
        if synced && !folder.names_synced {
            futures::try_join!(volume.disk.sync(&path), volume.disk.sync(&volume.root))?;
            folder.names_synced = true;
        }
        let file_path = path.join(Kind::Log.file_name(base));
        let file = volume.open(&file_path, Presence::Optional).await?;
        self.allocate(&*file, base, range.end).await?;
        let written = self.state.borrow().segment(base).written;
        self.write(&*file, base, Kind::Log, range.end, volume.durability)
            .await?;
        // A flush that came first has written part of the range without syncing it.
        if synced && written > range.start {
            file.sync().await?;
        }
        folder.unsynced.insert(file_path);
        Ok(())
    }

    /// Spares a synced write the cost of growing the file.
    async fn allocate(&self, file: &dyn File, base: Offset, end: u64) -> io::Result<()> {
        if end <= self.length(base, Kind::Log) {
            return Ok(());
        }
        let limit = self.state.borrow().limits.bytes;
        let length = block_ceiling((end + end.min(ALLOCATION_STEP_MAX)).min(limit)).max(end);
        if self.volume.claim_space(length - end, Need::Records) {
            file.allocate(length).await?;
            self.set_length(base, Kind::Log, length);
        }
        Ok(())
    }

    async fn carry_out(&self, plan: Vec<Step>, folder: &mut Folder) -> io::Result<()> {
        self.unless_discarded(self.take_steps(plan, folder).await)
    }

    async fn take_steps(&self, plan: Vec<Step>, folder: &mut Folder) -> io::Result<()> {
        let path = self.path();
        for step in plan {
            self.create_files(step.base, &path, folder).await?;
            self.note_gaps(&path, folder).await?;
            for kind in Kind::ALL {
                self.update_file(&step, kind, &path, folder).await?;
            }
        }
        if std::mem::take(&mut self.state.borrow_mut().epochs_changed) {
            let text = self.state.borrow().epochs.to_text();
            self.write_text(path.join(layout::EPOCHS), text, folder)
                .await?;
        }
        Ok(())
    }

    async fn update_file(
        &self,
        &Step { base, ends, trim }: &Step,
        kind: Kind,
        path: &Path,
        folder: &mut Folder,
    ) -> io::Result<()> {
        let (volume, end) = (&self.volume, ends[kind as usize]);
        let written = self.state.borrow().segment(base).written_ends()[kind as usize];
        let behind = end > written;
        if !behind && !trim {
            return Ok(());
        }
        let file_path = path.join(kind.file_name(base));
        if behind {
            // What a lost file held is found missing by whoever reads it, and stops no append.
            let file = volume.open(&file_path, Presence::Optional).await?;
            self.write(&*file, base, kind, end, Durability::Written)
                .await?;
        }
        let padded = trim && self.length(base, kind) != end;
        let is_optional = kind == Kind::AbortIndex;
        if padded {
            if is_optional && end == 0 {
                ignore_missing(volume.disk.remove_file(&file_path).await)?;
            } else {
                volume.disk.set_length(&file_path, end).await?;
            }
            self.set_length(base, kind, end);
        }
        if trim || kind != Kind::Log {
            volume.close(&file_path);
        }
        if behind || padded {
            folder.unsynced.insert(file_path);
            if is_optional && written == 0 {
                folder.unsynced.insert(path.to_owned());
            }
        }
        Ok(())
    }

    async fn create_files(&self, base: Offset, path: &Path, folder: &mut Folder) -> io::Result<()> {
        if self.state.borrow().segment(base).lengths.is_some() {
            return Ok(());
        }
        let volume = &self.volume;
        if !folder.exists {
            volume.disk.create_folder(path).await?;
            folder.exists = true;
            let metadata = layout::partition_metadata(self.id.topic);
            self.write_text(path.join(layout::PARTITION_METADATA), metadata, folder)
                .await?;
            folder.unsynced.insert(volume.root.clone());
        }
        volume
            .open(&path.join(Kind::Log.file_name(base)), Presence::Optional)
            .await?;
        let has_aborts = self.state.borrow().segment(base).aborts.index.size() > 0;
        let aborts = has_aborts.then_some(Kind::AbortIndex);
        for index in [Kind::OffsetIndex, Kind::TimeIndex]
            .into_iter()
            .chain(aborts)
        {
            volume
                .disk
                .open(&path.join(index.file_name(base)), Presence::Optional)
                .await?;
        }
        folder.unsynced.insert(path.to_owned());
        folder.names_synced = false;
        let length = if folder.suspect { u64::MAX } else { 0 };
        self.state.borrow_mut().segment_mut(base).lengths = Some(Kind::ALL.map(|_| length));
        Ok(())
    }

    /// Durably, before a file has a gap, so that none is taken for damage if the checkpoint is lost.
    async fn note_gaps(&self, path: &Path, folder: &mut Folder) -> io::Result<()> {
        if self.state.borrow().cleaning.has_gaps && !folder.has_gaps_note {
            let (disk, note) = (&self.volume.disk, path.join(layout::GAPS_NOTE));
            disk.write(&note, Vec::new()).await?;
            disk.sync(path).await?;
            folder.has_gaps_note = true;
        }
        Ok(())
    }

    pub(super) async fn write_text(
        &self,
        path: PathBuf,
        text: String,
        folder: &mut Folder,
    ) -> io::Result<()> {
        self.volume.disk.write(&path, text.into_bytes()).await?;
        folder.unsynced.insert(path);
        Ok(())
    }

    /// Continues one of a segment's files up to `end`.
    async fn write(
        &self,
        file: &dyn File,
        base: Offset,
        kind: Kind,
        end: u64,
        durability: Durability,
    ) -> io::Result<()> {
        let volume = &self.volume;
        loop {
            let from = self.state.borrow().segment(base).written_ends()[kind as usize];
            if from >= end {
                return Ok(());
            }
            let (start, to) = (
                block_floor(from),
                end.min(block_floor(from) + WRITE_SIZE_MAX),
            );
            let entries = self
                .state
                .borrow_mut()
                .segment_mut(base)
                .index_mut(kind)
                .map(|index| {
                    let mut chain = Chain::starting_at(from);
                    chain.append(
                        &index.unwritten[..(to - from) as usize],
                        0,
                        &volume.pages,
                        &volume.tails,
                    );
                    chain
                });
            let held_from = entries.as_ref().map_or_else(
                || self.state.borrow().segment(base).tail.start(),
                Chain::start,
            );
            let head = match start < held_from {
                true => Some(
                    file.read(start, volume.pages.take(BLOCK_SIZE), BLOCK_SIZE)
                        .await?,
                ),
                false => None,
            };
            let blocks = {
                let state = self.state.borrow();
                let source = entries.as_ref().unwrap_or(&state.segment(base).tail);
                source.blocks(from..to, head.as_deref(), &volume.pages)
            };
            file.write(start, blocks, durability).await?;
            self.set_length(base, kind, self.length(base, kind).max(block_ceiling(to)));
            let mut state = self.state.borrow_mut();
            let segment = state.segment_mut(base);
            match segment.index_mut(kind) {
                Some(index) => index.mark_written(to),
                None => segment.written = to,
            }
        }
    }

    pub(super) fn length(&self, base: Offset, kind: Kind) -> u64 {
        self.state
            .borrow()
            .segment(base)
            .lengths
            .map_or(0, |lengths| lengths[kind as usize])
    }

    pub(super) fn set_length(&self, base: Offset, kind: Kind, length: u64) {
        self.state
            .borrow_mut()
            .segment_mut(base)
            .lengths
            .get_or_insert_default()[kind as usize] = length;
    }

    /// Waits out the reads and writes of a closed log, and moves its folder away if it has one.
    pub(super) async fn discard(&self, trash: &Trash) -> io::Result<()> {
        let abandonment = self.volume.guard.abandon(self.path());
        let _files = self.files.write().await;
        let mut folder = self.folder.lock().await;
        drop(abandonment);
        for segment in &mut self.state.borrow_mut().segments {
            for path in self.segment_paths(segment.base()) {
                self.volume.close(&path);
            }
            segment.discard_tail();
        }
        if std::mem::take(&mut folder.exists) {
            trash.put(&self.volume, &self.path()).await?;
        }
        Ok(())
    }
}
