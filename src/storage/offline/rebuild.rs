//! Writes one log's files as its plan says, and works out its state from its batches.
//!
//! What the old checkpoint knows stays valid until the new one replaces it. So files are only
//! added to where they are, and a segment whose batches move is staged, as a compacted one is.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use super::contents::{Reader, StoredLog};
use super::examination::{Plan, Verdict};
use super::{at, if_present, names_in, read};
use crate::model::{Offset, Timestamp};
use crate::producer::Producers;
use crate::record::Batch;
use crate::storage::aborts::AbortIndex;
use crate::storage::epochs::Epochs;
use crate::storage::layout::{self, Kind};
use crate::storage::segment::{Segment, StoredSegment};
use crate::storage::snapshot::{LogState, Outline};
use crate::storage::swap::Swap;
use crate::storage::walk::{NO_END, Span, Stretch};

pub struct Rebuild<'a> {
    log: &'a StoredLog,
    now: Timestamp,
    outline: Outline,
    producers: Producers,
    /// Follows the log from its start, if an index of aborted transactions must be made again.
    witness: Option<Producers>,
    /// Whether some offsets have no records.
    lacks_records: bool,
    next_offset: Offset,
}

impl<'a> Rebuild<'a> {
    /// The log's new state. `staging` is made if a segment must be staged there.
    pub fn run(
        log: &'a StoredLog,
        plan: &Plan,
        staging: &Path,
        now: Timestamp,
    ) -> io::Result<LogState> {
        fs::create_dir_all(&log.folder).map_err(at(&log.folder))?;
        let needs_witness = plan.values().any(|verdict| verdict.has_bad_aborts)
            && !plan.values().any(|verdict| verdict.is_spared);
        let mut rebuild = Self {
            log,
            now,
            outline: log.outline().clone(),
            producers: log.state.producers.clone(),
            witness: needs_witness.then(Producers::default),
            lacks_records: false,
            next_offset: log.segments.keys().next().copied().unwrap_or_default(),
        };
        let mut segments = Vec::new();
        for (&base, contents) in &log.segments {
            let stored = match (plan.get(&base), contents.stored) {
                (Some(verdict), _) => rebuild.segment(base, verdict, staging)?,
                (None, stored) => stored.expect("only a checkpoint deletes records"),
            };
            segments.push(stored);
        }
        rebuild.finish(segments, plan, staging)
    }

    fn segment(
        &mut self,
        base: Offset,
        verdict: &Verdict,
        staging: &Path,
    ) -> io::Result<StoredSegment> {
        let (log, is_moved) = (self.log, !verdict.flaws.is_empty());
        let is_read_whole = is_moved || verdict.has_bad_index || self.witness.is_some();
        let stored = log.segments[&base].stored;
        if let Some(stored) =
            stored.filter(|_| !is_read_whole && Some(base) < log.checkpointed_active())
        {
            return Ok(stored);
        }
        let [synced, later] = log.spans(base)?;
        let (mut segment, mut rest) = match stored {
            Some(stored) if !is_read_whole => (Segment::restore(stored), later),
            _ => (Segment::new(base), synced),
        };
        let rebuilds_aborts = verdict.has_bad_aborts && self.witness.is_some();
        let kept_aborts = stored.filter(|_| !rebuilds_aborts).map(|it| it.aborts);
        segment.aborts = AbortIndex::restore(kept_aborts.unwrap_or_default());

        let reader = log.open(base, &|_| ())?;
        let staged_path = staging.join(Kind::Log.file_name(base));
        let mut staged = None;
        if is_moved {
            fs::create_dir_all(staging).map_err(at(staging))?;
            staged = Some(BufWriter::new(
                File::create(&staged_path).map_err(at(&staged_path))?,
            ));
        }
        let mut add = |batch: &Batch| {
            self.add(&mut segment, batch, rebuilds_aborts);
            let parts = [batch.header.as_bytes(), &batch.body[..]];
            let write =
                |file: &mut BufWriter<File>| parts.iter().try_for_each(|it| file.write_all(it));
            staged
                .as_mut()
                .map_or(Ok(()), write)
                .map_err(at(&staged_path))
        };
        for flaw in &verdict.flaws {
            (rest.bytes.end, rest.offsets.end) = (flaw.hole.bytes.start, flaw.hole.offsets.start);
            for_each_batch(&reader, rest.clone(), &mut add)?;
            flaw.replacement.iter().try_for_each(&mut add)?;
            (rest.bytes.start, rest.offsets.start) = (flaw.hole.bytes.end, flaw.hole.offsets.end);
        }
        (rest.bytes.end, rest.offsets.end) = (verdict.size, NO_END);
        for_each_batch(&reader, rest, &mut add)?;
        match staged {
            Some(mut file) => file.flush().map_err(at(&staged_path))?,
            None => self.catch_up(base, &reader, verdict.size)?,
        }

        if let Some(StoredSegment { summary, .. }) = stored.filter(|it| it.summary.size > 0) {
            segment.summary.first_append = summary.first_append;
            if verdict.size == summary.size {
                segment.summary.last_append = summary.last_append;
            }
        }
        if log.next_base(base).is_some() {
            segment.index_time();
        }
        self.write_indexes(&mut segment)?;
        Ok(segment.stored(segment.sizes()))
    }

