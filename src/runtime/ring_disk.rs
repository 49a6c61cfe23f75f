//! The real disk.
//!
//! Records move by direct I/O on the shard's ring. Work on names and lengths, for which the
//! kernel would block a worker anyway, goes to a pool of threads.

use std::fs;
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::channel::oneshot;
use futures::future::LocalBoxFuture;
use nix::errno::Errno;
use nix::fcntl::{FallocateFlags, fallocate};

use super::driver::with_driver;
use super::system::ring::Operation;
use super::{Disk, Durability, File, Io, Page, PageSlice, Presence, remote};

pub struct RingDisk;

fn naming(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}

/// Runs `work` on another thread, and adds the path to its error.
fn off_shard<T: Send + 'static>(
    path: &Path,
    work: impl FnOnce(&Path) -> io::Result<T> + Send + 'static,
) -> Io<T> {
    let path = path.to_owned();
    let (sender, receiver) = oneshot::channel();
    let run = move || drop(sender.send(work(&path).map_err(|error| naming(&path, error))));
    blocking::unblock(run).detach();
    async { remote(receiver).await.map_err(io::Error::other)? }.boxed_local()
}

impl Disk for RingDisk {
    fn open(&self, path: &Path, presence: Presence) -> Io<Rc<dyn File>> {
        let opening = off_shard(path, move |path| {
            let mut options = fs::OpenOptions::new();
            options
                .read(true)
                .write(true)
                .create(presence == Presence::Optional);
            options.custom_flags(libc::O_DIRECT).open(path)
        });
        let path = Rc::new(path.to_owned());
        async move {
            let file = Arc::new(opening.await?);
            Ok(Rc::new(DirectFile { file, path }) as Rc<dyn File>)
        }
        .boxed_local()
    }

    fn read(&self, path: &Path) -> Io<Vec<u8>> {
        off_shard(path, |path| fs::read(path))
    }

    fn write(&self, path: &Path, contents: Vec<u8>) -> Io<()> {
        off_shard(path, |path| fs::write(path, contents))
    }

    fn length(&self, path: &Path) -> Io<u64> {
        off_shard(path, |path| Ok(fs::metadata(path)?.len()))
    }

    fn set_length(&self, path: &Path, length: u64) -> Io<()> {
        off_shard(path, move |path| {
            fs::OpenOptions::new()
                .write(true)
                .open(path)?
                .set_len(length)
        })
    }

    fn create_folder(&self, path: &Path) -> Io<()> {
        off_shard(path, |path| fs::create_dir_all(path))
    }

    fn list(&self, folder: &Path) -> Io<Vec<String>> {
        off_shard(folder, |folder| {
            let name =
                |entry: io::Result<fs::DirEntry>| Ok(entry?.file_name().display().to_string());
            let mut names = fs::read_dir(folder)?
                .map(name)
                .collect::<io::Result<Vec<_>>>()?;
            names.sort_unstable();
            Ok(names)
        })
    }

    fn rename(&self, from: &Path, to: &Path) -> Io<()> {
        let to = to.to_owned();
        off_shard(from, |from| fs::rename(from, to))
    }

    fn remove_file(&self, path: &Path) -> Io<()> {
        off_shard(path, |path| fs::remove_file(path))
    }

    fn remove_folder(&self, path: &Path) -> Io<()> {
        off_shard(path, |path| fs::remove_dir(path))
    }

    fn sync(&self, path: &Path) -> Io<()> {
        off_shard(path, |path| fs::File::open(path)?.sync_data())
    }

    fn sync_everything(&self, path: &Path) -> Io<()> {
        off_shard(path, |path| Ok(nix::unistd::syncfs(fs::File::open(path)?)?))
    }

    fn free_space(&self, path: &Path) -> Io<u64> {
        off_shard(path, |path| {
            let space = nix::sys::statvfs::statvfs(path)?;
            Ok(space.blocks_available() * space.fragment_size())
        })
    }

    fn pause(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        super::sleep_until(super::now() + duration).boxed_local()
    }
}

struct DirectFile {
    file: Arc<fs::File>,
    path: Rc<PathBuf>,
}

impl DirectFile {
    fn start<T>(
        &self,
        operation: Operation,
        finish: impl FnOnce((usize, Option<Page>)) -> io::Result<T> + 'static,
    ) -> Io<T> {
        let outcome = with_driver(|driver| driver.start(self.file.clone(), operation));
        let path = self.path.clone();
        async move {
            outcome
                .await
                .and_then(finish)
                .map_err(|error| naming(&path, error))
        }
        .boxed_local()
    }
}

impl File for DirectFile {
    fn read(&self, position: u64, page: Page, len: usize) -> Io<Page> {
        let read = Operation::Read {
            position,
            page,
            len,
        };
        self.start(read, |(_, page)| Ok(page.expect("a read returns its page")))
    }

    fn write(&self, position: u64, slices: Vec<PageSlice>, durability: Durability) -> Io<()> {
        let len: usize = slices.iter().map(|slice| slice.len()).sum();
        let synced = durability == Durability::Synced;
        self.start(
            Operation::Write {
                position,
                slices,
                synced,
            },
            move |(written, _)| {
                // A direct write is short only when the disk fills or fails partway.
                let short = || io::Error::other(format!("the disk took {written} of {len} bytes"));
                (written == len).then_some(()).ok_or_else(short)
            },
        )
    }

    fn sync(&self) -> Io<()> {
        self.start(Operation::Sync, |_| Ok(()))
    }

    fn allocate(&self, length: u64) -> Io<()> {
        let file = Arc::clone(&self.file);
        off_shard(&self.path, move |_| {
            match fallocate(&file, FallocateFlags::empty(), 0, length as i64) {
                // Reserving only saves time: the writes themselves find out if there is room.
                Err(Errno::EOPNOTSUPP | Errno::ENOSPC) => Ok(()),
                result => Ok(result?),
            }
        })
    }
}
