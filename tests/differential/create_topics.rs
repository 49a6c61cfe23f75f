//! CreateTopics and CreatePartitions: what is made, and each way of asking wrongly.

use kafka_protocol::messages::BrokerId;
use kafka_protocol::messages::create_partitions_request::CreatePartitionsAssignment;
use kafka_protocol::messages::create_topics_request::{
    CreatableReplicaAssignment, CreatableTopic, CreatableTopicConfig,
};

use crate::Peer;
use crate::fixture::topics::{creatable, creation, grown, growth};
use crate::fixture::{eventually, text};
use crate::peer::Difference;

cases! {
    CreateTopics {
        a_topic_is_created_with_its_settings_and_the_defaults: ..,
        validating_creates_nothing: ..,
        illegal_taken_and_repeated_names_are_refused: ..,
        impossible_counts_are_refused: ..,
        manual_assignments_are_checked: ..,
        bad_settings_are_refused: ..,
        ten_thousand_partitions_are_the_most_for_one_request: 7..,
        a_timeout_that_has_passed_does_not_stop_the_creation: 7..,
        names_that_collide_within_a_request_are_refused: 7..,
    }
    CreatePartitions {
        new_partitions_follow_the_old_ones: ..,
        a_growth_that_makes_no_sense_is_refused: ..,
    }
}

fn configured(name: &str, settings: &[(&str, Option<&str>)]) -> CreatableTopic {
    let config = |&(key, value): &(&str, Option<&str>)| {
        CreatableTopicConfig::default()
            .with_name(text(key))
            .with_value(value.map(text))
    };
    creatable(name, -1)
        .with_replication_factor(-1)
        .with_configs(settings.iter().map(config).collect())
}

fn assigned(name: &str, partitions: &[(i32, &[i32])]) -> CreatableTopic {
    let assignment = |&(index, brokers): &(i32, &[i32])| {
        CreatableReplicaAssignment::default()
            .with_partition_index(index)
            .with_broker_ids(broker_ids(brokers))
    };
    configured(name, &[]).with_assignments(partitions.iter().map(assignment).collect())
}

fn broker_ids(brokers: &[i32]) -> Vec<BrokerId> {
    brokers.iter().copied().map(BrokerId).collect()
}

/// Compares the answer for each topic, asked for alone and only to validate.
#[track_caller]
fn validate_each(peer: &mut Peer, topics: impl IntoIterator<Item = CreatableTopic>) {
    for topic in topics {
        peer.ask(&creation([topic]).with_validate_only(true));
    }
}

fn delete(peer: &mut Peer, name: &str) {
    let deletion = peer.deletion_of(&[name]);
    peer.call(&deletion);
}

fn a_topic_is_created_with_its_settings_and_the_defaults(peer: &mut Peer) {
    let name = peer.name("streams");
    let settings = [
        ("retention.ms", Some("-1")),
        ("cleanup.policy", Some("compact,delete")),
        ("message.timestamp.type", Some("LogAppendTime")),
        ("segment.bytes", Some("not the last, so not checked")),
        ("segment.bytes", Some("52428800")),
    ];
    peer.ask(&creation([configured(&name, &settings)]));
    peer.note(&eventually("the topic exists", || peer.look_up(&name)));
    delete(peer, &name);
}

fn validating_creates_nothing(peer: &mut Peer) {
    let name = peer.name("rehearsed");
    validate_each(peer, [creatable(&name, 2), creatable(&name, 3)]);
    peer.ask(&creation([]));
}

fn illegal_taken_and_repeated_names_are_refused(peer: &mut Peer) {
    peer.compare_messages();
    let taken = peer.topic("a.b", 1, &[]);
    let (colliding, long) = (peer.name("a_b"), "x".repeat(250));
    let names = ["", ".", "..", "a b", "a/b", "é", "__cluster_metadata"];
    let names = names.into_iter().chain([&taken.name, &*colliding, &*long]);
    validate_each(peer, names.map(|name| creatable(name, 1)));

    let (twice, once) = (peer.name("twice"), peer.name("once"));
    let topics = [&twice, &once, &twice].map(|name| creatable(name, 1));
    peer.ask(&creation(topics).with_validate_only(true));
}

fn impossible_counts_are_refused(peer: &mut Peer) {
    peer.compare_messages();
    let name = peer.name("counted");
    let counts = [
        (0, 1),
        (-2, 1),
        (1, 0),
        (1, -2),
        (1, 2),
        (0, 0),
        (10_001, 1),
        (i32::MAX, 1),
    ];
    let topics =
        counts.map(|(count, factor)| creatable(&name, count).with_replication_factor(factor));
    validate_each(peer, topics);
    peer.ask(&creation([
        creatable(&name, 6000),
        creatable("other", 6000),
    ]));
}

