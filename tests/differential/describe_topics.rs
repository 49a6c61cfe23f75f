//! What `kafka-topics --describe` and `kafka-log-dirs` send besides configs.

use kafka_protocol::messages::describe_log_dirs_request::DescribableLogDirTopic;
use kafka_protocol::messages::describe_topic_partitions_request::{Cursor, TopicRequest};
use kafka_protocol::messages::list_partition_reassignments_request::ListPartitionReassignmentsTopics;
use kafka_protocol::messages::{
    DescribeLogDirsRequest, DescribeTopicPartitionsRequest, ListPartitionReassignmentsRequest,
};

use crate::Peer;
use crate::fixture::{Batch, text};

cases! {
    DescribeTopicPartitions {
        pages_of_every_size_cover_the_topics_in_order: ..,
        a_cursor_must_lie_in_the_topics_asked_for: ..,
        with_no_names_a_page_starts_at_its_cursor: ..,
    }
    ListPartitionReassignments {
        no_partition_is_being_reassigned: ..,
    }
    DescribeLogDirs {
        a_partition_is_as_large_as_its_batches: ..,
    }
}

fn page(names: &[&str], limit: i32, cursor: Option<(&str, i32)>) -> DescribeTopicPartitionsRequest {
    let topic = |name: &&str| TopicRequest::default().with_name(text(name));
    let cursor = cursor.map(|(name, index)| {
        Cursor::default()
            .with_topic_name(text(name))
            .with_partition_index(index)
    });
    DescribeTopicPartitionsRequest::default()
        .with_topics(names.iter().map(topic).collect())
        .with_response_partition_limit(limit)
        .with_cursor(cursor)
}

fn pages_of_every_size_cover_the_topics_in_order(peer: &mut Peer) {
    let (first, last) = (peer.topic("a", 3, &[]), peer.topic("c", 2, &[]));
    let missing = peer.name("b");
    let names = [
        &**last.name,
        &missing,
        &first.name,
        "not legal",
        &first.name,
    ];
    for limit in [-1, 0, 2, 3, 5, i32::MAX] {
        let mut next = peer.ask(&page(&names, limit, None)).next_cursor;
        while let Some(cursor) = next {
            let cursor = (cursor.topic_name.as_str(), cursor.partition_index);
            next = peer.ask(&page(&names, limit, Some(cursor))).next_cursor;
        }
    }
}

fn a_cursor_must_lie_in_the_topics_asked_for(peer: &mut Peer) {
    let name = peer.topic("paged", 2, &[]).name;
    for cursor in [(&**name, -1), (&name, 2), (&name, 9), ("other", 0)] {
        peer.ask(&page(&[&name], 10, Some(cursor)));
    }
}

fn with_no_names_a_page_starts_at_its_cursor(peer: &mut Peer) {
    let name = peer.topic("b", 3, &[]).name;
    for cursor in [(&*peer.name("a"), 1), (&name, 1), (&name, -1)] {
        peer.ask(&page(&[], 1, Some(cursor)));
    }
}

fn no_partition_is_being_reassigned(peer: &mut Peer) {
    let topic = ListPartitionReassignmentsTopics::default()
        .with_name(peer.topic("settled", 1, &[]).name)
        .with_partition_indexes(vec![0, 9]);
    for topics in [None, Some(vec![topic])] {
        peer.ask(&ListPartitionReassignmentsRequest::default().with_topics(topics));
    }
}

fn a_partition_is_as_large_as_its_batches(peer: &mut Peer) {
    peer.unordered("partitions");
    for field in ["log_dir", "total_bytes", "usable_bytes"] {
        peer.ignore(field);
    }
    let topic = peer.topic("sized", 3, &[]);
    peer.append(&topic, 0, Batch::of(["one"]));
    peer.append(&topic, 0, Batch::of(["two", "three"]));
    let asked = |name: &str, partitions: &[i32]| {
        DescribableLogDirTopic::default()
            .with_topic(text(name))
            .with_partitions(partitions.to_vec())
    };
    let selections = [
        vec![],
        vec![asked(&topic.name, &[])],
        vec![
            asked(&topic.name, &[0, 0, -1, 9]),
            asked("missing", &[0]),
            asked(&topic.name, &[2]),
        ],
    ];
    for topics in selections {
        peer.ask(&DescribeLogDirsRequest::default().with_topics(Some(topics)));
    }
    let mut all = peer.call(&DescribeLogDirsRequest::default().with_topics(None));
    all.results[0].topics.retain(|it| it.name == topic.name);
    peer.note(&all);
}
