//! corelog-loadgen: measures the throughput and latency of any Kafka-protocol broker.
//!
//! `docs/loadgen.md` is the manual. Imports run one way: [`load`] decides, [`engine`] drives
//! sockets, [`report`] presents, and [`experiment`] arranges runs.

mod cli;
mod engine;
mod error;
mod experiment;
mod load;
mod report;

use std::process::ExitCode;

use error::Error;

const FAULTS_FOUND: u8 = 1;
const COULD_NOT_RUN: u8 = 2;
const INTERRUPTED: u8 = 130;

fn main() -> ExitCode {
    match cli::run() {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => FAULTS_FOUND.into(),
        Err(Error::Interrupted) => INTERRUPTED.into(),
        Err(error) => {
            eprintln!("error: {error}");
            COULD_NOT_RUN.into()
        }
    }
}
