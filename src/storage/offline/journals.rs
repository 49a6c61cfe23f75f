//! Lays the journals' entries over the logs of a survey.
//!
//! It tells a torn tail from damage as [replay](crate::storage::replay) does, and goes on:
//!
//! | An acknowledged commit has | Its entries are |
//! |---|---|
//! | a bad header or direct write, and sound entries | used |
//! | bad entries that fit their logs, with a batch that fails its own CRC as the evident cause | used |
//! | any other fault | lost, since one might name the wrong partition |

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

use bytes::Bytes;

use super::contents::{Piece, SegmentContents, StoredLog};
use super::report::{Finding, Remedy};
use super::survey::{Shards, Survey};
use super::{at, if_present, length};
use crate::metadata::{Image, Topic};
use crate::model::ShardId;
use crate::record::{Batch, Header, checksum};
use crate::runtime::BLOCK_SIZE;
use crate::storage::journal_format::{CommitHeader, Entry, HEADER_SIZE};
use crate::storage::layout::{self, Kind};
use crate::storage::recovery::RecoveryError;
use crate::storage::roster::Roster;
use crate::storage::snapshot::Checkpoint;

struct JournalFile {
    path: PathBuf,
    file: Rc<File>,
    length: u64,
}

/// Where a commit is, or would be.
#[derive(Clone)]
struct Place {
    journal: Rc<JournalFile>,
    position: u64,
}

impl Place {
    /// Fewer where the file ends.
    fn read(&self, size: u64) -> io::Result<Vec<u8>> {
        let JournalFile { path, file, length } = &*self.journal;
        let mut bytes = vec![0; size.min(length.saturating_sub(self.position)) as usize];
        (file.read_exact_at(&mut bytes, self.position)).map_err(at(path))?;
        Ok(bytes)
    }

    fn moved_to(&self, position: u64) -> Self {
        let journal = self.journal.clone();
        Self { journal, position }
    }
}

/// The start of the file.
fn open(path: PathBuf) -> io::Result<Option<Place>> {
    let Some(file) = if_present(&path, File::open(&path))? else {
        return Ok(None);
    };
    let (length, file) = (file.metadata().map_err(at(&path))?.len(), Rc::new(file));
    let journal = Rc::new(JournalFile { path, file, length });
    Ok(Some(Place {
        journal,
        position: 0,
    }))
}

/// An entry, its log's folder, and where its inline bytes are if those are to be used.
type Placed<'a> = (Entry<'a>, PathBuf, Option<Place>);

type Commits = BTreeMap<u64, (CommitHeader, Place)>;

