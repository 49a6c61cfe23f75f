//! Checks what the shards need of the process: io_uring, descriptors and memory.

use std::io;

use bytesize::ByteSize;
use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use nix::sys::utsname::uname;

use super::{Finding, Outcome};
use crate::config::BrokerConfig;
use crate::server::machine;
use crate::shard::Memory;

/// With fewer descriptors, a few thousand partitions or clients already have to take turns.
const DESCRIPTORS_ADVISED: u64 = 16_384;

pub fn check(config: &BrokerConfig) -> Vec<Finding> {
    let checked = || -> io::Result<_> {
        let cpus = machine::shard_cpus(config)?;
        let memory = machine::shard_memory(config, cpus.len())?;
        Ok(vec![
            check_descriptors(memory, cpus.len())?,
            check_memory(memory, cpus.len())?,
            check_io_uring(cpus)?,
        ])
    };
    checked().unwrap_or_else(|error| {
        let message = format!(
            "cannot read or raise this process's limits: {error}. Allow that in its seccomp \
             profile or service unit"
        );
        vec![Outcome::Failed.of("limits", message)]
    })
}

/// Starts the shards' executors, which shows too that the limit on locked memory is enough.
fn check_io_uring(cpus: Vec<Option<usize>>) -> io::Result<Finding> {
    let shards = cpus.len();
    let locked = match getrlimit(Resource::RLIMIT_MEMLOCK)?.0 {
        RLIM_INFINITY => "no limit".to_owned(),
        bytes => format!("a limit of {}", ByteSize(bytes)),
    };
    let kernel = uname()?.release().display().to_string();
    Ok(match machine::start_shards(cpus) {
        Ok(_) => Outcome::Ok.of(
            "io_uring",
            format!("works on Linux {kernel}, with {locked} on locked memory; shards: {shards}"),
        ),
        Err(error) => Outcome::Failed.of(
            "io_uring",
            format!("{error}. This is Linux {kernel}, with {locked} on locked memory"),
        ),
    })
}

fn check_descriptors(memory: Memory, shards: usize) -> io::Result<Finding> {
    let limit = getrlimit(Resource::RLIMIT_NOFILE)?.1;
    let room = format!(
        "a limit of {limit} leaves {} for segments and {} for connections",
        memory.open_files * shards,
        machine::connections_max(memory, shards)?
    );
    Ok(match limit < DESCRIPTORS_ADVISED {
        true => Outcome::Warning.of(
            "open files",
            format!(
                "{room}. Raise the hard limit to {DESCRIPTORS_ADVISED} or more: ulimit -Hn, \
                 systemd's LimitNOFILE or Docker's --ulimit nofile"
            ),
        ),
        false => Outcome::Ok.of("open files", room),
    })
}

fn check_memory(memory: Memory, shards: usize) -> io::Result<Finding> {
    let budget = ByteSize((memory.bytes * shards) as u64);
    let available = ByteSize(machine::available_memory()?);
    let share = format!("a budget of {budget}, of the {available} that this process may use");
    Ok(match budget > available {
        true => Outcome::Failed.of(
            "memory",
            format!("{share}: it would be killed under load. Lower corelog.memory.bytes"),
        ),
        false => Outcome::Ok.of("memory", share),
    })
}
