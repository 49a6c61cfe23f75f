//! A broker's start. The first one founds the cluster.

use std::sync::Arc;

use super::{Draft, Request};
use crate::config::{BrokerConfig, Listener};
use crate::metadata::{Broker, Endpoint, Record};
use crate::model::{ErrorCode, Refusal};

pub struct RegisterBroker {
    /// The cluster that the broker's log dirs belong to.
    pub cluster_id: String,
    pub broker: Broker,
}

impl RegisterBroker {
    pub fn new(cluster_id: &str, config: &BrokerConfig) -> Self {
        let advertised = |listener: &Listener| Endpoint {
            listener: listener.name.clone(),
            host: listener.advertised_host.clone(),
            port: listener.advertised_port,
        };
        Self {
            cluster_id: cluster_id.to_owned(),
            broker: Broker {
                id: config.node_id,
                rack: config.broker_rack.clone(),
                endpoints: config.listeners.iter().map(advertised).collect(),
            },
        }
    }
}

impl Request for RegisterBroker {
    type Reply = ();

    fn decide(self, draft: &mut Draft) -> Result<(), Refusal> {
        let Self { cluster_id, broker } = self;
        let founded = &draft.image.cluster_id;
        if founded.is_empty() {
            draft.push(Record::ClusterFounded { cluster_id });
        } else if *founded != cluster_id {
            return Err(Refusal::new(
                ErrorCode::InconsistentClusterId,
                format!("Expected cluster ID {founded:?}, but got cluster ID {cluster_id:?}"),
            ));
        }
        draft.push(Record::BrokerRegistered(Arc::new(broker)));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::controller::fixture::cluster_of;

    #[test]
    fn a_broker_of_another_cluster_is_not_registered() {
        let mut cluster = cluster_of(1);
        let before = cluster.image().clone();
        let stranger = RegisterBroker::new("another", &cluster.base_config);
        let refusal = cluster.decide(stranger).unwrap_err();
        assert_eq!(refusal.code, ErrorCode::InconsistentClusterId);
        assert_eq!(*cluster.image(), before);
    }
}
