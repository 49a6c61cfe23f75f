//! Who a client is, and what it may do. No I/O, clock or async.

pub mod acl;
mod complaints;
mod principal;
mod properties;
pub mod quota;
pub mod sasl;
mod sides;
pub mod tls;

pub use complaints::Complaint;
pub use principal::Principal;
pub use properties::{Properties, Protocol, ReadFile, SetupError};
pub use sides::{ClientSide, ServerSide};
