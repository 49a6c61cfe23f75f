//! The broker's own settings, and how dynamic ones are laid over those it started with.

use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use super::address_limits::AddressLimits;
use super::inert::INERT;
use super::input::uncommented;
use super::layers::{Description, Layers, Source, spellings};
use super::listeners::{HttpListener, Listener};
use super::security::{BETWEEN_NODES, BY_LISTENER};
use super::setting::{Field, Setting, items};
use super::table::{Table, invalid_config};
use super::topic::TOPIC;
use super::topology::Topology;
use super::{ConfigError, GroupConfig, Inputs, Overrides, TopicConfig, load};
use crate::model::{NodeId, Refusal};
use crate::security::Principal;
use crate::security::acl::Subject;
use crate::security::quota::Windows;

/// Kafka keeps this one as a cluster-wide dynamic setting from its first start on.
pub const ALWAYS_CLUSTER_WIDE: &str = "min.insync.replicas";

settings! {
    /// The settings of this broker. Its defaults for topics are read through [`TopicConfig`].
    #[derive(Clone, Debug, PartialEq)]
    pub struct BrokerConfig {
        /// This node's number. Kafka has no default.
        "node.id": Int = 1, at_least(0) => node_id: NodeId;

        /// The rack that clients are told this broker is in.
        "broker.rack": String => broker_rack: Option<String>;

        /// The id that a new cluster takes, and that existing data must have. Unset, a new
        /// cluster gets a random one.
        "corelog.cluster.id": String, matching(is_cluster_id, "up to 255 letters, digits and -_.=+/")
            => cluster_id: Option<String>;

        /// Time between a broker's heartbeats to the active controller.
        "broker.heartbeat.interval.ms": Int = 2000, at_least(1) => broker_heartbeat_interval_ms: u64;

        /// Silence after which this controller fences a broker. One whose process has ended is
        /// fenced at once.
        "broker.session.timeout.ms": Int = 9000, at_least(1) => broker_session_timeout_ms: u64;

        /// Whether a broker that stops first has other replicas take over its partitions.
        "controlled.shutdown.enable": Boolean = true => controlled_shutdown_enable: bool;

        /// The active controller is replaced after 2.5 to 3 times this long in silence, and at
        /// once if its process has ended.
        "controller.quorum.election.timeout.ms": Int = 1000, at_least(50)
            => controller_quorum_election_timeout_ms: u64;

        /// Whether a controller that its own settings do not list becomes a voter all the same.
        "controller.quorum.auto.join.enable": Boolean = false
            => controller_quorum_auto_join_enable: bool;

        /// Number of shards, each a thread with its own partitions. Unset, there is one for
        /// each CPU that the process may use.
        "corelog.shards": Int, between(1, 1024) => shards: Option<usize>;

        /// Memory budget of the whole process, taken only as needed. Unset, it is 512 MiB a
        /// shard, and at most half of the machine's or cgroup's memory.
        "corelog.memory.bytes": Long, at_least(16_777_216) => memory_bytes: Option<u64>;

        /// Whether a write is flushed to the device before it is acknowledged. Without that,
        /// acknowledged records survive a crash of the process but not a loss of power.
        "corelog.sync": Boolean = true => sync: bool;

        /// Host names by which the HTTP listener may be addressed, such as a proxy's, besides IP
        /// addresses, `localhost` and those of the listeners.
        "corelog.http.host.names": List = "" => http_host_names: Vec<String>;

        /// Whether asking for a missing topic creates it, if the client allows that too.
        "auto.create.topics.enable": Boolean = true => auto_create_topics_enable: bool;

        /// Whether topics may be deleted.
        "delete.topic.enable": Boolean = true => delete_topic_enable: bool;

        /// Partitions of a topic that is created without a count.
        "num.partitions": Int = 1, at_least(1) => num_partitions: i32;

        /// Replicas of a topic that is created without a count.
        "default.replication.factor": Int = 1, between(1, 32_767)
            => default_replication_factor: i16;

        /// Whether leadership returns by itself to each partition's first replica.
        "auto.leader.rebalance.enable": Boolean = true => auto_leader_rebalance_enable: bool;

        /// Time between returns of leadership to first replicas.
        "leader.imbalance.check.interval.seconds": Long = 300, at_least(1)
            => leader_imbalance_check_interval_seconds: u64;

        /// Bytes a second that this broker sends for `leader.replication.throttled.replicas`.
        "leader.replication.throttled.rate": Long, at_least(0), live, hidden
            => leader_replication_throttled_rate: Option<u64>;

        /// Bytes a second that this broker fetches for `follower.replication.throttled.replicas`.
        "follower.replication.throttled.rate": Long, at_least(0), live, hidden
            => follower_replication_throttled_rate: Option<u64>;

        /// Largest request. A larger one closes its connection.
        "socket.request.max.bytes": Int = 104_857_600, at_least(1)
            => socket_request_max_bytes: usize;

        /// Send buffer of each connection; -1 lets the kernel tune it. Kafka's default is 102400.
        "socket.send.buffer.bytes": Int = -1, at_least(-1)
            => socket_send_buffer_bytes: Option<usize>;

        /// Receive buffer of each connection; -1 lets the kernel tune it. Kafka's default is
        /// 102400.
        "socket.receive.buffer.bytes": Int = -1, at_least(-1)
            => socket_receive_buffer_bytes: Option<usize>;

        /// Connections that may wait to be accepted, up to the kernel's `somaxconn`. Kafka's
        /// default is 50.
        "socket.listen.backlog.size": Int = 2_147_483_647, at_least(1)
            => socket_listen_backlog_size: i32;

        /// Most connections on all listeners together; more wait. With the prefix
        /// `listener.name.<listener>.` it is a second limit, for that listener.
        "max.connections": Int = 2_147_483_647, at_least(0), live => max_connections: usize;

        /// Most connections from one address; more are closed.
        "max.connections.per.ip": Int = 2_147_483_647, at_least(0), live
            => max_connections_per_ip: usize;

        /// Addresses that have a limit of their own in place of `max.connections.per.ip`.
        "max.connections.per.ip.overrides": String = "",
            matching(AddressLimits::is_valid, "a list of host:count"), live
            => max_connections_per_ip_overrides: AddressLimits;

        /// Silence after which a connection is closed; -1 for never.
        "connections.max.idle.ms": Long = 600_000 => connections_max_idle_ms: Option<u64>;

        /// `org.apache.kafka.metadata.authorizer.StandardAuthorizer` turns ACLs on, and so does
        /// Kafka's older `kafka.security.authorizer.AclAuthorizer`.
        "authorizer.class.name": String = "",
            matching(is_authorizer, "the StandardAuthorizer's class, or empty")
            => authorizer_class_name: Option<String>;

        /// Principals that ACLs do not bind, with `;` between them: `User:admin;User:broker`.
        "super.users": String,
            matching(are_principals, "principals such as `User:name`, with `;` between them"), hidden
            => super_users: Option<String>;

        /// Whether everyone may use a resource that no ACL covers.
        "allow.everyone.if.no.acl.found": Boolean = false, hidden
            => allow_everyone_if_no_acl_found: bool;

        /// Number of windows over which a client's rate is measured against its quota.
        "quota.window.num": Int = 11, between(1, 1000) => quota_window_num: usize;

        /// Length of each of those windows.
        "quota.window.size.seconds": Int = 1, at_least(1) => quota_window_size_seconds: u64;

        /// Most record bytes in one Fetch response, unless its first batch alone is larger.
        "fetch.max.bytes": Int = 57_671_680, at_least(1024) => fetch_max_bytes: usize;

        /// Time for which a follower may lack a record before it leaves the in-sync set.
        "replica.lag.time.max.ms": Long = 30_000, at_least(1) => replica_lag_time_max_ms: u64;

        /// Most bytes of one partition that a follower fetches at once, unless a batch is larger.
        "replica.fetch.max.bytes": Int = 1_048_576, at_least(0) => replica_fetch_max_bytes: usize;

        /// The same for all partitions together. A small `corelog.memory.bytes` lowers it.
        "replica.fetch.response.max.bytes": Int = 10_485_760, at_least(0)
            => replica_fetch_response_max_bytes: usize;

        /// Time for which a follower's fetch waits for records.
        "replica.fetch.wait.max.ms": Int = 500, at_least(1) => replica_fetch_wait_max_ms: u64;

        /// Longest pause of a follower after a failed fetch. The first is 10 ms.
        "replica.fetch.backoff.ms": Int = 1000, at_least(0) => replica_fetch_backoff_ms: u64;

        /// Time after which a follower gives up on its leader's answer, and connects again.
        "replica.socket.timeout.ms": Int = 30_000, at_least(1) => replica_socket_timeout_ms: u64;

        /// Set to Kafka's `RackAwareReplicaSelector`, by its full name, it sends a consumer to an
        /// in-sync replica whose `broker.rack` is the consumer's `client.rack`.
        "replica.selector.class": String,
            one_of(&["org.apache.kafka.common.replica.RackAwareReplicaSelector"])
            => replica_selector_class: Option<String>;

        /// Most partitions in one DescribeTopicPartitions response.
        "max.request.partition.size.limit": Int = 2000, at_least(1)
            => max_request_partition_size_limit: usize;

        /// Silence after which a partition forgets an idempotent producer.
        "producer.id.expiration.ms": Int = 86_400_000, at_least(1), live
            => producer_id_expiration_ms: i64;

        /// Time between looks for producers to forget.
        "producer.id.expiration.check.interval.ms": Int = 600_000, at_least(1), hidden
            => producer_id_expiration_check_interval_ms: u64;

        /// Time between looks for segments that retention deletes.
        "log.retention.check.interval.ms": Long = 300_000, at_least(1)
            => log_retention_check_interval_ms: u64;

        /// Whether topics with `cleanup.policy=compact` are compacted.
        "log.cleaner.enable": Boolean = true => log_cleaner_enable: bool;

        /// Pause of the cleaner when nothing is due for compaction.
        "log.cleaner.backoff.ms": Long = 15_000, at_least(0), live => log_cleaner_backoff_ms: u64;

        /// Memory in which compaction remembers keys. A small `corelog.memory.bytes` lowers it.
        "log.cleaner.dedupe.buffer.size": Long = 134_217_728, at_least(1), live
            => log_cleaner_dedupe_buffer_size: u64;

        /// Time for which an empty classic group waits for more members before it assigns.
        "group.initial.rebalance.delay.ms": Int = 3000, at_least(0)
            => group_initial_rebalance_delay_ms: i32;

        /// Shortest session timeout that a member of a classic group may ask for.
        "group.min.session.timeout.ms": Int = 6000, at_least(0)
            => group_min_session_timeout_ms: i32;

        /// Longest session timeout that a member of a classic group may ask for.
        "group.max.session.timeout.ms": Int = 1_800_000, at_least(0)
            => group_max_session_timeout_ms: i32;

        /// Most members of a classic group.
        "group.max.size": Int = 2_147_483_647, at_least(1) => group_max_size: usize;

        /// Silence after which a member of a consumer-protocol group is removed.
        "group.consumer.session.timeout.ms": Int = 45_000, at_least(1)
            => group_consumer_session_timeout_ms: i32;

        /// Shortest session timeout that a consumer-protocol group may set.
        "group.consumer.min.session.timeout.ms": Int = 45_000, at_least(1)
            => group_consumer_min_session_timeout_ms: i32;

        /// Longest session timeout that a consumer-protocol group may set.
        "group.consumer.max.session.timeout.ms": Int = 60_000, at_least(1)
            => group_consumer_max_session_timeout_ms: i32;

        /// Time between the heartbeats of a consumer-protocol group's members.
        "group.consumer.heartbeat.interval.ms": Int = 5000, at_least(1)
            => group_consumer_heartbeat_interval_ms: i32;

        /// Shortest heartbeat interval that a consumer-protocol group may set.
        "group.consumer.min.heartbeat.interval.ms": Int = 5000, at_least(1)
            => group_consumer_min_heartbeat_interval_ms: i32;

        /// Longest heartbeat interval that a consumer-protocol group may set.
        "group.consumer.max.heartbeat.interval.ms": Int = 15_000, at_least(1)
            => group_consumer_max_heartbeat_interval_ms: i32;

        /// Shortest time between two assignments of a consumer-protocol group.
        "group.consumer.assignment.interval.ms": Int = 1000, at_least(0), live
            => group_consumer_assignment_interval_ms: i32;

        /// Shortest assignment interval that a consumer-protocol group may set.
        "group.consumer.min.assignment.interval.ms": Int = 0, at_least(0)
            => group_consumer_min_assignment_interval_ms: i32;

        /// Longest assignment interval that a consumer-protocol group may set.
        "group.consumer.max.assignment.interval.ms": Int = 15_000, at_least(0)
            => group_consumer_max_assignment_interval_ms: i32;

        /// Most members of a consumer-protocol group.
        "group.consumer.max.size": Int = 2_147_483_647, at_least(1)
            => group_consumer_max_size: usize;

        /// Assignors that consumer-protocol groups may use. The first is the default.
        "group.consumer.assignors": List = "uniform,range", one_of(&["uniform", "range"])
            => group_consumer_assignors: Vec<String>;

        /// Longest metadata that may be committed with an offset.
        "offset.metadata.max.bytes": Int = 4096, at_least(0) => offset_metadata_max_bytes: usize;

        /// Time for which the offsets of a group without members are kept.
        "offsets.retention.minutes": Int = 10_080, at_least(1) => offsets_retention_minutes: i64;

        /// Time between looks for expired offsets.
        "offsets.retention.check.interval.ms": Long = 600_000, at_least(1)
            => offsets_retention_check_interval_ms: u64;

        /// Time for which a coordinator, of groups or transactions, lets a request wait.
        "offsets.commit.timeout.ms": Int = 5000, at_least(1) => offsets_commit_timeout_ms: u64;

        /// Longest transaction timeout that a producer may ask for.
        "transaction.max.timeout.ms": Int = 900_000, at_least(1) => transaction_max_timeout_ms: i32;

        /// Time without a transaction after which a transactional id is forgotten.
        "transactional.id.expiration.ms": Int = 604_800_000, at_least(1)
            => transactional_id_expiration_ms: i64;

        /// Time between looks for transactional ids to forget.
        "transaction.remove.expired.transaction.cleanup.interval.ms": Int = 3_600_000, at_least(1)
            => transactional_id_expiration_check_interval_ms: u64;

        /// Whether a partition asks the coordinator before an older client's transaction begins.
        "transaction.partition.verification.enable": Boolean = true, live
            => transaction_partition_verification_enable: bool;

        /// Time for which another broker's question waits for a producer's last transaction to end.
        "add.partitions.to.txn.retry.backoff.max.ms": Int = 100, at_least(0)
            => add_partitions_to_txn_retry_backoff_max_ms: u64;

        /// Partitions with which `__consumer_offsets` is created.
        "offsets.topic.num.partitions": Int = 50, at_least(1) => offsets_topic_num_partitions: i32;

        /// Replicas of `__consumer_offsets`. If set, the topic is created only once there are
        /// that many brokers. Unset, it has one for each voter or broker, up to three.
        "offsets.topic.replication.factor": Short = 3, at_least(1)
            => offsets_topic_replication_factor: i16;

        /// Partitions with which `__transaction_state` is created.
        "transaction.state.log.num.partitions": Int = 50, at_least(1)
            => transaction_state_log_num_partitions: i32;

        /// Replicas of `__transaction_state`, by the rules of `offsets.topic.replication.factor`.
        "transaction.state.log.replication.factor": Short = 3, at_least(1)
            => transaction_state_log_replication_factor: i16;

        /// The `min.insync.replicas` with which `__transaction_state` is created.
        "transaction.state.log.min.isr": Int = 2, at_least(1)
            => transaction_state_log_min_isr: usize;

        /// The `segment.bytes` with which `__transaction_state` is created.
        "transaction.state.log.segment.bytes": Int = 104_857_600, at_least(1_048_576)
            => transaction_state_log_segment_bytes: u64;

        /// The `segment.bytes` with which `__consumer_offsets` is created.
        "offsets.topic.segment.bytes": Int = 104_857_600, at_least(1_048_576)
            => offsets_topic_segment_bytes: u64;
    }
    with {
        /// The folders that hold the data. Never empty.
        pub log_dirs: Vec<PathBuf>,
        /// Where clients connect. Empty unless the node is a broker.
        pub listeners: Vec<Listener>,
        pub http_listener: Option<HttpListener>,
        pub topology: Topology,
        pub(super) layers: Layers,
    }
}

