//! DeleteTopics, by name and by id.

use uuid::Uuid;

use crate::Peer;
use crate::fixture::topics::deletion;
use crate::fixture::{Topic, wait_until};

cases! {
    DeleteTopics {
        a_topic_is_deleted_once: ..,
        a_name_given_twice_deletes_nothing: ..,
        a_topic_is_deleted_by_its_id: 6..,
        a_topic_must_be_named_in_exactly_one_way: 6..,
    }
}

/// Kafka shuffles its answers, so that they do not tell which topics exist.
fn doomed_topic(peer: &mut Peer) -> Topic {
    peer.compare_messages();
    peer.unordered("responses");
    peer.topic("doomed", 2, &[])
}

fn a_topic_is_deleted_once(peer: &mut Peer) {
    let topic = doomed_topic(peer);
    let request = peer.deletion_of(&[&topic.name, &peer.name("missing"), "not legal"]);
    peer.ask(&request);
    peer.ask(&request);
    wait_until("the topic is gone", || peer.look_up(&topic.name).is_none());
}

fn a_name_given_twice_deletes_nothing(peer: &mut Peer) {
    let topic = doomed_topic(peer);
    for names in [&[&**topic.name, &topic.name][..], &[&topic.name], &[]] {
        let request = peer.deletion_of(names);
        peer.ask(&request);
    }
}

fn a_topic_is_deleted_by_its_id(peer: &mut Peer) {
    let topic = doomed_topic(peer);
    let request = deletion([(None, topic.id), (None, Topic::unknown().id)]);
    peer.ask(&request);
    peer.ask(&request);
}

fn a_topic_must_be_named_in_exactly_one_way(peer: &mut Peer) {
    let Topic { name, id } = doomed_topic(peer);
    let name = Some(name.as_str());
    peer.ask(&deletion([(None, Uuid::nil()), (name, id)]));
    peer.ask(&deletion([(None, id), (None, id)]));
    peer.ask(&deletion([(None, id), (name, Uuid::nil())]));
    peer.ask(&deletion([(None, id)]));
}
