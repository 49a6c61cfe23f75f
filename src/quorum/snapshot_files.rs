//! The metadata's snapshot on the disk. It is kept twice, because the log that it replaces is
//! purged, and a lone node has nothing else to rebuild it from.
//!
//! Both copies are written before the log is purged, so either will do.

use std::io;
use std::path::{Path, PathBuf};

use openraft::type_config::alias::SnapshotMetaOf;
use serde::{Deserialize, Serialize};

use super::StartError;
use super::frames::FrameFile;
use super::raft::Types;
use crate::metadata::Record;

/// In the order in which they are written.
const FILE_NAMES: [&str; 2] = ["snapshot", "snapshot-copy"];

/// The one frame of a snapshot file.
#[derive(Serialize, Deserialize)]
pub struct StoredSnapshot {
    pub applied: SnapshotMetaOf<Types>,
    pub records: Vec<Record>,
}

#[derive(Default)]
pub struct Found {
    pub snapshot: Option<StoredSnapshot>,
    /// A copy that is missing or damaged.
    pub spoiled: Option<PathBuf>,
    /// Whether a crash came between the two writes.
    is_half_written: bool,
}

/// Gives the length of each file.
pub fn write(folder: &Path, snapshot: &StoredSnapshot) -> io::Result<u64> {
    let mut length = 0;
    for name in FILE_NAMES {
        length = FrameFile::create(&folder.join(name), std::slice::from_ref(snapshot))?.length();
    }
    Ok(length)
}

/// Changes nothing.
pub fn read(folder: &Path) -> Result<Found, StartError> {
    let paths = FILE_NAMES.map(|name| folder.join(name));
    let read = |path: &PathBuf| {
        let frame = FrameFile::<StoredSnapshot>::read(path)?.pop();
        frame.ok_or_else(|| StartError::damaged(path, "it is empty"))
    };
    let ([first, second], [first_path, second_path]) = (paths.each_ref().map(read), paths);
    let found = |snapshot, spoiled, is_half_written| Found {
        snapshot: Some(snapshot),
        spoiled,
        is_half_written,
    };
    use StartError::{MetadataMissing, UnknownVersion};
    match (first, second) {
        (Err(error @ UnknownVersion { .. }), _) => Err(error),
        (Ok(first), Ok(second)) => {
            let differ = first.applied.last_log_id != second.applied.last_log_id;
            Ok(found(first, None, differ))
        }
        (Ok(first), Err(_)) => Ok(found(first, Some(second_path), false)),
        (Err(_), Ok(second)) => Ok(found(second, Some(first_path), false)),
        (Err(MetadataMissing { .. }), Err(MetadataMissing { .. })) => Ok(Found::default()),
        (Err(MetadataMissing { .. }), Err(error)) | (Err(error), Err(_)) => Err(error),
    }
}

/// The snapshot, if there is one, and its length. It makes the copies alike again.
pub fn open(folder: &Path) -> Result<(Option<StoredSnapshot>, u64), StartError> {
    let found = read(folder)?;
    if let Some(snapshot) = &found.snapshot
        && (found.spoiled.is_some() || found.is_half_written)
    {
        // A full disk must not stop a start that has one good copy.
        match (write(folder, snapshot), found.spoiled) {
            (Ok(_), Some(path)) => tracing::warn!("rebuilt the missing or damaged {path:?}"),
            (Ok(_), None) => {}
            (Err(error), _) => tracing::warn!("cannot copy the snapshot in {folder:?}: {error}"),
        }
    }
    let length = folder
        .join(FILE_NAMES[0])
        .metadata()
        .map_or(0, |it| it.len());
    Ok((found.snapshot, length))
}
