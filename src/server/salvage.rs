//! Repairs a log dir that recovery refuses, if that costs no record.
//!
//! It costs none if nothing is dropped, or if the controller agrees that other replicas have all
//! that may be. Otherwise the choice is the operator's.

use std::path::Path;

use super::StartError;
use crate::controller::{ForfeitReplicas, Loss};
use crate::metadata::Image;
use crate::model::{ErrorCode, NodeId, PartitionId};
use crate::quorum::REQUEST_PATIENCE;
use crate::runtime;
use crate::shard::Node;
use crate::storage::RecoveryError;
use crate::storage::offline::{Losses, Scope, Survey, Target};

/// It blocks, and so is for the thread that starts the node.
pub async fn salvage(
    node: &Node,
    log_dir: &Path,
    image: &Image,
    damage: RecoveryError,
) -> Result<(), StartError> {
    tracing::warn!("{damage}; looking for what can be saved");
    let survey = Survey::of(&Target::of(log_dir)?, Some(image))?;
    let examination = survey.examine(Scope::Unsynced, &|_| ())?;
    for finding in &examination.report.findings {
        tracing::warn!("{finding}");
    }
    let partitions = match examination.losses() {
        Losses::Known(partitions) => Vec::from_iter(partitions),
        Losses::Unknown => replicas_of(node.config.node_id, image),
    };
    let count = partitions.len();
    if count > 0 {
        let lossy = |reason| StartError::Lossy {
            damage: damage.to_string(),
            reason,
            log_dir: log_dir.to_owned(),
        };
        forfeit(node, partitions, image).await.map_err(lossy)?;
    }
    examination.repair(runtime::wall_clock())?;
    match count {
        0 => tracing::warn!("repaired {log_dir:?}, and dropped nothing"),
        _ => tracing::warn!("repaired {log_dir:?}; {count} partitions catch up from their leaders"),
    }
    Ok(())
}

fn replicas_of(broker: NodeId, image: &Image) -> Vec<PartitionId> {
    let replicas = image.topics().flat_map(|topic| {
        let held = topic.partitions.indexed();
        let held = held.filter(move |(_, partition)| partition.replicas.contains(&broker));
        held.map(|(index, _)| PartitionId {
            topic: topic.id,
            index,
        })
    });
    replicas.collect()
}

/// An error says why not.
async fn forfeit(node: &Node, partitions: Vec<PartitionId>, image: &Image) -> Result<(), String> {
    // A lone node has not registered yet.
    if image.brokers().len() == 1 {
        return Err("there is no other broker".to_owned());
    }
    let request = ForfeitReplicas {
        broker: node.config.node_id,
        epoch: node.quorum.broker_epoch(),
        partitions,
        loss: Loss::Tail,
    };
    loop {
        match node.quorum.ask(request.clone(), REQUEST_PATIENCE).await {
            Err(refusal) if refusal.code == ErrorCode::RequestTimedOut => {
                tracing::info!("asking the controller again: {refusal}");
            }
            outcome => return outcome.map_err(|refusal| refusal.message),
        }
    }
}
