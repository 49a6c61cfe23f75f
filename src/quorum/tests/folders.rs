//! Which log dirs a start accepts, and that a refusal changes none of them.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use tempfile::TempDir;
use uuid::Uuid;

use super::config;
use crate::config::BrokerConfig;
use crate::model::NodeId;
use crate::quorum::identity::Cluster;
use crate::quorum::{Folders, StartError};

/// A folder in which a broker has used these log dirs.
fn used(log_dirs: &[&str]) -> TempDir {
    let root = tempfile::tempdir().unwrap();
    claim(&root, log_dirs);
    root
}

fn claim(root: &TempDir, log_dirs: &[&str]) -> Folders {
    join(&config(root.path(), log_dirs))
}

fn join(config: &BrokerConfig) -> Folders {
    let folders = Folders::claim(config).unwrap();
    let (id, founder) = ("ours".to_owned(), Uuid::nil());
    folders.bind(&Cluster { id, founder }).unwrap();
    folders
}

/// Every path under `folder`, with the contents of each file.
fn tree(folder: &Path) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let mut paths = BTreeMap::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            paths.extend(tree(&path));
        }
        paths.insert(path.clone(), fs::read(path).ok());
    }
    paths
}

fn refusal_of(root: &TempDir, config: &BrokerConfig) -> StartError {
    let before = tree(root.path());
    let error = Folders::claim(config).unwrap_err();
    assert_eq!(tree(root.path()), before);
    error
}

fn refusal(root: &TempDir, log_dirs: &[&str]) -> StartError {
    refusal_of(root, &config(root.path(), log_dirs))
}

fn put(root: &TempDir, file: &str, contents: impl AsRef<[u8]>) {
    let path = root.path().join(file);
    fs::create_dir_all(path.parent().unwrap()).unwrap();
    fs::write(path, contents).unwrap();
}

/// Deletes the line of the log dir `lost` from the identity of `a`.
fn give_up_lost(root: &TempDir) {
    let identity = "a/corelog/identity.properties";
    let text = fs::read_to_string(root.path().join(identity)).unwrap();
    let kept: Vec<_> = text.lines().filter(|it| !it.ends_with("lost")).collect();
    put(root, identity, kept.join("\n"));
}

#[test]
fn log_dirs_may_be_reordered_moved_and_added_to() {
    let root = used(&["a", "deep/b"]);
    let voter = claim(&root, &["deep/b", "a"]).voter;
    fs::rename(root.path().join("a"), root.path().join("möved")).unwrap();

    let folders = claim(&root, &["new", "deep/b", "möved"]);
    assert_eq!(folders.voter, voter);
    assert_eq!(folders.metadata, root.path().join("möved/corelog/metadata"));
    assert_eq!(folders.paths()[0], root.path().join("new"));
}

#[test]
fn a_log_dir_in_use_is_refused() {
    let root = used(&["a"]);
    let _running = claim(&root, &["a"]);
    let error = refusal(&root, &["new", "a"]);
    assert!(matches!(error, StartError::Locked { .. }), "{error}");
}

#[test]
fn a_log_dir_of_apache_kafka_is_refused() {
    let root = tempfile::tempdir().unwrap();
    put(&root, "kafka/meta.properties", "version=1");
    let error = refusal(&root, &["new", "kafka"]);
    assert!(matches!(error, StartError::ApacheKafka { .. }), "{error}");
}

#[test]
fn a_file_is_no_log_dir() {
    let root = tempfile::tempdir().unwrap();
    put(&root, "file", "");
    for log_dir in ["file", "file/below"] {
        let error = refusal(&root, &[log_dir]);
        assert!(matches!(error, StartError::Unusable { .. }), "{error}");
    }
}

#[test]
fn a_log_dir_of_another_node_cluster_or_broker_is_refused() {
    let root = tempfile::tempdir().unwrap();
    let mut ours = config(root.path(), &["a"]);
    ours.cluster_id = Some("ours".into());
    join(&ours);

    let mut other = ours.clone();
    other.node_id = NodeId(99);
    let error = refusal_of(&root, &other);
    assert!(matches!(error, StartError::ForeignNode { .. }), "{error}");

    other = ours.clone();
    other.cluster_id = Some("theirs".into());
    let error = refusal_of(&root, &other);
    assert!(
        matches!(error, StartError::ForeignCluster { .. }),
        "{error}"
    );

    other = ours.clone();
    other.log_dirs = vec![root.path().join("twin")];
    join(&other);
    let error = refusal(&root, &["a", "twin"]);
    assert!(matches!(error, StartError::ForeignBroker { .. }), "{error}");
}

