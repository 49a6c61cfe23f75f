//! Logins: who gets in, what the others learn, and what is served before and after.

use std::net::SocketAddr;
use std::os::unix::fs::PermissionsExt;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::{ApiKey, MetadataRequest};
use kafka_protocol::protocol::StrBytes;

use crate::fixture::client::{api_versions, frame};
use crate::fixture::configs::{BROKER, Resource, SET};
use crate::fixture::sasl::*;
use crate::fixture::{Batch, Broker, Client, flawed, wait_until};

const MECHANISMS: [&str; 3] = [PLAIN, SCRAM_256, SCRAM_512];

/// With a second listener, on which alice has the password `hunter2` by every mechanism.
fn prepare(settings: &[&str]) -> (Broker, SocketAddr) {
    let mut broker = Broker::prepare(&[
        &format!("sasl.enabled.mechanisms={}", MECHANISMS.join(",")),
        &format!(
            "listener.name.sasl_plaintext.plain.sasl.jaas.config={PLAIN_MODULE} \
             user_alice=\"hunter2\" user_bob=\"hunter3\";"
        ),
        "corelog.scram.users=SCRAM-SHA-256=[name=alice,password=hunter2],\
         SCRAM-SHA-512=[name=alice,password=hunter2]",
        "connection.failed.authentication.delay.ms=0",
    ]);
    settings.iter().for_each(|setting| broker.set(setting));
    let address = broker.add_listener("SASL_PLAINTEXT");
    (broker, address)
}

fn start(settings: &[&str]) -> (Broker, SocketAddr) {
    let (mut broker, address) = prepare(settings);
    broker.launch();
    (broker, address)
}

fn admits(address: SocketAddr, mechanism: &str, user: &str, password: &str) -> bool {
    let answer = Client::connect(address).try_log_in(mechanism, user, password);
    answer.unwrap().error_code == 0
}

fn is_served(client: &mut Client) -> bool {
    client.try_call(&MetadataRequest::default()).is_ok()
}

/// The salt and the iterations that a user is shown.
fn shown_to(address: SocketAddr, user: &str) -> String {
    let mut client = Client::connect(address);
    client.call(&handshake(SCRAM_256));
    let challenge = client
        .call(&authenticate(&first_scram_message(user)))
        .auth_bytes;
    let (_nonce, rest) = str::from_utf8(&challenge).unwrap().split_once(',').unwrap();
    rest.to_owned()
}

#[test]
fn every_mechanism_admits_by_every_version_and_a_wrong_password_by_none() {
    let (broker, address) = start(&[]);
    let topic = broker.client().create_topic("events", 1, &[]);
    for mechanism in MECHANISMS {
        for (handshake, authenticate) in [(0, 0), (1, 0), (1, 1), (1, 2)] {
            let connect = || {
                let mut client = Client::connect(address);
                client.pin(ApiKey::SaslHandshake, handshake);
                client.pin(ApiKey::SaslAuthenticate, authenticate);
                assert_eq!(
                    client.call(&api_versions()),
                    broker.client().call(&api_versions())
                );
                client
            };
            let mut client = connect().logged_in(mechanism, "alice", "hunter2");
            client.append(&topic, 0, Batch::of(["a"]));

            let [wrong, unknown] =
                [("alice", "hunter3"), ("carol", "hunter2")].map(|(user, word)| {
                    let mut client = connect();
                    let answer = client.try_log_in(mechanism, user, word).ok();
                    assert!(client.gets_closed());
                    answer
                });
            assert_eq!(wrong, unknown);
            let code = (handshake > 0).then_some(SASL_AUTHENTICATION_FAILED);
            assert_eq!(wrong.map(|answer| answer.error_code), code);
        }
    }
    assert_eq!(broker.client().end_offset(&topic, 0), 12);
    assert!(!broker.log().contains("hunter"));
}

#[test]
fn a_request_right_behind_the_last_token_is_not_lost() {
    let (_broker, address) = start(&[]);
    let mut client = Client::connect(address);
    let (first, greeted) = client.encode(&handshake(PLAIN));
    let (second, admitted) = client.encode(&authenticate("\0alice\0hunter2"));
    let (third, served) = client.encode(&MetadataRequest::default());
    client
        .write_bytes(&[first, second, third].map(|it| frame(&it)).concat())
        .unwrap();
    client.receive(greeted);
    client.receive(admitted);
    assert_eq!(
        client.receive(served).brokers[0].port,
        i32::from(address.port())
    );
}

