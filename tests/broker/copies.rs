//! A large fetch copies no record bytes in user space.
//!
//! A copy has to be somewhere, and nothing wipes a buffer when it is freed. So these tests
//! produce records of a kind of byte that nothing else holds, and search all of the broker's
//! memory for them after a fetch. That finds a copy wherever it was made, between the disk and
//! the system call, and needs no hook in the broker.
//!
//! One request fetches from both shards, so half its partitions are local and half are not.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;

use bytes::Bytes;
use kafka_protocol::messages::FetchRequest;

use crate::fixture::requests::batches;
use crate::fixture::{Batch, Broker, Topic};

const PAGE_SIZE: usize = 4096;

/// Memory is sampled this often, which finds any copy that is a sample longer.
const STRIDE: usize = 256;
type Sample = [u8; 16];

/// Checking a CRC spills vector registers to the stack, which leaves about ten samples a shard.
/// A large fetch has over 6,000.
const SPILLED_MAX: usize = 40;

/// The high half of each byte of a value. The low half is random, so no two samples are alike.
const MARK: u8 = 0xd0;

fn marked_batch(size: usize) -> Batch {
    let mut value = vec![0; size];
    fastrand::fill(&mut value);
    Batch::of([Vec::from_iter(value.iter().map(|byte| MARK | byte & 0x0f))])
}

/// The samples of `bytes` that lie within values, with their positions.
fn samples(bytes: &[u8]) -> impl Iterator<Item = (usize, Sample)> {
    let is_marked = |sample: &Sample| {
        sample.iter().all(|byte| byte & 0xf0 == MARK) && *sample != [sample[0]; 16]
    };
    let positions = (0..bytes.len()).step_by(STRIDE);
    positions
        .filter_map(|position| Some((position, *bytes[position..].first_chunk()?)))
        .filter(move |(_, sample)| is_marked(sample))
}

/// Every sample of a value in the broker's writable memory, with its address.
fn search_memory(broker: &Broker) -> BTreeSet<(usize, Sample)> {
    const PRESENT_OR_SWAPPED: u64 = 0b11 << 62;
    let path = |name| format!("/proc/{}/{name}", broker.pid());
    let [memory, page_map] = ["mem", "pagemap"].map(|name| File::open(path(name)).unwrap());
    let maps = fs::read_to_string(path("maps")).unwrap();
    let mut found = BTreeSet::new();
    for mapping in maps.lines().filter(|line| line.contains(" rw-p ")) {
        let mut bounds = mapping.split(['-', ' ']);
        let mut bound = || usize::from_str_radix(bounds.next().unwrap(), 16).unwrap();
        let pages = bound() / PAGE_SIZE..bound() / PAGE_SIZE;
        let mut entries = vec![0; pages.len() * size_of::<u64>()];
        let first_entry = (pages.start * size_of::<u64>()) as u64;
        page_map.read_exact_at(&mut entries, first_entry).unwrap();
        for (page, entry) in pages.zip(entries.as_chunks().0) {
            if u64::from_ne_bytes(*entry) & PRESENT_OR_SWAPPED == 0 {
                continue;
            }
            let (mut bytes, address) = ([0; PAGE_SIZE], page * PAGE_SIZE);
            // A thread that has ended meanwhile takes its stack with it.
            if memory.read_exact_at(&mut bytes, address as u64).is_ok() {
                found.extend(samples(&bytes).map(|(at, sample)| (address + at, sample)));
            }
        }
    }
    found
}

/// A topic's partitions, each with so many batches of one record.
struct Load {
    partitions: i32,
    batches: usize,
    value_size: usize,
}

const LARGE: Load = Load {
    partitions: 2,
    batches: 8,
    value_size: 100_000,
};

impl Load {
    fn start_broker(&self) -> (Broker, Topic) {
        let broker = Broker::start(&["corelog.shards=2"]);
        let topic = broker.client().create_topic("events", self.partitions, &[]);
        (broker, topic)
    }

    fn produce(&self, broker: &Broker, topic: &Topic) {
        let mut client = broker.client();
        for partition in Vec::from_iter(0..self.partitions).repeat(self.batches) {
            client.append(topic, partition, marked_batch(self.value_size));
        }
    }

    fn request(&self, topic: &Topic) -> FetchRequest {
        topic.fetch((0..self.partitions).map(|partition| (partition, 0)))
    }

    /// All the records of each partition, by one request.
    fn fetch(&self, broker: &Broker, topic: &Topic) -> Vec<Bytes> {
        let mut answer = broker.client().call(&self.request(topic));
        let partitions = answer.responses.remove(0).partitions;
        let total: usize = partitions.iter().map(|data| batches(data).len()).sum();
        assert_eq!(total, self.partitions as usize * self.batches);
        Vec::from_iter(partitions.into_iter().flat_map(|data| data.records))
    }

    /// How many samples a fetch from the cache adds to the broker's memory.
    fn copied_from_the_cache(&self) -> usize {
        let (broker, topic) = self.start_broker();
        // A session that stays at the start keeps the pages cached, however slow the test is.
        let mut laggard = broker.client();
        laggard.call(&self.request(&topic).with_session_epoch(0));
        self.produce(&broker, &topic);
        let before = search_memory(&broker);
        self.fetch(&broker, &topic);
        search_memory(&broker).difference(&before).count()
    }
}

#[test]
fn a_large_fetch_from_the_cache_copies_nothing() {
    let copied = LARGE.copied_from_the_cache();
    assert!(copied <= SPILLED_MAX, "{copied} samples");
}

/// Slices too small to be worth a vector are copied, which shows that the search finds copies.
#[test]
fn a_fetch_of_tiny_batches_is_seen_to_copy() {
    let tiny = Load {
        partitions: 50,
        batches: 1,
        value_size: 400,
    };
    assert!(tiny.copied_from_the_cache() > SPILLED_MAX);
}

#[test]
fn a_large_fetch_from_the_disk_is_in_memory_only_where_the_disk_put_it() {
    let (mut broker, topic) = LARGE.start_broker();
    LARGE.produce(&broker, &topic);
    broker.restart();

    // Direct reads keep a file's alignment, so memory is sampled at the same places as it.
    let segments = LARGE.fetch(&broker, &topic);
    let stored = segments.iter().flat_map(|bytes| samples(bytes)).count();
    let found = search_memory(&broker).len();
    let once = stored..=stored + SPILLED_MAX;
    assert!(once.contains(&found), "{found} samples, not {stored}");
}
