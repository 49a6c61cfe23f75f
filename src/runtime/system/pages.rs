//! Aligned, pooled, append-only pages: the write buffer and the read cache in one.
//!
//! A [`Page`] has one writer, which only appends. A [`PageSlice`] shares bytes that are
//! already written with any thread or with the kernel. Memory goes back to its pool when
//! the last of them drops.
//!
//! Pages are powers of two, cut from huge-page chunks. A chunk serves one size at a time
//! and is free for any size once all its pages are back.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ffi::c_void;
use std::num::NonZeroUsize;
use std::ops::{Deref, Range};
use std::ptr::NonNull;
use std::sync::Arc;

use crossbeam_queue::SegQueue;
use nix::sys::mman::{MapFlags, MmapAdvise, ProtFlags, madvise, mmap_anonymous, munmap};

/// The alignment of every direct read and write, and the smallest page.
pub const BLOCK_SIZE: usize = 4096;

/// The largest page, and the size of a huge page.
pub const PAGE_SIZE_MAX: usize = 2 << 20;

const SIZE_CLASSES: usize = (PAGE_SIZE_MAX / BLOCK_SIZE).ilog2() as usize + 1;

/// The first chunks use ordinary pages, so that an idle broker stays small.
const ORDINARY_CHUNKS: usize = 2;

/// One shard's pool.
#[derive(Default)]
pub struct Pages {
    chunks: RefCell<Chunks>,
    returned: Arc<SegQueue<Slot>>,
}

#[derive(Default)]
struct Chunks {
    all: Vec<Chunk>,
    unused: Vec<usize>,
    /// Pages come from the lowest of these, so that the others empty when a size is less used.
    with_room: [BTreeSet<usize>; SIZE_CLASSES],
}

struct Chunk {
    memory: Arc<Mapping>,
    class: usize,
    /// Slots from this one up have not been handed out since the chunk took its class.
    untouched: usize,
    free: Vec<usize>,
    /// How many at the front of `free` the kernel has got back.
    released: usize,
}

#[derive(Clone, Copy)]
struct Slot {
    chunk: usize,
    index: usize,
}

impl Pages {
    /// An empty page that holds at least `size` bytes, which is at most [`PAGE_SIZE_MAX`].
    pub fn take(&self, size: usize) -> Page {
        assert!(size <= PAGE_SIZE_MAX);
        let capacity = size.max(BLOCK_SIZE).next_power_of_two();
        let mut chunks = self.chunks.borrow_mut();
        self.collect(&mut chunks);
        let slot = chunks.take((capacity / BLOCK_SIZE).ilog2() as usize);
        let memory = chunks.all[slot.chunk].memory.clone();
        let lease = Lease {
            start: memory.aligned() + slot.index * capacity,
            slot,
            returned: self.returned.clone(),
            _memory: memory,
        };
        Page {
            start: lease.start,
            lease: Arc::new(lease),
            capacity,
            len: 0,
        }
    }

    /// Gives the kernel all memory that no page is using, so that a few pages pin no chunk.
    pub fn shrink(&self) {
        let mut chunks = self.chunks.borrow_mut();
        self.collect(&mut chunks);
        chunks.all.iter_mut().for_each(Chunk::shrink);
    }

    fn collect(&self, chunks: &mut Chunks) {
        while let Some(slot) = self.returned.pop() {
            chunks.put_back(slot);
        }
    }
}

impl Chunks {
    fn take(&mut self, class: usize) -> Slot {
        let number = match self.with_room[class].first() {
            Some(&number) => number,
            None => self.assign(class),
        };
        let chunk = &mut self.all[number];
        let index = chunk.free.pop().unwrap_or_else(|| {
            chunk.untouched += 1;
            chunk.untouched - 1
        });
        chunk.released = chunk.released.min(chunk.free.len());
        if chunk.is_full() {
            self.with_room[class].pop_first();
        }
        Slot {
            chunk: number,
            index,
        }
    }

    fn assign(&mut self, class: usize) -> usize {
        let number = self.unused.pop().unwrap_or_else(|| {
            self.all.push(Chunk {
                memory: Arc::new(Mapping::new(self.all.len() >= ORDINARY_CHUNKS)),
                class,
                untouched: 0,
                free: Vec::new(),
                released: 0,
            });
            self.all.len() - 1
        });
        self.all[number].class = class;
        self.with_room[class].insert(number);
        number
    }

