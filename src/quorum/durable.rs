//! Changes to files and folders that a power cut leaves either done or not done.

use std::fs::{self, File, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;

use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

/// The metadata holds credentials.
const OWNER_ONLY: u32 = 0o600;

/// Gives `path` these contents, for its owner alone, and returns it open for writing.
pub fn replace_file(path: &Path, contents: &[u8]) -> io::Result<File> {
    replace_file_with_room(path, contents, 0)
}

/// The same, with `room` for more. If the disk is full, nothing has changed.
pub fn replace_file_with_room(path: &Path, contents: &[u8], room: u64) -> io::Result<File> {
    let staged = path.with_extension("new");
    let file = stage(&staged, contents, room).inspect_err(|_| drop(fs::remove_file(&staged)))?;
    rename(&staged, path)?;
    Ok(file)
}

fn stage(path: &Path, contents: &[u8], room: u64) -> io::Result<File> {
    let mut options = File::options();
    options.write(true).create(true).truncate(true);
    let mut file = options.mode(OWNER_ONLY).open(path)?;
    // A staged file that a crash left behind would keep its mode.
    file.set_permissions(Permissions::from_mode(OWNER_ONLY))?;
    file.write_all(contents)?;
    if room > 0 {
        set_aside(&file, contents.len() as u64, room)?;
    }
    file.sync_all().map_err(as_final)?;
    Ok(file)
}

/// Takes the space for `room` bytes from `position` on, and leaves the file's length as it is.
pub fn set_aside(file: &File, position: u64, room: u64) -> io::Result<()> {
    let flags = FallocateFlags::FALLOC_FL_KEEP_SIZE;
    match fallocate(file, flags, position as i64, room as i64) {
        Err(Errno::EOPNOTSUPP) => Ok(()),
        result => Ok(result?),
    }
}

/// A failed sync must not pass for a full disk, after which a change is tried again.
pub fn as_final(error: io::Error) -> io::Error {
    io::Error::other(error)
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

pub fn sync_parent(path: &Path) -> io::Result<()> {
    let sync = |parent| File::open(parent)?.sync_all();
    path.parent().map_or(Ok(()), sync).map_err(as_final)
}
