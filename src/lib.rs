//! corelog: a Kafka-protocol broker that syncs every acknowledged record.
//!
//! `docs/architecture.md` explains the design. Imports run one way, in the order of
//! its table of modules, and the first group has no I/O, clock or async.

// Logic.
pub mod compaction;
pub mod config;
pub mod controller;
pub mod group;
pub mod metadata;
pub mod model;
pub mod producer;
pub mod record;
pub mod replication;
pub mod security;
pub mod state_machine;
pub mod transaction;

// The machine.
pub mod metrics;
mod net;
pub mod quorum;
pub mod runtime;
pub mod storage;

// The broker.
mod api;
pub mod coordinator;
pub mod partition;
pub mod shard;

// Faces.
pub mod admin;
pub mod cli;
pub mod server;
pub mod web;

#[cfg(test)]
mod layers;
#[cfg(test)]
mod simulation;
