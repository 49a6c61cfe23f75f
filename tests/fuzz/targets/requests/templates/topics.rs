//! The requests about topics, their replicas, and settings.

use std::sync::LazyLock;

use corelog::config::{BrokerConfig, Description, GroupConfig, Overrides, TopicConfig};
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use uuid::Uuid;

use super::{Actor, BROKER, Cue, TIMEOUT_MS, Template, message, template, text};
use crate::targets::requests::broker::NODE_ID;
use crate::targets::requests::fields::WORDS;

const TOPIC: i8 = 2;
const GROUP: i8 = 32;

/// Each setting that can be changed, with the type of resource that has it. Topics' come first.
static SETTINGS: LazyLock<Vec<(i8, StrBytes)>> = LazyLock::new(|| {
    let (broker, none) = (BrokerConfig::default(), Overrides::new());
    let changeable = |(kind, table): (i8, Vec<Description>)| {
        let settings = table.into_iter().filter(|setting| !setting.read_only);
        settings.map(move |setting| (kind, text(&setting.name)))
    };
    let tables = [
        (TOPIC, TopicConfig::describe(&broker, &none)),
        (GROUP, GroupConfig::describe(&broker, &none)),
        (BROKER, broker.describe()),
    ];
    let plainest = (TOPIC, text("retention.bytes"));
    [plainest]
        .into_iter()
        .chain(tables.into_iter().flat_map(changeable))
        .collect()
});

pub const TEMPLATES: &[Template] = &[
    template!(MetadataRequest, metadata),
    template!(DescribeTopicPartitionsRequest, describe_topic_partitions),
    template!(CreateTopicsRequest, create_topics),
    template!(CreatePartitionsRequest, create_partitions),
    template!(DeleteTopicsRequest, delete_topics),
    template!(DescribeLogDirsRequest, describe_log_dirs),
    template!(
        AlterPartitionReassignmentsRequest,
        alter_partition_reassignments
    ),
    template!(
        ListPartitionReassignmentsRequest,
        list_partition_reassignments
    ),
    template!(ElectLeadersRequest, elect_leaders),
    template!(DescribeConfigsRequest, describe_configs),
    template!(AlterConfigsRequest, alter_configs),
    template!(IncrementalAlterConfigsRequest, incremental_alter_configs),
    template!(ListConfigResourcesRequest, list_config_resources),
];

fn metadata(actor: &Actor, cue: Cue) -> MetadataRequest {
    let topic = message!(metadata_request::MetadataRequestTopic {
        name: (!cue.option(0)).then(|| cue.topic_name()),
        topic_id: id_if_chosen(actor, cue)
    });
    message!(MetadataRequest {
        topics: cue.list_or_all(topic)
    })
}

fn describe_topic_partitions(_: &Actor, cue: Cue) -> DescribeTopicPartitionsRequest {
    use describe_topic_partitions_request::*;
    message!(DescribeTopicPartitionsRequest {
        topics: cue.each(|_| message!(TopicRequest {
            name: cue.topic_name()
        })),
        cursor: cue.option(0).then(|| message!(Cursor {
            topic_name: cue.topic_name()
        }))
    })
}

fn create_topics(_: &Actor, cue: Cue) -> CreateTopicsRequest {
    use create_topics_request::*;
    let (_, name, value) = setting(cue);
    let mut topic = message!(CreatableTopic {
        name: text("fresh"),
        num_partitions: 1,
        replication_factor: 1,
        configs: cue.list(message!(CreatableTopicConfig {
            name: name,
            value: value
        }))
    });
    if cue.repeats {
        (topic.num_partitions, topic.replication_factor) = (-1, -1);
        topic.assignments = cue.each(|index| {
            message!(CreatableReplicaAssignment {
                partition_index: index,
                broker_ids: vec![BrokerId(NODE_ID)]
            })
        });
        topic.configs.pop();
    }
    message!(CreateTopicsRequest {
        topics: vec![topic; 1 + cue.topic],
        timeout_ms: TIMEOUT_MS
    })
}

fn create_partitions(_: &Actor, cue: Cue) -> CreatePartitionsRequest {
    use create_partitions_request::*;
    let assignment = |_| {
        message!(CreatePartitionsAssignment {
            broker_ids: vec![BrokerId(NODE_ID)]
        })
    };
    message!(CreatePartitionsRequest {
        timeout_ms: TIMEOUT_MS,
        topics: cue.list(message!(CreatePartitionsTopic {
            name: cue.topic_name(),
            count: 2 + cue.width,
            assignments: cue.option(0).then(|| cue.each(assignment))
        }))
    })
}

