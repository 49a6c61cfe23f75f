//! Length-prefixed frames over TCP, in and out, with or without TLS, within a shard's memory budget.

mod bind;
mod guards;
mod handshake;
mod inbox;
mod intake;
mod link;
mod lobby;
mod outbox;
mod stream;
#[cfg(test)]
mod tests;

pub use bind::{BindError, SocketOptions, bind};
pub use guards::{Guard, GuardError, Guards};
pub use handshake::{Channel, Identity, admit, introduce};
pub use inbox::{Frame, Inbox};
pub use intake::Intake;
pub use link::Link;
pub use lobby::{Lobby, Secured};
pub use outbox::{Message, Outbox};
pub use stream::Stream;
