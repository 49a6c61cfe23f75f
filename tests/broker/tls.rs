//! TLS listeners: records through them, who may connect, and certificates that are replaced.

use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::time::Duration;

use kafka_protocol::ResponseError;
use nix::sys::signal::{Signal, kill};
use rustls::CipherSuite;
use rustls::version::{TLS12, TLS13};

use crate::fixture::client::{api_versions, frame};
use crate::fixture::configs::{BROKER, Resource, SET};
use crate::fixture::sasl::SCRAM_256;
use crate::fixture::tls::{Authority, Identity};
use crate::fixture::topics::{creatable, creation};
use crate::fixture::{Batch, Broker, Client, wait_until};

const HOSTS: &[&str] = &["127.0.0.1"];

/// A broker whose `SSL` listener has its key in the file `store.pem`.
struct Secured {
    broker: Broker,
    address: SocketAddr,
    authority: Authority,
}

impl Secured {
    fn prepare(settings: &[&str]) -> Self {
        let authority = Authority::named("root");
        let mut broker =
            Broker::prepare(&["ssl.keystore.location=store.pem", &authority.as_setting()]);
        settings.iter().for_each(|setting| broker.set(setting));
        let secured = Self {
            address: broker.add_listener("SSL"),
            broker,
            authority,
        };
        secured.issue_into("store.pem", "node");
        secured
    }

    fn start(settings: &[&str]) -> Self {
        let mut secured = Self::prepare(settings);
        secured.broker.launch();
        secured
    }

    fn issue_into(&self, file: &str, name: &str) -> Identity {
        let identity = self.authority.issue(name, HOSTS);
        fs::write(self.broker.scratch(file), identity.store()).unwrap();
        identity
    }

    fn client(&self) -> Client {
        self.authority.connect(self.address, None).unwrap()
    }

    fn serves(&self, own: Option<&Identity>) -> bool {
        let client = self.authority.connect(self.address, own);
        client.is_ok_and(|mut client| client.is_usable())
    }

    /// Whether new connections, and so both shards, get this certificate.
    fn shows(&self, identity: &Identity) -> bool {
        (0..2).all(|_| self.client().tls().peer_certificates().unwrap()[0] == identity.der())
    }
}

#[test]
fn records_of_any_size_pass_through_either_version_however_short_memory_is() {
    for memory in [
        "corelog.memory.bytes=16777216",
        "corelog.memory.bytes=536870912",
    ] {
        let secured = Secured::start(&[memory, "message.max.bytes=4000000"]);
        for (name, version) in [("old", &TLS12), ("new", &TLS13)] {
            let topic = secured.broker.client().create_topic(name, 1, &[]);
            let connected = secured
                .authority
                .connect_by(&[version], secured.address, None);
            let mut client = connected.unwrap();
            let sizes = [1, 16_300, 16_384, 3_000_000, 10, 130_000, 270_000, 1].repeat(2);
            let batches = Vec::from_iter(sizes.into_iter().map(Batch::noise));
            let produce = |batch: &Batch| client.send(&topic.produce([(0, batch.clone())]));
            for pending in Vec::from_iter(batches.iter().map(produce)) {
                assert_eq!(
                    client.receive(pending).responses[0].partition_responses[0].error_code,
                    0
                );
            }
            // The answers outgrow the socket's buffer before the first is read.
            let fetches = [(); 4].map(|()| client.send(&topic.fetch([(0, 3)])));
            fetches
                .into_iter()
                .for_each(|pending| drop(client.receive(pending)));
            let read = client.read_all(&topic, 0);
            assert!(
                read.iter()
                    .map(|it| &it.records)
                    .eq(batches.iter().map(|it| &it.records))
            );
        }
    }
}

#[test]
fn a_large_request_is_served_wherever_its_sender_pauses() {
    let secured = Secured::start(&[]);
    let topic = secured.broker.client().create_topic("events", 1, &[]);
    let mut offsets = 0..;
    for mut client in [secured.client(), secured.broker.client()] {
        for held_back in [1, 20_000, 40_000, 70_000, 300_000, 599_000] {
            let (request, pending) = client.encode(&topic.produce([(0, Batch::noise(600_000))]));
            let request = frame(&request);
            let (first, rest) = request.split_at(request.len() - held_back);
            client.write_bytes(first).unwrap();
            std::thread::sleep(Duration::from_millis(20));
            client.write_bytes(rest).unwrap();
            let answer = &client.receive(pending).responses[0].partition_responses[0];
            assert_eq!(Some(answer.base_offset), offsets.next());
            assert!(client.is_usable(), "a small request follows");
        }
    }
}

