//! The file format of the metadata log and its snapshot: a header, then checksummed frames.
//!
//! ```text
//! header: "corelogM" | version u32 | synced length u64 | CRC-32C of those u32
//! frame:  body length u32 | body, in postcard | CRC-32C of those u32
//! ```
//!
//! # Invariants
//! The header's synced length is raised only after a sync that covers it. So a bad or missing
//! frame below that length is damage, and is never cut; one above it was never acknowledged.
//! The header lies within a sector, which a power cut leaves wholly old or wholly new.

use std::fs::{File, OpenOptions};
use std::io::{self, Read};
use std::marker::PhantomData;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bytes::{Buf, BufMut};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{StartError, durable};
use crate::record::checksum;

const MAGIC: &[u8; 8] = b"corelogM";
const VERSION: u32 = 3;
const HEADER_SIZE: usize = 24;

/// A file of `T`s, each of which is wholly there or not at all.
pub struct FrameFile<T> {
    path: PathBuf,
    file: File,
    length: u64,
    /// How far the file is known to have its space.
    room_end: u64,
    frames: PhantomData<fn(T)>,
}

impl<T: Serialize + DeserializeOwned> FrameFile<T> {
    /// Atomically makes `path` a file that holds just these frames.
    pub fn create(path: &Path, frames: &[T]) -> io::Result<Self> {
        Self::create_with_room(path, frames, 0)
    }

    /// The same, with `room` for more. If the disk is full, nothing has changed.
    pub fn create_with_room(path: &Path, frames: &[T], room: u64) -> io::Result<Self> {
        let mut contents = vec![0; HEADER_SIZE];
        for frame in frames {
            contents.extend(encode_frame(frame)?);
        }
        let length = contents.len() as u64;
        contents[..HEADER_SIZE].copy_from_slice(&encode_header(length));
        Ok(Self {
            path: path.to_owned(),
            file: durable::replace_file_with_room(path, &contents, room)?,
            length,
            room_end: length + room,
            frames: PhantomData,
        })
    }

    /// Reads every frame, and cuts a torn tail. A damaged file is left as it is.
    pub fn open(path: &Path) -> Result<(Self, Vec<T>), StartError> {
        let opened = OpenOptions::new().read(true).write(true).open(path);
        let mut file = opened.map_err(StartError::unusable(path))?;
        let mut contents = Vec::new();
        file.read_to_end(&mut contents)
            .map_err(StartError::unusable(path))?;

        let (frames, length) = decode_file(path, &contents)?;
        if length < contents.len() {
            let bytes = contents.len() - length;
            tracing::warn!(?path, bytes, "cutting a metadata write that never finished");
            (file.set_len(length as u64)).map_err(StartError::unusable(path))?;
        }
        // A kill may have come between a write or a rename and its sync.
        let synced = file.sync_all().and_then(|()| durable::sync_parent(path));
        synced.map_err(StartError::unusable(path))?;
        let file = Self {
            path: path.to_owned(),
            file,
            length: length as u64,
            room_end: 0,
            frames: PhantomData,
        };
        Ok((file, frames))
    }

    /// The whole frames, without changing the file.
    pub fn read(path: &Path) -> Result<Vec<T>, StartError> {
        let contents = match std::fs::read(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(StartError::MetadataMissing { path: path.into() });
            }
            read => read.map_err(StartError::unusable(path))?,
        };
        Ok(decode_file(path, &contents)?.0)
    }

    /// Returns once the frame is on the disk. If the disk is full, it may be called again.
    pub fn append(&mut self, frame: &T) -> io::Result<()> {
        let bytes = encode_frame(frame)?;
        self.file.write_all_at(&bytes, self.length)?;
        self.file.sync_data().map_err(durable::as_final)?;
        let length = self.length + bytes.len() as u64;
        self.file.write_all_at(&encode_header(length), 0)?;
        self.length = length;
        Ok(())
    }

    /// Tries to set `room` aside for later frames, once half of it is used.
    pub fn keep_room(&mut self, room: u64) {
        let is_low = self.room_end < self.length + room / 2;
        if is_low && durable::set_aside(&self.file, self.length, room).is_ok() {
            self.room_end = self.length + room;
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn length(&self) -> u64 {
        self.length
    }
}

fn encode_header(synced_length: u64) -> Vec<u8> {
    let mut header = MAGIC.to_vec();
    header.put_u32(VERSION);
    header.put_u64(synced_length);
    header.put_u32(checksum(&header));
    header
}

fn encode_frame(frame: &impl Serialize) -> io::Result<Vec<u8>> {
    let body = postcard::to_stdvec(frame).map_err(io::Error::other)?;
    let length = u32::try_from(body.len()).map_err(io::Error::other)?;
    let mut bytes = length.to_be_bytes().to_vec();
    bytes.extend(body);
    bytes.put_u32(checksum(&bytes));
    Ok(bytes)
}

/// The whole frames, and the position at which they end.
fn decode_file<T: DeserializeOwned>(
    path: &Path,
    contents: &[u8],
) -> Result<(Vec<T>, usize), StartError> {
    let synced_length = decode_header(path, contents)?;
    let mut frames = Vec::new();
    let mut rest = &contents[HEADER_SIZE..];
    while let Some(body) = take_frame(&mut rest) {
        let frame = postcard::from_bytes(body);
        frames.push(frame.map_err(|error| StartError::damaged(path, error))?);
    }
    let end = contents.len() - rest.len();
    if (end as u64) < synced_length {
        let fault = format!("{synced_length} bytes were synced, but only {end} are intact");
        return Err(StartError::damaged(path, fault));
    }
    Ok((frames, end))
}

fn decode_header(path: &Path, contents: &[u8]) -> Result<u64, StartError> {
    let header = contents.get(..HEADER_SIZE).and_then(without_checksum);
    let mut fields = header
        .and_then(|header| header.strip_prefix(MAGIC))
        .ok_or_else(|| StartError::damaged(path, "its header is not intact"))?;
    match fields.get_u32() {
        VERSION => Ok(fields.get_u64()),
        found => Err(StartError::UnknownVersion {
            path: path.to_owned(),
            found,
        }),
    }
}

/// Steps over the next frame and returns its body, if it is whole.
fn take_frame<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let body_length = u32::from_be_bytes(*rest.first_chunk()?) as usize;
    let (frame, after) = rest.split_at_checked(body_length + 2 * size_of::<u32>())?;
    let body = &without_checksum(frame)?[size_of::<u32>()..];
    *rest = after;
    Some(body)
}

