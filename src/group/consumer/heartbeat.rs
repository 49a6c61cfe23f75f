//! ConsumerGroupHeartbeat: how a member joins, reports, learns its partitions and leaves.
//!
//! A heartbeat that brings no news to a settled group writes nothing, and visits no other
//! member and no topic.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{ConsumerGroupHeartbeatRequest, ConsumerGroupHeartbeatResponse};

use super::progress::{Grants, Progress, Stage};
use super::record::{Profile, Record};
use super::request::{AWAY, Heartbeat, JOINING, LEAVING};
use super::{ConsumerGroup, Partitions, Timeout, by_topic};
use crate::config::GroupConfig;
use crate::group::{Name, wire};
use crate::model::{ErrorCode, PartitionId, Refusal};
use crate::state_machine::Turn;

/// How soon a member that waits for partitions is told to ask again.
const WAITING_INTERVAL_MS: i32 = 500;

impl ConsumerGroup {
    pub fn heartbeat(
        &mut self,
        heartbeat: Heartbeat,
        image_version: u64,
        turn: &mut Turn,
    ) -> Result<ConsumerGroupHeartbeatResponse, Refusal> {
        let request = heartbeat.request;
        if request.member_epoch >= JOINING {
            self.claim_member(&heartbeat, turn)?;
        }
        let id = match request.member_epoch {
            JOINING => self.admit(request, turn)?,
            _ => self.identify(request)?,
        };
        let mut response =
            ConsumerGroupHeartbeatResponse::default().with_member_id(Some(wire(&id)));
        if request.member_epoch < JOINING {
            self.subscriptions
                .hear_from(&heartbeat.caller.subject, false);
            self.leave(&id, request.member_epoch, image_version, turn);
            return Ok(response.with_member_epoch(request.member_epoch));
        }
        if let Some(member) = self.members.get(&id) {
            heartbeat.check_epoch(&member.progress)?;
        }

        let config = self.config(image_version, turn);
        let resubscribed = self.update_profile(&id, &heartbeat, turn);
        let has_pattern = request
            .subscribed_topic_regex
            .as_ref()
            .is_some_and(|it| !it.is_empty());
        self.subscriptions
            .hear_from(&heartbeat.caller.subject, has_pattern);
        self.subscriptions.resolve(turn.image, image_version);
        if resubscribed || self.subscriptions.hash() != self.epoch.topics_hash {
            self.raise_epoch(turn);
        }
        self.update_targets(config.consumer_assignment_interval_ms, turn);
        let held = self.held.distinct();
        let reassigned = self.advance(&id, heartbeat.owned.as_ref(), resubscribed, turn);
        self.count_partitions(held, turn);

        let progress = &self.members[&id].progress;
        response.member_epoch = progress.epoch;
        response.heartbeat_interval_ms = config.consumer_heartbeat_interval_ms;
        if progress.stage == Stage::Waiting || self.needs_targets() {
            response.heartbeat_interval_ms =
                WAITING_INTERVAL_MS.min(response.heartbeat_interval_ms);
        }
        if reassigned || heartbeat.is_complete() {
            response.assignment = Some(assignment(&progress.assigned));
        }
        let session_end = turn.after(config.consumer_session_timeout_ms);
        self.deadlines.set((Timeout::Session, id), session_end);
        Ok(response)
    }

    /// The id of a member that joins. A static member that returns takes over its old place.
    fn admit(
        &mut self,
        request: &ConsumerGroupHeartbeatRequest,
        turn: &mut Turn,
    ) -> Result<Name, Refusal> {
        let id: Name = match request.member_id.as_str() {
            "" => URL_SAFE_NO_PAD
                .encode(turn.random.u128(..).to_be_bytes())
                .into(),
            chosen => chosen.into(),
        };
        let is_known = self.members.contains_key(&id);
        let instance = request.instance_id.as_deref();
        let holder = instance.and_then(|instance| self.static_members.get(instance));
        let Some(old_id) = holder.filter(|holder| **holder != id).cloned() else {
            let size_max = turn.config.group_consumer_max_size;
            if !is_known && self.members.len() >= size_max {
                let message = format!("The group has reached its maximum of {size_max} members.");
                return Err(Refusal::new(ErrorCode::GroupMaxSizeReached, message));
            }
            return Ok(id);
        };
        let old = self.members[&old_id].clone();
        if old.progress.epoch != AWAY || is_known {
            let message = format!("The instance id still belongs to member {old_id}.");
            return Err(Refusal::new(ErrorCode::UnreleasedInstanceId, message));
        }
        self.remove(&old_id, turn);
        self.write(Record::Profile(id.clone(), Some(old.profile)), turn);
        self.write(Record::Target(id.clone(), Some(old.target)), turn);
        self.write(Record::Progress(id.clone(), Some(old.progress)), turn);
        Ok(id)
    }