#[test]
fn a_connection_outlives_new_keys_and_ciphertext_in_single_bytes_but_not_a_changed_byte() {
    let secured = Secured::start(&[]);
    let mut client = secured.client();
    let sealed_request = |client: &mut Client| {
        let (request, pending) = client.encode(&api_versions());
        client.tls().refresh_traffic_keys().unwrap();
        client.tls().writer().write_all(&frame(&request)).unwrap();
        let mut ciphertext = Vec::new();
        client.tls().write_tls(&mut ciphertext).unwrap();
        (ciphertext, pending)
    };
    let (ciphertext, pending) = sealed_request(&mut client);
    for byte in ciphertext {
        client.stream().write_all(&[byte]).unwrap();
    }
    assert_eq!(client.receive(pending).error_code, 0);

    let (mut ciphertext, pending) = sealed_request(&mut client);
    *ciphertext.last_mut().unwrap() ^= 1;
    client.stream().write_all(&ciphertext).unwrap();
    assert!(client.try_receive(pending).is_err());
    assert!(secured.serves(None));
}

#[test]
fn a_client_that_speaks_no_tls_or_stalls_in_the_handshake_is_closed() {
    let secured = Secured::start(&["corelog.login.timeout.ms=300"]);
    let mut plaintext = Client::connect(secured.address);
    plaintext.send(&api_versions());
    wait_until("it is refused", || {
        secured.broker.log().contains("TLS handshake failed")
    });

    let mut stalled = Client::connect(secured.address);
    stalled.write_bytes(&[0x16, 3, 1, 1, 0]).unwrap();
    assert!(stalled.gets_closed());
    wait_until("the log says why", || {
        secured.broker.log().contains("corelog.login.timeout.ms")
    });
}

