//! Adds to the history what each replica holds once the writers have ended.

use std::collections::BTreeMap;

use rdkafka::consumer::{BaseConsumer, Consumer};
use rdkafka::error::KafkaError;

use super::readers::{CONSUMING, POLL_TIMEOUT};
use super::run::{INPUT, OUTPUT, Run, TABLE, all_partitions, decode, hope_for};
use crate::fixture::cluster::NodeId;
use crate::fixture::configs::{Resource, TOPIC};
use crate::fixture::requests::{LATEST, batches};
use crate::fixture::transactions::READ_COMMITTED;
use crate::fixture::{Batch, Cluster, Topic, eventually, wait_until};
use crate::history::{Outcome, Partition, Served, Stored};

const READ_UNCOMMITTED: i8 = 0;

/// Waits until the cleaner has dropped a tombstone, without which the run would prove little of it.
pub fn wait_for_compaction(cluster: &Cluster, run: &Run) {
    let (partition, offset) = eventually("a tombstone is acknowledged", || {
        let history = run.history();
        let mut sends = history.sends.values();
        let tombstone = sends.find(|send| {
            send.change.is_some_and(|it| it.deletes) && history.fate(send) == Outcome::Ok
        })?;
        Some((tombstone.partition.index, tombstone.offset?))
    });
    let topic = &run.topics[TABLE];
    wait_until("the first tombstone is compacted away", || {
        let answer = (cluster.leader_client(topic, partition)).fetch(topic, partition, offset);
        batches(&answer).first().is_some_and(|batch| {
            let mut records = batch.records.iter();
            records.all(|record| batch.base_offset + record.offset_delta != offset)
        })
    });
}

/// A reader that is slower than `delete.retention.ms` could see a value and miss its tombstone.
pub fn stop_compaction(cluster: &Cluster, run: &Run) {
    let table = Resource::new(TOPIC, run.name_of(TABLE));
    cluster.client().set_config(&table, "cleanup.policy=delete");
}

/// Makes each replica the leader in turn, since only then does it show what it takes for aborted.
pub fn read_each_replica(cluster: &Cluster, run: &Run) {
    for broker in cluster.state(&run.topics[INPUT], 0).replicas {
        for partition in all_partitions() {
            cluster.elect(&run.topics[partition.topic], partition.index, broker);
        }
        let served = all_partitions().map(|partition| ends(cluster, run, broker, partition));
        let mut served = BTreeMap::from_iter(served.map(|served| (served.partition, served)));

        let settings = [
            &CONSUMING[..],
            &["group.id=audit", "enable.partition.eof=true"],
        ]
        .concat();
        let source: BaseConsumer = run.config(&settings).create().unwrap();
        let starts = all_partitions().map(|partition| partition.at(0));
        source.assign(&run.partition_list(starts)).unwrap();
        let mut unfinished = served.len();
        wait_until("every partition is read to its end", || {
            while let Some(polled) = source.poll(POLL_TIMEOUT) {
                match polled.as_ref().map(decode) {
                    Ok((place, value)) => {
                        let records = &mut served.get_mut(&place.partition).unwrap().records;
                        records.insert(place.offset, value);
                    }
                    Err(KafkaError::PartitionEOF(_)) => unfinished -= 1,
                    // Such as a broker in the bootstrap list that has left.
                    Err(_) => {}
                }
            }
            unfinished == 0
        });
        run.history().served.extend(served.into_values());
    }
}

/// A partition's ends, once its transactions have had the time to time out.
fn ends(cluster: &Cluster, run: &Run, broker: NodeId, partition: Partition) -> Served {
    let end = |isolation| {
        end(
            cluster,
            &run.topics[partition.topic],
            partition.index,
            isolation,
        )
    };
    hope_for(|| end(READ_COMMITTED) == end(READ_UNCOMMITTED));
    Served {
        broker,
        partition,
        records: BTreeMap::new(),
        high_watermark: end(READ_UNCOMMITTED),
        last_stable: end(READ_COMMITTED),
    }
}

fn end(cluster: &Cluster, topic: &Topic, partition: i32, isolation: i8) -> i64 {
    let request = topic
        .list_offsets([(partition, LATEST)])
        .with_isolation_level(isolation);
    eventually("the leader tells where the log ends", || {
        let answer = cluster.leader_client(topic, partition).call(&request);
        let answer = &answer.topics[0].partitions[0];
        (answer.error_code == 0).then_some(answer.offset)
    })
}

/// Reads the segments of every replica, those of the coordinators' topics too.
pub fn read_files(cluster: &Cluster, run: &Run) {
    for name in [
        INPUT,
        OUTPUT,
        TABLE,
        "__consumer_offsets",
        "__transaction_state",
    ] {
        let topic = (run.topics.get(name).cloned()).unwrap_or_else(|| cluster.topic(name));
        let states = cluster
            .view_of(cluster.healthy_brokers()[0], &topic)
            .unwrap();
        for (index, state) in (0..).zip(states) {
            assert_eq!(state.replicas.len(), 3, "replicas of {name}");
            let mut stored = Stored {
                partition: Partition { topic: name, index },
                is_compacted: ![INPUT, OUTPUT].contains(&name),
                high_watermark: end(cluster, &topic, index, READ_UNCOMMITTED),
                replicas: BTreeMap::new(),
            };
            for broker in state.replicas {
                let batches = stored.replicas.entry(broker).or_default();
                hope_for(|| {
                    *batches = cluster.replica(broker, &topic, index);
                    batches.last().map_or(0, Batch::next_offset) >= stored.high_watermark
                });
            }
            run.history().stored.push(stored);
        }
    }
}
