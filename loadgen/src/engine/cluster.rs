//! Blocking requests to a cluster, for setting a run up and checking it afterwards.
//!
//! Every wait is bounded by the request timeout.

use std::collections::HashMap;
use std::io::{self, Read};
use std::net::{SocketAddr, TcpStream, ToSocketAddrs};
use std::time::{Duration, Instant};

use corelog::model::{ProducerEpoch, ProducerId};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;

use super::interrupt;
use crate::error::{Error, Result};
use crate::load::wire::{Call, Outbox, frame_size, response, text};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_millis(20);

pub fn dial(address: SocketAddr) -> Result<TcpStream> {
    TcpStream::connect_timeout(&address, CONNECT_TIMEOUT)
        .and_then(|stream| stream.set_nodelay(true).map(|()| stream))
        .map_err(|source| Error::Unreachable {
            address: address.to_string(),
            source,
        })
}

pub struct Cluster {
    bootstrap: SocketAddr,
    pub timeout: Duration,
    /// The address that answered, for each `host:port`.
    addresses: HashMap<String, SocketAddr>,
    connections: HashMap<SocketAddr, TcpStream>,
    served: ApiVersionsResponse,
}

impl Cluster {
    pub fn connect(address: &str, timeout: Duration) -> Result<Self> {
        let (bootstrap, stream) = dial_by_name(address)?;
        let mut cluster = Self {
            bootstrap,
            timeout,
            addresses: HashMap::from([(address.to_owned(), bootstrap)]),
            connections: HashMap::from([(bootstrap, stream)]),
            served: ApiVersionsResponse::default(),
        };
        cluster.served = cluster.exchange(bootstrap, &ApiVersionsRequest::default())?;
        cluster.require::<ProduceRequest>()?;
        cluster.require::<FetchRequest>()?;
        Ok(cluster)
    }

    pub fn require<R: Call>(&self) -> Result<()> {
        let mut served = self
            .served
            .api_keys
            .iter()
            .filter(|api| api.api_key == R::KEY);
        if served.any(|api| (api.min_version..=api.max_version).contains(&R::VERSION)) {
            return Ok(());
        }
        Err(Error::Unsupported {
            api: ApiKey::try_from(R::KEY)
                .map_or_else(|_| R::KEY.to_string(), |key| format!("{key:?}")),
            version: R::VERSION,
        })
    }

    /// Asks the broker that was named first.
    pub fn ask<R: Call>(&mut self, request: &R) -> Result<R::Response> {
        self.ask_broker(self.bootstrap, request)
    }

    pub fn ask_broker<R: Call>(&mut self, broker: SocketAddr, request: &R) -> Result<R::Response> {
        self.require::<R>()?;
        self.exchange(broker, request)
    }

    fn exchange<R: Call>(&mut self, broker: SocketAddr, request: &R) -> Result<R::Response> {
        let lost = |source: io::Error| match source.kind() {
            io::ErrorKind::WouldBlock => Error::Stalled(self.timeout),
            _ => Error::Disconnected {
                address: broker.to_string(),
                source,
            },
        };
        // A connection that fails is not put back, since its next response could be stale.
        let mut stream = self
            .connections
            .remove(&broker)
            .map_or_else(|| dial(broker), Ok)?;
        stream.set_read_timeout(Some(self.timeout)).map_err(lost)?;
        stream.set_write_timeout(Some(self.timeout)).map_err(lost)?;
        let mut outbox = Outbox::default();
        outbox.request(request);
        outbox.flush(&mut stream).map_err(lost)?;

        let (mut prefix, mut frame) = ([0; 4], Vec::new());
        stream.read_exact(&mut prefix).map_err(lost)?;
        let mut body = (&stream).take(frame_size(prefix)? as u64);
        body.read_to_end(&mut frame).map_err(lost)?;
        let answer = response::<R>(&frame)?;
        self.connections.insert(broker, stream);
        Ok(answer)
    }

