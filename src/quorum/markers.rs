//! Two small files beside the metadata: one vouches for the records, one is for Kafka's tools.

use std::fs;
use std::io;
use std::path::Path;

use uuid::Uuid;

use super::durable;
use crate::model::TopicId;

/// Lists the log dirs that hold every record which this broker ever acknowledged. With
/// `corelog.sync=false` it is empty, except between a clean stop and the next start.
const INTACT: &str = "intact";

/// Kafka keeps a log dir's identity under this name.
pub const FOR_TOOLS: &str = "meta.properties";

/// Without a cluster id, Apache Kafka itself will not start on the folder.
const FOR_TOOLS_HEADER: &str = "# corelog's, for kafka-metadata-quorum add-controller\nversion=0\n";

/// The log dirs that are vouched for. `None` if the marker is missing, empty or unreadable.
pub fn intact_log_dirs(metadata: &Path) -> Option<Vec<Uuid>> {
    let text = fs::read_to_string(metadata.join(INTACT)).ok()?;
    let ids: Option<Vec<_>> = text.lines().map(|line| line.parse().ok()).collect();
    ids.filter(|ids| !ids.is_empty())
}

pub fn set_intact_log_dirs(metadata: &Path, ids: &[Uuid]) -> io::Result<()> {
    if intact_log_dirs(metadata).unwrap_or_default() == ids {
        return Ok(());
    }
    let text = String::from_iter(ids.iter().map(|id| format!("{id}\n")));
    durable::replace_file(&metadata.join(INTACT), text.as_bytes()).map(drop)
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
