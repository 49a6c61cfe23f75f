//! Micro-benchmarks of the broker's hot paths: `cargo bench`, or `cargo bench -- validation`.

mod batches;
mod compaction;
mod mailbox;
mod metrics;
mod producers;
mod storage;
mod validation;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() {
    divan::main();
}
