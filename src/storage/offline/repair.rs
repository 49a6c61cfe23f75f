//! Carries out an examination: it leaves a log dir that a start takes as it is.
//!
//! | Step | After a crash |
//! |---|---|
//! | The damaged bytes are copied aside | the repair can be run again |
//! | Segments catch up with the journal, and those with holes are staged | the same |
//! | A base checkpoint under a new salt voids the old checkpoints and journals | recovery finishes it |
//! | The staged segments take their places | the same |

use std::collections::BTreeSet;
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
        self.check_owners()?;
        let survey = &self.survey;
        let (root, own) = (&survey.root, layout::own_folder(&survey.root));
        let kept = layout::damaged_folder(root).join(now.to_string());
        let mut base = Checkpoint {
            salt: next_salt(survey.salt, Uuid::new_v4().as_u64_pair().1),
            clean: true,
            ..Checkpoint::default()
        };
        let encode = |state: &LogState| LogState::encode(&state.outline, &state.producers);
        (base.logs).extend(survey.absent.iter().map(|(&id, state)| (id, encode(state))));
        let mut staged = Vec::new();
        for (count, (&id, log)) in survey.logs.iter().enumerate() {
            let Some(plan) = self.plans.get(&id) else {
                base.logs.insert(id, encode(&log.state));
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
            base.logs
                .insert(id, Rebuild::run(log, plan, &staging, now)?);
            staged.push((staging, log));
        }
        let taken = BTreeSet::from_iter(survey.logs.values().map(|log| &log.folder));
        let strays = survey
            .folders
            .iter()
            .filter(|(id, folder)| !taken.contains(folder) && !survey.was_deleted(**id));
        for (count, (_, folder)) in strays.enumerate() {
            let stray = layout::stray_folder(root, base.salt, count);
            tracing::warn!("{folder:?} belongs to no known partition, and is now {stray:?}");
            fs::rename(folder, stray).map_err(at(folder))?;
        }
        for path in &survey.damaged_files {
            fs::create_dir_all(&kept).map_err(at(&kept))?;
            let name = path.file_name().expect("it is a file");
            fs::copy(path, kept.join(name)).map_err(at(path))?;
            // A start reads every checkpoint, even one that is void.
            if layout::parse_journal_name(&name.to_string_lossy()).is_none() {
                fs::remove_file(path).map_err(at(path))?;
            }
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

    /// A log is taken for deleted if its folder names another topic. If no log is of that topic
    /// either, the name may be what is damaged, and a repair would set intact records aside.
    fn check_owners(&self) -> io::Result<()> {
        let survey = &self.survey;
        let taken = BTreeSet::from_iter(survey.logs.values().map(|log| &log.folder));
        for (id, state) in &survey.absent {
            let name = layout::partition_folder(state.topic(), id.index);
            let folder = survey.root.join(name);
            if folder.exists() && !taken.contains(&folder) {
                return Err(io::Error::other(format!(
                    "{:?} does not name the checkpoint's topic, {}. Write that id there or, if \
                     the topic was deleted, move the folder out of the log dir",
                    folder.join(layout::PARTITION_METADATA),
                    id.topic
                )));
            }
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
