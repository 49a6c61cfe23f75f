//! The memory into which a shard's connections read their frames.
//!
//! Buffers pass from one connection to the next, and stay in the processor's cache.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use bytes::BytesMut;
use tokio::sync::Mutex;

use crate::runtime::Budget;

/// The usual size of a read, and the least of a buffer that is passed on.
pub(super) const READ_SIZE: usize = 128 << 10;

const SPARE_BUFFERS: usize = 8;
pub(super) const SPARE_SIZE_MAX: usize = 4 << 20;

/// The part of the budget that unfinished frames may take. The rest is for those that have come.
const UNFINISHED_PERCENT: usize = 75;

/// How many small frames are copied once frames were found to keep every spare buffer.
const COPIES_AFTER_MISS: usize = 1_000;

pub struct Intake {
    /// For buffers, and then for each frame from them until it is answered.
    pub(super) budget: Budget,
    /// Counts the buffers a second time.
    pub(super) buffers: Budget,
    /// The right to finish a frame beyond the budget, given in order of asking.
    pub(super) overdraft: Arc<Mutex<()>>,
    frame_size_max: Cell<usize>,
    /// Each with the size of its allocation, of which frames may still hold a part.
    spare: RefCell<Vec<(BytesMut, usize)>>,
    copies_due: Cell<usize>,
}

impl Intake {
    pub fn new(budget: Budget, frame_size_max: usize) -> Self {
        Self {
            buffers: Budget::new(budget.limit() / 100 * UNFINISHED_PERCENT),
            budget,
            overdraft: Arc::default(),
            frame_size_max: Cell::new(frame_size_max),
            spare: RefCell::default(),
            copies_due: Cell::new(0),
        }
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn frame_size_max(&self) -> usize {
        self.frame_size_max.get()
    }

    pub fn set_frame_size_max(&self, size: usize) {
        self.frame_size_max.set(size);
    }

    /// Frees the buffers that no connection is using, which no budget counts.
    pub fn drop_spare_buffers(&self) {
        self.spare.borrow_mut().clear();
    }

    pub(super) fn is_short(&self) -> bool {
        self.budget.room() == 0 || self.buffers.has_reached(UNFINISHED_PERCENT)
    }

    /// An empty buffer with room for `size` bytes, and the size of its allocation.
    pub(super) fn lend(&self, size: usize) -> (BytesMut, usize) {
        let (mut spare, fresh_size) = (self.spare.borrow_mut(), size.next_power_of_two());
        if size >= READ_SIZE {
            let affordable = self.buffers.room().max(fresh_size);
            let fitting = spare
                .iter_mut()
                .rposition(|(buffer, it)| *it <= affordable && buffer.try_reclaim(size));
            if let Some(index) = fitting {
                return spare.remove(index);
            }
            if spare.len() >= self.spare_count_max() {
                self.copies_due.set(COPIES_AFTER_MISS);
            }
        }
        (BytesMut::with_capacity(fresh_size), fresh_size)
    }

    /// Takes a buffer that was lent, with the size of its allocation.
    pub(super) fn take_back(&self, mut buffer: BytesMut, size: usize) {
        if (READ_SIZE..=SPARE_SIZE_MAX).contains(&size) {
            buffer.clear();
            let mut spare = self.spare.borrow_mut();
            if spare.len() >= self.spare_count_max() {
                spare.remove(0);
            }
            spare.push((buffer, size));
        }
    }

    /// Whether a frame should be copied out of its buffer. It is charged only for its own size, so
    /// thousands of small ones that wait must not keep a buffer each.
    pub(super) fn wants_copy_of(&self, size: usize) -> bool {
        let is_due = size < READ_SIZE / 4 && self.copies_due.get() > 0;
        self.copies_due.update(|due| due - usize::from(is_due));
        is_due
    }

    fn spare_count_max(&self) -> usize {
        (self.budget.limit() / SPARE_SIZE_MAX).clamp(1, SPARE_BUFFERS)
    }
}