#[test]
fn aes_128_is_preferred_and_the_settings_narrow_the_choice() {
    let suite_of = |secured: &Secured| {
        secured
            .client()
            .tls()
            .negotiated_cipher_suite()
            .unwrap()
            .suite()
    };
    assert_eq!(
        suite_of(&Secured::start(&[])),
        CipherSuite::TLS13_AES_128_GCM_SHA256
    );

    let narrow = Secured::start(&[
        "ssl.enabled.protocols=TLSv1.1,TLSv1.2",
        "ssl.cipher.suites=TLS_AES_128_GCM_SHA256,TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    ]);
    assert_eq!(
        suite_of(&narrow),
        CipherSuite::TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384
    );
    assert!(
        narrow
            .authority
            .connect_by(&[&TLS13], narrow.address, None)
            .is_err()
    );
}

#[test]
fn a_certificate_is_demanded_as_set_and_one_that_is_shown_must_be_trusted() {
    let forged = Authority::named("root").issue("alice", &[]);
    for (demand, expected) in [
        ("none", [true, true, true]),
        ("requested", [true, true, false]),
        ("required", [true, false, false]),
    ] {
        let secured = Secured::start(&[&format!("ssl.client.auth={demand}")]);
        let alice = secured.authority.issue("alice", &[]);
        let served = [Some(&alice), None, Some(&forged)].map(|own| secured.serves(own));
        assert_eq!(served, expected, "{demand}");
    }
}

#[test]
fn the_principal_is_the_mapped_subject_unless_the_listener_has_sasl() {
    let mut secured = Secured::prepare(&[
        "ssl.client.auth=requested",
        "listener.name.sasl_ssl.ssl.client.auth=required",
        "ssl.principal.mapping.rules=RULE:^CN=([A-Z].*),O=Shop$/$1/L",
        "sasl.enabled.mechanisms=SCRAM-SHA-256",
        "corelog.scram.users=SCRAM-SHA-256=[name=admin,password=a],SCRAM-SHA-256=[name=bob,password=b]",
        "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users=User:admin",
    ]);
    let with_sasl = secured.broker.add_listener("SASL_SSL");
    secured.broker.launch();
    let [admin, bob, unmapped] =
        ["Admin", "Bob", "carol"].map(|it| secured.authority.issue(it, &[]));
    let connect = |address, own| secured.authority.connect(address, own).unwrap();
    let may_create = |mut client: Client| {
        let request = creation([creatable("events", 1)]).with_validate_only(true);
        client.call(&request).topics[0].error_code == 0
    };
    assert!(may_create(connect(secured.address, Some(&admin))));
    assert!(!may_create(connect(secured.address, Some(&bob))));
    assert!(!may_create(connect(secured.address, None)));
    assert!(!secured.serves(Some(&unmapped)));

    assert!(may_create(
        connect(with_sasl, Some(&unmapped)).logged_in(SCRAM_256, "admin", "a")
    ));
    assert!(!may_create(
        connect(with_sasl, Some(&admin)).logged_in(SCRAM_256, "bob", "b")
    ));
    assert!(!connect(with_sasl, None).is_usable());
}

#[test]
fn a_new_store_counts_from_the_answer_on_and_a_bad_one_changes_nothing() {
    let mut secured = Secured::start(&[]);
    let (mut admin, mut earlier) = (secured.broker.client(), secured.client());
    let mut point_at = |file: &str| {
        let setting = format!("listener.name.ssl.ssl.keystore.location={file}");
        let request = Resource::new(BROKER, "0").edit(SET, &[&setting]);
        admin.call(&request).responses.remove(0)
    };
    // The second time, only the file is new.
    let mut newest = None;
    for _ in 0..2 {
        let identity = newest.insert(secured.issue_into("next.pem", "node"));
        assert_eq!(point_at("next.pem").error_code, 0);
        assert!(secured.shows(identity));
    }
    let newest = newest.unwrap();

    let renamed = secured.issue_into("renamed.pem", "another node");
    fs::write(
        secured.broker.scratch("mixed.pem"),
        renamed.key + &newest.certificate,
    )
    .unwrap();
    for (file, cause) in [
        ("missing.pem", "No such file"),
        ("data", "not a plain file"),
        ("mixed.pem", "not the one for its key"),
        ("renamed.pem", "ssl.allow.dn.changes"),
    ] {
        let answer = point_at(file);
        assert_eq!(answer.error_code, ResponseError::InvalidRequest.code());
        assert!(
            answer.error_message.as_ref().unwrap().contains(cause),
            "{answer:?}"
        );
        assert!(secured.shows(&newest));
    }
    assert!(earlier.is_usable());
    secured.broker.restart();
    assert!(secured.shows(&newest));
}

#[test]
fn a_new_trust_store_admits_a_new_authority_and_no_longer_the_old() {
    let secured = Secured::start(&["ssl.client.auth=required"]);
    let successor = Authority::named("successor");
    let [old, new] = [&secured.authority, &successor].map(|it| it.issue("alice", &[]));
    let served = || [&old, &new].map(|own| secured.serves(Some(own)));
    assert_eq!(served(), [true, false]);
    let setting = format!("listener.name.ssl.{}", successor.as_setting());
    (secured.broker.client()).edit_config(&Resource::new(BROKER, "0"), SET, &[&setting]);
    assert_eq!(served(), [false, true]);
}

#[test]
fn a_dynamic_demand_for_certificates_holds_after_a_restart_or_stops_it() {
    let mut secured = Secured::start(&[]);
    secured.broker.unset("ssl.truststore.certificates");
    secured.broker.restart();
    let store = secured.broker.scratch("trusted.pem");
    fs::write(&store, secured.authority.certificate()).unwrap();
    let demand = [
        "listener.name.ssl.ssl.client.auth=required",
        "listener.name.ssl.ssl.truststore.location=trusted.pem",
    ];
    (secured.broker.client()).edit_config(&Resource::new(BROKER, "0"), SET, &demand);

    secured.broker.stop();
    fs::remove_file(&store).unwrap();
    let message = secured.broker.refusal();
    assert!(message.contains("trusted.pem") && message.contains("dynamic settings"));

    fs::write(&store, secured.authority.certificate()).unwrap();
    secured.broker.launch();
    assert!(!secured.serves(None));
    assert!(secured.serves(Some(&secured.authority.issue("alice", &[]))));
}

#[test]
fn a_hangup_reads_the_stores_again_and_keeps_the_old_one_for_a_bad_one() {
    let secured = Secured::start(&[]);
    let renewed = secured.issue_into("store.pem", "node");
    kill(secured.broker.pid(), Signal::SIGHUP).unwrap();
    wait_until("the new certificate is shown", || secured.shows(&renewed));

    fs::write(secured.broker.scratch("store.pem"), &renewed.key[..100]).unwrap();
    kill(secured.broker.pid(), Signal::SIGHUP).unwrap();
    wait_until("the log says why", || {
        secured.broker.log().contains("no END line")
    });
    assert!(secured.shows(&renewed));
}

#[test]
fn a_store_that_cannot_be_read_stops_the_start_before_any_data_is_made() {
    let mut secured = Secured::prepare(&["ssl.keystore.location=missing.jks"]);
    let message = secured.broker.refusal();
    assert!(message.contains("missing.jks") && message.contains("ssl.keystore.location"));
    secured.broker.unset("ssl.keystore.location");
    let mut as_in_an_image = secured.broker.command();
    as_in_an_image.env(
        "KAFKA_SSL_KEYSTORE_FILENAME",
        secured.broker.scratch("missing.jks"),
    );
    assert!(
        secured
            .broker
            .refusal_of(as_in_an_image)
            .contains("KAFKA_SSL_KEYSTORE_FILENAME")
    );
    assert!(!secured.broker.data().exists());
}
