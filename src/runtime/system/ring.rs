//! A shard's io_uring, behind an interface that owns whatever the kernel is using.
//!
//! An operation keeps its buffers and descriptor here until its last completion, so the
//! caller may stop waiting at any time.

use std::io;
use std::os::fd::{AsFd, AsRawFd};
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use io_uring::types::{Fd, FsyncFlags, Timespec};
use io_uring::{EnterFlags, IoUring, cqueue, opcode, squeue};
use nix::sched::CpuSet;
use slab::Slab;

use super::pages::{Page, PageSlice};

const SUBMISSIONS: u32 = 256;
const COMPLETIONS: u32 = 8192;

/// The user data of a submission whose own completion tells nothing.
const IGNORED: u64 = u64::MAX;

/// The lowest best-effort I/O priority: reading a backlog gives way to commits.
const READ_PRIORITY: u16 = (2 << 13) | 7;

/// `IORING_SEND_ZC_REPORT_USAGE`, and the bit that it sets when the kernel has copied after all.
const REPORT_COPIES: u16 = 1 << 3;
const WAS_COPIED: i32 = 1 << 31;

pub type Descriptor = Arc<dyn AsFd>;

pub enum Operation {
    /// Appends up to `len` bytes of the file to an empty page.
    Read {
        position: u64,
        page: Page,
        len: usize,
    },
    Write {
        position: u64,
        slices: Vec<PageSlice>,
        synced: bool,
    },
    Sync,
    /// Sends what a socket takes at once, without a copy. It completes with that count, and a
    /// second time when the kernel has let go of the bytes.
    Lend {
        pieces: Vec<Bytes>,
    },
    /// Completes each time the descriptor becomes readable or writable.
    Watch {
        events: u32,
    },
}

/// An operation in flight, with the caller's token `T`.
struct Entry<T> {
    token: T,
    held: Held,
}

#[derive(Default)]
struct Held {
    /// Until the first completion, which shows that the kernel has looked it up.
    descriptor: Option<Descriptor>,
    page: Option<Page>,
    _slices: Vec<PageSlice>,
    _pieces: Vec<Bytes>,
    _vectors: Vec<libc::iovec>,
    _message: Option<Box<libc::msghdr>>,
    _timespec: Option<Box<Timespec>>,
}

pub struct Completion<T> {
    pub token: T,
    pub result: io::Result<usize>,
    /// What a read has filled.
    pub page: Option<Page>,
    /// Whether the operation is over. Only watches and loans complete more than once.
    pub last: bool,
    /// At the end of a loan, whether the kernel copied the bytes.
    pub copied: Option<bool>,
}

/// Names an operation until its last completion.
#[derive(Clone, Copy)]
pub struct OperationKey(usize);

pub struct Ring<T> {
    ring: IoUring,
    entries: Slab<Entry<T>>,
}

