//! What Linux says of this machine: its make, and the CPU and disk that have been used.

use std::time::{Duration, Instant};

use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::time::{ClockId, clock_getcpuclockid};
use nix::unistd::Pid;

use crate::engine::interrupt;
use crate::error::{Error, Result};
use crate::report::observation::Usage;

/// The unit of `/proc/stat`, which is fixed by the kernel's ABI.
const TICKS_PER_SECOND: f64 = 100.0;

/// A broker is idle when, for this long, it stays below both of the next two.
const IDLE_SPAN: Duration = Duration::from_millis(150);
const IDLE_CORES: f64 = 0.08;
const IDLE_WRITTEN_BYTES: u64 = 256 << 10;

/// Counters at one instant.
pub struct Sample {
    at: Instant,
    cpus: usize,
    /// Summed over CPUs. Idle time is kept exactly, whereas busy time is only sampled.
    unused_seconds: f64,
    generator: Duration,
    broker: Duration,
    disk_read_bytes: u64,
    disk_written_bytes: u64,
    broker_written_bytes: u64,
}

impl Sample {
    pub fn take(brokers: &[Pid]) -> Result<Self> {
        let (stat, paging) = (read("/proc/stat")?, read("/proc/vmstat")?);
        let ticks = |column| {
            stat.split_whitespace()
                .nth(column)
                .and_then(|ticks| ticks.parse::<f64>().ok())
        };
        let [idle, io_wait, stolen] = [4, 5, 8].map(|column| ticks(column).unwrap_or(0.0));
        let cpu_time = |clock: nix::Result<ClockId>| {
            let time = clock.and_then(ClockId::now).map(Duration::from);
            time.map_err(Error::system(
                "read the CPU time of the process that pid= names",
            ))
        };
        let io = (brokers.iter()).filter_map(|pid| read(&format!("/proc/{pid}/io")).ok());
        Ok(Self {
            at: Instant::now(),
            cpus: stat.lines().filter(|line| line.starts_with("cpu")).count() - 1,
            unused_seconds: (idle + io_wait + stolen) / TICKS_PER_SECOND,
            generator: cpu_time(Ok(ClockId::CLOCK_PROCESS_CPUTIME_ID))?,
            broker: (brokers.iter())
                .map(|pid| cpu_time(clock_getcpuclockid(*pid)))
                .sum::<Result<_>>()?,
            disk_read_bytes: number(&paging, "pgpgin") << 10,
            disk_written_bytes: number(&paging, "pgpgout") << 10,
            broker_written_bytes: io.map(|io| number(&io, "write_bytes")).sum(),
        })
    }

    pub fn since(&self, earlier: &Self) -> Usage {
        let seconds = (self.at - earlier.at).as_secs_f64();
        Usage {
            seconds,
            machine_cpu: seconds * self.cpus as f64
                - (self.unused_seconds - earlier.unused_seconds),
            generator_cpu: (self.generator - earlier.generator).as_secs_f64(),
            process_cpu: self.broker.saturating_sub(earlier.broker).as_secs_f64(),
            read_bytes: self.disk_read_bytes - earlier.disk_read_bytes,
            written_bytes: self.disk_written_bytes - earlier.disk_written_bytes,
        }
    }
}

/// Waits until `not_before`, and then until the broker is idle; false if `patience` ran out.
pub fn wait_until_idle(brokers: &[Pid], not_before: Instant, patience: Duration) -> Result<bool> {
    let started = Instant::now();
    let mut earlier = Sample::take(brokers)?;
    loop {
        interrupt::pause(IDLE_SPAN)?;
        let later = Sample::take(brokers)?;
        let usage = later.since(&earlier);
        let is_idle = usage.process_cpu < IDLE_CORES * brokers.len() as f64 * usage.seconds
            && later.broker_written_bytes < earlier.broker_written_bytes + IDLE_WRITTEN_BYTES;
        if later.at >= not_before && (is_idle || started.elapsed() >= patience) {
            return Ok(is_idle);
        }
        earlier = later;
    }
}

/// How many CPUs the processes may run on between them, if there are any.
pub fn allowed_cpus(pids: &[Pid]) -> Option<usize> {
    let sets = Vec::from_iter(pids.iter().flat_map(|pid| sched_getaffinity(*pid)));
    let is_allowed = |cpu: &usize| sets.iter().any(|set| set.is_set(*cpu) == Ok(true));
    (!sets.is_empty()).then(|| (0..CpuSet::count()).filter(is_allowed).count())
}

/// Raises the limit on open files, and refuses more `sockets` than it allows.
pub fn allow_sockets(sockets: u64) -> Result<()> {
    const OTHER_FILES: u64 = 64;
    let limit = getrlimit(Resource::RLIMIT_NOFILE)
        .and_then(|(_, hard)| setrlimit(Resource::RLIMIT_NOFILE, hard, hard).map(|()| hard))
        .map_err(Error::system("raise the limit on open files"))?;
    if sockets + OTHER_FILES > limit {
        return Err(Error::Settings(format!(
            "{sockets} connections are needed, but `ulimit -Hn` allows {limit} open files"
        )));
    }
    Ok(())
}

pub fn describe() -> String {
    let [cpus, memory, kernel] = [
        "/proc/cpuinfo",
        "/proc/meminfo",
        "/proc/sys/kernel/osrelease",
    ]
    .map(|path| read(path).unwrap_or_default());
    format!(
        "{} CPUs ({}), {} GiB, Linux {}",
        cpus.lines()
            .filter(|line| line.starts_with("processor"))
            .count(),
        field(&cpus, "model name").unwrap_or(std::env::consts::ARCH),
        number(&memory, "MemTotal") >> 20,
        kernel.trim()
    )
}

fn read(path: &str) -> Result<String> {
    std::fs::read_to_string(path).map_err(Error::file(path))
}

/// The rest of the line that starts with `name`.
fn field<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    let rest = text.lines().find_map(|line| line.strip_prefix(name))?;
    Some(rest.trim_start_matches([':', ' ', '\t']))
}

fn number(text: &str, name: &str) -> u64 {
    let digits = field(text, name).and_then(|rest| rest.split(' ').next());
    digits.and_then(|digits| digits.parse().ok()).unwrap_or(0)
}
