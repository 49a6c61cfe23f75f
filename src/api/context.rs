//! What a handler knows besides its request.

use std::cell::{Cell, RefCell};
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::Arc;

use kafka_protocol::protocol::StrBytes;

use super::Rights;
use super::fetch::Session;
use super::throttle::Throttle;
use crate::config::Listener;
use crate::security::Principal;
use crate::shard::Shard;

pub struct Context {
    /// The connection's shard.
    pub shard: Rc<Shard>,
    pub version: i16,
    pub client_id: Option<StrBytes>,
    pub client: Rc<Client>,
}

/// One connection's peer, and what is kept between its requests.
pub struct Client {
    pub address: SocketAddr,
    /// The listener that it came in through.
    pub listener: Arc<Listener>,
    principal: Principal,
    /// The id in its last request, copied so that it pins no frame.
    pub(super) id: RefCell<Option<StrBytes>>,
    /// Set by a request that lets the next one start before it is answered.
    pub(super) may_overlap: Cell<bool>,
    /// Whether a request waits behind those in flight.
    pub(super) has_queued: Cell<bool>,
    /// Set by a fetch with which another broker follows this one.
    pub(super) is_follower: Cell<bool>,
    pub(super) fetch_session: Cell<Option<Box<Session>>>,
    pub(super) rights: RefCell<Option<Rights>>,
    pub(super) throttle: Throttle,
}

impl Client {
    pub fn new(address: SocketAddr, listener: Arc<Listener>, principal: Principal) -> Self {
        Self {
            address: SocketAddr::new(address.ip().to_canonical(), address.port()),
            listener,
            principal,
            id: RefCell::default(),
            may_overlap: Cell::new(false),
            has_queued: Cell::new(false),
            is_follower: Cell::new(false),
            fetch_session: Cell::new(None),
            rights: RefCell::default(),
            throttle: Throttle::default(),
        }
    }

    /// Who it authenticated as. It is the same for all of a connection's requests.
    pub fn principal(&self) -> &Principal {
        &self.principal
    }

    pub(super) fn remember_id(&self, id: Option<StrBytes>) -> Option<StrBytes> {
        let mut known = self.id.borrow_mut();
        if *known != id {
            *known = id.map(|id| id.as_str().to_owned().into());
        }
        known.clone()
    }
}
