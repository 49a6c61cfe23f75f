//! The format of checkpoint files.
//!
//! A file is a tag with the format's version, a CRC-32C of the rest, and a [`Checkpoint`] in
//! postcard's encoding. It is replaced whole, by renaming.

use std::collections::BTreeMap;
use std::io;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::cleaning::Cleaning;
use super::epochs::Epochs;
use super::journal::Cursor;
use super::segment::{SegmentLimits, StoredSegment};
use crate::model::{Offset, PartitionId};
use crate::producer::Producers;
use crate::record::checksum;
use crate::runtime::Disk;

const TAG: &[u8] = b"corelog checkpoint 1\n";

#[derive(Default, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells this run's checkpoints and commits from those of every other.
    pub salt: u64,
    /// The first commit to replay. Earlier ones are in synced segments.
    pub replay_from: Cursor,
    /// Whether the shard stopped here, with every file trimmed.
    pub clean: bool,
    /// Each an encoded [`LogState`], so that a log that has not changed is not encoded again.
    pub logs: BTreeMap<PartitionId, Bytes>,
}

/// All that must be known to serve a log without reading it.
#[derive(Deserialize)]
pub struct LogState {
    pub(super) outline: Outline,
    pub(super) producers: Producers,
}

#[derive(Serialize, Deserialize)]
pub struct Outline {
    pub topic: Arc<str>,
    pub start_offset: Offset,
    pub end_offset: Offset,
    pub segments: Vec<StoredSegment>,
    pub epochs: Epochs,
    pub cleaning: Cleaning,
    pub limits: SegmentLimits,
}

impl LogState {
    pub fn topic(&self) -> &str {
        &self.outline.topic
    }

    pub(super) fn encode(outline: &Outline, producers: &Producers) -> Bytes {
        let encoded = postcard::to_stdvec(&(outline, producers)).expect("a log's state encodes");
        encoded.into_boxed_slice().into()
    }

    pub(super) fn decode(bytes: &[u8]) -> io::Result<Self> {
        postcard::from_bytes(bytes).map_err(io::Error::other)
    }
}

impl Checkpoint {
    pub fn encode(&self) -> Vec<u8> {
        let mut file = [TAG, &[0; 4]].concat();
        file.reserve_exact(self.logs.values().map(|log| log.len() + 32).sum::<usize>() + 64);
        let body = file.len();
        file = postcard::to_extend(self, file).expect("a checkpoint encodes");
        let crc = checksum(&file[body..]);
        file[TAG.len()..body].copy_from_slice(&crc.to_be_bytes());
        file
    }

    pub fn decode(file: &[u8]) -> Result<Self, &'static str> {
        let tagged = file
            .strip_prefix(TAG)
            .ok_or("it is damaged, or from a later version of corelog")?;
        let (_, body) = tagged
            .split_first_chunk()
            .filter(|(crc, body)| u32::from_be_bytes(**crc) == checksum(body))
            .ok_or("its checksum does not match")?;
        postcard::from_bytes(body).map_err(|_| "its contents do not decode")
    }
}

/// Durably replaces the file at `path`: a crash leaves the old contents or the new.
pub async fn replace_file(disk: &dyn Disk, path: &Path, contents: Vec<u8>) -> io::Result<()> {
    let draft = path.with_extension("new");
    disk.write(&draft, contents).await?;
    disk.sync(&draft).await?;
    disk.rename(&draft, path).await?;
    disk.sync(path.parent().expect("a file is in a folder"))
        .await
}
