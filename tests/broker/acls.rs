//! ACLs on a running broker. `tests/differential/permissions` has what each request needs.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError::TopicAuthorizationFailed;
use kafka_protocol::messages::{ApiKey, FetchResponse};

use crate::fixture::acls::Operation::{Create, Describe, Read, Write};
use crate::fixture::acls::*;
use crate::fixture::requests::{Session, batches};
use crate::fixture::topics::{creatable, creation, metadata_of};
use crate::fixture::{Batch, Broker, Client, text, wait_until};

fn locked() -> (Broker, Client) {
    let broker = Broker::start(UNLOCKED);
    let mut admin = broker.client();
    admin.take_charge();
    (broker, admin)
}

#[test]
fn with_an_authorizer_only_super_users_may_do_anything_at_first() {
    let mut broker = Broker::start(&[AUTHORIZER]);
    let creation = creation([creatable("orders", 1)]);
    let refused = broker.client().call(&creation).topics.remove(0);
    assert_eq!(refused.error_code, TopicAuthorizationFailed.code());

    broker.set("super.users=User:admin;User:ANONYMOUS");
    broker.restart();
    broker
        .client()
        .grant(&[allow(Create, Kind::Topic, "*").with_permission_type(DENY)]);
    assert_eq!(broker.client().call(&creation).topics[0].error_code, 0);
}

#[test]
fn acls_hold_from_the_first_request_after_a_crash() {
    let (mut broker, mut admin) = locked();
    let (topic, guest) = (admin.create_topic("orders", 1, &[]), Guest::arrive());
    admin.grant(&[
        guest.may(Read, Kind::Topic, "orders"),
        guest.may(Write, Kind::Topic, "orders"),
    ]);
    admin.revoke(&[guest.may(Write, Kind::Topic, "orders")]);
    broker.crash_and_restart();

    let mut client = guest.connect(broker.address());
    let refused = client.produce(&topic, 0, Batch::of(["a"]));
    assert_eq!(refused.error_code, TopicAuthorizationFailed.code());
    assert_eq!(client.fetch(&topic, 0, 0).error_code, 0);
}

#[test]
fn a_revocation_stops_the_next_produce_of_an_open_connection() {
    let (broker, mut admin) = locked();
    let (topic, guest) = (admin.create_topic("orders", 1, &[]), Guest::arrive());
    let acl = [guest.may(Write, Kind::Topic, "orders")];
    let mut client = guest.connect(broker.address());
    for offset in 0..2 {
        admin.grant(&acl);
        assert_eq!(client.append(&topic, 0, Batch::of(["a"])), offset);
        admin.revoke(&acl);
        let refused = client.produce(&topic, 0, Batch::of(["b"]));
        assert_eq!(refused.error_code, TopicAuthorizationFailed.code());
    }
}

/// The error code and the number of batches of each partition.
fn outcomes(answer: FetchResponse) -> Vec<(i16, usize)> {
    let partitions = answer.responses.iter().flat_map(|topic| &topic.partitions);
    partitions
        .map(|it| (it.error_code, batches(it).len()))
        .collect()
}

#[test]
fn a_fetch_session_loses_and_regains_a_topic_without_naming_it_again() {
    let (broker, mut admin) = locked();
    for version in [12, 18] {
        let (topic, guest) = (
            admin.create_topic(&format!("v{version}"), 2, &[]),
            Guest::arrive(),
        );
        let acl = [guest.may(Read, Kind::Topic, &topic.name)];
        admin.grant(&acl);
        let mut client = guest.connect(broker.address());
        client.pin(ApiKey::Fetch, version);
        let opened = client.call(&topic.fetch([(0, 0), (1, 0)]).with_session_epoch(0));
        let mut session = Session::from(&opened);

        admin.revoke(&acl);
        admin.append(&topic, 0, Batch::of(["a"]));
        admin.append(&topic, 1, Batch::of(["b"]));
        let denied = (TopicAuthorizationFailed.code(), 0);
        assert_eq!(outcomes(client.call(&session.unchanged())), [denied; 2]);
        admin.grant(&acl);
        assert_eq!(outcomes(client.call(&session.unchanged())), [(0, 1); 2]);
    }
}

