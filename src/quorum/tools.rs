//! What Kafka's tools may ask of a controller listener, with `--bootstrap-controller`.

use std::error::Error;

use bytes::{BufMut, Bytes};
use kafka_protocol::messages::api_versions_response::ApiVersion;
use kafka_protocol::messages::describe_cluster_response::DescribeClusterBroker;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::{Encodable, HeaderVersion, Message, Request};

use super::REQUEST_PATIENCE;
use super::administration::{Administration, call, refused_as};
use super::calls::ControllerCall;
use super::clearance::Clearance;
use super::member::Member;
use super::report::Report;
use crate::controller::UnregisterBroker;
use crate::model::{ErrorCode, NodeId, Refusal};
use crate::security::acl::Operation;

const CONTROLLER_ENDPOINTS: i8 = 2;

type Malformed = Box<dyn Error + Send + Sync>;

macro_rules! served {
    ($($request:ident,)*) => {
        /// Answers what follows the client id of a request, with what follows the correlation id.
        pub async fn answer(
            member: &Member,
            clearance: &Clearance,
            key: i16,
            version: i16,
            rest: Bytes,
        ) -> Result<Bytes, Malformed> {
            match key {
                ApiVersionsRequest::KEY => {
                    let (version, response) = api_versions(version);
                    encode(&response, version)
                }
                $($request::KEY => answer_as::<$request>(member, clearance, version, rest).await,)*
                _ => Err(format!("request {key} is not for controllers").into()),
            }
        }

        fn served() -> Vec<ApiVersion> {
            let logins = [versions::<SaslHandshakeRequest>(), versions::<SaslAuthenticateRequest>()];
            [&logins[..], &[versions::<ApiVersionsRequest>(), $(versions::<$request>(),)*]].concat()
        }
    };
}

served! {
    AddRaftVoterRequest,
    DescribeClusterRequest,
    DescribeQuorumRequest,
    RemoveRaftVoterRequest,
    UnregisterBrokerRequest,
    UnregisterControllerRequest,
}

async fn answer_as<R: Administration>(
    member: &Member,
    clearance: &Clearance,
    version: i16,
    mut rest: Bytes,
) -> Result<Bytes, Malformed> {
    // All of these have flexible headers, and no tagged field of a header is defined.
    let mut rest = match rest.first() {
        Some(0) => rest.split_off(1),
        _ => return Err("its header has unknown fields".into()),
    };
    let request = R::decode(&mut rest, version)?;
    let answered = match clearance.require(R::OPERATION) {
        Ok(()) => request.answer(member, version).await,
        Err(denial) => Err(denial),
    };
    encode(&answered.unwrap_or_else(R::refused), version)
}

fn encode<R: Encodable + HeaderVersion>(response: &R, version: i16) -> Result<Bytes, Malformed> {
    let mut bytes = Vec::new();
    if R::header_version(version) > 0 {
        bytes.put_u8(0);
    }
    response.encode(&mut bytes, version)?;
    Ok(bytes.into())
}

fn versions<R: Request + Message>() -> ApiVersion {
    ApiVersion::default()
        .with_api_key(R::KEY)
        .with_min_version(R::VERSIONS.min)
        .with_max_version(R::VERSIONS.max)
}

/// A version that is too new is told of ours in the oldest one.
pub fn api_versions(version: i16) -> (i16, ApiVersionsResponse) {
    let response = ApiVersionsResponse::default().with_api_keys(served());
    if !(0..=ApiVersionsRequest::VERSIONS.max).contains(&version) {
        let code = ErrorCode::UnsupportedVersion.code();
        return (0, response.with_error_code(code));
    }
    (version, response)
}

impl Administration for DescribeClusterRequest {
    const OPERATION: Operation = Operation::Describe;

    async fn answer(self, member: &Member, _: i16) -> Result<DescribeClusterResponse, Refusal> {
        if self.endpoint_type != CONTROLLER_ENDPOINTS {
            let message = "The request was sent to an endpoint of type CONTROLLER, \
                           but we wanted an endpoint of type BROKER";
            return Err(Refusal::new(ErrorCode::MismatchedEndpointType, message));
        }
        let report: Report = call(member, ControllerCall::Describe, REQUEST_PATIENCE).await?;
        let controllers = report.copies.into_iter().filter_map(|copy| {
            let address = copy.address?;
            let controller = DescribeClusterBroker::default()
                .with_broker_id(BrokerId(copy.voter.node.0))
                .with_host(address.host.into())
                .with_port(address.port.into());
            Some(controller)
        });
        let cluster = member.myself.cluster.get().map(|it| it.id.clone());
        Ok(DescribeClusterResponse::default()
            .with_endpoint_type(CONTROLLER_ENDPOINTS)
            .with_cluster_id(cluster.unwrap_or_default().into())
            .with_controller_id(BrokerId(report.reign.node_id.node.0))
            .with_brokers(controllers.collect()))
    }

    refused_as!(DescribeClusterResponse);
}

impl Administration for UnregisterBrokerRequest {
    async fn answer(self, member: &Member, _: i16) -> Result<UnregisterBrokerResponse, Refusal> {
        let request = UnregisterBroker(NodeId(self.broker_id.0));
        member.ask(request, REQUEST_PATIENCE).await?;
        Ok(UnregisterBrokerResponse::default().with_error_message(None))
    }

    refused_as!(UnregisterBrokerResponse);
}
