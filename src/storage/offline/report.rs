//! What an examination found, for an operator or a script to read.

use std::fmt;
use std::ops::Range;
use std::path::{Path, PathBuf};

use serde::Serialize;

use crate::model::Offset;

#[derive(Default, Serialize)]
pub struct Report {
    pub partitions: u64,
    pub segments: u64,
    pub batches: u64,
    pub records: u64,
    pub bytes: u64,
    pub findings: Vec<Finding>,
}

#[derive(Clone, PartialEq, Eq, Hash, Serialize)]
pub struct Finding {
    pub path: PathBuf,
    pub problem: String,
    /// Both ranges end before their `end`.
    pub bytes: Option<Range<u64>>,
    pub offsets: Option<Range<Offset>>,
    pub remedy: Remedy,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Remedy {
    /// It is not known to be damage.
    None,
    Rebuild,
    /// The segment is left for the broker to mend.
    Mend,
    Drop,
    /// Which partitions had records there is unknown.
    DropUnknown,
    /// For a copy of the metadata's snapshot, and for what only the metadata can decide.
    Start,
    /// For the rest of the metadata.
    Restore,
}

impl Finding {
    pub fn new(path: &Path, problem: impl Into<String>, remedy: Remedy) -> Self {
        Self {
            path: path.to_owned(),
            problem: problem.into(),
            bytes: None,
            offsets: None,
            remedy,
        }
    }

    pub fn is_damage(&self) -> bool {
        self.remedy != Remedy::None
    }
}

impl Remedy {
    pub fn is_by_repair(self) -> bool {
        matches!(self, Self::Rebuild | Self::Drop | Self::DropUnknown)
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{:?}: {}", self.path, self.problem)?;
        if let Some(bytes) = self.bytes.as_ref().filter(|it| !it.is_empty()) {
            write!(out, ", bytes {} to {}", bytes.start, bytes.end - 1)?;
        }
        if let Some(offsets) = self.offsets.as_ref().filter(|it| !it.is_empty()) {
            write!(out, ", offsets {} to {}", offsets.start, offsets.end.0 - 1)?;
        }
        out.write_str(match self.remedy {
            Remedy::None => "",
            Remedy::Rebuild => ". A repair rebuilds it, and drops nothing",
            Remedy::Mend => ". The broker mends it from another replica when it next reads there",
            Remedy::Drop => ". A repair drops those offsets, and they are not used again",
            Remedy::DropUnknown => {
                ". A repair keeps what the segments have of it. Any partition may lose its last \
                 records, and give their offsets out again"
            }
            Remedy::Start => ". The next start rebuilds it",
            Remedy::Restore => ". A repair cannot rebuild it",
        })
    }
}
