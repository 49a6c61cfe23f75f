//! Frees the space of deleted files slowly.
//!
//! On a file system mounted with `discard`, unlinking a large file stalls every synced write
//! for as long as the device takes to trim it. So a file is first renamed out of sight, and
//! then cut down in small steps.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::layout;
use super::recovery::Run;
use super::volume::{Volume, ignore_missing};
use crate::model::ShardId;
use crate::runtime::Signal;

const STEP_SIZE: u64 = 4 << 20;
const STEP_PAUSE: Duration = Duration::from_millis(1);

pub(super) struct Trash {
    /// Makes names that no other store or run uses.
    prefix: String,
    count: Cell<u64>,
    waiting: RefCell<VecDeque<PathBuf>>,
    added: Signal,
}

impl Trash {
    /// The first shard takes over what earlier runs left.
    pub fn new(run: &Run, shard: ShardId) -> Self {
        let trash = Self::named(format!("{:x}-{}", run.salt, shard.0));
        if shard == ShardId(0) {
            trash.waiting.borrow_mut().extend(run.trash.iter().cloned());
        }
        trash
    }

    pub fn named(prefix: String) -> Self {
        Self {
            prefix,
            count: Cell::new(0),
            waiting: RefCell::default(),
            added: Signal::default(),
        }
    }

    /// A name that no store, in this run or another, gives again.
    pub fn unique_name(&self) -> String {
        let count = self.count.replace(self.count.get() + 1);
        format!("{}-{count}", self.prefix)
    }

    /// For work that a crash may have left half done.
    pub async fn put_if_present(&self, volume: &Volume, path: &Path) -> io::Result<()> {
        ignore_missing(self.put(volume, path).await)
    }

    /// Moves a file or a folder away, to be deleted.
    pub async fn put(&self, volume: &Volume, path: &Path) -> io::Result<()> {
        let target = layout::trash_folder(&volume.root).join(self.unique_name());
        volume.disk.rename(path, &target).await?;
        volume.close(path);
        self.delete_later(target);
        Ok(())
    }

    /// For a path whose name is not used again.
    pub fn delete_later(&self, path: PathBuf) {
        self.waiting.borrow_mut().push_back(path);
        self.added.raise();
    }

    pub async fn empty(&self, volume: &Volume) -> io::Result<()> {
        loop {
            let next = self.waiting.borrow_mut().pop_front();
            let Some(path) = next else {
                self.added.take().await;
                continue;
            };
            // What cannot be deleted wastes space but harms no data.
            if let Err(error) = delete(volume, &path).await {
                tracing::warn!("cannot delete {error}");
            }
        }
    }
}

async fn delete(volume: &Volume, path: &Path) -> io::Result<()> {
    let disk = &volume.disk;
    match disk.list(path).await {
        Ok(names) => {
            for name in names {
                delete_file(volume, &path.join(name)).await?;
            }
            disk.remove_folder(path).await
        }
        Err(error) if error.kind() == io::ErrorKind::NotADirectory => {
            delete_file(volume, path).await
        }
        Err(error) => Err(error),
    }
}

async fn delete_file(volume: &Volume, path: &Path) -> io::Result<()> {
    let mut length = volume.disk.length(path).await?;
    while length > STEP_SIZE {
        length -= STEP_SIZE;
        volume.disk.set_length(path, length).await?;
        volume.disk.pause(STEP_PAUSE).await;
    }
    volume.disk.remove_file(path).await
}
