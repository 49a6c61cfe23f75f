//! A large cluster costs a command no more requests than a small one.
//!
//! `--nocapture` shows how long each command took, which means something for a release build.

use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Instant;

use crate::fixture::groups::Group;
use crate::fixture::topics::{creatable, creation};
use crate::fixture::{Broker, Client, Topic, wait_until};
use crate::shell::Shell;

const REQUESTS_MAX: usize = 20;

/// Passes connections on to `broker`, and counts their requests.
fn count_requests(listener: TcpListener, broker: SocketAddr) -> Arc<AtomicUsize> {
    let count = Arc::new(AtomicUsize::new(0));
    let counted = count.clone();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let (server, counted) = (TcpStream::connect(broker).unwrap(), counted.clone());
            client.set_nodelay(true).unwrap();
            server.set_nodelay(true).unwrap();
            let (mut from, mut to) = (server.try_clone().unwrap(), client.try_clone().unwrap());
            thread::spawn(move || io::copy(&mut from, &mut to));
            thread::spawn(move || pass_requests(client, server, &counted));
        }
    });
    count
}

fn pass_requests(mut from: TcpStream, mut to: TcpStream, count: &AtomicUsize) -> io::Result<()> {
    loop {
        let mut frame = vec![0; 4];
        from.read_exact(&mut frame)?;
        let size = u32::from_be_bytes(frame[..].try_into().unwrap());
        (&mut from).take(size.into()).read_to_end(&mut frame)?;
        count.fetch_add(1, Ordering::Relaxed);
        to.write_all(&frame)?;
    }
}

fn create_groups(mut client: Client, topic: &Topic, numbers: Range<i32>) {
    for number in numbers {
        let commit = Group::named(&format!("g{number}")).commit(topic, &[(number, 0)]);
        wait_until("it is committed", || {
            client.call(&commit).topics[0].partitions[0].error_code == 0
        });
    }
}

#[test]
fn ten_thousand_partitions_and_a_thousand_groups_take_a_few_requests() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let shell = Shell::at(listener.local_addr().unwrap());
    let advertised = format!("PLAINTEXT://{}", listener.local_addr().unwrap());
    let broker = Broker::start(&[&format!("advertised.listeners={advertised}")]);
    let requests = count_requests(listener, broker.address());

    let mut client = broker.client();
    let wide = client.create_topic("wide", 5000, &[]);
    client.call(&creation(
        (0..500).map(|it| creatable(&format!("t{it}"), 10)),
    ));
    client.find_group("g0");
    // Each commit waits for the disk, so several go at once.
    thread::scope(|scope| {
        for first in (0..1000).step_by(50) {
            let (client, wide) = (client.another(), &wide);
            scope.spawn(move || create_groups(client, wide, first..first + 50));
        }
    });

    for (command, lines) in [
        ("topic list", 501),
        ("topic describe wide", 5000),
        ("group list", 1000),
        (
            "group reset-offsets g0 -t wide --to-earliest --execute",
            5000,
        ),
        ("group describe g0", 5000),
        ("cluster status", 1),
        ("cluster rebalance", 0),
    ] {
        requests.store(0, Ordering::Relaxed);
        let started = Instant::now();
        assert!(shell.ok(command).lines().count() > lines, "{command}");
        let made = requests.load(Ordering::Relaxed);
        println!("{command}: {made} requests in {:.0?}", started.elapsed());
        assert!(made <= REQUESTS_MAX, "{command} made {made} requests");
    }
}
