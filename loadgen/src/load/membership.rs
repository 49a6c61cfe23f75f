//! One member of a classic consumer group: it joins, heartbeats, commits and leaves.
//!
//! The assignor gives member `i` of `n` the partitions `i`, `i + n` and so on, whoever else
//! is present. A partition therefore never moves, and one consumer checks all of it.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use corelog::admin::consumer_protocol::{self, embed};
use corelog::model::{ErrorCode, Offset};
use kafka_protocol::messages::consumer_protocol_assignment::TopicPartition;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Decodable, StrBytes};

use super::tally::{Tally, time};
use super::wire::{Outbox, response};
use super::workload::Workload;
use super::{MILLISECOND, Nanos};
use crate::error::{Error, Result};

const PROTOCOL_TYPE: StrBytes = StrBytes::from_static_str("consumer");
const ASSIGNOR: StrBytes = StrBytes::from_static_str("by-member-index");

/// Long enough to outlast the pauses between runs, in which nobody heartbeats.
const SESSION_TIMEOUT_MS: i32 = 120_000;
const RETRY_BACKOFF: Nanos = 100 * MILLISECOND;

/// The partitions that a member reads.
#[derive(Clone, Copy)]
pub struct Share {
    pub member: usize,
    pub members: usize,
    pub partitions: usize,
}

impl Share {
    pub fn partitions(self) -> impl Iterator<Item = usize> {
        (self.member..self.partitions).step_by(self.members)
    }

