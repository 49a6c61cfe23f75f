//! A cluster's status, and moving its partitions.

use nix::sys::signal::Signal;
use serde_json::{Value, json};

use crate::fixture::{Cluster, wait_until};
use crate::shell::{Shell, assert_row, column, keyed_lines, sorted_numbers};

fn per_broker(shell: &Shell, field: &str) -> Value {
    column(&shell.json("cluster status")["brokers"], field)
}

fn wait_for(shell: &Shell, field: &str, expected: Value) {
    let what = format!("the {field} are {expected}");
    wait_until(&what, || per_broker(shell, field) == expected);
}

#[test]
fn a_node_is_drained_and_a_rebalance_fills_it_again() {
    let cluster = Cluster::start(&[]);
    let (shell, first) = (Shell::of(&cluster), cluster.brokers()[0]);
    shell.ok("topic create t -p 6 -r 2");
    shell.feed("produce t -k :", keyed_lines(0..100));
    assert_eq!(shell.ok("cluster rebalance"), "There is nothing to move.\n");

    let drain = format!("cluster drain {first}");
    assert!(shell.ok(&drain).contains("This would move 4 partitions"));
    assert_eq!(per_broker(&shell, "replicas"), json!([4, 4, 4]));
    shell.ok(&format!("{drain} --execute --throttle 10MiB"));
    wait_for(&shell, "replicas", json!([0, 6, 6]));
    assert!(!shell.ok("topic describe t").contains("throttled"));

    shell.ok("cluster rebalance --execute");
    wait_for(&shell, "replicas", json!([4, 4, 4]));
    wait_for(&shell, "leaders", json!([2, 2, 2]));
    let printed = shell.ok("consume t --from-beginning -e");
    assert_eq!(sorted_numbers(&printed), Vec::from_iter(0..100));
    shell.refuses("cluster drain 99", "there is no broker 99");
}

#[test]
fn a_node_gives_up_its_leaders_and_its_absence_is_shown() {
    let mut cluster = Cluster::start(&[]);
    let (shell, first) = (Shell::of(&cluster), cluster.brokers()[0]);
    shell.ok("topic create t -p 6 -r 3");
    let status = shell.ok("cluster status --check");
    let address = cluster[first].address();
    assert_row(&status, &format!("{first} {address} - up 2 6"));
    assert!(status.contains("(active)"), "{status}");

    shell.refuses(&format!("cluster drain {first}"), "nowhere to go");
    shell.ok(&format!("cluster drain {first} --leaders-only --execute"));
    wait_for(&shell, "leaders", json!([0, 3, 3]));

    cluster.stop(first);
    wait_for(&shell, "is_up", json!([false, true, true]));
    shell.refuses("cluster status --check", "1 broker down");
}

#[test]
fn a_throttled_move_outlasts_a_hangup_until_ctrl_c_cancels_it_and_lifts_the_throttle() {
    let cluster = Cluster::start(&[]);
    let shell = Shell::of(&cluster);
    shell.ok("topic create t");
    shell.feed("produce t", format!("{}\n", "x".repeat(10_000)).repeat(500));
    let replicas = || shell.json("topic describe t")["partitions"][0]["replicas"].clone();
    let before = replicas();

    let drain = shell.start(&format!(
        "cluster drain {} --execute --throttle 1KB",
        before[0]
    ));
    wait_until("it moves", || shell.json("cluster status")["moving"] == 1);
    drain.signal(Signal::SIGHUP);
    assert_eq!(drain.interrupt().0, Some(1));
    wait_until("it is back", || replicas() == before);
    assert!(!shell.ok("topic describe t").contains("throttled"));
}

#[test]
fn a_drain_fails_if_someone_else_moves_a_partition_back() {
    let cluster = Cluster::start(&[]);
    let first = cluster.brokers()[0];
    let topic = cluster.create_assigned("t", &[&[first]], &[]);
    let shell = Shell::of(&cluster);
    shell.feed("produce t", format!("{}\n", "x".repeat(10_000)).repeat(500));

    let impatient = shell.with("--command-property", "default.api.timeout.ms=2s");
    let drain = format!("cluster drain {first} --execute --throttle 1KB");
    std::thread::scope(|scope| {
        let drained = scope.spawn(|| impatient.run(&drain, ""));
        wait_until("it moves", || shell.json("cluster status")["moving"] == 1);
        cluster.reassign(&topic, 0, &[first]);
        let output = drained.join().unwrap();
        let errors = String::from_utf8(output.stderr).unwrap();
        assert!(errors.contains("cancelled or replaced"), "{errors}");
        assert_eq!(output.status.code(), Some(1));
    });
}
