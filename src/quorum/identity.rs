//! `identity.properties`: whose a log dir is, and which other log dirs go with it.
//!
//! It is text, so that an operator can read it, and give up a lost disk by deleting a line.

use std::collections::{BTreeMap, HashMap};
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::str::FromStr;

use encoding_rs::{UTF_8, WINDOWS_1252};
use java_properties::{PropertiesError, PropertiesIter, PropertiesWriter};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{StartError, durable};
use crate::model::NodeId;

const FILE_NAME: &str = "identity.properties";
const VERSION: u32 = 2;
const LOG_DIR_PREFIX: &str = "log.dir.";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cluster {
    pub id: String,
    /// The log dir in which it began. This tells it from a cluster founded anew with its id.
    pub founder: Uuid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Identity {
    /// `None` until the node has taken part in one.
    pub cluster: Option<Cluster>,
    pub node: NodeId,
    /// This log dir's own id, which stays when the folder is moved.
    pub id: Uuid,
    /// The id of the log dir that holds the metadata.
    pub metadata_holder: Uuid,
    /// The broker's log dirs, and where each was last seen.
    pub log_dirs: BTreeMap<Uuid, PathBuf>,
}

impl Identity {
    pub fn read(folder: &Path) -> Result<Self, StartError> {
        let path = folder.join(FILE_NAME);
        let text = match fs::read(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                return Err(StartError::MetadataMissing { path });
            }
            read => read.map_err(StartError::unusable(&path))?,
        };
        let damaged = |fault| StartError::damaged(&path, fault);
        // The parser's own decoding panics on a file that ends within a character.
        let text = WINDOWS_1252.decode_without_bom_handling(&text).0;
        let mut lines = HashMap::new();
        PropertiesIter::new_with_encoding(text.as_bytes(), UTF_8)
            .read_into(|key, value| _ = lines.insert(key, value))
            .map_err(|error| damaged(error.to_string()))?;
        match field(&lines, "version").map_err(damaged)? {
            VERSION => Self::from_lines(&lines).map_err(damaged),
            found => Err(StartError::UnknownVersion { path, found }),
        }
    }

    pub fn write(&self, folder: &Path) -> io::Result<()> {
        let text = self.to_text().map_err(io::Error::other)?;
        durable::replace_file(&folder.join(FILE_NAME), &text).map(drop)
    }

    fn from_lines(lines: &HashMap<String, String>) -> Result<Self, String> {
        let mut log_dirs = BTreeMap::new();
        for (key, path) in lines {
            if let Some(id) = key.strip_prefix(LOG_DIR_PREFIX) {
                let id = id.parse().map_err(|_| format!("{key:?} names no id"))?;
                log_dirs.insert(id, path.into());
            }
        }
        let cluster = match lines.get("cluster.id") {
            Some(id) => Some(Cluster {
                id: id.clone(),
                founder: field(lines, "cluster.founder")?,
            }),
            None => None,
        };
        Ok(Self {
            cluster,
            node: NodeId(field(lines, "node.id")?),
            id: field(lines, "directory.id")?,
            metadata_holder: field(lines, "metadata.directory.id")?,
            log_dirs,
        })
    }

    fn to_text(&self) -> Result<Vec<u8>, PropertiesError> {
        let mut text = Vec::new();
        let mut writer = PropertiesWriter::new(&mut text);
        writer.write("version", &VERSION.to_string())?;
        if let Some(cluster) = &self.cluster {
            writer.write("cluster.id", &cluster.id)?;
            writer.write("cluster.founder", &cluster.founder.to_string())?;
        }
        writer.write("node.id", &self.node.to_string())?;
        writer.write("directory.id", &self.id.to_string())?;
        writer.write("metadata.directory.id", &self.metadata_holder.to_string())?;
        for (id, path) in &self.log_dirs {
            writer.write(&format!("{LOG_DIR_PREFIX}{id}"), &path.to_string_lossy())?;
        }
        writer.finish()?;
        Ok(text)
    }
}

fn field<T: FromStr>(lines: &HashMap<String, String>, key: &str) -> Result<T, String> {
    let value = lines.get(key).and_then(|value| value.parse().ok());
    value.ok_or_else(|| format!("{key} is missing or malformed"))
}