fn manual_assignments_are_checked(peer: &mut Peer) {
    peer.compare_messages();
    let name = peer.name("assigned");
    let topics = [
        assigned(&name, &[(1, &[0]), (0, &[0])]),
        assigned(&name, &[(0, &[0])]).with_num_partitions(1),
        assigned(&name, &[(0, &[0])]).with_replication_factor(1),
        assigned(&name, &[(0, &[0]), (0, &[0])]),
        assigned(&name, &[(1, &[0])]),
        assigned(&name, &[(-1, &[0])]),
        assigned(&name, &[(0, &[])]),
        assigned(&name, &[(0, &[0, 0])]),
        assigned(&name, &[(0, &[7])]),
    ];
    validate_each(peer, topics);
}

fn bad_settings_are_refused(peer: &mut Peer) {
    let name = peer.name("misconfigured");
    let settings = [
        ("no.such.setting", Some("1")),
        ("log.cleaner.dedupe.buffer.size", Some("1")),
        ("segment.bytes", Some("1")),
        ("retention.ms", Some("soon")),
        ("retention.ms", None),
    ];
    validate_each(peer, settings.map(|it| configured(&name, &[it])));
}

fn ten_thousand_partitions_are_the_most_for_one_request(peer: &mut Peer) {
    let request = creation([creatable(&peer.name("wide"), 10_000)]).with_validate_only(true);
    let code = peer.call(&request).topics[0].error_code;
    let difference = Difference {
        documented_as: "CreateTopics for exactly 10,000 partitions",
        kafka: 44,
        corelog: 0,
    };
    peer.differs(code, difference);
}

fn a_timeout_that_has_passed_does_not_stop_the_creation(peer: &mut Peer) {
    let name = peer.name("hurried");
    let code = peer
        .call(&creation([creatable(&name, 1)]).with_timeout_ms(-1))
        .topics[0]
        .error_code;
    let difference = Difference {
        documented_as: "with a timeout of 0 or less",
        kafka: 7,
        corelog: 0,
    };
    peer.differs(code, difference);
    delete(peer, &name);
}

fn names_that_collide_within_a_request_are_refused(peer: &mut Peer) {
    let topics = ["a.b", "a_b"].map(|stem| creatable(&peer.name(stem), 1));
    let answer = peer.call(&creation(topics).with_validate_only(true));
    let difference = Difference {
        documented_as: "`a.b` and `a_b` in one request",
        kafka: 0,
        corelog: 17,
    };
    peer.differs(answer.topics[1].error_code, difference);
}

fn new_partitions_follow_the_old_ones(peer: &mut Peer) {
    peer.unordered("partitions");
    let name = peer.topic("growing", 2, &[]).name;
    let on_this_broker = CreatePartitionsAssignment::default().with_broker_ids(broker_ids(&[0]));
    peer.ask(&growth([grown(&name, 9)]).with_validate_only(true));
    peer.ask(&growth([grown(&name, 4)]));
    peer.ask(&growth([
        grown(&name, 5).with_assignments(Some(vec![on_this_broker]))
    ]));
    let grown = eventually("the topic has grown", || {
        peer.look_up(&name)
            .filter(|topic| topic.partitions.len() >= 5)
    });
    peer.note(&grown);
}

fn a_growth_that_makes_no_sense_is_refused(peer: &mut Peer) {
    peer.compare_messages();
    peer.unordered("results");
    let name = peer.topic("stuck", 2, &[]).name;
    for count in [2, 1, -1, 10_003, i32::MAX] {
        peer.ask(&growth([grown(&name, count)]));
    }
    let missing = peer.name("missing");
    peer.ask(&growth([
        grown(&name, 3),
        grown(&missing, 3),
        grown(&name, 4),
    ]));

    let faulty: [&[&[i32]]; 5] = [&[], &[&[0], &[0]], &[&[]], &[&[7]], &[&[0, 0]]];
    for partitions in faulty {
        let assignment = |brokers: &&[i32]| {
            CreatePartitionsAssignment::default().with_broker_ids(broker_ids(brokers))
        };
        let assignments = partitions.iter().map(assignment).collect();
        peer.ask(&growth([
            grown(&name, 3).with_assignments(Some(assignments))
        ]));
    }
}