const FOLDERS: &str = "plain paths with commas between them: no `;`, quotes, comment, `~` or `$`";

/// Settings that are read together with others.
const COMBINED: &[Setting] = rows! {
    /// Another name for `node.id`.
    "broker.id": Int = -1, at_least(-1);

    /// Folders that hold the data. Unset, `log.dir` applies.
    "log.dirs": List, matching(is_folder, FOLDERS);

    /// The data folder if `log.dirs` is unset. Kafka's default is `/tmp/kafka-logs`.
    "log.dir": List = "./corelog-data", matching(is_folder, FOLDERS);

    /// Addresses to listen on, each `NAME://host:port`. An empty host means every interface.
    /// Kafka's default is `PLAINTEXT://:9092`.
    "listeners": List = "PLAINTEXT://127.0.0.1:9092";

    /// Addresses that clients are sent to, by listener name. Unset, they are those of
    /// `listeners`. An empty host means this machine's name.
    "advertised.listeners": List;

    /// The protocol of each listener, as `NAME:PROTOCOL`: `PLAINTEXT`, `SSL`, `SASL_PLAINTEXT`
    /// or `SASL_SSL`.
    "listener.security.protocol.map": String
        = "SASL_SSL:SASL_SSL,PLAINTEXT:PLAINTEXT,SSL:SSL,SASL_PLAINTEXT:SASL_PLAINTEXT";

    /// The controllers' listeners, which are not for clients. Nodes dial the first.
    "controller.listener.names": List;

    /// The listener for other brokers. Unset, it is the one named like
    /// `security.inter.broker.protocol`, or else the first.
    "inter.broker.listener.name": String;

    /// What this node does. A lone node must do both. Kafka has no default.
    "process.roles": List = "broker,controller", one_of(&["broker", "controller"]);

    /// The controllers that vote, each `id@host:port`.
    "controller.quorum.voters": List = "";

    /// Where to find the controllers, each `host:port`. It counts unless
    /// `controller.quorum.voters` names another node.
    "controller.quorum.bootstrap.servers": List = "";

    /// Address of the dashboard and the other HTTP endpoints, as `host:port`; empty turns them
    /// off. Unset, it is `127.0.0.1` and the first listener's port plus 1000, skipped if that is
    /// taken.
    "corelog.http.listener": String;

    /// `log.retention.ms` in minutes, if that is unset.
    "log.retention.minutes": Int, at_least(-1);

    /// `log.retention.ms` in hours, if that and `log.retention.minutes` are unset.
    "log.retention.hours": Int = 168, at_least(-1);

    /// `log.roll.ms` in hours, if that is unset.
    "log.roll.hours": Int = 168, at_least(1);
};

