//! Walks the logs of a survey, and decides what a repair does about each thing that is wrong.

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::Path;

use super::contents::{Reader, StoredLog};
use super::flaws::{Flaw, Surroundings};
use super::indexes::{IndexCheck, stored_aborts};
use super::read;
use super::report::{Finding, Remedy, Report};
use super::survey::Survey;
use crate::model::{LeaderEpoch, Offset, PartitionId};
use crate::producer::Aborted;
use crate::storage::layout::{self, Kind};
use crate::storage::walk::{Span, Stretch};

#[derive(Clone, Copy, PartialEq)]
pub enum Scope {
    /// Only what a start needs. Whatever else is damaged is met while the broker runs.
    Unsynced,
    /// Everything. A hole that another replica could fill is left for the broker to mend.
    Sparing,
    /// Everything, and every hole is closed.
    Total,
}

/// The partitions from which a repair drops records.
pub enum Losses {
    Known(BTreeSet<PartitionId>),
    /// Any of them.
    Unknown,
}

pub struct Examination<'a> {
    pub report: Report,
    pub(super) survey: Survey<'a>,
    /// The logs that a repair writes to.
    pub(super) plans: BTreeMap<PartitionId, Plan>,
}

/// By segment.
pub(super) type Plan = BTreeMap<Offset, Verdict>;

#[derive(Default)]
pub(super) struct Verdict {
    /// In order.
    pub flaws: Vec<Flaw>,
    /// Whether the holes are left as they are. `flaws` is then empty.
    pub is_spared: bool,
    pub has_bad_index: bool,
    pub has_bad_aborts: bool,
    /// The size without padding.
    pub size: u64,
}

impl Verdict {
    pub fn first_loss(&self) -> Option<Offset> {
        let lost = self.flaws.iter().find(|flaw| !flaw.is_restored);
        lost.map(|flaw| flaw.hole.offsets.start)
    }
}

impl<'a> Survey<'a> {
    /// `progress` is told of the bytes that are read.
    pub fn examine(self, scope: Scope, progress: &dyn Fn(u64)) -> io::Result<Examination<'a>> {
        let mut examiner = Examiner {
            survey: &self,
            scope,
            progress,
            has_lost_commits: self.has_lost_commits(),
            report: Report::default(),
        };
        examiner.report.findings = self.findings.clone();
        let mut plans = BTreeMap::new();
        for (&id, log) in &self.logs {
            plans.extend(examiner.examine(log)?.map(|plan| (id, plan)));
        }
        Ok(Examination {
            report: examiner.report,
            survey: self,
            plans,
        })
    }
}

impl Examination<'_> {
    pub fn losses(&self) -> Losses {
        if self.survey.has_lost_commits() {
            return Losses::Unknown;
        }
        let loses = |plan: &Plan| plan.values().any(|it| it.first_loss().is_some());
        let losing = self.plans.iter().filter(|(_, plan)| loses(plan));
        Losses::Known(losing.map(|(&id, _)| id).collect())
    }
}

struct Examiner<'a> {
    survey: &'a Survey<'a>,
    scope: Scope,
    progress: &'a dyn Fn(u64),
    has_lost_commits: bool,
    report: Report,
}

/// One segment, while it is walked.
struct Passage<'a> {
    log: &'a StoredLog,
    base: Offset,
    reader: &'a Reader<'a>,
    aborts: &'a [Aborted],
    indexes: Option<IndexCheck>,
    epoch: LeaderEpoch,
    next_offset: Offset,
    verdict: Verdict,
}