impl<T: Clone> Ring<T> {
    /// The kernel's workers for this ring are kept to the CPUs of the calling thread.
    pub fn new() -> io::Result<Self> {
        let ring = IoUring::builder()
            .setup_cqsize(COMPLETIONS)
            .setup_coop_taskrun()
            .setup_taskrun_flag()
            .build(SUBMISSIONS)?;
        let cpus = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0))?;
        // SAFETY: `CpuSet` is a transparent wrapper of `cpu_set_t`.
        let cpus = unsafe { std::mem::transmute::<CpuSet, libc::cpu_set_t>(cpus) };
        ring.submitter().register_iowq_aff(&cpus)?;
        Ok(Self {
            ring,
            entries: Slab::new(),
        })
    }

    pub fn start(
        &mut self,
        descriptor: Descriptor,
        operation: Operation,
        token: T,
    ) -> OperationKey {
        let fd = Fd(descriptor.as_fd().as_raw_fd());
        let mut held = Held {
            descriptor: Some(descriptor),
            ..Held::default()
        };
        let submission = match operation {
            Operation::Read {
                position,
                mut page,
                len,
            } => {
                assert!(page.is_empty());
                let read = opcode::Read::new(fd, page.grow(len).as_mut_ptr(), len as u32);
                held.page = Some(page);
                read.offset(position).ioprio(READ_PRIORITY).build()
            }
            Operation::Write {
                position,
                slices,
                synced,
            } => {
                let vectors = vectors(&slices);
                let write = opcode::Writev::new(fd, vectors.as_ptr(), vectors.len() as u32);
                (held._slices, held._vectors) = (slices, vectors);
                let flags = if synced { libc::RWF_DSYNC } else { 0 };
                write.offset(position).rw_flags(flags).build()
            }
            Operation::Sync => opcode::Fsync::new(fd).flags(FsyncFlags::DATASYNC).build(),
            Operation::Lend { pieces } => {
                let mut vectors = vectors(&pieces);
                // SAFETY: it is integers and pointers, and some targets have private padding.
                let mut message = Box::new(unsafe { std::mem::zeroed::<libc::msghdr>() });
                (message.msg_iov, message.msg_iovlen) = (vectors.as_mut_ptr(), vectors.len() as _);
                let send = opcode::SendMsgZc::new(fd, &raw const *message).ioprio(REPORT_COPIES);
                (held._pieces, held._vectors, held._message) = (pieces, vectors, Some(message));
                let flags = libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
                send.flags(flags as u32).build()
            }
            Operation::Watch { events } => opcode::PollAdd::new(fd, events).multi(true).build(),
        };
        self.track(submission, token, held)
    }

    pub fn start_timeout(&mut self, after: Duration, token: T) {
        let timespec = Box::new(Timespec::from(after));
        let submission = opcode::Timeout::new(&*timespec).build();
        let held = Held {
            _timespec: Some(timespec),
            ..Held::default()
        };
        self.track(submission, token, held);
    }

    /// Keeps the files open for as long as the kernel has any operation of this ring.
    pub fn hold_open(&self, files: &[std::fs::File]) -> io::Result<()> {
        let descriptors: Vec<_> = files.iter().map(AsRawFd::as_raw_fd).collect();
        self.ring.submitter().register_files(&descriptors)
    }

    /// Makes a watch complete for the last time.
    pub fn cancel(&mut self, key: OperationKey) {
        self.push(
            &opcode::AsyncCancel::new(key.0 as u64)
                .build()
                .user_data(IGNORED),
        );
    }

    /// Hands new operations to the kernel, and lets it post the completions it holds back.
    pub fn submit(&mut self) {
        let queue = self.ring.submission();
        let (count, held_back) = (queue.len(), queue.taskrun() || queue.cq_overflow());
        drop(queue);
        if count > 0 || held_back {
            self.enter(0, EnterFlags::empty());
        }
    }

    /// Sleeps until something completes.
    pub fn wait(&mut self) {
        // Waiting for clients is not waiting for the disk, and should not show as that.
        let mut flags = EnterFlags::empty();
        flags.set(
            EnterFlags::NO_IOWAIT,
            self.ring.params().is_feature_no_iowait(),
        );
        self.enter(1, flags);
    }

    fn enter(&mut self, completions: u32, flags: EnterFlags) {
        let (count, flags) = (
            self.ring.submission().len() as u32,
            (flags | EnterFlags::GETEVENTS).bits(),
        );
        // SAFETY: no argument is passed. The crate's safe call would not run held-back work.
        let entered = unsafe {
            self.ring
                .submitter()
                .enter::<libc::sigset_t>(count, completions, flags, None)
        };
        if let Err(error) = entered {
            // After these, the submissions are still queued for the next call.
            let passing = [libc::EINTR, libc::EAGAIN, libc::EBUSY];
            let code = error.raw_os_error().unwrap_or_default();
            assert!(passing.contains(&code), "io_uring failed: {error}");
        }
    }

    pub fn next_completion(&mut self) -> Option<Completion<T>> {
        let event = self
            .ring
            .completion()
            .find(|event| event.user_data() != IGNORED)?;
        let key = event.user_data() as usize;
        let copied = cqueue::notif(event.flags()).then(|| event.result() & WAS_COPIED != 0);
        let result = match event.result() {
            _ if copied.is_some() => Ok(0),
            code => usize::try_from(code).map_err(|_| io::Error::from_raw_os_error(-code)),
        };
        let last = !cqueue::more(event.flags());
        let (token, mut page) = if last {
            let entry = self.entries.remove(key);
            (entry.token, entry.held.page)
        } else {
            self.entries[key].held.descriptor = None;
            (self.entries[key].token.clone(), None)
        };
        if let Some(page) = &mut page {
            page.truncate(*result.as_ref().unwrap_or(&0));
        }
        Some(Completion {
            token,
            result,
            page,
            last,
            copied,
        })
    }

    fn track(&mut self, submission: squeue::Entry, token: T, held: Held) -> OperationKey {
        let key = self.entries.insert(Entry { token, held });
        self.push(&submission.user_data(key as u64));
        OperationKey(key)
    }

    fn push(&mut self, submission: &squeue::Entry) {
        // SAFETY: all that a submission points to is on the heap or in a page, and is held
        // in `entries` until its last completion.
        while unsafe { self.ring.submission().push(submission) }.is_err() {
            self.submit();
        }
    }
}

fn vectors(slices: &[impl AsRef<[u8]>]) -> Vec<libc::iovec> {
    let vector = |slice: &[u8]| libc::iovec {
        iov_base: slice.as_ptr().cast_mut().cast(),
        iov_len: slice.len(),
    };
    slices.iter().map(AsRef::as_ref).map(vector).collect()
}

impl<T> Drop for Ring<T> {
    fn drop(&mut self) {
        // The kernel may finish an operation after its ring is closed.
        std::mem::forget(std::mem::take(&mut self.entries));
    }
}
