//! Keeps the process within its budget, by giving some shares only what all else leaves.
//!
//! The tails give way first. Once they can give no more, so do the shares that may stop growing
//! without holding up a request: reading ahead, fetch sessions, groups and transactional ids.
//!
//! The kernel says how much is resident. So this also covers what no share counts, such as the
//! metadata, and free memory that the allocator holds on to.

use std::rc::Rc;
use std::time::Duration;

use super::Shard;
use crate::runtime::{self, Budget};

const BUSY_PERIOD: Duration = Duration::from_millis(100);
const IDLE_PERIOD: Duration = Duration::from_secs(1);

/// The part of the budget that is left for what is taken between two looks, such as the largest
/// request, and for the kernel's side of the connections: this size, within these percentages.
const HEADROOM: usize = 64 << 20;
const HEADROOM_PERCENT_MIN: usize = 13;
const HEADROOM_PERCENT_MAX: usize = 35;

/// About what the program's own code takes.
const PROGRAM_SIZE: usize = 16 << 20;

/// A share that gives way after the tails keeps a quarter of its size.
const KEPT_DIVISOR: usize = 4;

impl Shard {
    pub(super) async fn watch_residence(self: Rc<Self>) {
        let (memory, shards) = (self.node.memory, self.node.shards().len());
        let target = target(memory.bytes, shards);
        let (least, most) = memory.tails();
        let yielding = Vec::from_iter(self.yielding().map(|share| (share, share.limit())));
        loop {
            let tails = self.tails_used();
            let mut is_busy = tails > 0;
            if let Some(resident) = resident_bytes().map(|all| all / shards) {
                let limit = (tails + target).saturating_sub(resident).clamp(least, most);
                for store in &self.stores {
                    store.limit_tails(limit / self.stores.len());
                }
                let firm = resident.saturating_sub(tails.saturating_sub(least));
                for &(share, size) in &yielding {
                    let left = (share.used() + target).saturating_sub(firm);
                    share.set_limit(left.clamp(size / KEPT_DIVISOR, size));
                }
                // Taking pages back from the kernel is slow, so only cramped tails are worth it.
                let are_tails_cramped = limit < most / 2 && tails > limit / 2;
                if resident > target || are_tails_cramped {
                    self.stores[0].release_pages();
                }
                if resident > target {
                    self.intake.drop_spare_buffers();
                    runtime::release_free_memory();
                    is_busy = true;
                }
            }
            let period = if is_busy { BUSY_PERIOD } else { IDLE_PERIOD };
            runtime::sleep_until(runtime::now() + period).await;
        }
    }

    /// The shares that give way after the tails.
    fn yielding(&self) -> impl Iterator<Item = &Budget> {
        let read_ahead = self.stores.iter().map(|store| store.cold_budget());
        let budgets = &self.budgets;
        read_ahead.chain([&budgets.sessions, &budgets.groups, &budgets.transactions])
    }

    /// Above zero while the shard is being written to.
    pub(super) fn tails_used(&self) -> usize {
        let budgets = self.stores.iter().map(|store| store.tails_budget());
        budgets.map(|budget| budget.used()).sum()
    }
}

/// The resident size that a shard of `bytes` aims to stay below.
fn target(bytes: usize, shards: usize) -> usize {
    let percent = |percent| bytes / 100 * percent;
    let headroom = HEADROOM.clamp(percent(HEADROOM_PERCENT_MIN), percent(HEADROOM_PERCENT_MAX));
    (bytes - headroom).saturating_sub(PROGRAM_SIZE / shards)
}

/// What the process has resident apart from files. `None` if no descriptor is left to ask with.
fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let line = (status.lines()).find_map(|line| line.strip_prefix("RssAnon:"))?;
    let kibibytes: usize = line.trim_end_matches("kB").trim().parse().ok()?;
    Some(kibibytes << 10)
}
