//! Damage in a segment is named and never served, and a repair drops just that.

use std::fs;

use kafka_protocol::ResponseError;
use serde_json::json;

use super::{RECORDS, Stage};
use crate::fixture::batch::values;
use crate::fixture::damage::{
    BASE_OFFSET, BODY, LEADER_EPOCH, LENGTH, MAGIC, edit, files_named, flip_field, flip_text,
    numbered,
};
use crate::fixture::requests::batches;
use crate::fixture::transactions::{ABORT, COMMIT, Flow, Transactor};
use crate::fixture::{Batch, wait_until};

impl Stage {
    /// The records before `offset` are served, and then none.
    #[track_caller]
    fn assert_serves_until(&self, offset: i64) {
        let mut client = self.broker.client();
        let served = values(&batches(&client.fetch(&self.topic, 0, 0)));
        assert_eq!(served, Vec::from_iter((0..offset).map(numbered)));
        let refused = client.fetch(&self.topic, 0, offset);
        assert_eq!(refused.error_code, ResponseError::CorruptMessage.code());
    }

    fn wait_until_named(&self, offsets: &str) {
        let named = format!("offsets {offsets} of {:?}", self.segment());
        wait_until("the damage is named", || self.broker.log().contains(&named));
    }
}

#[test]
fn a_flipped_bit_early_in_a_log_costs_one_batch_and_only_by_a_repair() {
    let mut stage = Stage::stopped();
    flip_field(&stage.segment(), 4, BODY);
    let damaged = fs::read(stage.segment()).unwrap();
    stage.broker.launch();
    stage.assert_serves_until(4);
    stage.wait_until_named("4 to 5");
    assert!(stage.broker.log().contains("corelog log repair"));
    assert_eq!(stage.broker.client().end_offset(&stage.topic, 0), RECORDS);

    let refused = stage
        .broker
        .log_tool("repair --execute", &stage.broker.data());
    assert!(!refused.succeeded && refused.complaints.contains("a running broker holds"));
    stage.broker.stop();
    let plan = stage
        .broker
        .log_tool("repair --json", &stage.broker.data())
        .json();
    assert_eq!(plan["executed"], false);
    let finding = &plan["plan"]["findings"][0];
    assert_eq!(finding["offsets"], json!({"start": 4, "end": 6}));
    assert_eq!(finding["remedy"], "drop");
    assert_eq!(fs::read(stage.segment()).unwrap(), damaged);

    assert!(stage.broker.repair().contains("offsets 4 to 5"));
    let kept = files_named(&stage.own_file("damaged"), "").remove(0);
    let kept = fs::read(files_named(&kept.join("events-0"), "").remove(0)).unwrap();
    assert_eq!(kept, damaged[2 * kept.len()..3 * kept.len()]);
    stage.assert_starts_without(4..6);
}

#[test]
fn a_flipped_field_that_no_crc_covers_is_refused_and_then_set_right() {
    let mut stage = Stage::stopped();
    let sound = fs::read(stage.segment()).unwrap();
    for field in [BASE_OFFSET, LENGTH, LEADER_EPOCH, MAGIC] {
        for offset in [2, 4, RECORDS - 2] {
            flip_field(&stage.segment(), offset, field);
            if offset == 4 {
                stage.broker.launch();
                stage.assert_serves_until(offset);
                stage.broker.stop();
            }
            assert!(stage.broker.repair().contains("drops nothing"));
            assert_eq!(fs::read(stage.segment()).unwrap(), sound, "byte {field}");
        }
    }
    stage.assert_starts_without(0..0);
}

#[test]
fn a_truncated_segment_is_named_unread_and_its_offsets_are_not_given_out_again() {
    let mut stage = Stage::stopped();
    edit(&stage.segment(), |bytes| {
        bytes.truncate(bytes.len() / 2 + 70)
    });
    stage.broker.launch();
    stage.wait_until_named("10 to 19");
    stage.assert_serves_until(10);
    stage.broker.stop();
    stage.broker.repair();
    stage.assert_starts_without(10..RECORDS);
}

#[test]
fn a_lost_folder_stops_the_start_until_a_repair_gives_it_up() {
    let mut stage = Stage::stopped();
    fs::remove_dir_all(stage.segment().parent().unwrap()).unwrap();
    let refusal = stage.broker.refusal();
    assert!(refusal.contains("events-0") && refusal.contains("corelog log repair"));
    stage.broker.repair();
    stage.assert_starts_without(0..RECORDS);
}

#[test]
fn a_missing_segment_costs_no_other() {
    let mut stage = Stage::empty(&["segment.bytes=1048576"]);
    for _ in 0..3 {
        (stage.broker.client()).append(&stage.topic, 0, Batch::noise(600_000));
    }
    stage.broker.stop();
    let missing = stage.segment().with_file_name("00000000000000000001.log");
    fs::remove_file(&missing).unwrap();
    stage.broker.launch();
    let named = format!("offsets 1 to 1 of {missing:?}");
    wait_until("the loss is named", || stage.broker.log().contains(&named));
    stage.broker.stop();

    stage.broker.repair();
    stage.broker.launch();
    let read = stage.broker.client().read_all(&stage.topic, 0);
    assert_eq!(
        Vec::from_iter(read.iter().map(|it| it.records.len())),
        [1, 0, 1]
    );
}

#[test]
fn a_repair_that_drops_an_abort_marker_shows_no_aborted_record_and_hides_no_other() {
    let mut stage = Stage::empty(&[]);
    let (broker, topic) = (&stage.broker, &stage.topic);
    let mut transactor = Transactor::start(&broker.address(), "writer", Flow::Classic);
    for (value, outcome) in [("aborted", ABORT), ("dropped", COMMIT), ("kept", COMMIT)] {
        transactor.write(&broker.address(), topic, 0, value);
        transactor.end(&broker.address(), outcome);
    }
    stage.broker.stop();
    let first_size = Batch::decode_all(&fs::read(stage.segment()).unwrap())[0]
        .encode()
        .len();
    edit(&stage.segment(), |bytes| bytes[first_size + BODY] ^= 1);
    flip_text(&stage.segment(), "dropped");

    assert!(stage.broker.repair().contains("offsets 1 to 2"));
    stage.broker.launch();
    assert_eq!(
        stage.broker.client().read_committed(&stage.topic, 0),
        ["kept"]
    );
}