    fn add(
        &mut self,
        segment: &mut Segment,
        Batch { header, body }: &Batch,
        rebuilds_aborts: bool,
    ) {
        segment.summarise(header, self.outline.limits.index_interval, self.now);
        let next = header.next_offset();
        self.lacks_records |= next.0 - self.next_offset.0 != i64::from(header.record_count());
        self.next_offset = next;
        let mut aborted = None;
        if let Some(witness) = &mut self.witness {
            aborted = witness
                .record(header, body, self.now)
                .filter(|_| rebuilds_aborts);
            witness.advance(next, next);
        }
        if header.base_offset() >= self.outline.end_offset {
            let first = self.log.segments.keys().next().copied().unwrap_or_default();
            let expected = self.outline.end_offset.max(first);
            self.outline.cleaning.has_gaps |= header.base_offset() > expected;
            self.outline
                .epochs
                .observe(header.leader_epoch(), header.base_offset());
            self.outline.end_offset = next;
            aborted = self.producers.record(header, body, self.now);
        }
        if let Some(aborted) = aborted {
            segment.aborts.push(aborted);
            self.outline.aborts_end = self.outline.aborts_end.max(next);
        }
    }

    /// Writes what only the journal has, as replay would, and cuts the padding off.
    fn catch_up(&self, base: Offset, reader: &Reader, size: u64) -> io::Result<()> {
        let path = self.log.folder.join(Kind::Log.file_name(base));
        let file = open_to_write(&path)?;
        let pieces = &self.log.segments[&base].pieces;
        let mut position = pieces.first().map_or(size, |first| first.bytes.start);
        reader.for_each_piece(position..size, |bytes| {
            file.write_all_at(bytes, position).map_err(at(&path))?;
            position += bytes.len() as u64;
            Ok(())
        })?;
        file.set_len(size).map_err(at(&path))
    }

    /// In place, since an index that a crash leaves wrong is noticed and made again.
    fn write_indexes(&self, segment: &mut Segment) -> io::Result<()> {
        for kind in Kind::ALL {
            let path = self.log.folder.join(kind.file_name(segment.base()));
            let Some(index) = segment.index_mut(kind) else {
                continue;
            };
            if kind == Kind::AbortIndex && index.size() == 0 {
                if_present(&path, fs::remove_file(&path))?;
                continue;
            }
            let file = open_to_write(&path)?;
            (file.write_all_at(&index.unwritten, index.written))
                .and_then(|()| file.set_len(index.size()))
                .map_err(at(&path))?;
        }
        Ok(())
    }

    fn finish(
        mut self,
        segments: Vec<StoredSegment>,
        plan: &Plan,
        staging: &Path,
    ) -> io::Result<LogState> {
        let (log, outline) = (self.log, &mut self.outline);
        let bases = Vec::from_iter(log.segments.keys().copied());
        let (first, last) = (bases[0], bases[bases.len() - 1]);
        outline.end_offset = outline.end_offset.max(last);
        outline.start_offset = outline.start_offset.max(first);
        if let Some(swap) = outline.cleaning.swap.take() {
            outline.cleaning.progress = swap.progress;
        }
        if log.is_unaccounted {
            let text = read(&log.folder.join(layout::EPOCHS))?.unwrap_or_default();
            let start = Epochs::start_in_text(&text).filter(|&it| it <= outline.end_offset);
            outline.start_offset = outline.start_offset.max(start.unwrap_or(first));
            outline.epochs.start_at(outline.start_offset);
            if self.lacks_records {
                outline.cleaning.progress.rewritten_end = last;
            }
        }
        outline.high_watermark = outline.high_watermark.max(outline.start_offset);
        self.producers
            .advance(outline.high_watermark, outline.end_offset);
        let losses = plan.values().filter_map(Verdict::first_loss);
        outline.refetch_from = losses.chain(outline.refetch_from).min();
        if staging.exists() {
            outline.cleaning.swap = Some(Box::new(Swap {
                folder: staging
                    .file_name()
                    .unwrap_or_default()
                    .to_string_lossy()
                    .into(),
                replaced: bases,
                segments: segments.clone(),
                progress: outline.cleaning.progress,
            }));
        }
        outline.segments = segments;

        let metadata = layout::partition_metadata(log.id.topic);
        let epochs = outline.epochs.to_text();
        let gaps = (outline.cleaning.has_gaps).then(|| (layout::GAPS_NOTE, String::new()));
        let texts = [
            (layout::PARTITION_METADATA, metadata),
            (layout::EPOCHS, epochs),
        ];
        for (name, text) in texts.into_iter().chain(gaps) {
            let path = log.folder.join(name);
            fs::write(&path, text).map_err(at(&path))?;
        }
        Ok(LogState {
            outline: self.outline,
            producers: self.producers,
        })
    }
}

/// Moves staged files to their places. A durable checkpoint must hold their swap.
pub fn move_in(staging: &Path, folder: &Path) -> io::Result<()> {
    for name in names_in(staging)? {
        if layout::segment_of(&name).is_some() {
            fs::create_dir_all(folder).map_err(at(folder))?;
            fs::rename(staging.join(&name), folder.join(&name)).map_err(at(staging))?;
        }
    }
    Ok(())
}

fn for_each_batch(
    reader: &Reader,
    span: Span,
    visit: &mut impl FnMut(&Batch) -> io::Result<()>,
) -> io::Result<()> {
    reader.walk(span, |stretch| match stretch {
        Stretch::Sound { batch, .. } => visit(&batch),
        Stretch::Hole(_) => Err(at(&reader.path)(io::Error::other(
            "it no longer reads as it did",
        ))),
    })
}

fn open_to_write(path: &Path) -> io::Result<File> {
    let opened = File::options()
        .write(true)
        .create(true)
        .truncate(false)
        .open(path);
    opened.map_err(at(path))
}
