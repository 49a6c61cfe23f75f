//! A request as a list of fields, any of which can be replaced while the rest still decodes.
//!
//! The fields are found by watching kafka-protocol's decoder, so no schema is repeated here.

use std::ops::Range;

use bytes::{Buf, BufMut, Bytes};
use kafka_protocol::messages::RequestHeader;
use kafka_protocol::protocol::buf::ByteBuf;
use kafka_protocol::protocol::{Decodable, Request};

use super::connection::encode;
use crate::targets::Input;
use crate::targets::records::seal;

/// The key, the version and the correlation id, by which the answer is read.
const FIXED_FIELDS: usize = 3;

/// Where a record batch has its format's number.
const MAGIC: usize = 16;

pub const EXTREME_WORDS: u8 = 5;
const UNRULY: &str = "a\nb\u{1b}[0m\0";

/// Texts that mean something to some field. The first [`EXTREME_WORDS`] are numbers at limits.
#[rustfmt::skip]
pub const WORDS: &[&str] = &[
    "1", "0", "-1", "2147483647", "9223372036854775807", "-2", "2", "14", "1000", "1048576",
    "32767", "-2147483648", "-9223372036854775808", "0.5", "1e308", "NaN", "true", "false",
    "", " ", "events", "table", "fresh", "__consumer_offsets", "__transaction_state",
    "__cluster_metadata", ".", "..", "*", ".*", "(", "(a{999}){999}", UNRULY, "é\u{202e}\u{1F600}", "7654",
    "actor-0", "actor-1", "script-0", "consumer", "connect", "range", "uniform", "compact",
    "compact,delete", "gzip", "snappy", "lz4", "zstd", "uncompressed", "LogAppendTime", "0:7654",
    "User:ANONYMOUS", "User:*", "kafka-cluster", "127.0.0.1", "::1", "10.0.0.0/8", "user", "ip",
    "client-id", "fuzz", "Stable", "Empty", "Ongoing", "classic", "metadata.version",
];

/// Around the limits of topic names, of metadata and of the protocol's strings.
const LENGTHS: &[usize] = &[249, 250, 1025, 4097, 32_700, 32_767, 32_768, 70_000];

pub enum Field {
    /// A number, an array's length, one byte of a varint, or an id.
    Fixed(Vec<u8>),
    /// A string or bytes, after a length of `width` bytes. A width of one stands for a varint.
    Sized {
        width: usize,
        contents: Option<Vec<u8>>,
    },
}

pub fn of<R: Request>(request: &R, version: i16) -> Vec<Field> {
    let mut watched = Watched {
        rest: encode(request, version),
        fields: Vec::new(),
    };
    RequestHeader::decode(&mut watched, R::header_version(version)).unwrap();
    R::decode(&mut watched, version).unwrap();
    watched.fields
}

/// The frame, after each of the edits: a field's number, a way to change it, and an argument.
pub fn edited(mut fields: Vec<Field>, mut edits: Input) -> Bytes {
    let editable = &mut fields[FIXED_FIELDS..];
    while !edits.0.is_empty() {
        editable[usize::from(edits.byte()) % editable.len()].edit(&mut edits);
    }
    let mut frame = Vec::new();
    fields.iter().for_each(|field| field.write(&mut frame));
    frame.into()
}

/// The edits that take one field to an extreme: those of numbers, and those of texts.
pub fn extremes(fields: &[Field]) -> [Vec<Vec<u8>>; 2] {
    let word = |word| WORDS.iter().position(|known| *known == word).unwrap() as u8;
    let (mut numbers, mut texts) = (Vec::new(), Vec::new());
    for (number, field) in (0..).zip(&fields[FIXED_FIELDS..]) {
        match field {
            Field::Fixed(bytes) if bytes.len() == 1 => numbers.push(vec![number, 0, 1]),
            Field::Fixed(_) => {
                numbers.extend([0, -1, -2_i8].map(|small| vec![number, 0, small as u8]));
                numbers.extend([0, 1].map(|above_greatest| vec![number, 2, 0, above_greatest]));
            }
            Field::Sized { .. } => {
                texts.extend(["", UNRULY].map(|text| vec![number, 0, word(text)]));
                texts.push(vec![number, 1]);
                texts.extend([5, 6].map(|length| vec![number, 2, length, 0]));
            }
        }
    }
    [numbers, texts]
}