#[test]
fn before_a_login_every_other_request_closes_the_connection() {
    let (broker, address) = start(&[]);
    let offers = broker.client().call(&api_versions()).api_keys;
    let allowed = [ApiKey::ApiVersions, ApiKey::SaslHandshake].map(|api| api as i16);
    for offer in offers.iter().filter(|it| !allowed.contains(&it.api_key)) {
        for is_greeted in [false, true] {
            let mut client = Client::connect(address);
            if is_greeted {
                client.call(&handshake(PLAIN));
            }
            let request = client.header(offer.api_key, offer.max_version, 2);
            client.write_bytes(&frame(&request)).unwrap();
            assert!(client.gets_closed(), "{offer:?}");
        }
    }
    let too_large = ("a length past the limit", 16_385_u32.to_be_bytes().to_vec());
    for (flaw, bytes) in flawed::frames().into_iter().chain([too_large]) {
        let mut client = Client::connect(address);
        client.write_bytes(&bytes).unwrap();
        assert!(client.gets_closed(), "{flaw}");
    }
    let mut client = Client::connect(address);
    let refusal = client.call(&handshake("GSSAPI"));
    assert_eq!(
        refusal.error_code,
        ResponseError::UnsupportedSaslMechanism.code()
    );
    assert_eq!(refusal.mechanisms, MECHANISMS.map(StrBytes::from));
    assert!(client.gets_closed() && admits(address, PLAIN, "alice", "hunter2"));
}

#[test]
fn talking_does_not_put_off_the_deadline_of_a_login() {
    let (broker, address) = start(&["corelog.login.timeout.ms=300"]);
    let (mut silent, mut talkative) = (Client::connect(address), Client::connect(address));
    wait_until("the deadline has passed", || !talkative.is_usable());
    assert!(silent.gets_closed());
    wait_until("the log says why", || {
        broker.log().contains("corelog.login.timeout.ms")
    });
}

#[test]
fn a_failed_login_is_answered_only_after_the_delay() {
    let (_broker, address) = start(&["connection.failed.authentication.delay.ms=20000"]);
    for token in ["\0alice\0guess", "\0carol\0guess", "bob\0alice\0hunter2"] {
        let mut client = Client::connect(address);
        client.call(&handshake(PLAIN));
        client.send(&authenticate(token));
        assert!(
            client.is_silent_for(Duration::from_millis(200)),
            "{token:?}"
        );
    }
    assert!(admits(address, PLAIN, "alice", "hunter2"));
}

#[test]
fn a_login_that_lasts_for_good_cannot_be_made_again() {
    let (_broker, address) = start(&[]);
    let mut client = Client::connect(address);
    assert_eq!(
        client
            .try_log_in(PLAIN, "alice", "hunter2")
            .unwrap()
            .session_lifetime_ms,
        0
    );
    let illegal = ResponseError::IllegalSaslState.code();
    assert_eq!(client.call(&handshake(PLAIN)).error_code, illegal);
    assert_eq!(
        client.call(&authenticate("\0bob\0hunter3")).error_code,
        illegal
    );
    assert!(is_served(&mut client));
}

#[test]
fn an_expired_login_serves_nothing_until_the_same_user_makes_it_again() {
    let (broker, address) = start(&["connections.max.reauth.ms=1500"]);
    let connect = |mechanism| Client::connect(address).logged_in(mechanism, "alice", "hunter2");
    let (mut renewing, mut changing, mut removed) =
        (connect(SCRAM_512), connect(PLAIN), connect(SCRAM_256));
    let mut expiring = connect(PLAIN);
    wait_until("the login has expired", || !is_served(&mut expiring));
    wait_until("the log says why", || {
        broker.log().contains("connections.max.reauth.ms")
    });

    let renewed = renewing.try_log_in(SCRAM_512, "alice", "hunter2").unwrap();
    assert!(is_served(&mut renewing));
    assert_eq!((renewed.error_code, renewed.session_lifetime_ms), (0, 1500));

    broker.client().store_user(SCRAM_256, "alice", "a new one");
    for (client, mechanism, user, password) in [
        (&mut changing, PLAIN, "bob", "hunter3"),
        (&mut removed, SCRAM_256, "alice", "hunter2"),
    ] {
        let answer = client.try_log_in(mechanism, user, password).unwrap();
        assert_eq!(answer.error_code, SASL_AUTHENTICATION_FAILED);
        assert!(client.gets_closed());
    }
}

