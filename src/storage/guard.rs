//! Stands between storage and its disk, and decides what a failed change means.
//!
//! | What failed | Then |
//! |---|---|
//! | A change, for lack of space | Some of the log dir's [reserve](super::space) is given up, and the change is made again |
//! | The same, with the reserve used up | It waits for space, unless its folder has been [abandoned](Guard::abandon) |
//! | Any other write, or any sync | The store ends, even if the caller could do without |
//!
//! A write can be repeated, because its bytes are still here. A sync never is: the kernel
//! reports a loss only once, so a second one could succeed without the data.

use std::cell::{Cell, RefCell};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use slab::Slab;
use tokio::sync::Mutex;

use super::layout;
use crate::model::ShardId;
use crate::runtime::{Disk, Durability, File, Io, Page, PageSlice, Presence, Signal, is_disk_full};

/// The time between attempts once the reserve is used up.
const RETRY_PAUSE: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Guard(Rc<Shared>);

struct Shared {
    disk: Rc<dyn Disk>,
    root: Rc<Path>,
    /// Whose reserve goes first. Recovery has none of its own.
    shard: Cell<Option<ShardId>>,
    /// The least that is given up at once. Another program may take what a change leaves of it.
    step: u64,
    /// Held while space is given up, so that changes which failed together share one step.
    giving: Mutex<()>,
    steps_given: Cell<u64>,
    ran_out: Signal,
    is_starved: Cell<bool>,
    has_warned: Cell<bool>,
    abandoned: RefCell<Slab<PathBuf>>,
    failure: Cell<Option<io::Error>>,
    failed: Signal,
}

/// Ends an abandonment when it is dropped.
pub struct Abandonment<'a>(&'a Shared, usize);

impl Drop for Abandonment<'_> {
    fn drop(&mut self) {
        self.0.abandoned.borrow_mut().remove(self.1);
    }
}

impl Guard {
    pub fn new(disk: Rc<dyn Disk>, root: &Path, step: u64) -> Self {
        Self(Rc::new(Shared {
            disk,
            root: root.into(),
            shard: Cell::new(None),
            step,
            giving: Mutex::default(),
            steps_given: Cell::new(0),
            ran_out: Signal::default(),
            is_starved: Cell::new(false),
            has_warned: Cell::new(false),
            abandoned: RefCell::default(),
            failure: Cell::new(None),
            failed: Signal::default(),
        }))
    }

    /// Has this shard's reserve given up before any other, so that its store sees its space shrink.
    pub fn charge_to(&self, shard: ShardId) {
        self.0.shard.set(Some(shard));
    }

    /// Resolves, with the cause, once a write or sync has failed.
    pub async fn failure(&self) -> io::Result<()> {
        self.0.failed.take().await;
        Err(self.0.failure.take().expect("the cause is kept first"))
    }

    /// Resolves when a change has found the disk full.
    pub async fn ran_out(&self) {
        self.0.ran_out.take().await;
    }

    /// Whether a change has had to wait for space since the last call.
    pub fn take_starvation(&self) -> bool {
        self.0.is_starved.take()
    }

    /// Has changes within `folder` fail instead of waiting for space.
    pub fn abandon(&self, folder: PathBuf) -> Abandonment<'_> {
        Abandonment(&self.0, self.0.abandoned.borrow_mut().insert(folder))
    }

    /// Starts a change of about `size` bytes at `path`, and repeats it until it has found space.
    fn persist<T, Attempt>(
        &self,
        path: Rc<Path>,
        size: usize,
        attempt: Attempt,
    ) -> impl Future<Output = io::Result<T>> + use<T, Attempt>
    where
        Attempt: Fn(&dyn Disk, &Path) -> Io<T>,
    {
        let shared = self.0.clone();
        let (mut steps_given, mut change) =
            (shared.steps_given.get(), attempt(&*shared.disk, &path));
        let mut wanted = shared.step.max(size as u64);
        async move {
            loop {
                match change.await {
                    Err(error) if is_disk_full(&error) => {
                        shared.ran_out.raise();
                        if !shared.give_up(wanted, steps_given).await {
                            shared.wait_for_space(&path, error).await?;
                        }
                        // What lacks an inode is soon through with the reserve, and known to wait.
                        wanted = wanted.saturating_add(wanted / 4);
                    }
                    outcome => return outcome,
                }
                (steps_given, change) = (shared.steps_given.get(), attempt(&*shared.disk, &path));
            }
        }
    }

    /// Ends the store if `work` fails in a way that is not `harmless`.
    fn watch(
        &self,
        work: impl Future<Output = io::Result<()>> + 'static,
        harmless: fn(&io::Error) -> bool,
    ) -> Io<()> {
        let shared = self.0.clone();
        let note = move |error: &io::Error| {
            if !harmless(error) {
                shared
                    .failure
                    .set(Some(io::Error::other(error.to_string())));
                shared.failed.raise();
            }
        };
        work.map(|outcome| outcome.inspect_err(note)).boxed_local()
    }
}

/// The caller knows whether the file may have been deleted.
fn is_missing(error: &io::Error) -> bool {
    error.kind() == ErrorKind::NotFound
}

