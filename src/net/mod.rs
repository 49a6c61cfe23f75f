//! Length-prefixed frames over TCP, in and out, within a shard's memory budget.

mod bind;
mod inbox;
mod link;
mod outbox;
#[cfg(test)]
mod tests;

pub use bind::{BindError, SocketOptions, bind};
pub use inbox::{Frame, Inbox, Intake};
pub use link::Link;
pub use outbox::{Message, Outbox};
