//! Elections that no failure forces: those that an operator asks for, and the periodic
//! return to preferred leaders.

use serde::{Deserialize, Serialize};

use super::reviser::Reviser;
use super::revision::Revision;
use super::{Draft, Request, internal_topics, placement};
use crate::metadata::Partition;
use crate::model::{ErrorCode, PartitionId, Refusal};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ElectLeaders {
    pub election: Election,
    /// Topic names with partition indexes. `None` means each partition that needs an election.
    pub topics: Option<Vec<(String, Vec<i32>)>>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Election {
    /// The first replica takes over, if it is in sync.
    Preferred,
    /// A partition without a leader takes any replica that is there.
    Unclean,
}

/// How the elections of one topic went.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Elected {
    pub topic: String,
    pub partitions: Vec<(i32, Result<(), Refusal>)>,
}

impl Request for ElectLeaders {
    type Reply = Vec<Elected>;

    fn decide(self, draft: &mut Draft) -> Result<Self::Reply, Refusal> {
        let Self { election, topics } = self;
        let topics = topics.unwrap_or_else(|| {
            let topics = draft.image.topics().map(|topic| {
                let needy = topic.partitions.indexed();
                let needy = needy.filter(|(_, partition)| election.is_needed(partition));
                (topic.name.to_string(), needy.map(|it| it.0).collect())
            });
            topics.collect()
        });
        placement::check_named(topics.iter().map(|(_, indexes)| indexes.len()).sum())?;
        let mut reviser = Reviser::new(draft);
        let elect = |(topic, indexes): (String, Vec<i32>)| {
            let hold = |index| (index, election.hold_in(&mut reviser, &topic, index));
            let partitions = indexes.into_iter().map(hold).collect();
            Elected { topic, partitions }
        };
        Ok(topics.into_iter().map(elect).collect())
    }
}

impl Election {
    fn is_needed(self, partition: &Partition) -> bool {
        match self {
            Self::Preferred => partition.leader != Some(partition.replicas[0]),
            Self::Unclean => partition.leader.is_none(),
        }
    }

    fn hold_in(self, reviser: &mut Reviser, name: &str, index: i32) -> Result<(), Refusal> {
        let topic = reviser.image().topic_by_name(name);
        let topic = topic.ok_or_else(super::unknown_topic)?.id;
        let id = PartitionId { topic, index };
        reviser.one(id, |revision| self.hold(revision)).map(drop)
    }

    fn hold(self, revision: &mut Revision) -> Result<(), Refusal> {
        if !self.is_needed(&revision.partition) {
            let message = "Leader election not needed for topic partition.";
            return Err(Refusal::new(ErrorCode::ElectionNotNeeded, message));
        }
        match self {
            Self::Preferred if prefer(revision) => Ok(()),
            Self::Preferred => Err(Refusal::new(
                ErrorCode::PreferredLeaderNotAvailable,
                "The preferred leader is not running, or not in sync.",
            )),
            Self::Unclean => {
                let mut refilling = revision.partition.refilling.iter().copied();
                let partial = refilling.find(|replica| revision.image.is_active(*replica));
                let leader = revision.unclean_candidate().or(partial).ok_or_else(|| {
                    let message = "No replica of the partition is running.";
                    Refusal::new(ErrorCode::EligibleLeadersNotAvailable, message)
                })?;
                revision.elect_unclean(leader);
                Ok(())
            }
        }
    }
}

/// Whether the preferred leader could be elected.
fn prefer(revision: &mut Revision) -> bool {
    let preferred = revision.partition.replicas[0];
    let can_lead = revision.can_take_over(preferred);
    if can_lead {
        revision.partition.leader = Some(preferred);
    }
    can_lead
}

/// The active controller's duties, every `leader.imbalance.check.interval.seconds`.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Rebalance;

impl Request for Rebalance {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        internal_topics::widen(draft);
        let returns_leaders = draft.base_config.auto_leader_rebalance_enable;
        let mut reviser = Reviser::new(draft);
        // This controller may have been started with other settings than the last one.
        reviser.review();
        if returns_leaders {
            reviser.all(
                |partition| Election::Preferred.is_needed(partition),
                |revision| _ = prefer(revision),
            );
        }
        Ok(())
    }
}
