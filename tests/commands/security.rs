//! Logging in with a client's properties file, and managing users and ACLs.

use std::fs;

use serde_json::json;

use crate::fixture::acls::AUTHORIZER;
use crate::fixture::sasl::{SCRAM_256, SCRAM_512, SCRAM_MODULE};
use crate::fixture::tls::Authority;
use crate::fixture::{Broker, wait_until};
use crate::shell::{Shell, assert_refusal, assert_row, column};

/// A broker whose first listener is an administrator's, and whose second has TLS and SCRAM.
struct Secured {
    broker: Broker,
    administrator: Shell,
    visitor: Shell,
}

impl Secured {
    fn start(settings: &[&str]) -> Self {
        let authority = Authority::named("root");
        let [key, chain] = authority.issue("node", &["127.0.0.1"]).as_settings();
        let mut broker = Broker::prepare(&[
            &key,
            &chain,
            &format!("sasl.enabled.mechanisms={SCRAM_256},{SCRAM_512}"),
            "connection.failed.authentication.delay.ms=0",
            "super.users=User:ANONYMOUS",
        ]);
        settings.iter().for_each(|setting| broker.set(setting));
        let visitor = Shell::at(broker.add_listener("SASL_SSL"));
        broker.launch();
        fs::write(broker.scratch("ca.pem"), authority.certificate()).unwrap();
        Self {
            administrator: Shell::of(&broker),
            visitor,
            broker,
        }
    }

    /// Her file is as a Windows editor saves it.
    fn alice(&self, mechanism: &str, password: &str) -> Shell {
        let trusted = self.broker.scratch("ca.pem");
        let lines = [
            "\u{feff}security.protocol = SASL_SSL ".to_owned(),
            "ssl.truststore.type=\"PEM\"".to_owned(),
            format!("ssl.truststore.location={}", trusted.display()),
            format!("sasl.mechanism={mechanism}"),
            format!("sasl.jaas.config={SCRAM_MODULE} \\"),
            format!("    username=\"alice\" password=\"{password}\";"),
        ];
        let file = self.broker.scratch(&format!("{mechanism}-{password}"));
        fs::write(&file, lines.join("\r\n")).unwrap();
        self.visitor.with("--command-config", file.display())
    }
}

#[test]
fn a_user_logs_in_with_the_latest_password_until_deleted() {
    let secured = Secured::start(&[]);
    let shell = &secured.administrator;
    assert_refusal(shell.run("user set alice", "\n"), "password is empty");
    shell.feed("user set alice", "old\n");
    shell.feed("user set alice --iterations 5000", "new\r\n");
    assert_row(&shell.ok("user list"), "alice SCRAM-SHA-512 5000");
    for mechanism in [SCRAM_256, SCRAM_512] {
        secured.alice(mechanism, "new").ok("topic list");
        let stale = secured.alice(mechanism, "old");
        stale.refuses("topic list", "it refused the user \"alice\"");
    }

    shell.ok("user delete alice --mechanism scram-sha-256");
    assert_eq!(
        column(&shell.json("user list"), "mechanism"),
        json!([SCRAM_512])
    );
    shell.ok("user delete alice");
    shell.refuses("user delete alice", "there is no such credential");
    let deleted = secured.alice(SCRAM_512, "new");
    deleted.refuses("topic list", "cannot log in");
}

#[test]
fn acls_decide_what_a_user_may_do() {
    let secured = Secured::start(&[AUTHORIZER]);
    let (shell, alice) = (&secured.administrator, secured.alice(SCRAM_256, "secret"));
    shell.feed("user set alice", "secret");
    shell.ok("topic create orders-1");
    alice.refuses("produce orders-1", "no ACL allows it");

    let add = "acl add --principal User:alice --topic orders- --prefixed";
    shell.ok(&format!("{add} --producer"));
    shell.ok(&format!("{add} --group readers --consumer"));
    alice.feed("produce orders-1", "a\n");
    assert_eq!(
        alice.ok("consume orders-1 -g readers --from-beginning -e"),
        "a\n"
    );
    alice.refuses("consume orders-1 -g others", "GROUP_AUTHORIZATION_FAILED");
    alice.refuses("topic delete orders-1", "TOPIC_AUTHORIZATION_FAILED");
    assert_row(&alice.ok("topic list"), "orders-1 1 1 1 -");
    assert_row(&alice.ok("topic describe orders-1"), "Records 1");
    assert_row(&alice.ok("cluster status"), "Controllers -");

    let table = shell.ok("acl list --topic orders-1");
    assert_row(&table, "User:alice Allow Write Topic Prefixed orders- *");
    let remove = "acl remove --principal User:alice --operation write";
    assert!(shell.ok(remove).contains("This would remove 1 ACL."));
    alice.feed("produce orders-1", "b\n");
    shell.ok(&format!("{remove} --execute"));
    assert_eq!(
        column(&shell.json("acl list"), "operation"),
        json!(["Read", "Read"])
    );
    alice.refuses("acl list", "CLUSTER_AUTHORIZATION_FAILED");
    assert_refusal(alice.run("produce orders-1", "c\n"), "AUTHORIZATION_FAILED");
}

#[test]
fn acls_that_would_do_nothing_or_too_much_are_refused() {
    let broker = Broker::start(&[]);
    let shell = Shell::of(&broker);
    let add = "acl add --principal User:a";
    shell.refuses(&format!("{add} --topic t"), "an --operation");
    shell.refuses(&format!("{add} --group g --producer"), "means nothing");
    shell.refuses("acl add --principal a --topic t --producer", "User:name");
    shell.refuses("acl remove --execute", "name a --principal");
    shell.refuses("acl list", "SECURITY_DISABLED");
}

#[test]
fn producing_and_consuming_outlast_a_login() {
    let secured = Secured::start(&["connections.max.reauth.ms=1000"]);
    let (shell, alice) = (&secured.administrator, secured.alice(SCRAM_256, "secret"));
    shell.feed("user set alice", "secret");
    shell.ok("topic create t");
    let consumer = alice.start("consume t -g g --from-beginning");
    let mut producer = alice.start("produce t");
    for count in 1..=2 {
        producer.type_in("a\n");
        wait_until("it is read", || consumer.printed().lines().count() == count);
        // The logins must have expired.
        std::thread::sleep(std::time::Duration::from_millis(1100));
    }
    assert_eq!(producer.finish().0, Some(0));
    assert_eq!(consumer.interrupt(), (Some(0), "a\na\n".to_owned()));
}

#[test]
fn the_wrong_security_protocol_is_named() {
    let secured = Secured::start(&[]);
    secured.visitor.refuses("topic list", "security.protocol");
    let trusting = |shell: &Shell| {
        let trusted = secured.broker.scratch("ca.pem");
        let location = format!("ssl.truststore.location={}", trusted.display());
        let shell = shell.with("--command-property", "security.protocol=SSL");
        shell.with("--command-property", location)
    };
    trusting(&secured.visitor).refuses("topic list", "security.protocol");
    trusting(&secured.administrator).refuses("topic list", "cannot");
}
