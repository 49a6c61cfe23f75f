//! Safe types over the memory that is shared with the kernel or between shards.

pub mod pages;
pub mod ring;

use std::io;
use std::os::fd::AsRawFd;

use bytes::BytesMut;

/// Starts loading `value` into the processor's cache, without waiting for it.
#[inline]
pub fn prefetch<T: ?Sized>(value: &T) {
    prefetch_bytes(std::ptr::from_ref(value).addr(), size_of_val(value));
}

#[inline]
fn prefetch_bytes(address: usize, len: usize) {
    const CACHE_LINE: usize = 64;
    for _line in (address - address % CACHE_LINE..address + len).step_by(CACHE_LINE) {
        #[cfg(target_arch = "x86_64")]
        // SAFETY: every x86-64 has the instruction, and it never faults, whatever the address.
        unsafe {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            _mm_prefetch::<_MM_HINT_T0>(std::ptr::without_provenance(_line));
        }
    }
}

/// Receives at most `limit` bytes into the spare capacity of `buffer`.
pub fn receive(socket: &socket2::Socket, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
    let received = socket.recv(&mut buffer.spare_capacity_mut()[..limit])?;
    // SAFETY: `recv` initialised that many bytes. Zeroing them first would cost a pass
    // over every byte that the broker receives.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}

/// Has the calling thread stop for any other that wakes, and get a tenth of a busy processor.
pub fn give_way_to_other_threads() -> io::Result<()> {
    let attributes = libc::sched_attr {
        size: size_of::<libc::sched_attr>() as u32,
        sched_policy: libc::SCHED_BATCH as u32,
        sched_flags: 0,
        // SAFETY: it takes no pointer. Zero is the calling thread.
        sched_nice: (unsafe { libc::getpriority(libc::PRIO_PROCESS, 0) } + 10).min(19),
        sched_priority: 0,
        // Since Linux 6.12, a thread is interrupted at once only by one with a shorter slice.
        sched_runtime: 4_000_000,
        sched_deadline: 0,
        sched_period: 0,
    };
    // SAFETY: the kernel reads `size` bytes of `attributes`, which outlives the call.
    let status = unsafe { libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0) };
    Ok(nix::errno::Errno::result(status).map(drop)?)
}

/// Has the kernel report a socket as readable only once `bytes` wait, or it can take no more.
pub fn set_low_water_mark(socket: &socket2::Socket, bytes: libc::c_int) -> io::Result<()> {
    let (value, size) = (
        (&raw const bytes).cast(),
        size_of_val(&bytes) as libc::socklen_t,
    );
    let (descriptor, option) = (socket.as_raw_fd(), libc::SO_RCVLOWAT);
    // SAFETY: the call only reads `bytes`, which outlives it. Neither nix nor socket2 has the option.
    let status = unsafe { libc::setsockopt(descriptor, libc::SOL_SOCKET, option, value, size) };
    Ok(nix::Error::result(status).map(drop)?)
}

/// How many bytes a socket has received that have yet to be read.
pub fn unread_bytes(socket: &socket2::Socket) -> io::Result<usize> {
    let mut count: libc::c_int = 0;
    // SAFETY: the call writes one integer to `count`, which outlives it.
    let status = unsafe { libc::ioctl(socket.as_raw_fd(), libc::FIONREAD, &raw mut count) };
    Ok(nix::Error::result(status).map(|_| count as usize)?)
}

/// Has the allocator give the kernel what is freed at once, instead of seconds later.
pub fn keep_no_free_memory() {
    // SAFETY: it takes no pointer, and the allocator reads and writes its options atomically.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 0) };
}

/// Gives the kernel the free memory that the allocator would otherwise keep for a while.
pub fn release_free_memory() {
    // SAFETY: it takes no pointer, and touches nothing that is allocated.
    unsafe { mimalloc::sys::mi_collect(true) };
}
