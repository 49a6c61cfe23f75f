//! Runs the fuzz targets without a fuzzer: on their seeds, and on each input that once failed.

mod targets;

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use kafka_protocol::messages::ApiKey;
use targets::TARGETS;
use targets::requests::{self, seeds};

/// Of a target with more seeds than this, an even sample is run.
const SEEDS_MAX: usize = 400;

#[test]
fn the_seeds_pass_their_targets() {
    for target in TARGETS {
        let seeds = Vec::from_iter(target.seeds());
        let sample = seeds.iter().step_by(seeds.len().div_ceil(SEEDS_MAX));
        sample.for_each(|seed| target.run(seed));
    }
}

#[test]
fn every_input_that_once_failed_passes_its_target() {
    let findings = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fuzz/findings");
    for finding in fs::read_dir(findings).unwrap() {
        let finding = finding.unwrap();
        let name = finding.file_name().into_string().unwrap();
        println!("{name}");
        let target = TARGETS.iter().find(|target| name.starts_with(target.name));
        let target = target.expect("a finding's name starts with its target's");
        target.run(&fs::read(finding.path()).unwrap());
    }
}

#[test]
fn the_seeds_send_every_advertised_version_and_get_its_answer() {
    let mut unanswered = BTreeSet::from_iter(seeds::advertised());
    for script in seeds::single_requests() {
        requests::play_patiently(&script, &mut |key, version, _| {
            unanswered.remove(&(key as i16, version));
        });
    }
    // As in Kafka, the first versions of Produce are listed and not served.
    assert_eq!(unanswered, BTreeSet::from([(0, 0), (0, 1), (0, 2)]));
}

#[test]
fn the_seeds_get_through_groups_transactions_and_sessions_unrefused() {
    for script in seeds::stories() {
        requests::play_patiently(&script, &mut |key, _, response| {
            let shown = format!("{response:?}");
            let mut codes = shown.split("error_code: ").skip(1);
            let asks_for_member_id = key == ApiKey::JoinGroup && shown.contains("error_code: 79");
            let is_refused = codes.any(|code| !code.starts_with('0'));
            assert!(!is_refused || asks_for_member_id, "{shown}");
        });
    }
}
