//! Bad input gets one message, and no load is sent.

use std::io::{Read, Write};
use std::net::TcpListener;

use crate::fixture::{Broker, Load, assert_refused};

#[test]
fn an_unreachable_broker_is_named() {
    // A connected socket holds a port on which nothing listens.
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let holder = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let address = holder.local_addr().unwrap();
    let ended = Load::start(&format!("run -b {address}")).finish();
    assert_refused(ended, &format!("cannot reach {address}"));
}

#[test]
fn a_server_of_another_protocol_is_recognised() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let load = Load::start(&format!("run -b {}", listener.local_addr().unwrap()));
    let (mut client, _) = listener.accept().unwrap();
    client.read_exact(&mut [0; 4]).unwrap();
    client
        .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        .unwrap();
    assert_refused(load.finish(), "does not speak the Kafka protocol");
}

#[test]
fn what_cannot_run_is_refused_before_any_load() {
    let broker = Broker::start();
    for (arguments, cause) in [
        ("run light nonsense", "no workload is named"),
        ("run light bulk --record-size 64KiB", "--max.request.size"),
        ("run --acks 1 --enable.idempotence true", "--acks all"),
        ("run bulk --linger.ms 5", "no effect"),
        ("run light bulk -d 1year", "GB free"),
        ("run backlog --backlog 9000000GB", "GB free"),
        ("run small --partitions 3", "--request-batches"),
        ("run --topic missing", "there is no topic"),
        ("run --topic-config segment.bytes=1", "segment.bytes"),
        ("run --replication-factor 3", "INVALID_REPLICATION_FACTOR"),
        ("run --payload-file missing.txt", "missing.txt"),
        ("run --pause-others", "pid="),
        ("compare", "twice"),
        ("sweep --vary linger.ms=1,soon", "linger.ms"),
        ("search backlog --p99 1ms", "produces"),
    ] {
        assert_refused(broker.load(arguments), cause);
    }
}
