//! Counts connections, and keeps them within `max.connections`, `max.connections.per.ip`, their
//! share of memory and the limit on open files.
//!
//! As in Kafka, a client beyond its address's limit is turned away, and one beyond any other
//! waits. In a cluster, a listener that brokers have to themselves is held to nothing but its own
//! `max.connections`, and has descriptors set aside, so that clients cannot stop replication.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::{IpAddr, ToSocketAddrs};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;

use futures::future::select;
use tokio::sync::Notify;

use crate::config::{BrokerConfig, Listener};
use crate::runtime::{self, Budget, Charge};
use crate::security::Complaint;
use crate::shard::Shard;

/// The share of the descriptors for connections that clients leave to brokers.
const RESERVE_DIVISOR: usize = 8;

/// About the memory that a quiet connection takes, without TLS and with it.
const PLAIN_SIZE: usize = 4 << 10;
const ENCRYPTED_SIZE: usize = 12 << 10;

/// Lives on the shard that accepts.
pub struct Places {
    /// How many connections the limit on open files allows.
    descriptors: usize,
    memory: Budget,
    counts: RefCell<Counts>,
    limits: RefCell<Rc<Limits>>,
    freed: Notify,
}

#[derive(Default)]
struct Counts {
    total: usize,
    by_listener: HashMap<String, usize>,
    /// No entry is zero.
    by_address: HashMap<IpAddr, usize>,
}

/// What takes time to work out of the settings.
#[derive(Default)]
struct Limits {
    config: Option<Arc<BrokerConfig>>,
    by_listener: HashMap<String, usize>,
    by_address: HashMap<IpAddr, usize>,
}

/// One connection's, until it is dropped.
pub struct Place {
    places: Rc<Places>,
    listener: Arc<Listener>,
    /// Unless the listener is protected.
    address: Option<IpAddr>,
    _charge: Charge,
}

impl Places {
    pub fn new(descriptors: usize, memory: usize) -> Self {
        Self {
            descriptors,
            memory: Budget::new(memory),
            counts: RefCell::default(),
            limits: RefCell::default(),
            freed: Notify::new(),
        }
    }

    /// Waits for a place. `None` if the address has as many as it may.
    pub async fn take(
        self: &Rc<Self>,
        shard: &Shard,
        listener: &Arc<Listener>,
        address: IpAddr,
    ) -> Option<Place> {
        let view = shard.view();
        let has_protected = view.config.listeners.len() > 1 && view.image.brokers().len() > 1;
        let is_protected =
            has_protected && view.config.inter_broker_listener().name == listener.name;
        drop(view);
        let reserve = match has_protected && !is_protected {
            true => self.descriptors / RESERVE_DIVISOR,
            false => 0,
        };
        let address = (!is_protected).then_some(address.to_canonical());
        let mut has_warned = false;
        loop {
            let (freed, changed) = (pin!(self.freed.notified()), pin!(shard.view_changed()));
            let config = shard.view().config.clone();
            let limits = self.limits_of(&config).await;
            if let Some(address) = address {
                let limit = limits.by_address.get(&address).copied();
                let count = self.counts.borrow().by_address.get(&address).copied();
                if count.unwrap_or(0) >= limit.unwrap_or(config.max_connections_per_ip) {
                    if Complaint::RefusedConnection.may_be_logged(runtime::now()) {
                        tracing::warn!(
                            "refusing {address}: max.connections.per.ip allows it no more"
                        );
                    }
                    return None;
                }
            }
            let Some(limit) = self.reached(&config, &limits, &listener.name, is_protected, reserve)
            else {
                let size = match config.protocol_of(&listener.name).has_tls() {
                    true => ENCRYPTED_SIZE,
                    false => PLAIN_SIZE,
                };
                return Some(Place::new(self.clone(), listener.clone(), address, size));
            };
            if !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "a client of {} must wait: {limit} allows no more connections",
                    listener.name
                );
            }
            select(freed, changed).await;
        }
    }

    /// The name of a limit that leaves no place.
    fn reached(
        &self,
        config: &BrokerConfig,
        limits: &Limits,
        listener: &str,
        is_protected: bool,
        reserve: usize,
    ) -> Option<&'static str> {
        let counts = self.counts.borrow();
        let own = counts.by_listener.get(listener).copied().unwrap_or(0);
        if counts.total + reserve >= self.descriptors {
            Some("the limit on open files (ulimit -n)")
        } else if counts.total >= config.max_connections && !is_protected {
            Some("max.connections")
        } else if self.memory.room() == 0 && !is_protected {
            Some("corelog.memory.bytes")
        } else {
            let is_full = limits
                .by_listener
                .get(listener)
                .is_some_and(|&most| own >= most);
            is_full.then_some("the listener's max.connections")
        }
    }

    async fn limits_of(&self, config: &Arc<BrokerConfig>) -> Rc<Limits> {
        let known = self.limits.borrow().clone();
        if (known.config.as_ref()).is_some_and(|known| Arc::ptr_eq(known, config)) {
            return known;
        }
        let by_listener = config.listeners.iter().filter_map(|Listener { name, .. }| {
            Some((name.clone(), config.max_connections_of(name)?))
        });
        let overrides = config.max_connections_per_ip_overrides.0.clone();
        let limits = Rc::new(Limits {
            config: Some(config.clone()),
            by_listener: by_listener.collect(),
            by_address: match overrides.is_empty() {
                true => HashMap::new(),
                false => runtime::remote(blocking::unblock(|| resolve(overrides))).await,
            },
        });
        self.limits.replace(limits.clone());
        limits
    }
}

fn resolve(overrides: Vec<(String, usize)>) -> HashMap<IpAddr, usize> {
    let mut limits = HashMap::new();
    for (host, limit) in overrides {
        match (&*host, 0).to_socket_addrs() {
            Ok(addresses) => limits.extend(addresses.map(|it| (it.ip().to_canonical(), limit))),
            Err(cause) => {
                tracing::warn!("passing over {host:?} in max.connections.per.ip.overrides: {cause}")
            }
        }
    }
    limits
}

impl Place {
    fn new(
        places: Rc<Places>,
        listener: Arc<Listener>,
        address: Option<IpAddr>,
        size: usize,
    ) -> Self {
        let place = Self {
            _charge: places.memory.charge(size),
            places,
            listener,
            address,
        };
        place.count(1);
        place
    }

    fn count(&self, step: isize) {
        let counts = &mut *self.places.counts.borrow_mut();
        let add = |count: &mut usize| {
            *count = count.strict_add_signed(step);
            *count
        };
        add(&mut counts.total);
        add(counts
            .by_listener
            .entry(self.listener.name.clone())
            .or_default());
        if let Some(address) = self.address
            && add(counts.by_address.entry(address).or_default()) == 0
        {
            counts.by_address.remove(&address);
        }
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.count(-1);
        self.places.freed.notify_waiters();
    }
}
