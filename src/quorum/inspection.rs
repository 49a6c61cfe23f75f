//! A log dir's identity and its broker's metadata, read by a tool while no broker need run.

use std::io;
use std::path::{Path, PathBuf};

use openraft::LogIdOptionExt;

use super::folders::{METADATA_FOLDER, OWN_FOLDER};
use super::identity::Identity;
use super::log::Log;
use super::{StartError, markers, snapshot_files};
use crate::metadata::Image;

#[derive(Default)]
pub struct Inspection {
    /// `None` unless the node has the controller role. Its last changes may not be committed.
    pub image: Option<Image>,
    /// A copy of the snapshot that the next start makes again.
    pub spoiled_copy: Option<PathBuf>,
    /// Why the next start would be refused.
    pub fault: Option<StartError>,
    folder: Option<PathBuf>,
}

impl Inspection {
    /// Changes nothing.
    pub fn of(log_dir: &Path) -> Self {
        let mut inspection = Self::default();
        inspection.fault = inspection.read(log_dir).err();
        inspection
    }

    fn read(&mut self, log_dir: &Path) -> Result<(), StartError> {
        let identity = Identity::read(&log_dir.join(OWN_FOLDER))?;
        let other = identity.log_dirs.get(&identity.metadata_holder);
        let other = other.filter(|_| identity.id != identity.metadata_holder);
        let holder = other.map_or(log_dir, PathBuf::as_path);
        let folder = self
            .folder
            .insert(holder.join(OWN_FOLDER).join(METADATA_FOLDER));

        let found = snapshot_files::read(folder)?;
        let (start, mut image) = found.snapshot.map_or_else(Default::default, |it| {
            (
                it.applied.last_log_id.next_index(),
                Image::from_iter(&it.records),
            )
        });
        for records in Log::read(folder, start)? {
            records.0.iter().for_each(|record| image.apply(record));
        }
        self.spoiled_copy = found.spoiled;
        self.image = Some(image).filter(|image| !image.cluster_id.is_empty());
        Ok(())
    }

    /// Has the broker tell the controller at its next start that it may have lost records.
    pub fn admit_loss(&self) -> io::Result<()> {
        let disown =
            |folder| markers::set_log_dirs(folder, &markers::known_log_dirs(folder), false);
        self.folder.as_deref().map_or(Ok(()), disown)
    }
}
