//! Every connection is secured as a Kafka client's properties say.

use std::path::Path;

use tempfile::TempDir;

use crate::fixture::{Broker, assert_refused};

const PLAIN: &str = "org.apache.kafka.common.security.plain.PlainLoginModule required";
const SCRAM: &str = "org.apache.kafka.common.security.scram.ScramLoginModule required";

/// A broker that knows ann's password, and a folder with its certificate.
fn secured_broker(protocol: &str) -> (Broker, TempDir) {
    let folder = TempDir::new().unwrap();
    let made = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    let (certificate, store) = (made.cert.pem(), folder.path().join("broker.pem"));
    std::fs::write(&store, made.signing_key.serialize_pem() + &certificate).unwrap();
    std::fs::write(folder.path().join("trusted.pem"), certificate).unwrap();
    let settings = [
        format!("listener.security.protocol.map=CLIENTS:{protocol}"),
        format!("ssl.keystore.location={}", store.display()),
        "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256".to_owned(),
        format!("listener.name.clients.plain.sasl.jaas.config={PLAIN} user_ann=\"secret\";"),
        "corelog.scram.users=SCRAM-SHA-256=[name=ann,password=secret]".to_owned(),
    ];
    (Broker::configured(None, &settings), folder)
}

/// Writes a client's file as Windows would, and returns the option that names it.
fn client_file(folder: &Path, protocol: &str, mechanism: &str, password: &str) -> String {
    let module = if mechanism == "PLAIN" { PLAIN } else { SCRAM };
    let lines = [
        format!("\u{feff}security.protocol={protocol}"),
        format!("ssl.truststore.location={}/trusted.pem", folder.display()),
        format!("sasl.mechanism={mechanism}"),
        format!("sasl.jaas.config={module} username=\"ann\" password=\"{password}\";"),
    ];
    let path = folder.join("client.properties");
    std::fs::write(&path, lines.join("\r\n")).unwrap();
    format!("--command-config {}", path.display())
}

#[test]
fn producers_consumers_and_coordinators_are_reached_by_tls_and_sasl() {
    for (protocol, mechanism) in [
        ("SSL", "PLAIN"),
        ("SASL_PLAINTEXT", "PLAIN"),
        ("SASL_SSL", "SCRAM-SHA-256"),
    ] {
        let (broker, folder) = secured_broker(protocol);
        let file = client_file(folder.path(), protocol, mechanism, "secret");
        let load = "--records 100 --transaction-records 10 --consumers 1 --group-members 1";
        let ended = broker.load(&format!("run {load} {file}")).clean();
        assert_eq!(ended.figure(0, "consumed_records"), 100.0, "{protocol}");
    }
}

#[test]
fn more_than_a_socket_holds_gets_through_tls_even_with_no_acknowledgement() {
    let (broker, folder) = secured_broker("SSL");
    let file = client_file(folder.path(), "SSL", "PLAIN", "secret");
    let load = "bulk --producers 1 --partitions 2 --consumers 1 --records 18000 --in-flight 20";
    for acks in [0, 1] {
        let ended = broker.load(&format!("run {load} --acks {acks} {file}"));
        assert_eq!(ended.clean().figure(0, "consumed_records"), 18_000.0);
    }
}

#[test]
fn settings_that_do_not_get_in_are_refused_with_the_cause() {
    let (broker, folder) = secured_broker("SASL_SSL");
    let file = client_file(folder.path(), "SASL_SSL", "PLAIN", "guess");
    for (options, cause) in [
        (file.clone(), "refused the user \"ann\""),
        (String::new(), "security.protocol"),
        ("--command-config missing".to_owned(), "missing"),
        (
            format!("{file} --command-property sasl.mechanism=GSSAPI"),
            "sasl.mechanism must be",
        ),
    ] {
        assert_refused(broker.load(&format!("run {options}")), cause);
    }
}
