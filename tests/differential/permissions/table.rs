//! The permissions that each request needs. Every advertised version must have a row.

use kafka_protocol::messages::describe_topic_partitions_request::TopicRequest;
use kafka_protocol::messages::fetch_request::ReplicaState;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::{Row, Scene, Sender};
use crate::fixture::acls::{self, Kind, Operation, create_acls, delete_acls, describe_acls};
use crate::fixture::client::api_versions;
use crate::fixture::configs::{self, Resource};
use crate::fixture::leadership::PREFERRED;
use crate::fixture::quorum::{quorum_description, voter_addition, voter_removal};
use crate::fixture::quotas::{PRODUCE_RATE, alter_quotas, describe_quotas};
use crate::fixture::requests::LATEST;
use crate::fixture::topics::{creatable, creation, deletion, grown, growth, metadata_of};
use crate::fixture::transactions::{Flow, Transactor, marking};
use crate::fixture::{Batch, Topic, sasl, text};

/// A row is `Api versions [Operation Kind, ..] => request`, and makes its request from the scene.
macro_rules! rows {
    ($($api:ident ($versions:expr) [$($operation:ident $kind:ident),*] => $request:expr;)*) => {
        pub(super) const ROWS: &[Row] = &[$(Row {
            api: ApiKey::$api,
            applies_to: |version| std::ops::RangeBounds::contains(&($versions), &version),
            needs: &[$((Operation::$operation, Kind::$kind)),*],
            prepare: |scene| sender(scene, $request),
        }),*];
    };
}

fn sender<R: Request<Response: std::fmt::Debug> + 'static>(
    scene: &mut Scene,
    build: fn(&mut Scene) -> R,
) -> Sender {
    let request = build(scene);
    Box::new(move |client| Box::new(client.call(&request)))
}

