//! A lone broker whose files are damaged, and what `corelog log` makes of them.

mod journal;
mod rebuilding;
mod segments;
mod tool;

use std::ops::Range;
use std::path::PathBuf;

use crate::fixture::batch::values;
use crate::fixture::damage::numbered;
use crate::fixture::{Batch, Broker, Topic};

const RECORDS: i64 = 20;

/// A broker with one shard, and so one journal, and a topic of one partition.
struct Stage {
    broker: Broker,
    topic: Topic,
}

impl Stage {
    fn empty(settings: &[&str]) -> Self {
        let broker = Broker::start(&["corelog.shards=1", "log.cleaner.backoff.ms=20"]);
        let topic = broker.client().create_topic("events", 1, settings);
        Self { broker, topic }
    }

    fn running() -> Self {
        let stage = Self::empty(&["index.interval.bytes=200"]);
        (stage.broker.client()).append_numbered(&stage.topic, 0..RECORDS);
        stage
    }

    fn stopped() -> Self {
        let mut stage = Self::running();
        stage.broker.stop();
        stage
    }

    fn segment(&self) -> PathBuf {
        self.broker.first_segment(&self.topic)
    }

    fn own_file(&self, name: &str) -> PathBuf {
        self.broker.data().join("corelog").join(name)
    }

    fn read(&self) -> Vec<String> {
        values(&self.broker.client().read_all(&self.topic, 0))
    }

    fn append(&self, value: &str) -> i64 {
        (self.broker.client()).append(&self.topic, 0, Batch::of([value]))
    }

    /// Starts the broker, which must have all but the `lost` offsets, and give out none again.
    #[track_caller]
    fn assert_starts_without(&mut self, lost: Range<i64>) {
        self.broker.launch();
        let kept = (0..RECORDS).filter(|offset| !lost.contains(offset));
        assert_eq!(self.read(), Vec::from_iter(kept.map(numbered)));
        assert_eq!(self.append("next"), RECORDS);
        self.broker.stop();
        self.broker.assert_verifies();
    }
}
