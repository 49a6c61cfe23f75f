//! The files of a store's journal: where the next commit goes, and which may be reused.
//!
//! A synced write over blocks that were written before costs half as much as one into fresh
//! space. So files are reused, and a new one is filled with zeros ahead of need.
//!
//! # Invariants
//! - A file is reused only once a checkpoint covers all its commits.
//! - A file takes commits only while the [roster](super::roster) lists it.
//! - Within a run, a commit's number is never used twice. Runs differ in their salt.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeSet, VecDeque};
use std::io;
use std::path::PathBuf;
use std::rc::Rc;

use serde::{Deserialize, Serialize};
use tokio::sync::Mutex;

use super::envelope::replace_file;
use super::layout;
use super::recovery::Run;
use super::roster::Roster;
use super::volume::Volume;
use crate::model::ShardId;
use crate::runtime::{Durability, File, Presence, Signal};

/// Zeros are written in pieces too small to hold up a commit.
const ZEROS_SIZE: u64 = 128 << 10;

/// How many unused files an idle store keeps.
const SPARE_FILES: usize = 2;

/// A commit, and where it starts if it fits in the file of the one before it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Cursor {
    pub number: u64,
    pub file: Option<u32>,
    pub position: u64,
}

impl Default for Cursor {
    fn default() -> Self {
        Self {
            number: 1,
            file: None,
            position: 0,
        }
    }
}

pub struct Journal {
    volume: Rc<Volume>,
    shard: ShardId,
    pub file_size: u64,
    cursor: Cell<Cursor>,
    files: RefCell<Files>,
    /// Held until its file says the same.
    roster: Mutex<Roster>,
    /// Whether a commit is waiting for the next file.
    stalled: Cell<bool>,
    next_wanted: Signal,
}

struct Files {
    current: Option<Rc<dyn File>>,
    next: Option<(u32, Rc<dyn File>)>,
    /// Each with the number of the first commit after it.
    full: VecDeque<(u32, u64)>,
    unused: Vec<u32>,
    new_number: u32,
}

impl Journal {
    pub fn new(volume: Rc<Volume>, run: &Run, shard: ShardId, file_size: u64) -> Self {
        let unused = run.journal_files(shard);
        let new_number = unused.iter().max().map_or(0, |highest| highest + 1);
        let files = Files {
            current: None,
            next: None,
            full: VecDeque::new(),
            unused,
            new_number,
        };
        Self {
            volume,
            shard,
            file_size,
            cursor: Cell::default(),
            files: RefCell::new(files),
            roster: Mutex::new(Roster {
                salt: run.salt,
                file_size,
                numbers: BTreeSet::new(),
            }),
            stalled: Cell::new(false),
            next_wanted: Signal::default(),
        }
    }

    /// The next commit to be placed.
    pub fn cursor(&self) -> Cursor {
        self.cursor.get()
    }

    /// Whether a commit of up to `size` bytes can be placed now. If not, a file is on its way.
    pub fn make_room(&self, size: u64) -> bool {
        let (files, cursor) = (&mut *self.files.borrow_mut(), self.cursor());
        if files.current.is_some() && cursor.position + size <= self.file_size {
            return true;
        }
        let Some((number, file)) = files.next.take() else {
            self.stalled.set(true);
            self.next_wanted.raise();
            return false;
        };
        files
            .full
            .extend(cursor.file.map(|full| (full, cursor.number)));
        files.current = Some(file);
        self.cursor.set(Cursor {
            file: Some(number),
            position: 0,
            ..cursor
        });
        self.stalled.set(false);
        true
    }

    /// Takes the room that [`Self::make_room`] found.
    pub fn place(&self, size: u64) -> (Rc<dyn File>, u64) {
        let (files, cursor) = (self.files.borrow(), self.cursor());
        self.cursor.set(Cursor {
            number: cursor.number + 1,
            position: cursor.position + size,
            ..cursor
        });
        let threshold = self.file_size / 4;
        if (cursor.position..cursor.position + size).contains(&threshold) {
            self.next_wanted.raise();
        }
        (
            files.current.clone().expect("room was made"),
            cursor.position,
        )
    }

    /// Frees the files that a durable checkpoint at `covered` does not need.
    pub fn release(&self, covered: Cursor) {
        let files = &mut *self.files.borrow_mut();
        let is_covered = |&mut (file, next): &mut (u32, u64)| {
            next <= covered.number && covered.file != Some(file)
        };
        while let Some((file, _)) = files.full.pop_front_if(is_covered) {
            files.unused.push(file);
        }
    }

    /// Gives up the unused files that only a heavy load needs.
    pub async fn take_surplus(&self) -> io::Result<Vec<PathBuf>> {
        let surplus = {
            let unused = &mut self.files.borrow_mut().unused;
            unused.split_off(SPARE_FILES.min(unused.len()))
        };
        if !surplus.is_empty() {
            let mut roster = self.roster.lock().await;
            roster.numbers.retain(|number| !surplus.contains(number));
            self.store_roster(&roster).await?;
        }
        Ok(surplus.into_iter().map(|it| self.path(it)).collect())
    }

    /// Readies each next file, and raises `ready`. Filling it is skipped while `is_busy`.
    pub async fn prepare_files(
        &self,
        ready: &Signal,
        is_busy: impl Fn() -> bool,
    ) -> io::Result<()> {
        loop {
            self.next_wanted.take().await;
            if self.files.borrow().next.is_some() {
                continue;
            }
            let unused = self.files.borrow_mut().unused.pop();
            let (number, file) = match unused {
                Some(number) => {
                    let opening = self
                        .volume
                        .disk
                        .open(&self.path(number), Presence::Required);
                    (number, opening.await?)
                }
                None => self.create(&is_busy).await?,
            };
            self.enlist(number, &*file).await?;
            self.files.borrow_mut().next = Some((number, file));
            ready.raise();
        }
    }

    async fn create(&self, is_busy: impl Fn() -> bool) -> io::Result<(u32, Rc<dyn File>)> {
        let number = self.files.borrow().new_number;
        self.files.borrow_mut().new_number += 1;
        let disk = &self.volume.disk;
        let file = disk.open(&self.path(number), Presence::Optional).await?;
        file.allocate(self.file_size).await?;

        let piece = ZEROS_SIZE.min(self.file_size) as usize;
        let mut zeros = self.volume.pages.take(piece);
        zeros.pad_to(piece);
        for position in (0..self.file_size).step_by(piece) {
            if self.stalled.get() || is_busy() {
                break;
            }
            file.write(position, vec![zeros.slice(0..piece)], Durability::Written)
                .await?;
        }
        Ok((number, file))
    }

    /// Adds a file to the roster, unless this run has used it before.
    async fn enlist(&self, number: u32, file: &dyn File) -> io::Result<()> {
        let mut roster = self.roster.lock().await;
        if !roster.numbers.insert(number) {
            return Ok(());
        }
        let Volume { disk, root, .. } = &*self.volume;
        // It is shorter if there was no space to allocate it, or if a crash came first.
        disk.set_length(&self.path(number), self.file_size).await?;
        futures::try_join!(file.sync(), disk.sync(&layout::own_folder(root)))?;
        self.store_roster(&roster).await
    }

    async fn store_roster(&self, roster: &Roster) -> io::Result<()> {
        let path = layout::roster_file(&self.volume.root, self.shard);
        replace_file(&*self.volume.disk, &path, roster.encode()).await
    }

    fn path(&self, number: u32) -> PathBuf {
        layout::journal_file(&self.volume.root, self.shard, number)
    }
}
