//! The quorum's parsers, as the fuzz targets reach them. Nothing else may use this.

use std::path::Path;

use bytes::Bytes;
use uuid::Uuid;

use super::StartError;
use super::calls::{Envelope, decode, encode};
use super::identity::Identity;
use super::log::Log;
pub use super::requests::decide;

/// Reads the metadata log in `folder`, and gives the index of its next entry.
pub fn open_log(folder: &Path) -> Result<u64, StartError> {
    Ok(Log::open(folder, Uuid::nil())?.end())
}

pub fn read_identity(folder: &Path) -> Result<(), StartError> {
    Identity::read(folder).map(drop)
}

/// Decodes another node's call and encodes it again.
pub fn recode_call(body: &[u8]) -> Option<Bytes> {
    Some(encode(&decode::<Envelope>(body).ok()?))
}
