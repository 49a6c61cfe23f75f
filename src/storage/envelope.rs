//! The form that checkpoints, rosters and the notes of swaps share on disk.
//!
//! A file is a line with its format's name and version, a CRC-32C of the rest, and a value in
//! postcard's encoding. It is replaced whole, by renaming.

use std::io;
use std::path::{Path, PathBuf};

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::recovery::RecoveryError;
use crate::record::checksum;
use crate::runtime::Disk;

pub enum Unreadable {
    Damaged(&'static str),
    Version(u32),
}

impl Unreadable {
    pub fn at(self, path: PathBuf) -> RecoveryError {
        match self {
            Self::Damaged(cause) => RecoveryError::Damaged {
                path,
                cause: cause.into(),
            },
            Self::Version(found) => RecoveryError::UnknownVersion { path, found },
        }
    }
}

pub struct Format {
    pub name: &'static str,
    pub version: u32,
}

impl Format {
    /// The file grows by doubling only once the value takes more than `expected_size`.
    pub fn encode(&self, value: &impl Serialize, expected_size: usize) -> Vec<u8> {
        let tag = format!("{} {}\n", self.name, self.version);
        let mut file = [tag.as_bytes(), &[0; 4]].concat();
        file.reserve_exact(expected_size);
        let body = file.len();
        file = postcard::to_extend(value, file).expect("a stored value encodes");
        let crc = checksum(&file[body..]);
        file[tag.len()..body].copy_from_slice(&crc.to_be_bytes());
        file
    }

    pub fn decode<T: DeserializeOwned>(&self, file: &[u8]) -> Result<T, Unreadable> {
        let tagged = self.split_tag(file);
        let (version, rest) =
            tagged.ok_or(Unreadable::Damaged("it does not begin as it should"))?;
        if version != self.version {
            return Err(Unreadable::Version(version));
        }
        let (_, body) = rest
            .split_first_chunk()
            .filter(|(crc, body)| u32::from_be_bytes(**crc) == checksum(body))
            .ok_or(Unreadable::Damaged("its checksum does not match"))?;
        postcard::from_bytes(body).map_err(|_| Unreadable::Damaged("its contents do not decode"))
    }

    /// The version in the first line, and all that follows it.
    fn split_tag<'a>(&self, file: &'a [u8]) -> Option<(u32, &'a [u8])> {
        let end = file.iter().position(|&byte| byte == b'\n')?;
        let (name, version) = str::from_utf8(&file[..end]).ok()?.rsplit_once(' ')?;
        (name == self.name).then_some((version.parse().ok()?, &file[end + 1..]))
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