pub static BROKER: LazyLock<Table> = LazyLock::new(|| {
    let own = [
        BrokerConfig::ROWS,
        COMBINED,
        BY_LISTENER,
        BETWEEN_NODES,
        INERT,
    ]
    .concat();
    let for_topics = TOPIC.iter().filter_map(default_for_topics);
    Table::new("broker", own.into_iter().chain(for_topics))
});

/// The row of the broker setting that a topic setting inherits from.
fn default_for_topics(topic: &Setting) -> Option<Setting> {
    let mut setting = topic.live();
    setting.name = setting.broker_name.take()?;
    if spellings(setting.name).count() > 1 {
        // The weakest spelling has the default, or it could never apply.
        setting.default = None;
    }
    Some(setting)
}

impl BrokerConfig {
    /// A broker that is started with only these `--override` arguments.
    pub fn from_overrides(overrides: &[&str]) -> Result<Self, ConfigError> {
        let inputs = Inputs {
            overrides: overrides.iter().map(|&text| text.to_owned()).collect(),
            host_name: "localhost".to_owned(),
            ..Inputs::default()
        };
        load(&inputs).map(|loaded| loaded.config)
    }

    pub(super) fn at_start(
        layers: Layers,
        listeners: Vec<Listener>,
        http_listener: Option<HttpListener>,
        topology: Topology,
    ) -> Self {
        let folders = layers.value("log.dirs").or_else(|| layers.value("log.dir"));
        let log_dirs = items(&folders.unwrap_or_default())
            .map(PathBuf::from)
            .collect();
        let value = |name| layers.value(name);
        Self::read(
            value,
            log_dirs,
            listeners,
            http_listener,
            topology,
            layers.clone(),
        )
    }

