//! Hands libFuzzer's inputs to the target that `FUZZ_TARGET` names. `scripts/fuzz` runs this.
//!
//! With `FUZZ_SEEDS_TO`, it writes that target's seeds into the folder instead.

#![no_main]

mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use targets::{TARGETS, Target};

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").expect("FUZZ_TARGET is set");
    let target = TARGETS.iter().find(|target| target.name == name);
    target.expect("FUZZ_TARGET names a target")
});

fn write_seeds_if_asked() {
    if let Some(folder) = env::var_os("FUZZ_SEEDS_TO") {
        for (number, seed) in TARGET.seeds().enumerate() {
            fs::write(Path::new(&folder).join(number.to_string()), seed).unwrap();
        }
        process::exit(0);
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds_if_asked(), |input: &[u8]| TARGET.run(input));