    /// The id of the member that sent a request, unless it is unknown or was replaced.
    fn identify(&self, request: &ConsumerGroupHeartbeatRequest) -> Result<Name, Refusal> {
        let id = request.member_id.as_str();
        let known = match request.instance_id.as_deref() {
            Some(instance) => self.static_members.get(instance),
            None => self.members.get_key_value(id).map(|(id, _)| id),
        };
        match known {
            Some(known) if **known == *id => Ok(known.clone()),
            Some(known) => {
                let message = format!("Static member {id} was replaced by member {known}.");
                Err(Refusal::new(ErrorCode::FencedInstanceId, message))
            }
            None => {
                let message = format!("Member {id} is not a member of group {}.", self.id);
                Err(Refusal::new(ErrorCode::UnknownMemberId, message))
            }
        }
    }

    fn leave(&mut self, id: &Name, epoch: i32, image_version: u64, turn: &mut Turn) {
        if epoch == LEAVING {
            self.remove(id, turn);
            self.subscriptions.resolve(turn.image, image_version);
            return self.raise_epoch(turn);
        }
        let assigned = self.members[id].progress.assigned.keys();
        let progress = Progress {
            epoch: AWAY,
            assigned: assigned.map(|partition| (*partition, JOINING)).collect(),
            ..Progress::default()
        };
        self.write(Record::Progress(id.clone(), Some(progress)), turn);
        self.deadlines.cancel(&(Timeout::Revocation, id.clone()));
    }

    fn config(&mut self, image_version: u64, turn: &Turn) -> GroupConfig {
        let cached = self
            .config
            .take()
            .filter(|(version, _)| *version == image_version);
        let config = cached.map_or_else(|| self.read_config(turn), |(_, config)| config);
        self.config = Some((image_version, config));
        config
    }

    /// Returns whether the change bears on the assignment.
    fn update_profile(&mut self, id: &Name, heartbeat: &Heartbeat, turn: &mut Turn) -> bool {
        let blank = Profile::default();
        let known = self.members.get(id).map(|member| &member.profile);
        let old = known.unwrap_or(&blank);
        let new = heartbeat.update(old);
        let resubscribed = (&new.topics, &new.pattern, &new.assignor)
            != (&old.topics, &old.pattern, &old.assignor);
        if known != Some(&new) {
            self.write(Record::Profile(id.clone(), Some(new)), turn);
        }
        resubscribed
    }

    /// Moves a member one step toward its target. Returns whether its partitions changed.
    fn advance(
        &mut self,
        id: &Name,
        owned: Option<&Partitions>,
        resubscribed: bool,
        turn: &mut Turn,
    ) -> bool {
        let member = &self.members[id];
        let (progress, target_epoch) = (&member.progress, self.target_epoch.number);
        if progress.has_reached(target_epoch) && !resubscribed {
            return false;
        }
        // The target may be older than the member's subscription.
        let topics = self.subscriptions.topics_of(&member.profile);
        let mut target = member.target.clone();
        target.retain(|partition| topics.contains(&partition.topic));
        let is_held = |partition: &PartitionId| self.held.count(partition) > 0;
        let next = progress.step(&target, target_epoch, owned, is_held);
        if next == *progress {
            return false;
        }
        let revocation = (Timeout::Revocation, id.clone());
        if next.stage == Stage::Revoking {
            self.deadlines
                .set(revocation, turn.after(member.profile.rebalance_timeout_ms));
        } else {
            self.deadlines.cancel(&revocation);
        }
        let reassigned = !next.assigned.keys().eq(progress.assigned.keys());
        self.write(Record::Progress(id.clone(), Some(next)), turn);
        reassigned
    }
}

fn assignment(assigned: &Grants) -> Assignment {
    let topics = by_topic(assigned.keys())
        .into_iter()
        .map(|(topic, indexes)| {
            TopicPartitions::default()
                .with_topic_id(topic.0)
                .with_partitions(indexes)
        });
    Assignment::default().with_topic_partitions(topics.collect())
}