#[test]
fn a_log_dir_listed_twice_or_copied_is_refused() {
    let root = used(&["a"]);
    std::os::unix::fs::symlink("a", root.path().join("link")).unwrap();
    let identity = fs::read(root.path().join("a/corelog/identity.properties")).unwrap();
    put(&root, "copy/corelog/identity.properties", identity);
    for again in ["a", "link", "copy"] {
        let error = refusal(&root, &["a", again]);
        assert!(matches!(error, StartError::Repeated { .. }), "{error}");
    }
}

#[test]
fn a_vanished_log_dir_stops_the_start_until_its_line_is_deleted() {
    let root = used(&["a", "lost"]);
    claim(&root, &["a", "lost"]).seal().unwrap();
    let lost = root.path().join("lost");
    fs::remove_dir_all(&lost).unwrap();
    for log_dirs in [&["a"][..], &["a", "lost"]] {
        let error = refusal(&root, log_dirs);
        assert!(matches!(&error, StartError::Vanished { path } if *path == lost));
    }

    give_up_lost(&root);
    let folders = claim(&root, &["a", "lost"]);
    assert_eq!(folders.paths().len(), 2);
    assert!(folders.may_have_lost_records() && folders.has_given_up_log_dir());
}

#[test]
fn a_log_dir_given_up_after_a_crash_with_sync_off_counts_as_wiped() {
    let root = tempfile::tempdir().unwrap();
    let running = claim(&root, &["a", "lost"]);
    running.vouch_for_records(false).unwrap();
    drop(running);
    assert!(!claim(&root, &["a", "lost"]).has_given_up_log_dir());

    fs::remove_dir_all(root.path().join("lost")).unwrap();
    give_up_lost(&root);
    let folders = claim(&root, &["a"]);
    assert!(folders.has_given_up_log_dir());
    folders.vouch_for_records(false).unwrap();
    assert!(folders.may_have_lost_records() && !folders.has_given_up_log_dir());
}

#[test]
fn records_may_be_lost_by_a_new_disk_or_by_a_crash_with_sync_off() {
    let root = tempfile::tempdir().unwrap();
    let may_have_lost = |log_dirs| claim(&root, log_dirs).may_have_lost_records();
    assert!(may_have_lost(&["a"]));
    assert!(may_have_lost(&["a"]), "until the controller has been told");

    claim(&root, &["a"]).vouch_for_records(true).unwrap();
    assert!(!may_have_lost(&["a", "added"]));

    claim(&root, &["a", "added"])
        .vouch_for_records(false)
        .unwrap();
    assert!(may_have_lost(&["a", "added"]));
    claim(&root, &["a", "added"]).seal().unwrap();
    assert!(!may_have_lost(&["a", "added"]));
}

#[test]
fn log_dirs_that_never_joined_a_cluster_may_take_another_node_id() {
    let root = tempfile::tempdir().unwrap();
    let mut config = config(root.path(), &["a", "b"]);
    Folders::claim(&config).unwrap();
    config.node_id = NodeId(7);
    assert_eq!(join(&config).voter.node, NodeId(7));
    let error = refusal(&root, &["a", "b"]);
    assert!(matches!(
        error,
        StartError::ForeignNode {
            found: NodeId(7),
            ..
        }
    ));
}

#[test]
fn lost_metadata_is_never_founded_anew() {
    for lost in ["a", "a/corelog", "a/corelog/identity.properties"] {
        let root = used(&["a", "b"]);
        let lost = root.path().join(lost);
        fs::remove_dir_all(&lost)
            .or_else(|_| fs::remove_file(&lost))
            .unwrap();
        let error = refusal(&root, &["a", "b"]);
        assert!(
            matches!(error, StartError::MetadataMissing { .. }),
            "{error}"
        );
    }
}

#[test]
fn partitions_without_metadata_are_refused() {
    let root = tempfile::tempdir().unwrap();
    put(&root, "a/orders-0/partition.metadata", "version: 0");
    let error = refusal(&root, &["a"]);
    assert!(
        matches!(error, StartError::MetadataMissing { .. }),
        "{error}"
    );
}

#[test]
fn a_first_start_that_was_cut_short_is_done_again() {
    let root = tempfile::tempdir().unwrap();
    put(&root, "a/corelog.new/metadata/log", "torn");
    put(&root, "a/lost+found/inode", "");
    assert!(claim(&root, &["a"]).metadata.join("log").exists());
}
