//! Safe types over the memory that is shared with the kernel or between shards.

pub mod pages;
pub mod ring;

use std::io;

use bytes::BytesMut;

/// Receives at most `limit` bytes into the spare capacity of `buffer`.
pub fn receive(socket: &socket2::Socket, buffer: &mut BytesMut, limit: usize) -> io::Result<usize> {
    let received = socket.recv(&mut buffer.spare_capacity_mut()[..limit])?;
    // SAFETY: `recv` initialised that many bytes. Zeroing them first would cost a pass
    // over every byte that the broker receives.
    unsafe { buffer.set_len(buffer.len() + received) };
    Ok(received)
}
