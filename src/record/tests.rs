//! Validation against well-formed, hostile and damaged batches.

use std::io::Write;
use std::ops::ControlFlow;

use bytes::{Bytes, BytesMut};
use kafka_protocol::records as reference;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};

use super::*;
use crate::model::{ErrorCode, LeaderEpoch, Offset, ProducerEpoch, ProducerId, Timestamp};

const NOW: Timestamp = Timestamp(1_700_000_000_000);
const HOUR: i64 = 3_600_000;
const VERSION: i16 = 13;
// Positions in the header, from Kafka's documentation of the format.
const LENGTH_LOW_BYTE: usize = 11;
const MAGIC: usize = 16;
const FLAGS: usize = 22;

#[derive(Clone, Debug, PartialEq)]
struct Owned {
    timestamp: Timestamp,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
}

fn keyed(age: i64) -> Owned {
    Owned {
        timestamp: Timestamp(NOW.0 - age),
        key: Some(b"key".into()),
        value: Some(vec![b'v'; 100]),
    }
}

fn keyless() -> Owned {
    let key = None;
    Owned { key, ..keyed(0) }
}

fn random_records(random: &mut fastrand::Rng) -> Vec<Owned> {
    let bytes = |random: &mut fastrand::Rng| {
        let size_max = random.choice([0, 10, 10, 200, 200, 20_000]).unwrap();
        let bytes = (0..random.usize(0..=size_max)).map(|_| random.u8(0..4));
        Some(bytes.collect()).filter(|_| random.u8(0..5) > 0)
    };
    let records = (0..random.usize(1..20)).map(|_| Owned {
        timestamp: Timestamp(NOW.0 - random.i64(0..HOUR)),
        key: bytes(random),
        value: bytes(random),
    });
    records.collect()
}

fn build(codec: Codec, records: &[Owned]) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    for record in records {
        let (key, value) = (record.key.as_deref(), record.value.as_deref());
        builder.push(record.timestamp, key, value);
    }
    builder.finish()
}

fn three(codec: Codec) -> Batch {
    build(codec, &[keyed(20), keyed(0), keyed(10)])
}

fn contents(batch: &Batch) -> Vec<Owned> {
    let mut records = Vec::new();
    let walked = batch.for_each_record(|record| {
        records.push(Owned {
            timestamp: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
        });
        ControlFlow::Continue(())
    });
    walked.unwrap();
    records
}

/// `batch` with another body that claims to be of `codec`, and a matching CRC.
fn with_body(batch: &Batch, codec: Codec, body: impl Into<Bytes>) -> Batch {
    let (mut header, body) = (batch.header, body.into());
    header.set_codec(codec);
    header.seal(&body);
    Batch { header, body }
}

/// The bytes of `batch` after `edit`, with a matching CRC.
fn edited(batch: &Batch, edit: impl FnOnce(&mut Vec<u8>)) -> Bytes {
    let mut bytes = batch.to_bytes().to_vec();
    edit(&mut bytes);
    let crc = checksum(&bytes[21..]);
    bytes[17..21].copy_from_slice(&crc.to_be_bytes());
    bytes.into()
}

fn rules(change: impl FnOnce(&mut Rules)) -> Rules {
    let mut rules = Rules::default();
    change(&mut rules);
    rules
}

/// Validates, and checks that what is accepted can be read back from a log.
fn produce(records: Bytes, rules: &Rules) -> Result<Batch, BatchError> {
    let batch = validate(records, rules, VERSION, NOW)?;
    assert!(Batch::split(batch.to_bytes()).eq([Ok(batch.clone())]));
    Ok(batch)
}

fn accepted(records: Bytes) -> Batch {
    produce(records, &Rules::default()).unwrap()
}

fn refusal(records: Bytes) -> ErrorCode {
    produce(records, &Rules::default()).unwrap_err().code()
}

fn faulty_records(error: &BatchError) -> Vec<i32> {
    let errors = error.record_errors().iter();
    errors.map(|error| error.index).collect()
}