    /// These settings with the dynamic ones laid over them, in place of any earlier ones.
    pub fn with_dynamic(&self, cluster_wide: &Overrides, this_node: &Overrides) -> Self {
        let mut layers = Layers {
            at_start: self.layers.at_start.clone(),
            ..Layers::default()
        };
        let implied = layers.value(ALWAYS_CLUSTER_WIDE).unwrap_or_default();
        layers.every_broker = Overrides::from([(ALWAYS_CLUSTER_WIDE.to_owned(), implied)]);
        layers.every_broker.extend(cluster_wide.clone());
        layers.this_broker = this_node.clone();
        Self::read(
            |name| layers.value(name),
            self.log_dirs.clone(),
            self.listeners.clone(),
            self.http_listener.clone(),
            self.topology.clone(),
            layers.clone(),
        )
    }

    /// The listener through which brokers reach each other: the one named, or else the first.
    pub fn inter_broker_listener(&self) -> &Listener {
        let name = self.layers.value("inter.broker.listener.name");
        let name = name.filter(|name| !name.is_empty());
        let name = name.or_else(|| self.layers.value("security.inter.broker.protocol"));
        let name = name.unwrap_or_default().to_uppercase();
        let named = self.listeners.iter().find(|it| it.name == name);
        named.unwrap_or(&self.listeners[0])
    }