fn is_abandoned_or_missing(error: &io::Error) -> bool {
    is_disk_full(error) || is_missing(error)
}

impl Shared {
    /// Whether space has been given up since `steps_given` was read. Any shard's reserve will do.
    async fn give_up(&self, size: u64, steps_given: u64) -> bool {
        let _turn = self.giving.lock().await;
        if self.steps_given.get() != steps_given {
            return true;
        }
        let names = self.disk.list(&layout::own_folder(&self.root)).await;
        let names = names.unwrap_or_default();
        let mut owners = Vec::from_iter(names.iter().filter_map(|it| layout::shard_of_reserve(it)));
        owners.sort_by_key(|&owner| Some(owner) != self.shard.get());
        for shard in owners {
            let reserve = layout::reserve_file(&self.root, shard);
            let released = self.disk.release_space(&reserve, size);
            if released.await.is_ok_and(|bytes| bytes > 0) {
                self.steps_given.set(steps_given + 1);
                self.has_warned.set(false);
                return true;
            }
        }
        false
    }

    async fn wait_for_space(&self, path: &Path, error: io::Error) -> io::Result<()> {
        if !self.has_warned.replace(true) {
            tracing::error!("waiting for disk space, with the reserve used up: {error}");
        }
        self.is_starved.set(true);
        self.disk.pause(RETRY_PAUSE).await;
        let abandoned = self.abandoned.borrow();
        match abandoned.iter().any(|(_, folder)| path.starts_with(folder)) {
            true => Err(error),
            false => Ok(()),
        }
    }
}

impl Disk for Guard {
    fn open(&self, path: &Path, presence: Presence) -> Io<Rc<dyn File>> {
        let (guard, path) = (self.clone(), Rc::<Path>::from(path));
        let opening = self.persist(path.clone(), 0, move |disk, path| disk.open(path, presence));
        let guarded = async move {
            let file = opening.await?;
            Ok(Rc::new(GuardedFile { guard, path, file }) as Rc<dyn File>)
        };
        guarded.boxed_local()
    }

    fn read(&self, path: &Path) -> Io<Vec<u8>> {
        self.0.disk.read(path)
    }

    fn write(&self, path: &Path, contents: Vec<u8>) -> Io<()> {
        let writing = self.persist(path.into(), contents.len(), move |disk, path| {
            disk.write(path, contents.clone())
        });
        self.watch(writing, is_abandoned_or_missing)
    }

    fn length(&self, path: &Path) -> Io<u64> {
        self.0.disk.length(path)
    }

    fn set_length(&self, path: &Path, length: u64) -> Io<()> {
        let change = self.persist(path.into(), 0, move |disk, path| {
            disk.set_length(path, length)
        });
        change.boxed_local()
    }

    fn create_folder(&self, path: &Path) -> Io<()> {
        let change = self.persist(path.into(), 0, |disk, path| disk.create_folder(path));
        change.boxed_local()
    }

    fn list(&self, folder: &Path) -> Io<Vec<String>> {
        self.0.disk.list(folder)
    }

    /// It is abandoned only with the whole log dir, since it may be what deletes a folder.
    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let (from, to) = (from.to_owned(), to.to_owned());
        let change = self.persist(self.0.root.clone(), 0, move |disk, _| {
            disk.rename(&from, &to)
        });
        change.boxed_local()
    }

    fn remove_file(&self, path: &Path) -> Io<()> {
        self.0.disk.remove_file(path)
    }

    fn remove_folder(&self, path: &Path) -> Io<()> {
        self.0.disk.remove_folder(path)
    }

    fn sync(&self, path: &Path) -> Io<()> {
        self.watch(self.0.disk.sync(path), is_missing)
    }

    fn sync_everything(&self, path: &Path) -> Io<()> {
        self.watch(self.0.disk.sync_everything(path), is_missing)
    }

    fn free_space(&self, path: &Path) -> Io<u64> {
        self.0.disk.free_space(path)
    }

    fn hold_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        self.0.disk.hold_space(path, bytes)
    }

    fn release_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        self.0.disk.release_space(path, bytes)
    }

    fn pause(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        self.0.disk.pause(duration)
    }
}

struct GuardedFile {
    guard: Guard,
    path: Rc<Path>,
    file: Rc<dyn File>,
}

impl File for GuardedFile {
    fn read(&self, position: u64, page: Page, len: usize) -> Io<Page> {
        self.file.read(position, page, len)
    }

    fn write(&self, position: u64, slices: Vec<PageSlice>, durability: Durability) -> Io<()> {
        let (file, size) = (self.file.clone(), slices.iter().map(|it| it.len()).sum());
        let writing = self.guard.persist(self.path.clone(), size, move |_, _| {
            file.write(position, slices.clone(), durability)
        });
        self.guard.watch(writing, is_abandoned_or_missing)
    }

    fn sync(&self) -> Io<()> {
        self.guard.watch(self.file.sync(), is_missing)
    }

    fn allocate(&self, length: u64) -> Io<()> {
        self.file.allocate(length)
    }
}
