//! Drives a load over sockets: one event loop for each thread, and a blocking client for
//! what is not timed.

pub mod clock;
pub mod cluster;
mod consumer;
pub mod interrupt;
mod link;
mod producer;
pub mod session;
pub mod topic;
mod worker;
