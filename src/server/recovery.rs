//! Recovers a broker's log dirs side by side, and checks what they hold against the metadata.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures::future::join_all;

use super::StartError;
use super::salvage::salvage;
use crate::metadata::Image;
use crate::model::PartitionId;
use crate::quorum::Folders;
use crate::runtime;
use crate::shard::Node;
use crate::storage::{self, LogState, RecoveryError, Run};

/// Each log's state, after the place of its log dir in `log.dirs`.
type Logs = BTreeMap<PartitionId, (usize, LogState)>;

pub async fn recover(
    node: &Arc<Node>,
    folders: &Folders,
    image: &Arc<Image>,
) -> Result<(Vec<Run>, Logs), StartError> {
    let recover = |log_dir: usize| {
        let mailbox = &node.mailboxes[log_dir % node.mailboxes.len()];
        let root = folders.paths()[log_dir].clone();
        let (node, image) = (node.clone(), image.clone());
        mailbox.run(async move || {
            let resources = node.memory.storage_resources(&node.config);
            let salt = uuid::Uuid::new_v4().as_u64_pair().1;
            let was_deleted = |topic| image.was_deleted(topic);
            storage::recover(
                &root,
                &resources,
                node.shards().len(),
                salt,
                &was_deleted,
                runtime::wall_clock(),
            )
            .await
        })
    };
    let outcomes = join_all((0..folders.paths().len()).map(recover)).await;
    let (mut runs, mut logs) = (Vec::new(), Logs::new());
    for (log_dir, outcome) in outcomes.into_iter().enumerate() {
        let recovered = match outcome {
            Err(damage @ RecoveryError::Damaged { .. }) => {
                salvage(node, &folders.paths()[log_dir], image, damage).await?;
                recover(log_dir).await?
            }
            outcome => outcome?,
        };
        runs.push(recovered.run);
        for (id, log) in recovered.logs {
            let mismatch = |problem| StartError::Mismatch {
                log_dir: folders.paths()[log_dir].clone(),
                topic: log.topic().to_owned(),
                index: id.index,
                problem,
            };
            if image
                .topic_by_id(id.topic)
                .and_then(|topic| topic.partition(id.index))
                .is_none()
            {
                return Err(mismatch("the metadata does not know"));
            }
            if logs.contains_key(&id) {
                return Err(mismatch("is in another log dir too"));
            }
            logs.insert(id, (log_dir, log));
        }
    }
    Ok((runs, logs))
}
