//! Shares out the disk's space, so that a full disk stops producers and nothing else.
//!
//! Each store keeps a reserve: a file that only holds space, which no other program can then
//! take. It covers the bytes that the store has accepted and not yet written, a checkpoint, and
//! [`RESERVE_FILES`] journal files more. The [guard](super::guard) gives it up as changes need it,
//! and it is taken back as soon as there is space again.
//!
//! A store's space is its reserve and its part of what is free. Each [`Need`] must leave some.

use std::cell::Cell;
use std::io;

use super::append::AppendError;
use super::chain::BLOCK;
use super::layout;
use super::log::{Log, State};
use super::store::Store;
use super::volume::{Volume, ignore_missing};
use crate::metadata::Topic;
use crate::model::ShardId;
use crate::record::Header;

const RESERVE_FILES: u64 = 3;

/// Records leave one file's worth free besides.
pub const RECORDS_FLOOR_FILES: u64 = RESERVE_FILES + 1;

/// With this many files' worth for records, no burst outruns the next measurement.
const AMPLE_FILES: u64 = 16;

/// A new segment's files, and those of a new folder, each take a block however small they are.
const SEGMENT_OVERHEAD: u64 = 6 * BLOCK;

/// What space is wanted for, in the order in which a filling disk refuses them.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Need {
    Records,
    /// It gives back more than it takes.
    Compaction,
    /// Consumers commit for as long as they run, and can read on without.
    Offsets,
    /// What lets consumers join groups, and transactions end.
    Coordination,
}

impl Need {
    /// How much space must stay, in quarters of a journal file.
    fn floor(self) -> u64 {
        match self {
            Self::Records => 4 * RECORDS_FLOOR_FILES,
            Self::Compaction => 8,
            Self::Offsets => 4,
            Self::Coordination => 1,
        }
    }
}

pub(super) struct Space {
    shards: usize,
    is_stale: Cell<bool>,
    /// Whether a change has found no space, and whether records were refused, since it was measured.
    has_run_out: Cell<bool>,
    has_refused: Cell<bool>,
    /// Whether the log has last said that the disk is full.
    is_reported_full: Cell<bool>,
    /// A checkpoint is written beside the one that it replaces.
    pub checkpoint_size: Cell<u64>,
}

impl Space {
    pub fn new(shards: usize) -> Self {
        Self {
            shards,
            is_stale: Cell::new(true),
            has_run_out: Cell::new(false),
            has_refused: Cell::new(false),
            is_reported_full: Cell::new(false),
            checkpoint_size: Cell::new(0),
        }
    }
}

impl Volume {
    /// How much more `need` may take.
    #[inline]
    pub fn space_for(&self, need: Need) -> u64 {
        let kept = self.tails.used() as u64 + need.floor() * self.space_unit;
        self.disk_space.get().saturating_sub(kept)
    }

    #[inline]
    pub fn claim_space(&self, bytes: u64, need: Need) -> bool {
        let fits = bytes <= self.space_for(need);
        if fits {
            self.disk_space.update(|space| space - bytes);
        }
        fits
    }

    fn refuse_records(&self) {
        let imagined = self.space_for(Need::Records);
        self.disk_space.update(|space| space - imagined);
    }
}

impl Store {
    /// Whether a request of this kind can be let in, with space for what timers write meanwhile.
    pub fn has_space_for(&self, need: Need) -> bool {
        self.volume.space_for(need) > self.volume.space_unit / 4
    }

    /// Whether records are refused, or soon will be.
    pub(super) fn is_short_of_space(&self) -> bool {
        self.volume.space_for(Need::Records) < self.journal.file_size
    }

    /// Whether it would do no harm to miss that space has come back.
    pub(super) fn has_ample_space(&self) -> bool {
        self.volume.space_for(Need::Records) >= AMPLE_FILES * self.journal.file_size
    }

    #[inline]
    pub(super) fn claim_space(&self, bytes: u64, need: Need) -> Result<(), AppendError> {
        self.space.is_stale.set(true);
        self.volume.activity.raise();
        if !self.volume.claim_space(bytes, need) {
            return Err(AppendError::DiskFull);
        }
        self.note_append();
        Ok(())
    }