rows! {
    ApiVersions (..) [] => |_| api_versions();
    SaslHandshake (..) [] => |_| sasl::handshake("PLAIN");
    SaslAuthenticate (..) [] => |_| sasl::authenticate("");
    DescribeCluster (..) [] => |_| {
        DescribeClusterRequest::default().with_include_cluster_authorized_operations(true)
    };
    DescribeLogDirs (3..) [Describe Cluster] => |_| DescribeLogDirsRequest::default();
    DescribeLogDirs (..3) [Describe Cluster] => |_| {
        DescribeLogDirsRequest::default().with_topics(None)
    };

    Metadata (..) [Describe Topic] => |it| with_operations(it, it.topic.metadata());
    Metadata (..) [Describe Topic] => |it| all_topics(it);
    Metadata (..) [Describe Topic, Create Topic] => |it| metadata_of(&[&illegal(it)]);
    Metadata (12..) [Describe Topic, Create Cluster] => |it| metadata_of(&[&illegal(it)]);
    Metadata (12..) [Describe Topic] => |it| {
        metadata_of(&[&it.missing]).with_allow_auto_topic_creation(false)
    };
    Metadata (12..) [Describe Topic] => |it| by_id(it);
    DescribeTopicPartitions (..) [Describe Topic] => |_| DescribeTopicPartitionsRequest::default();
    DescribeTopicPartitions (..) [Describe Topic] => |it| {
        let named = |name: &str| TopicRequest::default().with_name(text(name));
        let topics = vec![named(&it.missing), named(&it.topic.name)];
        DescribeTopicPartitionsRequest::default().with_topics(topics)
    };

    Produce (3..) [Write Topic] => |it| it.topic.produce([(0, Batch::of(["a"]))]);
    Produce (3..13) [Write Topic] => |it| missing(it).produce([(0, Batch::of(["a"]))]);
    Fetch (..) [Read Topic] => |it| it.topic.fetch([(0, 0)]);
    Fetch (..13) [Read Topic] => |it| missing(it).fetch([(0, 0)]);
    Fetch (..) [ClusterAction Cluster] => |it| as_follower(it);
    ListOffsets (..) [Describe Topic] => |it| it.topic.list_offsets([(0, LATEST), (9, LATEST)]);
    OffsetForLeaderEpoch (..) [Describe Topic] => |it| it.topic.epoch_end(0, 0, 0);
    OffsetForLeaderEpoch (..) [ClusterAction Cluster] => |it| it.topic.epoch_end(0, 0, 0);
    DeleteRecords (..) [Delete Topic] => |it| it.topic.delete_records([(0, 1)]);
    InitProducerId (..) [Write Topic] => |_| idempotent();
    InitProducerId (..) [IdempotentWrite Cluster] => |_| idempotent();

    CreateTopics (..5) [Create Topic] => |it| rehearsal(&it.missing);
    CreateTopics (5..) [Create Topic, DescribeConfigs Topic] => |it| rehearsal(&it.missing);
    CreateTopics (..) [Create Cluster] => |it| rehearsal(&it.topic.name);
    CreatePartitions (..) [Alter Topic] => |it| growth([grown(&it.topic.name, 2)]);
    DeleteTopics (..) [Delete Topic] => |it| it.pinned.deletion_of(&[&it.topic.name]);
    DeleteTopics (6..) [Delete Topic] => |it| it.pinned.deletion_of(&[&it.missing]);
    DeleteTopics (6..) [Delete Topic] => |it| deletion([(None, it.topic.id)]);
    DeleteTopics (6..) [Delete Cluster] => |it| deletion([(None, it.topic.id)]);
    ElectLeaders (..) [Alter Cluster] => |it| it.topic.election(PREFERRED, &[0]);
    AlterPartitionReassignments (..) [Alter Cluster] => |it| it.topic.reassignment(&[(0, None)]);
    UnregisterBroker (..) [Alter Cluster] => |_| {
        UnregisterBrokerRequest::default().with_broker_id(BrokerId(7))
    };
    DescribeQuorum (..) [Describe Cluster] => |_| quorum_description(&["__cluster_metadata"]);
    AddRaftVoter (..) [Alter Cluster] => |_| {
        voter_addition(&Default::default()).with_cluster_id(Some(text("another")))
    };
    RemoveRaftVoter (..) [Alter Cluster] => |_| {
        voter_removal(&Default::default()).with_cluster_id(Some(text("another")))
    };
    UnregisterController (..) [Alter Cluster] => |_| {
        UnregisterControllerRequest::default().with_controller_id(7)
    };
    ListPartitionReassignments (..) [Describe Cluster] => |_| {
        ListPartitionReassignmentsRequest::default()
    };

    DescribeConfigs (..) [DescribeConfigs Topic] => |it| topic(it).describe(&["retention.ms"]);
    DescribeConfigs (..) [DescribeConfigs Group] => |it| group(it).describe(&["none"]);
    DescribeConfigs (..) [DescribeConfigs Cluster] => |_| brokers().describe(&["none"]);
    AlterConfigs (..) [AlterConfigs Topic] => |it| topic(it).replace(&[]);
    AlterConfigs (..) [AlterConfigs Group] => |it| group(it).replace(&[]);
    AlterConfigs (..) [AlterConfigs Cluster] => |_| {
        brokers().replace(&["min.insync.replicas=1"]).with_validate_only(true)
    };
    IncrementalAlterConfigs (..) [AlterConfigs Topic] => |it| topic(it).edit(configs::SET, &[]);
    IncrementalAlterConfigs (..) [AlterConfigs Group] => |it| group(it).edit(configs::SET, &[]);
    IncrementalAlterConfigs (..) [AlterConfigs Cluster] => |_| brokers().edit(configs::SET, &[]);
    ListConfigResources (..) [DescribeConfigs Cluster] => |_| ListConfigResourcesRequest::default();

    FindCoordinator (..) [Describe Group] => |it| find(it, 0, &it.group.id);
    JoinGroup (..) [Read Group] => |it| it.group.join(&[&it.topic]);
    SyncGroup (..) [Read Group] => |it| it.group.sync(&stranger());
    Heartbeat (..) [Read Group] => |it| it.group.heartbeat(&stranger());
    LeaveGroup (..) [Read Group] => |it| it.group.leave(&it.pinned, "stranger");
    ConsumerGroupHeartbeat (..) [Read Group, Describe Topic] => |it| it.group.enter("a", &it.topic);
    ListGroups (..) [Describe Group] => |_| ListGroupsRequest::default();
    ListGroups (..) [Describe Cluster] => |_| ListGroupsRequest::default();
    DescribeGroups (..) [Describe Group] => |it| {
        it.group.describe().with_include_authorized_operations(it.version >= 3)
    };
    ConsumerGroupDescribe (..) [Describe Group, Describe Topic] => |it| {
        it.admin.call(&it.group.enter("a", &it.topic));
        it.group.describe_consumers().with_include_authorized_operations(true)
    };
    DeleteGroups (..) [Delete Group] => |it| it.group.delete();
    OffsetCommit (..) [Read Group, Read Topic] => |it| {
        it.group.commit(&it.topic, &[(0, 1), (9, 1)])
    };
    OffsetCommit (..10) [Read Group, Read Topic] => |it| it.group.commit(&missing(it), &[(0, 1)]);
    OffsetFetch (..) [Describe Group, Describe Topic] => |it| {
        it.group.fetch(&it.pinned, Some((&it.topic, &[0])))
    };
    OffsetFetch (2..10) [Describe Group, Describe Topic] => |it| it.group.fetch(&it.pinned, None);
    OffsetDelete (..) [Delete Group, Read Topic] => |it| it.group.delete_offsets(&it.topic, &[0]);

    FindCoordinator (1..) [Describe TransactionalId] => |it| {
        find(it, 1, &producer(it, Flow::V2).id)
    };
    InitProducerId (..) [Write TransactionalId] => |it| producer(it, Flow::V2).init();
    AddPartitionsToTxn (..4) [Write TransactionalId, Write Topic] => |it| {
        producer(it, Flow::Classic).add(&it.topic, &[0])
    };
    AddPartitionsToTxn (4..) [ClusterAction Cluster] => |it| verification(it);
    Produce (12..) [Write TransactionalId, Write Topic] => |it| {
        writer(it).produce(&it.topic, 0, "b")
    };
    AddOffsetsToTxn (..) [Write TransactionalId, Read Group] => |it| {
        producer(it, Flow::Classic).add_offsets(&it.group)
    };
    TxnOffsetCommit (..) [Write TransactionalId, Read Group, Read Topic] => |it| {
        producer(it, Flow::V2).offsets(&it.group, &it.topic, &[(0, 1)])
    };
    EndTxn (..) [Write TransactionalId] => |it| producer(it, Flow::V2).ending(true);
    WriteTxnMarkers (..) [ClusterAction Cluster] => |it| marker(it);
    WriteTxnMarkers (..) [Alter Cluster] => |it| marker(it);
    DescribeProducers (..) [Read Topic] => |it| it.topic.describe_producers(&[0]);
    DescribeTransactions (..) [Describe TransactionalId, Describe Topic] => |it| {
        writer(it).describe()
    };
    ListTransactions (..) [Describe TransactionalId] => |it| {
        writer(it);
        ListTransactionsRequest::default()
    };

    AlterUserScramCredentials (..) [Alter Cluster] => |it| {
        sasl::alter_users(vec![sasl::deletion("SCRAM-SHA-256", &it.missing)], vec![])
    };
    DescribeUserScramCredentials (..) [Describe Cluster] => |it| {
        sasl::describe_users(&[&it.missing])
    };
    CreateAcls (..) [Alter Cluster] => |it| create_acls([unused_acl(it)]);
    DeleteAcls (..) [Alter Cluster] => |it| delete_acls([acls::exactly(&unused_acl(it))]);
    DescribeAcls (..) [Describe Cluster] => |it| describe_acls(acls::exactly(&unused_acl(it)));
    AlterClientQuotas (..) [AlterConfigs Cluster] => |it| {
        alter_quotas(&[("user", Some(&it.missing))], &[(PRODUCE_RATE, None)])
    };
    DescribeClientQuotas (..) [DescribeConfigs Cluster] => |it| {
        describe_quotas(&[("user", Some(&it.missing))])
    };
}

