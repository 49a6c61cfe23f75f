//! What `/healthz` and `/readyz` tell a supervisor as nodes start, restart and lose touch.

use kafka_protocol::messages::FetchRequest;

use crate::fixture::cluster::{IMPATIENT, Role};
use crate::fixture::monitor::monitor;
use crate::fixture::{Batch, Cluster, wait_until};

#[test]
fn a_node_that_waits_for_its_quorum_is_alive_but_not_ready() {
    let mut cluster = Cluster::prepare(&[Role::Both, Role::Controller], &[]);
    let [broker, controller] = [1, 2].map(|id| monitor(&mut cluster[id]));
    cluster.spawn(1);
    wait_until("it listens", || cluster[1].log().contains("serving HTTP"));
    assert_eq!(broker.get("/healthz").status, 200);
    broker.wait_for_readiness(503, "starting");
    assert_eq!(broker.get("/metrics").status, 503);

    cluster.launch(&[2]);
    cluster[1].wait_until_ready();
    for monitor in [broker, controller] {
        for path in ["/healthz", "/readyz"] {
            for host in ["10.1.2.3:10092", "broker-0.brokers.shop.svc"] {
                assert_eq!(monitor.with("Host", host).get(path).status, 200, "{path}");
            }
        }
    }
}

#[test]
fn a_restarted_broker_is_ready_only_once_its_replicas_are_in_sync() {
    let mut cluster = Cluster::prepare_with_network(&Role::APART, &[]);
    let monitor = monitor(&mut cluster[2]);
    let mut cluster = cluster.launched();
    let topic = cluster.create_assigned("events", &[&[1, 2, 3]], &[]);
    cluster.stop(2);
    cluster.wait_for_in_sync(&topic, 0, &[1, 3]);
    (cluster.leader_client(&topic, 0)).append(&topic, 0, Batch::of(["missed"]));

    let network = cluster.network();
    let held = network.hold(|it| it.is_request_from(2) && it.is_of::<FetchRequest>());
    cluster.launch(&[2]);
    monitor.wait_for_readiness(503, "catching up: 1 of");
    assert_eq!(monitor.get("/healthz").status, 200);

    drop(held);
    monitor.wait_for_readiness(200, "ready");
    cluster.wait_until_whole(&topic);
}

#[test]
fn a_broker_that_is_cut_off_stays_alive_and_is_not_ready_until_it_is_back() {
    let mut cluster = Cluster::prepare_with_network(&[Role::Broker, Role::Controller], &IMPATIENT);
    let monitor = monitor(&mut cluster[1]);
    let cluster = cluster.launched();
    monitor.wait_for_readiness(200, "ready");

    cluster.network().isolate(1);
    monitor.wait_for_readiness(503, "not serving");
    assert_eq!(monitor.get("/healthz").status, 200);

    cluster.network().heal();
    monitor.wait_for_readiness(200, "ready");
}
