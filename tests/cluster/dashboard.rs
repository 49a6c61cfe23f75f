//! One node's dashboard reaches the others as its user, and outlives them.

use crate::fixture::acls::{AUTHORIZER, Kind, Operation, allow};
use crate::fixture::browser::Browser;
use crate::fixture::cluster::Role;
use crate::fixture::sasl::SCRAM_MODULE;
use crate::fixture::tls::Authority;
use crate::fixture::{Batch, Cluster, text, wait_until};

#[test]
fn another_nodes_records_are_read_by_tls_with_the_users_acls_until_it_is_down() {
    let authority = Authority::named("root");
    let settings = [
        AUTHORIZER,
        "super.users=User:ANONYMOUS;User:node",
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,REPLICATION:SASL_SSL,CONTROLLER:PLAINTEXT",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        "sasl.mechanism.inter.broker.protocol=SCRAM-SHA-256",
        &format!("sasl.jaas.config={SCRAM_MODULE} username=\"node\" password=\"hunter2\";"),
        "corelog.scram.users=SCRAM-SHA-256=[name=node,password=hunter2],\
         SCRAM-SHA-256=[name=alice,password=secret]",
        &authority.as_setting(),
    ];
    let mut cluster = Cluster::prepare(&[Role::Both, Role::Broker], &settings);
    for id in [1, 2] {
        for setting in authority.issue("node", &["127.0.0.1"]).as_settings() {
            cluster[id].set(&setting);
        }
    }
    let browser = Browser::of(&mut cluster[1], "127.0.0.1");
    let mut cluster = cluster.launched();
    let topic = cluster.create_assigned("orders", &[&[2]], &[]);
    (cluster.leader_client(&topic, 0)).append(&topic, 0, Batch::of(["one apple"]));
    let grant = |operation| {
        let acl = allow(operation, Kind::Topic, "orders").with_principal(text("User:alice"));
        cluster[1].client().grant(&[acl]);
    };

    let (alice, messages) = (
        browser.logged_in("alice", "secret"),
        "/topic/messages?topic=orders",
    );
    grant(Operation::Describe);
    wait_until("the topic is shown", || {
        alice.get("/topic?topic=orders").status == 200
    });
    assert_eq!(alice.get(messages).status, 403);
    grant(Operation::Read);
    wait_until("the record is shown", || {
        alice.get(messages).body.contains("one apple")
    });

    cluster.kill(2);
    wait_until("the broker is shown as down", || {
        alice.read("/").contains("1 of 2")
    });
    assert!(alice.read("/topic?topic=orders").contains(">none<"));
}