#[test]
fn records_survive_every_pair_of_codecs() {
    for seed in 0..50 {
        let records = random_records(&mut fastrand::Rng::with_seed(seed));
        let sent = Codec::ALL[seed as usize % 5];
        let stored = Codec::ALL[seed as usize / 5 % 5];
        let rules = rules(|rules| rules.codec = Some(stored.into()));
        let batch = build(sent, &records).stamped(ProducerId(9), ProducerEpoch(2), 40);
        let produced = produce(batch.to_bytes(), &rules).unwrap();
        assert_eq!(produced.header.codec(), stored, "seed {seed}");
        assert_eq!(produced.header.producer(), batch.header.producer());
        assert_eq!(contents(&produced), records, "seed {seed}");
    }
}

#[test]
fn another_implementation_reads_our_batches_and_we_read_its() {
    for seed in 0..30 {
        let records = random_records(&mut fastrand::Rng::with_seed(seed));
        let ours = build(Codec::None, &records).stamped(ProducerId(9), ProducerEpoch(2), 40);
        let decoded = reference::RecordBatchDecoder::decode(&mut ours.to_bytes());
        let mut decoded = decoded.unwrap().records;
        for record in &mut decoded {
            record.headers.insert("null".into(), None);
            record.headers.insert("set".into(), Some("text".into()));
        }
        let options = reference::RecordEncodeOptions {
            version: 2,
            compression: reference::Compression::None,
        };
        let mut encoded = BytesMut::new();
        reference::RecordBatchEncoder::encode(&mut encoded, &decoded, &options).unwrap();

        let theirs = accepted(encoded.freeze());
        assert_eq!(contents(&theirs), records, "seed {seed}");
        assert_eq!(theirs.header.producer(), ours.header.producer());
    }
}

#[test]
fn an_accepted_body_stays_in_the_request() {
    for codec in Codec::ALL {
        let request = three(codec).to_bytes();
        let rules = rules(|rules| rules.timestamp_type = TimestampType::LogAppendTime);
        let batch = produce(request.clone(), &rules).unwrap();
        assert_eq!(batch.body.as_ptr(), request[HEADER_SIZE..].as_ptr());
    }
}

#[test]
fn placing_a_batch_moves_its_records_and_keeps_its_crc() {
    let mut batch = three(Codec::Lz4);
    batch.header.place(Offset(100), LeaderEpoch(4));
    assert_eq!(batch.header.last_offset(), Offset(102));
    assert_eq!(batch.header.leader_epoch(), LeaderEpoch(4));
    assert!(batch.header.verifies(batch.body.chunks(7)));
    assert!(!batch.header.verifies(batch.body.chunks(7).skip(1)));

    let find = |age| {
        batch
            .first_at_or_after(Timestamp(NOW.0 - age), Offset(0))
            .unwrap()
    };
    assert_eq!(find(20), Some((Offset(100), Timestamp(NOW.0 - 20))));
    assert_eq!(find(10), Some((Offset(101), NOW)));
    assert_eq!(find(-1), None);
}

#[test]
fn splitting_stops_at_the_first_damaged_batch() {
    let good = three(Codec::None).to_bytes();
    let mut damaged = good.to_vec();
    damaged[HEADER_SIZE] ^= 1;
    let split =
        |parts: &[&[u8]]| Vec::from_iter(Batch::split(parts.concat().into()).map(Result::err));
    let checksum = Some(BatchError::Checksum);
    assert_eq!(split(&[&good, &damaged, &good]), [None, checksum]);
    let incomplete = Some(BatchError::Incomplete);
    assert_eq!(split(&[&good, &good[..70]]), [None, incomplete]);
}

