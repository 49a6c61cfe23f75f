//! `corelog check`: what it finds, and that it changes nothing.

use std::fs;
use std::net::TcpListener;
use std::process::Output;

use serde_json::Value;

use crate::fixture::process::corelog;
use crate::fixture::{Batch, Broker};

/// Checks the settings with which the broker would be launched.
fn run(broker: &Broker, options: &[&str]) -> Output {
    let mut check = corelog();
    check.arg("check").args(options);
    check.args(broker.command().get_args().skip(1));
    check.current_dir(broker.scratch("")).output().unwrap()
}

/// The messages of the findings with this outcome, each after the name of its check.
fn findings(broker: &Broker, outcome: &str) -> Vec<String> {
    let output = run(broker, &["--json"]);
    let report: Value = serde_json::from_slice(&output.stdout).unwrap();
    let all = report["findings"].as_array().unwrap();
    let is_fit = all.iter().all(|it| it["outcome"] != "failed");
    assert_eq!(report["fit"], is_fit);
    assert_eq!(output.status.code(), Some(if is_fit { 0 } else { 1 }));
    let line = |it: &Value| ["check", "message"].map(|key| it[key].as_str().unwrap().to_owned());
    let chosen = all.iter().filter(|it| it["outcome"] == outcome);
    chosen.map(|it| line(it).join(": ")).collect()
}

#[track_caller]
fn assert_finds(broker: &Broker, outcome: &str, check: &str, words: &str) {
    let found = findings(broker, outcome);
    let is_it = |it: &String| it.starts_with(check) && it.contains(words);
    assert!(found.iter().any(is_it), "{found:#?}");
}

#[test]
fn a_fit_machine_passes_every_check_and_nothing_is_left_behind() {
    let broker = Broker::prepare(&[]);
    let output = run(&broker, &[]);
    let printed = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{printed}");
    let checks = "settings,security,port,open files,memory,io_uring,log dirs,file system,\
                  free space,direct I/O,sync latency";
    let made = Vec::from_iter(printed.lines().map(|line| line[9..23].trim()));
    assert_eq!(made.join(","), checks);
    assert_eq!(fs::read_dir(broker.scratch("")).unwrap().count(), 0);
}

#[test]
fn what_stops_a_start_fails_the_check_in_the_same_words() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let http = format!("corelog.http.listener={}", taken.local_addr().unwrap());
    let mut cases = vec![
        ("settings", Broker::prepare(&["num.partitions=none"])),
        ("port", Broker::prepare(&[&http])),
    ];

    let mut secured = Broker::prepare(&["ssl.keystore.location=missing.p12"]);
    secured.add_listener("SSL");
    cases.push(("security", secured));

    let mut renamed = Broker::start(&[]);
    renamed.stop();
    renamed.set("node.id=7");
    cases.push(("log dirs", renamed));

    for (check, mut broker) in cases {
        let failures = findings(&broker, "failed");
        let refusal = broker.refusal();
        let cause = refusal.rsplit_once("error: ").unwrap().1.trim();
        assert_eq!(failures, [format!("{check}: {cause}")]);
    }
}

#[test]
fn a_budget_beyond_the_machines_memory_fails() {
    let broker = Broker::prepare(&["corelog.memory.bytes=1000000000000000"]);
    assert_finds(&broker, "failed", "memory", "Lower corelog.memory.bytes");
}

#[test]
fn a_misspelt_key_and_unsynced_writes_are_warned_of() {
    let broker = Broker::prepare(&["num.partitons=3", "corelog.sync=false"]);
    assert_finds(&broker, "warning", "settings", "num.partitions");
    assert_finds(&broker, "warning", "settings", "loss of power");
    assert!(run(&broker, &[]).status.success());
}

#[test]
fn a_running_broker_is_noticed_and_goes_on_serving() {
    let mut broker = Broker::start(&[]);
    let mut client = broker.client();
    let topic = client.create_topic("events", 1, &[]);
    let names = |broker: &Broker| fs::read_dir(broker.data()).unwrap().count();
    let before = (names(&broker), broker.log());

    assert_finds(&broker, "warning", "log dirs", "a broker is running");
    assert_finds(&broker, "warning", "port", "is taken");
    assert!(run(&broker, &[]).status.success());
    broker.set("node.id=7");
    assert_finds(&broker, "failed", "log dirs", "Set node.id=0");

    assert_eq!((names(&broker), broker.log()), before);
    assert_eq!(client.append(&topic, 0, Batch::of(["still here"])), 0);
}
