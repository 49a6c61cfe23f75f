//! Clients that would each take several times the budget, if the broker let them.

use std::io::Write;
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::{InitProducerIdRequest, ProduceRequest};
use kafka_protocol::protocol::Request;

use crate::fixture::client::{api_versions, frame};
use crate::fixture::configs::{Resource, TOPIC};
use crate::fixture::groups::Group;
use crate::fixture::leadership::PREFERRED;
use crate::fixture::requests::LATEST;
use crate::fixture::topics::metadata_of;
use crate::fixture::transactions::{Flow, Transactor};
use crate::fixture::{Batch, Broker, Client, Codec, Topic, text};

const MIB: usize = 1 << 20;
const LARGE_BATCH_SIZE: usize = 900_000;
const BACKLOG_BATCHES: i64 = 40;
const WIDE_PARTITIONS: i32 = 500;

/// It returns the connections that it leaves open.
pub type Load = fn(&Target) -> Vec<Client>;

pub struct Target<'a> {
    broker: &'a Broker,
    shards: usize,
    backlog: Topic,
    quiet: Topic,
    wide: Topic,
}

impl<'a> Target<'a> {
    pub fn new(broker: &'a Broker, shards: usize) -> Self {
        let mut client = broker.client();
        let backlog = client.create_topic("backlog", 1, &[]);
        let batch = Batch::noise(LARGE_BATCH_SIZE).encode();
        for _ in 0..BACKLOG_BATCHES {
            client.append(&backlog, 0, batch.clone());
        }
        Self {
            broker,
            shards,
            backlog,
            quiet: client.create_topic("quiet", 2, &[]),
            wide: client.create_topic("wide", WIDE_PARTITIONS, &[]),
        }
    }

    /// Has each of `count` connections do `work` with its number, on a thread of its own.
    fn at_once(&self, count: usize, work: impl Fn(&mut Client, usize) + Sync) -> Vec<Client> {
        let mut clients = Vec::from_iter((0..count).map(|_| self.broker.client()));
        thread::scope(|scope| {
            for (number, client) in clients.iter_mut().enumerate() {
                let work = &work;
                scope.spawn(move || work(client, number));
            }
        });
        clients
    }

    /// Encoding takes a test longer than answering takes the broker, so it is done once.
    fn framed(&self, request: &impl Request) -> Vec<u8> {
        frame(&self.broker.client().encode(request).0)
    }
}

/// Each is answered once, and then has a fetch waiting.
pub fn ten_thousand_connections(target: &Target) -> Vec<Client> {
    let fetch = target.quiet.fetch([(0, 0), (1, 0)]).with_min_bytes(1);
    let fetch = target.framed(&fetch.with_max_wait_ms(i32::MAX));
    let greeting = target.framed(&api_versions());
    let mut clients = Vec::from_iter((0..10_000).map(|_| target.broker.client()));
    for client in &mut clients {
        client.write_bytes(&greeting).unwrap();
    }
    for client in &mut clients {
        client.read_frame().unwrap();
        client.write_bytes(&fetch).unwrap();
    }
    clients
}

/// Each asks for far more than the kernel's buffers take: records, or the metadata of all topics.
pub fn clients_that_never_read(target: &Target) -> Vec<Client> {
    let metadata = target.framed(&target.wide.metadata()).repeat(400);
    let deaf = (0..300).map(|number| {
        let mut client = target.broker.client();
        let mut fetch = target.backlog.fetch([(0, number % BACKLOG_BATCHES)]);
        fetch.topics[0].partitions[0].partition_max_bytes = i32::MAX;
        let requests = match number % 30 {
            0 => metadata.clone(),
            _ => target.framed(&fetch).repeat(20),
        };
        client.write_bytes(&requests).unwrap();
        client
    });
    deaf.collect()
}

