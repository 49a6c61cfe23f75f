//! Quotas: the bytes a second that users and client ids may produce to or fetch from one broker.
//!
//! [`Quotas`] is what the cluster has set, and says which quota binds a client. [`Meters`]
//! counts what the clients of each quota have moved.

mod meter;
mod meters;
mod set;
#[cfg(test)]
mod tests;

pub use meter::{Allowance, Windows};
pub use meters::Meters;
pub use set::{Direction, Entity, Name, Quotas, Rates};
