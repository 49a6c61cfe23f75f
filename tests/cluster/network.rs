//! The test network does what the other tests take it to do.

use std::time::Duration;

use kafka_protocol::messages::ApiVersionsRequest;

use crate::fixture::client::api_versions;
use crate::fixture::cluster::Role;
use crate::fixture::{Client, Cluster};

const A_WHILE: Duration = Duration::from_millis(200);

#[test]
fn links_and_traps_delay_and_lose_what_they_are_told_to() {
    let mut cluster = Cluster::prepare_with_network(&[Role::Both], &[]).launched();
    let (network, address) = (cluster.network(), cluster.replication_address(1));
    let mut client = Client::connect(address);
    assert!(client.is_usable());

    network.isolate(1);
    let pending = client.send(&api_versions());
    assert!(client.is_silent_for(A_WHILE));
    network.heal();
    client.receive(pending);

    let trap = network.hold(|message| message.reply::<ApiVersionsRequest>().is_some());
    let pending = client.send(&api_versions());
    trap.wait_for_catch();
    assert!(client.is_silent_for(A_WHILE));
    drop(trap);
    client.receive(pending);

    let trap = network.lose(|message| message.request::<ApiVersionsRequest>().is_some());
    assert!(!client.is_usable());
    assert_eq!(trap.caught(), 1);

    cluster.kill(1);
    assert!(Client::try_connect(address).is_err());
}
