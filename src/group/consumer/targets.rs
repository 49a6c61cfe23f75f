//! When the members' targets are computed, and by which assignor.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::assignor::{Assignor, Candidate};
use super::record::{Record, TargetEpoch};
use super::{ConsumerGroup, Member};
use crate::config::BrokerConfig;
use crate::group::Name;
use crate::group::tally::Tally;
use crate::state_machine::Turn;

impl ConsumerGroup {
    pub(super) fn needs_targets(&self) -> bool {
        self.target_epoch.number != self.epoch.number
    }

    /// Computes targets at most once an interval, so that many joins share the work.
    pub(super) fn update_targets(&mut self, interval_ms: i32, turn: &mut Turn) {
        let elapsed = turn.wall_clock.millis_since(self.target_epoch.computed);
        if !self.needs_targets() || (0..interval_ms.into()).contains(&elapsed) {
            return;
        }
        // A static member keeps its rank, and so its range, when it returns under a new id.
        let mut members: Vec<_> = self.members.iter().collect();
        members.sort_by_key(|(_, member)| {
            let instance_id = &member.profile.instance_id;
            (instance_id.is_none(), instance_id)
        });
        let candidates = self.candidates(members.iter().map(|(_, member)| *member));
        let topics = self.subscriptions.topics();
        let sizes = topics
            .map(|topic| (topic.id, topic.partitions.len()))
            .collect();
        let assignor = Assignor::named(&self.assignor(turn.config));
        let targets = assignor.assign(&candidates, &sizes);

        let changes = members.into_iter().zip(targets);
        let records: Vec<_> = changes
            .filter(|((_, member), target)| member.target != *target)
            .map(|((id, _), target)| Record::Target(id.clone(), Some(target)))
            .collect();
        for record in records {
            self.write(record, turn);
            // If a crash keeps only some, the epoch below is lost and all are computed again.
            turn.log.allow_split();
        }
        let epoch = TargetEpoch {
            number: self.epoch.number,
            computed: turn.wall_clock,
        };
        self.write(Record::TargetEpoch(Some(epoch)), turn);
    }

    /// Members mostly subscribe alike, so each distinct subscription is looked up once.
    fn candidates<'a>(&self, members: impl Iterator<Item = &'a Member>) -> Vec<Candidate<'a>> {
        let mut resolved = BTreeMap::new();
        let candidates = members.map(
            |Member {
                 profile, target, ..
             }| {
                let entry = resolved.entry((&profile.topics, &profile.pattern));
                let topics =
                    entry.or_insert_with(|| Rc::new(self.subscriptions.topics_of(profile)));
                Candidate {
                    topics: topics.clone(),
                    current: target,
                }
            },
        );
        candidates.collect()
    }

    /// The assignor that most members ask for. The order of the setting settles a tie.
    pub(super) fn assignor(&self, config: &BrokerConfig) -> Name {
        let mut votes = Tally::default();
        votes.add(
            self.members
                .values()
                .flat_map(|member| &member.profile.assignor),
        );
        let offered = config.group_consumer_assignors.iter().rev();
        let chosen = offered.max_by_key(|name| votes.count(name.as_str()));
        chosen.map(|name| name.as_str().into()).unwrap_or_default()
    }
}
