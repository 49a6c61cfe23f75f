//! Raft's state machine: the image that committed records add up to, and its snapshot.
//!
//! The image lives in memory. A start loads the snapshot, and Raft replays the log after it.
//! A snapshot is on the disk before Raft hears of it, and so before the log is purged. On a
//! full disk it waits for space, and meanwhile the log grows.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder, StoredMembership};
use tokio::sync::{Mutex, watch};

use super::StartError;
use super::calls::{Fault, decode, encode};
use super::myself::{Known, Version};
use super::raft::Types;
use super::snapshot_files::{self, StoredSnapshot};
use crate::metadata::{Image, Record};
use crate::runtime::is_disk_full;

const RETRY_PAUSE: Duration = Duration::from_secs(2);

pub type Snapshot = SnapshotOf<Types, Image>;

pub struct Machine {
    applied: SnapshotMetaOf<Types>,
    /// Shows each image before the write that led to it returns.
    known: watch::Sender<Known>,
    snapshots: Arc<Snapshots>,
}

/// The newest snapshot and its files.
pub struct Snapshots {
    folder: PathBuf,
    /// Locked while the file is being replaced.
    newest: Mutex<Option<Snapshot>>,
    file_length: AtomicU64,
}

/// A snapshot that has been taken but not yet written.
pub struct SnapshotBuilder {
    snapshot: Snapshot,
    snapshots: Arc<Snapshots>,
}

impl Machine {
    pub fn open(folder: &Path, known: watch::Sender<Known>) -> Result<Self, StartError> {
        let (stored, file_length) = snapshot_files::open(folder)?;
        let newest = stored.map(|stored| Snapshot {
            meta: stored.applied,
            snapshot: Image::from_iter(&stored.records),
        });
        let (applied, image) = newest
            .clone()
            .map_or_else(Default::default, |it| (it.meta, it.snapshot));
        show(&known, &applied, image);
        Ok(Self {
            applied,
            known,
            snapshots: Arc::new(Snapshots {
                folder: folder.to_owned(),
                newest: Mutex::new(newest),
                file_length: file_length.into(),
            }),
        })
    }

    pub fn snapshots(&self) -> Arc<Snapshots> {
        self.snapshots.clone()
    }
}

fn show(known: &watch::Sender<Known>, meta: &SnapshotMetaOf<Types>, image: Image) {
    let (end, image) = (meta.last_log_id.next_index(), Arc::new(image));
    known.send_modify(|known| known.applied = Version { end, image });
}

/// An image as it is sent to another node. A large one takes too long for Raft's thread.
pub async fn pack(image: Image) -> Bytes {
    in_background(move || encode(&image.to_records())).await
}

pub async fn unpack(image: Bytes) -> Result<Image, Fault> {
    in_background(move || Ok(Image::from_iter(&decode::<Vec<Record>>(&image)?))).await
}

async fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await {
        Ok(result) => result,
        // The thread is stopping.
        Err(_) => std::future::pending().await,
    }
}

impl Snapshots {
    pub fn file_length(&self) -> u64 {
        self.file_length.load(Ordering::Relaxed)
    }

    async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        loop {
            match self.try_to_save(snapshot.clone()).await {
                Err(error) if is_disk_full(&error) => tokio::time::sleep(RETRY_PAUSE).await,
                outcome => return outcome,
            }
        }
    }

    async fn try_to_save(&self, snapshot: Snapshot) -> io::Result<()> {
        let mut newest = self.newest.lock().await;
        // One that was installed may have overtaken one that was being built.
        let saved = newest.as_ref().and_then(|it| it.meta.last_log_id);
        if snapshot.meta.last_log_id < saved {
            return Ok(());
        }
        let (folder, copy) = (self.folder.clone(), snapshot.clone());
        let writing = tokio::task::spawn_blocking(move || {
            let stored = StoredSnapshot {
                applied: copy.meta,
                records: copy.snapshot.to_records(),
            };
            snapshot_files::write(&folder, &stored)
        });
        let length = writing.await??;
        self.file_length.store(length, Ordering::Relaxed);
        *newest = Some(snapshot);
        Ok(())
    }
}

impl RaftSnapshotBuilder<Types> for SnapshotBuilder {
    type SnapshotData = Image;

    async fn build_snapshot(&mut self) -> io::Result<Snapshot> {
        self.snapshots.save(self.snapshot.clone()).await?;
        Ok(self.snapshot.clone())
    }
}

impl RaftStateMachine<Types> for Machine {
    type SnapshotData = Image;
    type SnapshotBuilder = SnapshotBuilder;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        let applied = self.applied.clone();
        Ok((applied.last_log_id, applied.last_membership))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some((entry, responder)) = entries.try_next().await? {
            self.applied.last_log_id = Some(entry.log_id);
            // On a copy, so that no reader waits for a large entry.
            let mut version = self.known.borrow().applied.clone();
            version.end = entry.log_id.index + 1;
            match entry.payload {
                EntryPayload::Blank => {}
                EntryPayload::Normal(records) => version.apply(&records),
                EntryPayload::Membership(members) => {
                    self.applied.last_membership =
                        StoredMembership::new(Some(entry.log_id), members);
                }
            }
            self.known.send_modify(|known| known.applied = version);
            if let Some(responder) = responder {
                responder.send(());
            }
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> SnapshotBuilder {
        SnapshotBuilder {
            snapshot: Snapshot {
                meta: self.applied.clone(),
                snapshot: Image::clone(&self.known.borrow().applied.image),
            },
            snapshots: self.snapshots(),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        image: Image,
    ) -> io::Result<()> {
        let snapshot = Snapshot {
            meta: meta.clone(),
            snapshot: image.clone(),
        };
        self.snapshots.save(snapshot).await?;
        self.applied = meta.clone();
        show(&self.known, meta, image);
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<Snapshot>> {
        Ok(self.snapshots.newest.lock().await.clone())
    }
}
