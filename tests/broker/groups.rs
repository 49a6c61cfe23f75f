//! Groups on the real broker: across shards, through crashes, and with librdkafka's members.

use std::collections::BTreeSet;
use std::time::Duration;
use std::{fs, thread};

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, FindCoordinatorRequest, ListGroupsRequest};
use rdkafka::consumer::{BaseConsumer, CommitMode, Consumer};

use crate::fixture::configs::{Resource, TOPIC};
use crate::fixture::{Broker, Topic, text, wait_until};
use crate::librdkafka::{Producer, consume, subscribe};

const QUICK_HEARTBEATS: [&str; 3] = [
    "group.consumer.min.heartbeat.interval.ms=50",
    "group.consumer.heartbeat.interval.ms=50",
    "group.consumer.assignment.interval.ms=0",
];
const PROTOCOLS: [&[&str]; 4] = [
    &[
        "heartbeat.interval.ms=50",
        "partition.assignment.strategy=range",
    ],
    &[
        "heartbeat.interval.ms=50",
        "partition.assignment.strategy=cooperative-sticky",
    ],
    &["group.protocol=consumer", "group.remote.assignor=uniform"],
    &["group.protocol=consumer", "group.remote.assignor=range"],
];

/// Polls the members until they own these numbers of partitions, from most to fewest.
fn await_shares(members: &[BaseConsumer], expected: &[usize]) {
    wait_until(&format!("the shares are {expected:?}"), || {
        for member in members {
            assert!(member.poll(Duration::from_millis(5)).is_none());
        }
        // A member's assignment changes only while it is polled.
        let mut owned = BTreeSet::new();
        let mut shares = Vec::new();
        for assignment in members.iter().map(|member| member.assignment().unwrap()) {
            shares.push(assignment.count());
            for partition in assignment.elements() {
                assert!(
                    owned.insert(partition.partition()),
                    "a partition has two owners"
                );
            }
        }
        shares.sort_by(|left, right| right.cmp(left));
        shares == expected
    });
}

#[test]
fn members_share_partitions_as_they_come_and_go_under_every_assignor() {
    let broker = Broker::start(&QUICK_HEARTBEATS);
    broker.client().create_topic("events", 5, &[]);
    for (number, settings) in PROTOCOLS.into_iter().enumerate() {
        let join = || subscribe(&broker, &format!("group {number}"), "events", settings);
        let mut members = Vec::new();
        // The idle members come last, because librdkafka may close one without leaving.
        let shares: [&[_]; 5] = [&[5], &[2, 2, 1], &[3, 2], &[1, 1, 1, 1, 1, 0, 0], &[]];
        for expected in shares {
            members.resize_with(expected.len().max(members.len()), join);
            // A member that closes may wait for a rebalance, which needs the others polled.
            thread::scope(|scope| {
                for leaver in members.split_off(expected.len()) {
                    scope.spawn(|| drop(leaver));
                }
                await_shares(&members, expected);
            });
        }
    }
}

#[test]
fn a_consumer_resumes_where_its_group_committed_under_the_other_protocol() {
    let broker = Broker::start(&QUICK_HEARTBEATS);
    broker.client().create_topic("events", 3, &[]);
    for protocol in ["classic", "consumer", "classic"] {
        let produced = Producer::new(&broker, &[]).fill("events", 100);
        let consumer = subscribe(
            &broker,
            "group",
            "events",
            &[&format!("group.protocol={protocol}")],
        );
        assert_eq!(consume(&consumer, 100), produced);
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
    }
}

#[test]
fn stable_groups_of_both_protocols_survive_a_crash_without_a_rebalance() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 3, &[]);
    let [classic, modern] = ["classic", "modern"].map(|id| client.find_group(id));
    let joined = client.settle(&classic, &classic.join(&[&topic]));
    let entered = client.call(&modern.enter("member", &topic));
    let before = (
        client.call(&classic.describe()),
        client.call(&modern.describe_consumers()),
    );

    broker.set("corelog.shards=3");
    broker.crash_and_restart();
    let mut client = broker.client();
    assert_eq!(client.call(&classic.heartbeat(&joined)).error_code, 0);
    assert_eq!(
        client.call(&modern.confirm(&entered)),
        entered.with_assignment(None)
    );
    let after = (
        client.call(&classic.describe()),
        client.call(&modern.describe_consumers()),
    );
    assert_eq!(after, before);
}

