//! A well-behaved producer and consumer, whose every request must succeed, and soon.

use std::time::{Duration, Instant};

use crate::fixture::groups::Group;
use crate::fixture::requests::batches;
use crate::fixture::{Batch, Broker, Client, Topic};

/// Below the time after which the broker closes stalled peers, so progress cannot depend on that.
const ROUND_MAX: Duration = Duration::from_secs(9);

/// One of each size that the broker reads and answers in its own way.
const BATCH_SIZES: [usize; 3] = [100, 10_000, 500_000];

pub struct Witness {
    producer: Client,
    producer_id: i64,
    consumer: Client,
    topic: Topic,
    group: Group,
    batches: [Batch; 3],
    pub rounds: i32,
    pub longest_round: Duration,
}

impl Witness {
    /// Returns after its first round, by when the broker knows its producer and its group.
    pub fn new(broker: &Broker) -> Self {
        let mut producer = broker.client();
        let mut witness = Self {
            topic: producer.create_topic("witness", 1, &[]),
            group: producer.find_group("witness"),
            producer_id: producer.new_producer(),
            producer,
            consumer: broker.client(),
            batches: BATCH_SIZES.map(Batch::noise),
            rounds: 0,
            longest_round: Duration::ZERO,
        };
        witness.round();
        witness
    }

    /// Goes on with new connections and a new producer id, as a restarted application would.
    pub fn restart(&mut self) {
        (self.producer, self.consumer) = (self.producer.another(), self.consumer.another());
        self.producer_id = self.producer.new_producer();
    }

    /// Writes a batch, reads it back, and commits its offset.
    pub fn round(&mut self) {
        let (began, offset) = (Instant::now(), i64::from(self.rounds));
        let batch = &self.batches[self.rounds as usize % BATCH_SIZES.len()];
        let sent = (batch.clone()).from_producer(self.producer_id, 0, self.rounds);
        assert_eq!(self.producer.append(&self.topic, 0, sent), offset);
        let fetched = loop {
            let answer = self.consumer.fetch(&self.topic, 0, offset);
            assert_eq!(answer.error_code, 0);
            assert!(began.elapsed() < ROUND_MAX, "offset {offset} is held up");
            if let Some(fetched) = batches(&answer).pop() {
                break fetched;
            }
        };
        assert!(fetched.records == batch.records);
        let commit = self.group.commit(&self.topic, &[(0, offset + 1)]);
        let committed = self.consumer.call(&commit);
        assert_eq!(committed.topics[0].partitions[0].error_code, 0);
        assert!(began.elapsed() < ROUND_MAX, "commit {offset} is held up");
        self.rounds += 1;
        self.longest_round = self.longest_round.max(began.elapsed());
    }
}
