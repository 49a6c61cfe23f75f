//! Holds a connection to its client's quotas.
//!
//! As in Kafka, a request that goes over is answered at once and told how long to pause. The
//! connection is muted for as long, so a client that does not listen gains nothing.
//!
//! A client without a quota touches nothing that shards share.

use std::cell::RefCell;
use std::sync::Arc;
use std::task;
use std::time::Duration;

use futures::FutureExt;
use kafka_protocol::protocol::StrBytes;

use super::Context;
use crate::runtime::{self, Sleep};
use crate::security::quota::{Allowance, Direction, Quotas};

#[derive(Default)]
pub struct Throttle {
    /// By direction.
    found: RefCell<[Option<Found>; 2]>,
    mute: RefCell<Option<Sleep>>,
}

/// A connection's allowance, and what it was found from.
struct Found {
    quotas: Arc<Quotas>,
    client_id: Option<StrBytes>,
    allowance: Option<Allowance>,
}

impl Throttle {
    pub fn is_muted(&self) -> bool {
        self.mute.borrow().is_some()
    }

    /// Ends the mute if its time is up, or else has the task woken then.
    pub fn poll_mute(&self, context: &mut task::Context<'_>) {
        let mut mute = self.mute.borrow_mut();
        mute.take_if(|end| end.poll_unpin(context).is_ready());
    }
}

impl Context {
    pub(super) fn allowance(&self, direction: Direction) -> Option<Allowance> {
        let view = self.shard.view();
        let quotas = Some(view.image.quotas()).filter(|quotas| !quotas.is_empty())?;
        let found = &mut self.client.throttle.found.borrow_mut()[direction as usize];
        found.take_if(|it| !Arc::ptr_eq(&it.quotas, quotas) || it.client_id != self.client_id);
        let found = found.get_or_insert_with(|| {
            let client_id = self.client_id.as_deref().unwrap_or_default();
            let names = (self.client.principal().name(), client_id);
            let (meters, windows) = (&self.shard.node().meters, view.config.quota_windows());
            Found {
                quotas: quotas.clone(),
                client_id: self.client_id.clone(),
                allowance: meters.allowance(quotas, names, direction, windows, runtime::now()),
            }
        });
        found.allowance.clone()
    }

    /// Counts a Produce request. Returns its `throttle_time_ms`.
    pub(super) fn charge_produce(&self, size: usize) -> i32 {
        let allowance = self.allowance(Direction::Produce);
        allowance.map_or(0, |it| self.mute(it.spend(size, runtime::now())))
    }

    /// Starts no request of this connection for a time. Returns that as a `throttle_time_ms`.
    pub(super) fn mute(&self, pause: Duration) -> i32 {
        if !pause.is_zero() {
            let end = runtime::sleep_until(runtime::now() + pause);
            self.client.throttle.mute.replace(Some(end));
        }
        pause.as_millis() as i32
    }
}
