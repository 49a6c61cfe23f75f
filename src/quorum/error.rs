//! Why a start is refused. Each message names the cause and the cure.

use std::io;
use std::path::{Path, PathBuf};

use crate::config::Address;
use crate::model::{NodeId, Refusal};

const START_EMPTY: &str = "With empty folders in log.dirs instead, a lone node starts afresh, \
                           and a node of a cluster refills itself from the others";

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(
        "cannot use {path:?}: {cause}. The broker needs to read and write there: \
         fix its owner, permissions or disk, or choose another folder in log.dirs"
    )]
    Unusable { path: PathBuf, cause: io::Error },

    #[error(
        "log dir {path:?} is locked by another running broker. \
         Stop that broker, or choose another folder in log.dirs"
    )]
    Locked { path: PathBuf },

    #[error(
        "log dir {path:?} belongs to Apache Kafka (it holds {evidence}), and was left untouched. \
         Choose an empty folder in log.dirs, and copy topics over with MirrorMaker"
    )]
    ApacheKafka {
        path: PathBuf,
        evidence: &'static str,
    },

    #[error(
        "log dirs {first:?} and {second:?} are the same folder, or one is a copy of the other. \
         Remove one of them from log.dirs"
    )]
    Repeated { first: PathBuf, second: PathBuf },

    #[error(
        "log dir {path:?} belongs to node {found}, but node.id is {configured}. \
         Set node.id={found}, or choose another folder in log.dirs"
    )]
    ForeignNode {
        path: PathBuf,
        found: NodeId,
        configured: NodeId,
    },

    #[error(
        "{path:?} belongs to cluster {found:?}, but this broker's cluster id is {expected:?}. \
         Correct or unset CLUSTER_ID, or list only one cluster's folders in log.dirs"
    )]
    ForeignCluster {
        path: PathBuf,
        found: String,
        expected: String,
    },

    #[error(
        "log dirs {first:?} and {second:?} were made by different brokers. \
         List only one broker's folders in log.dirs"
    )]
    ForeignBroker { first: PathBuf, second: PathBuf },

    #[error(
        "the log dir last seen at {path:?} is missing or empty, and may hold records. \
         Mount it and list it in log.dirs. To give up its records instead, \
         delete its line from corelog/identity.properties in each other log dir"
    )]
    Vanished { path: PathBuf },

    #[error(
        "the metadata in {path:?} is missing, so this broker's topics are unknown; \
         nothing was deleted. Mount or restore it, and list its folder in log.dirs. \
         {START_EMPTY}"
    )]
    MetadataMissing { path: PathBuf },

    #[error(
        "{path:?} is damaged: {fault}; nothing was deleted. On a lone node, restore the log \
         dirs from a backup. {START_EMPTY}"
    )]
    Damaged { path: PathBuf, fault: String },

    #[error(
        "{path:?} has format version {found}, which this corelog cannot read. \
         Run the corelog that wrote it"
    )]
    UnknownVersion { path: PathBuf, found: u32 },

    #[error(
        "the log dirs belong to another cluster ({own:?}) than the controllers in the settings \
         ({theirs:?}), and were left untouched. Correct log.dirs or the list of controllers. \
         To join them as a new node, choose empty folders in log.dirs"
    )]
    ForeignQuorum { own: String, theirs: String },

    #[error(
        "the controllers in the settings belong to cluster {theirs:?}, but this node's cluster id \
         is {wanted:?}. Correct or unset CLUSTER_ID, or correct the list of controllers"
    )]
    UnwantedCluster { wanted: String, theirs: String },

    #[error(
        "node.id {node} is a duplicate: another running node of the cluster has it. \
         Give this node an id of its own, or stop the other first"
    )]
    DuplicateNode { node: NodeId },

    #[error(
        "controller.quorum.voters says that node {listed} is at {address}, but that is this \
         node, whose node.id is {configured}. Correct one of the two"
    )]
    Misnamed {
        address: Address,
        listed: NodeId,
        configured: NodeId,
    },

    #[error(
        "controller.quorum.bootstrap.servers has only {address}, which leads to this node but may \
         lead to others too, and each would found a cluster. List every controller by its own \
         address. If this node is to be alone, give {address} for its controller listener in \
         advertised.listeners"
    )]
    PerhapsShared { address: Address },

    #[error(
        "this node is empty and lists no other controller, but nodes of cluster {theirs:?} call \
         it as one of theirs. To rejoin them, list their controllers in controller.quorum.voters. \
         To found a new cluster, stop them first"
    )]
    StillCalled { theirs: String },

    #[error(
        "the metadata in {path:?} lacks changes that this node has acknowledged, as a backup \
         would. Start it with empty folders in log.dirs, and it refills itself from the others"
    )]
    Reverted { path: PathBuf },

    #[error("the controller refuses to register this broker: {0}")]
    NotRegistered(Refusal),

    #[error("cannot start the metadata quorum: {0}")]
    System(io::Error),
}

impl StartError {
    /// For `map_err` on an operation on `path`.
    pub(super) fn unusable(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |cause| Self::Unusable {
            path: path.to_owned(),
            cause,
        }
    }

    pub(super) fn damaged(path: &Path, fault: impl ToString) -> Self {
        Self::Damaged {
            path: path.to_owned(),
            fault: fault.to_string(),
        }
    }
}
