//! A real store on a real shard, in a folder under `target`.
//!
//! Each sample is one message to the shard, so it repeats its operation enough to hide that.

use std::cell::RefCell;
use std::hint::black_box;
use std::rc::Rc;

use corelog::model::{LeaderEpoch, Offset, PartitionId, ShardId, TopicId};
use corelog::record::{Batch, Codec};
use corelog::runtime::{self, Durability, RingDisk};
use corelog::storage::{self, Bound, Changes, Log, Resources, SegmentLimits, Store, Subscription};
use divan::Bencher;
use divan::counter::{BytesCount, ItemsCount};
use futures::executor::block_on;
use tempfile::TempDir;
use uuid::Uuid;

use crate::batches::{NOW, Shape};
use crate::mailbox::SHARDS;

/// Kafka's defaults.
const LIMITS: SegmentLimits = SegmentLimits {
    bytes: 1 << 30,
    age_ms: 604_800_000,
    index_interval: 4096,
};
const FETCH_SIZE: usize = 1 << 20;
/// How many batches of [`Shape::DEFAULT`] the reading benchmarks find in their log.
const STORED_BATCHES: usize = 4096;

thread_local! {
    static OPEN: RefCell<Option<Rc<Logs>>> = const { RefCell::new(None) };
}

/// What lives on the shard.
struct Logs {
    store: Rc<Store>,
    logs: Vec<Rc<Log>>,
}

impl Logs {
    /// Appends `count` copies of `batch`, to each log in turn.
    fn append(&self, batch: &Batch, count: usize) {
        for log in self.logs.iter().cycle().take(count) {
            self.store.append(log, batch, LeaderEpoch(0), NOW).unwrap();
        }
    }

    async fn committed(&self) {
        for log in &self.logs {
            self.store.committed(log).await;
        }
    }
}

/// Runs `work` on the shard, with the logs of the current [`Fixture`].
fn on_shard(work: impl AsyncFnOnce(&Logs) + Send + 'static) {
    block_on(SHARDS[0].run(async || work(&OPEN.with_borrow(Option::clone).unwrap()).await));
}

/// Keeps a store running, and its folder in being.
struct Fixture {
    _folder: TempDir,
}

impl Fixture {
    fn new(partitions: usize) -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        let root = folder.path().to_owned();
        block_on(SHARDS[0].run(async move || {
            let resources = Resources {
                disk: Rc::new(RingDisk),
                pages: Rc::default(),
                tail_bytes: 256 << 20,
                cold_bytes: 64 << 20,
                open_files: 256,
                durability: Durability::Synced,
                journal_file_size: Resources::JOURNAL_FILE_SIZE,
            };
            let recovered = storage::recover(&root, &resources, 1, 1, &|_| false, NOW).await;
            let store = Store::new(&recovered.unwrap().run, ShardId(0), &resources);
            let running = store.clone();
            // It ends by failing, once its folder is removed.
            runtime::spawn(async move { drop(running.run().await) });
            let topic = TopicId(Uuid::new_v4());
            let open = |index| {
                store.open(
                    PartitionId { topic, index },
                    "bench".into(),
                    LIMITS,
                    None,
                    None,
                )
            };
            let logs = (0..partitions as i32).map(open).collect();
            OPEN.set(Some(Rc::new(Logs { store, logs })));
        }));
        Self { _folder: folder }
    }

    /// One log with [`STORED_BATCHES`], which stay in memory only if `cached`.
    fn filled(cached: bool) -> Self {
        let fixture = Self::new(1);
        on_shard(async move |open| {
            if cached {
                let reader = Subscription::new(
                    0,
                    Rc::new(Changes::default()),
                    Offset(0),
                    Bound::HighWatermark,
                );
                open.logs[0].subscribe(reader.into());
            }
            open.append(&Shape::DEFAULT.sample(Codec::None), STORED_BATCHES);
            open.committed().await;
            open.store.checkpoint().await;
            let in_memory = open.logs[0]
                .read_cached(Offset(0), 0, Bound::HighWatermark)
                .unwrap();
            assert_eq!(in_memory.is_some(), cached);
        });
        fixture
    }
}

impl Drop for Fixture {
    fn drop(&mut self) {
        on_shard(async |open| open.store.stop().await);
    }
}

/// The copy into the tail pages and its bookkeeping, over 100 partitions. An item is a batch.
#[divan::bench(args = [Shape::SINGLE, Shape::DEFAULT], sample_count = 20, sample_size = 1)]
fn append(bencher: Bencher, shape: Shape) {
    let (_fixture, batch) = (Fixture::new(100), shape.sample(Codec::None));
    let count = (8 << 20) / batch.header.size();
    let once_idle = || {
        on_shard(async |open| open.store.checkpoint().await);
        batch.clone()
    };
    let bencher = bencher
        .counter(ItemsCount::new(count))
        .with_inputs(once_idle);
    bencher.bench_local_values(|batch| on_shard(async move |open| open.append(&batch, count)));
}

/// A small batch for each of this many partitions, until it is durable. An item is a commit.
#[divan::bench(args = [1, 100, 1_000], sample_count = 20, sample_size = 1)]
fn commit(bencher: Bencher, partitions: usize) {
    const COMMITS: usize = 20;
    let (_fixture, batch) = (Fixture::new(partitions), Shape::SINGLE.sample(Codec::None));
    let commit_all = |batch: Batch| {
        on_shard(async move |open| {
            for _ in 0..COMMITS {
                open.append(&batch, partitions);
                open.committed().await;
            }
        });
    };
    // The first appends make the partitions' folders.
    commit_all(batch.clone());
    on_shard(async |open| open.store.checkpoint().await);
    let bencher = bencher.counter(ItemsCount::new(COMMITS));
    bencher
        .with_inputs(|| batch.clone())
        .bench_local_values(commit_all);
}

/// Reading a whole log in order, from memory or from the disk.
#[divan::bench(args = ["cached", "cold"], sample_count = 10, sample_size = 1)]
fn fetch(bencher: Bencher, source: &str) {
    let _fixture = Fixture::filled(source == "cached");
    let batch = Shape::DEFAULT.sample(Codec::None).header;
    bencher
        .counter(BytesCount::new(STORED_BATCHES * batch.size()))
        .bench_local(|| {
            on_shard(async move |open| {
                let (log, mut offset) = (&open.logs[0], Offset(0));
                while offset < log.high_watermark() {
                    let records = log
                        .read(offset, FETCH_SIZE, true, Bound::HighWatermark)
                        .await
                        .unwrap();
                    offset =
                        offset.after((records.size / batch.size() * Shape::DEFAULT.records) as i64);
                }
            });
        });
}

/// Finding one batch at random, by the tail's marks or by the offset index. An item is a look-up.
#[divan::bench(args = ["cached", "cold"], sample_count = 10, sample_size = 1)]
fn look_up(bencher: Bencher, source: &str) {
    const LOOK_UPS: usize = 500;
    let _fixture = Fixture::filled(source == "cached");
    bencher.counter(ItemsCount::new(LOOK_UPS)).bench_local(|| {
        on_shard(async |open| {
            let log = &open.logs[0];
            for _ in 0..LOOK_UPS {
                let offset = Offset(fastrand::i64(0..log.high_watermark().0));
                black_box(
                    log.read(offset, 0, true, Bound::HighWatermark)
                        .await
                        .unwrap(),
                );
            }
        });
    });
}