#[test]
fn a_stored_user_holds_from_the_answer_on_and_through_a_crash() {
    let (mut broker, address) = start(&[]);
    broker.client().store_user(SCRAM_256, "carol", "first");
    assert!(admits(address, SCRAM_256, "carol", "first"));
    assert!(!admits(address, SCRAM_512, "carol", "first"));
    broker.client().store_user(SCRAM_256, "carol", "second");
    let strangers = ["nobody", "alice"].map(|user| shown_to(address, user));

    broker.crash_and_restart();
    assert!(admits(address, SCRAM_256, "carol", "second"));
    assert!(!admits(address, SCRAM_256, "carol", "first"));
    assert!(admits(address, SCRAM_256, "alice", "hunter2"));
    assert_eq!(
        ["nobody", "alice"].map(|user| shown_to(address, user)),
        strangers
    );

    let removal = alter_users(vec![deletion(SCRAM_256, "carol")], vec![]);
    assert_eq!(broker.client().call(&removal).results[0].error_code, 0);
    assert!(!admits(address, SCRAM_256, "carol", "second"));
}

#[test]
fn no_secret_is_described_or_left_where_others_can_read_it() {
    let (mut broker, address) = start(&[]);
    let (mut client, own) = (broker.client(), Resource::new(BROKER, "0"));
    let key = "listener.name.sasl_plaintext.plain.sasl.jaas.config";
    client.edit_config(
        &own,
        SET,
        &[&format!("{key}={PLAIN_MODULE} user_dan=\"hunter4\";")],
    );
    assert!(admits(address, PLAIN, "dan", "hunter4") && !admits(address, PLAIN, "bob", "hunter3"));

    let refusal = client.call(&own.edit(SET, &[&format!("{key}=hunter5 hunter6")]));
    assert_ne!(refusal.responses[0].error_code, 0);
    let described = client.call(&own.describe(&[]));
    let secret = described.results[0]
        .configs
        .iter()
        .find(|it| it.name.as_str() == key);
    assert!(secret.is_some_and(|it| it.is_sensitive && it.synonyms.len() == 2));
    broker.stop();
    assert!(!format!("{described:?} {refusal:?} {}", broker.log()).contains("hunter"));

    let (mut unvisited, mut holders) = (vec![broker.data()], 0);
    while let Some(path) = unvisited.pop() {
        if path.is_dir() {
            unvisited.extend(path.read_dir().unwrap().map(|entry| entry.unwrap().path()));
        } else if path.metadata().unwrap().len() < 1 << 20
            && String::from_utf8_lossy(&std::fs::read(&path).unwrap()).contains("hunter4")
        {
            assert_eq!(
                path.metadata().unwrap().permissions().mode() & 0o077,
                0,
                "{path:?}"
            );
            holders += 1;
        }
    }
    assert!(holders > 0);
}

#[test]
fn users_come_from_the_jaas_file_that_kafka_opts_names() {
    let (mut broker, address) = prepare(&[]);
    broker.unset("listener.name.sasl_plaintext.plain.sasl.jaas.config");
    let command = |broker: &Broker| {
        let mut command = broker.command();
        command.env(
            "KAFKA_OPTS",
            "-Djava.security.auth.login.config=./logins.conf",
        );
        command
    };
    assert!(broker.refusal().contains("PLAIN has no users"));
    assert!(broker.refusal_of(command(&broker)).contains("KAFKA_OPTS"));
    assert!(!broker.data().exists());

    let file = format!("KafkaServer {{\n  {PLAIN_MODULE}\n  user_erin=\"filed\";\n}};\n");
    std::fs::write(broker.scratch("logins.conf"), file).unwrap();
    broker.launch_with(command(&broker));
    assert!(admits(address, PLAIN, "erin", "filed"));
}

#[test]
fn a_listener_that_would_need_kerberos_stops_the_start() {
    let (mut broker, _) = prepare(&["sasl.enabled.mechanisms=PLAIN,GSSAPI"]);
    assert!(broker.refusal().contains("sasl.enabled.mechanisms"));
    broker.unset("sasl.enabled.mechanisms");
    assert!(broker.refusal().contains("sasl.enabled.mechanisms"));
}
