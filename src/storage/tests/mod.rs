//! Storage on the simulated disk.
//!
//! A [`world::World`] runs stores beside a model of what they were given. [`steps`] drives one
//! at random, with more steps from [`cleanup`], [`replication`] and [`transactions`], and
//! [`ambush`] picks where it crashes. The other modules stage single cases.

mod ambush;
mod cleanup;
mod clients;
mod committed_reads;
mod damage;
mod faults;
mod files;
mod full_disk;
mod history;
mod races;
mod repairs;
mod replicas;
mod replication;
mod scale;
mod steps;
mod transactions;
mod world;
