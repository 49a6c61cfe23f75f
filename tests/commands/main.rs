//! Runs the commands that speak the Kafka protocol, against the real broker.
//!
//! Each module is a subject, and each test starts a broker or a cluster of its own.

#[path = "../fixture/mod.rs"]
pub mod fixture;

mod cluster;
mod connecting;
mod groups;
mod records;
mod scale;
mod security;
mod shell;
mod topics;
