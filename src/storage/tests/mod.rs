//! Storage on the simulated disk.
//!
//! A [`world::World`] runs stores beside a model of what they were given. [`steps`] drives one
//! at random, and [`faults`] and [`damage`] stage single cases.

mod cleanup;
mod clients;
mod damage;
mod faults;
mod files;
mod history;
mod steps;
mod world;
