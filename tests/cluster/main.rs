//! Drives clusters of the real `corelog` binary with librdkafka and with raw requests.
//!
//! Each module is a subject, and each test starts a cluster of its own.

#[path = "../fixture/mod.rs"]
pub mod fixture;
#[path = "../broker/librdkafka.rs"]
pub mod librdkafka;

mod acls_and_quotas;
mod chaos;
mod control;
mod coordinators;
mod damage;
mod dashboard;
mod disks;
mod history;
mod leadership;
mod losses;
mod membership;
mod network;
mod probes;
mod prometheus;
mod replication;
mod security;
mod transactions;