    /// Whether the broker was started with a value for this setting, be it the default.
    pub fn was_given(&self, name: &str) -> bool {
        self.layers.at_start.contains_key(name)
    }

    pub fn has_authorizer(&self) -> bool {
        self.authorizer_class_name.is_some()
    }

    /// A client as ACLs see it. `None` for one that may do anything: a super user, or anyone
    /// without an authorizer.
    pub fn subject(&self, principal: &Principal, address: IpAddr) -> Option<Subject> {
        let mut super_users = principals(self.super_users.as_deref().unwrap_or_default());
        let is_bound = self.has_authorizer() && super_users.all(|it| it != principal.as_str());
        is_bound.then(|| Subject::new(principal, address, self.allow_everyone_if_no_acl_found))
    }

    pub fn quota_windows(&self) -> Windows {
        Windows {
            count: self.quota_window_num as u32,
            length: Duration::from_secs(self.quota_window_size_seconds),
        }
    }

    /// Describes every setting of this broker.
    pub fn describe(&self) -> Vec<Description> {
        self.layers.describe()
    }

    /// Describes the dynamic settings that hold for every broker.
    pub fn describe_cluster_wide(&self) -> Vec<Description> {
        let layers = Layers {
            every_broker: self.layers.every_broker.clone(),
            ..Layers::default()
        };
        let mut descriptions = layers.describe();
        descriptions.retain(|description| layers.every_broker.contains_key(&*description.name));
        for Description { synonyms, .. } in &mut descriptions {
            synonyms.retain(|synonym| synonym.source == Source::EveryBroker);
        }
        descriptions
    }

