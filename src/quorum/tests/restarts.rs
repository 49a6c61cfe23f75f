//! What a quorum promises while it runs, and what the next start finds.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};

use futures::FutureExt;

use super::config;
use crate::controller::fixture::{creation, topic};
use crate::controller::{AllocateProducerIds, DeleteTopics, Request, TopicKey};
use crate::metadata::Image;
use crate::model::{ErrorCode, LeaderEpoch, Refusal};
use crate::quorum::{Folders, Quorum, StartError};

struct Node {
    quorum: Quorum,
    _folders: Folders,
}

impl Node {
    fn start(root: &Path) -> Result<Self, StartError> {
        let config = Arc::new(config(root, &["data"]));
        let folders = Folders::claim(&config)?;
        Ok(Self {
            quorum: Quorum::start(config, &folders)?,
            _folders: folders,
        })
    }

    fn submit<R: Request>(&self, request: R) -> mpsc::Receiver<Result<R::Reply, Refusal>> {
        let (sender, reply) = mpsc::channel();
        self.quorum
            .submit(request, move |it| sender.send(it).unwrap());
        reply
    }

    fn ask<R: Request>(&self, request: R) -> R::Reply {
        self.submit(request).recv().unwrap().unwrap()
    }

    /// Creates and deletes a wide topic until a snapshot has been written and the log purged.
    fn churn_until_purged(&self, root: &Path) {
        let log_length = || fs::metadata(metadata_file(root, "log")).unwrap().len();
        let purged = (0..1000).any(|_| {
            let before = log_length();
            self.ask(creation([topic("wide", 1000)]));
            self.ask(DeleteTopics(vec![TopicKey::Name("wide".into())]));
            log_length() < before
        });
        assert!(purged);
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.quorum.stop();
    }
}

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
    node.churn_until_purged(root.path());
    node.ask(AllocateProducerIds);
    let before = node.quorum.image();
    drop(node);
    assert_eq!(Node::start(root.path()).unwrap().quorum.image(), before);
}

#[test]
fn a_lost_or_emptied_file_stops_the_start() {
    let root = tempfile::tempdir().unwrap();
    Node::start(root.path())
        .unwrap()
        .churn_until_purged(root.path());
    for name in ["log", "snapshot"] {
        let path = metadata_file(root.path(), name);
        let contents = fs::read(&path).unwrap();
        fs::remove_file(&path).unwrap();
        assert!(Node::start(root.path()).is_err(), "{name} lost");
        fs::write(&path, "").unwrap();
        assert!(Node::start(root.path()).is_err(), "{name} emptied");
        fs::write(&path, contents).unwrap();
    }
    assert!(Node::start(root.path()).is_ok());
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
fn replies_wait_for_subscribers_and_waiting_requests_share_a_commit() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::start(root.path()).unwrap();
    let (sender, published) = mpsc::channel();
    node.quorum.subscribe(move |image| {
        let (release, released) = futures::channel::oneshot::channel::<()>();
        sender.send((image, release)).unwrap();
        released.map(drop).boxed()
    });

    let first = node.submit(creation([topic("a", 1)]));
    let (_, release) = published.recv().unwrap();
    let later = ["b", "b", "c"].map(|name| node.submit(creation([topic(name, 1)])));
    assert!(first.try_recv().is_err());
    drop(release);
    assert!(first.recv().unwrap().is_ok());

    assert_eq!(published.recv().unwrap().0.topics().len(), 3);
    let created = later.map(|reply| reply.recv().unwrap().unwrap()[0].is_ok());
    assert_eq!(created, [true, false, true]);
}

#[test]
fn a_stop_answers_every_request_even_if_a_subscriber_hangs() {
    let root = tempfile::tempdir().unwrap();
    let node = Node::start(root.path()).unwrap();
    let (sender, published) = mpsc::channel();
    node.quorum.subscribe(move |_| {
        sender.send(()).unwrap();
        futures::future::pending().boxed()
    });
    let committed = node.submit(AllocateProducerIds);
    published.recv().unwrap();
    let waiting = node.submit(AllocateProducerIds);
    node.quorum.stop();

    assert_eq!(committed.recv().unwrap(), Ok(0..1000));
    for reply in [waiting, node.submit(AllocateProducerIds)] {
        assert_eq!(
            reply.recv().unwrap().unwrap_err().code,
            ErrorCode::NotController
        );
    }
}