    /// Where `partition` comes in [`Self::partitions`].
    pub fn position_of(self, partition: usize) -> Option<usize> {
        (partition < self.partitions && partition % self.members == self.member)
            .then_some(partition / self.members)
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Step {
    Join,
    Sync,
    Heartbeat,
    Commit,
    Leave,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Outside,
    Joining,
    Syncing,
    Stable,
}

pub struct Membership {
    workload: Arc<Workload>,
    group: GroupId,
    topic: StrBytes,
    share: Share,
    /// Spreads the first commits of many members over the interval; from 0 to 1.
    stagger: f64,
    state: State,
    id: StrBytes,
    generation: i32,
    /// The leader's, between joining and syncing.
    assignments: Vec<SyncGroupRequestAssignment>,
    in_flight: Option<(Step, Nanos)>,
    /// Until the member has its assignment in the complete group.
    joining_since: Option<Nanos>,
    retry_at: Nanos,
    heartbeat_at: Nanos,
    commit_at: Nanos,
}

impl Membership {
    pub fn new(
        workload: Arc<Workload>,
        group: StrBytes,
        topic: StrBytes,
        share: Share,
        stagger: f64,
    ) -> Self {
        Self {
            workload,
            group: group.into(),
            topic,
            share,
            stagger,
            state: State::Outside,
            id: StrBytes::new(),
            generation: -1,
            assignments: Vec::new(),
            in_flight: None,
            joining_since: None,
            retry_at: 0,
            heartbeat_at: 0,
            commit_at: 0,
        }
    }

    /// Starts a run, by joining if need be.
    pub fn begin(&mut self, now: Nanos) {
        if self.state == State::Outside {
            self.state = State::Joining;
            self.joining_since = Some(now);
        }
        let stagger = |interval| now + (interval as f64 * self.stagger) as Nanos;
        (self.commit_at, self.heartbeat_at) = (
            stagger(self.commit_interval()),
            stagger(self.heartbeat_interval()),
        );
    }

    fn commit_interval(&self) -> Nanos {
        Nanos::from(self.workload.commit_interval_ms) * MILLISECOND
    }

    fn heartbeat_interval(&self) -> Nanos {
        Nanos::from(self.workload.heartbeat_interval_ms) * MILLISECOND
    }

    pub fn has_settled(&self) -> bool {
        self.joining_since.is_none()
    }

    pub fn may_fetch(&self) -> bool {
        self.state == State::Stable || (self.state == State::Outside && self.has_settled())
    }

    /// Whether the run may end, as far as this member goes.
    pub fn is_at_rest(&self) -> bool {
        self.in_flight.is_none() && (!self.workload.rejoin || self.state == State::Outside)
    }

    /// The next step and its time. When a run is `ending`, commits stop.
    fn plan(&self, ending: bool) -> Option<(Step, Nanos)> {
        let owns_partitions = self.share.member < self.share.partitions;
        let (step, at) = match self.state {
            _ if self.in_flight.is_some() => return None,
            State::Outside => return None,
            _ if ending && self.workload.rejoin => (Step::Leave, 0),
            State::Joining => (Step::Join, 0),
            State::Syncing => (Step::Sync, 0),
            State::Stable if !ending && owns_partitions && self.commit_at < self.heartbeat_at => {
                (Step::Commit, self.commit_at)
            }
            State::Stable => (Step::Heartbeat, self.heartbeat_at),
        };
        Some((step, at.max(self.retry_at)))
    }

    /// Sends the next request if it is due; if not, returns when it will be.
    pub fn send(
        &mut self,
        now: Nanos,
        ending: bool,
        positions: impl Iterator<Item = Offset>,
        outbox: &mut Outbox,
    ) -> Option<Nanos> {
        let (step, at) = self.plan(ending)?;
        if at > now {
            return Some(at);
        }
        match step {
            Step::Join => outbox.request(&self.join_request()),
            Step::Sync => outbox.request(&self.sync_request()),
            Step::Commit => outbox.request(&self.commit_request(positions)),
            Step::Heartbeat => outbox.request(
                &HeartbeatRequest::default()
                    .with_group_id(self.group.clone())
                    .with_generation_id(self.generation)
                    .with_member_id(self.id.clone()),
            ),
            Step::Leave => outbox.request(
                &LeaveGroupRequest::default()
                    .with_group_id(self.group.clone())
                    .with_member_id(self.id.clone()),
            ),
        }
        self.in_flight = Some((step, now));
        None
    }

    fn join_request(&self) -> JoinGroupRequest {
        let index = (self.share.member as u32).to_be_bytes();
        let subscription = ConsumerProtocolSubscription::default()
            .with_topics(vec![self.topic.clone()])
            .with_user_data(Some(Bytes::copy_from_slice(&index)));
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(ASSIGNOR)
            .with_metadata(embed(&subscription));
        JoinGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_session_timeout_ms(SESSION_TIMEOUT_MS)
            .with_rebalance_timeout_ms(SESSION_TIMEOUT_MS)
            .with_member_id(self.id.clone())
            .with_protocol_type(PROTOCOL_TYPE)
            .with_protocols(vec![protocol])
    }

    fn sync_request(&mut self) -> SyncGroupRequest {
        SyncGroupRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_protocol_type(Some(PROTOCOL_TYPE))
            .with_protocol_name(Some(ASSIGNOR))
            .with_assignments(std::mem::take(&mut self.assignments))
    }

    fn commit_request(&self, positions: impl Iterator<Item = Offset>) -> OffsetCommitRequest {
        let partitions = self
            .share
            .partitions()
            .zip(positions)
            .map(|(partition, position)| {
                OffsetCommitRequestPartition::default()
                    .with_partition_index(partition as i32)
                    .with_committed_offset(position.0)
            });
        let topic = OffsetCommitRequestTopic::default()
            .with_name(self.topic.clone().into())
            .with_partitions(partitions.collect());
        OffsetCommitRequest::default()
            .with_group_id(self.group.clone())
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone())
            .with_topics(vec![topic])
    }

    /// The leader's assignment for `member`. Its user data says whether the group is complete.
    fn assign(
        &self,
        member: &JoinGroupResponseMember,
        is_complete: bool,
    ) -> Result<SyncGroupRequestAssignment> {
        let subscription: ConsumerProtocolSubscription = extract(&member.metadata)?;
        let index = subscription.user_data.unwrap_or_default().try_get_u32();
        let share = Share {
            member: index.map_err(Error::protocol)? as usize,
            ..self.share
        };
        let partitions = TopicPartition::default()
            .with_topic(self.topic.clone().into())
            .with_partitions(share.partitions().map(|index| index as i32).collect());
        let assignment = ConsumerProtocolAssignment::default()
            .with_assigned_partitions(vec![partitions])
            .with_user_data(is_complete.then(Bytes::new));
        Ok(SyncGroupRequestAssignment::default()
            .with_member_id(member.member_id.clone())
            .with_assignment(embed(&assignment)))
    }

    pub fn receive(&mut self, frame: &[u8], now: Nanos, tally: &mut Tally) -> Result<()> {
        let (step, sent_at) = self.in_flight.take().ok_or_else(Error::unasked_response)?;
        let code = match step {
            Step::Join => self.joined(response::<JoinGroupRequest>(frame)?)?,
            Step::Sync => self.synced(response::<SyncGroupRequest>(frame)?, now, tally)?,
            Step::Heartbeat => {
                self.heartbeat_at = now + self.heartbeat_interval();
                response::<HeartbeatRequest>(frame)?.error_code
            }
            Step::Commit => {
                self.committed(response::<OffsetCommitRequest>(frame)?, sent_at, now, tally)
            }
            Step::Leave => {
                (self.state, self.id) = (State::Outside, StrBytes::new());
                let code = response::<LeaveGroupRequest>(frame)?.error_code;
                return Error::check(code, "leave a group");
            }
        };
        self.recover(code, now, tally)
    }

    fn joined(&mut self, response: JoinGroupResponse) -> Result<i16> {
        if !response.member_id.is_empty() {
            self.id = response.member_id;
        }
        if response.error_code == 0 {
            let is_complete = response.members.len() == self.share.members;
            let assign = |member| self.assign(member, is_complete);
            self.assignments = response.members.iter().map(assign).collect::<Result<_>>()?;
            (self.state, self.generation) = (State::Syncing, response.generation_id);
        }
        Ok(response.error_code)
    }

    fn synced(
        &mut self,
        response: SyncGroupResponse,
        now: Nanos,
        tally: &mut Tally,
    ) -> Result<i16> {
        if response.error_code == 0 {
            self.state = State::Stable;
            self.heartbeat_at = now + self.heartbeat_interval();
            self.commit_at = now + (self.commit_interval() as f64 * self.stagger) as Nanos;
            let assignment: ConsumerProtocolAssignment = extract(&response.assignment)?;
            if let Some(since) = self
                .joining_since
                .take_if(|_| assignment.user_data.is_some())
            {
                time(&mut tally.latencies.join, since, now, 1);
            }
        }
        Ok(response.error_code)
    }

    fn committed(
        &mut self,
        response: OffsetCommitResponse,
        sent_at: Nanos,
        now: Nanos,
        tally: &mut Tally,
    ) -> i16 {
        self.commit_at = sent_at + self.commit_interval();
        let partitions = response.topics.iter().flat_map(|topic| &topic.partitions);
        let mut codes = partitions.map(|partition| partition.error_code);
        codes.find(|code| *code != 0).unwrap_or_else(|| {
            tally.counts.commits += 1;
            time(&mut tally.latencies.commit, sent_at, now, 1);
            0
        })
    }

    fn recover(&mut self, code: i16, now: Nanos, tally: &mut Tally) -> Result<()> {
        let Some(error) = ErrorCode::try_from_code(code) else {
            return Ok(());
        };
        match error {
            // Steps of the protocol, not failures.
            ErrorCode::MemberIdRequired
            | ErrorCode::RebalanceInProgress
            | ErrorCode::IllegalGeneration => {
                self.state = State::Joining;
            }
            ErrorCode::UnknownMemberId => {
                tally.count_error(error);
                (self.state, self.id) = (State::Joining, StrBytes::new());
            }
            _ if error.is_retriable() => {
                // A coordinator that has yet to load is part of the first join.
                if self.has_settled() {
                    tally.count_error(error);
                }
                if self.state == State::Syncing {
                    self.state = State::Joining;
                }
                self.retry_at = now + RETRY_BACKOFF;
            }
            _ => return Err(Error::refused(error, "take part in a group")),
        }
        Ok(())
    }
}

fn extract<M: Decodable>(bytes: &[u8]) -> Result<M> {
    consumer_protocol::extract(bytes)
        .ok_or_else(|| Error::protocol("a malformed subscription or assignment"))
}
