//! Looks a log's files over without reading its records, so that a start need not wait for it.
//!
//! A file that follows from the records is made again if it is missing or short. A segment that
//! is missing or short is [damage](super::damage).

use super::layout::{self, Kind, PerKind};
use super::log::Log;
use super::read::ReadError;
use crate::model::Offset;

impl Log {
    pub async fn audit(&self) -> Result<(), ReadError> {
        let _files = self.share_files().await?;
        self.audit_text_files().await?;
        let bases = Vec::from_iter(self.state.borrow().spans().map(|(it, _)| it.base()));
        for base in bases {
            let [log, offsets, times, aborts] = self.short_lengths(base).await?;
            if let Some(position) = log {
                let path = self.path().join(Kind::Log.file_name(base));
                self.note_failure(base, ReadError::Damaged { path, position });
                continue;
            }
            if offsets.or(times).is_some() {
                self.reindex(base).await;
            }
            if aborts.is_some() {
                self.verified_aborts(base).await?;
            }
        }
        Ok(())
    }

    async fn audit_text_files(&self) -> Result<(), ReadError> {
        let mut folder = self.folder.lock().await;
        if !folder.exists {
            return Ok(());
        }
        let metadata = layout::partition_metadata(self.id.topic);
        let epochs = {
            let state = self.state.borrow();
            (!state.epochs_changed).then(|| (layout::EPOCHS, state.epochs.to_text()))
        };
        let gaps = (folder.has_gaps_note).then(|| (layout::GAPS_NOTE, String::new()));
        for (name, text) in epochs
            .into_iter()
            .chain(gaps)
            .chain([(layout::PARTITION_METADATA, metadata)])
        {
            let path = self.path().join(name);
            let stored = self.volume.disk.read(&path).await;
            if stored.ok().as_deref() != Some(text.as_bytes()) {
                tracing::warn!("rebuilt the missing or damaged {path:?}");
                self.write_text(path, text, &mut folder).await?;
            }
        }
        Ok(())
    }

    /// The length of each of a segment's files that lacks some of what was written to it.
    async fn short_lengths(&self, base: Offset) -> Result<PerKind<Option<u64>>, ReadError> {
        let _folder = self.folder.lock().await;
        let mut short = PerKind::default();
        if self.state.borrow().segment(base).lengths.is_none() {
            return Ok(short);
        }
        let written = self.state.borrow().segment(base).written_ends();
        for (kind, path) in Kind::ALL.into_iter().zip(self.segment_paths(base)) {
            let written = written[kind as usize];
            if written > 0 || matches!(kind, Kind::OffsetIndex | Kind::TimeIndex) {
                let length = self.volume.length(&path).await?;
                short[kind as usize] = (length < Some(written)).then(|| length.unwrap_or(0));
            }
        }
        Ok(short)
    }
}
