//! The broker under test: one shard, without syncs, started once for the whole process.
//!
//! No request can make it dial an address or open a path. It is alone in its cluster, the
//! controller takes addresses only from [other nodes' calls](super::NODE_CALL), and the only paths
//! among dynamic settings are read by TLS listeners, of which it has none.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpListener};
use std::path::PathBuf;
use std::sync::{LazyLock, Mutex, MutexGuard};

use corelog::config::BrokerConfig;
use corelog::server::Server;
use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::janitor::Janitor;
use crate::targets::scratch_folder;

pub const NODE_ID: i32 = 7654;

#[derive(Clone, Copy)]
pub enum Entrance {
    /// For `User:ANONYMOUS`, who may do what no ACL is about.
    Open,
    Controller,
    /// For the janitor, who is a super user.
    Login,
}

impl Entrance {
    pub const ALL: [Self; 3] = [Self::Open, Self::Controller, Self::Login];
}

pub struct Broker {
    addresses: [SocketAddr; 3],
    pub http: SocketAddr,
    pub log_dir: PathBuf,
    pub janitor: Janitor,
    _server: Server,
}

impl Broker {
    pub fn lock() -> MutexGuard<'static, Self> {
        static BROKER: LazyLock<Mutex<Broker>> = LazyLock::new(|| Broker::start().into());
        BROKER.lock().expect("no other script has failed")
    }

    pub fn address(&self, entrance: Entrance) -> SocketAddr {
        self.addresses[entrance as usize]
    }

    fn start() -> Self {
        let checked = tracing_subscriber::fmt::layer().with_writer(|| CheckedLog);
        let own = Targets::new().with_target("corelog", Level::INFO);
        tracing_subscriber::registry()
            .with(checked)
            .with(own)
            .init();

        let sockets = [(); 4].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
        let [open, controller, login, http] = sockets.map(|socket| socket.local_addr().unwrap());
        let log_dir = scratch_folder("broker");
        let settings = format!(
            "node.id={NODE_ID}
            log.dirs={}
            process.roles=broker,controller
            listeners=OPEN://{open},CONTROLLER://{controller},LOGIN://{login}
            listener.security.protocol.map=OPEN:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_PLAINTEXT
            inter.broker.listener.name=OPEN
            controller.listener.names=CONTROLLER
            controller.quorum.voters={NODE_ID}@{controller}
            sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256
            listener.name.login.plain.sasl.jaas.config=\
                org.apache.kafka.common.security.plain.PlainLoginModule required user_janitor=key;
            connection.failed.authentication.delay.ms=0
            authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
            allow.everyone.if.no.acl.found=true
            super.users=User:janitor
            offsets.topic.num.partitions=1
            transaction.state.log.num.partitions=1
            group.initial.rebalance.delay.ms=0
            group.min.session.timeout.ms=1
            group.consumer.assignment.interval.ms=0
            log.retention.check.interval.ms=100
            log.cleaner.backoff.ms=100
            corelog.http.listener={http}
            corelog.shards=1
            corelog.sync=false",
            log_dir.display()
        );
        let config = BrokerConfig::from_overrides(&Vec::from_iter(settings.lines())).unwrap();
        Self {
            _server: Server::start(config).unwrap(),
            janitor: Janitor::new(login),
            addresses: [open, controller, login],
            http,
            log_dir,
        }
    }
}

/// Is given one line at a time, and shows only errors.
struct CheckedLog;

impl Write for CheckedLog {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let line = str::from_utf8(bytes).unwrap().trim_end_matches('\n');
        assert!(!line.contains(char::is_control), "raw text in {line:?}");
        assert!(!line.contains("response cannot be encoded"), "{line}");
        if line.contains(" ERROR ") {
            eprintln!("{line}");
        }
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