#[test]
fn a_partition_takes_exactly_one_whole_batch() {
    let good = three(Codec::None).to_bytes();
    let followed_by = |rest: &[u8]| Bytes::from([&good, rest].concat());
    for size in 0..good.len() {
        assert_eq!(refusal(good.slice(..size)), ErrorCode::InvalidRecord);
        assert_eq!(accepted(followed_by(&good[..size])).to_bytes(), good);
    }
    assert_eq!(refusal(followed_by(&good)), ErrorCode::InvalidRecord);
    assert_eq!(refusal(followed_by(&[0; 20])), ErrorCode::CorruptMessage);
}

#[test]
fn a_bad_header_gets_kafkas_code() {
    let batch = build(Codec::None, &[keyed(0)]);
    let cases = [
        ("base offset", 7, 1, ErrorCode::InvalidRecord),
        ("length", LENGTH_LOW_BYTE, 5, ErrorCode::CorruptMessage),
        ("old magic", MAGIC, 1, ErrorCode::InvalidRecord),
        ("future magic", MAGIC, 3, ErrorCode::CorruptMessage),
        ("unknown codec", FLAGS, 5, ErrorCode::UnknownServerError),
        ("transactional", FLAGS, 0x10, ErrorCode::InvalidTxnState),
        ("control", FLAGS, 0x30, ErrorCode::InvalidRecord),
        ("last offset delta", 26, 1, ErrorCode::InvalidRecord),
        ("producer, no sequence", 43, 0, ErrorCode::InvalidRecord),
        ("no records", 60, 0, ErrorCode::InvalidRecord),
    ];
    for (case, position, byte, code) in cases {
        let records = edited(&batch, |bytes| bytes[position] = byte);
        assert_eq!(refusal(records), code, "{case}");
    }
    let mut damaged = batch.to_bytes().to_vec();
    damaged[100] ^= 1;
    assert_eq!(refusal(damaged.into()), ErrorCode::CorruptMessage);
}

#[test]
fn zstd_needs_produce_version_seven() {
    let send = |version| {
        validate(
            three(Codec::Zstd).to_bytes(),
            &Rules::default(),
            version,
            NOW,
        )
    };
    let code = send(6).unwrap_err().code();
    assert_eq!(code, ErrorCode::UnsupportedCompressionType);
    assert!(send(7).is_ok());
}

#[test]
fn the_size_limit_holds_as_sent_and_as_stored() {
    let batch = three(Codec::Gzip);
    let send = |limit, codec: Codec| {
        let mut rules = rules(|rules| rules.max_batch_size = limit);
        rules.codec = Some(codec.into());
        let error = produce(batch.to_bytes(), &rules).err();
        error.map(|error| error.code())
    };
    let (size, too_large) = (batch.header.size(), Some(ErrorCode::MessageTooLarge));
    assert_eq!(send(size, Codec::Gzip), None);
    assert_eq!(send(size - 1, Codec::Gzip), too_large);
    assert_eq!(send(size, Codec::None), too_large);
}

#[test]
fn the_count_must_be_that_of_the_records() {
    let two = build(Codec::None, &[keyed(0), keyed(0)]);
    let three = three(Codec::None);
    for (header, body) in [(&two, &three), (&three, &two)] {
        let batch = with_body(header, Codec::None, body.body.clone());
        assert_eq!(refusal(batch.to_bytes()), ErrorCode::InvalidRecord);
    }
}

#[test]
fn records_must_be_numbered_consecutively() {
    let mut body = Vec::new();
    for offset_delta in [0, 0, 7] {
        let mut contents = Vec::new();
        records::write_contents(&mut contents, offset_delta, None, None, &[]);
        records::write(&mut body, NOW, NOW, &contents);
    }
    for codec in Codec::ALL {
        let batch = Batch::assemble(three(codec).header, body.as_slice().into(), codec.into());
        let error = produce(batch.to_bytes(), &Rules::default()).unwrap_err();
        assert_eq!(error.code(), ErrorCode::InvalidRecord);
        assert_eq!(faulty_records(&error), [1, 2]);
    }
}