fn missing(scene: &Scene) -> Topic {
    Topic {
        name: text(&scene.missing),
        id: Uuid::nil(),
    }
}

/// A name that passes for creation and then fails. Kafka would create a legal one in its own time.
fn illegal(scene: &Scene) -> String {
    format!("{}!", scene.missing)
}

fn with_operations(scene: &Scene, request: MetadataRequest) -> MetadataRequest {
    request
        .with_include_topic_authorized_operations(scene.version >= 8)
        .with_include_cluster_authorized_operations((8..=10).contains(&scene.version))
}

fn all_topics(scene: &Scene) -> MetadataRequest {
    MetadataRequest::default().with_topics((scene.version == 0).then(Vec::new))
}

fn by_id(scene: &Scene) -> MetadataRequest {
    let topic = metadata_request::MetadataRequestTopic::default().with_name(None);
    MetadataRequest::default().with_topics(Some(vec![topic.with_topic_id(scene.topic.id)]))
}

fn as_follower(scene: &Scene) -> FetchRequest {
    let (request, replica) = (scene.topic.fetch([(0, 0)]), BrokerId(7));
    match scene.version {
        ..15 => request.with_replica_id(replica),
        _ => request.with_replica_state(ReplicaState::default().with_replica_id(replica)),
    }
}

