//! What follows for partitions when brokers come and go, and when operators step in.
//!
//! Most tests watch partition 0 of [`TOPIC`].

mod brokers;
mod elections;
mod forfeit;
mod in_sync;
mod incidents;
mod internal_topics;
mod placement;
mod reassignments;
mod scale;

use std::sync::Arc;

use uuid::Uuid;

use super::fixture::{cluster_of, create, registration};
use super::*;
use crate::config::{Edit, Operation};
use crate::metadata::Partition;
use crate::model::{BrokerEpoch, PartitionId};

const TOPIC: &str = "topic";
const TWO_IN_SYNC: (&str, &str) = ("min.insync.replicas", "2");
const UNCLEAN: (&str, &str) = ("unclean.leader.election.enable", "true");

fn ids(numbers: &[i32]) -> Vec<NodeId> {
    numbers.iter().copied().map(NodeId).collect()
}

/// Five brokers, and a topic of one partition on some of them.
fn partition_on(replicas: &[i32], settings: &[(&str, &str)]) -> Draft {
    let mut cluster = cluster_of(5);
    let given = |&(key, value): &(&str, &str)| (key.to_owned(), Some(value.to_owned()));
    let topic = NewTopic {
        name: TOPIC.into(),
        assignments: vec![(0, ids(replicas))],
        configs: settings.iter().map(given).collect(),
        ..NewTopic::default()
    };
    create(&mut cluster, [topic]).remove(0).unwrap();
    cluster
}

impl Draft {
    fn partition(&self) -> Arc<Partition> {
        self.image.topic_by_name(TOPIC).unwrap().partitions[0].clone()
    }

    fn leader(&self) -> Option<i32> {
        self.partition().leader.map(|leader| leader.0)
    }

    fn identity(&self, id: i32) -> (NodeId, BrokerEpoch) {
        (NodeId(id), self.image.broker(NodeId(id)).unwrap().epoch)
    }

    fn fence(&mut self, brokers: &[i32]) {
        for &id in brokers {
            let (broker, epoch) = self.identity(id);
            self.decide(FenceBroker { broker, epoch }).unwrap();
        }
    }

    fn shut_down(&mut self, id: i32) {
        let (broker, epoch) = self.identity(id);
        self.decide(ShutDownBroker { broker, epoch }).unwrap();
    }

    /// Registers a broker and then unfences it, as on a cluster.
    fn start(&mut self, id: i32, loss: Loss) {
        let mut request = RegisterBroker {
            may_have_lost_records: loss == Loss::Tail,
            ready: false,
            ..registration(self, id)
        };
        if loss == Loss::Everything {
            request.broker.directory = Uuid::from_u128(self.rng.u128(..));
        }
        let (broker, epoch) = (NodeId(id), self.decide(request).unwrap());
        self.decide(UnfenceBroker { broker, epoch }).unwrap();
    }

    /// What the leader would send now to have this set.
    fn proposal(&self, in_sync: &[i32]) -> AlterInSync {
        let partition = self.partition();
        let topic = self.image.topic_by_name(TOPIC).unwrap().id;
        let (broker, broker_epoch) = self.identity(self.leader().unwrap());
        AlterInSync {
            broker,
            broker_epoch,
            changes: vec![InSyncChange {
                partition: PartitionId { topic, index: 0 },
                leader_epoch: partition.leader_epoch,
                partition_epoch: partition.epoch,
                in_sync: in_sync.iter().map(|id| self.identity(*id)).collect(),
            }],
        }
    }

    fn propose(&mut self, proposal: AlterInSync) -> Result<(), ErrorCode> {
        let outcome = self.decide(proposal).and_then(|mut each| each.remove(0));
        outcome.map(drop).map_err(|refusal| refusal.code)
    }

    fn set_in_sync(&mut self, in_sync: &[i32]) {
        self.propose(self.proposal(in_sync)).unwrap();
    }

    fn configure(&mut self, resource: ConfigResource, (name, value): (&str, &str)) {
        let edit = Edit {
            name: name.into(),
            operation: Operation::Set(value.into()),
        };
        let edits = Ok(vec![edit]);
        let request = AlterConfigs {
            receiver: NodeId(1),
            alterations: vec![Alteration { resource, edits }],
            replace: false,
            validate_only: false,
        };
        assert_eq!(self.decide(request), Ok(vec![Ok(())]));
    }

    fn elect(&mut self, election: Election) -> Result<(), ErrorCode> {
        let topics = Some(vec![(TOPIC.to_owned(), vec![0])]);
        let mut elected = self.decide(ElectLeaders { election, topics }).unwrap();
        let (_, outcome) = elected[0].partitions.remove(0);
        outcome.map_err(|refusal| refusal.code)
    }

    fn reassign(&mut self, target: Option<&[i32]>) -> Result<(), ErrorCode> {
        let target = target.map(ids);
        let request = Reassign {
            topics: vec![(TOPIC.into(), vec![Move { index: 0, target }])],
            may_change_replication_factor: true,
        };
        let outcome = self.decide(request).unwrap()[0].remove(0);
        outcome.map_err(|refusal| refusal.code)
    }

    fn restart_controller(&mut self, settings: &[&str]) {
        self.base_config = Arc::new(BrokerConfig::from_overrides(settings).unwrap());
    }
}