#[test]
fn a_compacted_topic_names_the_records_without_keys_up_to_a_limit() {
    let rules = rules(|rules| rules.keys_required = true);
    let send = |records: &[Owned]| produce(build(Codec::Lz4, records).to_bytes(), &rules);
    let error = send(&[keyless(), keyed(0), keyless()]).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidRecord);
    assert_eq!(faulty_records(&error), [0, 2]);
    let error = send(&vec![keyless(); 1_500]).unwrap_err();
    assert_eq!(error.record_errors().len(), 1_000);
}

#[test]
fn timestamps_must_be_within_the_topics_bounds_or_absent() {
    let rules = rules(|rules| rules.before_max_ms = 500);
    let absent = NOW.0 + 1;
    let records = [500, 501, -HOUR, -HOUR - 1, absent].map(keyed);
    let error = produce(build(Codec::None, &records).to_bytes(), &rules).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidTimestamp);
    assert_eq!(faulty_records(&error), [1, 3]);
}

#[test]
fn log_append_time_replaces_any_time_but_is_the_brokers_to_set() {
    let rules = rules(|rules| rules.timestamp_type = TimestampType::LogAppendTime);
    let batch = build(Codec::Snappy, &[keyed(-9 * HOUR), keyed(9 * HOUR)]);
    let stamped = produce(batch.to_bytes(), &rules).unwrap();
    assert_eq!(contents(&stamped), [keyed(0), keyed(0)]);
    let error = produce(stamped.to_bytes(), &rules).unwrap_err();
    assert_eq!(error.code(), ErrorCode::InvalidTimestamp);
}

#[test]
fn a_wrong_max_timestamp_and_flags_that_are_the_brokers_are_repaired() {
    let (log_append_time, delete_horizon) = (0x08, 0x40);
    for batch in Codec::ALL.map(three) {
        let without_max = edited(&batch, |bytes| bytes[35..43].fill(0xff));
        assert_eq!(accepted(without_max), batch);
        for flag in [log_append_time, delete_horizon] {
            let flagged = edited(&batch, |bytes| bytes[FLAGS] |= flag);
            assert_eq!(accepted(flagged), batch);
        }
    }
}

fn lz4_frame(layout: FrameInfo, plain: &[u8]) -> Vec<u8> {
    let mut encoder = FrameEncoder::with_frame_info(layout, Vec::new());
    encoder.write_all(plain).unwrap();
    encoder.finish().unwrap()
}

#[test]
fn every_clients_framing_is_read() {
    let plain = build(Codec::None, &vec![keyed(0); 2_000]);
    let body = &plain.body[..];
    let raw_snappy = snap::raw::Encoder::new().compress_vec(body).unwrap();
    let zstd_without_size = zstd::encode_all(body, 3).unwrap();
    let every_lz4_option = FrameInfo::new()
        .block_size(BlockSize::Max4MB)
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(body.len() as u64));
    let in_two_parts = |codec: Codec| {
        let parts = [&body[..99], &body[99..]];
        let parts = parts.map(|part| compression::compress(part.into(), codec.into()));
        parts.concat()
    };
    for (codec, body) in [
        (Codec::Snappy, raw_snappy),
        (Codec::Zstd, zstd_without_size),
        (Codec::Zstd, in_two_parts(Codec::Zstd)),
        (Codec::Gzip, in_two_parts(Codec::Gzip)),
        (Codec::Lz4, lz4_frame(every_lz4_option, body)),
    ] {
        let batch = accepted(with_body(&plain, codec, body).to_bytes());
        assert_eq!(contents(&batch), contents(&plain), "{codec}");
    }
}

#[test]
fn snappy_is_written_with_big_endian_version_words() {
    let start = b"\x82SNAPPY\0\0\0\0\x01\0\0\0\x01";
    assert!(three(Codec::Snappy).body.starts_with(start));
}

