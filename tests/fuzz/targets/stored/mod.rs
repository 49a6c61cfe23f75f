//! What a node reads from its disk and from other nodes.
//!
//! Checksums are put right after the fuzzer's changes, so that it gets past them. The seeds are
//! what a real broker wrote.

mod coordinators;
mod log_dir;
mod metadata;

use corelog::group::Groups;
use corelog::transaction::Transactions;

use super::{Parser, Target};

pub const TARGET: Target = Target {
    name: "stored",
    parsers: &[
        Parser::new(log_dir::damaged, log_dir::patches),
        Parser::new(log_dir::forged, log_dir::patches),
        Parser::new(metadata::log, metadata::logs),
        Parser::new(metadata::identity, metadata::identities),
        Parser::new(metadata::call, metadata::calls),
        Parser::new(metadata::decisions, metadata::requests),
        Parser::new(coordinators::load::<Groups>, || coordinators::logs(0)),
        Parser::new(coordinators::load::<Transactions>, || coordinators::logs(1)),
        Parser::new(log_dir::repaired, log_dir::patches),
    ],
};
