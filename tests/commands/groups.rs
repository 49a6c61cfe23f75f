//! Consumer groups, with nothing but the commands.

use std::io::Read;
use std::process::Stdio;

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::fixture::{Broker, Cluster, wait_until};
use crate::shell::{Shell, assert_row, column, keyed_lines, sorted_numbers};

const CONSUME: &str = "consume first_topic --group my-first-group --from-beginning";
const DESCRIBE: &str = "group describe my-first-group";
const RESET: &str = "group reset-offsets my-first-group --to-earliest --topic first_topic";
const AT_ONCE: &str = "group.initial.rebalance.delay.ms=0";

/// Waits until the members own so many partitions each, and sees that none ever has two owners.
fn wait_for_shares(shell: &Shell, expected: &[usize]) {
    wait_until(&format!("the members own {expected:?}"), || {
        let described = shell.run(&format!("{DESCRIBE} --json"), "").stdout;
        let Ok(group) = serde_json::from_slice::<Value>(&described) else {
            return false;
        };
        let members = group["members"].as_array().unwrap().iter();
        let assignments = Vec::from_iter(members.map(|it| it["assignment"].as_array().unwrap()));
        let owned = Vec::from_iter(assignments.iter().copied().flatten());
        assert!((0..owned.len()).all(|it| !owned[..it].contains(&owned[it])));
        let mut shares = Vec::from_iter(assignments.iter().map(|it| it.len()));
        shares.sort_by(|one, other| other.cmp(one));
        group["state"] == "Stable" && shares == expected
    });
}

fn read_reset_and_read_again(shell: &Shell) {
    let (everything, read) = (Vec::from_iter(0..50), format!("{CONSUME} --until-end"));
    shell.ok("topic create first_topic --partitions 5");
    shell.feed("produce first_topic -k :", keyed_lines(0..50));
    assert_eq!(sorted_numbers(&shell.ok(&read)), everything);
    assert_eq!(shell.ok(&read), "");
    assert_row(&shell.ok("group list"), "my-first-group Empty classic 0 0");

    assert!(shell.ok(RESET).contains("Nothing was changed"));
    assert_eq!(shell.ok(&read), "");
    shell.ok(&format!("{RESET} --execute"));
    assert_row(&shell.ok(DESCRIBE), "Lag 50");
    assert_eq!(sorted_numbers(&shell.ok(&read)), everything);
}

fn share_partitions(shell: &Shell) {
    let mut members = vec![shell.start(CONSUME)];
    wait_for_shares(shell, &[5]);
    let group = shell.json(DESCRIBE);
    let (id, end) = (&group["members"][0]["id"], &group["partitions"][4]["end"]);
    let id = id.as_str().unwrap();
    assert!(id.starts_with("console-consumer-"));
    let row = format!("first_topic 4 {end} {end} 0 {id} /127.0.0.1 console-consumer");
    assert_row(&shell.ok(DESCRIBE), &row);
    shell.refuses(&format!("{RESET} --execute"), "it has members");
    shell.refuses("group delete my-first-group", "it has members");

    let mut written = 50;
    let mut write_more = || {
        shell.feed(
            "produce first_topic -k :",
            keyed_lines(written..written + 50),
        );
        written += 50;
    };
    for shares in [&[2, 2, 1][..], &[1; 5], &[1, 1, 1, 1, 1, 0, 0]] {
        members.extend([shell.start(CONSUME), shell.start(CONSUME)]);
        write_more();
        wait_for_shares(shell, shares);
    }
    shell.ok("topic alter first_topic --partitions 6");
    write_more();
    wait_for_shares(shell, &[1, 1, 1, 1, 1, 1, 0]);
    let mut ended = Vec::from_iter(members.drain(..4).map(|it| it.interrupt()));
    write_more();
    wait_for_shares(shell, &[2, 2, 2]);

    wait_until("all is read", || shell.json("group list")[0]["lag"] == 0);
    ended.extend(members.into_iter().map(|it| it.interrupt()));
    assert!(ended.iter().all(|(code, _)| *code == Some(0)));
    let printed = String::from_iter(ended.into_iter().map(|(_, printed)| printed));
    assert_eq!(sorted_numbers(&printed), Vec::from_iter(50..written));

    // They left, and did not wait for their sessions to end.
    shell.ok("group delete my-first-group");
    shell.refuses(DESCRIBE, "there is no group \"my-first-group\"");
}

