//! One member's requests to the coordinator of a classic group.
//!
//! It offers the `range` assignor, as Kafka's clients do by default, so they can share a group.

use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::messages::join_group_request::JoinGroupRequestProtocol;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::sync_group_request::SyncGroupRequestAssignment;
use kafka_protocol::messages::{
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, OffsetCommitRequest, SyncGroupRequest,
};
use kafka_protocol::protocol::StrBytes;
use tokio::time::{Instant, sleep};

use super::client::{BACKOFF, Patience};
use super::connection::wire;
use super::consumer_protocol::{self, CONSUMER, RANGE, Widths};
use super::error::check;
use super::layout::request_for;
use super::offsets::Offsets;
use super::{Admin, AdminError, Result, TopicPartition};
use crate::config::Address;
use crate::model::ErrorCode;

/// Kafka's defaults.
const SESSION_TIMEOUT: Duration = Duration::from_secs(45);
const REBALANCE_TIMEOUT: Duration = Duration::from_secs(300);

const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// How often the group's leader looks for new partitions.
const WATCH_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Member {
    admin: Admin,
    group: String,
    subscription: Bytes,
    /// Empty until the coordinator has given one.
    id: StrBytes,
    generation: i32,
    coordinator: Option<Address>,
    /// What the assignment was made from, if this member made it.
    watched: Widths,
}

/// Whether the error only says that the member must join again.
pub fn ends_generation(error: &AdminError) -> bool {
    use ErrorCode::*;
    matches!(
        error.code(),
        Some(MemberIdRequired | RebalanceInProgress | IllegalGeneration | UnknownMemberId)
    )
}

impl Member {
    pub fn new(admin: &Admin, group: &str, topics: &[String]) -> Self {
        Self {
            admin: admin.clone(),
            group: group.to_owned(),
            subscription: consumer_protocol::subscription(topics),
            id: StrBytes::new(),
            generation: -1,
            coordinator: None,
            watched: Widths::new(),
        }
    }

    /// Enters the next generation. Gives its partitions, and what the group has committed.
    pub async fn join(&mut self) -> Result<(Vec<TopicPartition>, Offsets)> {
        let mut patience = self.admin.patience();
        loop {
            match self.try_join().await {
                Ok(joined) => return Ok(joined),
                Err(error) if error.code() == Some(ErrorCode::UnknownMemberId) => {
                    self.id = StrBytes::new();
                }
                Err(error) if ends_generation(&error) => patience.restore(),
                Err(error) => self.recover(&mut patience, error).await?,
            }
        }
    }