#[test]
fn linked_lz4_blocks_are_refused_because_java_cannot_read_them() {
    let plain = three(Codec::None);
    let frame = lz4_frame(FrameInfo::new().block_mode(BlockMode::Linked), &plain.body);
    let batch = with_body(&plain, Codec::Lz4, frame);
    assert_eq!(refusal(batch.to_bytes()), ErrorCode::UnknownServerError);
}

#[test]
fn a_body_cut_anywhere_is_refused_and_harms_no_later_batch() {
    for codec in Codec::ALL {
        let batch = three(codec);
        for size in 0..batch.body.len() {
            let cut = with_body(&batch, codec, batch.body.slice(..size));
            let outcome = produce(cut.to_bytes(), &Rules::default());
            assert!(outcome.is_err(), "{codec} cut to {size} bytes");
            assert_eq!(accepted(batch.to_bytes()), batch);
        }
    }
}

#[test]
fn only_compressed_records_are_held_to_the_decompressed_limit() {
    let rules = rules(|rules| rules.max_decompressed = 1_000);
    let value = Some(vec![0; 2_000]);
    let large = Owned { value, ..keyed(0) };
    let among_small = [vec![keyed(0); 9], vec![large.clone()]].concat();
    for codec in Codec::ALL {
        let send = |records: &[Owned]| produce(build(codec, records).to_bytes(), &rules).err();
        let expected = (codec != Codec::None).then_some(BatchError::RecordTooLarge(1_000));
        assert_eq!(send(std::slice::from_ref(&large)), expected);
        assert_eq!(send(&among_small), expected);
        assert_eq!(send(&vec![keyed(0); 50]), None);
    }
}

#[test]
fn a_small_batch_cannot_expand_without_bound() {
    let mebibyte = compression::compress(vec![0; 1 << 20].into(), Codec::Zstd.into());
    let gigabytes = mebibyte.repeat(1_000_000 / mebibyte.len());
    let batch = with_body(&three(Codec::None), Codec::Zstd, gigabytes);
    assert_eq!(refusal(batch.to_bytes()), ErrorCode::MessageTooLarge);
}

#[test]
fn damage_behind_a_matching_crc_is_refused_or_yields_a_readable_batch() {
    let batches = Codec::ALL.map(three);
    for seed in 0..20_000 {
        let mut random = fastrand::Rng::with_seed(seed);
        let records = edited(random.choice(&batches).unwrap(), |bytes| {
            for _ in 0..random.usize(1..4) {
                let position = random.usize(..bytes.len());
                let any = random.u8(..);
                bytes[position] = random.choice([0, 1, 0x7f, 0x80, 0xff, any]).unwrap();
            }
        });
        if let Ok(batch) = produce(records, &Rules::default()) {
            let times = contents(&batch).into_iter().map(|record| record.timestamp);
            assert_eq!(times.len(), 3, "seed {seed}");
            let newest = times.fold(Timestamp::NONE, Timestamp::max);
            assert_eq!(batch.header.max_timestamp(), newest, "seed {seed}");
        }
    }
}

#[test]
fn another_implementation_reads_a_marker_in_kafkas_layout_and_no_client_may_send_one() {
    let marker = Marker {
        producer: ProducerId(7),
        epoch: ProducerEpoch(2),
        commit: true,
        coordinator_epoch: 258,
    };
    let batch = marker.to_batch(NOW);
    assert_eq!(batch.marker(), Some(marker));
    let set = reference::RecordBatchDecoder::decode(&mut batch.to_bytes()).unwrap();
    let record = &set.records[0];
    assert!(record.control && record.transactional);
    assert_eq!((record.producer_id, record.producer_epoch), (7, 2));
    assert_eq!(record.key.as_deref(), Some(&[0, 0, 0, 1][..]));
    assert_eq!(record.value.as_deref(), Some(&[0, 0, 0, 0, 1, 2][..]));

    let refusal = validate(batch.to_bytes(), &Rules::default(), VERSION, NOW);
    assert_eq!(refusal, Err(BatchError::Control));
}
