//! `corelog produce`: writes each line of standard input to a topic.
//!
//! It succeeds only once every record is acknowledged. Input that arrives faster than that is
//! batched and pipelined, and a line that arrives alone is sent at once.

use std::io::{self, BufRead, BufReader, IsTerminal};
use std::thread;

use clap::builder::NonEmptyStringValueParser;
use serde_json::json;
use tokio::sync::mpsc;

use super::Outcome;
use super::client::{Client, choice, connect_for_records, pair};
use super::output::{Output, counted, note};
use crate::admin::{NewRecord, Selection, Writer, Writing, units};
use crate::record::{Codec, RecordHeader};
use crate::runtime::wall_clock;

const READ_SIZE: usize = 256 << 10;
const CHUNKS_AHEAD_MAX: usize = 64;

/// Kafka's default for a whole request.
const RECORD_SIZE_MAX: usize = 100 << 20;

const CODECS: [(&str, Codec); 5] = [
    ("none", Codec::None),
    ("gzip", Codec::Gzip),
    ("snappy", Codec::Snappy),
    ("lz4", Codec::Lz4),
    ("zstd", Codec::Zstd),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// A topic, or some of its partitions
    #[arg(value_name = "TOPIC[:0,1,...]")]
    topic: Selection,
    /// Each line is a key, this text, and a value
    #[arg(short, long, value_name = "TEXT", value_parser = NonEmptyStringValueParser::new())]
    key_separator: Option<String>,
    /// The key of every record
    #[arg(long, conflicts_with = "key_separator")]
    key: Option<String>,
    /// A header of every record; may be repeated
    #[arg(short = 'H', long, value_name = "NAME=VALUE", value_parser = pair)]
    header: Vec<(String, String)>,
    /// A key or value that is exactly this is null, as a tombstone's value is
    #[arg(long, value_name = "TEXT")]
    null_marker: Option<String>,
    /// All of the input is one value, byte for byte
    #[arg(long, conflicts_with = "key_separator")]
    whole: bool,
    /// The codec [default: the file's compression.type, or none]
    #[arg(short = 'z', long, value_parser = CODECS.map(|(name, _)| name))]
    compression: Option<String>,
    /// Before compression [default: 512KiB, or what fits the topic's max.message.bytes]
    #[arg(long, value_name = "SIZE", value_parser = units::parse_size)]
    batch_size: Option<u64>,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    client: Client,
}

pub async fn run(arguments: Arguments) -> Outcome {
    let mut properties = arguments.client.properties()?;
    if let Some(codec) = &arguments.compression {
        properties.set("compression.type", codec);
    }
    if properties.get("transactional.id").is_some() {
        return Err("transactional.id is set, but this command writes no transactions".into());
    }
    let writing = Writing {
        codec: choice(&properties, "compression.type", &CODECS)?.unwrap_or(Codec::None),
        batch_size: arguments.batch_size.map(|size| size as usize),
    };
    let admin = connect_for_records(&properties, "console-producer").await?;
    let mut writer = admin.write(&arguments.topic, writing).await?;
    if io::stdin().is_terminal() {
        note("Type a record on each line, and Ctrl-D to end.");
    }
    let outcome = write_all(&arguments, &mut writer).await;
    let (topic, records) = (&arguments.topic.topic, writer.acknowledged());
    let written = counted(records, "record");
    outcome.map_err(|cause| format!("{cause}; {written} acknowledged"))?;
    let text = || format!("Wrote {written} to {topic:?}.");
    (arguments.output).show(&json!({"topic": topic, "records": records}), text)
}

async fn write_all(arguments: &Arguments, writer: &mut Writer) -> Outcome {
    let (sender, mut chunks) = mpsc::channel(CHUNKS_AHEAD_MAX);
    let is_whole = arguments.whole;
    thread::Builder::new().spawn(move || {
        let mut input = BufReader::with_capacity(READ_SIZE, io::stdin().lock());
        while let Some(chunk) = read_chunk(&mut input, is_whole).transpose() {
            let is_last = is_whole || chunk.is_err();
            if sender.blocking_send(chunk).is_err() || is_last {
                break;
            }
        }
    })?;
    let headers = arguments.header.iter();
    let headers = headers.map(|(name, value)| (name.as_bytes(), Some(value.as_bytes())));
    let mut parser = Parser {
        arguments,
        headers: headers.collect(),
        lines: 0,
    };
    while let Some(chunk) = chunks.recv().await {
        let chunk = chunk.map_err(|cause| format!("cannot read the input: {cause}"));
        let pushed = chunk.and_then(|chunk| parser.push(&chunk, writer));
        // What came before a bad line is written, so that the user can go on from that line.
        match chunks.is_empty() || pushed.is_err() {
            true => writer.flush().await?,
            false => writer.make_room().await?,
        }
        pushed?;
    }
    Ok(())
}

/// The whole lines that are there now, at least one; or else all of the input.
fn read_chunk(input: &mut impl BufRead, is_whole: bool) -> io::Result<Option<Vec<u8>>> {
    let mut chunk = Vec::new();
    loop {
        let read = input.fill_buf()?;
        if read.is_empty() {
            return Ok((is_whole || !chunk.is_empty()).then_some(chunk));
        }
        let line_end = (!is_whole).then(|| read.iter().rposition(|&byte| byte == b'\n'));
        let line_end = line_end.flatten();
        let size = line_end.map_or(read.len(), |end| end + 1);
        chunk.extend_from_slice(&read[..size]);
        input.consume(size);
        if line_end.is_some() {
            return Ok(Some(chunk));
        }
        if chunk.len() > RECORD_SIZE_MAX {
            let limit = units::size(RECORD_SIZE_MAX as u64);
            return Err(io::Error::other(format!("a record is longer than {limit}")));
        }
    }
}

struct Parser<'a> {
    arguments: &'a Arguments,
    headers: Vec<RecordHeader<'a>>,
    lines: u64,
}

impl Parser<'_> {
    fn push(&mut self, chunk: &[u8], writer: &mut Writer) -> Result<(), String> {
        let Arguments {
            key, null_marker, ..
        } = self.arguments;
        let (timestamp, null) = (wall_clock(), null_marker.as_deref().map(str::as_bytes));
        let mut push = |key: Option<&[u8]>, value: &[u8]| {
            writer.push(NewRecord {
                timestamp,
                key: key.filter(|&key| Some(key) != null),
                value: Some(value).filter(|&value| Some(value) != null),
                headers: &self.headers,
            });
        };
        let key = key.as_deref().map(str::as_bytes);
        if self.arguments.whole {
            push(key, chunk);
            return Ok(());
        }
        let lines = chunk.strip_suffix(b"\n").unwrap_or(chunk);
        for line in lines.split(|&byte| byte == b'\n') {
            self.lines += 1;
            let line = line.strip_suffix(b"\r").unwrap_or(line);
            let Some(separator) = &self.arguments.key_separator else {
                push(key, line);
                continue;
            };
            let mut windows = line.windows(separator.len());
            let place = (windows.position(|it| it == separator.as_bytes()))
                .ok_or_else(|| format!("line {} has no {separator:?} after a key", self.lines))?;
            push(Some(&line[..place]), &line[place + separator.len()..]);
        }
        Ok(())
    }
}
