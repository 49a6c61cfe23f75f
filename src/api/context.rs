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
use crate::model::ProducerId;
use crate::security::Principal;
use crate::shard::Shard;

/// A longer client id is not kept between requests.
const KEPT_ID_MAX: usize = 256;

/// A client has one producer id at a time, and seldom needs another.
const PRODUCERS_EXPECTED: u32 = 16;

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
    /// Whether it last waited for a response before it sent more, as those who read them do.
    pub(super) is_in_step: Cell<bool>,
    /// The last producer id that it used, and how often that has changed.
    producer: Cell<(Option<ProducerId>, u32)>,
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
            is_in_step: Cell::new(false),
            producer: Cell::default(),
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
        if *known == id {
            return known.clone();
        }
        let copy = |text: &str| StrBytes::from(text.to_owned());
        *known = (id.as_deref()).map(|id| copy(&id[..id.floor_char_boundary(KEPT_ID_MAX)]));
        id.as_deref().map(copy)
    }

    /// Notes whose batches a produce holds. Tells whether the connection has had many producers.
    pub(super) fn note_producer(&self, id: Option<ProducerId>) -> bool {
        let (last, changes) = self.producer.get();
        // A request may have none, say because its partitions have moved away.
        let id = id.or(last);
        let changes = changes.saturating_add(u32::from(id != last));
        self.producer.set((id, changes));
        changes > PRODUCERS_EXPECTED
    }
}
