//! Writes compacted segments to a folder of their own, merging those that have become small.
//!
//! They are written as a log that no store knows, so their files and indexes are made by the
//! same code as all others.

use std::io;
use std::rc::Rc;

use super::checkpoint::sync_paths;
use super::cleaning::Progress;
use super::flush::Reach;
use super::layout;
use super::log::Log;
use super::segment::{Segment, Summary};
use super::swap::Swap;
use super::trash::Trash;
use crate::model::{Offset, Timestamp};
use crate::producer::Aborted;
use crate::record::Batch;

const PARALLEL_SYNCS: usize = 4;

/// A sealed segment that is to be compacted.
#[derive(Clone, Copy)]
pub struct Source {
    pub summary: Summary,
    /// The next segment's base offset.
    pub end: Offset,
}

pub struct Staging {
    name: String,
    log: Rc<Log>,
    replaced: Vec<Offset>,
    /// When the current source was last appended to.
    appended: Timestamp,
}

impl Staging {
    /// For the segments of `original` from the one at `base`. The folder is made later.
    pub fn new(original: &Log, name: String, base: Offset) -> Self {
        let volume = original.volume.clone();
        let folder = layout::own_folder(&volume.root).join(&name);
        let limits = original.state.borrow().limits;
        let mut log = Log::new(volume, original.id, original.topic.clone(), limits);
        let unshared = Rc::get_mut(&mut log).expect("the log is new");
        unshared.staging = Some(folder.into());
        let state = unshared.state.get_mut();
        (state.segments[0], state.epochs_changed) = (Segment::new(base), false);
        Self {
            name,
            log,
            replaced: Vec::new(),
            appended: Timestamp::NONE,
        }
    }

    pub fn size(&self) -> u64 {
        self.log.size()
    }

    /// Starts on the next source: in the same segment if all of it would fit there.
    pub fn begin(&mut self, Source { summary, end }: Source, by_age_too: bool) {
        let state = &mut *self.log.state.borrow_mut();
        let (merged, limits) = (state.active().summary, state.limits);
        let too_large = merged.size + summary.size > limits.bytes;
        let too_old = by_age_too && summary.newest().millis_since(merged.oldest()) > limits.age_ms;
        // Indexes hold offsets as 31 bits above the base.
        let too_wide = end.0 - 1 - merged.base.0 > i64::from(i32::MAX);
        let is_first = self.replaced.is_empty();
        if !is_first && (too_wide || (merged.size > 0 && (too_large || too_old))) {
            // The original's folder has the note of gaps, so this one needs none.
            state.end_offset = summary.base;
            state.roll(summary.base);
        }
        self.replaced.push(summary.base);
        self.appended = summary.last_append;
    }

    /// Adds a batch of the current source, and writes once `write_size` bytes are waiting.
    ///
    /// `aborted` is the transaction that the batch is in or ends, if that was aborted.
    pub async fn append(
        &self,
        batch: &Batch,
        aborted: Option<Aborted>,
        write_size: u64,
    ) -> io::Result<()> {
        let log = &self.log;
        let unwritten = {
            let state = &mut *log.state.borrow_mut();
            let interval = state.limits.index_interval;
            let segment = state.active_mut();
            segment.append(
                batch.header.base_offset(),
                &batch.header,
                &batch.body,
                interval,
                self.appended,
                &log.volume,
            );
            if let Some(aborted) = aborted.filter(|_| batch.header.is_control()) {
                segment.aborts.push(aborted);
            }
            segment.committed = segment.size();
            state.unwritten()
        };
        if unwritten >= write_size {
            log.flush(Reach::Blocks).await?;
            log.state.borrow_mut().evict(None, false);
        }
        Ok(())
    }

    /// Makes the segments durable, and describes their swap.
    pub async fn seal(&self, progress: Progress) -> io::Result<Swap> {
        let (log, volume) = (&self.log, &self.log.volume);
        log.state.borrow_mut().active_mut().index_time();
        let snapshot = log.snapshot(Reach::Settled).await?;
        let mut unsynced = snapshot.expect("a staged log is never closed").unsynced;
        unsynced.insert(layout::own_folder(&volume.root));
        sync_paths(&*volume.disk, &volume.root, unsynced, PARALLEL_SYNCS).await?;

        let state = log.state.borrow();
        let segments = state.segments.iter();
        Ok(Swap {
            folder: self.name.clone(),
            replaced: self.replaced.clone(),
            segments: segments.map(|new| new.stored(new.sizes())).collect(),
            progress,
        })
    }

    pub async fn discard(self, trash: &Trash) -> io::Result<()> {
        self.log.discard(trash).await
    }
}
