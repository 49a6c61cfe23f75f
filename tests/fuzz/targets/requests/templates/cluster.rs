//! The requests about the cluster and who may do what in it.

use bytes::Bytes;
use corelog::model::METADATA_TOPIC;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::{Actor, Cue, Template, message, template, text};

const ANYONE: &str = "User:*";
const LITERAL: i8 = 3;
const ALL: i8 = 2;
const ALLOW: i8 = 3;
const SHA_256: i8 = 1;
const QUOTAS: [&str; 4] = [
    "producer_byte_rate",
    "consumer_byte_rate",
    "request_percentage",
    "controller_mutation_rate",
];

pub const TEMPLATES: &[Template] = &[
    template!(ApiVersionsRequest, api_versions),
    template!(SaslHandshakeRequest, sasl_handshake),
    template!(SaslAuthenticateRequest, sasl_authenticate),
    template!(DescribeClusterRequest, describe_cluster),
    template!(DescribeQuorumRequest, describe_quorum),
    template!(AddRaftVoterRequest, add_raft_voter),
    template!(RemoveRaftVoterRequest, remove_raft_voter),
    template!(UnregisterBrokerRequest, unregister_broker),
    template!(UnregisterControllerRequest, unregister_controller),
    template!(
        DescribeUserScramCredentialsRequest,
        describe_user_scram_credentials
    ),
    template!(
        AlterUserScramCredentialsRequest,
        alter_user_scram_credentials
    ),
    template!(CreateAclsRequest, create_acls),
    template!(DescribeAclsRequest, describe_acls),
    template!(DeleteAclsRequest, delete_acls),
    template!(AlterClientQuotasRequest, alter_client_quotas),
    template!(DescribeClientQuotasRequest, describe_client_quotas),
];

fn api_versions(_: &Actor, _: Cue) -> ApiVersionsRequest {
    message!(ApiVersionsRequest {
        client_software_name: text("fuzz"),
        client_software_version: text("1.0")
    })
}

fn sasl_handshake(_: &Actor, _: Cue) -> SaslHandshakeRequest {
    message!(SaslHandshakeRequest {
        mechanism: text("PLAIN")
    })
}

fn sasl_authenticate(_: &Actor, _: Cue) -> SaslAuthenticateRequest {
    message!(SaslAuthenticateRequest {
        auth_bytes: Bytes::from("\0name\0password")
    })
}

fn describe_cluster(_: &Actor, _: Cue) -> DescribeClusterRequest {
    message!(DescribeClusterRequest {
        include_cluster_authorized_operations: true
    })
}

fn describe_quorum(_: &Actor, cue: Cue) -> DescribeQuorumRequest {
    use describe_quorum_request::*;
    message!(DescribeQuorumRequest {
        topics: cue.list(message!(TopicData {
            topic_name: text(METADATA_TOPIC),
            partitions: cue.each(|index| message!(PartitionData {
                partition_index: index
            }))
        }))
    })
}

fn add_raft_voter(_: &Actor, cue: Cue) -> AddRaftVoterRequest {
    message!(AddRaftVoterRequest {
        cluster_id: None,
        voter_id: 2,
        listeners: cue.list(add_raft_voter_request::Listener::default())
    })
}

fn remove_raft_voter(_: &Actor, _: Cue) -> RemoveRaftVoterRequest {
    message!(RemoveRaftVoterRequest {
        cluster_id: None,
        voter_id: 2
    })
}

fn unregister_broker(_: &Actor, _: Cue) -> UnregisterBrokerRequest {
    message!(UnregisterBrokerRequest {
        broker_id: BrokerId(2)
    })
}

fn unregister_controller(_: &Actor, _: Cue) -> UnregisterControllerRequest {
    message!(UnregisterControllerRequest { controller_id: 2 })
}