    /// Claims the space for a batch. A marker or a coordinator's batch counts as `internal`.
    #[inline]
    pub(super) fn claim_for_batch(
        &self,
        (log, state): (&Log, &State),
        header: &Header,
        internal: Need,
    ) -> Result<(), AppendError> {
        let overhead = u64::from(state.active().size() == 0) * SEGMENT_OVERHEAD;
        // Once in the journal and once in a segment.
        let bytes = 2 * header.size() as u64 + overhead;
        self.claim_space(bytes, Need::Records).or_else(|full| {
            match header.is_control() || Topic::is_internal(&log.topic) {
                true => self.claim_space(bytes, internal),
                false => {
                    self.report_full();
                    Err(full)
                }
            }
        })
    }

    #[cold]
    fn report_full(&self) {
        self.space.has_refused.set(true);
        if !self.space.is_reported_full.replace(true) {
            let (shard, root) = (self.shard.0, &self.volume.root);
            tracing::warn!(shard, "refusing records: the disk of {root:?} is full");
        }
    }

    /// Takes over from the last run, which may have had more shards.
    pub(super) async fn adopt_reserve(&self) -> io::Result<()> {
        let (Volume { disk, root, .. }, shards) = (&*self.volume, self.space.shards);
        if self.shard == ShardId(0) {
            let names = disk.list(&layout::own_folder(root)).await?;
            let owners = names.iter().filter_map(|it| layout::shard_of_reserve(it));
            for retired in owners.filter(|owner| owner.0 >= shards) {
                ignore_missing(disk.remove_file(&layout::reserve_file(root, retired)).await)?;
            }
        }
        let base = disk.length(&layout::base_checkpoint(root)).await?;
        self.space.checkpoint_size.set(base / shards as u64);
        self.measure_space().await
    }

    /// Has the store refuse records at once when a change finds no space.
    pub(super) async fn heed_shortages(&self) -> io::Result<()> {
        let volume = &self.volume;
        loop {
            volume.guard.ran_out().await;
            self.space.has_run_out.set(true);
            volume.refuse_records();
            volume.activity.raise();
        }
    }

    /// Finds out how much space there is, if that may have changed, and fills the reserve.
    pub(super) async fn measure_space(&self) -> io::Result<()> {
        let (volume, space) = (&*self.volume, &self.space);
        if !space.is_stale.take() && self.has_ample_space() {
            return Ok(());
        }
        // With no inode or no quota left, a disk is full although it has free space.
        if volume.guard.take_starvation() {
            volume.disk_space.set(0);
            return Ok(());
        }
        let reserve = layout::reserve_file(&volume.root, self.shard);
        let held = volume.disk.hold_space(&reserve, 0).await?;
        let free = volume.disk.free_space(&volume.root).await? / space.shards as u64;
        let own = held.saturating_add(free);
        (volume.disk_space).set(own.saturating_sub(space.checkpoint_size.get()));
        if space.has_run_out.take() {
            // The change may still be under way, and must keep what was given up for it.
            volume.refuse_records();
            return Ok(());
        }

        // A little stays free, or each small change would have to fail first.
        let wanted = (self.reserve_size()).min(own.saturating_sub(volume.space_unit));
        if wanted > held {
            volume.disk.hold_space(&reserve, wanted).await?;
        } else if held > self.reserve_size() && free < held {
            self.trim_reserve().await?;
        }
        let is_tight = space.has_refused.take() || self.is_short_of_space();
        if !is_tight && space.is_reported_full.take() {
            let (shard, root) = (self.shard.0, &volume.root);
            tracing::info!(
                shard,
                "taking records again: the disk of {root:?} has space"
            );
        }
        Ok(())
    }

    /// Gives back what a past load made the reserve grow by.
    pub(super) async fn trim_reserve(&self) -> io::Result<()> {
        let disk = &self.volume.disk;
        let reserve = layout::reserve_file(&self.volume.root, self.shard);
        let held = disk.hold_space(&reserve, 0).await?;
        if held > self.reserve_size() {
            (disk.release_space(&reserve, held - self.reserve_size())).await?;
        }
        Ok(())
    }

    /// It grows in steps, so that a steady load does not touch it.
    fn reserve_size(&self) -> u64 {
        let owed = self.volume.tails.used() as u64 + self.space.checkpoint_size.get();
        RESERVE_FILES * self.journal.file_size + owed - owed % self.volume.space_unit
    }
}
