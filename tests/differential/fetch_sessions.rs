//! Fetch in a session: the broker remembers the partitions, and answers with what changed.

use std::time::Duration;

use kafka_protocol::messages::fetch_request::ForgottenTopic;
use kafka_protocol::messages::{ApiKey, FetchRequest};

use crate::Peer;
use crate::fetch::{ask_in_any_order, base_offsets, filled};
use crate::fixture::requests::{Session, TIMEOUT_MS};
use crate::fixture::{Batch, Topic};
use crate::peer::Difference;

cases! {
    Fetch {
        only_changed_partitions_are_answered: 7..,
        partitions_are_added_and_forgotten: 7..,
        an_empty_request_waits_on_the_session_s_partitions: 7..,
        wrong_session_ids_and_epochs_are_refused: 7..,
        a_session_is_closed_or_replaced: 7..,
        a_failing_partition_is_answered_every_time: 7..,
        partitions_take_turns_under_a_limit: 7..,
        a_new_start_offset_is_a_change: 7..,
        a_session_keeps_to_names_or_to_ids: 12..=13,
        a_session_belongs_to_its_connection: 7..,
    }
}

#[track_caller]
fn open(peer: &mut Peer, request: FetchRequest) -> Session {
    Session::from(&peer.ask(&request.with_session_epoch(0)))
}

fn only_changed_partitions_are_answered(peer: &mut Peer) {
    let topic = filled(peer, "events", 3);
    let mut session = open(peer, topic.fetch([(0, 5), (1, 3), (2, 5)]));
    // Until the client moves on, it is sent the same records again.
    peer.ask(&session.unchanged());
    peer.ask(&session.next(topic.fetch([(1, 5)])));
    peer.append(&topic, 2, Batch::of(["f"]));
    peer.ask(&session.unchanged());
    peer.ask(&session.next(topic.fetch([(2, 6)])));
}

fn partitions_are_added_and_forgotten(peer: &mut Peer) {
    let topic = filled(peer, "events", 3);
    let forget = |partitions| {
        let forgotten = ForgottenTopic::default()
            .with_topic(topic.name.clone())
            .with_topic_id(topic.id)
            .with_partitions(partitions);
        FetchRequest::default().with_forgotten_topics_data(vec![forgotten])
    };
    let mut session = open(peer, topic.fetch([(0, 3)]));
    peer.ask(&session.next(topic.fetch([(1, 5)])));
    peer.ask(&session.next(forget(vec![0, 2])));
    // A session that has no partitions left is closed.
    peer.ask(&session.next(forget(vec![1])));
    peer.ask(&session.unchanged());
}

fn an_empty_request_waits_on_the_session_s_partitions(peer: &mut Peer) {
    let topic = filled(peer, "events", 2);
    let mut session = open(peer, topic.fetch([(0, 5), (1, 5)]));
    let request = session.unchanged().with_min_bytes(1);
    let pending = peer.send(&request.with_max_wait_ms(TIMEOUT_MS));
    let waits = peer.is_silent_for(Duration::from_millis(50));
    peer.another().append(&topic, 1, Batch::of(["f"]));
    let answer = peer.receive(pending);
    peer.note(&(waits, answer));
}

fn wrong_session_ids_and_epochs_are_refused(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    let mut session = open(peer, topic.fetch([(0, 5)]));
    let request = session.unchanged();
    peer.ask(&request.clone().with_session_id(0));
    peer.ask(&request.clone().with_session_id(request.session_id ^ 1));
    peer.ask(&request.clone().with_session_epoch(2));
    peer.ask(&request.clone().with_session_epoch(-2));
    peer.ask(&request);
    peer.ask(&request);
    peer.ask(&session.unchanged());
}

fn a_session_is_closed_or_replaced(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    for epoch in [-1, 0] {
        let next = open(peer, topic.fetch([(0, 5)])).unchanged();
        let full = topic.fetch([(0, 3)]).with_session_id(next.session_id);
        peer.ask(&full.with_session_epoch(epoch));
        peer.ask(&next);
    }
    open(peer, FetchRequest::default());
}

fn a_failing_partition_is_answered_every_time(peer: &mut Peer) {
    let topic = filled(peer, "events", 2);
    let mut request = topic.fetch([(0, 5), (1, 9), (2, 0)]);
    request
        .topics
        .extend(Topic::unknown().fetch([(0, 0)]).topics);
    let mut session = Session::from(&ask_in_any_order(peer, &request.with_session_epoch(0)));
    ask_in_any_order(peer, &session.unchanged());
    ask_in_any_order(peer, &session.next(topic.fetch([(1, 5)])));
    ask_in_any_order(peer, &session.unchanged());
}

fn partitions_take_turns_under_a_limit(peer: &mut Peer) {
    let topic = filled(peer, "events", 3);
    let mut session = open(peer, topic.fetch([(0, 5), (1, 5), (2, 5)]));
    let mut request = topic.fetch([(0, 0), (1, 0), (2, 0)]);
    for _ in 0..5 {
        let answer = peer.call(&session.next(request).with_max_bytes(1));
        peer.note(&base_offsets(&answer));
        request = FetchRequest::default();
    }
}

fn a_new_start_offset_is_a_change(peer: &mut Peer) {
    let topic = filled(peer, "events", 2);
    let mut session = open(peer, topic.fetch([(0, 5), (1, 5)]));
    peer.call(&topic.delete_records([(1, 2)]));
    for _ in 0..2 {
        peer.ask(&session.unchanged().with_min_bytes(1).with_max_wait_ms(20));
    }
}

fn a_session_keeps_to_names_or_to_ids(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    let mut session = open(peer, topic.fetch([(0, 5)]));
    let other_version = if peer.version == 12 { 13 } else { 12 };
    peer.pin(ApiKey::Fetch, other_version);
    peer.ask(&session.unchanged());
}

fn a_session_belongs_to_its_connection(peer: &mut Peer) {
    let topic = filled(peer, "events", 1);
    let request = open(peer, topic.fetch([(0, 5)])).unchanged();
    let error = peer.another().call(&request).error_code;
    let difference = Difference {
        documented_as: "Fetch in a session that another connection opened",
        kafka: 0,
        corelog: 70,
    };
    peer.differs(error, difference);
}