#[test]
fn a_fetch_that_was_waiting_gets_nothing_that_is_written_after_a_revocation() {
    let (broker, mut admin) = locked();
    let (topic, guest) = (admin.create_topic("orders", 1, &[]), Guest::arrive());
    let acl = [guest.may(Read, Kind::Topic, "orders")];
    admin.grant(&acl);
    let mut client = guest.connect(broker.address());
    let waiting = client.send(
        &topic
            .fetch([(0, 0)])
            .with_min_bytes(1)
            .with_max_wait_ms(i32::MAX),
    );
    assert!(client.is_silent_for(Duration::from_millis(100)));

    admin.revoke(&acl);
    admin.append(&topic, 0, Batch::of(["secret"]));
    assert_eq!(
        outcomes(client.receive(waiting)),
        [(TopicAuthorizationFailed.code(), 0)]
    );
}

#[test]
fn a_request_that_is_partly_denied_changes_only_what_is_allowed() {
    let (broker, mut admin) = locked();
    let guest = Guest::arrive();
    admin.grant(&[
        guest
            .may(Create, Kind::Topic, "own-")
            .with_resource_pattern_type(PREFIXED),
        guest.may(Describe, Kind::Topic, "*"),
    ]);
    let mut client = guest.connect(broker.address());

    let answer = client.call(&creation(
        ["a", "own-b", "c", "own-d"].map(|it| creatable(it, 1)),
    ));
    let codes = Vec::from_iter(answer.topics.iter().map(|topic| topic.error_code));
    let denied = TopicAuthorizationFailed.code();
    assert_eq!(codes, [denied, 0, denied, 0]);
    client.call(&metadata_of(&["e", "own-f"]));

    let topics = admin.call(&metadata_of(&[]).with_topics(None)).topics;
    let names = Vec::from_iter(topics.iter().map(|it| it.name.as_ref().unwrap().as_str()));
    assert_eq!(names, ["own-b", "own-d", "own-f"]);
}

#[test]
fn a_regular_expression_matches_only_what_its_subscriber_may_describe() {
    let (broker, mut admin) = locked();
    let [open, secret] = ["open", "secret"].map(|name| admin.create_topic(name, 1, &[]));
    let (group, guest) = (admin.find_group("readers"), Guest::arrive());
    admin.grant(&[
        guest.may(Read, Kind::Group, "readers"),
        guest.may(Read, Kind::Topic, "open"),
    ]);

    let mut client = guest.connect(broker.address());
    let enter = group
        .enter("member", &open)
        .with_subscribed_topic_names(None);
    let enter = enter.with_subscribed_topic_regex(Some(text("[a-z]+")));
    let mut assigned = || {
        let topics = client.call(&enter).assignment.unwrap().topic_partitions;
        BTreeSet::from_iter(topics.iter().map(|topic| topic.topic_id))
    };
    assert_eq!(assigned(), BTreeSet::from([open.id]));
    admin.grant(&[guest.may(Describe, Kind::Topic, "secret")]);
    wait_until("the grant is matched", || assigned().contains(&secret.id));
}

#[test]
fn denials_are_logged_but_cannot_flood_or_forge_the_log() {
    let (broker, _admin) = locked();
    let names = Vec::from_iter((0..1000).map(|number| format!("{number}\nforged {:9000}", "")));
    let names = Vec::from_iter(names.iter().map(String::as_str));
    let before = broker.log().len();
    let mut client = Guest::arrive().connect(broker.address());
    names
        .chunks(100)
        .for_each(|names| drop(client.call(&metadata_of(names))));

    let logged = broker.log().split_off(before);
    assert!(
        logged.contains(r#"denied Describe on Topic "0\nforged"#),
        "{logged}"
    );
    assert!(logged.contains("User:ANONYMOUS") && !logged.contains("\nforged"));
    assert!(logged.len() < 10_000, "{} bytes", logged.len());
}
