//! Replaces some of a log's segments by their compacted forms.
//!
//! | Step | After a crash |
//! |---|---|
//! | The new segments are written to a staging folder and synced | the folder is discarded |
//! | A checkpoint records the [`Swap`] | recovery finishes it |
//! | A [`Note`] in the folder says the same | so can a repair, should the checkpoint be lost |
//! | The files take their places, while readers wait | recovery finishes it |
//! | A later checkpoint lists the new segments | nothing is left to do |
//!
//! No staging folder's name is ever reused, so finishing a swap twice does no harm.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::cleaning::Progress;
use super::envelope::{Format, Unreadable, replace_file};
use super::flush::Reach;
use super::layout;
use super::log::{Log, State};
use super::recovery::Recovery;
use super::segment::{Segment, StoredSegment};
use super::snapshot::{Checkpoint, LogState};
use super::trash::Trash;
use super::volume::ignore_missing;
use crate::model::{Offset, PartitionId};

const NOTE_FORMAT: Format = Format {
    name: "corelog swap",
    version: 1,
};

#[derive(Clone, Serialize, Deserialize)]
pub struct Swap {
    /// The staging folder's name.
    pub folder: String,
    /// The base offsets of the consecutive segments that go.
    pub replaced: Vec<Offset>,
    /// Each has the base offset of one of those.
    pub segments: Vec<StoredSegment>,
    pub progress: Progress,
}

/// Marks a staging folder that may hold the only copy of some records.
#[derive(Serialize, Deserialize)]
pub struct Note {
    pub log: PartitionId,
    pub swap: Box<Swap>,
}

impl Note {
    pub fn decode(file: &[u8]) -> Result<Self, Unreadable> {
        let note = Some(NOTE_FORMAT.decode::<Self>(file)?).filter(|it| it.swap.is_coherent());
        note.ok_or(Unreadable::Damaged("it holds an impossible swap"))
    }
}

impl Log {
    /// Puts the staged segments in their places. A durable checkpoint must hold the swap.
    pub(super) async fn finish_swap(&self, trash: &Trash) -> io::Result<()> {
        // First, so that no reader waits while this waits for space.
        self.note_swap().await?;
        let files = self.files.write().await;
        let Some(swap) = self.state.borrow().cleaning.swap.clone() else {
            return Ok(());
        };
        let volume = &self.volume;
        let staging = layout::own_folder(&volume.root).join(&swap.folder);
        let staged = match volume.disk.list(&staging).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Vec::new(),
            names => names?,
        };
        if !self.is_closed() {
            if let Err(error) = self.move_files(&swap, &staging, &staged, trash).await {
                // The state no longer describes the files, so readers wait until the process ends.
                std::mem::forget(files);
                return Err(error);
            }
            volume.streams.borrow_mut().forget(self.id);
            self.state.borrow_mut().replace_segments(*swap);
        }
        trash.put_if_present(volume, &staging).await
    }

    async fn note_swap(&self) -> io::Result<()> {
        let Some(swap) = self.state.borrow().cleaning.swap.clone() else {
            return Ok(());
        };
        let staging = layout::own_folder(&self.volume.root).join(&swap.folder);
        let note = NOTE_FORMAT.encode(&Note { log: self.id, swap }, 0);
        // The folder is gone if the swap has been made, or a cut has dropped it.
        let path = staging.join(layout::SWAP_NOTE);
        ignore_missing(replace_file(&*self.volume.disk, &path, note).await)
    }

    async fn move_files(
        &self,
        swap: &Swap,
        staging: &Path,
        staged: &[String],
        trash: &Trash,
    ) -> io::Result<()> {
        let (volume, folder) = (&self.volume, self.path());
        for &base in &swap.replaced {
            let succeeded = swap
                .segments
                .binary_search_by_key(&base, |new| new.summary.base);
            for kind in layout::Kind::ALL {
                let name = kind.file_name(base);
                let (waiting, path) = (staged.binary_search(&name).is_ok(), folder.join(&name));
                let has_successor = succeeded.is_ok_and(|new| {
                    kind != layout::Kind::AbortIndex || swap.segments[new].aborts.size > 0
                });
                // A successor that is not waiting has moved in already. The old file goes by
                // way of the trash, because renaming over it would free its space all at once.
                if waiting || !has_successor {
                    trash.put_if_present(volume, &path).await?;
                }
                if waiting {
                    volume.disk.rename(&staging.join(name), &path).await?;
                }
            }
        }
        volume.disk.sync(&folder).await
    }
}

impl State {
    /// Retention may have removed some of the replaced segments already.
    fn replace_segments(&mut self, swap: Swap) {
        let (old, replaced) = (&self.segments, &swap.replaced);
        let first = old.partition_point(|segment| segment.base() < replaced[0]);
        let end = old.partition_point(|segment| segment.base() <= replaced[replaced.len() - 1]);
        let mut later = self.segments.split_off(end);
        self.segments.truncate(first);
        self.segments
            .extend(swap.segments.into_iter().map(Segment::restore));
        self.segments.append(&mut later);
        self.recent_aborts
            .forget_before(swap.progress.rewritten_end);
        (self.cleaning.progress, self.cleaning.swap) = (swap.progress, None);
        self.cleaning.swaps_made += 1;
    }
}

impl Recovery<'_> {
    /// Finishes the swaps that the checkpoints hold, and discards every other staging folder.
    pub(super) async fn finish_swaps(
        &self,
        logs: &mut BTreeMap<PartitionId, LogState>,
        base: &mut Checkpoint,
        own_names: &[String],
    ) -> io::Result<()> {
        let swapping = logs.extract_if(.., |_, log| log.outline.cleaning.swap.is_some());
        for (id, state) in Vec::from_iter(swapping) {
            let log = Log::restore(self.volume.clone(), id, state);
            log.finish_swap(&self.trash).await?;
            let snapshot = log.snapshot(Reach::Records).await?;
            let state = snapshot.expect("recovery closes no log").state;
            logs.insert(id, LogState::decode(&state)?);
            base.logs.insert(id, state);
        }
        for name in own_names
            .iter()
            .filter(|name| layout::is_staging_name(name))
        {
            let folder = layout::own_folder(&self.volume.root).join(name);
            self.trash.put_if_present(&self.volume, &folder).await?;
        }
        Ok(())
    }
}
