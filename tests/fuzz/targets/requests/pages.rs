//! The HTTP listener: its queries, forms and headers, from a visitor who has logged in.
//!
//! Every request must get a response.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::OnceLock;

use kafka_protocol::messages::ApiKey;
use percent_encoding::{AsciiSet, CONTROLS, percent_encode};

use super::broker::Broker;
use super::connection::PATIENCE;
use super::janitor::could_undo;
use crate::targets::input::{Input, joined};

/// Each with fields that it would take, which go in both the query and the form.
#[rustfmt::skip]
const ROUTES: &[(&str, &str)] = &[
    ("GET /", ""),
    ("GET /metrics", ""),
    ("GET /login", "next=/topics"),
    ("GET /topics", "done=topic-created"),
    ("GET /topics/plan", "messages=1,000&size=1KiB&partitions=3&replicas=1&brokers=1&retention.ms=1d"),
    ("GET /topics/plan", "messages=9&size=9&retention.bytes=1GB&other=cleanup.policy=compact"),
    ("GET /topic", "topic=events"),
    ("GET /topic/messages", "topic=events&partition=0&from=offset&at=1"),
    ("GET /topic/messages", "topic=events&from=time&at=2h"),
    ("GET /topic/message", "topic=events&partition=0&offset=0"),
    ("GET /groups", ""),
    ("GET /group", "id=script-0"),
    ("GET /group", "digest=00"),
    ("GET /config", "broker=7654&name=log.retention.ms"),
    ("POST /topics/new", "name=fresh&partitions=1&segment.bytes=1MiB"),
    ("POST /topic/partitions", "topic=events&total=3"),
    ("POST /config", "topic=events&name=retention.ms&value=7d"),
    ("POST /group/reset", "id=script-0&topics=events:0,1&to=shift&at=-1"),
    ("POST /group/reset/apply", r#"id=script-0&offsets={"events":[[0,1]]}"#),
];

const HEADERS: [(&str, &str); 5] = [
    ("accept", "*/*"),
    ("host", "[::1]:80"),
    ("origin", "https://localhost"),
    ("authorization", "Basic amFuaXRvcjprZXk="),
    ("cookie", "a=b"),
];

/// Encoded, so that the fuzzer cannot leave a request unfinished.
const BREAKS_A_LINE: &AsciiSet = &CONTROLS.add(b' ');

/// A route and a header, the fields, and then the header's value.
pub fn visit(mut input: Input) {
    static COOKIE: OnceLock<String> = OnceLock::new();
    let mut broker = Broker::lock();
    let cookie = COOKIE.get_or_init(|| log_in(broker.http));
    let ((route, _), (header, _)) = (input.pick(ROUTES), input.pick(&HEADERS));
    let fields = percent_encode(input.part().0, BREAKS_A_LINE).to_string();
    let value = percent_encode(input.0, CONTROLS);
    if route.starts_with("POST") {
        broker.janitor.expect(ApiKey::AlterConfigs);
    }
    if could_undo(fields.as_bytes()) {
        let headers = format!("{header}: {value}\r\ncookie: {cookie}");
        let response = exchange(broker.http, route, &headers, &fields);
        assert!(response.starts_with("HTTP/1.1 "), "{response:?}");
    }
    broker.janitor.tidy();
}

pub fn visits() -> Vec<Vec<u8>> {
    let visit = |route: usize, header: usize| {
        let rest = joined([ROUTES[route].1, HEADERS[header].1]);
        [vec![route as u8, header as u8], rest].concat()
    };
    let routes = (0..ROUTES.len()).map(|route| visit(route, 0));
    routes
        .chain((1..HEADERS.len()).map(|header| visit(1, header)))
        .collect()
}

fn log_in(address: SocketAddr) -> String {
    let response = exchange(
        address,
        "POST /login",
        "accept: */*",
        "user=janitor&password=key",
    );
    let (_, cookie) = response
        .split_once("set-cookie: ")
        .expect("the login succeeds");
    cookie.split(';').next().unwrap().to_owned()
}

fn exchange(address: SocketAddr, route: &str, headers: &str, fields: &str) -> String {
    let form = if route.starts_with("POST") {
        fields
    } else {
        ""
    };
    let request = format!(
        "{route}?{fields} HTTP/1.1\r\n{headers}\r\nhost: localhost\r\nconnection: close\r\n\
         content-type: application/x-www-form-urlencoded\r\ncontent-length: {}\r\n\r\n{form}",
        form.len()
    );
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    let mut response = Vec::new();
    // A refusal may reset the connection, once its response is out.
    let _ = stream.read_to_end(&mut response);
    String::from_utf8_lossy(&response).into_owned()
}
