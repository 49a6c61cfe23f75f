//! Puts the broker back as it was after each script, so that an input fails or passes by itself.
//!
//! It undoes only the kinds of change that the script asked for. Groups, transactions and records
//! pile up for [`SCRIPTS_PER_RESET`] scripts, each of which has ids of its own.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use corelog::group::Groups;
use corelog::model::{OFFSETS_TOPIC, TRANSACTIONS_TOPIC};
use corelog::record::Batch;
use corelog::state_machine::StateMachine;
use corelog::transaction::Transactions;
use kafka_protocol::messages::*;
use kafka_protocol::protocol::Request;
use uuid::Uuid;

use super::broker::NODE_ID;
use super::connection::{Connection, PATIENCE, decode, encode};
use super::templates::{BROKER, message, text};
use crate::targets::records::records_of;

const SCRIPTS_PER_RESET: usize = 200;

/// The topics that every script finds, with their cleanup policies.
pub const TOPICS: [(&str, &str); 2] = [("events", "delete"), ("table", "compact")];

/// The settings that could lock the janitor out have one of these in their names.
const LOCKS: [&[u8]; 2] = [b"connection", b"listener.name.login"];

pub struct Janitor {
    address: SocketAddr,
    connection: Connection,
    /// The requests of the script that is being played.
    sent: BTreeSet<i16>,
    /// Since the last reset.
    pub scripts: usize,
    pub topic_ids: [Uuid; 2],
}

impl Janitor {
    pub fn new(address: SocketAddr) -> Self {
        let mut janitor = Self {
            address,
            connection: log_in(address),
            sent: BTreeSet::new(),
            scripts: 0,
            topic_ids: Default::default(),
        };
        janitor.reset();
        janitor
    }

    pub fn ask<R: Request>(&mut self, version: i16, request: &R) -> R::Response {
        let answer = self.connection.exchange(&encode(request, version));
        decode::<R>(answer, version)
    }

    /// Whether it could undo this request, which it then prepares to do.
    pub fn allows(&mut self, frame: &[u8]) -> bool {
        self.sent.extend({ frame }.try_get_i16());
        could_undo(frame)
    }

    /// Prepares to undo what a request of this kind could do.
    pub fn expect(&mut self, key: ApiKey) {
        self.sent.insert(key as i16);
    }

    pub fn expects_throttling(&self) -> bool {
        self.has_seen(&[ApiKey::AlterClientQuotas])
    }

    fn has_seen(&self, keys: &[ApiKey]) -> bool {
        keys.iter().any(|&key| self.sent.contains(&(key as i16)))
    }

    pub fn tidy(&mut self) {
        use ApiKey::*;
        if self.expects_throttling() {
            self.remove_quotas();
        }
        if self.has_seen(&[CreateAcls]) {
            self.remove_acls();
        }
        let has_new_settings = self.has_seen(&[AlterConfigs, IncrementalAlterConfigs]);
        if has_new_settings {
            self.remove_settings();
        }
        self.scripts += 1;
        if self.scripts == SCRIPTS_PER_RESET {
            self.check_internal_topics();
            self.reset();
        } else if has_new_settings || self.has_seen(&[CreateTopics, CreatePartitions, DeleteTopics])
        {
            self.renew_topics(|topic| !topic.is_internal);
        } else {
            assert!(self.topics().len() >= TOPICS.len());
        }
        self.sent.clear();
    }

    pub fn reset(&mut self) {
        self.renew_topics(|_| true);
        self.scripts = 0;
    }

    /// A connection is muted only after an answer, so each request here has a new one.
    fn remove_quotas(&mut self) {
        use alter_client_quotas_request::{EntityData, EntryData, OpData};
        self.connection = log_in(self.address);
        let quotas = self.ask(1, &DescribeClientQuotasRequest::default()).entries;
        let entries = quotas.into_iter().flatten().map(|quota| {
            let entity = quota.entity.into_iter().map(|part| {
                message!(EntityData {
                    entity_type: part.entity_type,
                    entity_name: part.entity_name
                })
            });
            let keys = quota.values.into_iter().map(|value| value.key);
            let ops = keys.map(|key| {
                message!(OpData {
                    key: key,
                    remove: true
                })
            });
            message!(EntryData {
                entity: entity.collect(),
                ops: ops.collect()
            })
        });
        self.connection = log_in(self.address);
        self.ask(
            1,
            &message!(AlterClientQuotasRequest {
                entries: entries.collect()
            }),
        );
        self.connection = log_in(self.address);
    }

    fn remove_acls(&mut self) {
        const ANY: i8 = 1;
        let all = message!(delete_acls_request::DeleteAclsFilter {
            resource_type_filter: ANY,
            resource_name_filter: None,
            pattern_type_filter: ANY,
            principal_filter: None,
            host_filter: None,
            operation: ANY,
            permission_type: ANY,
        });
        self.ask(3, &message!(DeleteAclsRequest { filters: vec![all] }));
    }

