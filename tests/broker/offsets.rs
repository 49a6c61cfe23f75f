//! Finding offsets by time and by leader epoch. Each start of the broker begins a new epoch.

use kafka_protocol::ResponseError::{FencedLeaderEpoch, UnknownLeaderEpoch};
use kafka_protocol::messages::BrokerId;

use crate::fixture::batch::RECORD_TIME;
use crate::fixture::requests::{EARLIEST, LATEST};
use crate::fixture::{Batch, Broker, Client, Codec, Topic};
use crate::produce::one_partition;

#[test]
fn a_time_finds_the_first_record_at_or_after_it_in_any_segment() {
    let (mut broker, mut client, topic) = one_partition(&["segment.bytes=1048576"]);
    let mut random = fastrand::Rng::with_seed(7);
    let mut times = Vec::new();
    for (number, codec) in (0..90).zip(Codec::ALL.into_iter().cycle()) {
        // Times rise on the whole, but not from one record to the next.
        let mut batch = Batch::timed([0; 3].map(|_| 10 * number + random.i64(0..50)));
        batch.records[0].value = Batch::noise(30_000).records.remove(0).value;
        times.extend(batch.records.iter().map(|record| record.timestamp));
        client.append(&topic, 0, batch.compressed(codec));
    }
    for restart in [|_: &mut _| (), Broker::crash_and_restart, Broker::restart] {
        restart(&mut broker);
        let mut client = broker.client();
        for wanted in (*RECORD_TIME..*RECORD_TIME + 1000).step_by(7) {
            let first = (0..)
                .zip(times.iter().copied())
                .find(|&(_, time)| time >= wanted);
            let found = client.list_offset(&topic, 0, wanted);
            assert_eq!(found.error_code, 0);
            assert_eq!((found.offset, found.timestamp), first.unwrap_or((-1, -1)));
        }
    }
}

fn current_epoch(client: &mut Client, topic: &Topic) -> i32 {
    client.call(&topic.metadata()).topics[0].partitions[0].leader_epoch
}

/// Offsets 0 and 1 are from the first of four epochs, and offset 2 is from the third.
fn four_epochs() -> (Broker, Client, Topic, [i32; 4]) {
    let (mut broker, mut client, topic) = one_partition(&[]);
    let mut epochs = [current_epoch(&mut client, &topic); 4];
    client.append(&topic, 0, Batch::timed([10, 20]));
    for (start, restart) in (1..).zip([Broker::restart, Broker::restart, Broker::crash_and_restart])
    {
        restart(&mut broker);
        client = broker.client();
        epochs[start] = current_epoch(&mut client, &topic);
        if start == 2 {
            client.append(&topic, 0, Batch::timed([30]));
        }
    }
    assert!(epochs[0] >= 0 && epochs.is_sorted_by(|earlier, later| earlier < later));
    (broker, client, topic, epochs)
}

#[test]
fn batches_and_lookups_carry_the_epoch_in_which_the_record_was_written() {
    let (_broker, mut client, topic, [first, _, third, current]) = four_epochs();
    let stored = client
        .read_all(&topic, 0)
        .into_iter()
        .map(|batch| batch.leader_epoch);
    assert_eq!(Vec::from_iter(stored), [first, third]);
    let times = [EARLIEST, *RECORD_TIME + 15, *RECORD_TIME + 25, LATEST];
    let found = times.map(|time| client.list_offset(&topic, 0, time).leader_epoch);
    assert_eq!(found, [first, first, third, current]);
}

#[test]
fn an_epoch_ends_where_the_next_one_in_the_log_starts() {
    let (_broker, mut client, topic, [first, second, third, current]) = four_epochs();
    let ends = [first, second, third, current, current + 1].map(|epoch| {
        let mut answer = client.call(&topic.epoch_end(0, epoch, current));
        let end = answer.topics.remove(0).partitions.remove(0);
        (end.leader_epoch, end.end_offset)
    });
    assert_eq!(
        ends,
        [(first, 2), (first, 2), (third, 3), (current, 3), (-1, -1)]
    );
}

#[test]
fn a_client_with_another_epoch_than_the_leader_s_is_fenced() {
    let (_broker, mut client, topic, [first, .., current]) = four_epochs();
    for (believed, error) in [
        (first, FencedLeaderEpoch.code()),
        (current + 1, UnknownLeaderEpoch.code()),
        (current, 0),
        (-1, 0),
    ] {
        for replica in [BrokerId(-1), BrokerId(-2)] {
            let request = topic.epoch_end(0, first, believed).with_replica_id(replica);
            assert_eq!(
                client.call(&request).topics[0].partitions[0].error_code,
                error
            );
        }
        let mut fetch = topic.fetch([(0, 0)]);
        fetch.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(
            client.call(&fetch).responses[0].partitions[0].error_code,
            error
        );
        let mut lookup = topic.list_offsets([(0, LATEST)]);
        lookup.topics[0].partitions[0].current_leader_epoch = believed;
        assert_eq!(
            client.call(&lookup).topics[0].partitions[0].error_code,
            error
        );
    }
}

#[test]
fn deleted_records_stay_deleted_after_any_restart() {
    let (mut broker, mut client, topic) = one_partition(&[]);
    client.append(&topic, 0, Batch::of(["a", "b", "c"]));
    for (start, restart) in (1..).zip([Broker::crash_and_restart, Broker::restart]) {
        broker.client().call(&topic.delete_records([(0, start)]));
        restart(&mut broker);
        assert_eq!(
            broker.client().list_offset(&topic, 0, EARLIEST).offset,
            start
        );
    }
}
