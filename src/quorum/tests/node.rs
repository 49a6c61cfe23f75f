//! A node's quorum without shards, in this process.

use std::fs;
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::executor::block_on;

use crate::config::BrokerConfig;
use crate::controller::fixture::{creation, topic};
use crate::controller::{DeleteTopics, TopicKey};
use crate::model::Refusal;
use crate::net::Guards;
use crate::quorum::{Folders, Named, Quorum, StartError};

/// Tests share a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn wait_until(mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting");
        thread::sleep(Duration::from_millis(10));
    }
}

pub struct Node {
    pub quorum: Quorum,
    pub folders: Arc<Folders>,
}

impl Node {
    /// A lone node with its log dir under `root`.
    pub fn start(root: &Path) -> Result<Self, StartError> {
        let node = Self::join(super::config(root, &["data"]), Vec::new())?;
        node.quorum.serve(|| async {}.boxed());
        Ok(node)
    }

    /// As a broker, it is registered but has yet to serve.
    pub fn join(config: BrokerConfig, sockets: Vec<TcpListener>) -> Result<Self, StartError> {
        let folders = Arc::new(Folders::claim(&config)?);
        let is_broker = config.topology.is_broker;
        let config = Arc::new(config);
        let guards = Arc::new(Guards::load(config.clone()).unwrap());
        let quorum = Quorum::start(config, guards, folders.clone(), sockets)?;
        let node = Self { quorum, folders };
        if is_broker {
            node.quorum.report_recovery(Default::default())?;
        }
        Ok(node)
    }

    pub fn submit<R: Named>(
        &self,
        request: R,
    ) -> impl Future<Output = Result<R::Reply, Refusal>> + use<R> {
        self.quorum.ask(request, PATIENCE)
    }

    pub fn ask<R: Named>(&self, request: R) -> R::Reply {
        block_on(self.submit(request)).unwrap()
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.folders.metadata.join(name)
    }

    /// Creates and deletes a wide topic until a snapshot has been written and the log purged.
    pub fn churn_until_purged(&self) {
        let log_length = || fs::metadata(self.file("log")).unwrap().len();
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
