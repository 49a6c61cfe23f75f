//! Damage in the journal after a crash stops the start, unless it costs nothing.

use std::fs;
use std::path::{Path, PathBuf};

use super::{RECORDS, Stage};
use crate::fixture::damage::{edit, files_named, flip_text, numbered, position_of};
use crate::fixture::{Batch, wait_until};

/// Each small commit takes one.
const BLOCK_SIZE: usize = 4096;

impl Stage {
    /// The records are only in the journal, which is returned too.
    fn crashed() -> (Self, PathBuf) {
        let mut stage = Self::running();
        let journal = stage.own_file("journal-0-0");
        let next = position_of(&journal, &numbered(RECORDS - 1)).next_multiple_of(BLOCK_SIZE);
        wait_until("an empty commit confirms the last", || {
            fs::read(&journal).unwrap()[next..].starts_with(b"CLJ")
        });
        stage.broker.kill();
        stage.broker.lose_unsynced_segment(&stage.topic);
        (stage, journal)
    }

    /// The records are in their segment too, which no checkpoint says.
    fn killed_when_quiet() -> Self {
        let mut stage = Self::running();
        wait_until("the segment has caught up", || {
            let written = fs::read(stage.segment()).unwrap_or_default();
            Batch::decode_written(&written).len() as i64 == RECORDS / 2
        });
        stage.broker.kill();
        stage
    }

    #[track_caller]
    fn assert_refuses_to_start(&mut self) {
        let refusal = self.broker.refusal();
        assert!(refusal.contains("corelog log repair"), "{refusal}");
    }
}

fn commit_of(journal: &Path, offset: i64) -> usize {
    position_of(journal, &numbered(offset)) / BLOCK_SIZE * BLOCK_SIZE
}

#[test]
fn records_that_only_the_journal_has_are_verified_and_listed() {
    let (stage, _) = Stage::crashed();
    fs::remove_dir_all(stage.segment().parent().unwrap()).ok();
    for path in [stage.broker.data(), stage.segment()] {
        let ran = stage.broker.log_tool("verify --json", &path);
        assert!(ran.succeeded, "{}", ran.complaints);
        assert_eq!(ran.json()["records"], RECORDS);
        let listed = stage.broker.log_tool("dump", &path).printed;
        assert_eq!(listed.lines().count(), RECORDS as usize);
    }
}

#[test]
fn a_flipped_bit_in_any_commit_even_the_last_costs_one_batch_and_only_by_a_repair() {
    for offset in [4, RECORDS - 2] {
        let (mut stage, journal) = Stage::crashed();
        flip_text(&journal, &numbered(offset));
        stage.assert_refuses_to_start();
        assert!(stage.broker.log().contains("journal-0-0"));
        stage.broker.repair();
        let kept = files_named(&stage.own_file("damaged"), "").remove(0);
        assert!(kept.join("journal-0-0").exists());
        stage.assert_starts_without(offset..offset + 2);
    }
}

#[test]
fn damage_to_a_commit_s_header_costs_nothing() {
    let (mut stage, journal) = Stage::crashed();
    let commit = commit_of(&journal, 4);
    edit(&journal, |bytes| bytes[commit + 6] ^= 1);
    stage.assert_starts_without(0..0);
}

#[test]
fn a_batch_that_is_damaged_in_the_journal_is_taken_from_its_segment() {
    let mut stage = Stage::killed_when_quiet();
    flip_text(&stage.own_file("journal-0-0"), &numbered(4));
    stage.assert_starts_without(0..0);
}

#[test]
fn a_commit_that_is_wiped_out_costs_none_of_the_later_ones() {
    let (mut stage, journal) = Stage::crashed();
    let commit = commit_of(&journal, 4);
    edit(&journal, |bytes| bytes[commit..][..BLOCK_SIZE].fill(0));
    stage.assert_refuses_to_start();
    let printed = stage.broker.repair();
    assert!(printed.contains("Any partition may lose") && printed.contains("offsets 4 to 5"));
    stage.assert_starts_without(4..6);
}

#[test]
fn a_lost_journal_is_not_taken_for_a_clean_stop() {
    let mut stage = Stage::killed_when_quiet();
    for journal in files_named(&stage.own_file(""), "journal-") {
        fs::remove_file(journal).unwrap();
    }
    stage.assert_refuses_to_start();
    stage.broker.repair();
    stage.assert_starts_without(0..0);
}

#[test]
fn a_torn_tail_is_no_damage() {
    let (mut stage, journal) = Stage::crashed();
    let last = commit_of(&journal, RECORDS - 2);
    flip_text(&journal, &numbered(RECORDS - 2));
    edit(&journal, |bytes| bytes[last + BLOCK_SIZE..].fill(0));
    stage.broker.assert_verifies();
    stage.broker.launch();
    assert!(stage.broker.log().contains("which a crash left unfinished"));
    assert_eq!(stage.append("next"), RECORDS - 2);
}

#[test]
fn damage_to_the_header_of_the_very_last_commit_is_cut_as_a_torn_tail_and_named() {
    let (mut stage, journal) = Stage::crashed();
    let last = commit_of(&journal, RECORDS - 2);
    edit(&journal, |bytes| {
        bytes[last + 6] ^= 1;
        bytes[last + BLOCK_SIZE..].fill(0);
    });
    let verified = stage.broker.log_tool("verify", &stage.broker.data());
    assert!(verified.succeeded && verified.printed.contains("unfinished"));
    stage.broker.launch();
    assert!(stage.broker.log().contains("which a crash left unfinished"));
}

#[test]
fn a_journal_that_is_cut_short_is_not_taken_for_a_torn_one() {
    let mut stage = Stage::killed_when_quiet();
    let journal = stage.own_file("journal-0-0");
    let commit = commit_of(&journal, 4);
    edit(&journal, |bytes| bytes.truncate(commit));
    stage.assert_refuses_to_start();
    let printed = stage.broker.repair();
    assert!(
        printed.contains("journal-0-0\": it is too short"),
        "{printed}"
    );
    stage.assert_starts_without(0..0);
}

#[test]
fn a_damaged_roster_costs_nothing() {
    let (mut stage, _) = Stage::crashed();
    edit(&stage.own_file("roster-0"), |bytes| bytes[22] ^= 1);
    let verified = stage.broker.log_tool("verify", &stage.broker.data());
    assert!(!verified.succeeded && verified.printed.contains("roster-0"));
    stage.assert_starts_without(0..0);
}
