//! Topics and producer ids through restarts, crashes, deletion and large numbers.

use std::collections::HashSet;
use std::fs;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::CreatableTopicConfig;
use kafka_protocol::messages::{ApiKey, DescribeLogDirsRequest, MetadataRequest};

use crate::fixture::batch::values;
use crate::fixture::topics::{creatable, creation, grown, growth, metadata_of};
use crate::fixture::{Batch, Broker, Client, text, wait_until};

const ENDINGS: [fn(&mut Broker); 2] = [Broker::restart, Broker::crash_and_restart];

fn topic_names(client: &mut Client) -> HashSet<String> {
    let topics = client
        .call(&MetadataRequest::default().with_topics(None))
        .topics;
    topics
        .iter()
        .map(|it| it.name.as_ref().unwrap().to_string())
        .collect()
}

#[test]
fn a_restart_keeps_the_cluster_and_its_topics_and_raises_leader_epochs() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    client.create_topic("events", 2, &[]);
    client.call(&growth([grown("events", 3)]));
    let mut expected = client.call(&metadata_of(&["events"]));
    assert_eq!(expected.topics[0].partitions.len(), 3);

    for (epoch, restart) in (1..).zip(ENDINGS) {
        restart(&mut broker);
        for partition in &mut expected.topics[0].partitions {
            partition.leader_epoch = epoch;
        }
        assert_eq!(broker.client().call(&metadata_of(&["events"])), expected);
    }
}

#[test]
fn no_producer_id_is_issued_twice() {
    let mut broker = Broker::start(&[]);
    let mut issued = HashSet::new();
    for restart in ENDINGS.repeat(2) {
        // Enough connections to reach each shard, and enough calls to use up a block.
        let mut clients = [(); 4].map(|()| broker.client());
        for _ in 0..600 {
            for client in &mut clients {
                assert!(issued.insert(client.new_producer()));
            }
        }
        restart(&mut broker);
    }
}

#[test]
fn a_crash_amid_creations_keeps_each_one_that_was_answered() {
    let mut broker = Broker::start(&[]);
    let mut answered = HashSet::new();
    for round in 0..5 {
        let mut client = broker.client();
        let names = (0..300).map(|number| format!("topic-{round}-{number}"));
        let sent: Vec<_> = names
            .map(|name| client.send(&creation([creatable(&name, 20)])))
            .collect();
        for pending in sent.into_iter().take(50 * round + 1) {
            let created = client.receive(pending).topics.remove(0);
            assert_eq!(created.error_code, 0);
            answered.insert(created.name.to_string());
        }
        broker.crash_and_restart();
        assert!(topic_names(&mut broker.client()).is_superset(&answered));
    }
}

#[test]
fn a_topic_made_again_holds_nothing_of_the_deleted_one() {
    for restart in ENDINGS {
        let mut broker = Broker::start(&[]);
        let mut client = broker.client();
        let old = client.create_topic("events", 2, &[]);
        for partition in 0..2 {
            client.append(&old, partition, Batch::of(["old", "older"]));
        }
        client.call(&client.deletion_of(&["events"]));
        let new = client.create_topic("events", 1, &[]);
        assert_eq!(client.append(&new, 0, Batch::of(["new"])), 0);
        let stale = client.produce(&old, 0, Batch::of(["late"]));
        assert_eq!(stale.error_code, ResponseError::UnknownTopicId.code());

        restart(&mut broker);
        assert_eq!(values(&broker.client().read_all(&new, 0)), ["new"]);
        let leftover = broker.data().join("events-1");
        wait_until("the old partition is removed", || !leftover.exists());
    }
}

#[test]
fn of_clients_that_race_to_create_a_topic_one_wins() {
    let broker = Broker::start(&[]);
    let mut clients = [(); 16].map(|()| broker.client());
    let sent = clients
        .each_mut()
        .map(|it| it.send(&creation([creatable("prize", 1)])));
    let answers = clients
        .iter_mut()
        .zip(sent)
        .map(|(client, it)| client.receive(it));
    let winners = answers.filter(|answer| answer.topics[0].error_code == 0);
    assert_eq!(winners.count(), 1);
}