/// Each stops short of what it announced, by nearly all of it or by one byte.
pub fn frames_that_never_finish(target: &Target) -> Vec<Client> {
    let sizes = [16_000, MIB, 3 * MIB, 13 * MIB, 35 * MIB];
    let frames = sizes.map(|size| frame(&vec![0; size]));
    let mut senders = Vec::new();
    for frame in frames.iter().cycle().take(100) {
        for sent in [4, frame.len() - 1] {
            let client = target.broker.client();
            client.stream().set_nonblocking(true).unwrap();
            senders.push((client, &frame[..sent]));
        }
    }
    // The broker leaves most of them unread, so there is no end to wait for.
    for _ in 0..50 {
        for (client, unsent) in &mut senders {
            *unsent = &unsent[client.stream().write(unsent).unwrap_or(0)..];
        }
        thread::sleep(Duration::from_millis(10));
    }
    senders.into_iter().map(|(client, _)| client).collect()
}

/// Each is within `max.message.bytes`, and expands to 80 MiB or far more.
pub fn decompression_bombs(target: &Target) -> Vec<Client> {
    let bombs = [
        (Codec::Gzip, Codec::Gzip.compress(&vec![0; MIB]).repeat(80)),
        (
            Codec::Zstd,
            Codec::Zstd.compress(&vec![0; MIB]).repeat(10_000),
        ),
        (Codec::Lz4, Codec::Lz4.compress(&vec![0; 200 * MIB])),
    ];
    let bombs =
        bombs.map(|(codec, body)| Batch::of([""]).compressed(codec).encode_with_body(&body));
    target.at_once(9, |client, number| {
        for _ in 0..10 {
            let answer = client.produce(&target.wide, 0, bombs[number % bombs.len()].clone());
            assert_eq!(answer.error_code, ResponseError::MessageTooLarge.code());
            assert!(answer.error_message.unwrap().contains("expands"));
        }
    })
}

/// Requests of about this many fields, each of which gets an error or a part of the answer.
fn long_requests(target: &Target, fields: i32) -> [Vec<u8>; 6] {
    let wide = &target.wide;
    let names = Vec::from_iter((0..fields / 3).map(|number| format!("missing-{number}")));
    let metadata = metadata_of(&Vec::from_iter(names.iter().map(String::as_str)));
    let mut settings = Resource::new(TOPIC, "wide").describe(&[]);
    settings.resources = vec![settings.resources[0].clone(); fields as usize / 5];
    [
        target.framed(&wide.election(PREFERRED, &Vec::from_iter(0..fields))),
        target.framed(&metadata.with_allow_auto_topic_creation(false)),
        target.framed(&wide.fetch((0..fields / 8).map(|index| (index, i64::MAX)))),
        target.framed(&wide.list_offsets((0..fields / 4).map(|index| (index, LATEST)))),
        target.framed(&wide.produce((0..fields / 3).map(|index| (index, Bytes::new())))),
        target.framed(&settings),
    ]
}

/// Arrays that are just short enough to be answered, and ones that are too long.
pub fn huge_arrays(target: &Target) -> Vec<Client> {
    let wide = &target.wide;
    let answered = long_requests(target, if target.shards == 1 { 100_000 } else { 40_000 });
    let too_long = target.framed(&wide.election(PREFERRED, &vec![0; 2_000_000]));
    let mut only_claimed = target.framed(&wide.election(PREFERRED, &[0; 4]));
    let count = only_claimed.len() - 23;
    only_claimed[count..count + 5].copy_from_slice(&[0xff, 0xff, 0xff, 0xff, 0x07]);
    target.at_once(18, |client, number| {
        for _ in 0..2 {
            client
                .write_bytes(&answered[number % answered.len()])
                .unwrap();
            client.read_frame().unwrap();
        }
        client.write_bytes(&only_claimed).unwrap();
        assert!(client.gets_closed());
        // It may have to queue behind frames that never finish.
        *client = client.another();
        client
            .stream()
            .set_write_timeout(Some(Duration::from_millis(200)))
            .unwrap();
        if client.write_bytes(&too_long).is_ok() {
            let is_pending = client.is_silent_for(Duration::from_millis(200));
            assert!(is_pending || client.gets_closed());
        }
    })
}

