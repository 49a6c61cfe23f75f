//! Two small files beside the metadata: one vouches for the records, one is for Kafka's tools.

use std::fs;
use std::io;
use std::path::Path;

use uuid::Uuid;

use super::durable;
use crate::model::TopicId;

/// Lists the log dirs that the controller knows this broker to have, if they hold every record
/// which it ever acknowledged.
const INTACT: &str = "intact";

/// The list's name while they may not: with `corelog.sync=false`, from a start to a clean stop.
/// A rename needs no space on a full disk.
const UNSYNCED: &str = "unsynced";

/// Kafka keeps a log dir's identity under this name.
pub const FOR_TOOLS: &str = "meta.properties";

/// Without a cluster id, Apache Kafka itself will not start on the folder.
const FOR_TOOLS_HEADER: &str = "# corelog's, for kafka-metadata-quorum add-controller\nversion=0\n";

/// Whether the log dirs are vouched for.
pub fn is_intact(metadata: &Path) -> bool {
    read_list(&metadata.join(INTACT)).is_some()
}

/// The log dirs that the broker last registered or stopped with, vouched for or not.
pub fn known_log_dirs(metadata: &Path) -> Vec<Uuid> {
    let read = |name| read_list(&metadata.join(name));
    read(INTACT).or_else(|| read(UNSYNCED)).unwrap_or_default()
}

/// `None` if the file is missing, empty or unreadable.
fn read_list(path: &Path) -> Option<Vec<Uuid>> {
    let text = fs::read_to_string(path).ok()?;
    let ids: Option<Vec<_>> = text.lines().map(|line| line.parse().ok()).collect();
    ids.filter(|ids| !ids.is_empty())
}

pub fn set_log_dirs(metadata: &Path, ids: &[Uuid], is_intact: bool) -> io::Result<()> {
    let [path, other] = match is_intact {
        true => [INTACT, UNSYNCED],
        false => [UNSYNCED, INTACT],
    }
    .map(|name| metadata.join(name));
    if other.try_exists()? {
        durable::rename(&other, &path)?;
    }
    if read_list(&path).is_some_and(|listed| listed == ids) {
        return Ok(());
    }
    let text = String::from_iter(ids.iter().map(|id| format!("{id}\n")));
    durable::replace_file(&path, text.as_bytes()).map(drop)
}

/// `add-controller` reads the new voter's directory id from its first log dir.
pub fn write_for_tools(log_dir: &Path, directory: Uuid) -> io::Result<()> {
    let path = log_dir.join(FOR_TOOLS);
    let text = format!("{FOR_TOOLS_HEADER}directory.id={}\n", TopicId(directory));
    if fs::read_to_string(&path).is_ok_and(|written| written == text) {
        return Ok(());
    }
    durable::replace_file(&path, text.as_bytes()).map(drop)
}

pub fn is_for_tools(path: &Path) -> bool {
    fs::read(path).is_ok_and(|text| text.starts_with(FOR_TOOLS_HEADER.as_bytes()))
}
