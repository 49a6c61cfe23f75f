//! `kill -9` under load loses nothing that was acknowledged, and retries repeat nothing.

use std::collections::VecDeque;
use std::io;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use crate::fixture::{Batch, Broker, Client, Record, Topic, wait_until};
use crate::librdkafka::{Producer, consume, subscribe};

const CRASHES: usize = 20;
const PARTITIONS: i32 = 4;
const IN_FLIGHT: usize = 5;

/// Lets the load know when to end, and the crashes know that it is running.
#[derive(Default)]
struct Progress {
    steps: AtomicUsize,
    over: AtomicBool,
}

impl Progress {
    /// Kills the broker again and again at random moments, with a new shard count each time.
    fn crash_repeatedly(&self, broker: &mut Broker, steps_between: usize) {
        // The load must also end if this panics.
        struct Ending<'a>(&'a AtomicBool);
        impl Drop for Ending<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let _ending = Ending(&self.over);

        for crash in 0..CRASHES {
            let goal = self.steps.load(Relaxed) + steps_between;
            wait_until("the load is running", || self.steps.load(Relaxed) >= goal);
            thread::sleep(Duration::from_millis(fastrand::u64(..30)));
            broker.set(&format!("corelog.shards={}", 1 + crash % 3));
            broker.crash_and_restart();
        }
    }
}

/// An idempotent producer of one partition, which retries what it has no answer to.
struct Writer<'a> {
    topic: &'a Topic,
    partition: i32,
    producer: i64,
    /// Batch number `n` has sequence `n` and, since it writes alone, must get offset `n`.
    acknowledged: i32,
}

impl Writer<'_> {
    /// Mostly small batches, which go through the journal, and some that go straight to a segment.
    fn batch(&self, number: i32) -> Batch {
        let mut random = fastrand::Rng::with_seed((number * PARTITIONS + self.partition) as u64);
        let largest = if random.u8(..10) == 0 { 400_000 } else { 5000 };
        let value = vec![random.u8(..); random.usize(..largest)];
        let record = Record::new(value).keyed(number.to_be_bytes());
        Batch::new([record]).from_producer(self.producer, 0, number)
    }

    /// Keeps the connection full of requests until the load is over or the connection breaks.
    fn write(&mut self, address: SocketAddr, progress: &Progress) -> io::Result<()> {
        let mut client = Client::try_connect(address)?;
        let mut in_flight = VecDeque::new();
        let mut ending = false;
        loop {
            while in_flight.len() < IN_FLIGHT && !ending {
                let batch = self.batch(self.acknowledged + in_flight.len() as i32);
                in_flight
                    .push_back(client.try_send(&self.topic.produce([(self.partition, batch)]))?);
            }
            ending = progress.over.load(Relaxed);
            let Some(oldest) = in_flight.pop_front() else {
                return Ok(());
            };
            let answer = client.try_receive(oldest)?;
            let answer = &answer.responses[0].partition_responses[0];
            let outcome = (answer.error_code, answer.base_offset);
            assert_eq!(outcome, (0, self.acknowledged.into()), "{answer:?}");
            self.acknowledged += 1;
            progress.steps.fetch_add(1, Relaxed);
        }
    }

    fn run(mut self, address: SocketAddr, progress: &Progress) -> Self {
        wait_until("the writer's last batch is acknowledged", || {
            self.write(address, progress).is_ok()
        });
        self
    }
}

#[test]
fn twenty_kills_lose_and_repeat_nothing_from_pipelined_producers() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", PARTITIONS, &["segment.bytes=1048576"]);
    let (address, progress) = (broker.address(), &Progress::default());

    let writers = thread::scope(|scope| {
        let threads = Vec::from_iter((0..PARTITIONS).map(|partition| {
            let writer = Writer {
                topic: &topic,
                partition,
                producer: client.new_producer(),
                acknowledged: 0,
            };
            scope.spawn(move || writer.run(address, progress))
        }));
        progress.crash_repeatedly(&mut broker, 50);
        Vec::from_iter(threads.into_iter().map(|thread| thread.join().unwrap()))
    });

    broker.crash_and_restart();
    for writer in writers {
        let log = broker.client().read_all(&topic, writer.partition);
        assert_eq!(log.len(), writer.acknowledged as usize);
        for (number, stored) in (0..).zip(log) {
            assert_eq!(stored.base_offset, i64::from(number));
            let intact = stored.records == writer.batch(number).records;
            assert!(intact, "offset {number} of partition {}", writer.partition);
        }
    }
}

#[test]
fn twenty_kills_lose_and_repeat_nothing_from_librdkafka() {
    let mut broker = Broker::start(&[]);
    broker.client().create_topic("events", PARTITIONS, &[]);
    let impatient = [
        "enable.idempotence=true",
        "linger.ms=0",
        "reconnect.backoff.ms=5",
        "reconnect.backoff.max.ms=20",
        "retry.backoff.ms=5",
        "retry.backoff.max.ms=20",
    ];
    let producer = Producer::new(&broker, &impatient);
    let progress = Progress::default();

    let mut acknowledged = Vec::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            while !progress.over.load(Relaxed) {
                for _ in 0..200 {
                    producer.send("events", &fastrand::u128(..).to_string());
                }
                acknowledged.extend(producer.flush());
                progress.steps.fetch_add(1, Relaxed);
            }
        });
        progress.crash_repeatedly(&mut broker, 2);
    });

    acknowledged.sort();
    let consumer = subscribe(&broker, "auditor", "events", &[]);
    assert!(consume(&consumer, acknowledged.len()) == acknowledged);
    let next = producer.fill("events", 100);
    assert_eq!(consume(&consumer, next.len()), next, "the log held more");
}
