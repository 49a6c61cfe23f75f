//! How `corelog consume` prints a record.
//!
//! A terminal gets safe text. A pipe or a file gets the bytes as they are, unless told otherwise.

use std::io::{self, IsTerminal};

use crate::admin::text::{shown, shown_bytes, shown_json};
use crate::admin::{Message, TopicPartition, units};
use crate::record::Record;

#[derive(clap::Args)]
#[command(next_help_heading = "Format")]
pub struct Format {
    /// What to print of each record
    #[arg(short, long, value_delimiter = ',', default_value = "value")]
    fields: Vec<Field>,
    /// How keys, values and headers are printed [default: text in a terminal, else raw]
    #[arg(long)]
    encoding: Option<Encoding>,
    /// What comes between fields [default: a tab]
    #[arg(long, value_name = "TEXT")]
    separator: Option<String>,
    /// What follows each record [default: a line feed]
    #[arg(long, value_name = "TEXT")]
    delimiter: Option<String>,
    /// What a null key or value is printed as
    #[arg(long, value_name = "TEXT", default_value = "null")]
    null_marker: String,
    /// Print each record whole, as one line of JSON
    #[arg(long, conflicts_with_all = ["fields", "encoding", "separator", "delimiter"])]
    json: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Field {
    Topic,
    Partition,
    Offset,
    Timestamp,
    Headers,
    Key,
    Value,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Encoding {
    /// Controls escaped, and binary as hex
    Text,
    /// Unchanged
    Raw,
    /// Always hex digits
    Hex,
}

pub struct Printer {
    format: Format,
    encoding: Encoding,
}

impl Printer {
    pub fn new(format: Format) -> Self {
        let encoding = format.encoding.unwrap_or(match io::stdout().is_terminal() {
            true => Encoding::Text,
            false => Encoding::Raw,
        });
        Self { format, encoding }
    }

    pub fn print(&self, source: &TopicPartition, record: Record<'_>, out: &mut Vec<u8>) {
        let format = &self.format;
        if format.json {
            let json = serde_json::to_string(&Message::new(source, record));
            out.extend(shown_json(&json.expect("a message is plain data")).as_bytes());
        } else {
            for (place, &field) in format.fields.iter().enumerate() {
                if place > 0 {
                    out.extend(format.separator.as_deref().unwrap_or("\t").as_bytes());
                }
                self.field(field, source, record, out);
            }
        }
        out.extend(format.delimiter.as_deref().unwrap_or("\n").as_bytes());
    }

    fn field(&self, field: Field, source: &TopicPartition, record: Record<'_>, out: &mut Vec<u8>) {
        match field {
            Field::Topic => out.extend(shown(&source.topic).as_bytes()),
            Field::Partition => out.extend(source.partition.to_string().as_bytes()),
            Field::Offset => out.extend(record.offset.to_string().as_bytes()),
            Field::Timestamp => out.extend(units::time(record.timestamp).as_bytes()),
            Field::Key => self.contents(record.key, out),
            Field::Value => self.contents(record.value, out),
            Field::Headers => {
                for (place, (name, value)) in record.headers().enumerate() {
                    out.extend((place > 0).then_some(b','));
                    self.contents(Some(name), out);
                    out.push(b'=');
                    self.contents(value, out);
                }
            }
        }
    }

    fn contents(&self, bytes: Option<&[u8]>, out: &mut Vec<u8>) {
        match (bytes, self.encoding) {
            (None, _) => out.extend(self.format.null_marker.as_bytes()),
            (Some(bytes), Encoding::Raw) => out.extend(bytes),
            (Some(bytes), Encoding::Text) => out.extend(shown_bytes(bytes).as_bytes()),
            (Some(bytes), Encoding::Hex) => out.extend(hex::encode(bytes).as_bytes()),
        }
    }
}
