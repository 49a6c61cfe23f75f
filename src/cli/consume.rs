//! `corelog consume`: prints topics' records, alone or as a member of a group.
//!
//! A group commits only what has been printed. Printing has a thread of its own, so a slow
//! reader holds up neither heartbeats nor Ctrl-C.

use std::ops::ControlFlow;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::Outcome;
use super::client::{Client, choice, connect_for_records, interruption};
use super::group::time;
use super::output::write;
use super::records::{Format, Printer};
use crate::admin::{
    AdminError, Consumer, Isolation, Position, Reader, Reading, Run, Selection, TopicPartition,
};
use crate::model::{Offset, Timestamp};
use crate::security::Properties;

const ISOLATION_LEVELS: [(&str, Isolation); 2] = [
    ("read_uncommitted", Isolation::ReadUncommitted),
    ("read_committed", Isolation::ReadCommitted),
];
const RESETS: [(&str, Position); 2] = [
    ("earliest", Position::Earliest),
    ("latest", Position::Latest),
];

/// Output is written in pieces of about this size.
const WRITE_SIZE: usize = 256 << 10;

/// After Ctrl-C, how long records that are being printed may take, so as to be committed.
const LAST_WRITE_TIME: Duration = Duration::from_secs(1);

#[derive(clap::Args)]
pub struct Arguments {
    /// Topics, or some of their partitions
    #[arg(required = true, value_name = "TOPIC[:0,1,...]")]
    topics: Vec<Selection>,
    /// Share the partitions with this group, and start where it has committed
    #[arg(short, long)]
    group: Option<String>,
    #[command(flatten)]
    start: Start,
    /// Stop at the ends that the partitions have now
    #[arg(short = 'e', long)]
    until_end: bool,
    /// Stop after this many records
    #[arg(short = 'n', long, value_name = "COUNT")]
    max_messages: Option<u64>,
    /// Whether to see aborted and open transactions [default: the file's, or read_uncommitted]
    #[arg(long, value_name = "LEVEL", value_parser = ISOLATION_LEVELS.map(|(name, _)| name))]
    isolation_level: Option<String>,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    client: Client,
}

#[derive(clap::Args)]
#[group(multiple = false)]
struct Start {
    /// Start at the oldest record. By default, only new records are printed
    #[arg(long)]
    from_beginning: bool,
    /// Start at this offset, or the nearest that there is
    #[arg(long, value_parser = clap::value_parser!(i64).range(0..))]
    offset: Option<i64>,
    /// Start at a time in UTC such as 2027-01-31T09:30:00, or an age such as 2h
    #[arg(long, value_name = "TIME", value_parser = time)]
    since: Option<Timestamp>,
    /// Start so many offsets before the end of each partition
    #[arg(long, value_name = "COUNT")]
    last: Option<u64>,
}

impl Start {
    fn position(&self, properties: &Properties) -> Outcome<Position> {
        let chosen = (self.from_beginning.then_some(Position::Earliest))
            .or(self.offset.map(|it| Position::Offset(Offset(it))))
            .or(self.since.map(Position::Time))
            .or(self.last.map(Position::BeforeEnd));
        match chosen {
            Some(position) => Ok(position),
            None => {
                Ok(choice(properties, "auto.offset.reset", &RESETS)?.unwrap_or(Position::Latest))
            }
        }
    }
}

enum Source {
    Alone(Box<Reader>),
    Group(Box<Consumer>),
}

pub async fn run(arguments: Arguments) -> Outcome {
    let mut properties = arguments.client.properties()?;
    if let Some(level) = &arguments.isolation_level {
        properties.set("isolation.level", level);
    }
    let isolation = choice(&properties, "isolation.level", &ISOLATION_LEVELS)?;
    let reading = Reading {
        from: arguments.start.position(&properties)?,
        until_end: arguments.until_end,
        isolation: isolation.unwrap_or(Isolation::ReadUncommitted),
    };
    let admin = connect_for_records(&properties, "console-consumer").await?;
    let topics = &arguments.topics;
    let mut source = match (arguments.group.as_deref()).or(properties.get("group.id")) {
        Some(group) => Source::Group(admin.consume(group, topics, reading).await?.into()),
        None => Source::Alone(admin.read(topics, reading).await?.into()),
    };
    let printer = Printer::new(arguments.format);
    let outcome = print_all(&mut source, printer, arguments.max_messages).await;
    match source {
        Source::Group(consumer) => outcome.and(consumer.close().await.map_err(Into::into)),
        Source::Alone(_) => outcome,
    }
}

async fn print_all(source: &mut Source, printer: Printer, limit: Option<u64>) -> Outcome {
    let (printer, mut interrupted) = (Arc::new(printer), pin!(interruption()?));
    let mut left = limit.unwrap_or(u64::MAX);
    while left > 0 {
        let runs = tokio::select! {
            biased;
            () = &mut interrupted => break,
            runs = source.next() => runs?,
        };
        let Some(runs) = runs else { break };
        let printer = printer.clone();
        let mut printing = spawn_blocking(move || print(&runs, &printer, left));
        let printed = tokio::select! {
            printed = &mut printing => printed?,
            () = &mut interrupted => match timeout(LAST_WRITE_TIME, printing).await {
                Ok(printed) => Printed { left: 0, ..printed? },
                Err(_) => break,
            },
        };
        left = printed.left;
        if let Source::Group(consumer) = source {
            for (key, next) in printed.reached {
                consumer.advance(key, next);
            }
        }
        printed.outcome?;
    }
    Ok(())
}

impl Source {
    async fn next(&mut self) -> Result<Option<Vec<Run>>, AdminError> {
        match self {
            Self::Alone(reader) => reader.next().await,
            Self::Group(consumer) => consumer.next().await,
        }
    }
}

struct Printed {
    /// Where each partition goes on, if all that came before is out.
    reached: Vec<(TopicPartition, Offset)>,
    /// How many more records are wanted.
    left: u64,
    outcome: Result<(), String>,
}

fn print(runs: &[Run], printer: &Printer, mut left: u64) -> Printed {
    let (mut reached, mut buffer, mut is_read) = (Vec::new(), Vec::new(), Ok(true));
    let mut outcome = Ok(());
    for run in runs {
        let walked = run.for_each(|record| {
            printer.print(&run.key, record, &mut buffer);
            left -= 1;
            if buffer.len() >= WRITE_SIZE {
                is_read = write(&buffer);
                buffer.clear();
            }
            match is_read {
                Ok(true) if left > 0 => ControlFlow::Continue(()),
                _ => ControlFlow::Break(()),
            }
        });
        match walked {
            Ok(next) => reached.push((run.key.clone(), next)),
            Err(error) => outcome = Err(error.to_string()),
        }
        if left == 0 || outcome.is_err() || !matches!(is_read, Ok(true)) {
            break;
        }
    }
    match is_read.and_then(|is_read| Ok(is_read && write(&buffer)?)) {
        Ok(true) => Printed {
            reached,
            left,
            outcome,
        },
        unread => Printed {
            reached: Vec::new(),
            left: 0,
            outcome: unread.map(drop),
        },
    }
}
