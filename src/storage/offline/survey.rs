//! Finds out which logs a log dir holds, and what is known of each without reading it.
//!
//! | Lost | Then |
//! |---|---|
//! | A checkpoint | The logs that it may have described are taken from their folders, and from the swaps that have begun |
//! | A commit | Every log's files are read past what is vouched for |

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::{Path, PathBuf};

use uuid::Uuid;

use super::contents::{Listed, StoredLog};
use super::report::{Finding, Remedy};
use super::target::Target;
use super::{names_in, read};
use crate::metadata::Image;
use crate::model::{Offset, PartitionId, ShardId, TopicId};
use crate::storage::envelope::Unreadable;
use crate::storage::layout;
use crate::storage::recovery::RecoveryError;
use crate::storage::replay::REPLAY_LIMITS;
use crate::storage::snapshot::{Checkpoint, LogState};
use crate::storage::swap::Note;
use crate::storage::walk::Stretch;

#[derive(Default)]
pub struct Survey<'a> {
    pub(super) root: PathBuf,
    /// Not every node has the metadata on its disk.
    pub(super) image: Option<&'a Image>,
    pub(super) salt: u64,
    pub(super) logs: BTreeMap<PartitionId, StoredLog>,
    /// The folders that say which partition they hold.
    pub(super) folders: BTreeMap<PartitionId, PathBuf>,
    /// Logs whose folders are gone, as they would be if their topics were deleted.
    pub(super) absent: BTreeMap<PartitionId, LogState>,
    /// Folders that name a topic of which nothing else is known, with the topic that is expected.
    pub(super) disputed: Vec<(PathBuf, TopicId)>,
    /// The logs of which only their own folders tell.
    pub(super) adopted: BTreeSet<PartitionId>,
    /// The replicas that were removed.
    pub(super) removed: BTreeSet<PartitionId>,
    /// The files of which a repair keeps copies.
    pub(super) damaged_files: BTreeSet<PathBuf>,
    pub(super) has_crashed: bool,
    pub(super) only_segment: Option<Offset>,
    pub(super) findings: Vec<Finding>,
}

/// What the checkpoints and cuts of the last run say of its shards.
#[derive(Default)]
pub(super) struct Shards {
    pub checkpoints: BTreeMap<ShardId, Checkpoint>,
    pub lost: BTreeSet<ShardId>,
}

impl<'a> Survey<'a> {
    /// Only a format of an unknown version, or a disk that cannot be read, is an error.
    pub fn of(target: &Target, image: Option<&'a Image>) -> Result<Self, RecoveryError> {
        let mut survey = Self {
            image,
            only_segment: target.segment,
            ..Self::default()
        };
        if let Some(root) = &target.log_dir {
            survey.root = root.clone();
            survey.read_log_dir()?;
        }
        if let Some(folder) = &target.folder {
            survey.narrow_to(folder)?;
        }
        Ok(survey)
    }

    /// The bytes of the logs, as far as that is known.
    pub fn size(&self) -> io::Result<u64> {
        let mut size = 0;
        for log in self.logs.values() {
            for base in self.bases_of(log) {
                size += log.spans(base)?[1].bytes.end;
            }
        }
        Ok(size)
    }

    /// What is wrong with the checkpoints and journals.
    pub fn findings(&self) -> &[Finding] {
        &self.findings
    }

