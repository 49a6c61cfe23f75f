//! Calls from one shard to another. An item is a call with its reply.

use std::sync::{Arc, LazyLock};

use corelog::runtime::{self, Mailbox};
use divan::Bencher;
use divan::counter::ItemsCount;
use futures::executor::block_on;
use futures::future::join_all;

const CALLS: usize = 1024;

/// Two shards, which last as long as the process.
pub static SHARDS: LazyLock<[Arc<Mailbox>; 2]> = LazyLock::new(|| {
    ["first", "second"].map(|name| runtime::start_executor(name.into(), None).unwrap())
});

/// With one call at a time, each must wake a sleeping shard.
#[divan::bench(args = [1, 16, 256], sample_count = 20, sample_size = 1)]
fn calls_in_flight(bencher: Bencher, in_flight: usize) {
    let [caller, callee] = &*SHARDS;
    bencher.counter(ItemsCount::new(CALLS)).bench_local(|| {
        block_on(caller.run(async move || {
            for _ in 0..CALLS / in_flight {
                join_all((0..in_flight).map(|_| runtime::remote(callee.run(async || ())))).await;
            }
        }));
    });
}
