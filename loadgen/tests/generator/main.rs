//! The load generator's binary against corelog's. Run with `--workspace`, which builds both.

mod faults;
mod fixture;
mod loads;
mod proxy;
mod refusals;
mod reports;
mod security;
mod transactions;