    /// Checks what no single setting's range can.
    pub(super) fn check_combinations(&self) -> Result<(), Refusal> {
        let none = Overrides::new();
        if TopicConfig::resolve(self, &none)?.retention_ms == Some(0) {
            return Err(invalid_config(
                "log.retention.ms, .minutes and .hours must be at least 1, or -1 for no limit",
            ));
        }
        GroupConfig::resolve(self, &none)?;
        if self.group_min_session_timeout_ms > self.group_max_session_timeout_ms {
            return Err(invalid_config(
                "group.min.session.timeout.ms must not be above group.max.session.timeout.ms",
            ));
        }
        if self.group_consumer_assignors.is_empty() {
            return Err(invalid_config("group.consumer.assignors must name one"));
        }
        if self.max_connections_per_ip == 0 && self.max_connections_per_ip_overrides.0.is_empty() {
            return Err(invalid_config(
                "max.connections.per.ip may be 0 only with max.connections.per.ip.overrides",
            ));
        }
        if self.broker_heartbeat_interval_ms >= self.broker_session_timeout_ms {
            return Err(invalid_config(
                "broker.heartbeat.interval.ms must be below broker.session.timeout.ms",
            ));
        }
        if self.log_dirs.is_empty() {
            return Err(invalid_config(
                "log.dirs or log.dir is empty: name a folder",
            ));
        }
        Ok(())
    }
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self::from_overrides(&[]).expect("the defaults are valid")
    }
}

/// Refuses what is more likely a slip than part of a name, since data would go astray.
fn is_folder(path: &str) -> bool {
    let is_slip = |letter: char| letter.is_control() || ";$\"“”‘’".contains(letter);
    !path.contains(is_slip) && !path.starts_with(['~', '\'', '=']) && uncommented(path) == path
}

fn is_authorizer(class: &str) -> bool {
    matches!(
        class,
        "" | "org.apache.kafka.metadata.authorizer.StandardAuthorizer"
            | "kafka.security.authorizer.AclAuthorizer"
    )
}

fn principals(list: &str) -> impl Iterator<Item = &str> {
    list.split(';').map(str::trim).filter(|it| !it.is_empty())
}

/// A certificate's name has commas, so they cannot separate principals. One that tries is refused.
fn are_principals(list: &str) -> bool {
    principals(list).all(|it| it.contains(':') && !it.replace(' ', "").contains(",User:"))
}

fn is_cluster_id(text: &str) -> bool {
    let allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"-_.=+/".contains(&byte);
    text.len() <= 255 && text.bytes().all(allowed)
}

impl Field for NodeId {
    fn from_canonical(text: &str) -> Self {
        Self(i32::from_canonical(text))
    }
}