fn describe_user_scram_credentials(actor: &Actor, cue: Cue) -> DescribeUserScramCredentialsRequest {
    message!(DescribeUserScramCredentialsRequest {
        users: cue.list_or_all(message!(
            describe_user_scram_credentials_request::UserName {
                name: actor.name.clone()
            }
        ))
    })
}

fn alter_user_scram_credentials(actor: &Actor, cue: Cue) -> AlterUserScramCredentialsRequest {
    use alter_user_scram_credentials_request::*;
    let deletion = message!(ScramCredentialDeletion {
        name: actor.name.clone(),
        mechanism: SHA_256
    });
    let upsertion = message!(ScramCredentialUpsertion {
        name: actor.name.clone(),
        mechanism: SHA_256,
        iterations: 4096,
        salt: Bytes::from("salt"),
        salted_password: vec![7; 32].into()
    });
    message!(AlterUserScramCredentialsRequest {
        deletions: Vec::from_iter(cue.option(0).then_some(deletion)),
        upsertions: cue.each(|_| upsertion.clone())
    })
}

fn create_acls(actor: &Actor, cue: Cue) -> CreateAclsRequest {
    let (kind, name) = resource(actor, cue);
    message!(CreateAclsRequest {
        creations: cue.list(message!(create_acls_request::AclCreation {
            resource_type: kind,
            resource_name: name,
            resource_pattern_type: LITERAL,
            principal: text(ANYONE),
            host: text("*"),
            operation: ALL,
            permission_type: ALLOW
        }))
    })
}

fn describe_acls(actor: &Actor, cue: Cue) -> DescribeAclsRequest {
    let (kind, name) = resource(actor, cue);
    message!(DescribeAclsRequest {
        resource_type_filter: kind,
        resource_name_filter: Some(name),
        pattern_type_filter: LITERAL,
        principal_filter: Some(text(ANYONE)),
        host_filter: Some(text("*")),
        operation: ALL,
        permission_type: ALLOW
    })
}

fn delete_acls(actor: &Actor, cue: Cue) -> DeleteAclsRequest {
    let (kind, name) = resource(actor, cue);
    message!(DeleteAclsRequest {
        filters: cue.list(message!(delete_acls_request::DeleteAclsFilter {
            resource_type_filter: kind,
            resource_name_filter: Some(name),
            pattern_type_filter: LITERAL,
            principal_filter: Some(text(ANYONE)),
            host_filter: Some(text("*")),
            operation: ALL,
            permission_type: ALLOW
        }))
    })
}

fn alter_client_quotas(_: &Actor, cue: Cue) -> AlterClientQuotasRequest {
    use alter_client_quotas_request::*;
    let part = |index| {
        message!(EntityData {
            entity_type: entity_type(index),
            entity_name: cue.option(0).then(|| text("fuzz"))
        })
    };
    let change = message!(OpData {
        key: text(QUOTAS[usize::from(cue.choices[0] >> 6)]),
        value: cue.pick(&[1e9, 1.0, 1e-300, 9.3e18, f64::MAX, f64::NAN])
    });
    message!(AlterClientQuotasRequest {
        entries: cue.list(message!(EntryData {
            entity: cue.each(part),
            ops: vec![change]
        }))
    })
}

fn describe_client_quotas(_: &Actor, cue: Cue) -> DescribeClientQuotasRequest {
    let part = |index| {
        message!(describe_client_quotas_request::ComponentData {
            entity_type: entity_type(index),
            _match: Some(text("fuzz"))
        })
    };
    message!(DescribeClientQuotasRequest {
        components: cue.each(part)
    })
}

/// What an ACL is about: a topic, a group, the cluster or a transactional id.
fn resource(actor: &Actor, cue: Cue) -> (i8, StrBytes) {
    cue.pick(&[
        (2, cue.topic_name().0),
        (3, actor.id.clone()),
        (4, text("kafka-cluster")),
        (5, actor.id.clone()),
    ])
}

fn entity_type(index: i32) -> StrBytes {
    text(["client-id", "user", "ip"][index as usize % 3])
}
