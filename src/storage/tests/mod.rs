//! Storage on the simulated disk.
//!
//! A [`world::World`] runs stores beside a model of what they were given. [`steps`] drives one
//! at random, and [`faults`], [`damage`], [`races`] and [`scale`] stage single cases.

mod cleanup;
mod clients;
mod damage;
mod faults;
mod files;
mod history;
mod races;
mod scale;
mod steps;
mod world;
