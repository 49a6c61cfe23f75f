//! What the logs of one store share: the disk, memory, open files and the time.

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::ffi::OsString;
use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

use super::chain::{block_ceiling, block_floor};
use super::cold::Streams;
use super::damage::Casualties;
use super::guard::Guard;
use super::space::RECORDS_FLOOR_FILES;
use crate::runtime::{Budget, Disk, Durability, File, PAGE_SIZE_MAX, Pages, Presence, Signal};

/// What a store may use.
#[derive(Clone)]
pub struct Resources {
    pub disk: Rc<dyn Disk>,
    pub pages: Rc<Pages>,
    /// For tail pages: unwritten appends, and the cache.
    pub tail_bytes: usize,
    /// For reading ahead, apart so that a backlog cannot evict the tails.
    pub cold_bytes: usize,
    pub open_files: usize,
    /// What a commit waits for.
    pub durability: Durability,
    /// The size of each journal file. It bounds a commit, and scales the checkpoint interval.
    pub journal_file_size: u64,
}

impl Resources {
    pub const JOURNAL_FILE_SIZE: u64 = 16 << 20;
    /// The space below which a store takes no records, its reserve included.
    pub const SPACE_MIN: u64 = RECORDS_FLOOR_FILES * Self::JOURNAL_FILE_SIZE;
}

pub struct Volume {
    pub root: PathBuf,
    /// The disk behind `guard`.
    pub disk: Rc<dyn Disk>,
    pub guard: Guard,
    pub pages: Rc<Pages>,
    pub tails: Budget,
    pub cold: Budget,
    pub durability: Durability,
    pub streams: RefCell<Streams>,
    pub casualties: Casualties,
    /// Storage's time. It stands still while the store sleeps.
    pub ticks: Cell<u64>,
    /// The more logs share the tails' memory, the smaller their pages, so that little is slack.
    pub page_size_max: Cell<usize>,
    /// Raised when the ticks must run.
    pub activity: Signal,
    /// This store's [space](super::space) when last measured, less what it has claimed.
    pub disk_space: Cell<u64>,
    /// A quarter of a journal file.
    pub space_unit: u64,
    files: RefCell<OpenFiles>,
}

/// Past the limit, a moving hand picks what to close. Unlike the least recently used, that
/// keeps some hits when writes cycle over more files than fit.
struct OpenFiles {
    by_path: IndexMap<OsString, Rc<dyn File>, FxBuildHasher>,
    limit: usize,
    hand: usize,
    /// Counts [`Volume::close`]s, so that an open which overlaps one is not kept.
    closings: u64,
}

impl Volume {
    pub fn new(root: &Path, resources: &Resources) -> Self {
        let space_unit = resources.journal_file_size / 4;
        let guard = Guard::new(resources.disk.clone(), root, space_unit / 16);
        Self {
            root: root.to_owned(),
            disk: Rc::new(guard.clone()),
            guard,
            pages: resources.pages.clone(),
            tails: Budget::new(resources.tail_bytes),
            cold: Budget::new(resources.cold_bytes),
            durability: resources.durability,
            streams: RefCell::default(),
            casualties: Casualties::default(),
            ticks: Cell::new(0),
            page_size_max: Cell::new(usize::MAX),
            activity: Signal::default(),
            disk_space: Cell::new(0),
            space_unit,
            files: RefCell::new(OpenFiles {
                by_path: IndexMap::default(),
                limit: resources.open_files.max(1),
                hand: 0,
                closings: 0,
            }),
        }
    }

    pub async fn open(&self, path: &Path, presence: Presence) -> io::Result<Rc<dyn File>> {
        if let Some(file) = self.files.borrow().by_path.get(path.as_os_str()) {
            return Ok(file.clone());
        }
        let closings = self.files.borrow().closings;
        let file = self.disk.open(path, presence).await?;
        let files = &mut *self.files.borrow_mut();
        if files.closings == closings {
            if files.by_path.len() >= files.limit {
                files.hand = (files.hand + 1) % files.by_path.len();
                files.by_path.swap_remove_index(files.hand);
            }
            files.by_path.insert(path.into(), file.clone());
            // The ticks close it once the store is idle.
            self.activity.raise();
        }
        Ok(file)
    }

    /// Forgets the open file, as must be done when its name comes to mean another.
    pub fn close(&self, path: &Path) {
        let mut files = self.files.borrow_mut();
        files.by_path.swap_remove(path.as_os_str());
        files.closings += 1;
    }

    pub fn close_all(&self) {
        self.files.borrow_mut().by_path = IndexMap::default();
    }

    /// `None` if the file is missing.
    pub async fn length(&self, path: &Path) -> io::Result<Option<u64>> {
        match self.disk.length(path).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            length => length.map(Some),
        }
    }

    /// Appends a range of a file to `bytes`. A file that ends before it is an error.
    pub async fn read_into(
        &self,
        path: &Path,
        range: Range<u64>,
        bytes: &mut Vec<u8>,
    ) -> io::Result<()> {
        let file = self.open(path, Presence::Required).await?;
        let starts = (block_floor(range.start)..range.end).step_by(PAGE_SIZE_MAX);
        let mut reads: VecDeque<_> = starts
            .map(|start| {
                let end = range.end.min(start + PAGE_SIZE_MAX as u64);
                let len = (block_ceiling(end) - start) as usize;
                let wanted = range.start.saturating_sub(start) as usize..(end - start) as usize;
                (file.read(start, self.pages.take(len), len), wanted)
            })
            .collect();
        while let Some((read, wanted)) = reads.pop_front() {
            let page = read.await?;
            bytes.extend_from_slice(page.get(wanted).ok_or_else(|| too_short(path, range.end))?);
        }
        Ok(())
    }
}

pub fn too_short(path: &Path, expected: u64) -> io::Error {
    let message = format!(
        "{}: the file is shorter than {expected} bytes",
        path.display()
    );
    io::Error::new(io::ErrorKind::UnexpectedEof, message)
}

/// The outcome of work that is needless if its file is gone.
pub fn ignore_missing(outcome: io::Result<()>) -> io::Result<()> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        outcome => outcome,
    }
}
