//! What the process may use of its machine: CPUs, memory and descriptors.

use std::io;
use std::path::Path;

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::unistd::Pid;

use crate::config::BrokerConfig;
use crate::shard::Memory;

const SHARD_MEMORY_DEFAULT: u64 = 512 << 20;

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

/// Also raises the limit on open files as far as it goes. Half of it is for connections.
pub fn shard_memory(config: &BrokerConfig, shards: usize) -> io::Result<Memory> {
    let (_, descriptors) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, descriptors, descriptors)?;
    let machine = nix::sys::sysinfo::sysinfo()?.ram_total();
    let available = cgroup_memory().map_or(machine, |limit| limit.min(machine));
    let bytes = config
        .memory_bytes
        .unwrap_or((SHARD_MEMORY_DEFAULT * shards as u64).min(available / 2));
    Ok(Memory {
        bytes: bytes as usize / shards,
        open_files: descriptors as usize / 2 / shards,
    })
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
