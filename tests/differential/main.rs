//! Sends the same requests to Apache Kafka and to corelog, and compares the answers.
//!
//! A case is a function that talks to a [`Peer`]. It runs once against each broker at every
//! version that corelog advertises. A module lists its cases with [`cases!`].
//!
//! The comparisons need a Kafka, so plain `cargo test` ignores them, and
//! `scripts/interop quick differential` runs them. By hand:
//!
//! ```text
//! scripts/kafka broker 19092 /tmp/kafka &
//! REFERENCE_KAFKA=127.0.0.1:19092 cargo test --test differential -- --include-ignored
//! ```
//!
//! The cases of ACLs and permissions need a second Kafka, started with the settings of
//! `fixture::acls::UNLOCKED` and named by `SECURED_KAFKA`.
//!
//! With `AGAINST_ITSELF=1` Kafka takes both sides, which shows that a new case is repeatable.
//! With `SHOW_ANSWERS=1` and `--nocapture`, Kafka's answers are printed.

#[path = "../fixture/mod.rs"]
pub mod fixture;

#[macro_use]
mod case;
mod answer;
pub mod peer;

mod acls;
mod alter_configs;
mod api_versions;
mod classic_groups;
mod consumer_groups;
mod create_topics;
mod delete_records;
mod delete_topics;
mod describe_configs;
mod describe_topics;
mod fetch;
mod fetch_sessions;
mod framing;
mod group_offsets;
mod idempotence;
mod init_producer_id;
mod leadership;
mod list_offsets;
mod metadata;
mod no_authorizer;
mod offset_for_leader_epoch;
mod permissions;
mod produce;
mod produce_differences;
mod quorum;
mod quotas;
mod sasl;
mod transactional_records;
mod transactions;

use std::collections::BTreeSet;

use kafka_protocol::messages::ApiKey;

use case::Case;
use fixture::Broker;
use fixture::client::api_versions;
use peer::{COMPATIBILITY, Peer};

const CASES: &[&[Case]] = &[
    // One line for each module.
    acls::CASES,
    alter_configs::CASES,
    api_versions::CASES,
    classic_groups::CASES,
    consumer_groups::CASES,
    group_offsets::CASES,
    create_topics::CASES,
    delete_records::CASES,
    delete_topics::CASES,
    describe_configs::CASES,
    describe_topics::CASES,
    fetch::CASES,
    fetch_sessions::CASES,
    framing::CASES,
    idempotence::CASES,
    init_producer_id::CASES,
    leadership::CASES,
    list_offsets::CASES,
    metadata::CASES,
    no_authorizer::CASES,
    offset_for_leader_epoch::CASES,
    produce::CASES,
    produce_differences::CASES,
    quorum::CASES,
    quotas::CASES,
    sasl::CASES,
    transactional_records::CASES,
    transactions::CASES,
];

#[test]
fn every_advertised_version_has_a_case() {
    let broker = Broker::start(&[]);
    let cases = CASES.concat();
    let mut uncovered = case::advertised(broker.address());
    uncovered.retain(|&(api, version)| !cases.iter().any(|case| case.covers(api, version)));
    assert_eq!(uncovered, []);
}

#[test]
fn the_manual_lists_exactly_the_advertised_versions() {
    let broker = Broker::start(&[]);
    let offers = broker.client().call(&api_versions()).api_keys;
    let advertised = BTreeSet::from_iter(offers.iter().map(|offer| {
        let api = ApiKey::try_from(offer.api_key).unwrap();
        match (offer.min_version, offer.max_version) {
            (oldest, newest) if oldest == newest => format!("{api:?} {newest}"),
            (oldest, newest) => format!("{api:?} {oldest}-{newest}"),
        }
    }));

    let (_, table) = COMPATIBILITY
        .split_once("and versions |\n|---|---|\n")
        .unwrap();
    let cells = table.lines().map_while(|row| row.split('|').nth(2));
    let listed = cells.flat_map(|cell| cell.trim().split(", ").map(str::to_owned));
    assert_eq!(BTreeSet::from_iter(listed), advertised);
}
