//! Resets a group's offsets: first a preview, and then exactly the offsets that it showed.
//!
//! They travel in the preview's form, since "the latest" or "an hour ago" will have moved by the
//! time that it is sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use axum::Form;
use axum::extract::Query;
use axum::http::StatusCode;
use axum::response::Redirect;
use maud::{Markup, Render, html};
use serde::Deserialize;

use super::address::{self, GroupQuery};
use super::page::{Done, Failure, Page, Section, select};
use super::text::{self, count};
use crate::admin::{Admin, OffsetChange, Position, Reset, Selection, TopicPartition, units};
use crate::metadata::check_topic_name;
use crate::model::Offset;
use crate::runtime::wall_clock;

/// Enough for 100,000 partitions of a few topics.
pub const FORM_SIZE_MAX: usize = 4 << 20;

const ROWS_MAX: usize = 500;

/// By topic, the partitions with their new offsets.
type Previewed = BTreeMap<Arc<str>, Vec<(i32, Offset)>>;

#[derive(Clone, Copy, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Target {
    #[default]
    Earliest,
    Latest,
    Offset,
    Time,
    Shift,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Wish {
    /// Selections with spaces between them. Empty for all that the group has offsets for.
    topics: String,
    to: Target,
    at: String,
}

#[derive(Deserialize)]
pub struct Approval {
    /// A [`Previewed`] as JSON.
    offsets: String,
}

impl Wish {
    fn position(&self) -> Result<Position, Failure> {
        let invalid = |_| Failure::invalid(format!("{:?} is not a whole number", self.at));
        let number = || self.at.trim().parse::<i64>().map_err(invalid);
        Ok(match self.to {
            Target::Earliest => Position::Earliest,
            Target::Latest => Position::Latest,
            Target::Offset => Position::Offset(Offset(number()?)),
            Target::Shift => Position::Shift(number()?),
            Target::Time => {
                Position::Time(units::parse_time(&self.at, wall_clock()).map_err(Failure::invalid)?)
            }
        })
    }

    async fn plan(&self, admin: &Admin, group: &str) -> Result<Reset, Failure> {
        let selections: Result<Vec<Selection>, _> =
            self.topics.split_whitespace().map(str::parse).collect();
        let (selections, to) = (selections.map_err(Failure::invalid)?, self.position()?);
        Ok(admin.plan_reset(group, &selections, to).await?)
    }

    fn page(&self, group: &str, outcome: Markup) -> Page {
        let targets = [
            (Target::Earliest, "earliest", "The earliest"),
            (Target::Latest, "latest", "The latest"),
            (Target::Offset, "offset", "An offset"),
            (Target::Time, "time", "A time"),
            (Target::Shift, "shift", "A shift from where it is"),
        ];
        let body = html! {
            h1 {
                "Reset the offsets of "
                a href=(address::of_group("/group", group)) { (text::name(group)) }
            }
            form.fields #wish method="post" action=(address::of_group("/group/reset", group)) {
                label.long {
                    "Topics"
                    input name="topics" value=(self.topics) placeholder="all, or orders, or orders:0,2";
                }
                label {
                    "Move to"
                    (select("to", &targets, self.to))
                }
                label.argument {
                    "Offset, time or shift"
                    input name="at" value=(self.at) placeholder="1200, -100, 2h or 2027-01-31 09:30";
                }
                button.primary { "Preview" }
            }
            div #preview { (outcome) }
        };
        Page::new(Section::Groups, "Reset offsets", body)
    }
}

pub async fn show(admin: Admin, Query(query): Query<GroupQuery>) -> Result<Page, Failure> {
    let hint = html! { p.muted { "Nothing changes until you apply the preview." } };
    Ok(Wish::default().page(&query.id(&admin).await?, hint))
}

pub async fn preview(
    admin: Admin,
    Query(query): Query<GroupQuery>,
    Form(wish): Form<Wish>,
) -> Result<(StatusCode, Page), Failure> {
    let group = query.id(&admin).await?;
    Ok(match wish.plan(&admin, &group).await {
        Ok(reset) => (StatusCode::OK, wish.page(&group, changes(&reset))),
        Err(failure) => (failure.status(), wish.page(&group, failure.render())),
    })
}

fn changes(reset: &Reset) -> Markup {
    let mut previewed = Previewed::new();
    for OffsetChange { key, new, .. } in &reset.changes {
        let of_topic = previewed.entry(key.topic.clone()).or_default();
        of_topic.push((key.partition, *new));
    }
    let offsets = serde_json::to_string(&previewed).expect("its keys are strings");
    let left_out = reset.changes.len().saturating_sub(ROWS_MAX);
    html! {
        @if reset.members > 0 {
            p.notice.warning {
                "A reset is refused while the group has members, and it has "
                (count(reset.members)) ". Stop them, and preview again."
            }
        }
        div.card.table {
            table #changes {
                thead { tr {
                    th { "Topic" }
                    @for heading in ["Partition", "Offset now", "New offset", "Log end"] { th.number { (heading) } }
                    th { "Effect" }
                } }
                tbody { @for change in reset.changes.iter().take(ROWS_MAX) { (row(change)) } }
            }
            @if left_out > 0 { p.empty { "And " (count(left_out)) " more partitions." } }
        }
        form method="post" action=(address::of_group("/group/reset/apply", &reset.group)) {
            input type="hidden" name="offsets" value=(offsets);
            button.danger disabled[reset.members > 0] { "Apply these offsets" }
        }
    }
}

fn row(change: &OffsetChange) -> Markup {
    html! {
        tr {
            td { (text::topic_link(&change.key.topic)) }
            td.number { (change.key.partition) }
            td.number { (text::offset(change.committed)) }
            td.number { b { (change.new.0) } }
            td.number { (change.end.0) }
            td {
                @match change.committed.map(|old| (old, count(old.0.abs_diff(change.new.0)))) {
                    Some((old, distance)) if change.new < old => { "reads " (distance) " again" }
                    Some((old, distance)) if change.new > old => { span.bad { "skips " (distance) } }
                    Some(_) => { span.muted { "none" } }
                    None => { "starts here" }
                }
            }
        }
    }
}

pub async fn apply(
    admin: Admin,
    Query(query): Query<GroupQuery>,
    Form(Approval { offsets }): Form<Approval>,
) -> Result<Redirect, Failure> {
    let group = query.id(&admin).await?;
    let previewed: Previewed = serde_json::from_str(&offsets).map_err(Failure::invalid)?;
    // Every partition is sorted by its topic's name, which must therefore be short.
    for topic in previewed.keys() {
        check_topic_name(topic).map_err(|refusal| Failure::invalid(refusal.message))?;
    }
    let offsets = previewed.iter().flat_map(|(topic, partitions)| {
        (partitions.iter()).map(move |&(index, new)| (TopicPartition::new(topic, index), new))
    });
    let offsets = BTreeMap::from_iter(offsets);
    admin.set_offsets(&group, &offsets).await?;
    Ok(Done::OffsetsReset.then(&address::of_group("/group", &group)))
}
