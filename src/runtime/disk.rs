//! All that storage may ask of a disk.
//!
//! An operation is under way once it is called, owns its buffers, and runs to its end even if
//! its future is dropped. Operations in flight together may finish in any order.
//!
//! Nothing is durable until it is synced: a file's bytes and length by a sync of that file,
//! and the making, renaming or removal of a name by a sync of its folder. A crash leaves
//! each unsynced sector wholly old or wholly new.

use std::io;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use futures::future::LocalBoxFuture;

use super::{Page, PageSlice};

pub type Io<T> = LocalBoxFuture<'static, io::Result<T>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Durability {
    /// Durable only after a later sync.
    Written,
    /// These bytes, and the length that reaches them, are durable on completion.
    Synced,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Presence {
    Required,
    /// A missing file is made. One that exists keeps its bytes.
    Optional,
}

/// Whether a change failed only for lack of space, or of quota.
pub fn is_disk_full(error: &io::Error) -> bool {
    use io::ErrorKind::{QuotaExceeded, StorageFull};
    matches!(error.kind(), StorageFull | QuotaExceeded)
}

pub trait Disk {
    /// Opens a file for direct I/O.
    fn open(&self, path: &Path, presence: Presence) -> Io<Rc<dyn File>>;

    /// Reads a small file whole.
    fn read(&self, path: &Path) -> Io<Vec<u8>>;

    /// Makes or empties a small file and writes it whole, unsynced.
    fn write(&self, path: &Path, contents: Vec<u8>) -> Io<()>;

    fn length(&self, path: &Path) -> Io<u64>;

    fn set_length(&self, path: &Path, length: u64) -> Io<()>;

    /// Makes a folder, unless it exists. Its parent must.
    fn create_folder(&self, path: &Path) -> Io<()>;

    /// The names in a folder, sorted.
    fn list(&self, folder: &Path) -> Io<Vec<String>>;

    fn rename(&self, from: &Path, to: &Path) -> Io<()>;

    fn remove_file(&self, path: &Path) -> Io<()>;

    /// Removes an empty folder.
    fn remove_folder(&self, path: &Path) -> Io<()>;

    /// Syncs one file or folder.
    fn sync(&self, path: &Path) -> Io<()>;

    /// Syncs the whole file system that holds `path`.
    fn sync_everything(&self, path: &Path) -> Io<()>;

    fn free_space(&self, path: &Path) -> Io<u64>;

    /// Has a file without contents hold at least `bytes`, as far as there is space for that.
    /// Tells how many it holds.
    fn hold_space(&self, path: &Path, bytes: u64) -> Io<u64>;

    /// Frees up to `bytes` of what such a file holds, and tells how many that were.
    fn release_space(&self, path: &Path, bytes: u64) -> Io<u64>;

    /// Storage's only clock, so that a simulation controls time as it controls the disk.
    fn pause(&self, duration: Duration) -> LocalBoxFuture<'static, ()>;
}

/// An open file. Positions, lengths and addresses are multiples of the block size.
pub trait File {
    /// Fills an empty page with `len` bytes, or with fewer where the file ends.
    fn read(&self, position: u64, page: Page, len: usize) -> Io<Page>;

    /// Writes at most 1,024 slices, whole.
    fn write(&self, position: u64, slices: Vec<PageSlice>, durability: Durability) -> Io<()>;

    fn sync(&self) -> Io<()>;

    /// Reserves space, lengthening the file with zeros to at least `length`.
    fn allocate(&self, length: u64) -> Io<()>;
}
