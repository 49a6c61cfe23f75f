//! A memory cgroup for one broker, so that the kernel kills it if it passes its budget.
//!
//! It lies within the test's own cgroup, whose limits therefore still hold.

use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

pub struct Cap(PathBuf);

impl Cap {
    /// It takes root, and under cgroup v2 a parent that passes the memory controller on.
    pub fn new(bytes: usize) -> io::Result<Self> {
        let membership = fs::read_to_string("/proc/self/cgroup")?;
        let group = |controllers| {
            let mut lines = membership.lines();
            lines.find_map(|line| line.split_once(':')?.1.strip_prefix(controllers))
        };
        let (parent, limit) = match group("memory:") {
            Some(group) => (format!("memory{group}"), "memory.limit_in_bytes"),
            None => (group(":").unwrap_or_default().to_owned(), "memory.max"),
        };
        let folder = format!(
            "/sys/fs/cgroup/{parent}/corelog-test-{}",
            std::process::id()
        );
        fs::create_dir(&folder)?;
        let cap = Self(folder.into());
        fs::write(cap.0.join(limit), bytes.to_string())?;
        Ok(cap)
    }

    /// Has `command` enter the cgroup before it starts.
    pub fn around(&self, command: &Command) -> Command {
        let mut capped = Command::new("/bin/sh");
        capped
            .env_clear()
            .args(["-c", r#"echo $$ > "$0" && exec "$@""#]);
        capped.arg(self.0.join("cgroup.procs"));
        capped.arg(command.get_program()).args(command.get_args());
        capped
    }
}

impl Drop for Cap {
    fn drop(&mut self) {
        if let Err(error) = fs::remove_dir(&self.0) {
            eprintln!("cannot remove {}: {error}", self.0.display());
        }
    }
}
