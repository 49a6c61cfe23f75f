//! What every command does about brokers that are not there, and readers that have gone.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpListener;
use std::thread;

use crate::fixture::Broker;
use crate::fixture::process::{Port, corelog};
use crate::shell::{Shell, assert_refusal};

const COMMANDS: [&str; 7] = [
    "topic list",
    "group list",
    "cluster status",
    "acl list",
    "user list",
    "produce t",
    "consume t",
];

#[test]
fn a_refused_connection_is_one_line_from_every_command() {
    let port = Port::reserve();
    let cause = format!("cannot reach {}: Connection refused", port.address());
    for command in COMMANDS {
        Shell::at(port.address()).refuses(command, &cause);
    }
}

#[test]
fn a_silent_broker_is_given_up_within_seconds() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let shell = Shell::at(silent.local_addr().unwrap());
    shell.refuses("topic list", "no answer within 5s");
}

#[test]
fn another_protocol_is_named() {
    let web = TcpListener::bind("127.0.0.1:0").unwrap();
    let shell = Shell::at(web.local_addr().unwrap());
    let server = thread::spawn(move || {
        let (mut socket, _) = web.accept().unwrap();
        socket
            .write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n")
            .unwrap();
        let _ = socket.read_to_end(&mut Vec::new());
    });
    shell.refuses("topic list", "it does not speak the Kafka protocol");
    server.join().unwrap();
}

#[test]
fn one_good_bootstrap_server_is_enough() {
    let (broker, closed) = (Broker::start(&[]), Port::reserve());
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (closed, silent) = (closed.address(), silent.local_addr().unwrap());
    let servers = format!("{closed}, {silent},PLAINTEXT://{}", broker.address());
    Shell::at(servers).ok("topic list");
}

#[test]
fn bad_connection_options_are_named() {
    Shell::at("host").refuses("topic list", "\"host\" is not a host:port");
    let port = Port::reserve();
    for (option, value, cause) in [
        (
            "--command-config",
            "/no/file",
            "cannot read the settings file",
        ),
        ("--command-property", "secret", "has no \"=\""),
        (
            "--command-property",
            "security.protocol=TLS",
            "must be one of",
        ),
        (
            "--command-property",
            "request.timeout.ms=x",
            "not a duration",
        ),
    ] {
        let shell = Shell::at(port.address()).with(option, value);
        shell.refuses("topic list", cause);
    }
}

#[test]
fn a_closed_pipe_is_no_failure_and_a_full_disk_is() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    shell.ok("topic create t");
    shell.feed("produce t", "a\n");
    for command in [
        "topic list",
        "cluster status --json",
        "consume t --offset 0",
    ] {
        let (reader, closed) = std::io::pipe().unwrap();
        drop(reader);
        let output = shell.command(command).stdout(closed).output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty());

        let full = File::options().write(true).open("/dev/full").unwrap();
        let output = shell.command(command).stdout(full).output().unwrap();
        assert_refusal(output, "cannot print");
    }
}

#[test]
fn completions_cover_the_commands_and_their_options() {
    for shell in ["bash", "zsh", "fish"] {
        let output = corelog().args(["completions", shell]).output().unwrap();
        let script = String::from_utf8(output.stdout).unwrap();
        assert!(script.contains("reset-offsets") && script.contains("bootstrap-server"));
    }
}
