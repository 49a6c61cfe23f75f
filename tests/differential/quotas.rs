//! Setting and describing quotas, and the pauses that they cause.

use crate::Peer;
use crate::fixture::quotas::*;
use crate::fixture::{Batch, wait_until};
use crate::peer::Difference;

cases! {
    AlterClientQuotas {
        a_rate_is_a_positive_whole_number_of_a_known_entity: ..,
        a_quota_that_would_not_be_enforced_is_refused: ..,
    }
    DescribeClientQuotas {
        a_filter_finds_entities_by_their_parts: ..,
    }
    Produce {
        a_produce_over_the_quota_is_stored_and_told_to_pause: 3..=3,
    }
    Fetch {
        a_fetch_over_the_quota_is_empty_and_told_to_pause: 12..=12,
    }
}

fn set(peer: &mut Peer, entity: &[Part], key: &str, rate: f64) {
    peer.set_quota(entity, key, Some(rate));
    let request = describe_quotas(entity).with_strict(true);
    wait_until("the quota shows", || {
        let entries = peer.call(&request).entries.unwrap();
        entries
            .iter()
            .flat_map(|it| &it.values)
            .any(|it| *it.key == *key)
    });
}

fn a_rate_is_a_positive_whole_number_of_a_known_entity(peer: &mut Peer) {
    peer.unordered("entity");
    let name = peer.name("alice");
    let alice = ("user", Some(name.as_str()));
    for rate in [1.0, 1e18, 0.0, -1.0, 1.5, 1e19, f64::INFINITY, f64::NAN] {
        peer.ask(&alter_quotas(&[alice], &[(PRODUCE_RATE, Some(rate))]));
    }
    let (rate, removal) = ((FETCH_RATE, Some(5.0)), (FETCH_RATE, None));
    let value_lists: [&[_]; 5] = [
        &[],
        &[removal],
        &[rate, removal],
        &[("x", Some(1.0))],
        &[("x", None)],
    ];
    for values in value_lists {
        peer.ask(&alter_quotas(&[alice], values));
    }
    let entities: [&[Part]; 5] = [
        &[],
        &[("team", None)],
        &[("user", Some(""))],
        &[alice, ("ip", None)],
        &[alice, ("client-id", None)],
    ];
    for entity in entities {
        peer.ask(&alter_quotas(entity, &[rate]).with_validate_only(true));
    }
    peer.ask(&describe_quotas(&[alice, ("client-id", None)]));
}

fn a_quota_that_would_not_be_enforced_is_refused(peer: &mut Peer) {
    for (kind, key) in [
        ("user", "request_percentage"),
        ("user", "controller_mutation_rate"),
        ("ip", "connection_creation_rate"),
    ] {
        let request = alter_quotas(&[(kind, None)], &[(key, Some(5.0))]).with_validate_only(true);
        let code = peer.call(&request).entries[0].error_code;
        peer.differs(
            code,
            Difference {
                documented_as: key,
                kafka: 0,
                corelog: 42,
            },
        );
    }
}

fn a_filter_finds_entities_by_their_parts(peer: &mut Peer) {
    for list in ["entries", "entity", "values"] {
        peer.unordered(list);
    }
    let name = peer.name("a");
    let (user, client) = (
        ("user", Some(name.as_str())),
        ("client-id", Some(name.as_str())),
    );
    let (any_user, any_client) = (("user", None), ("client-id", None));
    let entities: [&[Part]; 5] = [
        &[user],
        &[client],
        &[user, client],
        &[user, any_client],
        &[any_user, client],
    ];
    for (entity, rate) in entities.into_iter().zip(1..) {
        set(peer, entity, PRODUCE_RATE, rate.into());
    }
    set(peer, &[user], FETCH_RATE, 9.0);

    let unusual: [&[Part]; 5] = [
        &[("ip", None)],
        &[("team", None)],
        &[("", None)],
        &[user, user],
        &[user, ("ip", None)],
    ];
    for filter in entities.into_iter().chain(unusual) {
        for strict in [false, true] {
            peer.ask(&describe_quotas(filter).with_strict(strict));
        }
    }
    for match_type in [0, 2, 3] {
        let mut request = describe_quotas(&[user, any_client]);
        request.components[1].match_type = match_type;
        peer.ask(&request);
    }
}

/// Gives the peer a client id of its own, with 1,000 bytes a second: 10,000 at once.
fn limit(peer: &mut Peer, key: &str) {
    let id = peer.name("limited");
    set(peer, &[("client-id", Some(&id))], key, 1000.0);
    peer.set_client_id(&id);
}

fn a_produce_over_the_quota_is_stored_and_told_to_pause(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    limit(peer, PRODUCE_RATE);
    let answer = peer.call(&topic.produce([(0, Batch::noise(15_000))]));
    peer.note(&(answer.responses, answer.throttle_time_ms / 1000));
}

fn a_fetch_over_the_quota_is_empty_and_told_to_pause(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    peer.append(&topic, 0, Batch::noise(9000));
    limit(peer, FETCH_RATE);
    for _ in 0..2 {
        let answer = peer.call(&topic.fetch([(0, 0)]));
        let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
        let has_records = partitions
            .flat_map(|it| &it.records)
            .any(|it| !it.is_empty());
        peer.note(&(has_records, answer.throttle_time_ms > 0));
    }
}
