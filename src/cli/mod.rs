//! The command line.

pub mod latency;
pub mod settings;