impl Examiner<'_> {
    /// `None` if the checkpoint describes the log's files as they are.
    fn examine(&mut self, log: &StoredLog) -> io::Result<Option<Plan>> {
        self.report.partitions += 1;
        let findings = self.report.findings.len();
        let is_short = |base| {
            let length = log.length(base)?.unwrap_or(0);
            io::Result::Ok(length < log.segments[&base].synced_size())
        };
        // A start refuses a log that cannot be appended to.
        let is_blocked = log.checkpointed_active().map_or(Ok(false), is_short)?
            || (log.checkpointed_active().is_some() && !log.folder.exists());
        let mut plan = Plan::new();
        for base in self.survey.bases_of(log) {
            let is_whole_walk = self.scope != Scope::Unsynced || (is_blocked && is_short(base)?);
            plan.insert(
                base,
                self.examine_segment(log, base, is_whole_walk, is_blocked)?,
            );
        }
        if self.survey.only_segment.is_none() && (self.scope != Scope::Unsynced || is_blocked) {
            self.examine_text_files(log)?;
        }
        let has_grown = |(base, verdict): (&Offset, &Verdict)| {
            let segment = &log.segments[base];
            segment.stored.is_none() || verdict.size > segment.synced_size()
        };
        let is_changed = self.report.findings.len() > findings || plan.iter().any(has_grown);
        Ok((is_changed || log.checkpointed_active().is_none()).then_some(plan))
    }

    fn examine_segment(
        &mut self,
        log: &StoredLog,
        base: Offset,
        is_whole_walk: bool,
        is_blocked: bool,
    ) -> io::Result<Verdict> {
        let reader = log.open(base, self.progress)?;
        let aborts = stored_aborts(log, base)?;
        let [synced, later] = log.spans(base)?;
        let mut passage = Passage {
            log,
            base,
            reader: &reader,
            aborts: aborts.as_deref().unwrap_or_default(),
            indexes: None,
            epoch: LeaderEpoch::default(),
            next_offset: later.offsets.start,
            verdict: Verdict::default(),
        };
        passage.verdict.size = later.bytes.end;
        self.report.segments += 1;
        passage.walk(later, &mut self.report)?;
        // With commits lost, a gap before the next segment is not compaction's.
        let next_base = log.next_base(base);
        let is_recent = self.has_lost_commits && Some(base) >= log.checkpointed_active();
        passage.reach(next_base.map_or(Some(log.least_end), |it| is_recent.then_some(it)))?;

        let later_flaws = std::mem::take(&mut passage.verdict.flaws);
        if is_whole_walk || !later_flaws.is_empty() {
            (passage.indexes, passage.epoch) =
                (IndexCheck::begin(log, base)?, LeaderEpoch::default());
            passage.walk(synced, &mut self.report)?;
        }
        let Passage {
            mut verdict,
            indexes,
            ..
        } = passage;
        verdict.is_spared = self.scope == Scope::Sparing
            && log.state.producers.is_replicated()
            && !is_blocked
            && later_flaws.is_empty()
            && verdict.first_loss().is_some();
        verdict.flaws.extend(later_flaws);
        let bad_indexes = indexes.filter(|_| verdict.flaws.is_empty());
        let mut bad_files = Vec::from_iter(bad_indexes.into_iter().flat_map(IndexCheck::failures));
        verdict.has_bad_index = !bad_files.is_empty();
        verdict.has_bad_aborts = aborts.is_none() && is_whole_walk && self.scope != Scope::Unsynced;
        bad_files.extend(verdict.has_bad_aborts.then_some(Kind::AbortIndex));
        for kind in bad_files {
            self.note_rebuildable(&log.path(base, kind));
        }
        for flaw in &verdict.flaws {
            self.report
                .findings
                .push(finding(flaw, &reader, verdict.is_spared));
        }
        verdict.flaws.retain(|_| !verdict.is_spared);
        Ok(verdict)
    }

    fn examine_text_files(&mut self, log: &StoredLog) -> io::Result<()> {
        if log.checkpointed_active().is_none() {
            return Ok(());
        }
        // After a crash, a start writes the epochs again in any case.
        let epochs = (layout::EPOCHS, log.outline().epochs.to_text());
        let metadata = layout::partition_metadata(log.id.topic);
        let gaps = (log.outline().cleaning.has_gaps).then(|| (layout::GAPS_NOTE, String::new()));
        let files = [(layout::PARTITION_METADATA, metadata)]
            .into_iter()
            .chain(gaps);
        for (name, text) in files.chain((!self.survey.has_crashed).then_some(epochs)) {
            let path = log.folder.join(name);
            if read(&path)?.as_deref() != Some(text.as_bytes()) {
                self.note_rebuildable(&path);
            }
        }
        Ok(())
    }

    fn note_rebuildable(&mut self, path: &Path) {
        let problem = if path.exists() {
            "it is damaged"
        } else {
            "it is missing"
        };
        (self.report.findings).push(Finding::new(path, problem, Remedy::Rebuild));
    }
}

impl Passage<'_> {
    fn walk(&mut self, span: Span, report: &mut Report) -> io::Result<()> {
        let reader = self.reader;
        reader.walk(span, |stretch| {
            match stretch {
                Stretch::Sound { position, batch } => {
                    let header = &batch.header;
                    self.indexes
                        .iter_mut()
                        .for_each(|it| it.see(position, header));
                    (self.epoch, self.next_offset) = (header.leader_epoch(), header.next_offset());
                    report.batches += 1;
                    report.records += u64::try_from(header.record_count()).unwrap_or(0);
                    report.bytes += header.size() as u64;
                }
                Stretch::Hole(hole) => {
                    match reader.is_padding(&hole, self.log.segments[&self.base].size)? {
                        true => self.verdict.size = hole.bytes.start,
                        false => self.add_flaw(hole)?,
                    }
                }
            }
            Ok(())
        })
    }

    /// Notes the offsets that are missing before `end`, although no bytes are.
    fn reach(&mut self, end: Option<Offset>) -> io::Result<()> {
        let Some(end) = end.filter(|&end| end > self.next_offset) else {
            return Ok(());
        };
        self.add_flaw(Span {
            bytes: self.verdict.size..self.verdict.size,
            offsets: self.next_offset..end,
        })
    }

    fn add_flaw(&mut self, hole: Span) -> io::Result<()> {
        let surroundings = Surroundings {
            log: self.log,
            reader: self.reader,
            segment: self.base,
            aborts: self.aborts,
            epoch: self.epoch,
        };
        let flaw = surroundings.flaw(hole)?;
        self.next_offset = flaw.hole.offsets.end;
        self.verdict.flaws.push(flaw);
        Ok(())
    }
}

fn finding(flaw: &Flaw, reader: &Reader, is_spared: bool) -> Finding {
    let Span { bytes, offsets } = flaw.hole.clone();
    let problem = match (flaw.is_restored, reader.path.exists()) {
        (true, _) => "a batch's offset, length or leader epoch is damaged",
        (false, _) if bytes.is_empty() => "batches are missing",
        (false, _) if reader.held() >= bytes.end => "batches are damaged",
        (false, true) => "it is too short",
        (false, false) => "it is missing",
    };
    let remedy = match (is_spared, flaw.is_restored) {
        (true, _) => Remedy::Mend,
        (false, true) => Remedy::Rebuild,
        (false, false) => Remedy::Drop,
    };
    Finding {
        bytes: Some(bytes),
        offsets: Some(offsets),
        ..Finding::new(&reader.path, problem, remedy)
    }
}
