//! Keeps the process within its budget, by giving the tails only what all else leaves.
//!
//! The kernel says how much is resident. So this also covers what no share counts, such as the
//! metadata, and free memory that the allocator holds on to.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::runtime;

const BUSY_PERIOD: Duration = Duration::from_millis(100);
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// The part of the budget that is aimed at. The rest is for what is taken between two looks.
const TARGET_PERCENT: usize = 87;

/// About what the program's own code takes.
const PROGRAM_SIZE: usize = 16 << 20;

impl Shard {
    pub(super) async fn watch_residence(self: Rc<Self>) {
        let (memory, shards) = (self.node.memory, self.node.shards().len());
        let target = (memory.bytes / 100 * TARGET_PERCENT).saturating_sub(PROGRAM_SIZE / shards);
        let (least, most) = memory.tails();
        loop {
            let tails = self.tails_used();
            if let Some(resident) = resident_bytes().map(|all| all / shards) {
                let limit = (tails + target).saturating_sub(resident).clamp(least, most);
                for store in &self.stores {
                    store.limit_tails(limit / self.stores.len());
                }
                if resident > target || (limit < most && tails > limit / 2) {
                    self.stores[0].release_pages();
                }
                if resident > target {
                    runtime::release_free_memory();
                }
            }
            let period = if tails > 0 { BUSY_PERIOD } else { IDLE_PERIOD };
            runtime::sleep_until(runtime::now() + period).await;
        }
    }

    /// Above zero while the shard is being written to.
    pub(super) fn tails_used(&self) -> usize {
        let budgets = self.stores.iter().map(|store| store.tails_budget());
        budgets.map(|budget| budget.used()).sum()
    }
}

/// What the process has resident apart from files. `None` if no descriptor is left to ask with.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = (status.lines()).find_map(|line| line.strip_prefix("RssAnon:"))?;
    let kibibytes: usize = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kibibytes << 10)
}
