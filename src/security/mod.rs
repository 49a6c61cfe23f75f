//! Who a client is, and what it may do. No I/O, clock or async.

pub mod acl;
mod principal;
pub mod quota;

pub use principal::Principal;
