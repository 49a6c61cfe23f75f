//! The fuzz targets. Each covers a subject, and an input's first byte chooses one of its parsers.
//!
//! A target fails by panicking. New parsers go at the end of their list, so that the inputs in
//! `findings/` keep their meaning.

mod input;
mod records;
pub mod requests;
mod stored;
mod text;

use std::path::PathBuf;
use std::{env, fs};

use input::Input;

pub const TARGETS: &[Target] = &[
    records::TARGET,
    text::TARGET,
    stored::TARGET,
    requests::TARGET,
];

pub struct Target {
    pub name: &'static str,
    parsers: &'static [Parser],
}

struct Parser {
    run: fn(Input),
    /// Valid inputs, for the fuzzer to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

impl Parser {
    const fn new(run: fn(Input), seeds: fn() -> Vec<Vec<u8>>) -> Self {
        Self { run, seeds }
    }
}

impl Target {
    pub fn run(&self, input: &[u8]) {
        let mut input = Input(input);
        if let Some(parser) = self.parsers.get(usize::from(input.byte())) {
            (parser.run)(input);
        }
    }

    pub fn seeds(&self) -> impl Iterator<Item = Vec<u8>> {
        (0..).zip(self.parsers).flat_map(|(number, parser)| {
            let seeds = (parser.seeds)().into_iter();
            seeds.map(move |seed| [vec![number], seed].concat())
        })
    }
}

/// An empty folder. It is left in place, because the broker in it never stops.
fn scratch_folder(name: &str) -> PathBuf {
    let parent = option_env!("CARGO_TARGET_TMPDIR").map_or_else(env::temp_dir, PathBuf::from);
    let folder = parent.join("corelog-fuzz").join(name);
    if folder.exists() {
        fs::remove_dir_all(&folder).unwrap();
    }
    fs::create_dir_all(&folder).unwrap();
    folder
}
