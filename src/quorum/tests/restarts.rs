//! What a quorum promises while it runs, and what the next start finds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::mpsc;

use futures::FutureExt;
use futures::executor::block_on;
use futures::future::join_all;

use super::node::Node;
use crate::controller::AllocateProducerIds;
use crate::controller::fixture::{creation, topic};
use crate::metadata::{Image, Record};
use crate::model::{ErrorCode, LeaderEpoch};
use crate::quorum::StartError;

fn metadata_file(root: &Path, name: &str) -> PathBuf {
    root.join("data/corelog/metadata").join(name)
}

fn epoch(image: &Image, name: &str) -> LeaderEpoch {
    image.topic_by_name(name).unwrap().partitions[0].leader_epoch
}

#[test]
fn each_start_keeps_the_cluster_raises_epochs_and_issues_fresh_producer_ids() {
    let root = tempfile::tempdir().unwrap();
    let mut cluster_id = None;
    for start in 0..5 {
        let node = Node::start(root.path()).unwrap();
        let name = format!("topic-{start}");
        node.ask(creation([topic(&name, 1)]));
        assert_eq!(node.ask(AllocateProducerIds).start, i64::from(start) * 1000);

        let image = node.quorum.image();
        assert_eq!(epoch(&image, "topic-0"), LeaderEpoch(start));
        assert_eq!(epoch(&image, &name), LeaderEpoch(0));
        assert_eq!(
            *cluster_id.get_or_insert(image.cluster_id.clone()),
            image.cluster_id
        );
    }
}

#[test]
fn a_purged_log_and_its_snapshot_rebuild_the_image() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::start(root.path()).unwrap();
    node.ask(AllocateProducerIds);
    node.churn_until_purged();
    node.ask(AllocateProducerIds);
    let records = |node: Node| {
        let mut records = node.quorum.image().to_records();
        records.retain(|record| !matches!(record, Record::BrokerRegistered(_)));
        records
    };
    assert_eq!(records(node), records(Node::start(root.path()).unwrap()));
}

#[test]
fn a_lost_or_emptied_file_stops_the_start() {
    let root = tempfile::tempdir().unwrap();
    Node::start(root.path()).unwrap().churn_until_purged();
    for names in [&["log"][..], &["snapshot", "snapshot-copy"]] {
        let paths = Vec::from_iter(names.iter().map(|name| metadata_file(root.path(), name)));
        let contents = fs::read(&paths[0]).unwrap();
        paths.iter().for_each(|it| fs::remove_file(it).unwrap());
        assert!(Node::start(root.path()).is_err(), "{names:?} lost");
        paths.iter().for_each(|it| fs::write(it, "").unwrap());
        assert!(Node::start(root.path()).is_err(), "{names:?} emptied");
        fs::write(&paths[0], contents).unwrap();
    }
    assert!(Node::start(root.path()).is_ok());
}

#[test]
fn either_copy_of_the_snapshot_rebuilds_the_other() {
    let root = tempfile::tempdir().unwrap();
    Node::start(root.path()).unwrap().churn_until_purged();
    for name in ["snapshot", "snapshot-copy", "snapshot"] {
        let path = metadata_file(root.path(), name);
        fs::remove_file(&path).unwrap();
        assert!(Node::start(root.path()).is_ok(), "{name} lost");
        let zeros = vec![0; fs::read(&path).unwrap().len()];
        fs::write(&path, zeros).unwrap();
        assert!(Node::start(root.path()).is_ok(), "{name} zeroed");
    }
}

#[test]
fn the_log_of_another_broker_stops_the_start() {
    let roots = [(); 2].map(|()| tempfile::tempdir().unwrap());
    let [ours, theirs] = roots.each_ref().map(|root| {
        Node::start(root.path()).unwrap();
        metadata_file(root.path(), "log")
    });
    fs::copy(theirs, ours).unwrap();
    let error = Node::start(roots[0].path()).err();
    assert!(
        matches!(error, Some(StartError::Damaged { .. })),
        "{error:?}"
    );
}

#[test]
fn a_lone_node_may_come_back_at_another_address() {
    let root = tempfile::tempdir().unwrap();
    drop(Node::start(root.path()).unwrap());
    let mut config = super::config(root.path(), &["data"]);
    config.listeners[0].advertised_port = 1;
    let image = Node::join(config, Vec::new()).unwrap().quorum.image();
    assert_eq!(image.brokers().next().unwrap().endpoints[0].port, 1);
}

#[test]
fn a_lone_node_starts_with_one_commit_and_stops_with_none() {
    let root = tempfile::tempdir().unwrap();
    let end = || {
        let node = Node::start(root.path()).unwrap();
        node.quorum.member.myself.applied().end
    };
    // Raft itself begins each reign with a blank entry.
    assert_eq!(end() + 2, end());
}

#[test]
fn replies_wait_for_subscribers_and_each_decision_sees_the_earlier_ones() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::start(root.path()).unwrap();
    let (sender, published) = mpsc::channel();
    node.quorum.subscribe(move |image| {
        let (release, released) = futures::channel::oneshot::channel::<()>();
        let _ = sender.send((image, release));
        released.map(drop).boxed()
    });
    assert_eq!(published.recv().unwrap().0.topics().len(), 0);

    let mut first = node.submit(creation([topic("a", 1)])).boxed();
    let (image, release) = published.recv().unwrap();
    let later = ["b", "b", "c"].map(|name| node.submit(creation([topic(name, 1)])));
    assert_eq!(image.topics().len(), 1);
    assert!((&mut first).now_or_never().is_none());
    drop((published, release));

    assert!(block_on(first).is_ok());
    let replies = block_on(join_all(later)).into_iter();
    let created = Vec::from_iter(replies.map(|reply| reply.unwrap()[0].is_ok()));
    assert_eq!(created, [true, false, true]);
}

#[test]
fn a_stop_answers_every_request_even_if_a_subscriber_hangs() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::start(root.path()).unwrap();
    node.quorum
        .subscribe(|_| futures::future::pending().boxed());
    let waiting = node.submit(AllocateProducerIds);
    node.quorum.stop();

    for reply in [waiting, node.submit(AllocateProducerIds)] {
        let refusal = block_on(reply).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::RequestTimedOut);
    }
}
