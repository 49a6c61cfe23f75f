//! Moves a group's committed offsets: first a plan that changes nothing, and then the commit.

use kafka_protocol::messages::OffsetCommitRequest;
use serde::Serialize;

use super::connection::wire;
use super::groups::missing;
use super::offsets::Offsets;
use super::positions::Extent;
use super::{Admin, AdminError, Isolation, Position, Result, Selection, TopicPartition};
use crate::model::{ErrorCode, Offset};

#[derive(Clone, Debug, Serialize)]
pub struct Reset {
    pub group: String,
    /// While it has any, the reset is refused.
    pub members: usize,
    pub changes: Vec<OffsetChange>,
}

#[derive(Clone, Debug, Serialize)]
pub struct OffsetChange {
    #[serde(flatten)]
    pub key: TopicPartition,
    pub committed: Option<Offset>,
    pub new: Offset,
    pub end: Offset,
}

impl Admin {
    /// Without `selections`, it covers every partition for which the group has an offset.
    /// With them, the group need not exist yet.
    pub async fn plan_reset(
        &self,
        group: &str,
        selections: &[Selection],
        to: Position,
    ) -> Result<Reset> {
        let (members, partitions) = match self.find_group(group).await? {
            Some(found) => (found.members.len(), found.partitions),
            None if selections.is_empty() => return Err(missing(group)),
            None => (0, Vec::new()),
        };
        let committed: Offsets = (partitions.into_iter())
            .filter_map(|it| Some((it.key, it.committed?)))
            .collect();
        let keys = match selections {
            [] => committed.keys().cloned().collect(),
            _ => self.select(selections).await?,
        };
        if keys.is_empty() {
            let problem = format!("the group {group:?} has no offsets, so name a topic");
            return Err(AdminError::Invalid(problem));
        }
        let extents = self.extents(&keys, to, Isolation::ReadUncommitted).await?;
        let change = |(key, extent): (TopicPartition, Extent)| {
            let committed = committed.get(&key).copied();
            let new = extent.locate(to, committed).ok_or_else(|| {
                AdminError::Invalid(format!("{key} has no committed offset to shift"))
            })?;
            Ok(OffsetChange {
                key,
                committed,
                new,
                end: extent.end,
            })
        };
        Ok(Reset {
            group: group.to_owned(),
            members,
            changes: (keys.into_iter().zip(extents).map(change)).collect::<Result<_>>()?,
        })
    }

    pub async fn reset_offsets(&self, reset: &Reset) -> Result<()> {
        if reset.members > 0 {
            return Err(in_use(&reset.group));
        }
        let offsets = Offsets::from_iter(reset.changes.iter().map(|it| (it.key.clone(), it.new)));
        self.set_offsets(&reset.group, &offsets).await
    }

    /// Commits for a group, which refuses that while it has members.
    pub async fn set_offsets(&self, group: &str, offsets: &Offsets) -> Result<()> {
        let committed = self.persist(|| async {
            let coordinator = self.coordinator(group).await?;
            let outsider = OffsetCommitRequest::default().with_group_id(wire(group));
            self.commit(&coordinator.address, outsider, offsets).await
        });
        committed.await.map_err(|error| match error.code() {
            // A member has joined since the plan was made.
            Some(ErrorCode::UnknownMemberId | ErrorCode::RebalanceInProgress) => in_use(group),
            _ => error,
        })
    }
}

fn in_use(group: &str) -> AdminError {
    let action = format!("reset the offsets of the group {group:?}");
    AdminError::refused(ErrorCode::NonEmptyGroup, action)
}
