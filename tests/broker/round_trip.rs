//! What librdkafka produces, it consumes: with every codec, `acks` and number of shards.

use rdkafka::consumer::{CommitMode, Consumer};

use crate::fixture::{Broker, Codec};
use crate::librdkafka::{Producer, consume, subscribe};

const RECORDS: usize = 5_000;
const PARTITIONS: i32 = 6;

#[test]
fn default_clients_work_on_an_automatically_created_topic() {
    let broker = Broker::start(&[]);
    let produced = Producer::new(&broker, &[]).fill("events", RECORDS);
    let consumer = subscribe(&broker, "readers", "events", &[]);
    assert_eq!(consume(&consumer, RECORDS), produced);
}

#[test]
fn every_codec_is_stored_as_sent_and_read_back() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    for (name, codec) in [
        ("none", Codec::None),
        ("gzip", Codec::Gzip),
        ("snappy", Codec::Snappy),
        ("lz4", Codec::Lz4),
        ("zstd", Codec::Zstd),
    ] {
        let topic = client.create_topic(name, PARTITIONS, &[]);
        let producer = Producer::new(&broker, &[&format!("compression.type={name}")]);
        let produced = producer.fill(name, RECORDS);
        let consumer = subscribe(&broker, name, name, &["check.crcs=true"]);
        assert_eq!(consume(&consumer, RECORDS), produced);

        // librdkafka leaves a batch uncompressed if that is smaller, so look at the largest.
        let stored = client.read_all(&topic, 0);
        let largest = stored.iter().max_by_key(|batch| batch.count).unwrap();
        assert_eq!(largest.codec, codec);
    }
}

#[test]
fn every_acks_setting_delivers_on_any_number_of_shards() {
    for shards in [1, 2, 4] {
        let broker = Broker::start(&[&format!("corelog.shards={shards}")]);
        for setting in ["acks=0", "acks=1", "acks=all", "enable.idempotence=true"] {
            let name = setting.replace('=', "-");
            broker.client().create_topic(&name, PARTITIONS, &[]);
            let producer = Producer::new(&broker, &[setting]);
            let produced = producer.fill(&name, RECORDS);
            let consumed = consume(&subscribe(&broker, &name, &name, &[]), RECORDS);

            // Without an acknowledgement the producer learns no offsets.
            let [produced, consumed] = [produced, consumed].map(|mut records| {
                if setting == "acks=0" {
                    records.iter_mut().for_each(|record| record.offset = -1);
                    records.sort();
                }
                records
            });
            assert_eq!(consumed, produced, "{setting} on {shards} shards");
        }
    }
}

#[test]
fn records_and_committed_offsets_survive_changes_of_the_shard_count() {
    let mut broker = Broker::start(&["corelog.shards=2"]);
    broker.client().create_topic("events", PARTITIONS, &[]);
    let mut everything = Vec::new();
    for (shards, end) in [
        (4, Broker::stop as fn(&mut Broker)),
        (1, Broker::kill),
        (3, Broker::kill),
        (2, Broker::stop),
    ] {
        let produced = Producer::new(&broker, &[]).fill("events", RECORDS);
        end(&mut broker);
        broker.set(&format!("corelog.shards={shards}"));
        broker.launch();

        let consumer = subscribe(&broker, "resuming", "events", &[]);
        assert_eq!(consume(&consumer, RECORDS), produced, "on {shards} shards");
        consumer.commit_consumer_state(CommitMode::Sync).unwrap();
        everything.extend(produced);
    }
    everything.sort();
    let consumer = subscribe(&broker, "late", "events", &[]);
    assert_eq!(consume(&consumer, everything.len()), everything);
}