fn delete_topics(actor: &Actor, cue: Cue) -> DeleteTopicsRequest {
    let topic = message!(delete_topics_request::DeleteTopicState {
        name: (!cue.option(0)).then(|| cue.topic_name()),
        topic_id: id_if_chosen(actor, cue)
    });
    message!(DeleteTopicsRequest {
        topics: cue.since(6, cue.list(topic)),
        topic_names: cue.before(6, cue.list(cue.topic_name())),
        timeout_ms: TIMEOUT_MS
    })
}

fn describe_log_dirs(_: &Actor, cue: Cue) -> DescribeLogDirsRequest {
    message!(DescribeLogDirsRequest {
        topics: cue.list_or_all(message!(
            describe_log_dirs_request::DescribableLogDirTopic {
                topic: cue.topic_name(),
                partitions: cue.indexes()
            }
        ))
    })
}

fn alter_partition_reassignments(_: &Actor, cue: Cue) -> AlterPartitionReassignmentsRequest {
    use alter_partition_reassignments_request::*;
    let partition = |index| {
        message!(ReassignablePartition {
            partition_index: index,
            replicas: cue.list_or_all(BrokerId(NODE_ID))
        })
    };
    message!(AlterPartitionReassignmentsRequest {
        topics: cue.list(message!(ReassignableTopic {
            name: cue.topic_name(),
            partitions: cue.each(partition)
        }))
    })
}

fn list_partition_reassignments(_: &Actor, cue: Cue) -> ListPartitionReassignmentsRequest {
    use list_partition_reassignments_request::*;
    message!(ListPartitionReassignmentsRequest {
        topics: cue.list_or_all(message!(ListPartitionReassignmentsTopics {
            name: cue.topic_name(),
            partition_indexes: cue.indexes()
        }))
    })
}

fn elect_leaders(_: &Actor, cue: Cue) -> ElectLeadersRequest {
    message!(ElectLeadersRequest {
        topic_partitions: cue.list_or_all(message!(elect_leaders_request::TopicPartitions {
            topic: cue.topic_name(),
            partitions: cue.indexes()
        }))
    })
}

fn describe_configs(actor: &Actor, cue: Cue) -> DescribeConfigsRequest {
    let (kind, name, _) = setting(cue);
    message!(DescribeConfigsRequest {
        include_synonyms: true,
        resources: cue.list(message!(
            describe_configs_request::DescribeConfigsResource {
                resource_type: kind,
                resource_name: resource(kind, actor, cue),
                configuration_keys: (cue.width > 1).then(|| cue.list(name))
            }
        ))
    })
}

fn alter_configs(actor: &Actor, cue: Cue) -> AlterConfigsRequest {
    use alter_configs_request::*;
    let (kind, name, value) = setting(cue);
    message!(AlterConfigsRequest {
        resources: cue.list(message!(AlterConfigsResource {
            resource_type: kind,
            resource_name: resource(kind, actor, cue),
            configs: vec![message!(AlterableConfig {
                name: name,
                value: value
            })]
        }))
    })
}

fn incremental_alter_configs(actor: &Actor, cue: Cue) -> IncrementalAlterConfigsRequest {
    use incremental_alter_configs_request::*;
    let (kind, name, value) = setting(cue);
    message!(IncrementalAlterConfigsRequest {
        resources: cue.list(message!(AlterConfigsResource {
            resource_type: kind,
            resource_name: resource(kind, actor, cue),
            configs: vec![message!(AlterableConfig {
                name: name,
                value: value
            })]
        }))
    })
}

fn list_config_resources(_: &Actor, cue: Cue) -> ListConfigResourcesRequest {
    message!(ListConfigResourcesRequest {
        resource_types: cue.since(1, cue.each(|_| cue.pick(&[TOPIC, BROKER, GROUP])))
    })
}

/// The first option names a topic by its id, in place of its name.
fn id_if_chosen(actor: &Actor, cue: Cue) -> Uuid {
    match cue.option(0) {
        true => actor.topic_ids[cue.topic],
        false => Uuid::nil(),
    }
}

/// A type of resource, one of its settings, and a value.
fn setting(cue: Cue) -> (i8, StrBytes, Option<StrBytes>) {
    let (kind, name) = SETTINGS[usize::from(cue.choices[0]) % SETTINGS.len()].clone();
    (kind, name, Some(text(cue.pick(WORDS))))
}

fn resource(kind: i8, actor: &Actor, cue: Cue) -> StrBytes {
    match (kind, cue.topic) {
        (TOPIC, _) => cue.topic_name().0,
        (GROUP, _) => actor.id.clone(),
        (_, 0) => NODE_ID.to_string().into(),
        (_, _) => StrBytes::default(),
    }
}
