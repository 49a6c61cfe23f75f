//! Record batches: headers, varints, the codecs' framing, markers and compaction's rewriting.
//!
//! What validation accepts must read back, and a rewrite must keep what it was told to keep.

use std::io::Write;
use std::ops::ControlFlow;

use bytes::{Buf, Bytes};
use corelog::model::{Offset, ProducerEpoch, ProducerId, Timestamp};
use corelog::record::{
    Batch, BatchBuilder, BatchError, Codec, Fate, HEADER_SIZE, Header, Marker, Rules,
    TimestampType, checksum, validate,
};
use lz4_flex::frame::{FrameEncoder, FrameInfo};

use super::{Input, Parser, Target};

pub const TARGET: Target = Target {
    name: "records",
    parsers: &[
        Parser::new(produced, produced_seeds),
        Parser::new(stored, batches),
        Parser::new(fetched, || vec![batches().concat()]),
    ],
};

const NOW: Timestamp = Timestamp(1_800_000_000_000);

// Where a header's fields start.
const LENGTH: usize = 8;
const AFTER_LENGTH: usize = 12;
const CRC: usize = 17;
const AFTER_CRC: usize = 21;

/// Gives a batch the length and checksum that fit its bytes.
pub fn seal(batch: &mut [u8]) {
    if batch.len() >= HEADER_SIZE {
        let length = (batch.len() - AFTER_LENGTH) as u32;
        batch[LENGTH..AFTER_LENGTH].copy_from_slice(&length.to_be_bytes());
        let crc = checksum(&batch[AFTER_CRC..]);
        batch[CRC..AFTER_CRC].copy_from_slice(&crc.to_be_bytes());
    }
}

/// Seals each of a run of batches, believing their lengths.
pub fn seal_each(mut batches: &mut [u8]) {
    while let Some(mut length) = batches.get(LENGTH..AFTER_LENGTH)
        && let Some(batch) = batches.split_off_mut(..AFTER_LENGTH + length.get_u32() as usize)
    {
        seal(batch);
    }
}

fn sealed(input: Input) -> Bytes {
    let mut batch = input.0.to_vec();
    seal(&mut batch);
    batch.into()
}

/// Three records, of which the last is a tombstone.
pub fn sample(codec: Codec, time: Timestamp) -> Batch {
    let mut builder = BatchBuilder::new(codec);
    let (value, headers) = (
        b"value ".repeat(8),
        [(&b"name"[..], None), (b"", Some(&b"x"[..]))],
    );
    builder.push_with_headers(time, Some(b"key"), Some(&value), &headers);
    builder.push(Timestamp(time.0 - 300), Some(b""), Some(b""));
    builder.push(Timestamp(time.0 + 1), Some(b"key"), None);
    builder.finish()
}

#[derive(Clone, Debug, PartialEq)]
pub struct OwnedRecord {
    pub offset: Offset,
    timestamp: Timestamp,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    headers: String,
}

pub fn records_of(batch: &Batch) -> Result<Vec<OwnedRecord>, BatchError> {
    let mut records = Vec::new();
    batch.for_each_record(|record| {
        records.push(OwnedRecord {
            offset: record.offset,
            timestamp: record.timestamp,
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            headers: format!("{:?}", Vec::from_iter(record.headers())),
        });
        ControlFlow::Continue(())
    })?;
    Ok(records)
}

/// The batch's records, as a reader of its bytes gets them.
fn read_back(batch: &Batch) -> Vec<OwnedRecord> {
    let read = Batch::split(batch.to_bytes()).collect::<Result<Vec<_>, _>>();
    assert_eq!(read.unwrap(), std::slice::from_ref(batch));
    records_of(batch).unwrap()
}