    /// Repeats `attempt` while it is refused with an error that may pass.
    pub fn retry<T>(&mut self, mut attempt: impl FnMut(&mut Self) -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt(self) {
                Err(Error::Refused { code, .. })
                    if code.is_retriable() && started.elapsed() < self.timeout =>
                {
                    interrupt::pause(RETRY_BACKOFF)?;
                }
                result => return result,
            }
        }
    }

    /// The address of a broker as the cluster advertises it.
    pub fn resolve(&mut self, host: &str, port: i32) -> Result<SocketAddr> {
        let name = match host.contains(':') {
            true => format!("[{host}]:{port}"),
            false => format!("{host}:{port}"),
        };
        if let Some(address) = self.addresses.get(&name) {
            return Ok(*address);
        }
        let (address, stream) = dial_by_name(&name)?;
        self.addresses.insert(name, address);
        self.connections.insert(address, stream);
        Ok(address)
    }

    pub fn metadata(&mut self, topic: Option<&str>) -> Result<MetadataResponse> {
        let named = |name| MetadataRequestTopic::default().with_name(Some(text(name).into()));
        let request = MetadataRequest::default()
            .with_topics(Some(topic.map(named).into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        self.ask(&request)
    }

    pub fn new_producer(&mut self) -> Result<(ProducerId, ProducerEpoch)> {
        let request = InitProducerIdRequest::default().with_transactional_id(None);
        self.retry(|cluster| {
            let answer = cluster.ask(&request)?;
            Error::check(answer.error_code, "issue a producer id", None)?;
            Ok((
                ProducerId(answer.producer_id.0),
                ProducerEpoch(answer.producer_epoch),
            ))
        })
    }

    /// Each group with the address of its coordinator.
    pub fn coordinators(&mut self, groups: Vec<StrBytes>) -> Result<Vec<(StrBytes, SocketAddr)>> {
        let request = FindCoordinatorRequest::default().with_coordinator_keys(groups);
        self.retry(|cluster| {
            let found = cluster.ask(&request)?.coordinators.into_iter();
            found
                .map(|found| {
                    Error::check(found.error_code, "name a group's coordinator", None)?;
                    Ok((found.key, cluster.resolve(&found.host, found.port)?))
                })
                .collect()
        })
    }

    /// The settings that the first broker reveals, if any.
    pub fn broker_settings(&mut self) -> Result<HashMap<String, String>> {
        const BROKER_RESOURCE: i8 = 4;
        let broker = self.metadata(None)?.brokers.into_iter().next();
        let Some(broker) = broker.filter(|_| self.require::<DescribeConfigsRequest>().is_ok())
        else {
            return Ok(HashMap::new());
        };
        let resource = DescribeConfigsResource::default()
            .with_resource_type(BROKER_RESOURCE)
            .with_resource_name(broker.node_id.0.to_string().into())
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let address = self.resolve(&broker.host, broker.port)?;
        let results = self.ask_broker(address, &request)?.results;
        let settings = results.into_iter().flat_map(|result| result.configs);
        Ok(settings
            .filter_map(|setting| Some((setting.name.to_string(), setting.value?.to_string())))
            .collect())
    }

    /// The free disk space that data spread evenly over the brokers can use, if they say.
    pub fn free_bytes(&mut self) -> Result<Option<u64>> {
        if self.require::<DescribeLogDirsRequest>().is_err() {
            return Ok(None);
        }
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let mut free = Vec::new();
        for broker in self.metadata(None)?.brokers {
            let address = self.resolve(&broker.host, broker.port)?;
            // Folders may share a disk, so their space is not added up.
            let folders = self.ask_broker(address, &request)?.results;
            let usable = folders.iter().map(|folder| folder.usable_bytes).max();
            free.extend(usable.and_then(|bytes| u64::try_from(bytes).ok()));
        }
        Ok(free.iter().min().map(|least| least * free.len() as u64))
    }
}

/// Connects to the first of a name's addresses that answers.
fn dial_by_name(name: &str) -> Result<(SocketAddr, TcpStream)> {
    let unreachable = |source| Error::Unreachable {
        address: name.to_owned(),
        source,
    };
    let mut failure = unreachable(io::ErrorKind::NotFound.into());
    for address in name.to_socket_addrs().map_err(unreachable)? {
        match dial(address) {
            Ok(stream) => return Ok((address, stream)),
            Err(error) => failure = error,
        }
    }
    Err(failure)
}
