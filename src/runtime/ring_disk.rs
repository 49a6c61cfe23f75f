//! The real disk.
//!
//! Records move by direct I/O on the shard's ring. Work on names and lengths, for which the
//! kernel would block a worker anyway, goes to a pool of threads.

use std::fs;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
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
use super::transfer::{read_whole, write_whole};
use super::{Disk, Durability, File, Io, Page, PageSlice, Presence, is_disk_full, remote};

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

    fn hold_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        off_shard(path, move |path| {
            let file = match fs::OpenOptions::new().append(true).create(true).open(path) {
                Err(error) if is_disk_full(&error) => return Ok(0),
                file => file?,
            };
            let held = space_held(&file)?;
            if held >= bytes {
                return Ok(held);
            }
            // Two shards that release at once may leave a hole.
            let has_hole = held < file.metadata()?.len();
            allocate(&file, if has_hole { 0 } else { held }..bytes)?;
            space_held(&file)
        })
    }

    fn release_space(&self, path: &Path, bytes: u64) -> Io<u64> {
        off_shard(path, move |path| {
            let file = fs::OpenOptions::new().write(true).open(path)?;
            let held = space_held(&file)?;
            file.set_len(held.saturating_sub(bytes))?;
            Ok(held.min(bytes))
        })
    }

    fn pause(&self, duration: Duration) -> LocalBoxFuture<'static, ()> {
        super::sleep_until(super::now() + duration).boxed_local()
    }
}

fn space_held(file: &fs::File) -> io::Result<u64> {
    let metadata = file.metadata()?;
    Ok(metadata.len().min(metadata.blocks() * 512))
}

/// Finding no space is no error: the writes themselves find out.
fn allocate(file: &fs::File, Range { start, end }: Range<u64>) -> io::Result<()> {
    match fallocate(
        file,
        FallocateFlags::empty(),
        start as i64,
        (end - start) as i64,
    ) {
        Err(Errno::EOPNOTSUPP | Errno::ENOSPC | Errno::EDQUOT) => Ok(()),
        result => Ok(result?),
    }
}

#[derive(Clone)]
struct DirectFile {
    file: Arc<fs::File>,
    path: Rc<PathBuf>,
}

impl DirectFile {
    fn start<T>(
        &self,
        operation: Operation,
        finish: impl FnOnce((usize, Option<Page>)) -> T + 'static,
    ) -> Io<T> {
        let outcome = with_driver(|driver| driver.start(self.file.clone(), operation));
        let path = self.path.clone();
        async move {
            outcome
                .await
                .map(finish)
                .map_err(|error| naming(&path, error))
        }
        .boxed_local()
    }
}

impl File for DirectFile {
    fn read(&self, position: u64, page: Page, len: usize) -> Io<Page> {
        let file = self.clone();
        read_whole(position, page, len, move |position, page, len| {
            let read = Operation::Read {
                position,
                page,
                len,
            };
            file.start(read, |(_, page)| page.expect("a read returns its page"))
        })
    }

    fn write(&self, position: u64, slices: Vec<PageSlice>, durability: Durability) -> Io<()> {
        let (file, synced) = (self.clone(), durability == Durability::Synced);
        write_whole(position, slices, move |position, slices| {
            let write = Operation::Write {
                position,
                slices,
                synced,
            };
            file.start(write, |(written, _)| written)
        })
    }

    fn sync(&self) -> Io<()> {
        self.start(Operation::Sync, drop)
    }

    fn allocate(&self, length: u64) -> Io<()> {
        let file = Arc::clone(&self.file);
        off_shard(&self.path, move |_| allocate(&file, 0..length))
    }
}
