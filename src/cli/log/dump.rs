//! `corelog log dump`: a line for each record, marker and hole, or for each batch.
//!
//! It shows what is stored, so the records of aborted transactions are among them.

use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;

use indicatif::ProgressBar;
use serde_json::{Value, json};

use super::{metadata_of, progress_bar};
use crate::admin::text::{shown, shown_bytes, shown_json};
use crate::admin::{Message, TopicPartition, units};
use crate::cli::Outcome;
use crate::cli::output::{counted, note};
use crate::model::Offset;
use crate::record::{Batch, Record};
use crate::storage::offline::{Listed, Survey, Target};

#[derive(clap::Args)]
pub struct Arguments {
    /// A log dir, a partition's folder or a segment
    path: PathBuf,
    /// Skip what lies before this offset
    #[arg(long, value_name = "OFFSET", default_value_t = 0)]
    from: i64,
    /// Print each batch's header instead of its records
    #[arg(long)]
    batches: bool,
    /// Print a line of JSON for each
    #[arg(long)]
    json: bool,
}

pub fn run(arguments: &Arguments) -> Outcome {
    let target = Target::of(&arguments.path)?;
    let metadata = metadata_of(&target)?;
    let survey = Survey::of(&target, metadata.image.as_ref())?;
    survey.findings().iter().for_each(note);
    // A bar would be drawn among the records.
    let bar = match io::stdout().is_terminal() {
        true => ProgressBar::hidden(),
        false => progress_bar(&survey)?,
    };
    let mut printer = Printer {
        arguments,
        out: BufWriter::new(io::stdout().lock()),
        damaged: survey.findings().iter().filter(|it| it.is_damage()).count(),
    };
    let listed = survey.list(Offset(arguments.from), &|bytes| bar.inc(bytes), |it| {
        printer.print(it)
    });
    match listed.and_then(|()| printer.out.flush()) {
        Err(cause) if cause.kind() != ErrorKind::BrokenPipe => Err(cause.into()),
        _ if printer.damaged == 0 => Ok(()),
        _ => Err(format!("found damage in {}", counted(printer.damaged, "place")).into()),
    }
}

struct Printer<'a, Out> {
    arguments: &'a Arguments,
    out: Out,
    damaged: usize,
}

impl<Out: Write> Printer<'_, Out> {
    fn print(&mut self, listed: Listed) -> io::Result<()> {
        let source = TopicPartition::new(listed.topic, listed.partition);
        let segment = listed
            .segment
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let place = [
            ("segment", json!(segment)),
            ("position", json!(listed.bytes.start)),
            ("size", json!(listed.bytes.end - listed.bytes.start)),
        ];
        let Some(batch) = &listed.batch else {
            return self.damage(&source, place);
        };
        if self.arguments.batches {
            return self.line(&source, header_fields(batch).into_iter().chain(place));
        }
        if let Some(marker) = batch.marker() {
            let fields = [
                ("offset", json!(batch.header.base_offset())),
                (
                    "marker",
                    json!(if marker.commit { "commit" } else { "abort" }),
                ),
                ("producer_id", json!(marker.producer)),
            ];
            return self.line(&source, fields);
        }
        let (from, mut printed) = (listed.log_start.max(Offset(self.arguments.from)), Ok(()));
        let walked = batch.for_each_record(|record| {
            if record.offset >= from {
                printed = self.record(&source, record);
            }
            match printed {
                Ok(()) => ControlFlow::Continue(()),
                Err(_) => ControlFlow::Break(()),
            }
        });
        printed.and_then(|()| walked.or_else(|_| self.damage(&source, place)))
    }

    fn damage(&mut self, source: &TopicPartition, place: [Field; 3]) -> io::Result<()> {
        self.damaged += 1;
        self.line(source, [("damaged", json!(true))].into_iter().chain(place))
    }

    fn record(&mut self, source: &TopicPartition, record: Record<'_>) -> io::Result<()> {
        if self.arguments.json {
            let json = serde_json::to_string(&Message::new(source, record))?;
            return writeln!(self.out, "{}", shown_json(&json));
        }
        let (name, time) = (shown(&source.topic), units::time(record.timestamp));
        write!(
            self.out,
            "{name}-{}\toffset={}\ttime={time}",
            source.partition, record.offset
        )?;
        for (name, value) in record.headers() {
            let value = value.map_or("null".into(), shown_bytes);
            write!(self.out, "\theader:{}={value}", shown_bytes(name))?;
        }
        let [key, value] =
            [record.key, record.value].map(|it| it.map_or("null".into(), shown_bytes));
        writeln!(self.out, "\tkey={key}\tvalue={value}")
    }

    /// No field may hold a user's text.
    fn line(
        &mut self,
        source: &TopicPartition,
        fields: impl IntoIterator<Item = Field>,
    ) -> io::Result<()> {
        if self.arguments.json {
            let mut line = json!(source);
            fields
                .into_iter()
                .for_each(|(name, value)| line[name] = value);
            return writeln!(self.out, "{}", shown_json(&line.to_string()));
        }
        write!(self.out, "{}-{}", shown(&source.topic), source.partition)?;
        for (name, value) in fields {
            match value {
                Value::String(text) => write!(self.out, "\t{name}={text}")?,
                other => write!(self.out, "\t{name}={other}")?,
            }
        }
        writeln!(self.out)
    }
}

type Field = (&'static str, Value);

fn header_fields(Batch { header, .. }: &Batch) -> Vec<Field> {
    let mut fields = vec![
        ("base_offset", json!(header.base_offset())),
        ("last_offset", json!(header.last_offset())),
        ("records", json!(header.record_count())),
        ("leader_epoch", json!(header.leader_epoch())),
        ("max_timestamp", json!(header.max_timestamp())),
        (
            "codec",
            json!(format!("{:?}", header.codec()).to_lowercase()),
        ),
    ];
    if let Some(producer) = header.producer() {
        fields.extend([
            ("producer_id", json!(producer.id)),
            ("producer_epoch", json!(producer.epoch)),
            ("base_sequence", json!(producer.first_sequence)),
            ("transactional", json!(header.is_transactional())),
            ("control", json!(header.is_control())),
        ]);
    }
    fields
}