/// What comes before a trailing checksum, if that matches.
fn without_checksum(bytes: &[u8]) -> Option<&[u8]> {
    let (covered, stored) = bytes.split_last_chunk()?;
    (checksum(covered) == u32::from_be_bytes(*stored)).then_some(covered)
}

#[cfg(test)]
mod tests {
    use std::fs;

    use tempfile::TempDir;

    use super::*;

    /// A file that holds "one" and "two", and its bytes.
    fn written() -> (TempDir, PathBuf, Vec<u8>) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("log");
        let mut file = FrameFile::create(&path, &["one".to_owned()]).unwrap();
        file.append(&"two".to_owned()).unwrap();
        let contents = fs::read(&path).unwrap();
        (folder, path, contents)
    }

    fn assert_refused_and_kept(path: &Path, contents: &[u8]) {
        fs::write(path, contents).unwrap();
        let error = FrameFile::<String>::open(path).err();
        assert!(
            matches!(error, Some(StartError::Damaged { .. })),
            "{error:?}"
        );
        assert_eq!(fs::read(path).unwrap(), contents);
    }

    #[test]
    fn a_write_torn_at_any_byte_is_cut_and_the_file_carries_on() {
        let (_folder, path, contents) = written();
        let frame = encode_frame(&"three").unwrap();
        for kept in 1..frame.len() {
            let zeroed_start = [&vec![0; kept.max(4)], &frame[kept.max(4)..]].concat();
            for tail in [&frame[..kept], &zeroed_start] {
                fs::write(&path, [&contents, tail].concat()).unwrap();
                let (mut file, _) = FrameFile::<String>::open(&path).unwrap();
                file.append(&"four".to_owned()).unwrap();
                let (_, frames) = FrameFile::<String>::open(&path).unwrap();
                assert_eq!(frames, ["one", "two", "four"]);
            }
        }
    }

    #[test]
    fn a_synced_frame_counts_even_if_the_header_was_not_yet_raised() {
        let (_folder, path, contents) = written();
        fs::write(&path, [contents, encode_frame(&"three").unwrap()].concat()).unwrap();
        let (_, frames) = FrameFile::<String>::open(&path).unwrap();
        assert_eq!(frames, ["one", "two", "three"]);
    }

    #[test]
    fn a_flipped_bit_in_any_synced_byte_is_damage() {
        let (_folder, path, contents) = written();
        for position in 0..contents.len() {
            let mut damaged = contents.clone();
            damaged[position] ^= 0x10;
            assert_refused_and_kept(&path, &damaged);
        }
    }

    #[test]
    fn losing_any_number_of_synced_bytes_is_damage() {
        let (_folder, path, contents) = written();
        for length in 0..contents.len() {
            assert_refused_and_kept(&path, &contents[..length]);
        }
    }

    #[test]
    fn a_later_format_is_refused_by_its_version() {
        let mut header = MAGIC.to_vec();
        header.put_u32(VERSION + 1);
        header.put_u64(0);
        header.put_u32(checksum(&header));
        let error = decode_header(Path::new("log"), &header).unwrap_err();
        assert!(matches!(error, StartError::UnknownVersion { found, .. } if found > VERSION));
    }
}