    fn put_back(&mut self, slot: Slot) {
        let chunk = &mut self.all[slot.chunk];
        let with_room = &mut self.with_room[chunk.class];
        if chunk.is_full() {
            with_room.insert(slot.chunk);
        }
        chunk.free.push(slot.index);
        if chunk.free.len() == chunk.untouched {
            chunk.free.clear();
            (chunk.untouched, chunk.released) = (0, 0);
            with_room.remove(&slot.chunk);
            self.unused.push(slot.chunk);
        }
    }
}

impl Chunk {
    fn is_full(&self) -> bool {
        self.free.is_empty() && self.untouched == (PAGE_SIZE_MAX / BLOCK_SIZE) >> self.class
    }

    fn shrink(&mut self) {
        let size = BLOCK_SIZE << self.class;
        let freed = &mut self.free[self.released..];
        freed.sort_unstable();
        let runs = freed.chunk_by(|slot, next| slot + 1 == *next);
        let runs = runs.map(|run| run[0] * size..(run[0] + run.len()) * size);
        for range in runs.chain(std::iter::once(self.untouched * size..PAGE_SIZE_MAX)) {
            // SAFETY: no lease of these slots exists, so nothing sees them turn to zeros.
            unsafe { self.memory.advise(range, MmapAdvise::MADV_DONTNEED) };
        }
        self.released = self.free.len();
    }
}

/// Address space for one chunk: twice its size, so that an aligned one lies within.
struct Mapping {
    address: usize,
}

impl Mapping {
    const SIZE: NonZeroUsize = NonZeroUsize::new(2 * PAGE_SIZE_MAX).unwrap();

    fn new(huge: bool) -> Self {
        let access = ProtFlags::PROT_READ | ProtFlags::PROT_WRITE;
        // SAFETY: a new private mapping at an address of the kernel's choice aliases nothing.
        let start = unsafe { mmap_anonymous(None, Self::SIZE, access, MapFlags::MAP_PRIVATE) };
        let address = start.expect("out of memory").as_ptr().expose_provenance();
        let mapping = Self { address };
        if huge {
            // SAFETY: this advice does not change what the memory holds.
            unsafe { mapping.advise(0..PAGE_SIZE_MAX, MmapAdvise::MADV_HUGEPAGE) };
        }
        mapping
    }

    fn aligned(&self) -> usize {
        self.address.next_multiple_of(PAGE_SIZE_MAX)
    }

    /// Advises on the kernel's pages that lie wholly within `range` of the chunk.
    ///
    /// # Safety
    /// If the advice discards memory, no page in the range may be in use.
    unsafe fn advise(&self, range: Range<usize>, advice: MmapAdvise) {
        // SAFETY: it takes no pointer.
        let unit = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as usize;
        let (start, end) = (range.start.next_multiple_of(unit), range.end / unit * unit);
        if start < end {
            // SAFETY: the range lies within the mapping. A kernel may decline advice.
            let _ = unsafe { madvise(pointer(self.aligned() + start), end - start, advice) };
        }
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: every lease holds the mapping, so none is left to read it.
        let _ = unsafe { munmap(pointer(self.address), Self::SIZE.get()) };
    }
}

fn pointer(address: usize) -> NonNull<c_void> {
    NonNull::new(std::ptr::with_exposed_provenance_mut(address)).expect("a mapped address")
}

/// The sole right to one slot of a chunk.
struct Lease {
    start: usize,
    slot: Slot,
    returned: Arc<SegQueue<Slot>>,
    _memory: Arc<Mapping>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.returned.push(self.slot);
    }
}

/// The writing end of a page. It dereferences to the bytes written so far.
pub struct Page {
    lease: Arc<Lease>,
    start: usize,
    capacity: usize,
    len: usize,
}

impl Page {
    pub fn capacity(&self) -> usize {
        self.capacity
    }

    pub fn room(&self) -> usize {
        self.capacity - self.len
    }

    /// Appends `bytes`, which must fit.
    pub fn push(&mut self, bytes: &[u8]) {
        self.grow(bytes.len()).copy_from_slice(bytes);
    }

