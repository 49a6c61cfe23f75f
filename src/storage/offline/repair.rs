//! Carries out an examination: it leaves a log dir that a start takes as it is.
//!
//! | Step | After a crash |
//! |---|---|
//! | The damaged bytes are copied aside | the repair can be run again |
//! | Segments catch up with the journal, and those with holes are staged | the same |
//! | A base checkpoint under a new salt voids the old checkpoints and journals | recovery finishes it |
//! | The staged segments take their places | the same |
//!
//! The damaged files stay, or a crash could leave no sign of the damage. The next start deletes them.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use nix::unistd::syncfs;
use uuid::Uuid;

use super::contents::StoredLog;
use super::examination::{Examination, Plan};
use super::rebuild::{Rebuild, move_in};
use super::{at, names_in};
use crate::model::Timestamp;
use crate::storage::layout::{self, Kind};
use crate::storage::snapshot::{Checkpoint, LogState, next_salt};

impl Examination<'_> {
    /// The caller holds the log dir's lock, and has surveyed all of it. Gives the folder with the
    /// damaged bytes, if there were any.
    pub fn repair(&self, now: Timestamp) -> io::Result<Option<PathBuf>> {
        let survey = &self.survey;
        // A repair would set its intact records aside.
        if let Some((folder, topic)) = survey.disputed.first() {
            return Err(io::Error::other(format!(
                "{:?} does not name the log's topic, {topic}. Write that id there or, if the \
                 topic was deleted, move the folder out of the log dir",
                folder.join(layout::PARTITION_METADATA),
            )));
        }
        let (root, own) = (&survey.root, layout::own_folder(&survey.root));
        let kept = layout::damaged_folder(root).join(now.to_string());
        let mut base = Checkpoint {
            salt: next_salt(survey.salt, Uuid::new_v4().as_u64_pair().1),
            clean: true,
            ..Checkpoint::default()
        };
        let absent = survey.absent.iter();
        let encode = |state: &LogState| LogState::encode(&state.outline, &state.producers);
        (base.logs).extend(absent.map(|(&id, state)| (id, encode(state))));
        let has_lost_commits = survey.has_lost_commits();
        let mut record = |id, mut state: LogState| {
            let outline = &mut state.outline;
            if has_lost_commits {
                outline.refetch_from.get_or_insert(outline.end_offset);
            }
            base.logs.insert(id, encode(&state));
        };
        let mut staged = Vec::new();
        for (count, (&id, log)) in survey.logs.iter().enumerate() {
            let Some(plan) = self.plans.get(&id) else {
                record(id, log.state.clone());
                continue;
            };
            if plan.is_empty() {
                continue;
            }
            if let Some(staging) = &log.staging {
                move_in(staging, &log.folder)?;
            }
            keep_holes(log, plan, &kept)?;
            let staging = own.join(layout::staging_name(&format!("{:x}-{count}", base.salt)));
            record(id, Rebuild::run(log, plan, &staging, now)?);
            staged.push((staging, log));
        }
        self.set_aside_strays(base.salt)?;
        for path in &survey.damaged_files {
            fs::create_dir_all(&kept).map_err(at(&kept))?;
            let name = path.file_name().expect("it is a file");
            fs::copy(path, kept.join(name)).map_err(at(path))?;
        }

        let path = layout::base_checkpoint(root);
        let draft = path.with_extension("new");
        fs::write(&draft, base.encode()).map_err(at(&draft))?;
        sync_everything(root)?;
        fs::rename(&draft, &path).map_err(at(&path))?;
        sync_everything(root)?;
        for (staging, log) in staged {
            move_in(&staging, &log.folder)?;
            remove_unlisted(log)?;
        }
        sync_everything(root)?;
        Ok(kept.exists().then_some(kept))
    }

    fn set_aside_strays(&self, salt: u64) -> io::Result<()> {
        let (survey, taken) = (&self.survey, self.survey.taken_folders());
        let folders = survey.folders.iter();
        let strays = folders.filter(|(id, it)| !taken.contains(it) && !survey.was_deleted(**id));
        for (count, (_, folder)) in strays.enumerate() {
            let stray = layout::stray_folder(&survey.root, salt, count);
            tracing::warn!("{folder:?} belongs to no known partition, and is now {stray:?}");
            fs::rename(folder, stray).map_err(at(folder))?;
        }
        Ok(())
    }
}

fn keep_holes(log: &StoredLog, plan: &Plan, kept: &Path) -> io::Result<()> {
    let folder = kept.join(log.folder.file_name().expect("a log has a folder"));
    for (&base, verdict) in plan.iter().filter(|(_, it)| !it.flaws.is_empty()) {
        let reader = log.open(base, &|_| ())?;
        let holes = verdict.flaws.iter().map(|flaw| &flaw.hole.bytes);
        for bytes in holes.filter(|it| it.start < it.end.min(reader.held())) {
            fs::create_dir_all(&folder).map_err(at(&folder))?;
            let path = folder.join(format!(
                "{}.from-{}",
                Kind::Log.file_name(base),
                bytes.start
            ));
            let mut file = File::create(&path).map_err(at(&path))?;
            reader.for_each_piece(bytes.clone(), |it| file.write_all(it).map_err(at(&path)))?;
        }
    }
    Ok(())
}

/// The files of segments that compaction has replaced, or that no commit completed.
fn remove_unlisted(log: &StoredLog) -> io::Result<()> {
    let is_unlisted = |base| !log.segments.contains_key(&base);
    for name in names_in(&log.folder)? {
        if layout::segment_of(&name).is_some_and(is_unlisted) {
            fs::remove_file(log.folder.join(name)).map_err(at(&log.folder))?;
        }
    }
    Ok(())
}

fn sync_everything(root: &Path) -> io::Result<()> {
    let folder = File::open(root).map_err(at(root))?;
    syncfs(folder).map_err(|errno| at(root)(errno.into()))
}
