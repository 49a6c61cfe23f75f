//! The types that openraft is instantiated with.
//!
//! All of them are stored, so changing one needs a new version of the quorum's files.

use std::fmt;
use std::sync::Arc;

use openraft::type_config::alias::LeaderIdOf;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use crate::config::Address;
use crate::metadata::Record;
use crate::model::NodeId;

openraft::declare_raft_types!(pub Types: D = Records, R = (), NodeId = Voter, Node = Seat);

/// One voter's time as leader. A later reign is the greater.
pub type Reign = LeaderIdOf<Types>;

pub type Membership = openraft::Membership<Voter, Seat>;

/// A node with one particular disk. Wiped, it is another voter, and holds no old promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Voter {
    pub node: NodeId,
    pub folder: Uuid,
}

/// What the log says of a controller, whether or not it votes yet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Seat {
    /// A lone node need not have one.
    pub address: Option<Address>,
    pub intent: Intent,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Intent {
    /// It votes, or will once it has caught up.
    #[default]
    Voter,
    Observer,
    /// An operator took its vote, and its own settings do not give that back.
    Removed,
}

/// One entry of the log: records that take effect together.
#[derive(Clone, Serialize, Deserialize)]
pub struct Records(pub Arc<[Record]>);

impl fmt::Display for Voter {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}/{}", self.node, self.folder)
    }
}

/// Raft may log an entry, and a setting in it may be a secret.
impl fmt::Debug for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, formatter)
    }
}

impl fmt::Display for Records {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} records", self.0.len())
    }
}