#[test]
fn a_group_reads_resets_and_rebalances_on_one_node() {
    let broker = Broker::start(&[]);
    read_reset_and_read_again(&Shell::of(&broker));
    share_partitions(&Shell::of(&broker));
}

#[test]
fn a_group_reads_resets_and_rebalances_on_three_nodes() {
    let cluster = Cluster::start(&[AT_ONCE, "default.replication.factor=3"]);
    read_reset_and_read_again(&Shell::of(&cluster));
    share_partitions(&Shell::of(&cluster));
}

#[test]
fn offsets_are_reset_to_each_kind_of_place_within_the_log() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create t -p 2");
    shell.feed("produce t:0", "x\n".repeat(10));
    shell.feed("produce t:1", "x\n".repeat(3));
    shell.refuses("group reset-offsets g --to-latest", "there is no group");
    shell.refuses(
        "group reset-offsets g -t t --shift-by 1",
        "no committed offset",
    );
    shell.refuses("group reset-offsets g -t t:2 --to-latest", "no partition 2");

    for (target, expected) in [
        ("-t t --to-offset 5", [5, 3]),
        ("--shift-by -4", [1, 0]),
        ("-t t:1 --to-latest", [1, 3]),
        ("--to-datetime 1h", [0, 0]),
        ("--to-datetime 2999-01-01", [10, 3]),
    ] {
        shell.ok(&format!("group reset-offsets g {target} --execute"));
        let committed = column(&shell.json("group describe g")["partitions"], "committed");
        assert_eq!(committed, json!(expected), "{target}");
    }
}

#[test]
fn only_what_was_printed_is_committed() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create t");
    shell.feed("produce t", "a\nb\nc\nd\n");
    let consume = "consume t -g g --from-beginning";
    assert_eq!(shell.ok(&format!("{consume} -n 1")), "a\n");

    let (reader, closed) = std::io::pipe().unwrap();
    drop(reader);
    let unread = shell.command(consume).stdout(closed).status().unwrap();
    assert!(unread.success());
    assert_eq!(shell.ok(&format!("{consume} -e")), "b\nc\nd\n");
}

#[test]
fn ctrl_c_leaves_the_group_while_nobody_reads_the_output() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create first_topic");
    shell.feed("produce first_topic", "0123456789\n".repeat(50_000));
    let mut stuck = shell
        .command(CONSUME)
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut pipe = stuck.stdout.take().unwrap();
    pipe.read_exact(&mut [0]).unwrap();

    kill(Pid::from_raw(stuck.id() as i32), Signal::SIGINT).unwrap();
    assert!(stuck.wait().unwrap().success());
    assert_row(
        &shell.ok("group list"),
        "my-first-group Empty classic 0 50000",
    );
}

#[test]
fn a_group_of_the_new_protocol_is_described() {
    let broker = Broker::start(&[]);
    let mut client = broker.client();
    let (topic, group) = (client.create_topic("t", 2, &[]), client.find_group("new"));
    assert_eq!(client.call(&group.enter("one", &topic)).error_code, 0);

    let shell = Shell::of(&broker);
    assert_row(&shell.ok("group describe new"), "one - 2 t:0,1");
    assert_eq!(shell.json("group list")[0]["protocol"], "consumer");
}

#[test]
fn hostile_ids_are_shown_as_text() {
    const HOSTILE: &str = "a\x1b[2J\n\u{9b}\u{202e}z";
    const SHOWN: &str = r"a\u{1b}[2J\n\u{9b}\u{202e}z";
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker).with("--command-property", format!("client.id={HOSTILE}"));
    shell.ok("topic create t");
    let _member = shell.start(&format!("consume t -g {HOSTILE}"));
    wait_until("it has joined", || shell.json("group list")[0]["lag"] == 0);

    assert_row(&shell.ok("group list"), &format!("{SHOWN} Stable"));
    let table = shell.ok(&format!("group describe {HOSTILE}"));
    assert_eq!(table.matches(SHOWN).count(), 4, "{table}");
    assert!(shell.ok("group list --json").is_ascii());
    assert_eq!(shell.json("group list")[0]["id"], HOSTILE);
    shell.refuses(&format!("group delete {HOSTILE}"), SHOWN);
    shell.refuses(&format!("topic create {HOSTILE}"), SHOWN);
}