    fn remove_settings(&mut self) {
        use alter_configs_request::{AlterConfigsResource, AlterableConfig};
        let kept = message!(AlterableConfig {
            name: text("min.insync.replicas"),
            value: Some(text("1")),
        });
        let resources = [
            (BROKER, &*NODE_ID.to_string(), vec![]),
            (BROKER, "", vec![kept]),
        ]
        .map(|(kind, name, configs)| {
            message!(AlterConfigsResource {
                resource_type: kind,
                resource_name: text(name),
                configs: configs,
            })
        });
        self.ask(
            2,
            &message!(AlterConfigsRequest {
                resources: resources.into()
            }),
        );
    }

    fn topics(&mut self) -> Vec<metadata_response::MetadataResponseTopic> {
        self.ask(12, &message!(MetadataRequest { topics: None }))
            .topics
    }

    /// Deletes the topics that are `spent`, and makes those that every script finds.
    fn renew_topics(&mut self, spent: fn(&metadata_response::MetadataResponseTopic) -> bool) {
        use create_topics_request::{CreatableTopic, CreatableTopicConfig};
        let spent = self.topics().into_iter().filter(spent);
        let names = spent.filter_map(|topic| topic.name).collect();
        self.ask(5, &message!(DeleteTopicsRequest { topic_names: names }));

        let topics = TOPICS.map(|(name, policy)| {
            let policy = message!(CreatableTopicConfig {
                name: text("cleanup.policy"),
                value: Some(text(policy)),
            });
            message!(CreatableTopic {
                name: text(name),
                num_partitions: 2,
                replication_factor: 1,
                configs: vec![policy],
            })
        });
        let creation = message!(CreateTopicsRequest {
            topics: topics.into()
        });
        self.persist("the topics are made", |janitor| {
            let made = janitor.ask(7, &creation).topics;
            janitor.topic_ids = [made[0].topic_id, made[1].topic_id];
            made.iter().all(|topic| topic.error_code == 0)
        });
        self.persist("the coordinators have loaded", Self::has_coordinators);
    }

    fn has_coordinators(&mut self) -> bool {
        for kind in [0, 1] {
            let search = message!(FindCoordinatorRequest {
                key: text("any"),
                key_type: kind
            });
            if self.ask(3, &search).error_code != 0 {
                return false;
            }
        }
        let none = message!(ListGroupsRequest {
            states_filter: vec![text("Dead")]
        });
        let nobodys = message!(ListTransactionsRequest {
            state_filters: vec![text("Dead")]
        });
        self.ask(4, &none).error_code == 0 && self.ask(0, &nobodys).error_code == 0
    }

    fn persist(&mut self, what: &str, mut attempt: impl FnMut(&mut Self) -> bool) {
        let deadline = Instant::now() + PATIENCE;
        while !attempt(self) {
            assert!(Instant::now() < deadline, "gave up waiting until {what}");
            std::thread::sleep(Duration::from_micros(200));
        }
    }

    /// The batches of the offsets topic, and of the transactions topic.
    pub fn read_internal_topics(&mut self) -> [Bytes; 2] {
        use fetch_request::{FetchPartition, FetchTopic};
        [OFFSETS_TOPIC, TRANSACTIONS_TOPIC].map(|name| {
            let topic = message!(FetchTopic {
                topic: text(name),
                partitions: vec![message!(FetchPartition {
                    partition_max_bytes: i32::MAX
                })],
            });
            let mut answer = self.ask(
                4,
                &message!(FetchRequest {
                    topics: vec![topic]
                }),
            );
            let partition = answer.responses.remove(0).partitions.remove(0);
            partition.records.unwrap_or_default()
        })
    }

    /// Whatever the coordinators have stored, they must be able to load after a restart.
    fn check_internal_topics(&mut self) {
        fn load<M: StateMachine>(log: Bytes) {
            let mut machine = M::default();
            let batches = Batch::split(log).map(Result::unwrap);
            for batch in batches.filter(|batch| !batch.header.is_control()) {
                for record in records_of(&batch).unwrap() {
                    let loaded = machine.replay(&record.key.unwrap(), record.value.as_deref());
                    loaded.expect("a coordinator can read its own record");
                }
            }
        }
        let [groups, transactions] = self.read_internal_topics();
        load::<Groups>(groups);
        load::<Transactions>(transactions);
    }
}

pub fn could_undo(request: &[u8]) -> bool {
    let has = |word: &[u8]| request.windows(word.len()).any(|window| window == word);
    !LOCKS.into_iter().any(has)
}

fn log_in(address: SocketAddr) -> Connection {
    let mut connection = Connection::open(address);
    let handshake = message!(SaslHandshakeRequest {
        mechanism: text("PLAIN")
    });
    connection.exchange(&encode(&handshake, 0));
    connection.exchange(b"\0janitor\0key");
    connection
}
