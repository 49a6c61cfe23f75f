//! Changes to files and folders that a power cut leaves either done or not done.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

/// The metadata holds credentials.
const OWNER_ONLY: u32 = 0o600;

/// Gives `path` these contents, for its owner alone, and returns it open for writing.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<File> {
    let staged = path.with_extension("new");
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    let mut file = options.mode(OWNER_ONLY).open(&staged)?;
    // A staged file that a crash left behind would keep its mode.
    file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
    file.write_all(contents)?;
    file.sync_all()?;
    rename(&staged, path)?;
    Ok(file)
}

/// Renames within one folder.
pub fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    sync_parent(to)
}

/// Makes an absolute path's folder, and those above it, unless they exist.
pub fn create_folder(path: &Path) -> io::Result<()> {
    if path.is_dir() {
        return Ok(());
    }
    path.parent().map_or(Ok(()), create_folder)?;
    // Unlike `create_dir`, this lets another broker make a shared parent at the same moment.
    fs::create_dir_all(path)?;
    sync_parent(path)
}

fn sync_parent(path: &Path) -> io::Result<()> {
    path.parent()
        .map_or(Ok(()), |parent| File::open(parent)?.sync_all())
}
