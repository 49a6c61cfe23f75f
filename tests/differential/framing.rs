//! Frames that are no request, and requests that are odd but legal.

use std::io::Write;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse};

use crate::Peer;
use crate::fixture::client::frame;
use crate::fixture::flawed;

cases! {
    Metadata {
        a_malformed_frame_closes_only_its_connection: 12..=12,
        a_request_cut_anywhere_closes_the_connection: 8..=9,
        bytes_after_a_request_are_ignored: 8..=9,
        unknown_tagged_fields_are_ignored: 9..=9,
        the_client_id_may_be_null: 1..=1,
    }
}

fn a_malformed_frame_closes_only_its_connection(peer: &mut Peer) {
    for (flaw, bytes) in flawed::frames() {
        let mut client = peer.another();
        client.stream().write_all(&bytes).unwrap();
        peer.note(&(flaw, client.gets_closed()));
    }
    assert!(peer.is_usable());
}

fn a_request_cut_anywhere_closes_the_connection(peer: &mut Peer) {
    let request = peer.topic("events", 1, &[]).metadata();
    let (whole, _) = peer.encode(&request);
    for length in 1..whole.len() {
        let mut client = peer.another();
        client.stream().write_all(&frame(&whole[..length])).unwrap();
        peer.note(&client.gets_closed());
    }
}

fn no_topics() -> MetadataRequest {
    MetadataRequest::default().with_topics(Some(Vec::new()))
}

fn bytes_after_a_request_are_ignored(peer: &mut Peer) {
    let (mut request, pending) = peer.encode(&no_topics());
    request.extend(b"left over");
    peer.stream().write_all(&frame(&request)).unwrap();
    let answer = peer.try_receive(pending).ok();
    peer.note(&answer);
}

fn unknown_tagged_fields_are_ignored(peer: &mut Peer) {
    peer.ask(&no_topics().with_unknown_tagged_field(99, Bytes::from("from the future")));
}

fn the_client_id_may_be_null(peer: &mut Peer) {
    let mut request = peer.header(ApiKey::Metadata as i16, 1, 1);
    // After the key, version and correlation id: no client id, and no topics.
    request.truncate(8);
    request.extend([0xff, 0xff, 0, 0, 0, 0]);
    peer.stream().write_all(&frame(&request)).unwrap();
    let answer: MetadataResponse = peer.receive_as(1).unwrap();
    peer.note(&answer);
}
