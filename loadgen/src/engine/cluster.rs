//! Blocking calls to a cluster, by corelog's admin client, for setting a run up and checking it
//! afterwards. It also opens the connections that carry the load.
//!
//! Every wait is bounded.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use corelog::admin::{Admin, AdminError, Call, ConfigOwner, Contact, wire};
use corelog::config::Address;
use corelog::model::ProducerIdentity;
use corelog::producer::TransactionVersion;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::StrBytes;
use tokio::runtime::Runtime;

use super::interrupt;
use super::link::Link;
use crate::error::{Error, Result};
use crate::load::transactions::TIMEOUT_MS;
use crate::load::wire::Versioned;

const RETRY_BACKOFF: Duration = Duration::from_millis(20);

/// What a coordinator is for. The numbers are Kafka's.
#[derive(Clone, Copy)]
pub enum KeyType {
    Group = 0,
    Transaction = 1,
}

pub struct Cluster {
    admin: Admin,
    contact: Contact,
    served: ApiVersionsResponse,
    runtime: Runtime,
}

impl Cluster {
    pub fn connect(mut contact: Contact, timeout: Duration) -> Result<Self> {
        contact.timeouts.request = timeout;
        contact.timeouts.retry = contact.timeouts.retry.min(timeout);
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let runtime = (builder.enable_all().build()).map_err(Error::system("start a runtime"))?;
        let admin = runtime.block_on(Admin::connect(contact.clone()))?;
        let request = ApiVersionsRequest::default()
            .with_client_software_name(wire(env!("CARGO_PKG_NAME")))
            .with_client_software_version(wire(env!("CARGO_PKG_VERSION")));
        let cluster = Self {
            served: runtime.block_on(admin.ask_any(&request))?,
            admin,
            contact,
            runtime,
        };
        cluster.require::<ProduceRequest>()?;
        cluster.require::<FetchRequest>()?;
        Ok(cluster)
    }

    /// How long the cluster may make no progress.
    pub fn timeout(&self) -> Duration {
        self.contact.timeouts.request
    }

    fn require<R: Versioned>(&self) -> Result<()> {
        let api = self.served.api_keys.iter().find(|it| it.api_key == R::KEY);
        if api.is_some_and(|api| (api.min_version..=api.max_version).contains(&R::VERSION)) {
            return Ok(());
        }
        let key = ApiKey::try_from(R::KEY).expect("every request has a key");
        Err(AdminError::Unsupported(format!("{key:?}")).into())
    }

    /// The flow of transactions at `level`, or else the newest that the cluster has turned on.
    pub fn transaction_version(&self, level: Option<i16>) -> Result<TransactionVersion> {
        let mut features = self.served.finalized_features.iter();
        let feature = features.find(|feature| feature.name.as_str() == "transaction.version");
        let offered = feature.map_or(0, |feature| feature.max_version_level);
        match TransactionVersion::at_level(level.unwrap_or(offered)) {
            TransactionVersion::V2 if offered < TransactionVersion::V2.level() => Err(
                Error::Settings("the broker does not offer --transaction.version 2".to_owned()),
            ),
            version => Ok(version),
        }
    }

    pub fn call<T>(&self, call: impl AsyncFnOnce(&Admin) -> Result<T, AdminError>) -> Result<T> {
        Ok(self.runtime.block_on(call(&self.admin))?)
    }

    fn ask<R: Call>(&self, broker: Option<&Address>, request: &R) -> Result<R::Response> {
        self.call(async |admin| match broker {
            Some(broker) => admin.ask(broker, request).await,
            None => admin.ask_any(request).await,
        })
    }

    /// A new connection, secured and logged in.
    pub fn link(&self, broker: &Address) -> Result<Link> {
        self.runtime.block_on(Link::open(broker, &self.contact))
    }

    /// Repeats `attempt` while it is refused with an error that may pass.
    pub fn retry<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let started = Instant::now();
        loop {
            match attempt() {
                Err(error) if error.may_pass() && started.elapsed() < self.timeout() => {
                    interrupt::pause(RETRY_BACKOFF)?;
                }
                result => return result,
            }
        }
    }

    /// An idempotent producer, or one with a transactional id and that id's coordinator.
    pub fn new_producer(&self, transactional: Option<&Coordinated>) -> Result<ProducerIdentity> {
        let request = InitProducerIdRequest::default()
            .with_transactional_id(transactional.map(|it| it.key.clone().into()))
            .with_transaction_timeout_ms(TIMEOUT_MS);
        self.retry(|| {
            let answer = self.ask(transactional.map(|it| &it.coordinator), &request)?;
            Error::check(answer.error_code, "get a producer id")?;
            Ok(ProducerIdentity::new(
                answer.producer_id.0,
                answer.producer_epoch,
            ))
        })
    }

    /// Makes up the names of `count` groups or transactional ids, and finds their coordinators.
    pub fn new_keys(&self, key_type: KeyType, count: u32) -> Result<Vec<Coordinated>> {
        let prefix = unique_name();
        let keys = (0..count).map(|index| wire(&format!("{prefix}-{index}")));
        let request = FindCoordinatorRequest::default()
            .with_key_type(key_type as i8)
            .with_coordinator_keys(keys.collect());
        self.retry(|| {
            let found = self.ask(None, &request)?.coordinators;
            if found.len() != count as usize {
                return Err(Error::protocol("some coordinators are left out"));
            }
            found.into_iter().map(Coordinated::new).collect()
        })
    }

    /// The settings that the first broker reveals, if any.
    pub fn broker_settings(&self) -> Result<HashMap<String, String>> {
        let configs = self.call(async |admin| {
            let Some(broker) = admin.brokers().await?.into_iter().next() else {
                return Ok(Vec::new());
            };
            let configs = admin.configs(&ConfigOwner::Broker(broker.id)).await;
            Ok(configs.unwrap_or_default())
        })?;
        let setting = |config: corelog::admin::Config| Some((config.name, config.value?));
        Ok(configs.into_iter().filter_map(setting).collect())
    }

    /// The free disk space that data spread evenly over the brokers can use, if they say.
    pub fn free_bytes(&self) -> Result<Option<u64>> {
        let request = DescribeLogDirsRequest::default().with_topics(Some(Vec::new()));
        let mut free = Vec::new();
        for broker in self.call(Admin::brokers)? {
            let folders = match self.ask(Some(&broker.address), &request) {
                Err(Error::Admin(AdminError::Unsupported(_))) => return Ok(None),
                response => response?.results,
            };
            // Folders may share a disk, so their space is not added up.
            let usable = folders.iter().map(|folder| folder.usable_bytes).max();
            free.extend(usable.and_then(|bytes| u64::try_from(bytes).ok()));
        }
        Ok(free.iter().min().map(|least| least * free.len() as u64))
    }
}

/// A group or a transactional id.
#[derive(Clone)]
pub struct Coordinated {
    pub key: StrBytes,
    pub coordinator: Address,
}

impl Coordinated {
    fn new(found: find_coordinator_response::Coordinator) -> Result<Self> {
        Error::check(found.error_code, "find a coordinator")?;
        Ok(Self {
            key: found.key,
            coordinator: Address {
                host: found.host.to_string(),
                port: found.port.try_into().map_err(Error::protocol)?,
            },
        })
    }
}

/// A name that no other run has.
pub fn unique_name() -> String {
    format!("loadgen-{:012x}", fastrand::u64(..1 << 48))
}