#[test]
fn ten_thousand_topics_and_a_topic_of_ten_thousand_partitions_survive_a_crash() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    let wide = client.create_topic("wide", 10_000, &[]);
    client.append(&wide, 9_999, Batch::of(["last"]));
    let names: Vec<_> = (0..10_000)
        .map(|number| format!("topic-{number}"))
        .collect();
    client.call(&metadata_of(
        &names.iter().map(String::as_str).collect::<Vec<_>>(),
    ));

    broker.crash_and_restart();
    let mut client = broker.client();
    assert_eq!(topic_names(&mut client).len(), 10_001);
    assert_eq!(values(&client.read_all(&wide, 9_999)), ["last"]);
}

#[test]
fn automatic_creation_follows_the_settings() {
    let mut broker = Broker::start(&["num.partitions=3", "offsets.topic.num.partitions=5"]);
    let mut client = broker.client();
    client.call(&metadata_of(&["events", "__consumer_offsets"]));
    assert_eq!(client.look_up("events").unwrap().partitions.len(), 3);
    let offsets = client.look_up("__consumer_offsets").unwrap();
    assert_eq!((offsets.partitions.len(), offsets.is_internal), (5, true));

    broker.set("auto.create.topics.enable=false");
    broker.restart();
    broker.client().call(&metadata_of(&["other"]));
    assert_eq!(broker.client().look_up("other"), None);
}

#[test]
fn a_refusal_that_quotes_the_longest_string_is_still_answered() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    client.pin(ApiKey::CreateTopics, 2);
    let setting = CreatableTopicConfig::default().with_name(text(&"é".repeat(16_383)));
    let request = creation([creatable("events", 1).with_configs(vec![setting.with_value(None)])]);
    let code = client.call(&request).topics[0].error_code;
    assert_eq!(code, ResponseError::InvalidConfig.code());
}

#[test]
fn deletion_can_be_turned_off() {
    let broker = Broker::start(&["delete.topic.enable=false"]);
    let mut client = broker.client();
    client.create_topic("events", 1, &[]);
    let refused = client
        .call(&client.deletion_of(&["events"]))
        .responses
        .remove(0);
    assert_eq!(
        refused.error_code,
        ResponseError::TopicDeletionDisabled.code()
    );
    assert!(client.look_up("events").is_some());
}

#[test]
fn each_partition_is_reported_in_its_log_dir_with_the_size_of_its_segment() {
    let mut broker = Broker::prepare(&[]);
    let [first, second] = ["first", "second"].map(|name| broker.scratch(name));
    broker.set(&format!(
        "log.dirs={},{}",
        first.display(),
        second.display()
    ));
    broker.launch();
    let mut client = broker.client();
    let topic = client.create_topic("events", 8, &[]);
    for partition in 0..8 {
        client.append(&topic, partition, Batch::noise(1000 << partition));
    }
    let log_dirs = client
        .call(&DescribeLogDirsRequest::default().with_topics(None))
        .results;
    broker.stop();

    let mut reported = 0;
    for (log_dir, path) in log_dirs.iter().zip([first, second]) {
        assert_eq!(log_dir.log_dir.as_str(), path.to_str().unwrap());
        assert!((1..=log_dir.total_bytes).contains(&log_dir.usable_bytes));
        for partition in &log_dir.topics[0].partitions {
            let index = partition.partition_index;
            let segment = path.join(format!("events-{index}/00000000000000000000.log"));
            assert_eq!(
                partition.partition_size as u64,
                fs::metadata(segment).unwrap().len()
            );
            reported += 1;
        }
    }
    assert_eq!(reported, 8);
}