impl Field {
    fn edit(&mut self, edit: &mut Input) {
        let way = edit.byte();
        match self {
            // A null string, unless it is a number that looks like one.
            Self::Fixed(bytes) if way >= 0xF0 && matches!(bytes[..], [0] | [0xFF, 0xFF]) => {
                let (width, contents) = (bytes.len(), Some(edit.pick(WORDS).into()));
                *self = Self::Sized { width, contents };
            }
            Self::Fixed(bytes) => edit_number(bytes, way, edit),
            Self::Sized { contents, .. } => *contents = edit_contents(contents.take(), way, edit),
        }
    }

    fn write(&self, frame: &mut Vec<u8>) {
        match self {
            Self::Fixed(bytes) => frame.extend(bytes),
            Self::Sized { width, contents } => {
                let length = contents.as_ref().map_or(-1, |it| it.len() as i64);
                match width {
                    1 => frame.extend(varint((length + 1) as usize)),
                    _ => frame.put_int(length, *width),
                }
                frame.extend_from_slice(contents.as_deref().unwrap_or_default());
            }
        }
    }
}

fn edit_number(bytes: &mut [u8], way: u8, edit: &mut Input) {
    let width = bytes.len().min(size_of::<i64>());
    let bytes = &mut bytes[..width];
    let greatest = i64::MAX >> (i64::BITS as usize - 8 * width);
    let number = match way % 4 {
        0 => i64::from(edit.byte() as i8),
        1 => (&*bytes)
            .get_int(width)
            .wrapping_add((edit.byte() as i8).into()),
        2 => {
            let limit = edit.pick(&[greatest, i32::MAX.into(), i16::MAX.into()]);
            // Just above the greatest number is the least.
            limit.wrapping_add(edit.pick(&[0, 1, -1, 2]))
        }
        _ => {
            // In the byte order in which libFuzzer inserts the numbers that it sees compared.
            let given = edit.take(width).iter().rev();
            given.fold(0, |high, &byte| high << 8 | i64::from(byte))
        }
    };
    { bytes }.put_int(number, width);
}

fn edit_contents(old: Option<Vec<u8>>, way: u8, edit: &mut Input) -> Option<Vec<u8>> {
    let mut contents = old.unwrap_or_default();
    match way % 6 {
        0 => contents = edit.pick(WORDS).into(),
        1 => return None,
        2 => contents.resize(edit.pick(LENGTHS), edit.pick(b"a\x01")),
        3 => {
            let size = edit.byte() % 32;
            contents = edit.take(size.into()).to_vec();
        }
        _ => {
            // A number within: a field of a batch's header, or of a consumer's subscription.
            let start = usize::from(edit.byte()).min(contents.len());
            let end = contents.len().min(start + edit.pick(&[1, 2, 4, 8]));
            if start < end {
                edit_number(&mut contents[start..end], edit.byte(), edit);
            }
            if contents.get(MAGIC) == Some(&2) {
                seal(&mut contents);
            }
        }
    }
    Some(contents)
}

fn varint(number: usize) -> Vec<u8> {
    postcard::to_stdvec(&number).unwrap()
}

/// Bytes that note each piece that is taken from them.
struct Watched {
    rest: Bytes,
    fields: Vec<Field>,
}

impl Buf for Watched {
    fn remaining(&self) -> usize {
        self.rest.len()
    }

    fn chunk(&self) -> &[u8] {
        &self.rest
    }

    fn advance(&mut self, count: usize) {
        let piece = self.rest.split_to(count);
        self.fields.push(Field::Fixed(piece.to_vec()));
    }
}

impl ByteBuf for Watched {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.rest.slice(range)
    }

    /// What was taken last is the length of these.
    fn get_bytes(&mut self, size: usize) -> Bytes {
        let Some(Field::Fixed(length)) = self.fields.last() else {
            panic!("bytes follow their length");
        };
        let width = length.len();
        let pieces = if width == 1 {
            varint(size + 1).len()
        } else {
            1
        };
        self.fields.truncate(self.fields.len() - pieces);
        let bytes = self.rest.split_to(size);
        let contents = Some(bytes.to_vec());
        self.fields.push(Field::Sized { width, contents });
        bytes
    }
}
