//! Checks the disk under a log dir: its file system, its room, direct I/O and the time of a sync.
//!
//! For a log dir that does not exist yet, the nearest folder above it stands in.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{self, Path};
use std::time::{Duration, Instant};

use bytesize::ByteSize;
use futures::executor::block_on;
use nix::errno::Errno;
use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::sys::statfs::{self, FsType};
use uuid::Uuid;

use super::{Finding, Outcome};
use crate::config::BrokerConfig;
use crate::model::ShardId;
use crate::runtime::BLOCK_SIZE;
use crate::server::machine;
use crate::shard::log_dir_status;
use crate::storage::{RecoveryError, Resources, reserve_file};

/// The measurement ends at whichever of these comes first, so it hardly loads a disk in use.
const SYNCS: usize = 100;
const SYNCING_TIME: Duration = Duration::from_millis(500);

/// Solid-state and cloud disks sync well within this.
const SYNC_TIME_ADVISED: Duration = Duration::from_millis(5);

const FREE_PERCENT_ADVISED: u64 = 5;

const XFS_MAGIC: FsType = FsType(libc::XFS_SUPER_MAGIC);

/// The file systems that are known by name, each with what speaks against it.
const FILE_SYSTEMS: [(FsType, &str, Option<&str>); 7] = [
    (statfs::EXT4_SUPER_MAGIC, "ext4", None),
    (XFS_MAGIC, "XFS", None),
    (statfs::BTRFS_SUPER_MAGIC, "Btrfs", None),
    (statfs::TMPFS_MAGIC, "tmpfs", Some("is emptied at a reboot")),
    (
        statfs::OVERLAYFS_SUPER_MAGIC,
        "overlayfs",
        Some("goes with its container"),
    ),
    (statfs::NFS_SUPER_MAGIC, "NFS", Some(UNPROVEN)),
    (statfs::FUSE_SUPER_MAGIC, "FUSE", Some(UNPROVEN)),
];
const UNPROVEN: &str = "may not honour locks and syncs";

#[repr(align(4096))]
struct Block([u8; BLOCK_SIZE]);

pub fn check(log_dir: &Path, config: &BrokerConfig) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Err(error) = examine(log_dir, config, &mut findings) {
        let message = format!(
            "cannot write for {log_dir:?}: {error}. Run this as the broker's user, and fix the \
             folder's owner, permissions or disk, or choose another in log.dirs"
        );
        findings.push(Outcome::Failed.of("disk", message));
    }
    findings
}

fn examine(log_dir: &Path, config: &BrokerConfig, findings: &mut Vec<Finding>) -> io::Result<()> {
    let log_dir = &path::absolute(log_dir)?;
    let folder = log_dir.ancestors().find(|folder| folder.exists());
    let folder = folder.ok_or(io::ErrorKind::NotFound)?;
    findings.push(check_file_system(folder, log_dir)?);
    findings.push(check_space(folder, log_dir, config)?);

    let file = nameless_file(folder)?;
    if config.topology.is_broker {
        findings.push(check_direct_io(&file, log_dir)?);
    }
    findings.push(check_syncs(&file, log_dir)?);
    Ok(())
}

fn check_file_system(folder: &Path, log_dir: &Path) -> io::Result<Finding> {
    let kind = statfs::statfs(folder)?.filesystem_type();
    let (outcome, verdict) = match FILE_SYSTEMS.iter().find(|(known, ..)| *known == kind) {
        Some((_, name, None)) => (Outcome::Ok, name.to_string()),
        Some((_, name, Some(flaw))) => (
            Outcome::Warning,
            format!("{name}, which {flaw}. Put log.dirs on a volume with ext4 or XFS"),
        ),
        None => (Outcome::Ok, format!("a file system of type {:#x}", kind.0)),
    };
    Ok(outcome.of("file system", format!("{log_dir:?} is on {verdict}")))
}

fn check_space(folder: &Path, log_dir: &Path, config: &BrokerConfig) -> io::Result<Finding> {
    let space = block_on(log_dir_status(folder.to_owned()))?;
    let (free, total) = (ByteSize(space.free_bytes), ByteSize(space.total_bytes));
    let shards = match config.topology.is_broker {
        true => machine::shard_cpus(config)?.len() as u64,
        false => 0,
    };
    let reserves = (0..shards as usize).map(|shard| reserve_file(log_dir, ShardId(shard)));
    let held: u64 = reserves.flat_map(fs::metadata).map(|file| file.len()).sum();
    let needed = ByteSize((shards * Resources::SPACE_MIN).saturating_sub(held));
    let found = format!("{free} of {total} for {log_dir:?}");
    let cure = "Free some, grow the disk, or lower the topics' retention";
    let (outcome, message) = if free < needed {
        let message = format!("{found}, and no record is accepted below {needed}. {cure}");
        (Outcome::Failed, message)
    } else if free.0 < total.0 / 100 * FREE_PERCENT_ADVISED {
        let message = format!("{found}, which is under {FREE_PERCENT_ADVISED}%. {cure}");
        (Outcome::Warning, message)
    } else {
        (Outcome::Ok, found)
    };
    Ok(outcome.of("free space", message))
}

/// Its space is freed when the process ends, however that comes about.
fn nameless_file(folder: &Path) -> io::Result<File> {
    let path = folder.join(format!(".corelog-check-{}", Uuid::new_v4()));
    let file = File::create_new(&path)?;
    fs::remove_file(path)?;
    Ok(file)
}

/// Leaves the file in direct mode, if it has one.
fn check_direct_io(file: &File, log_dir: &Path) -> io::Result<Finding> {
    let (outcome, message) = match fcntl(file, FcntlArg::F_SETFL(OFlag::O_DIRECT)) {
        Ok(_) => (Outcome::Ok, format!("works for {log_dir:?}")),
        Err(Errno::EINVAL) => {
            let refusal = RecoveryError::NoDirectIo(log_dir.to_owned());
            (Outcome::Failed, refusal.to_string())
        }
        Err(errno) => return Err(errno.into()),
    };
    Ok(outcome.of("direct I/O", message))
}

/// Times what a small commit does: a synced write over a block that is already there.
fn check_syncs(file: &File, log_dir: &Path) -> io::Result<Finding> {
    let block = Block([1; BLOCK_SIZE]);
    let sync = || {
        let began = Instant::now();
        file.write_all_at(&block.0, 0)?;
        file.sync_data().map(|()| began.elapsed())
    };
    sync()?;
    let (began, mut times) = (Instant::now(), vec![sync()?]);
    while times.len() < SYNCS && began.elapsed() < SYNCING_TIME {
        times.push(sync()?);
    }
    times.sort_unstable();
    let (median, worst) = (times[times.len() / 2], times[times.len() - 1]);
    let found = format!("median {median:.1?}, worst {worst:.1?} for {log_dir:?}");
    Ok(match median > SYNC_TIME_ADVISED {
        true => Outcome::Warning.of(
            "sync latency",
            format!("{found}. Every produce waits that long: put log.dirs on a faster disk"),
        ),
        false => Outcome::Ok.of("sync latency", found),
    })
}
