//! Keeps a producer's second batch from overtaking its first.
//!
//! A partition takes any sequence number from a producer that it does not know. If the first
//! batch is turned away, say because this broker has yet to learn that it leads, and the one
//! behind it is accepted, the first is out of order for ever. So the node remembers what it
//! turned away, and an unknown producer's later batches are refused until that is sent again.
//!
//! A known producer's later batches get the same refusal in place of being out of order. For that,
//! librdkafka would raise its epoch, and so repeat what other partitions hold unacknowledged.
//!
//! # Limits
//! A batch is remembered for [`MEMORY_MS`]. Past [`BATCHES_MAX`], all are forgotten.

use std::hash::BuildHasher;
use std::sync::Mutex;
use std::sync::atomic::{AtomicI64, Ordering};

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::TopicRef;
use crate::model::Timestamp;
use crate::record::ProducerStamp;

/// Clients' default `request.timeout.ms`, by when the batches behind it have come.
const MEMORY_MS: i64 = 30_000;

const BATCHES_MAX: usize = 1 << 16;

/// Shared by all shards, since a batch may be turned away before it reaches its owner.
#[derive(Default)]
pub struct TurnedAway {
    /// The lowest sequence, and when, by a hash of producer and partition.
    batches: Mutex<FxHashMap<u64, (i32, Timestamp)>>,
    latest: AtomicI64,
}

fn key(stamp: &ProducerStamp, topic: TopicRef, index: i32) -> u64 {
    FxBuildHasher.hash_one((stamp.id, stamp.epoch, topic, index))
}

impl TurnedAway {
    /// Whether anything is remembered. If not, an append need look no further.
    #[inline]
    pub fn is_any(&self, now: Timestamp) -> bool {
        now.millis_since(Timestamp(self.latest.load(Ordering::Relaxed))) < MEMORY_MS
    }

    pub fn note(&self, stamp: &ProducerStamp, topic: TopicRef, index: i32, now: Timestamp) {
        let mut batches = self.batches.lock().expect("a panic aborts");
        if batches.len() >= BATCHES_MAX || !self.is_any(now) {
            batches.clear();
        }
        let batch = (stamp.first_sequence, now);
        let known = batches.entry(key(stamp, topic, index)).or_insert(batch);
        if batch.0 <= known.0 || now.millis_since(known.1) >= MEMORY_MS {
            *known = batch;
        }
        self.latest.store(now.0, Ordering::Relaxed);
    }

    /// Whether an earlier batch has yet to come again. If this is that one, it is forgotten.
    pub fn is_overtaking(
        &self,
        stamp: &ProducerStamp,
        topic: TopicRef,
        index: i32,
        now: Timestamp,
    ) -> bool {
        let mut batches = self.batches.lock().expect("a panic aborts");
        let key = key(stamp, topic, index);
        let overtakes = batches.get(&key).is_some_and(|&(sequence, then)| {
            sequence < stamp.first_sequence && now.millis_since(then) < MEMORY_MS
        });
        if !overtakes {
            batches.remove(&key);
        }
        overtakes
    }
}
