//! Replays one shard's journal into the logs that its checkpoint describes.
//!
//! | The next commit is | Some commit marks it complete | So |
//! |---|---|---|
//! | whole, with its direct writes | | apply it |
//! | missing or torn | no | it was never acknowledged: stop here |
//! | missing or torn | yes | damage: leave it to [a repair](super::offline) |
//!
//! The [roster](super::roster) has vouched that no file is missing or short.
//! Entries that a [cut](super::cut) has made void are skipped.

use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use futures::{StreamExt, TryStreamExt};

use super::coherence::is_possible;
use super::flush::Reach;
use super::journal::Cursor;
use super::journal_format::{CommitHeader, Entry};
use super::layout::{self, Kind};
use super::log::Log;
use super::recovery::{PARALLEL_LOGS, Recovery, RecoveryError};
use super::segment::SegmentLimits;
use super::snapshot::Checkpoint;
use crate::model::ShardId;
use crate::record::{HEADER_SIZE, Header, checksum};
use crate::runtime::{BLOCK_SIZE, Presence};

/// Entries name their segments, so replay never rolls. The topic's own limits come later.
pub const REPLAY_LIMITS: SegmentLimits = SegmentLimits {
    bytes: u64::MAX,
    age_ms: i64::MAX,
    index_interval: 4096,
};

struct JournalFile {
    path: PathBuf,
    first: Option<CommitHeader>,
}

/// A commit that was begun, and the highest one that it knew complete.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Trace {
    number: u64,
    complete: u64,
}

