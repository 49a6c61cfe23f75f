//! Kafka's requests: a file for each, and one table from which ApiVersions is derived.

// A handler that takes the client's rights and then ignores them must not compile.
#![deny(unused_variables)]

mod acls;
mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod admission;
mod alter_client_quotas;
mod alter_configs;
mod alter_partition_reassignments;
mod alter_user_scram_credentials;
mod api_versions;
mod auto_creation;
mod connection;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod context;
mod create_acls;
mod create_partitions;
mod create_topics;
mod delete_acls;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_acls;
mod describe_client_quotas;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_topic_partitions;
mod describe_transactions;
mod describe_user_scram_credentials;
mod dispatch;
mod elect_leaders;
mod end_txn;
mod fetch;
mod find_coordinator;
mod gate;
mod groups;
mod heartbeat;
mod incremental_alter_configs;
mod init_producer_id;
mod join_group;
mod leader_hints;
mod leave_group;
mod list_config_resources;
mod list_groups;
mod list_offsets;
mod list_partition_reassignments;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod outcomes;
mod produce;
mod quorum;
mod reachable;
mod reload;
mod rights;
mod sasl;
mod sync_group;
mod throttle;
mod topic_lists;
mod transactions;
mod txn_offset_commit;
mod write_txn_markers;

use kafka_protocol::messages::*;

pub use connection::serve;
pub use context::{Client, Context};
pub use dispatch::Handler;
use dispatch::{Api, handled};
pub use gate::Gate;
pub use rights::Rights;

/// Every request that is served.
static APIS: &[Api] = &[
    produce::API,
    fetch::API,
    api_versions::API,
    handled::<SaslHandshakeRequest>(),
    handled::<SaslAuthenticateRequest>(),
    handled::<DescribeUserScramCredentialsRequest>(),
    handled::<AlterUserScramCredentialsRequest>(),
    handled::<MetadataRequest>(),
    handled::<DescribeClusterRequest>(),
    handled::<DescribeQuorumRequest>(),
    handled::<AddRaftVoterRequest>(),
    handled::<RemoveRaftVoterRequest>(),
    handled::<UnregisterBrokerRequest>(),
    handled::<UnregisterControllerRequest>(),
    handled::<CreateTopicsRequest>(),
    handled::<CreatePartitionsRequest>(),
    handled::<DeleteTopicsRequest>(),
    handled::<DescribeTopicPartitionsRequest>(),
    handled::<DescribeLogDirsRequest>(),
    handled::<AlterPartitionReassignmentsRequest>(),
    handled::<ListPartitionReassignmentsRequest>(),
    handled::<ElectLeadersRequest>(),
    handled::<InitProducerIdRequest>(),
    handled::<AddPartitionsToTxnRequest>(),
    handled::<AddOffsetsToTxnRequest>(),
    handled::<TxnOffsetCommitRequest>(),
    handled::<EndTxnRequest>(),
    handled::<WriteTxnMarkersRequest>(),
    handled::<DescribeProducersRequest>(),
    handled::<DescribeTransactionsRequest>(),
    handled::<ListTransactionsRequest>(),
    handled::<DescribeConfigsRequest>(),
    handled::<AlterConfigsRequest>(),
    handled::<IncrementalAlterConfigsRequest>(),
    handled::<ListConfigResourcesRequest>(),
    handled::<CreateAclsRequest>(),
    handled::<DescribeAclsRequest>(),
    handled::<DeleteAclsRequest>(),
    handled::<AlterClientQuotasRequest>(),
    handled::<DescribeClientQuotasRequest>(),
    handled::<FindCoordinatorRequest>(),
    handled::<JoinGroupRequest>(),
    handled::<SyncGroupRequest>(),
    handled::<HeartbeatRequest>(),
    handled::<LeaveGroupRequest>(),
    handled::<ConsumerGroupHeartbeatRequest>(),
    handled::<OffsetCommitRequest>(),
    handled::<OffsetFetchRequest>(),
    handled::<OffsetDeleteRequest>(),
    handled::<ListGroupsRequest>(),
    handled::<DescribeGroupsRequest>(),
    handled::<ConsumerGroupDescribeRequest>(),
    handled::<DeleteGroupsRequest>(),
    handled::<ListOffsetsRequest>(),
    handled::<DeleteRecordsRequest>(),
    handled::<OffsetForLeaderEpochRequest>(),
];