fn idempotent() -> InitProducerIdRequest {
    InitProducerIdRequest::default().with_transactional_id(None)
}

fn rehearsal(name: &str) -> CreateTopicsRequest {
    creation([creatable(name, 1)]).with_validate_only(true)
}

fn topic(scene: &Scene) -> Resource {
    Resource::new(configs::TOPIC, &scene.topic.name)
}

fn group(scene: &Scene) -> Resource {
    Resource::new(configs::GROUP, &scene.group.id)
}

fn brokers() -> Resource {
    Resource::new(configs::BROKER, "")
}

fn find(scene: &Scene, key_type: i8, key: &str) -> FindCoordinatorRequest {
    let request = FindCoordinatorRequest::default().with_key_type(key_type);
    match scene.version {
        ..4 => request.with_key(text(key)),
        _ => request.with_coordinator_keys(vec![text(key)]),
    }
}

/// What a member that never joined claims to have been told.
fn stranger() -> JoinGroupResponse {
    JoinGroupResponse::default()
        .with_member_id(text("stranger"))
        .with_protocol_name(Some(text("range")))
}

fn producer(scene: &Scene, flow: Flow) -> Transactor {
    Transactor::start(&scene.admin.address(), &scene.transactional_id, flow)
}

/// A producer whose transaction has written to the topic.
fn writer(scene: &Scene) -> Transactor {
    let mut producer = producer(scene, Flow::V2);
    producer.write(&scene.admin.address(), &scene.topic, 0, "a");
    producer
}

fn verification(scene: &Scene) -> AddPartitionsToTxnRequest {
    let producer = writer(scene);
    let transaction = add_partitions_to_txn_request::AddPartitionsToTxnTransaction::default()
        .with_topics(producer.add(&scene.topic, &[0]).v3_and_below_topics)
        .with_transactional_id(producer.id)
        .with_producer_id(producer.producer_id.into())
        .with_producer_epoch(producer.epoch)
        .with_verify_only(true);
    AddPartitionsToTxnRequest::default().with_transactions(vec![transaction])
}

fn marker(scene: &Scene) -> WriteTxnMarkersRequest {
    marking([producer(scene, Flow::Classic).marker(&scene.topic, &[0])])
}

fn unused_acl(scene: &Scene) -> create_acls_request::AclCreation {
    acls::allow(Operation::Read, Kind::Topic, &scene.missing)
}
