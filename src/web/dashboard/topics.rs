//! The list of topics.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::listing::Listing;
use super::page::{Failure, Page, Section};
use super::text::{self, count, known};
use crate::admin::{Admin, Topic, units};

type Measure = fn(&Topic) -> Option<u64>;

/// The columns that can be sorted by.
const MEASURES: [(&str, Measure); 4] = [
    ("Partitions", |it| Some(it.partitions.len() as u64)),
    ("Under-replicated", |it| Some(it.under_replicated() as u64)),
    ("Records", Topic::records),
    ("Size", Topic::size),
];

pub async fn list(admin: Admin, listing: Listing) -> Result<Page, Failure> {
    let mut topics = admin.topics().await?;
    topics.retain(|topic| listing.matches(&topic.name));
    match MEASURES.iter().find(|it| listing.is_sorted_by(it.0)) {
        Some((_, measure)) => topics.sort_by_cached_key(|topic| Reverse(measure(topic))),
        None => topics.sort_by_key(|topic| topic.is_internal),
    }
    let (rows, pager) = listing.page("page", &topics);
    let body = html! {
        div.heading {
            h1 { "Topics" }
            div.actions {
                (listing.filter_form("Topic name"))
                a.button.primary href="/topics/new" { "New topic" }
            }
        }
        div.card.table {
            table #topics {
                thead { tr {
                    th { "Name" } th.number { "Replicas" }
                    @for (column, _) in MEASURES { (listing.sorting_heading(column)) }
                } }
                tbody { @for topic in rows { (row(topic)) } }
            }
            @if rows.is_empty() { (listing.nothing("There are no topics to show.")) }
        }
        (pager)
    };
    Ok(Page::new(Section::Topics, "Topics", body))
}

fn row(topic: &Topic) -> Markup {
    html! {
        tr {
            td {
                (text::topic_link(&topic.name))
                @if topic.is_internal { " " span.badge { "internal" } }
            }
            td.number { (topic.replication_factor()) }
            td.number { (count(topic.partitions.len())) }
            td.number { (text::trouble(topic.under_replicated())) }
            td.number { (known(topic.records(), count)) }
            td.number { (known(topic.size(), units::size)) }
        }
    }
}