#[test]
fn a_session_ends_after_a_restart_although_no_request_comes() {
    let mut broker = Broker::start(&["group.min.session.timeout.ms=1"]);
    let mut client = broker.client();
    let group = client.find_group("group");
    client.settle(&group, &group.join(&[]).with_session_timeout_ms(3000));
    broker.crash_and_restart();
    wait_until("the member is removed", || {
        broker.log().contains("its session timed out")
    });
    let described = broker.client().call(&group.describe());
    assert_eq!(described.groups[0].group_state.as_str(), "Empty");
}

#[test]
fn acknowledged_commits_and_deletions_survive_a_crash_on_every_shard() {
    let mut broker = Broker::start(&["corelog.shards=4"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let groups = Vec::from_iter((0..100).map(|it| client.find_group(&format!("group {it}"))));
    for (offset, group) in (0..).zip(&groups) {
        client.call(&group.commit(&topic, &[(0, offset), (1, offset + 1)]));
    }
    let (deleted, kept) = groups.split_at(40);
    let ids = deleted.iter().map(|group| group.id.clone());
    client.call(&groups[0].delete().with_groups_names(ids.collect()));
    client.call(&kept[0].delete_offsets(&topic, &[0]));

    broker.crash_and_restart();
    let mut client = broker.client();
    assert_eq!(
        client.call(&ListGroupsRequest::default()).groups.len(),
        kept.len()
    );
    assert!(
        deleted
            .iter()
            .all(|group| client.committed(group).is_empty())
    );
    assert_eq!(client.committed(&kept[0]), [41]);
    for (offset, group) in (41..).zip(&kept[1..]) {
        assert_eq!(client.committed(group), [offset, offset + 1]);
    }
}

#[test]
fn the_offsets_topic_is_compacted_and_what_is_left_survives_a_crash() {
    let settings = [
        "offsets.topic.num.partitions=1",
        "log.cleaner.backoff.ms=20",
        "log.retention.check.interval.ms=20",
    ];
    let mut broker = Broker::start(&settings);
    let mut client = broker.client();
    let topic = client.create_topic("events", 2, &[]);
    let [idle, deleted, busy] = ["idle", "deleted", "busy"].map(|id| client.find_group(id));
    let offsets = Topic {
        name: text("__consumer_offsets"),
        id: client.look_up("__consumer_offsets").unwrap().topic_id,
    };
    // This replaces every override, and would leave any other topic deleting all it has.
    let eager = [
        "segment.ms=1",
        "min.cleanable.dirty.ratio=0",
        "retention.ms=1",
    ];
    let altered = client.call(&Resource::new(TOPIC, &offsets.name).replace(&eager));
    assert_eq!(altered.responses[0].error_code, 0);

    let member = client.settle(
        &idle,
        &idle.join(&[&topic]).with_session_timeout_ms(600_000),
    );
    let commit = idle
        .commit(&topic, &[(0, 5), (1, 6)])
        .with_member_id(member.member_id.clone());
    client.call(&commit.with_generation_id_or_member_epoch(member.generation_id));
    client.call(&deleted.commit(&topic, &[(0, 7)]));
    client.call(&deleted.delete());
    let mut last = 0;
    wait_until("most of the commits are compacted away", || {
        last += 1;
        client.call(&busy.commit(&topic, &[(0, last)]));
        let batches = client.read_all(&offsets, 0);
        let records: usize = batches.iter().map(|batch| batch.records.len()).sum();
        last >= 30 && records < last as usize / 2
    });

    for restart in [Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        assert_eq!(client.committed(&idle), [5, 6]);
        assert_eq!(client.committed(&busy), [last]);
        assert!(client.committed(&deleted).is_empty());
        assert_eq!(client.call(&idle.heartbeat(&member)).error_code, 0);
    }
}

#[test]
fn a_request_with_too_many_items_is_refused_whole_and_briefly() {
    const LIMIT: usize = 100_000;
    // With less, so many fields would close the connection.
    let broker = Broker::start(&["corelog.memory.bytes=2147483648"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let group = client.find_group("g");
    client.call(&group.commit(&topic, &[(0, 7)]));
    let ids = vec![group.id.clone(); LIMIT + 1];
    let described = client.call(&group.describe().with_groups(ids[1..].to_vec()));
    assert_eq!(described.groups[0].error_code, 0);

    let keys = vec![group.id.0.clone(); LIMIT + 1];
    let find = FindCoordinatorRequest::default().with_coordinator_keys(keys.clone());
    let found = client.call(&find).coordinators;
    let described = client
        .call(&group.describe().with_groups(ids.clone()))
        .groups;
    assert_eq!([found.len(), described.len()], [LIMIT; 2]);
    let consumers = group.describe_consumers().with_group_ids(ids.clone());
    let delete = group.delete().with_groups_names(ids);
    let list = ListGroupsRequest::default().with_states_filter(keys);
    let mut leave = group.leave(&client, "");
    leave.members = vec![leave.members[0].clone(); LIMIT + 1];
    let wide_fetch = group.fetch(&client, Some((&topic, &vec![0; 4 * LIMIT])));
    let mut long_fetch = group.fetch(&client, None);
    long_fetch.groups = vec![long_fetch.groups[0].clone(); LIMIT + 1];
    let codes = [
        found[0].error_code,
        described[0].error_code,
        client.call(&consumers).groups[0].error_code,
        client.call(&delete).results[0].error_code,
        client.call(&list).error_code,
        client.call(&leave).error_code,
        client.call(&wide_fetch).groups[0].error_code,
        client.call(&long_fetch).groups[0].error_code,
    ];
    assert_eq!(codes, [ResponseError::InvalidRequest.code(); 8]);
    assert_eq!(client.committed(&group), [7]);
}

#[test]
fn a_group_with_a_large_record_survives_a_crash() {
    let mut broker = Broker::start(&["corelog.memory.bytes=176160768", "corelog.shards=1"]);
    let mut client = broker.client();
    let group = client.find_group("group");
    let mut join = group.join(&[]);
    join.protocols[0].metadata = vec![7; 15 << 20].into();
    let member = client.settle(&group, &join);
    broker.crash_and_restart();
    assert_eq!(
        broker.client().call(&group.heartbeat(&member)).error_code,
        0
    );
}

#[test]
fn damaged_offsets_make_their_groups_unavailable_rather_than_forgetful() {
    let mut broker = Broker::start(&["offsets.topic.num.partitions=2"]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    // These hash to partitions 0 and 1.
    let [damaged, intact] = ["b", "a"].map(|id| client.find_group(id));
    for group in [&damaged, &intact] {
        client.call(&group.commit(&topic, &[(0, 7)]));
    }
    broker.stop();
    let segment = broker
        .data()
        .join("__consumer_offsets-0/00000000000000000000.log");
    let original = fs::read(&segment).unwrap();
    let mut flipped = original.clone();
    *flipped.last_mut().unwrap() ^= 1;
    fs::write(&segment, flipped).unwrap();

    broker.launch();
    let mut client = broker.client();
    let answer = client.call(&damaged.fetch(&client, None));
    assert_eq!(
        answer.groups[0].error_code,
        ResponseError::CoordinatorNotAvailable.code()
    );
    assert!(
        broker
            .log()
            .contains("the coordinator of __consumer_offsets-0")
    );
    assert_eq!(client.committed(&intact), [7]);

    fs::write(&segment, original).unwrap();
    assert_eq!(client.committed(&client.find_group("b")), [7]);
}

#[test]
fn a_topic_made_again_inherits_no_offsets() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let group = client.find_group("group");
    client.call(&group.commit(&topic, &[(0, 7)]));
    assert_eq!(client.committed(&group), [7]);
    client.call(&client.deletion_of(&["events"]));
    client.create_topic("events", 1, &[]);
    assert!(client.committed(&group).is_empty());
    broker.crash_and_restart();
    assert!(broker.client().committed(&group).is_empty());
}

#[test]
fn a_client_that_leaves_while_it_waits_to_join_holds_up_nobody() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.pin(ApiKey::JoinGroup, 3);
    let group = client.find_group("group");
    let first = client.settle(&group, &group.join(&[]));
    let mut leaver = client.another();
    leaver.send(&group.join(&[]));
    wait_until("the rebalance starts", || {
        client.call(&group.heartbeat(&first)).error_code != 0
    });
    drop(leaver);
    let rejoined = client.call(&group.join(&[]).with_member_id(first.member_id));
    assert_eq!((rejoined.generation_id, rejoined.members.len()), (2, 2));
}
