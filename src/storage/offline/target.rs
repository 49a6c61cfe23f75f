//! What a path that an operator names is: a log dir, a partition's folder or a segment.

use std::io;
use std::path::{self, Path, PathBuf};

use super::at;
use crate::model::Offset;
use crate::storage::layout;

pub struct Target {
    /// `None` for a copy that lies outside any.
    pub log_dir: Option<PathBuf>,
    /// `None` for all of the log dir.
    pub(super) folder: Option<PathBuf>,
    pub(super) segment: Option<Offset>,
}

impl Target {
    /// A partition or a segment need not have its files yet, since the journal may hold it.
    pub fn of(path: &Path) -> io::Result<Self> {
        let absolute = path.canonicalize().or_else(|_| path::absolute(path));
        let path = absolute.map_err(at(path))?;
        let is_log_dir = |path: &&Path| layout::own_folder(path).is_dir();
        if is_log_dir(&&*path) {
            return Ok(Self {
                log_dir: Some(path),
                folder: None,
                segment: None,
            });
        }
        let name = path.file_name().and_then(|name| name.to_str());
        let segment = name.and_then(layout::segment_of);
        let folder = path.parent().filter(|_| segment.is_some()).unwrap_or(&path);
        Ok(Self {
            log_dir: folder.parent().filter(is_log_dir).map(Path::to_owned),
            folder: Some(folder.to_owned()),
            segment,
        })
    }

    /// The log dir, if all of one is meant.
    pub fn whole_log_dir(&self) -> Option<&Path> {
        self.log_dir.as_deref().filter(|_| self.folder.is_none())
    }
}