/// Each id sends one batch. The first are stored, and the last refused.
pub fn a_million_producer_ids(target: &Target) -> Vec<Client> {
    const PARTITIONS: i64 = 100;
    const REQUESTS: i64 = 5_000;
    const FIRST_ID: i64 = 0x1234_5678_9a00_0000;
    let topic = target
        .broker
        .client()
        .create_topic("ids", PARTITIONS as i32, &[]);
    let request = |first: i64| {
        let batch = |index| Batch::of([""]).from_producer(FIRST_ID + first + index, 0, 0);
        topic.produce((0..PARTITIONS).map(|index| (index as i32, batch(index))))
    };
    let code = |client: &mut Client, request: &ProduceRequest| {
        client.call(request).responses[0].partition_responses[0].error_code
    };
    assert_eq!(code(&mut target.broker.client(), &request(-PARTITIONS)), 0);
    let template = target.framed(&request(0));
    let size = Batch::of([""]).encode().len();
    let is_id = |bytes: &[u8]| bytes.starts_with(&FIRST_ID.to_be_bytes()[..7]);
    let starts = template.windows(8).enumerate().filter(|(_, it)| is_id(it));
    let starts = Vec::from_iter(starts.map(|(at, _)| at - Batch::PRODUCER_ID_AT));
    assert_eq!(starts.len() as i64, PARTITIONS);
    target.at_once(2, |client, number| {
        let mut frame = template.clone();
        let mut id = FIRST_ID + number as i64 * REQUESTS * PARTITIONS;
        for _ in 0..REQUESTS / 50 {
            for _ in 0..50 {
                for &start in &starts {
                    Batch::restamp(&mut frame[start..start + size], id);
                    id += 1;
                }
                client.write_bytes(&frame).unwrap();
            }
            (0..50).for_each(|_| drop(client.read_frame().unwrap()));
        }
        let refusal = code(client, &request(2 * REQUESTS * PARTITIONS));
        assert_eq!(refusal, ResponseError::NotEnoughReplicas.code());
    })
}

/// Makes up long ids until the broker has refused many of each kind.
pub fn endless_groups_and_transactional_ids(target: &Target) -> Vec<Client> {
    Transactor::start(&target.broker.address(), "first", Flow::Classic);
    target.at_once(8, |client, sender| {
        let (mut refused, padding) = (0, "x".repeat(30_000));
        for number in 0..5_000 {
            let id = format!("{sender}-{number}-{padding}");
            let code = match sender % 2 {
                0 => {
                    let commit = Group::named(&id).commit(&target.quiet, &[(0, 0)]);
                    client.call(&commit).topics[0].partitions[0].error_code
                }
                _ => {
                    let init = InitProducerIdRequest::default().with_transaction_timeout_ms(1_000);
                    (client.call(&init.with_transactional_id(Some(text(&id))))).error_code
                }
            };
            refused += usize::from(code == ResponseError::CoordinatorNotAvailable.code());
            if refused == 100 {
                return;
            }
        }
        panic!("600 MB of ids were taken");
    })
}

/// They read no answer until all is sent: large batches, or small ones for many partitions.
pub fn producers_faster_than_the_disk(target: &Target) -> Vec<Client> {
    const REQUESTS: usize = 12;
    let (large, small) = (Batch::noise(LARGE_BATCH_SIZE), Batch::noise(1_800).encode());
    let spread = (0..WIDE_PARTITIONS).map(|index| (index, small.clone()));
    let frames = [
        target.wide.produce([(1, large)]),
        target.wide.produce(spread),
    ];
    let frames = frames.map(|request| target.framed(&request));
    let mut clients = target.at_once(64, |client, number| {
        let frame = &frames[usize::from(number % 4 > 0)];
        (0..REQUESTS).for_each(|_| client.write_bytes(frame).unwrap());
        (0..REQUESTS).for_each(|_| drop(client.read_frame().unwrap()));
    });
    let stored = clients[0].end_offset(&target.wide, 1);
    assert_eq!(stored, 64 * REQUESTS as i64);
    clients
}
