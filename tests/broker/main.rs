//! Drives the real `corelog` binary with librdkafka and with raw requests.
//!
//! Each module is a subject, and each test starts a broker of its own.

#[path = "../fixture/mod.rs"]
pub mod fixture;
pub mod librdkafka;

mod acls;
mod check;
mod cleanup;
mod connection_limits;
mod connections;
mod copies;
mod crashes;
mod damage;
mod dashboard;
mod disks;
mod fetch;
mod groups;
mod idempotence;
mod kept_folder;
mod latency;
mod lifecycle;
mod limits;
mod log_dirs;
mod memory;
mod offsets;
mod overload;
mod produce;
mod prometheus;
mod quotas;
mod round_trip;
mod sasl;
mod settings;
mod tls;
mod topics;
mod transactions;
