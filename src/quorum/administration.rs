//! Kafka's requests about the quorum itself. Brokers and controllers answer them alike.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use kafka_protocol::messages::describe_quorum_response::{
    Listener, Node, PartitionData, ReplicaState, TopicData,
};
use kafka_protocol::messages::{
    AddRaftVoterRequest, AddRaftVoterResponse, BrokerId, DescribeQuorumRequest,
    DescribeQuorumResponse, RemoveRaftVoterRequest, RemoveRaftVoterResponse, TopicName,
    UnregisterControllerRequest, UnregisterControllerResponse,
};
use kafka_protocol::protocol::{Request, StrBytes};
use serde::de::DeserializeOwned;

use super::calls::ControllerCall;
use super::member::{Member, by_deadline};
use super::raft::Voter;
use super::report::{Progress, Report};
use super::{REQUEST_PATIENCE, patience_for};
use crate::model::{ErrorCode, METADATA_TOPIC, NodeId, Refusal};
use crate::security::acl::Operation;

const FIRST_VERSION_WITH_TIMES: i16 = 1;
const FIRST_VERSION_WITH_NODES: i16 = 2;

pub trait Administration: Request<Response: Send + 'static> + Send + 'static {
    /// What a client must be allowed to do to the cluster.
    const OPERATION: Operation = Operation::Alter;

    fn answer(
        self,
        member: &Member,
        version: i16,
    ) -> impl Future<Output = Result<Self::Response, Refusal>> + Send;

    fn refused(refusal: Refusal) -> Self::Response;
}

macro_rules! refused_as {
    ($response:ident) => {
        fn refused(refusal: Refusal) -> $response {
            $response::default()
                .with_error_code(refusal.code.code())
                .with_error_message(Some(refusal.message.into()))
        }
    };
}
pub(super) use refused_as;

impl Administration for AddRaftVoterRequest {
    /// The controller gave its address when it joined, so the request's listeners are not needed.
    async fn answer(self, member: &Member, _: i16) -> Result<AddRaftVoterResponse, Refusal> {
        check_cluster(member, self.cluster_id)?;
        let change = ControllerCall::AddVoter(Voter {
            node: NodeId(self.voter_id),
            folder: self.voter_directory_id,
        });
        call::<()>(member, change, patience_for(self.timeout_ms)).await?;
        Ok(AddRaftVoterResponse::default().with_error_message(None))
    }

    refused_as!(AddRaftVoterResponse);
}

impl Administration for RemoveRaftVoterRequest {
    async fn answer(self, member: &Member, _: i16) -> Result<RemoveRaftVoterResponse, Refusal> {
        check_cluster(member, self.cluster_id)?;
        let change = ControllerCall::RemoveVoter(Voter {
            node: NodeId(self.voter_id),
            folder: self.voter_directory_id,
        });
        call::<()>(member, change, REQUEST_PATIENCE).await?;
        Ok(RemoveRaftVoterResponse::default().with_error_message(None))
    }

    refused_as!(RemoveRaftVoterResponse);
}

impl Administration for UnregisterControllerRequest {
    async fn answer(self, member: &Member, _: i16) -> Result<Self::Response, Refusal> {
        let change = ControllerCall::Unregister(NodeId(self.controller_id));
        call::<()>(member, change, REQUEST_PATIENCE).await?;
        Ok(UnregisterControllerResponse::default().with_error_message(None))
    }

    refused_as!(UnregisterControllerResponse);
}

impl Administration for DescribeQuorumRequest {
    const OPERATION: Operation = Operation::Describe;

    async fn answer(self, member: &Member, version: i16) -> Result<Self::Response, Refusal> {
        let names_the_log = matches!(&self.topics[..], [topic]
            if topic.topic_name.as_str() == METADATA_TOPIC
                && matches!(&topic.partitions[..], [it] if it.partition_index == 0));
        if !names_the_log {
            return Ok(unknown_partitions(self));
        }
        let report: Report = call(member, ControllerCall::Describe, REQUEST_PATIENCE).await?;
        let states = |votes| {
            let copies = report.copies.iter().filter(|copy| copy.votes == votes);
            Vec::from_iter(copies.map(|copy| replica_state(copy, report.end, version)))
        };
        let partition = PartitionData::default()
            .with_leader_id(BrokerId(report.reign.node_id.node.0))
            .with_leader_epoch(report.reign.term as i32)
            .with_high_watermark(report.end as i64)
            .with_current_voters(states(true))
            .with_observers(states(false));
        let topic = TopicData::default()
            .with_topic_name(TopicName(StrBytes::from_static_str(METADATA_TOPIC)))
            .with_partitions(vec![partition]);
        let voters = report.copies.iter().filter(|copy| copy.votes);
        let nodes = voters.filter(|_| version >= FIRST_VERSION_WITH_NODES);
        Ok(DescribeQuorumResponse::default()
            .with_topics(vec![topic])
            .with_nodes(nodes.map(|copy| node(member, copy)).collect()))
    }

    refused_as!(DescribeQuorumResponse);
}

pub async fn call<T: DeserializeOwned>(
    member: &Member,
    call: ControllerCall,
    patience: Duration,
) -> Result<T, Refusal> {
    by_deadline(patience, member.call_controller("quorum", call)).await
}

fn check_cluster(member: &Member, named: Option<StrBytes>) -> Result<(), Refusal> {
    match (named, member.myself.cluster.get()) {
        (Some(named), Some(own)) if named.as_str() != own.id => Err(Refusal::new(
            ErrorCode::InconsistentClusterId,
            format!("This is cluster {:?}, not {:?}.", own.id, named.as_str()),
        )),
        _ => Ok(()),
    }
}

fn unknown_partitions(request: DescribeQuorumRequest) -> DescribeQuorumResponse {
    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().map(|partition| {
            PartitionData::default()
                .with_partition_index(partition.partition_index)
                .with_error_code(ErrorCode::UnknownTopicOrPartition.code())
                .with_error_message(Some("Only the metadata log has a quorum.".into()))
        });
        TopicData::default()
            .with_partitions(partitions.collect())
            .with_topic_name(topic.topic_name)
    });
    DescribeQuorumResponse::default().with_topics(topics.collect())
}

fn replica_state(copy: &Progress, committed_end: u64, version: i16) -> ReplicaState {
    let mut state = ReplicaState::default()
        .with_replica_id(BrokerId(copy.voter.node.0))
        .with_log_end_offset(copy.end.map_or(-1, |end| end as i64));
    let now = SystemTime::now().duration_since(UNIX_EPOCH);
    if let (Some(silence), Ok(now), FIRST_VERSION_WITH_TIMES..) = (copy.silence, now, version) {
        state.last_fetch_timestamp = now.saturating_sub(silence).as_millis() as i64;
        if copy.end >= Some(committed_end) {
            state.last_caught_up_timestamp = state.last_fetch_timestamp;
        }
    }
    if version >= FIRST_VERSION_WITH_NODES {
        state.replica_directory_id = copy.voter.folder;
    }
    state
}

fn node(member: &Member, copy: &Progress) -> Node {
    let listeners = copy.address.iter().map(|address| {
        Listener::default()
            .with_name(member.myself.config.topology.listener_name.clone().into())
            .with_host(address.host.clone().into())
            .with_port(address.port)
    });
    Node::default()
        .with_node_id(BrokerId(copy.voter.node.0))
        .with_listeners(listeners.collect())
}