fn produced(mut input: Input) {
    let flags = input.byte();
    let has = |bit: u8| flags >> bit & 1 == 1;
    let rules = Rules {
        max_decompressed: if has(0) { 64 } else { 1 << 20 },
        timestamp_type: match has(1) {
            true => TimestampType::LogAppendTime,
            false => TimestampType::CreateTime,
        },
        before_max_ms: if has(2) { 1000 } else { i64::MAX },
        keys_required: has(3),
        codec: has(4).then(|| Codec::ALL[usize::from(flags >> 5) % Codec::ALL.len()].into()),
        ..Rules::default()
    };
    let sent = sealed(input);
    let batch = match validate(sent.clone(), &rules, 13, NOW) {
        Ok(batch) => batch,
        Err(error) => return drop(error.to_string()),
    };
    let records = read_back(&batch);
    let offsets = (0..batch.header.next_offset().0).map(Offset);
    assert!(records.iter().map(|record| record.offset).eq(offsets));
    let newest = records.iter().map(|record| record.timestamp).max();
    assert_eq!(
        batch.header.max_timestamp(),
        newest.unwrap().max(Timestamp::NONE)
    );

    let sent = Batch::split(sent).next().unwrap().unwrap();
    for (sent, kept) in records_of(&sent).unwrap().into_iter().zip(records) {
        assert_eq!((sent.key, sent.value), (kept.key, kept.value));
        assert_eq!(sent.headers, kept.headers);
    }
}

fn produced_seeds() -> Vec<Vec<u8>> {
    let recompressed = (0..5).map(|codec| codec << 5 | 1 << 4);
    let flags = [0, 1, 2, 4, 8].into_iter().chain(recompressed);
    let under = |flags| {
        batches()
            .into_iter()
            .map(move |it| [vec![flags], it].concat())
    };
    flags.flat_map(under).collect()
}

/// A batch with a right checksum that nothing has validated, as a follower may be sent.
fn stored(input: Input) {
    let Some(Ok(batch)) = Batch::split(sealed(input)).next() else {
        return;
    };
    if let Some(marker) = batch.marker() {
        assert_eq!(marker.to_batch(NOW).marker(), Some(marker));
    }
    let found = batch.first_at_or_after(NOW, Offset(1));
    let Ok(mut records) = records_of(&batch) else {
        return;
    };
    found.unwrap();
    assert_eq!(read_back(&batch.emptied()), []);

    let rewritten = batch.rewrite(|record| match (record.key, record.value) {
        (None | Some([]), _) => Fate::Drop,
        (_, None) => Fate::KeepUntil(NOW),
        _ => Fate::Keep,
    });
    let rewritten = rewritten.unwrap().unwrap_or(batch.clone());
    records.retain(|record| record.key.as_ref().is_some_and(|key| !key.is_empty()));
    assert_eq!(read_back(&rewritten), records);
    assert_eq!(rewritten.header.producer(), batch.header.producer());
    assert_eq!(rewritten.header.next_offset(), batch.header.next_offset());
}

/// Bytes as they are, with whatever lengths and checksums they have.
fn fetched(input: Input) {
    let bytes = Bytes::copy_from_slice(input.0);
    let _ = validate(bytes.clone(), &Rules::default(), 3, NOW);
    if let Some(start) = Header::find(&bytes) {
        Header::parse(&bytes[start..]).unwrap();
    }
    let whole = Batch::split(bytes).flatten().map(|batch| batch.to_bytes());
    assert!(input.0.starts_with(&Vec::from_iter(whole).concat()));
}

fn batches() -> Vec<Vec<u8>> {
    let (producer, epoch) = (ProducerId(7), ProducerEpoch(1));
    let marker = Marker {
        producer,
        epoch,
        commit: true,
        coordinator_epoch: 2,
    };
    let mut batches = Vec::from(Codec::ALL.map(|codec| sample(codec, NOW)));
    batches.push(sample(Codec::None, NOW).transactional(producer, epoch, 5));
    batches.push(marker.to_batch(NOW));

    // The forms that clients write and corelog only reads.
    let plain = sample(Codec::None, NOW).body;
    let raw_snappy = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
    let options = FrameInfo::new()
        .block_checksums(true)
        .content_checksum(true)
        .content_size(Some(plain.len() as u64));
    let mut lz4 = FrameEncoder::with_frame_info(options, Vec::new());
    lz4.write_all(&plain).unwrap();
    for (codec, body) in [
        (Codec::Snappy, raw_snappy),
        (Codec::Lz4, lz4.finish().unwrap()),
    ] {
        let (header, body) = (sample(codec, NOW).header, body.into());
        batches.push(Batch { header, body });
    }
    let encoded = |batch: &Batch| sealed(Input(&batch.to_bytes())).into();
    batches.iter().map(encoded).collect()
}