impl Survey<'_> {
    pub(super) fn newest_journal_salt(&self, names: &[String]) -> io::Result<u64> {
        let mut newest = 0;
        for name in names
            .iter()
            .filter(|it| layout::parse_journal_name(it).is_some())
        {
            if let Some(start) = open(layout::own_folder(&self.root).join(name))? {
                let header = CommitHeader::decode(&start.read(HEADER_SIZE as u64)?);
                newest = newest.max(header.map_or(0, |header| header.salt));
            }
        }
        Ok(newest)
    }

    pub(super) fn read_journals(
        &mut self,
        names: &[String],
        shards: &Shards,
    ) -> Result<(), RecoveryError> {
        let mut journals = layout::journals_among(names);
        let enlisted = names.iter().filter_map(|it| layout::shard_of_roster(it));
        for shard in enlisted.chain(shards.checkpoints.keys().copied()) {
            journals.entry(shard).or_default();
        }
        let none = Checkpoint::default();
        for (shard, numbers) in journals {
            let checkpoint = shards.checkpoints.get(&shard).unwrap_or(&none);
            if checkpoint.clean {
                continue;
            }
            self.has_crashed = true;
            self.check_roster(shard)?;
            let commits = self.find_commits(shard, &numbers)?;
            match shards.lost.contains(&shard) {
                true => self.apply_all(commits, checkpoint)?,
                false => self.apply_from_checkpoint(shard, commits, checkpoint)?,
            }
        }
        Ok(())
    }

    fn check_roster(&mut self, shard: ShardId) -> Result<(), RecoveryError> {
        let path = layout::roster_file(&self.root, shard);
        if path.exists()
            && let Some(roster) = self.read_own_file(&path, Roster::decode)?
        {
            for file in roster.files(&self.root, shard, self.salt) {
                let length = length(&file)?;
                if let Some(problem) = roster.problem(length) {
                    self.damaged_files.extend(length.map(|_| file.clone()));
                    self.note(file, problem, Remedy::DropUnknown);
                }
            }
        }
        Ok(())
    }

    fn find_commits(&self, shard: ShardId, numbers: &[u32]) -> Result<Commits, RecoveryError> {
        let mut commits = Commits::new();
        for &number in numbers {
            let Some(start) = open(layout::journal_file(&self.root, shard, number))? else {
                continue;
            };
            let bytes = start.read(u64::MAX)?;
            CommitHeader::check_version(&bytes).map_err(|it| it.at(start.journal.path.clone()))?;
            for (block, position) in bytes.chunks(BLOCK_SIZE).zip((0..).step_by(BLOCK_SIZE)) {
                if let Some(header) = CommitHeader::decode(block).filter(|it| it.salt == self.salt)
                {
                    commits.insert(header.number, (header, start.moved_to(position)));
                }
            }
        }
        Ok(commits)
    }

    /// Without a checkpoint, a commit that is missing may merely have been overwritten.
    fn apply_all(&mut self, commits: Commits, checkpoint: &Checkpoint) -> io::Result<()> {
        let complete = commits.values().map(|(header, _)| header.complete).max();
        for (header, place) in commits.into_values() {
            if !self.apply(header, &place, checkpoint, Some(header.number) <= complete)? {
                break;
            }
        }
        Ok(())
    }

    fn apply_from_checkpoint(
        &mut self,
        shard: ShardId,
        commits: Commits,
        checkpoint: &Checkpoint,
    ) -> io::Result<()> {
        let from = checkpoint.replay_from;
        let complete = commits.values().map(|(header, _)| header.complete).max();
        let path = from
            .file
            .map(|it| layout::journal_file(&self.root, shard, it));
        let start = path.map_or(Ok(None), open)?;
        let mut expected = start.map(|start| start.moved_to(from.position));
        let mut number = from.number;
        for (header, place) in commits.range(from.number..).map(|(_, commit)| commit) {
            let is_missing_one = header.number > number;
            if is_missing_one && Some(number) <= complete {
                let guesses = expected.into_iter().chain([place.moved_to(0)]);
                self.apply_headless(number..header.number, guesses, place, checkpoint)?;
            }
            let is_acknowledged = Some(header.number) <= complete;
            let follows = !is_missing_one || Some(number) <= complete;
            if !(follows && self.apply(*header, place, checkpoint, is_acknowledged)?) {
                self.note_unfinished(place, number);
                return Ok(());
            }
            number = header.number + 1;
            expected = Some(place.moved_to(place.position + header.padded_size()));
        }
        if let Some(place) = expected
            && CommitHeader::is_remnant(&place.read(HEADER_SIZE as u64)?, self.salt, number)
        {
            self.note_unfinished(&place, number);
        }
        Ok(())
    }

    /// For commits whose headers are not found. One is known by the CRC of its entries.
    fn apply_headless(
        &mut self,
        numbers: Range<u64>,
        guesses: impl Iterator<Item = Place>,
        next: &Place,
        checkpoint: &Checkpoint,
    ) -> io::Result<()> {
        let number = numbers.start;
        for place in guesses.filter(|_| numbers.end == number + 1) {
            let bytes = place.read(HEADER_SIZE as u64)?;
            let unchecked = CommitHeader::decode_unchecked(&bytes);
            let is_bad = CommitHeader::decode(&bytes).is_none();
            // Zeros would pass for a commit without entries.
            let is_filled =
                |it: &CommitHeader| it.length > 0 || it.salt == self.salt || it.number == number;
            if let Some(header) = unchecked.filter(|it| is_bad && is_filled(it))
                && header.entries(&place.read(header.padded_size())?).is_some()
            {
                self.note_commit(&place, number, "has a damaged header", Remedy::Rebuild);
                let header = CommitHeader { number, ..header };
                return self.apply(header, &place, checkpoint, true).map(drop);
            }
        }
        self.note_commit(next, number, "cannot be found", Remedy::DropUnknown);
        Ok(())
    }

    /// Whether the commit counts. One that `is_acknowledged` does, whatever is wrong with it.
    fn apply(
        &mut self,
        header: CommitHeader,
        place: &Place,
        checkpoint: &Checkpoint,
        is_acknowledged: bool,
    ) -> io::Result<bool> {
        let bytes = place.read(header.padded_size())?;
        let (is_whole, entries) = match header.entries(&bytes) {
            Some(entries) => (true, Some(entries)),
            None => (false, header.entries_unchecked(&bytes)),
        };
        let mut placed = Vec::new();
        let (mut position, mut are_direct_sound) = (place.position + HEADER_SIZE as u64, true);
        let (mut is_explained, mut do_entries_fit) = (is_whole, true);
        for (entry, inline) in entries.into_iter().flatten() {
            position += entry.encoded_size();
            self.adopted.remove(&entry.partition);
            let folder = self.folder_for(&entry, &placed);
            let is_void = checkpoint.voids(&entry, header.number);
            if is_void || self.is_needless(&entry) {
                do_entries_fit &= is_whole || is_void || !self.is_beyond_checkpoint(&entry, inline);
                is_explained |= !is_whole && entry.direct == 0 && !are_sound(inline.to_vec());
                continue;
            }
            let Some(folder) = folder else {
                self.note_commit(
                    place,
                    header.number,
                    "names no known partition",
                    Remedy::DropUnknown,
                );
                continue;
            };
            let mut is_used = true;
            if entry.direct > 0 || !is_whole {
                let written = written_bytes(&folder, &entry)?;
                let direct = &written[..written.len().min(entry.direct as usize)];
                let is_unaccounted =
                    (self.logs.get(&entry.partition)).is_some_and(|it| it.is_unaccounted);
                are_direct_sound &= is_unaccounted || checksum(direct) == entry.direct_crc;
                do_entries_fit &= is_whole || self.follows_on(&entry, [direct, inline], &placed);
                if !is_whole && !are_sound([direct, inline].concat()) {
                    is_explained = true;
                    // The segment may have caught up with a sound copy.
                    let is_written = written.len() == (entry.direct + entry.inline) as usize;
                    is_used = !(is_written && are_sound(written));
                }
            }
            let journal = place.moved_to(position - u64::from(entry.inline));
            placed.push((entry, folder, is_used.then_some(journal)));
        }
        is_explained &= do_entries_fit;
        if !(is_whole && are_direct_sound) {
            let (problem, remedy) = match (is_acknowledged, is_whole, is_explained) {
                (false, ..) => return Ok(false),
                (true, true, _) => ("does not match what it wrote to a segment", Remedy::Rebuild),
                (true, false, true) => ("holds a damaged batch", Remedy::Rebuild),
                (true, false, false) => ("cannot be read", Remedy::DropUnknown),
            };
            self.note_commit(place, header.number, problem, remedy);
        }
        for (entry, folder, journal) in placed.into_iter().filter(|_| is_explained) {
            let log = match self.logs.get_mut(&entry.partition) {
                Some(log) => log,
                None => self.add_empty(entry.partition, folder),
            };
            log.lay_over(&entry, journal, is_whole);
        }
        Ok(true)
    }

    /// Whether all else confirms the fields of an entry that no checksum vouches for.
    fn follows_on(&self, entry: &Entry, [direct, inline]: [&[u8]; 2], earlier: &[Placed]) -> bool {
        let (id, position) = (entry.partition, u64::from(entry.position));
        let is_listed = |image: &Image| {
            let is_named = |topic: &&Arc<Topic>| ["", &*topic.name].contains(&entry.topic);
            let topic = image.topic_by_id(id.topic).filter(is_named);
            topic.is_some_and(|topic| topic.partition(id.index).is_some())
        };
        let log = self.logs.get(&id);
        let is_known =
            log.is_some() || self.folders.contains_key(&id) || self.image.is_some_and(is_listed);
        let previous = earlier.iter().rfind(|(other, ..)| other.partition == id);
        let last = match previous {
            Some((other, ..)) => Some((other.segment, other.end(), 0)),
            None => (log.and_then(|log| log.segments.last_key_value()))
                .map(|(&base, it)| (base, it.size, it.synced_size())),
        };
        let is_next = match last {
            // A checkpoint may have taken the entry's first batches.
            Some((base, size, synced)) if base == entry.segment => {
                position == size || (position < size && size == synced)
            }
            Some((base, ..)) if base > entry.segment => false,
            _ => {
                let first = if direct.is_empty() { inline } else { direct };
                position == 0 && first.starts_with(&entry.segment.0.to_be_bytes())
            }
        };
        let is_written = direct.len() == entry.direct as usize;
        is_known && is_next && is_written && checksum(direct) == entry.direct_crc
    }

    /// Whether its first batch belies an entry that claims to lie within its log's checkpoint.
    fn is_beyond_checkpoint(&self, entry: &Entry, inline: &[u8]) -> bool {
        let log = (self.logs.get(&entry.partition)).filter(|log| !log.is_unaccounted);
        let first = Header::unchecked(inline).filter(|_| entry.direct == 0);
        (log.zip(first)).is_some_and(|(log, it)| it.base_offset() >= log.outline().end_offset)
    }

    /// Whether the entry's log is gone, or its files are known to hold what the entry says.
    fn is_needless(&self, entry: &Entry) -> bool {
        let id = entry.partition;
        let Some(log) = self.logs.get(&id) else {
            return self.was_deleted(id) || self.absent.contains_key(&id);
        };
        if log.is_unaccounted {
            // Any earlier segment may have been compacted or deleted since.
            let mut later = log.segments.range(entry.segment.after(1)..);
            return later.any(|(&base, it)| it.size == 0 && log.path(base, Kind::Log).exists());
        }
        let active = log.outline().segments.last().map(|it| it.summary);
        active.is_some_and(|it| (entry.segment, entry.end()) <= (it.base, it.size))
    }

    /// `earlier` are the entries before it in its commit.
    fn folder_for(&self, entry: &Entry, earlier: &[Placed]) -> Option<PathBuf> {
        let id = entry.partition;
        if let Some(log) = self.logs.get(&id) {
            return Some(log.folder.clone());
        }
        let named = |topic: &str| self.folder_of(topic, id);
        if !entry.topic.is_empty() {
            return Some(named(entry.topic));
        }
        let same = earlier.iter().rfind(|(other, ..)| other.partition == id);
        let known = same.map(|(_, folder, _)| folder).or(self.folders.get(&id));
        (known.cloned()).or_else(|| Some(named(&self.image?.topic_by_id(id.topic)?.name)))
    }

    fn note_unfinished(&mut self, place: &Place, number: u64) {
        let problem = format!("a crash left commit {number} unfinished, and a start cuts it");
        self.note(place.journal.path.clone(), &problem, Remedy::None);
    }

    fn note_commit(&mut self, place: &Place, number: u64, problem: &str, remedy: Remedy) {
        let path = place.journal.path.clone();
        self.damaged_files.insert(path.clone());
        let problem = format!("commit {number} was acknowledged, and {problem}");
        self.note(path, &problem, remedy);
    }

    fn note(&mut self, path: PathBuf, problem: &str, remedy: Remedy) {
        let finding = Finding::new(&path, problem, remedy);
        if self.findings.last() != Some(&finding) {
            self.findings.push(finding);
        }
    }
}

