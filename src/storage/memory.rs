//! What a store gives up when its shard is short of memory.

use std::rc::Rc;

use super::log::Log;
use super::store::Store;
use crate::model::Timestamp;

impl Store {
    /// Tails beyond the new limit are written out and dropped.
    pub fn limit_tails(&self, bytes: usize) {
        self.volume.tails.set_limit(bytes);
        self.review_memory();
    }

    /// Gives the kernel the pages that none of the shard's stores is using.
    pub fn release_pages(&self) {
        self.volume.pages.shrink();
    }

    /// Like [`Log::expire_producers`], and has the next checkpoint drop its copy of them.
    pub fn forget_producers(&self, log: &Rc<Log>, idle_since: Timestamp) {
        let before = log.producers(|producers| producers.len());
        log.expire_producers(idle_since);
        let state = &mut *log.state.borrow_mut();
        if state.producers.len() < before && state.is_writable() {
            self.note_change(log, state);
            self.volume.activity.raise();
        }
    }
}
