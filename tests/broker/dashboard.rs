//! Who gets into the dashboard, and as whom it acts. `tests/interop` drives its pages in Chromium.

use std::io::{ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpStream};
use std::process::Stdio;

use kafka_protocol::messages::create_acls_request::AclCreation;

use crate::fixture::acls::{AUTHORIZER, Kind, Operation, allow};
use crate::fixture::browser::Browser;
use crate::fixture::groups::Group;
use crate::fixture::process::{Port, corelog};
use crate::fixture::sasl::{
    PLAIN_MODULE, SCRAM_256, SCRAM_512, SCRAM_MODULE, alter_users, deletion,
};
use crate::fixture::tls::Authority;
use crate::fixture::{Batch, Broker, text, wait_until};

const LATENCY: &str = "/api/v1/latency";
const ADMIN: &str = "corelog.scram.users=SCRAM-SHA-512=[name=admin,password=hunter2]";
const ELSEWHERE: Ipv4Addr = Ipv4Addr::new(127, 0, 0, 2);

const PAGES: [&str; 14] = [
    "/",
    "/live",
    "/live/cluster",
    "/topics",
    "/topics/new",
    "/topics/plan",
    "/topic?topic=orders",
    "/topic/messages?topic=orders",
    "/topic/message?topic=orders&partition=0&offset=0",
    "/groups",
    "/group?id=shop",
    "/group/reset?id=shop",
    "/configs?topic=orders",
    "/config?broker=1&name=num.partitions",
];

