//! What the process may use of its machine: CPUs, memory and descriptors.

use std::io;
use std::path::Path;
use std::sync::Arc;

use nix::fcntl::{FcntlArg, fcntl};
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::{Pid, close};

use crate::config::BrokerConfig;
use crate::runtime::{self, Mailbox};
use crate::shard::Memory;

const SHARD_MEMORY_DEFAULT: u64 = 512 << 20;

/// Huge pages round each use of memory up to 2 MiB, and the allocator keeps what was freed for
/// seconds. A smaller shard can afford neither.
const AMPLE_MEMORY_MIN: usize = 384 << 20;

const DESCRIPTORS_PREPARED: u64 = 1 << 15;
const SEGMENT_DESCRIPTORS_PERCENT: usize = 45;

/// What a shard needs for its rings, its journal, and files that are open in passing.
const OTHER_DESCRIPTORS: usize = 160;

/// For each shard, the CPU to pin it to. Shards are pinned when there is one for each CPU.
pub fn shard_cpus(config: &BrokerConfig) -> io::Result<Vec<Option<usize>>> {
    let allowed = sched_getaffinity(Pid::this())?;
    let cpus: Vec<_> = (0..CpuSet::count())
        .filter(|&cpu| allowed.is_set(cpu) == Ok(true))
        .map(Some)
        .collect();
    // This counts a cgroup's quota too.
    let shards = config
        .shards
        .map_or_else(|| std::thread::available_parallelism().map(usize::from), Ok)?;
    Ok(if shards == cpus.len() {
        cpus
    } else {
        vec![None; shards]
    })
}

/// Starts an executor for each of [`shard_cpus`].
pub fn start_shards(cpus: Vec<Option<usize>>) -> Result<Vec<Arc<Mailbox>>, runtime::StartError> {
    let start = |(shard, cpu)| runtime::start_executor(format!("shard-{shard}"), cpu);
    cpus.into_iter().enumerate().map(start).collect()
}

/// Raises the limit on open files as far as it goes, and sets the allocator to suit the budget.
pub fn shard_memory(config: &BrokerConfig, shards: usize) -> io::Result<Memory> {
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
    // Once there are threads, each doubling of the descriptor table stalls them all for tens
    // of milliseconds. Taking a high descriptor now grows it at no cost.
    let highest = descriptors.min(DESCRIPTORS_PREPARED) as i32 - 1;
    close(fcntl(io::stderr(), FcntlArg::F_DUPFD(highest))?)?;
    let available = available_memory()?;
    let bytes = config
        .memory_bytes
        .unwrap_or((SHARD_MEMORY_DEFAULT * shards as u64).min(available / 2));
    let bytes = bytes as usize / shards;
    if bytes < AMPLE_MEMORY_MIN {
        nix::sys::prctl::set_thp_disable(true)?;
        runtime::keep_no_free_memory();
    }
    Ok(Memory {
        bytes,
        open_files: descriptors as usize / 100 * SEGMENT_DESCRIPTORS_PERCENT / shards,
    })
}

/// As many connections as leave storage its descriptors: without one, it would have to stop.
pub fn connections_max(memory: Memory, shards: usize) -> io::Result<usize> {
    let descriptors = getrlimit(Resource::RLIMIT_NOFILE)?.0 as usize;
    let kept = shards * (memory.open_files + OTHER_DESCRIPTORS);
    Ok(descriptors.saturating_sub(kept).max(descriptors / 8))
}

/// The machine's memory, or less if a cgroup says so.
pub fn available_memory() -> io::Result<u64> {
    let machine = nix::sys::sysinfo::sysinfo()?.ram_total();
    Ok(cgroup_memory().map_or(machine, |limit| limit.min(machine)))
}

/// The lowest limit on this process's cgroup and those above it.
fn cgroup_memory() -> Option<u64> {
    let membership = std::fs::read_to_string("/proc/self/cgroup").ok()?;
    let groups =
        membership
            .lines()
            .filter_map(|line| match line.split_once(':')?.1.split_once(":/")? {
                ("", group) => Some(("/sys/fs/cgroup", group, "memory.max")),
                ("memory", group) => {
                    Some(("/sys/fs/cgroup/memory", group, "memory.limit_in_bytes"))
                }
                _ => None,
            });
    let files = groups.flat_map(|(root, group, file)| {
        Path::new(group)
            .ancestors()
            .map(move |group| Path::new(root).join(group).join(file))
    });
    files
        .filter_map(|file| std::fs::read_to_string(file).ok()?.trim().parse().ok())
        .min()
}