    async fn try_join(&mut self) -> Result<(Vec<TopicPartition>, Offsets)> {
        let (admin, coordinator) = (self.admin.clone(), self.coordinator().await?);
        let limit = REBALANCE_TIMEOUT + admin.timeouts().request;
        let protocol = JoinGroupRequestProtocol::default()
            .with_name(RANGE.into())
            .with_metadata(self.subscription.clone());
        let request = JoinGroupRequest::default()
            .with_group_id(wire(&self.group))
            .with_session_timeout_ms(SESSION_TIMEOUT.as_millis() as i32)
            .with_rebalance_timeout_ms(REBALANCE_TIMEOUT.as_millis() as i32)
            .with_member_id(self.id.clone())
            .with_protocol_type(CONSUMER.into())
            .with_protocols(vec![protocol]);
        let joined = admin.ask_within(limit, &coordinator, &request).await?;
        if !joined.member_id.is_empty() {
            self.id = joined.member_id;
        }
        self.check("join", joined.error_code)?;
        self.generation = joined.generation_id;

        let assignments = self.assign(&joined.members).await?;
        let request = SyncGroupRequest::default()
            .with_group_id(wire(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone())
            .with_assignments(assignments);
        let synced = admin.ask_within(limit, &coordinator, &request).await?;
        self.check("join", synced.error_code)?;

        let ids = [request.group_id];
        let mut committed = admin.committed(&coordinator, &ids, true).await?;
        let committed = committed.remove(&ids[0]).unwrap_or_default();
        Ok((consumer_protocol::assigned(&synced.assignment), committed))
    }

    /// Only the leader is told of any members.
    async fn assign(
        &mut self,
        members: &[JoinGroupResponseMember],
    ) -> Result<Vec<SyncGroupRequestAssignment>> {
        let mut subscriptions = BTreeMap::new();
        for member in members {
            let topics = consumer_protocol::subscribed(&member.metadata);
            subscriptions.insert(member.member_id.as_str(), topics);
        }
        let topics = subscriptions.values().flatten().cloned().collect();
        self.watched = self.widths(topics).await?;
        let assignments = consumer_protocol::assign_ranges(&subscriptions, &self.watched);
        let assignments = assignments.into_iter().map(|(member, assignment)| {
            SyncGroupRequestAssignment::default()
                .with_member_id(wire(member))
                .with_assignment(assignment)
        });
        Ok(assignments.collect())
    }

    async fn widths(&self, topics: Vec<String>) -> Result<Widths> {
        if topics.is_empty() {
            return Ok(Widths::new());
        }
        let request = request_for(topics.iter().map(String::as_str));
        let layout = self.admin.try_layout(&request).await?;
        let width = |name: &str| layout.topic(name).map_or(0, |it| it.partitions.len());
        Ok(topics.iter().map(|it| (it.clone(), width(it))).collect())
    }

    /// Heartbeats until the member must join again.
    pub async fn stay(mut self) -> Result<()> {
        let (mut patience, mut watched_at) = (self.admin.patience(), Instant::now());
        loop {
            sleep(HEARTBEAT_INTERVAL).await;
            match self.heartbeat().await {
                Ok(()) => patience.restore(),
                Err(error) if ends_generation(&error) => return Ok(()),
                Err(error) => self.recover(&mut patience, error).await?,
            }
            if watched_at.elapsed() >= WATCH_INTERVAL {
                watched_at = Instant::now();
                let widths = self.widths(self.watched.keys().cloned().collect()).await;
                if widths.is_ok_and(|widths| widths != self.watched) {
                    return Ok(());
                }
            }
        }
    }

    async fn heartbeat(&mut self) -> Result<()> {
        let request = HeartbeatRequest::default()
            .with_group_id(wire(&self.group))
            .with_generation_id(self.generation)
            .with_member_id(self.id.clone());
        let coordinator = self.coordinator().await?;
        let response = self.admin.ask(&coordinator, &request).await?;
        self.check("stay in", response.error_code)
    }

    pub async fn commit(&mut self, offsets: &Offsets) -> Result<()> {
        let mut patience = self.admin.patience();
        while let Err(error) = self.try_commit(offsets).await {
            self.recover(&mut patience, error).await?;
        }
        Ok(())
    }

    async fn try_commit(&mut self, offsets: &Offsets) -> Result<()> {
        let committer = OffsetCommitRequest::default()
            .with_group_id(wire(&self.group))
            .with_generation_id_or_member_epoch(self.generation)
            .with_member_id(self.id.clone());
        let coordinator = self.coordinator().await?;
        self.admin.commit(&coordinator, committer, offsets).await
    }

    /// Lets the others take over now, and not after the session's timeout.
    pub async fn leave(mut self) -> Result<()> {
        let mut patience = self.admin.patience();
        while !self.id.is_empty() {
            match self.try_leave().await {
                Err(error) if !ends_generation(&error) => {
                    self.recover(&mut patience, error).await?;
                }
                _ => break,
            }
        }
        Ok(())
    }

    async fn try_leave(&mut self) -> Result<()> {
        let request = LeaveGroupRequest::default()
            .with_group_id(wire(&self.group))
            .with_member_id(self.id.clone());
        let coordinator = self.coordinator().await?;
        let response = self.admin.ask(&coordinator, &request).await?;
        self.check("leave", response.error_code)
    }

    async fn coordinator(&mut self) -> Result<Address> {
        if let Some(address) = &self.coordinator {
            return Ok(address.clone());
        }
        let found = self.admin.coordinator(&self.group).await?;
        Ok(self.coordinator.insert(found.address).clone())
    }

    async fn recover(&mut self, patience: &mut Patience, error: AdminError) -> Result<()> {
        patience.bear(error)?;
        self.coordinator = None;
        sleep(BACKOFF).await;
        Ok(())
    }

    fn check(&self, verb: &str, code: i16) -> Result<()> {
        check(code, &None, || format!("{verb} the group {:?}", self.group))
    }
}