    /// Readies the processor's cache for an append of `len` bytes.
    pub fn prefetch_room(&self, len: usize) {
        super::prefetch_bytes(self.start + self.len, len.min(self.room()));
    }

    /// Appends zeros until the page is `len` bytes long.
    pub fn pad_to(&mut self, len: usize) {
        self.grow(len - self.len).fill(0);
    }

    /// Replaces the first bytes of a page that has not been shared.
    pub fn overwrite(&mut self, bytes: &[u8]) {
        assert!(Arc::get_mut(&mut self.lease).is_some() && bytes.len() <= self.len);
        let len = std::mem::take(&mut self.len);
        self.push(bytes);
        self.len = len;
    }

    /// Shares bytes that are already written.
    pub fn slice(&self, range: Range<usize>) -> PageSlice {
        PageSlice {
            start: self.start + range.start,
            len: self[range].len(),
            _lease: self.lease.clone(),
        }
    }

    pub fn into_slice(self) -> PageSlice {
        self.slice(0..self.len)
    }

    /// Lengthens the page by `count` bytes of no particular value, for the caller to set.
    pub(super) fn grow(&mut self, count: usize) -> &mut [u8] {
        assert!(count <= self.room());
        let start = pointer(self.start + self.len).cast().as_ptr();
        self.len += count;
        // SAFETY: the range is mapped, within the lease, and beyond every shared slice.
        unsafe { std::slice::from_raw_parts_mut(start, count) }
    }

    /// Shortens a page that has not been shared.
    pub(super) fn truncate(&mut self, len: usize) {
        assert!(Arc::get_mut(&mut self.lease).is_some() && len <= self.len);
        self.len = len;
    }
}

impl Deref for Page {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the lease keeps the range mapped, and writing needs `&mut self`.
        unsafe { std::slice::from_raw_parts(pointer(self.start).cast().as_ptr(), self.len) }
    }
}

/// Bytes of a page that will not change, for any thread.
#[derive(Clone)]
pub struct PageSlice {
    _lease: Arc<Lease>,
    start: usize,
    len: usize,
}

impl PageSlice {
    /// Drops the first `count` bytes.
    pub fn skip(&mut self, count: usize) {
        self.len = self[count..].len();
        self.start += count;
    }
}

impl Deref for PageSlice {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the lease keeps the range mapped, and a shared page is only appended to.
        unsafe { std::slice::from_raw_parts(pointer(self.start).cast().as_ptr(), self.len) }
    }
}

impl AsRef<[u8]> for PageSlice {
    fn as_ref(&self) -> &[u8] {
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slice_keeps_its_bytes_while_the_pool_is_reused() {
        let pages = Pages::default();
        let mut random = fastrand::Rng::with_seed(1);
        let mut held: Vec<(PageSlice, u8)> = Vec::new();
        for _ in 0..3_000 {
            let mut page = pages.take(1 << random.u32(8..22));
            assert_eq!(page.as_ptr().addr() % BLOCK_SIZE, 0);
            let (value, capacity) = (random.u8(..), page.capacity());
            page.grow(capacity).fill(value);
            held.push((page.into_slice(), value));
            if held.len() > 40 {
                let (slice, value) = held.swap_remove(random.usize(..held.len()));
                pages.shrink();
                assert!(slice.iter().step_by(BLOCK_SIZE).all(|&byte| byte == value));
            }
        }
        assert!(pages.chunks.borrow().all.len() <= 41);
    }

    #[test]
    fn a_page_in_use_keeps_no_other_memory_of_its_chunk() {
        const SIZE: usize = 64 << 10;
        let pages = Pages::default();
        let filled = |_| {
            let mut page = pages.take(SIZE);
            page.grow(SIZE).fill(1);
            page
        };
        for _ in 0..2 {
            let kept = Vec::from_iter((0..8).map(filled)).swap_remove(3);
            pages.shrink();
            assert!(kept.iter().all(|&byte| byte == 1));
            for mut page in Vec::from_iter((0..7).map(|_| pages.take(SIZE))) {
                assert!(page.grow(SIZE).iter().all(|&byte| byte == 0));
            }
        }
    }
}
