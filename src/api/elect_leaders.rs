//! ElectLeaders: hands partitions to their preferred leaders, or to any replica if they have none.

use std::ops::RangeInclusive;

use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{ElectLeadersRequest, ElectLeadersResponse};

use super::outcomes::{code_and_message, invalid};
use super::topic_lists::topic_name;
use super::{Gate, Handler};
use crate::controller::{ElectLeaders, Elected, Election};
use crate::model::Refusal;
use crate::security::acl::{Operation, Resource};

const PREFERRED: i8 = 0;
const UNCLEAN: i8 = 1;

impl Handler for ElectLeadersRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=2;

    async fn handle(self, gate: Gate<'_>) -> ElectLeadersResponse {
        let has_error_code = gate.version() > 0;
        let topics = self.topic_partitions.map(|topics| {
            let topics = topics.into_iter();
            Vec::from_iter(topics.map(|it| (it.topic.to_string(), it.partitions)))
        });
        let reply = async {
            let context = gate.require(Operation::Alter, Resource::CLUSTER)?;
            let request = ElectLeaders {
                election: election(self.election_type)?,
                topics: topics.clone(),
            };
            context
                .shard
                .ask_controller_within(request, self.timeout_ms)
                .await
        };
        let mut response = ElectLeadersResponse::default();
        let elected = reply.await.unwrap_or_else(|refusal| {
            if has_error_code {
                response.error_code = refusal.code.code();
            }
            let refused = |(topic, indexes): (String, Vec<i32>)| Elected {
                topic,
                partitions: Vec::from_iter(indexes.iter().map(|it| (*it, Err(refusal.clone())))),
            };
            topics.into_iter().flatten().map(refused).collect()
        });
        response.with_replica_election_results(elected.into_iter().map(result).collect())
    }
}

fn election(kind: i8) -> Result<Election, Refusal> {
    match kind {
        PREFERRED => Ok(Election::Preferred),
        UNCLEAN => Ok(Election::Unclean),
        _ => Err(invalid(format!("Unknown election type {kind}"))),
    }
}

fn result(elected: Elected) -> ReplicaElectionResult {
    let partitions = elected.partitions.into_iter().map(|(index, outcome)| {
        let (code, message) = code_and_message(outcome);
        PartitionResult::default()
            .with_partition_id(index)
            .with_error_code(code)
            .with_error_message(message)
    });
    ReplicaElectionResult::default()
        .with_topic(topic_name(&elected.topic))
        .with_partition_result(partitions.collect())
}