    /// Shows `visit` every batch and hole that reaches `from`, by the names of the partitions.
    pub fn list(
        &self,
        from: Offset,
        progress: &dyn Fn(u64),
        mut visit: impl FnMut(Listed) -> io::Result<()>,
    ) -> io::Result<()> {
        let mut logs = Vec::from_iter(self.logs.values());
        logs.sort_by_key(|log| (log.state.topic(), log.id.index));
        for log in logs {
            let log_start = log.outline().start_offset;
            let is_wanted = |&base: &Offset| log.next_base(base).is_none_or(|next| next > from);
            for base in self.bases_of(log).filter(is_wanted) {
                let reader = log.open(base, progress)?;
                let mut show = |stretch| {
                    let (bytes, end, batch) = match stretch {
                        Stretch::Sound { position, batch } => {
                            let bytes = position..position + batch.header.size() as u64;
                            (bytes, batch.header.next_offset(), Some(batch))
                        }
                        Stretch::Hole(hole) => {
                            if reader.is_padding(&hole, log.segments[&base].size)? {
                                return Ok(());
                            }
                            (hole.bytes, hole.offsets.end, None)
                        }
                    };
                    if end <= from.max(log_start) {
                        return Ok(());
                    }
                    visit(Listed {
                        topic: &log.outline().topic,
                        partition: log.id.index,
                        segment: &reader.path,
                        bytes,
                        log_start,
                        batch,
                    })
                };
                for span in log.spans(base)? {
                    reader.walk(span, &mut show)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn bases_of(&self, log: &StoredLog) -> impl Iterator<Item = Offset> {
        let is_meant = |base: &Offset| self.only_segment.is_none_or(|only| only == *base);
        log.live_bases().filter(is_meant)
    }

    fn read_log_dir(&mut self) -> Result<(), RecoveryError> {
        let mut names = names_in(&layout::own_folder(&self.root))?;
        self.find_folders()?;
        let base = self.read_base(&names)?;
        if base.as_ref().is_some_and(|base| base.clean) {
            // No shard has run since a repair, which has voided all their files.
            names.clear();
        }
        let shards = self.read_checkpoints(base, &names)?;
        self.read_journals(&names, &shards)?;
        let mut displaced = Vec::new();
        if self.image.is_none() {
            // A topic that the journal tells of may have been deleted, and its name used again.
            let owners = BTreeMap::from_iter(self.folders.iter().map(|(id, it)| (it, id)));
            let is_displaced = |id: &_, log: &mut StoredLog| {
                owners.get(&log.folder).is_some_and(|&owner| owner != id)
            };
            let logs = self.logs.extract_if(.., is_displaced);
            displaced.extend(logs.map(|(id, log)| (log.folder, id.topic)));
        }
        if self.has_lost_commits() {
            self.adopt_folders(false);
            self.logs.values_mut().try_for_each(StoredLog::open_end)?;
        }
        self.find_disputed(displaced);
        Ok(())
    }

    /// A log is taken for deleted if its folder names another topic. If no checkpoint or journal
    /// tells of that topic, the name may be what is damaged.
    fn find_disputed(&mut self, mut vacated: Vec<(PathBuf, TopicId)>) {
        let absent = self.absent.iter();
        vacated.extend(absent.map(|(&id, state)| (self.folder_of(state.topic(), id), id.topic)));
        let attested = self
            .logs
            .values()
            .filter(|log| !self.adopted.contains(&log.id));
        let taken = BTreeSet::from_iter(attested.map(|log| &log.folder));
        vacated.retain(|(folder, _)| folder.exists() && !taken.contains(folder));
        for (folder, topic) in &vacated {
            let path = folder.join(layout::PARTITION_METADATA);
            let problem = format!("it does not name the log's topic, {topic}");
            (self.findings).push(Finding::new(&path, problem, Remedy::Start));
        }
        self.disputed = vacated;
    }

    pub(super) fn folder_of(&self, topic: &str, id: PartitionId) -> PathBuf {
        self.root.join(layout::partition_folder(topic, id.index))
    }

    pub(super) fn taken_folders(&self) -> BTreeSet<&PathBuf> {
        self.logs.values().map(|log| &log.folder).collect()
    }

    pub(super) fn has_lost_commits(&self) -> bool {
        let mut remedies = self.findings.iter().map(|finding| finding.remedy);
        remedies.any(|remedy| remedy == Remedy::DropUnknown)
    }

    fn find_folders(&mut self) -> io::Result<()> {
        for name in names_in(&self.root)? {
            let folder = self.root.join(&name);
            let Some(index) = layout::partition_of(&name).filter(|_| folder.is_dir()) else {
                continue;
            };
            let text = read(&folder.join(layout::PARTITION_METADATA))?;
            let named = || Some(self.image?.topic_by_name(topic_of(&folder))?.id);
            let topic = text.and_then(|text| layout::topic_in_partition_metadata(&text));
            if let Some(topic) = topic.or_else(named) {
                self.folders.insert(PartitionId { topic, index }, folder);
            }
        }
        Ok(())
    }

    /// `None` if it is lost.
    fn read_base(&mut self, names: &[String]) -> Result<Option<Checkpoint>, RecoveryError> {
        let is_unused = self.folders.is_empty() && layout::journals_among(names).is_empty();
        match layout::base_checkpoint(&self.root) {
            path if is_unused && !path.exists() => Ok(Some(Checkpoint::default())),
            path => self.read_checkpoint(&path),
        }
    }

    fn read_checkpoints(
        &mut self,
        base: Option<Checkpoint>,
        names: &[String],
    ) -> Result<Shards, RecoveryError> {
        let root = self.root.clone();
        let (mut shards, mut found) = (Shards::default(), Vec::new());
        let expected = (0..base.as_ref().map_or(0, |base| base.shards)).map(ShardId);
        let present = names
            .iter()
            .filter_map(|it| layout::shard_of_checkpoint(it));
        // Until its checkpoint says otherwise, each has crashed.
        (shards.checkpoints).extend(expected.clone().map(|it| (it, Checkpoint::default())));
        let whole = BTreeSet::from_iter(expected.chain(present)).into_iter();
        let whole = whole.map(|shard| (shard, layout::shard_checkpoint(&root, shard), false));
        let cuts = names.iter().filter_map(|name| {
            let path = layout::own_folder(&root).join(name);
            Some((layout::shard_of_cut(name)?, path, true))
        });
        for (shard, path, is_cut) in whole.chain(cuts) {
            match self.read_checkpoint(&path)? {
                Some(checkpoint) => found.push((shard, checkpoint, is_cut)),
                None => drop(shards.lost.insert(shard)),
            }
        }
        let is_base_lost = base.is_none();
        let base = base.unwrap_or_default();
        self.salt = base.salt;
        if is_base_lost {
            let salts = found.iter().map(|(_, checkpoint, _)| checkpoint.salt);
            self.salt = salts.fold(self.newest_journal_salt(names)?, u64::max);
            let journaled = layout::journals_among(names).into_keys();
            shards.lost.extend(
                journaled.filter(|&shard| !layout::shard_checkpoint(&root, shard).exists()),
            );
        }
        for (shard, checkpoint, is_cut) in found {
            if checkpoint.salt == self.salt && is_cut {
                shards
                    .checkpoints
                    .entry(shard)
                    .or_default()
                    .absorb(checkpoint);
            } else if checkpoint.salt == self.salt {
                shards.checkpoints.insert(shard, checkpoint);
            }
        }
        self.add_logs(base, &mut shards, is_base_lost, names)?;
        Ok(shards)
    }

    /// From the checkpoints where those can be trusted, and else from their folders.
    fn add_logs(
        &mut self,
        mut base: Checkpoint,
        shards: &mut Shards,
        is_base_lost: bool,
        names: &[String],
    ) -> Result<(), RecoveryError> {
        let intact = shards
            .checkpoints
            .iter()
            .filter(|(shard, _)| !shards.lost.contains(shard));
        let current = BTreeSet::from_iter(intact.flat_map(|(_, it)| it.logs.keys().copied()));
        base.take_logs_of(&mut shards.checkpoints);
        let cut = shards.checkpoints.values().flat_map(|it| it.cuts.keys());
        self.removed = cut
            .filter(|id| !base.logs.contains_key(id))
            .copied()
            .collect();
        let mut least_ends = Vec::new();
        for (id, bytes) in base.logs {
            let state = LogState::decode(&bytes)?;
            if shards.lost.is_empty() || current.contains(&id) {
                self.add_checkpointed(id, state);
            } else if !state.producers.is_replicated() {
                least_ends.push((id, state.outline.end_offset));
            }
        }
        if is_base_lost || !shards.lost.is_empty() {
            self.adopt_folders(true);
            self.resume_swaps(names)?;
            let mut unaccounted = self.logs.values_mut().filter(|log| log.is_unaccounted);
            unaccounted.try_for_each(StoredLog::open_end)?;
        }
        for (id, end) in least_ends {
            self.logs.entry(id).and_modify(|log| log.least_end = end);
        }
        Ok(())
    }

    fn resume_swaps(&mut self, names: &[String]) -> Result<(), RecoveryError> {
        let own = layout::own_folder(&self.root);
        for name in names.iter().filter(|name| layout::is_staging_name(name)) {
            let path = own.join(name).join(layout::SWAP_NOTE);
            if path.exists()
                && let Some(note) = self.read_own_file(&path, Note::decode)?
                && let Some(log) = self.logs.get_mut(&note.log).filter(|it| it.is_unaccounted)
            {
                log.resume(note.swap, &own);
            }
        }
        Ok(())
    }

    fn read_checkpoint(&mut self, path: &Path) -> Result<Option<Checkpoint>, RecoveryError> {
        self.read_own_file(path, |bytes| {
            let checkpoint = Checkpoint::decode(bytes)?;
            checkpoint.decode_logs().and(Ok(checkpoint))
        })
    }

    /// `None`, with a finding, if it is damaged or missing.
    pub(super) fn read_own_file<T>(
        &mut self,
        path: &Path,
        decode: fn(&[u8]) -> Result<T, Unreadable>,
    ) -> Result<Option<T>, RecoveryError> {
        let problem = match read(path)?.as_deref().map(decode) {
            Some(Ok(value)) => return Ok(Some(value)),
            Some(Err(Unreadable::Damaged(problem))) => {
                self.damaged_files.insert(path.to_owned());
                problem
            }
            Some(Err(other)) => return Err(other.at(path.to_owned())),
            None => "it is missing",
        };
        (self.findings).push(Finding::new(path, problem, Remedy::Rebuild));
        Ok(None)
    }

    pub(super) fn was_deleted(&self, id: PartitionId) -> bool {
        self.image.is_some_and(|image| image.was_deleted(id.topic))
    }

    fn add_checkpointed(&mut self, id: PartitionId, state: LogState) {
        let folder = self.folder_of(state.topic(), id);
        if self.was_deleted(id) {
            return;
        }
        if self.image.is_none() && self.is_vacated(id, &folder) {
            let problem = "its log is gone, as it should be if its topic was deleted";
            (self.findings).push(Finding::new(&folder, problem, Remedy::None));
            self.absent.insert(id, state);
        } else {
            self.add(id, folder, state);
        }
    }

    /// Whether the folder is missing, or says that it is another topic's.
    fn is_vacated(&self, id: PartitionId, folder: &Path) -> bool {
        let text = || read(&folder.join(layout::PARTITION_METADATA)).ok()?;
        let has_owner =
            || text().is_some_and(|it| layout::topic_in_partition_metadata(&it).is_some());
        !self.folders.contains_key(&id) && (!folder.exists() || has_owner())
    }

    fn add(&mut self, id: PartitionId, folder: PathBuf, state: LogState) -> &mut StoredLog {
        let mut log = StoredLog::new(id, folder, state, &layout::own_folder(&self.root));
        let topic = self.image.and_then(|image| image.topic_by_id(id.topic));
        if let Some(partition) = topic.and_then(|topic| topic.partition(id.index)) {
            log.latest_epoch = partition.leader_epoch;
        }
        self.logs.entry(id).or_insert(log)
    }

    pub(super) fn add_empty(&mut self, id: PartitionId, folder: PathBuf) -> &mut StoredLog {
        let state = LogState::empty(topic_of(&folder).into(), REPLAY_LIMITS);
        self.add(id, folder, state)
    }

    /// The folders that no log has, of partitions that may still be this broker's.
    fn unclaimed_folders(&self) -> Vec<(PartitionId, PathBuf)> {
        let is_known = |id: &PartitionId| {
            let topic = self.image.map(|image| image.topic_by_id(id.topic));
            topic.is_none_or(|topic| topic.is_some_and(|it| it.partition(id.index).is_some()))
        };
        let taken = self.taken_folders();
        let mut folders = Vec::from_iter(self.folders.clone());
        folders.retain(|(id, folder)| {
            !taken.contains(folder) && !self.removed.contains(id) && is_known(id)
        });
        folders
    }

    fn adopt_folders(&mut self, are_unaccounted: bool) {
        for (id, folder) in self.unclaimed_folders() {
            self.add_empty(id, folder).is_unaccounted = are_unaccounted;
            self.adopted.insert(id);
        }
    }

    /// A folder that no log has is read by itself.
    fn narrow_to(&mut self, folder: &Path) -> io::Result<()> {
        self.logs.retain(|_, log| log.folder == folder);
        self.findings.retain(Finding::is_damage);
        if self.logs.is_empty() && folder.is_dir() {
            let index = layout::partition_of(&folder.to_string_lossy()).unwrap_or_default();
            let topic = TopicId(Uuid::nil());
            let log = self.add_empty(PartitionId { topic, index }, folder.to_owned());
            // It may be Kafka's, or a copy of only some files.
            (log.is_unaccounted, log.state.outline.cleaning.has_gaps) = (true, true);
            log.open_end()?;
        }
        if self
            .logs
            .values()
            .all(|log| self.bases_of(log).next().is_none())
        {
            let problem = "there is no such log dir, partition or segment";
            let problem = format!("{folder:?}: {problem}");
            return Err(io::Error::new(io::ErrorKind::NotFound, problem));
        }
        Ok(())
    }
}

fn topic_of(folder: &Path) -> &str {
    let name = folder.file_name().and_then(|name| name.to_str());
    name.and_then(|name| name.rsplit_once('-'))
        .map_or("", |(topic, _)| topic)
}