impl Recovery<'_> {
    pub(super) async fn replay(
        &mut self,
        shard: ShardId,
        numbers: &[u32],
        checkpoint: &Checkpoint,
    ) -> Result<(), RecoveryError> {
        let from = checkpoint.replay_from;
        let mut files = self.open_journal(shard, numbers).await?;
        let mut cursor = from;
        let mut contents = Vec::new();
        let mut torn = None;
        loop {
            if let Some(file) = cursor.file.and_then(|number| files.remove(&number)) {
                self.load(&file, &mut contents).await?;
                while self.apply_next(&contents, &mut cursor, checkpoint).await? {}
                let rest = contents.get(cursor.position as usize..).unwrap_or_default();
                torn = torn.max(self.highest_commit(rest, cursor));
            }
            let starts_here = |file: &JournalFile| {
                file.first
                    .is_some_and(|first| first.salt == self.salt && first.number == cursor.number)
            };
            let Some((&number, _)) = files.iter().find(|(_, file)| starts_here(file)) else {
                break;
            };
            (cursor.file, cursor.position) = (Some(number), 0);
        }
        // A file that starts with an older commit has held nothing that counted since.
        let is_stale = |first: CommitHeader| first.salt != self.salt || first.number < from.number;
        for file in files.values().filter(|it| !it.first.is_some_and(is_stale)) {
            self.load(file, &mut contents).await?;
            torn = torn.max(self.highest_commit(&contents, cursor));
        }
        match torn.filter(|torn| torn.number >= cursor.number) {
            Some(torn) => self.judge_end(shard, cursor, torn),
            None => Ok(()),
        }
    }

    async fn open_journal(
        &self,
        shard: ShardId,
        numbers: &[u32],
    ) -> Result<BTreeMap<u32, JournalFile>, RecoveryError> {
        let mut files = BTreeMap::new();
        for &number in numbers {
            let path = layout::journal_file(&self.volume.root, shard, number);
            let file = self.volume.disk.open(&path, Presence::Required).await?;
            let page = self.volume.pages.take(BLOCK_SIZE);
            let block = file.read(0, page, BLOCK_SIZE).await?;
            CommitHeader::check_version(&block).map_err(|cause| cause.at(path.clone()))?;
            let first = CommitHeader::decode(&block);
            files.insert(number, JournalFile { path, first });
        }
        Ok(files)
    }

    /// For a journal that cannot be read on from `end`, although it goes on to `last`.
    fn judge_end(&self, shard: ShardId, end: Cursor, last: Trace) -> Result<(), RecoveryError> {
        let path = layout::journal_file(&self.volume.root, shard, end.file.unwrap_or_default());
        if last.complete >= end.number {
            let cause = format!(
                "commit {} was acknowledged but cannot be read back",
                end.number
            );
            return Err(RecoveryError::Damaged { path, cause });
        }
        tracing::warn!(
            "{path:?}: dropped commits {} to {}, which a crash left unfinished. Damage to the very \
             last commits would look the same",
            end.number,
            last.number
        );
        Ok(())
    }

    async fn load(&self, file: &JournalFile, contents: &mut Vec<u8>) -> io::Result<()> {
        contents.clear();
        let length = self.volume.disk.length(&file.path).await?;
        self.volume.read_into(&file.path, 0..length, contents).await
    }

    /// This run's last commit in `bytes`, which may start with what is left of the `next` one.
    fn highest_commit(&self, bytes: &[u8], next: Cursor) -> Option<Trace> {
        let headers = bytes.chunks(BLOCK_SIZE).filter_map(CommitHeader::decode);
        let traces = headers.filter(|header| header.salt == self.salt).map(
            |CommitHeader {
                 number, complete, ..
             }| Trace { number, complete },
        );
        let remnant = CommitHeader::is_remnant(bytes, self.salt, next.number).then_some(Trace {
            number: next.number,
            complete: 0,
        });
        traces.chain(remnant).max()
    }

    /// Applies the commit at the cursor and moves past it, if it is whole.
    async fn apply_next(
        &mut self,
        file: &[u8],
        cursor: &mut Cursor,
        checkpoint: &Checkpoint,
    ) -> Result<bool, RecoveryError> {
        let bytes = file.get(cursor.position as usize..).unwrap_or_default();
        let header = CommitHeader::decode(bytes)
            .filter(|header| (header.salt, header.number) == (self.salt, cursor.number));
        let Some((header, mut entries)) =
            header.and_then(|header| Some((header, header.entries(bytes)?)))
        else {
            return Ok(false);
        };
        entries.retain(|(entry, _)| {
            !checkpoint.voids(entry, header.number)
                && !(self.was_deleted)(entry.partition.topic)
                && !self.has_all_of(entry)
        });

        // Nothing is applied until all of the commit is known to be there.
        let mut direct = Vec::new();
        for (entry, inline) in entries.iter().filter(|(entry, _)| entry.direct > 0) {
            let named = entries
                .iter()
                .find(|(named, _)| named.partition == entry.partition && !named.topic.is_empty());
            match self
                .read_direct(entry, named.map(|(named, _)| named.topic))
                .await?
            {
                Some(mut bytes) => {
                    bytes.extend_from_slice(inline);
                    direct.push(bytes);
                }
                None => return Ok(false),
            }
        }
        let mut direct = direct.iter();
        for (entry, inline) in &entries {
            let batches = if entry.direct > 0 {
                direct.next().expect("it was read")
            } else {
                *inline
            };
            self.apply(entry, batches)?;
        }
        (cursor.number, cursor.position) =
            (cursor.number + 1, cursor.position + header.padded_size());
        self.relieve_memory().await?;
        Ok(true)
    }

    fn has_all_of(&self, entry: &Entry<'_>) -> bool {
        self.logs.get(&entry.partition).is_some_and(|log| {
            let state = log.state.borrow();
            (entry.segment, entry.end()) <= (state.active().base(), state.active().size())
        })
    }

    /// The bytes that the commit wrote straight to a segment, if they all arrived.
    async fn read_direct(
        &self,
        entry: &Entry<'_>,
        topic: Option<&str>,
    ) -> Result<Option<Vec<u8>>, RecoveryError> {
        let known = self.logs.get(&entry.partition).map(|log| &*log.topic);
        let topic = known.or(topic).ok_or_else(|| self.misfit(entry))?;
        let folder = self
            .volume
            .root
            .join(layout::partition_folder(topic, entry.partition.index));
        let path = folder.join(Kind::Log.file_name(entry.segment));
        // First, because reading takes memory for the whole range.
        if self.volume.length(&path).await? < Some(entry.direct_range().end) {
            return Ok(None);
        }
        let mut bytes = Vec::with_capacity((entry.direct + entry.inline) as usize);
        (self
            .volume
            .read_into(&path, entry.direct_range(), &mut bytes))
        .await?;
        Ok((checksum(&bytes) == entry.direct_crc).then_some(bytes))
    }

    fn apply(&mut self, entry: &Entry<'_>, mut batches: &[u8]) -> Result<(), RecoveryError> {
        if !entry.topic.is_empty() && !self.logs.contains_key(&entry.partition) {
            let log = Log::new(
                self.volume.clone(),
                entry.partition,
                entry.topic.into(),
                REPLAY_LIMITS,
            );
            log.distrust_files();
            self.logs.insert(entry.partition, log);
        }
        let log = self
            .logs
            .get(&entry.partition)
            .ok_or_else(|| self.misfit(entry))?;
        let state = &mut *log.state.borrow_mut();
        if entry.segment >= state.end_offset && entry.segment > state.active().base() {
            state.roll(entry.segment);
        }
        let known = state.active().size().checked_sub(entry.position.into());
        let known = known
            .filter(|_| state.active().base() == entry.segment)
            .ok_or_else(|| self.misfit(entry))?;
        batches = &batches[known as usize..];
        while !batches.is_empty() {
            let header = Header::parse(batches)
                .ok()
                .filter(|it| (state.end_offset..it.next_offset()).contains(&it.base_offset()))
                .filter(|header| is_possible(header.next_offset()));
            let batch =
                header.and_then(|header| Some((header, batches.split_off(..header.size())?)));
            let (header, batch) = batch.ok_or_else(|| self.misfit(entry))?;
            state.push(&header, &batch[HEADER_SIZE..], self.now, &self.volume);
        }
        state.segment_mut(entry.segment).committed = entry.end();
        Ok(())
    }

    /// Writes only whole blocks: padding could cover a direct write that is yet to be read.
    async fn relieve_memory(&self) -> io::Result<()> {
        if self.volume.tails.used() < self.flush_at.get() {
            return Ok(());
        }
        let flush = async |log: &Rc<Log>| {
            if log.state.borrow().unwritten() > 0 {
                log.flush(Reach::Blocks).await?;
                log.state.borrow_mut().evict(None, false);
            }
            io::Result::Ok(())
        };
        let flushes = futures::stream::iter(self.logs.values()).map(flush);
        flushes
            .buffer_unordered(PARALLEL_LOGS)
            .try_collect::<()>()
            .await?;
        self.plan_next_flush();
        Ok(())
    }

    /// Fresh memory is slow to touch, so replay takes only enough for writes of a fair size.
    pub(super) fn plan_next_flush(&self) {
        let tails = &self.volume.tails;
        let fair = (self.logs.len() * (128 << 10)).max(32 << 20);
        self.flush_at
            .set(tails.used() + fair.min(tails.limit() / 2));
    }

    fn misfit(&self, entry: &Entry<'_>) -> RecoveryError {
        RecoveryError::Damaged {
            path: layout::own_folder(&self.volume.root),
            cause: format!(
                "the journal's entry for partition {} of topic {}, segment {}, byte {}, does not follow from the checkpoint",
                entry.partition.index, entry.partition.topic, entry.segment, entry.position
            ),
        }
    }
}
