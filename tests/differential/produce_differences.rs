//! Produce where corelog deliberately differs: it is stricter than Kafka, and says more.

use std::time::Duration;

use bytes::Bytes;

use crate::Peer;
use crate::fixture::batch::{DELETE_HORIZON, HEADER_SIZE};
use crate::fixture::{Batch, Codec, Record};
use crate::peer::Difference;

cases! {
    Produce {
        wrong_offset_deltas_are_refused: 3..,
        a_client_s_delete_horizon_is_cleared: 3..,
        null_records_are_refused: 13..,
        a_refusal_has_a_message_and_no_start_offset: 8..,
        malformed_bodies_are_refused: 3..,
        expansion_is_bounded: 13..,
        the_list_of_bad_records_is_bounded: 8..,
    }
}

fn wrong_offset_deltas_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let errors = [Codec::None, Codec::Gzip].map(|codec| {
        let batch = Batch::of(["a", "b", "c"]).compressed(codec);
        let batch = batch.changed(|batch| batch.records[1].offset_delta = 0);
        peer.produce(&topic, 0, batch).error_code
    });
    let difference = Difference {
        documented_as: "offset deltas are not 0, 1, 2",
        kafka: [0, -1],
        corelog: [87, 87],
    };
    peer.differs(errors, difference);
}

fn a_client_s_delete_horizon_is_cleared(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let batch = Batch::of(["a"]).changed(|batch| batch.flags = DELETE_HORIZON);
    peer.append(&topic, 0, batch);
    let stored = peer.read_all(&topic, 0)[0].flags;
    let difference = Difference {
        documented_as: "delete-horizon bit",
        kafka: DELETE_HORIZON,
        corelog: 0,
    };
    peer.differs(stored, difference);
}

fn null_records_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let mut request = topic.produce([(0, Bytes::new())]);
    request.topic_data[0].partition_data[0].records = None;
    let pending = peer.send(&request);
    let error = (!peer.is_silent_for(Duration::from_secs(3)))
        .then(|| peer.receive(pending).responses[0].partition_responses[0].error_code);
    let difference = Difference {
        documented_as: "null records",
        kafka: None,
        corelog: Some(87),
    };
    peer.differs(error, difference);
}

fn a_refusal_has_a_message_and_no_start_offset(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let answer = peer.produce(&topic, 0, Batch::new([]));
    let difference = Difference {
        documented_as: "a batch that fails validation",
        kafka: (false, 0),
        corelog: (true, -1),
    };
    peer.differs(
        (answer.error_message.is_some(), answer.log_start_offset),
        difference,
    );
}

fn malformed_bodies_are_refused(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let plain = Batch::of(["a"]);
    // Length, attributes, two deltas, a key length of -2, the value, and no headers.
    let odd_key = plain.encode_with_body(&[14, 0, 0, 0, 3, 2, b'a', 0]);
    let endless = plain.encode_with_body(&[0xff; 40]);
    let lz4 = plain.compressed(Codec::Lz4);
    let padded = lz4.encode_with_body(&[&lz4.encode()[HEADER_SIZE..], b"more"].concat());
    for (documented_as, records, kafka, corelog) in [
        ("length is below -1", odd_key, 0, 87),
        ("a varint that never ends", endless, -1, 87),
        ("bytes after its frame", padded, 0, -1),
    ] {
        let error = peer.produce(&topic, 0, records).error_code;
        peer.differs(
            error,
            Difference {
                documented_as,
                kafka,
                corelog,
            },
        );
    }
}

fn expansion_is_bounded(peer: &mut Peer) {
    let topic = peer.topic("events", 1, &[]);
    let batch = Batch::new(vec![Record::new(vec![0; 1 << 20]); 257]);
    let error = peer
        .produce(&topic, 0, batch.compressed(Codec::Zstd))
        .error_code;
    let difference = Difference {
        documented_as: "expands past 256 MiB",
        kafka: 0,
        corelog: 10,
    };
    peer.differs(error, difference);
}

fn the_list_of_bad_records_is_bounded(peer: &mut Peer) {
    let topic = peer.topic("table", 1, &["cleanup.policy=compact"]);
    let answer = peer.produce(&topic, 0, Batch::of(["no key"; 1001]));
    let difference = Difference {
        documented_as: "more than 1,000 bad records",
        kafka: 1001,
        corelog: 1000,
    };
    peer.differs(answer.record_errors.len(), difference);
}
