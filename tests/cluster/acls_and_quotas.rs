//! ACLs and quotas hold on every broker, and do not get in the way of replication.

use kafka_protocol::ResponseError::TopicAuthorizationFailed;

use crate::fixture::acls::{Guest, Kind, Operation, UNLOCKED, delete_acls, exactly};
use crate::fixture::cluster::Cluster;
use crate::fixture::quotas::{FETCH_RATE, describe_quotas};
use crate::fixture::sasl::PLAIN_MODULE;
use crate::fixture::{Batch, wait_until};

#[test]
fn a_broker_that_missed_a_revocation_knows_of_it_by_its_first_request() {
    let node = r#"username="node" password="secret" user_node="secret";"#;
    let nodes_log_in = [
        "listener.security.protocol.map=\
         PLAINTEXT:PLAINTEXT,REPLICATION:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT",
        "sasl.enabled.mechanisms=PLAIN",
        "sasl.mechanism.inter.broker.protocol=PLAIN",
        "sasl.mechanism.controller.protocol=PLAIN",
        &format!("sasl.jaas.config={PLAIN_MODULE} {node}"),
        "super.users=User:node",
    ];
    let mut cluster = Cluster::start(&[UNLOCKED, &nodes_log_in].concat());
    let topic = cluster.create_assigned("orders", &[&[1, 2, 3]], &[]);
    let guest = Guest::arrive();
    let acl = [guest.may(Operation::Describe, Kind::Topic, "orders")];
    cluster[1].client().take_charge();
    cluster[2].client().grant(&acl);
    let error_at = |cluster: &Cluster, id| {
        let mut client = guest.connect(cluster[id].address());
        client.call(&topic.metadata()).topics[0].error_code
    };
    wait_until("broker 3 has the ACL", || {
        cluster[3].client().has_acl(&acl[0])
    });
    assert_eq!(error_at(&cluster, 3), 0);

    cluster.stop(3);
    wait_until("the others take the revocation", || {
        cluster[1]
            .client()
            .call(&delete_acls([exactly(&acl[0])]))
            .filter_results[0]
            .error_code
            == 0
    });
    cluster.launch(&[3]);
    assert_eq!(error_at(&cluster, 3), TopicAuthorizationFailed.code());
}

#[test]
fn a_default_fetch_quota_does_not_hold_followers_back() {
    let cluster = Cluster::start(&[]);
    let topic = cluster.create_assigned("orders", &[&[1, 2, 3]], &["min.insync.replicas=3"]);
    cluster[2]
        .client()
        .set_quota(&[("user", None)], FETCH_RATE, Some(1.0));
    let mut leader = cluster.leader_client(&topic, 0);
    wait_until("the leader has the quota", || {
        leader
            .call(&describe_quotas(&[]))
            .entries
            .is_some_and(|it| it.len() == 1)
    });
    for offset in 0..3 {
        assert_eq!(leader.append(&topic, 0, Batch::noise(100_000)), offset);
    }
    assert!(leader.call(&topic.fetch([(0, 0)])).throttle_time_ms > 0);
}
