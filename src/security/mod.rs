//! Who a client is, and what it may do. No I/O, clock or async.

mod principal;

pub use principal::Principal;
