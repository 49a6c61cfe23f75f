//! The message browser. It reads committed records outside any group, and so changes nothing.
//!
//! # Limits
//! A page has [`MESSAGES_PER_PAGE`] messages out of at most [`PARTITIONS_MAX`] partitions. Only
//! what is shown of a record outlives its batch.

use std::collections::HashMap;
use std::ops::ControlFlow;

use axum::extract::Query;
use axum::http::StatusCode;
use maud::{Markup, Render, html};
use serde::Deserialize;

use super::page::{Failure, Page, select};
use super::topic::{self, Tab};
use super::{address, text};
use crate::admin::{Admin, AdminError, Isolation, Partition, Position, Reading, Selection, units};
use crate::model::{Offset, Timestamp};
use crate::record::Record;
use crate::runtime::wall_clock;

const MESSAGES_PER_PAGE: usize = 50;
const PARTITIONS_MAX: usize = 64;

/// How much is shown of each message.
#[derive(Clone, Copy)]
struct Detail {
    messages: usize,
    /// Of a key and of a value. A header's name and value each get a sixteenth, but no less
    /// than a line.
    bytes: usize,
    headers: usize,
}

const IN_A_LIST: Detail = Detail {
    messages: MESSAGES_PER_PAGE,
    bytes: 240,
    headers: 4,
};
const ALONE: Detail = Detail {
    messages: 1,
    bytes: 256 << 10,
    headers: 100,
};
const LINE_SIZE: usize = 60;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Start {
    #[default]
    Newest,
    Oldest,
    Offset,
    Time,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Search {
    topic: String,
    /// Empty for all.
    partition: String,
    from: Start,
    /// The offset or time that `from` asks for.
    at: String,
    /// Where the newest are taken to end, to page back from there.
    before: Option<Offset>,
}

#[derive(Deserialize)]
pub struct Place {
    topic: String,
    partition: i32,
    offset: Offset,
}

struct Shown {
    partition: i32,
    offset: Offset,
    timestamp: Timestamp,
    key: Markup,
    value: Markup,
    headers: Markup,
}

impl Search {
    fn position(&self) -> Result<Position, Failure> {
        let not_an_offset = |_| Failure::invalid(format!("{:?} is not an offset", self.at));
        Ok(match (self.from, self.before) {
            (Start::Newest, None) => Position::BeforeEnd(MESSAGES_PER_PAGE as u64),
            (Start::Newest, Some(end)) => Position::Offset(page_before(end)),
            (Start::Oldest, _) => Position::Earliest,
            (Start::Offset, _) => {
                Position::Offset(Offset(self.at.trim().parse().map_err(not_an_offset)?))
            }
            (Start::Time, _) => {
                Position::Time(units::parse_time(&self.at, wall_clock()).map_err(Failure::invalid)?)
            }
        })
    }

    fn form(&self) -> Markup {
        let starts = [
            (Start::Newest, "newest", "The newest"),
            (Start::Oldest, "oldest", "The oldest"),
            (Start::Offset, "offset", "From an offset"),
            (Start::Time, "time", "From a time"),
        ];
        html! {
            form.fields action="/topic/messages" {
                input type="hidden" name="topic" value=(self.topic);
                label {
                    "Partition"
                    input type="number" name="partition" min="0" value=(self.partition) placeholder="all";
                }
                label {
                    "Show"
                    (select("from", &starts, self.from))
                }
                label.argument {
                    "Offset or time"
                    input name="at" value=(self.at) placeholder="1200, 2h or 2027-01-31 09:30";
                }
                button.primary { "Read" }
            }
        }
    }

    /// A link to the next page of one partition, if it has more.
    fn onward(&self, partition: &Partition, shown: &[Shown]) -> Option<Markup> {
        let path = address::of_topic("/topic/messages", &self.topic);
        let path = address::with(&path, [("partition", partition.index)]);
        let (href, label) = if self.from == Start::Newest {
            let before = page_before(self.before.or(partition.end)?);
            let href = address::with(&path, [("before", before)]);
            (before > partition.start?).then_some((href, "Older"))?
        } else {
            let next = shown.last()?.offset.after(1);
            let href = address::with(&path, (("from", "offset"), ("at", next)));
            (next < partition.end?).then_some((href, "Newer"))?
        };
        Some(html! { nav.pager aria-label="Pages" { a.button href=(href) { (label) } } })
    }
}

fn page_before(end: Offset) -> Offset {
    Offset(end.0.saturating_sub(MESSAGES_PER_PAGE as i64))
}

pub async fn list(admin: Admin, Query(search): Query<Search>) -> (StatusCode, Page) {
    let (status, found) = match find(&admin, &search).await {
        Ok(found) => (StatusCode::OK, found),
        Err(failure) => (failure.status(), failure.render()),
    };
    let body = html! { (search.form()) (found) };
    (status, topic::page(&search.topic, Tab::Messages, body))
}

async fn find(admin: &Admin, search: &Search) -> Result<Markup, Failure> {
    let mut partitions = admin.topic(&search.topic).await?.partitions;
    match search.partition.trim() {
        "" => partitions.retain(|it| it.records() != Some(0)),
        wanted => {
            partitions.retain(|it| wanted.parse() == Ok(it.index));
            if partitions.is_empty() {
                return Err(Failure::invalid(format!(
                    "there is no partition {wanted:?}"
                )));
            }
        }
    }
    let selection = Selection {
        topic: search.topic.clone(),
        partitions: Vec::from_iter(partitions.iter().take(PARTITIONS_MAX).map(|it| it.index)),
    };
    let mut shown = match partitions.is_empty() {
        true => Vec::new(),
        false => read(admin, selection, search.position()?, IN_A_LIST).await?,
    };
    shown.retain(|message| search.before.is_none_or(|end| message.offset < end));
    // One partition is in the order of its offsets, whatever times producers gave.
    if partitions.len() > 1 {
        shown.sort_by_key(|message| (message.timestamp, message.offset));
    }
    if search.from == Start::Newest {
        shown.reverse();
    }
    shown.truncate(MESSAGES_PER_PAGE);
    Ok(html! {
        @if partitions.len() > PARTITIONS_MAX {
            p.notice {
                "These are from the first " (PARTITIONS_MAX) " of the " (text::count(partitions.len()))
                " partitions that hold records. Name a partition to see another."
            }
        }
        (table(&search.topic, &shown))
        @match &partitions[..] {
            [only] => { @if let Some(link) = search.onward(only, &shown) { (link) } }
            _ if shown.len() == MESSAGES_PER_PAGE => { p.muted { "Name a partition to page through it." } }
            _ => {}
        }
    })
}

/// Up to `detail.messages` of each partition, in the order of their offsets.
async fn read(
    admin: &Admin,
    selection: Selection,
    from: Position,
    detail: Detail,
) -> Result<Vec<Shown>, Failure> {
    let reading = Reading {
        from,
        until_end: true,
        isolation: Isolation::ReadCommitted,
    };
    let mut reader = admin.read(&[selection], reading).await?;
    let (mut shown, mut counts) = (Vec::new(), HashMap::new());
    while let Some(runs) = reader.next().await? {
        for run in runs {
            let count = counts.entry(run.key.partition).or_insert(0);
            run.for_each(|record| {
                shown.push(Shown::new(run.key.partition, record, detail));
                *count += 1;
                if *count < detail.messages {
                    return ControlFlow::Continue(());
                }
                reader.leave(&run.key);
                ControlFlow::Break(())
            })?;
        }
    }
    Ok(shown)
}

impl Shown {
    fn new(partition: i32, record: Record<'_>, detail: Detail) -> Self {
        let header_bytes = (detail.bytes / 16).max(LINE_SIZE);
        let left_out = record.headers().count().saturating_sub(detail.headers);
        let headers = html! {
            @for (name, value) in record.headers().take(detail.headers) {
                div {
                    span.muted { (text::contents(Some(name), header_bytes)) ": " }
                    (text::contents(value, header_bytes))
                }
            }
            @if left_out > 0 { (text::remark(&format!("and {left_out} more"))) }
        };
        Self {
            partition,
            offset: record.offset,
            timestamp: record.timestamp,
            key: text::contents(record.key, detail.bytes),
            value: text::contents(record.value, detail.bytes),
            headers,
        }
    }
}

fn table(topic: &str, shown: &[Shown]) -> Markup {
    let path = address::of_topic("/topic/message", topic);
    let href =
        |it: &Shown| address::with(&path, (("partition", it.partition), ("offset", it.offset)));
    html! {
        div.card.table {
            table #messages {
                thead { tr {
                    th.number { "Partition" } th.number { "Offset" }
                    @for heading in ["Time", "Key", "Value", "Headers"] { th { (heading) } }
                } }
                tbody {
                    @for message in shown {
                        tr {
                            td.number { (message.partition) }
                            td.number { a href=(href(message)) { (message.offset.0) } }
                            td.whole { (units::time(message.timestamp)) }
                            td { (message.key) } td { (message.value) } td { (message.headers) }
                        }
                    }
                }
            }
            @if shown.is_empty() { p.empty { "There are no messages here." } }
        }
    }
}

pub async fn show(admin: Admin, Query(place): Query<Place>) -> Result<Page, Failure> {
    let selection = Selection {
        topic: place.topic.clone(),
        partitions: vec![place.partition],
    };
    let found = read(&admin, selection, Position::Offset(place.offset), ALONE).await?;
    let message = found.iter().find(|it| it.offset == place.offset);
    let missing = || AdminError::Missing(format!("message at offset {}", place.offset));
    let message = message.ok_or_else(missing)?;
    let body = html! {
        h2 { "Offset " (message.offset.0) " of partition " (message.partition) }
        dl.card.properties {
            dt { "Time" } dd { (units::time(message.timestamp)) }
            dt { "Key" } dd { (message.key) }
            dt { "Headers" } dd { (message.headers) }
            dt { "Value" } dd { (message.value) }
        }
    };
    Ok(topic::page(&place.topic, Tab::Messages, body))
}
