//! Rebuilds a segment's indexes when a look-up finds one missing or wrong.
//!
//! An index only shortens a scan, so a failure here costs time and nothing else. Each segment
//! is tried once in a run. The new files are synced by the log's next checkpoint; if that never
//! comes and they are lost, the next run rebuilds them again.

use std::io;

use super::flush::Folder;
use super::layout::Kind;
use super::log::Log;
use super::read::ReadError;
use super::segment::Segment;
use super::walk::NO_END;
use crate::model::{Offset, Timestamp};

impl Log {
    /// The caller shares [`Log::files`], so the segment stays as it is but for appends.
    pub(super) async fn reindex(&self, base: Offset) {
        {
            let state = &mut *self.state.borrow_mut();
            let is_gone = state.closed || state.segment(base).base() != base;
            if is_gone || std::mem::replace(&mut state.segment_mut(base).reindexed, true) {
                return;
            }
        }
        let path = self.path().join(Kind::Log.file_name(base));
        match self.rebuild_indexes(base).await {
            Ok(()) => tracing::warn!("rebuilt the missing or damaged indexes of {path:?}"),
            Err(error) => tracing::warn!("cannot rebuild the indexes of {path:?}: {error}"),
        }
    }

    async fn rebuild_indexes(&self, base: Offset) -> Result<(), ReadError> {
        let interval = self.state.borrow().limits.index_interval;
        let mut scanned = Segment::new(base);
        self.scan(base, base..NO_END, |header| {
            scanned.summarise(header, interval, Timestamp::NONE);
            true
        })
        .await?;

        let mut folder = self.folder.lock().await;
        {
            let state = &mut *self.state.borrow_mut();
            let is_sealed = state.active().base() != base;
            let segment = state.segment_mut(base);
            segment.adopt_indexes(scanned);
            if is_sealed {
                segment.index_time();
            }
        }
        folder.unsynced.insert(self.path());
        for kind in [Kind::OffsetIndex, Kind::TimeIndex] {
            self.replace_index_file(base, kind, &mut folder).await?;
        }
        Ok(())
    }

    pub(super) async fn replace_index_file(
        &self,
        base: Offset,
        kind: Kind,
        folder: &mut Folder,
    ) -> io::Result<()> {
        let entries = {
            let mut state = self.state.borrow_mut();
            let index = state.segment_mut(base).index_mut(kind);
            index.expect("the kind is an index").unwritten.clone()
        };
        let (path, size) = (self.path().join(kind.file_name(base)), entries.len() as u64);
        self.volume.disk.write(&path, entries).await?;
        self.volume.close(&path);
        folder.unsynced.insert(path);
        self.set_length(base, kind, size);
        let mut state = self.state.borrow_mut();
        let index = state.segment_mut(base).index_mut(kind);
        index.expect("the kind is an index").mark_written(size);
        Ok(())
    }
}
