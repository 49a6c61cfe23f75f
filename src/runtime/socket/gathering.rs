//! Leaves bytes in the kernel until all that the reader needs have come.
//!
//! The reader then takes memory only for what it can finish at once, whatever the peer does next.

use std::task::{Context, Poll};

use super::{ENDED, Socket};
use crate::runtime::system;

/// The kernel counts a packet whole until its last byte is read, and may have merged many. With a
/// buffer of just the awaited size, it would close the window before they have all come.
const SLACK: usize = 1 << 20;

impl Socket {
    /// Ready once `bytes` can be received, or the peer will send no more. The kernel enlarges its
    /// buffer for them only up to half of `net.ipv4.tcp_rmem`, so this may never be ready.
    pub fn poll_gathered(&self, context: &Context<'_>, bytes: usize) -> Poll<()> {
        let readiness = &self.0;
        let has_gathered = || {
            if system::unread_bytes(&readiness.socket)? >= bytes {
                return Ok(true);
            }
            // `expect` may have set the very same mark, but without the slack.
            let is_enlarged = readiness.enlarged_for.replace(bytes) == bytes;
            if readiness.low_water_mark.replace(bytes) != bytes || !is_enlarged {
                // A mark enlarges the buffer, and a lower one does not shrink it again.
                for mark in [bytes + bytes / 4 + SLACK, bytes] {
                    system::set_low_water_mark(&readiness.socket, mark as libc::c_int)?;
                }
            }
            std::io::Result::Ok(false)
        };
        // The receive that follows reports what is wrong with the socket.
        if readiness.events.get() & ENDED != 0 || has_gathered().unwrap_or(true) {
            return Poll::Ready(());
        }
        self.wake_on_change(context);
        Poll::Pending
    }
}
