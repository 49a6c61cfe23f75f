//! The broker's meters, which all shards share so that a quota holds across connections.
//!
//! A connection finds its meter once and keeps it. A client without a quota never comes here.
//!
//! # Limits
//! Clients choose their ids, and a default quota gives each id a meter. While [`METERS_MAX`]
//! are in use, newcomers under a default share one meter for it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::meter::Meter;
use super::{Allowance, Direction, Name, Quotas, Windows};

pub(super) const METERS_MAX: usize = 50_000;

/// Looking for idle meters visits them all, so it is done at most this often.
const SWEEP_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct Meters {
    /// A meter is filed under a secret hash of its names, which may be long.
    hasher: RandomState,
    table: Mutex<Table>,
}

#[derive(Default)]
struct Table {
    meters: HashMap<u64, Arc<Meter>>,
    next_sweep: Option<Instant>,
}

impl Meters {
    /// `None` if no quota binds the client.
    pub fn allowance(
        &self,
        quotas: &Quotas,
        (user, client_id): (&str, &str),
        direction: Direction,
        windows: Windows,
        now: Instant,
    ) -> Option<Allowance> {
        let (entity, rate) = quotas.find(user, client_id, direction)?;
        let user = entity.user.as_ref().map(|_| user);
        let client_id = entity.client_id.as_ref().map(|_| client_id);
        let mut key = self.hasher.hash_one((direction, user, client_id));

        let mut table = self.table.lock().expect("a panic ends the process");
        let is_default = [&entity.user, &entity.client_id].contains(&&Some(Name::Default));
        if is_default && !table.meters.contains_key(&key) && !table.make_room(windows, now) {
            key = self.hasher.hash_one(("overflow", direction, entity));
        }
        let meter = table.meters.entry(key).or_default().clone();
        Some(Allowance {
            rate,
            windows,
            meter,
        })
    }
}

impl Table {
    fn make_room(&mut self, windows: Windows, now: Instant) -> bool {
        if self.meters.len() >= METERS_MAX && self.next_sweep.is_none_or(|due| now >= due) {
            self.next_sweep = Some(now + SWEEP_INTERVAL);
            self.meters
                .retain(|_, meter| Arc::strong_count(meter) > 1 || !meter.is_idle(windows, now));
        }
        self.meters.len() < METERS_MAX
    }
}