/// Each with fields that would change something.
const CHANGES: [(&str, &[(&str, &str)]); 6] = [
    ("/topics/new", &[("name", "fresh")]),
    ("/topic/partitions?topic=orders", &[("total", "2")]),
    (
        "/config?topic=orders",
        &[("name", "retention.ms"), ("value", "1d")],
    ),
    (
        "/group/reset/apply?id=shop",
        &[("offsets", r#"{"orders":[[0,0]]}"#)],
    ),
    ("/group/delete?id=shop", &[]),
    ("/topic/delete?topic=orders", &[("name", "orders")]),
];

fn prepare(host: &str, settings: &[&str]) -> (Broker, Browser) {
    let mut broker = Broker::prepare(&[&["node.id=1"], settings].concat());
    let browser = Browser::of(&mut broker, host);
    (broker, browser)
}

/// With the topic `orders`, and the group `shop` that has read its one record.
fn launch(broker: &mut Broker) {
    broker.launch();
    let mut client = broker.client();
    client.set_client_id("the-till");
    let topic = client.create_topic("orders", 1, &[]);
    client.append(&topic, 0, Batch::of(["one apple"]));
    let group = client.find_group("shop");
    client.call(&group.commit(&topic, &[(0, 1)]));
}

/// The test's own client is a super user. `alice` has a password, and may do nothing yet.
fn start_secured() -> (Broker, Browser) {
    let plain = format!("sasl.jaas.config={PLAIN_MODULE} user_alice=\"secret\";");
    let mechanisms = "sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512";
    let super_users = "super.users=User:ANONYMOUS;User:admin";
    let (mut broker, browser) = prepare(
        "127.0.0.1",
        &[AUTHORIZER, super_users, mechanisms, &plain, ADMIN],
    );
    broker.add_listener("SASL_PLAINTEXT");
    launch(&mut broker);
    (broker, browser)
}

fn for_alice(operation: Operation, kind: Kind, name: &str) -> AclCreation {
    allow(operation, kind, name).with_principal(text("User:alice"))
}

#[track_caller]
fn assert_locked(browser: &Browser) {
    for page in PAGES {
        assert!(browser.get(page).demands_login(), "{page}");
    }
    for (path, fields) in CHANGES {
        assert!(browser.post(path, fields).demands_login(), "{path}");
    }
}

#[track_caller]
fn assert_unlocked(browser: &Browser) {
    for page in PAGES {
        browser.read(page);
    }
    for (path, fields) in CHANGES {
        let answer = browser.post(path, fields);
        assert!(answer.header("location").contains("done="), "{answer:?}");
    }
}

#[test]
fn a_foreign_host_or_origin_can_neither_read_nor_change_anything() {
    let (mut broker, browser) = prepare("127.0.0.1", &["corelog.http.host.names=proxy.example"]);
    launch(&mut broker);
    for (name, value) in [
        ("Host", "other.example"),
        ("Origin", "http://other.example"),
        ("Origin", "http://127.0.0.1:1"),
        ("Origin", "null"),
    ] {
        let foreign = browser.with(name, value);
        for page in PAGES
            .iter()
            .chain(&[LATENCY, "/metrics", "/login", "/assets/dashboard.js"])
        {
            assert_eq!(foreign.get(page).status, 403, "{value} {page}");
        }
        for (path, fields) in CHANGES {
            assert_eq!(foreign.post(path, fields).status, 403, "{value} {path}");
        }
    }
    let policy = browser
        .get("/")
        .header("content-security-policy")
        .to_owned();
    assert!(policy.starts_with("default-src 'none'") && !policy.contains("unsafe"));
    let proxied = browser.with("Host", "proxy.example");
    assert_unlocked(&proxied.with("Origin", "https://proxy.example"));
}

#[test]
fn a_sasl_listener_makes_every_page_and_form_need_a_login() {
    let (broker, browser) = start_secured();
    assert_locked(&browser);
    assert_locked(&browser.with_basic("admin", "hunter2"));
    for (user, password) in [("admin", "secret"), ("admin", ""), ("nobody", "hunter2")] {
        let answer = browser.try_log_in(user, password);
        assert_eq!((answer.status, answer.header("set-cookie")), (401, ""));
        assert!(answer.body.contains("the name or the password is wrong"));
    }
    let cookie = browser
        .try_log_in("admin", "hunter2")
        .header("set-cookie")
        .to_owned();
    assert!(cookie.contains("HttpOnly") && cookie.contains("SameSite=Strict"));

    let admin = browser.logged_in("admin", "hunter2");
    assert_unlocked(&admin);
    admin.post("/logout", &[]);
    assert_locked(&admin);
    assert!(!broker.log().contains("hunter2"));
}

#[test]
fn a_user_sees_and_changes_only_what_their_acls_allow() {
    let (broker, browser) = start_secured();
    let alice = browser.logged_in("alice", "secret");
    for page in ["/", "/topics", "/groups"] {
        let body = alice.read(page);
        assert!(
            !["orders", "shop", "Produce latency"]
                .iter()
                .any(|it| body.contains(it))
        );
    }
    let named = PAGES
        .iter()
        .filter(|it| it.contains('?') && !it.contains("reset"));
    for page in named.chain(&["/live"]) {
        assert_eq!(alice.get(page).status, 403, "{page}");
    }
    for (path, fields) in CHANGES {
        assert_eq!(alice.post(path, fields).status, 403, "{path}");
    }

    let messages = "/topic/messages?topic=orders";
    (broker.client()).grant(&[for_alice(Operation::Describe, Kind::Topic, "orders")]);
    wait_until("the topic is listed", || {
        alice.read("/topics").contains("orders")
    });
    assert_eq!(alice.get(messages).status, 403);
    broker.client().grant(&[
        for_alice(Operation::Read, Kind::Topic, "orders"),
        for_alice(Operation::Describe, Kind::Cluster, ""),
    ]);
    wait_until("the record is shown", || {
        alice.get(messages).body.contains("one apple")
    });
    assert!(alice.read("/live").contains("Produce latency"));
}

#[test]
fn a_new_topics_form_shows_the_brokers_configs_only_to_who_may_describe_them() {
    let settings = [
        AUTHORIZER,
        "super.users=User:admin",
        "log.segment.bytes=77594624",
    ];
    let plain = format!("sasl.jaas.config={PLAIN_MODULE} user_alice=\"a\" user_admin=\"b\";");
    let sasl = ["sasl.enabled.mechanisms=PLAIN", &plain];
    let (mut broker, browser) = prepare("127.0.0.1", &[&settings[..], &sasl].concat());
    broker.add_listener("SASL_PLAINTEXT");
    broker.launch();
    let (alice, admin) = (
        browser.logged_in("alice", "a"),
        browser.logged_in("admin", "b"),
    );
    for page in ["/topics/new", "/topics/plan?messages=1000&size=1KB"] {
        assert!(admin.read(page).contains("74.0 MiB"), "{page}");
        assert!(!alice.read(page).contains("74.0 MiB"), "{page}");
    }
    assert!(alice.read("/topics/new").contains("may not see the broker"));
}

#[test]
fn acls_for_one_host_are_not_lent_to_a_browser_on_another() {
    let (broker, browser) = start_secured();
    let here = |kind| for_alice(Operation::All, kind, "*").with_host(text("127.0.0.1"));
    broker
        .client()
        .grant(&[here(Kind::Topic), here(Kind::Cluster)]);
    let alice = browser.logged_in("alice", "secret");
    for page in ["/topic/messages?topic=orders", "/live"] {
        wait_until("the ACLs apply", || alice.get(page).status == 200);
        assert_eq!(alice.at(ELSEWHERE).get(page).status, 403);
    }
}

#[test]
fn a_session_ends_with_its_users_password() {
    let (broker, browser) = start_secured();
    let log_in = |password| {
        broker.client().store_user(SCRAM_256, "bob", password);
        wait_until("the password is in force", || {
            browser.try_log_in("bob", password).status == 303
        });
        browser.logged_in("bob", password)
    };
    let first = log_in("first");
    first.read("/topics");
    let second = log_in("second");
    assert_locked(&first);
    second.read("/topics");
    (broker.client()).call(&alter_users(vec![deletion(SCRAM_256, "bob")], vec![]));
    wait_until("the session ends", || second.get("/live").demands_login());
}

#[test]
fn guessing_is_stopped_for_its_address_alone() {
    let (_broker, browser) = start_secured();
    let guesser = browser.at(ELSEWHERE);
    let mut guesses = (0..100).map(|guess| match guess % 2 {
        0 => guesser.try_log_in("alice", "guess").status,
        _ => guesser.with_basic("alice", "guess").get(LATENCY).status,
    });
    assert!(guesses.by_ref().take(10).all(|status| status == 401));
    // The ration comes back by one every few seconds, which a slow machine may let pass.
    assert!(guesses.filter(|status| *status == 429).count() > 70);
    browser.logged_in("alice", "secret").read("/topics");
}

#[test]
fn the_histograms_stay_open_but_client_ids_need_the_clusters_describe() {
    let (_broker, browser) = start_secured();
    let admin = browser.with_basic("admin", "hunter2");
    assert!(admin.read(LATENCY).contains("the-till"));
    for other in [browser.clone(), browser.with_basic("alice", "secret")] {
        let histograms = other.read(LATENCY);
        assert!(histograms.contains("commit-disk") && !histograms.contains("the-till"));
    }
    assert_eq!(browser.read("/healthz"), "alive\n");
}

#[test]
fn the_latency_command_names_clients_to_the_user_of_a_properties_file() {
    let (broker, browser) = start_secured();
    let (address, file) = (browser.address().to_string(), broker.scratch("client"));
    let measure = |password: &str| {
        let login = format!("{SCRAM_MODULE} username=\"admin\" password=\"{password}\";");
        let properties = format!("sasl.mechanism={SCRAM_512}\nsasl.jaas.config={login}");
        std::fs::write(&file, properties).unwrap();
        let mut command = corelog();
        command.args(["latency", "--duration=100ms", "--address", &address]);
        command.arg("--command-config").arg(&file);
        let mut child = (command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn())
        .unwrap();
        let mut client = broker.client();
        client.set_client_id("the-till");
        wait_until("it has measured", || {
            client.is_usable() && child.try_wait().unwrap().is_some()
        });
        let output = child.wait_with_output().unwrap();
        String::from_utf8([output.stdout, output.stderr].concat()).unwrap()
    };
    assert!(measure("wrong").contains("refuses that user's name or password"));
    wait_until("a request is caught", || {
        measure("hunter2").contains("the-till")
    });
}

#[test]
fn beyond_loopback_it_is_locked_until_there_is_a_scram_user() {
    let (mut broker, browser) = prepare("0.0.0.0", &[]);
    launch(&mut broker);
    assert_locked(&browser);
    assert_eq!(browser.get("/metrics").status, 401);
    let form = browser.read("/login");
    assert!(form.contains("corelog.scram.users") && form.contains("unencrypted"));
    assert_eq!(browser.try_log_in("", "").status, 401);

    broker.client().store_user(SCRAM_512, "bob", "secret");
    wait_until("bob can log in", || {
        browser.try_log_in("bob", "secret").status == 303
    });
    assert_unlocked(&browser.logged_in("bob", "secret"));
}

#[test]
fn a_listener_that_demands_a_certificate_is_never_entered_with_the_nodes() {
    let authority = Authority::named("root");
    let [key, chain] = authority.issue("node", &["127.0.0.1"]).as_settings();
    let super_users = "super.users=User:ANONYMOUS;User:admin;User:CN=node,O=Shop";
    let demand = "ssl.client.auth=required";
    let settings = [
        AUTHORIZER,
        super_users,
        ADMIN,
        demand,
        &key,
        &chain,
        &authority.as_setting(),
    ];
    let (mut broker, browser) = prepare("127.0.0.1", &settings);
    broker.add_listener("SSL");
    launch(&mut broker);

    assert_locked(&browser);
    let admin = browser.logged_in("admin", "hunter2");
    assert!(admin.read("/").contains("Produce latency"));
    let topics = admin.get("/topics");
    assert!(topics.status == 403 && topics.body.contains("need a SASL listener"));
}

#[test]
fn it_trusts_its_own_certificate_and_needs_no_route_to_its_advertised_port() {
    let [key, chain] = Authority::named("unknown")
        .issue("node", &["other.example"])
        .as_settings();
    let (bound, advertised) = (Port::reserve(), Port::reserve());
    let settings = [
        &format!("listeners=SASL_SSL://{}", bound.address()),
        &format!("advertised.listeners=SASL_SSL://{}", advertised.address()),
        "sasl.enabled.mechanisms=SCRAM-SHA-512",
        ADMIN,
        &key,
        &chain,
    ];
    let (mut broker, browser) = prepare("127.0.0.1", &settings);
    broker.launch();
    let admin = browser.logged_in("admin", "hunter2");
    assert_eq!(admin.post("/topics/new", &[("name", "fresh")]).status, 303);
    assert!(admin.read("/topics").contains("fresh"));
}

#[test]
fn an_oversized_or_senseless_request_is_refused_and_harms_nothing() {
    let (mut broker, browser) = prepare("127.0.0.1", &[]);
    launch(&mut broker);
    assert_eq!(
        browser.try_log_in("alice", &"x".repeat(65 << 10)).status,
        413
    );
    let (least, most) = (i64::MIN, i64::MAX);
    for (page, status) in [
        ("/topic".to_owned(), 400),
        ("/topic?topic=missing".to_owned(), 404),
        (format!("/topic?topic={}", "x".repeat(40_000)), 400),
        ("/group?id=%FF%00".to_owned(), 404),
        ("/group?digest=00".to_owned(), 404),
        ("/configs?broker=-7".to_owned(), 404),
        (format!("/topics?page={}&sort=%00", u64::MAX), 200),
        (format!("/topic/messages?topic=orders&before={least}"), 200),
        (
            format!("/topic/messages?topic=orders&from=offset&at={most}"),
            200,
        ),
        (
            "/topic/messages?topic=orders&from=time&at=soon".to_owned(),
            400,
        ),
        (
            format!("/topic/message?topic=orders&partition=0&offset={most}"),
            404,
        ),
        (
            format!("/topics/plan?messages={most}&size=8EB&partitions=0"),
            200,
        ),
        (format!("/topics/plan?segment.ms={}s+1000ms", u64::MAX), 200),
        ("/assets/../Cargo.toml".to_owned(), 404),
    ] {
        assert_eq!(browser.get(&page).status, status, "{page:.100}");
    }
    let partitions = Vec::from_iter((0..50_000).map(|index| (index, 0)));
    let offsets = serde_json::json!({"x".repeat(2 << 20): partitions}).to_string();
    let applied = browser.post("/group/reset/apply?id=shop", &[("offsets", &offsets)]);
    assert_eq!(applied.status, 400);
    assert_unlocked(&browser);
}

#[test]
fn long_lists_are_paged_filtered_and_sorted() {
    let (mut broker, browser) = prepare("127.0.0.1", &[]);
    launch(&mut broker);
    let mut client = broker.client();
    let wide = client.create_topic("wide", 10_000, &[]);
    client.append(&wide, 700, Batch::of(["far along"]));
    let commit_some = |first: i32| {
        let mut client = broker.client();
        for number in first..first + 25 {
            let commit = Group::named(&format!("group-{number:03}")).commit(&wide, &[(number, 0)]);
            wait_until("the group has committed", || {
                client.call(&commit).topics[0].partitions[0].error_code == 0
            });
        }
    };
    std::thread::scope(|threads| {
        for first in (0..1000).step_by(25) {
            threads.spawn(move || commit_some(first));
        }
    });
    for (page, words) in [
        ("/", "<dd>10,0"),
        ("/topics?filter=WID", "10,000"),
        ("/topic?topic=wide&page=100", "9,901–10,000 of 10,000"),
        ("/topic/messages?topic=wide", "far along"),
        ("/groups?page=2", "101–200 of 1,001"),
        ("/groups?filter=group-99", "group-999"),
        ("/groups?sort=Lag", "group-700"),
    ] {
        let body = browser.read(page);
        assert!(
            body.contains(words) && body.len() < 50_000,
            "{page}: {body}"
        );
    }
}

#[test]
fn a_crowd_of_unfinished_requests_is_closed_and_keeps_no_probe_waiting() {
    let (mut broker, browser) = prepare("127.0.0.1", &[]);
    broker.launch();
    let stall = |_| {
        let mut socket = TcpStream::connect(browser.address()).unwrap();
        socket.write_all(b"GET / HTTP/1.1\r\nHo").unwrap();
        socket.set_nonblocking(true).unwrap();
        socket
    };
    let crowd = Vec::from_iter((0..200).map(stall));
    assert_eq!(browser.read("/healthz"), "alive\n");
    assert!(crowd.iter().filter(|it| is_open(it)).count() < 64);
}

#[test]
fn forms_that_are_slow_to_arrive_keep_no_page_waiting() {
    let (mut broker, browser) = prepare("127.0.0.1", &[]);
    broker.launch();
    let begin_form = |_| {
        let mut socket = TcpStream::connect(browser.address()).unwrap();
        let head = "POST /topics/new HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n\
                    Content-Type: application/x-www-form-urlencoded\r\nContent-Length: 9\r\n\r\n";
        socket.write_all(head.as_bytes()).unwrap();
        // This comes once the broker waits for the form.
        let mut answer = [0; 25];
        socket.read_exact(&mut answer).unwrap();
        assert_eq!(&answer, b"HTTP/1.1 100 Continue\r\n\r\n");
        socket.set_nonblocking(true).unwrap();
        socket
    };
    let senders = Vec::from_iter((0..16).map(begin_form));
    browser.read("/topics");
    assert!(senders.iter().all(is_open));
}

/// For a socket that does not block, and has nothing to read.
fn is_open(socket: &TcpStream) -> bool {
    (socket.peek(&mut [0])).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}
