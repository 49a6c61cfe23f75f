//! Starting and stopping: signals end the broker cleanly, and a start that cannot work says why.

use std::fs;
use std::net::TcpListener;
use std::thread;
use std::time::Duration;

use nix::sys::signal::Signal;

use crate::fixture::batch::values;
use crate::fixture::requests::TIMEOUT_MS;
use crate::fixture::{Batch, Broker};

#[test]
fn sigterm_and_sigint_leave_whole_segments_even_with_clients_waiting() {
    for signal in [Signal::SIGTERM, Signal::SIGINT] {
        let mut broker = Broker::start(&[]);
        let mut client = broker.client();
        let topic = client.create_topic("events", 1, &[]);
        client.append(&topic, 0, Batch::of(["a", "b"]));
        let served = client.fetch(&topic, 0, 0).records.unwrap();
        let waiting = topic.fetch([(0, 2)]).with_min_bytes(1);
        client.send(&waiting.with_max_wait_ms(10 * TIMEOUT_MS));

        assert!(broker.end_with(signal).success());
        let segment = broker.data().join("events-0/00000000000000000000.log");
        assert_eq!(fs::read(segment).unwrap(), served);

        broker.launch();
        assert_eq!(values(&broker.client().read_all(&topic, 0)), ["a", "b"]);
    }
}

#[test]
fn a_port_that_a_killed_broker_holds_a_moment_longer_is_waited_for() {
    let mut broker = Broker::prepare(&[]);
    let occupant = TcpListener::bind(broker.address()).unwrap();
    thread::spawn(move || {
        thread::sleep(Duration::from_millis(100));
        drop(occupant);
    });
    broker.launch();
    assert!(broker.client().is_usable());
}

#[test]
fn a_taken_port_stops_the_start_and_names_the_setting() {
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let other_broker = Broker::start(&[]);
    for taken in [occupant.local_addr().unwrap(), other_broker.address()] {
        let refusal = Broker::prepare(&[&format!("listeners=PLAINTEXT://{taken}")]).refusal();
        assert!(refusal.contains(&taken.port().to_string()), "{refusal}");
        assert!(refusal.contains("listeners"), "{refusal}");
    }
    assert!(other_broker.client().is_usable());
}