impl StoredLog {
    /// `inline` is where the journal has the entry's last bytes, unless the file's are better.
    fn lay_over(&mut self, entry: &Entry, inline: Option<Place>, is_whole: bool) {
        // Only a cut whose record is lost takes a log back.
        let is_later = |base: &_, it: &mut SegmentContents| {
            *base > entry.segment && it.stored.is_none() && it.size > 0
        };
        self.segments
            .extract_if(entry.segment.., is_later)
            .for_each(drop);
        let segment = self.segments.entry(entry.segment).or_default();
        let start = u64::from(entry.position);
        while segment.pieces.pop_if(|it| it.bytes.end > start).is_some() {}
        segment.size = entry.end();
        let inline_start = entry.direct_range().end;
        let bytes = inline_start.max(segment.synced_size())..entry.end();
        if let Some(place) = inline.filter(|_| !bytes.is_empty()) {
            segment.pieces.push(Piece {
                position: place.position + bytes.start - inline_start,
                journal: place.journal.file.clone(),
                bytes,
                is_whole,
            });
        }
    }
}

/// What the segment's file has where the entry belongs.
fn written_bytes(folder: &Path, entry: &Entry) -> io::Result<Vec<u8>> {
    let path = folder.join(Kind::Log.file_name(entry.segment));
    let size = entry.end() - u64::from(entry.position);
    let start = open(path)?.map(|start| start.moved_to(entry.position.into()));
    start.map_or(Ok(Vec::new()), |start| start.read(size))
}

fn are_sound(batches: Vec<u8>) -> bool {
    Batch::split(Bytes::from(batches)).all(|batch| batch.is_ok())
}
