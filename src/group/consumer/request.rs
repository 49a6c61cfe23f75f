//! What a ConsumerGroupHeartbeat says, and the checks that need no group.
//!
//! A field that a request leaves out has not changed.

use std::sync::Arc;

use kafka_protocol::messages::ConsumerGroupHeartbeatRequest;

use super::Partitions;
use super::progress::Progress;
use super::record::Profile;
use crate::config::BrokerConfig;
use crate::group::{Caller, Name};
use crate::model::{ErrorCode, PartitionId, Refusal, TopicId};
use crate::state_machine::{STRING_LENGTH_MAX, whole_match};

pub(super) const JOINING: i32 = 0;
pub(super) const LEAVING: i32 = -1;
/// The epoch of a static member that has stopped, and whose partitions wait for its return.
pub(super) const AWAY: i32 = -2;
const UNCHANGED_TIMEOUT: i32 = -1;

/// Of the names in one request, most of which are the topics that a member subscribes to.
const NAMES_SIZE_MAX: usize = 1 << 20;

/// A request that is well formed.
pub struct Heartbeat<'a> {
    pub(super) request: &'a ConsumerGroupHeartbeatRequest,
    pub(super) caller: &'a Caller,
    pub(super) owned: Option<Partitions>,
}

impl<'a> Heartbeat<'a> {
    pub fn check(
        request: &'a ConsumerGroupHeartbeatRequest,
        caller: &'a Caller,
        config: &BrokerConfig,
    ) -> Result<Self, Refusal> {
        if let Some(fault) = find_fault(request, caller.version) {
            return Err(Refusal::new(ErrorCode::InvalidRequest, fault));
        }
        let assignors = &config.group_consumer_assignors;
        if let Some(assignor) = request.server_assignor.as_deref()
            && !assignors.iter().any(|known| known == assignor)
        {
            let assignors = assignors.join(", ");
            let message = format!(
                "ServerAssignor {assignor} is not supported. Supported assignors: {assignors}."
            );
            return Err(Refusal::new(ErrorCode::UnsupportedAssignor, message));
        }
        if let Some(pattern) = request.subscribed_topic_regex.as_deref()
            && !pattern.is_empty()
            && let Err(error) = whole_match(pattern)
        {
            // The lines before the last only draw the expression again.
            let error = error.to_string();
            let cause = error.lines().last().unwrap_or_default();
            let message = format!(
                "SubscribedTopicRegex `{pattern}` is not a valid regular expression: {cause}."
            );
            return Err(Refusal::new(ErrorCode::InvalidRegularExpression, message));
        }
        let owned = request.topic_partitions.as_ref().map(|topics| {
            let partitions = topics.iter().flat_map(|owned| {
                let topic = TopicId(owned.topic_id);
                owned
                    .partitions
                    .iter()
                    .map(move |&index| PartitionId { topic, index })
            });
            partitions.collect()
        });
        Ok(Self {
            request,
            caller,
            owned,
        })
    }

    pub fn is_joining(&self) -> bool {
        self.request.member_epoch == JOINING
    }

    /// A member repeats all that it knows after an error, and then needs its assignment again.
    pub(super) fn is_complete(&self) -> bool {
        let request = self.request;
        request.rebalance_timeout_ms != UNCHANGED_TIMEOUT
            && has_subscription(request)
            && self.owned.is_some()
    }

    pub(super) fn update(&self, old: &Profile) -> Profile {
        let request = self.request;
        let or_old = |sent: Option<&str>, old: &Option<Name>| sent.map(Name::from).or(old.clone());
        let pattern = or_old(request.subscribed_topic_regex.as_deref(), &old.pattern);
        Profile {
            instance_id: or_old(request.instance_id.as_deref(), &old.instance_id),
            rack_id: or_old(request.rack_id.as_deref(), &old.rack_id),
            client_id: self.caller.client_id.as_str().into(),
            client_host: self.caller.host(),
            topics: match &request.subscribed_topic_names {
                Some(names) => Arc::new(names.iter().map(|it| it.as_str().into()).collect()),
                None => old.topics.clone(),
            },
            pattern: pattern.filter(|pattern| !pattern.is_empty()),
            rebalance_timeout_ms: match request.rebalance_timeout_ms {
                UNCHANGED_TIMEOUT => old.rebalance_timeout_ms,
                sent => sent,
            },
            assignor: or_old(request.server_assignor.as_deref(), &old.assignor),
        }
    }

    pub(super) fn check_epoch(&self, progress: &Progress) -> Result<(), Refusal> {
        let (sent, known) = (self.request.member_epoch, progress.epoch);
        let is_assigned = |partition| progress.assigned.contains_key(partition);
        let missed_answer = sent == progress.previous_epoch
            && (self.owned.as_ref()).is_some_and(|owned| owned.iter().all(is_assigned));
        if sent == known || sent == JOINING || (sent < known && missed_answer) {
            return Ok(());
        }
        let relation = if sent > known { "greater" } else { "smaller" };
        let message = format!(
            "The member has a {relation} epoch ({sent}) than the coordinator knows ({known}). \
             It must abandon its partitions and rejoin."
        );
        Err(Refusal::new(ErrorCode::FencedMemberEpoch, message))
    }
}

fn has_subscription(request: &ConsumerGroupHeartbeatRequest) -> bool {
    request.subscribed_topic_names.is_some() || request.subscribed_topic_regex.is_some()
}

fn find_fault(request: &ConsumerGroupHeartbeatRequest, version: i16) -> Option<&'static str> {
    let is_blank = |text: &str| text.trim().is_empty();
    let optional = [
        &request.instance_id,
        &request.rack_id,
        &request.subscribed_topic_regex,
    ];
    let topics = request
        .subscribed_topic_names
        .iter()
        .flatten()
        .map(|name| &name.0);
    let strings = [&request.group_id.0, &request.member_id].into_iter();
    let strings = strings.chain(optional.into_iter().flatten()).chain(topics);
    let lengths = strings.map(|text| text.len());
    let owns_nothing = request.topic_partitions.as_ref().is_some_and(Vec::is_empty);
    // Only version 0 leaves it to the broker to choose a new member's id.
    let needs_id = version > 0 || request.member_epoch != JOINING;
    Some(match request.member_epoch {
        _ if needs_id && is_blank(&request.member_id) => "MemberId can't be empty.",
        _ if is_blank(&request.group_id) => "GroupId can't be empty.",
        _ if request.instance_id.as_deref().is_some_and(is_blank) => "InstanceId can't be empty.",
        _ if request.rack_id.as_deref().is_some_and(is_blank) => "RackId can't be empty.",
        _ if lengths.clone().max() > Some(STRING_LENGTH_MAX) => "A name is over 32,767 bytes.",
        _ if lengths.sum::<usize>() > NAMES_SIZE_MAX => "The subscription is over 1 MiB.",
        JOINING if request.rebalance_timeout_ms == UNCHANGED_TIMEOUT => {
            "RebalanceTimeoutMs must be provided in first request."
        }
        JOINING if !owns_nothing => "TopicPartitions must be empty when (re-)joining.",
        JOINING if !has_subscription(request) => {
            "Either SubscribedTopicNames or SubscribedTopicRegex must be non-null when \
             (re-)joining."
        }
        AWAY if request.instance_id.is_none() => "InstanceId can't be null.",
        ..AWAY => "MemberEpoch is invalid.",
        _ => return None,
    })
}
