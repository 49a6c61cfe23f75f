//! `max.connections`, `max.connections.per.ip` and `connections.max.idle.ms`.

use std::time::Duration;

use crate::fixture::client::api_versions;
use crate::fixture::configs::{BROKER, Resource, SET};
use crate::fixture::tls::Authority;
use crate::fixture::{Broker, Client, eventually};

fn served(mut client: Client) -> Client {
    assert!(client.is_usable());
    client
}

/// Requires that the client is not served until `make_room` has run.
fn waits_until(mut client: Client, make_room: impl FnOnce()) -> Client {
    let pending = client.send(&api_versions());
    assert!(client.is_silent_for(Duration::from_millis(300)));
    make_room();
    client.receive(pending);
    client
}

#[test]
fn past_the_brokers_limit_a_client_waits_until_another_leaves_or_the_limit_rises() {
    let broker = Broker::start(&["max.connections=2"]);
    let [mut admin, leaving] = [(); 2].map(|()| served(broker.client()));
    let _third = waits_until(broker.client(), || drop(leaving));
    waits_until(broker.client(), || {
        admin.edit_config(&Resource::new(BROKER, ""), SET, &["max.connections=3"]);
    });
}

#[test]
fn a_listeners_own_limit_holds_back_only_its_clients() {
    let mut broker = Broker::prepare(&[
        "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,FEW:PLAINTEXT,CONTROLLER:PLAINTEXT",
        "controller.listener.names=CONTROLLER",
        "listener.name.few.max.connections=1",
        "listener.name.controller.max.connections=1",
    ]);
    let limited = ["FEW", "CONTROLLER"].map(|name| broker.add_listener(name));
    broker.launch();
    for address in limited {
        let first = served(Client::connect(address));
        waits_until(Client::connect(address), || {
            served(broker.client());
            drop(first);
        });
    }
}

#[test]
fn past_its_addresss_limit_a_client_is_closed() {
    for (overrides, allowed) in [("", 1), ("10.0.0.1:9,localhost:3", 3), ("127.0.0.1:2", 2)] {
        let overrides = format!("max.connections.per.ip.overrides={overrides}");
        let broker = Broker::start(&["max.connections.per.ip=1", &overrides]);
        let mut clients = Vec::from_iter((0..allowed).map(|_| served(broker.client())));
        assert!(broker.client().gets_closed(), "{overrides}");
        clients.pop();
        eventually("its place is free", || {
            broker.client().is_usable().then_some(())
        });
    }
}

#[test]
fn an_idle_tls_connection_is_closed_and_frees_its_place() {
    let authority = Authority::named("root");
    let [key, chain] = authority.issue("node", &["127.0.0.1"]).as_settings();
    let mut broker = Broker::prepare(&[
        &key,
        &chain,
        "connections.max.idle.ms=1000",
        "max.connections=1",
    ]);
    let address = broker.add_listener("SSL");
    broker.launch();
    let mut idle = authority.connect(address, None).unwrap();
    served(broker.client());
    assert!(idle.read_frame().is_err());
}
