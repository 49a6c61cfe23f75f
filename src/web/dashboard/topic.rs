//! One topic: its partitions with their replicas and sizes, adding partitions, and deleting it.

use axum::Form;
use axum::extract::Query;
use axum::response::Redirect;
use maud::{Markup, html};
use serde::Deserialize;

use super::address::{self, TopicQuery};
use super::listing::Listing;
use super::page::{Done, Failure, Page, Section, current, figure};
use super::text::{self, count, known};
use crate::admin::{Admin, Partition, Topic, units};

#[derive(Clone, Copy, PartialEq)]
pub enum Tab {
    Partitions,
    Messages,
    Configs,
}

#[derive(Deserialize)]
pub struct Widening {
    total: i32,
}

#[derive(Deserialize)]
pub struct Confirmation {
    name: String,
}

/// A page about `topic`, with the links to the others.
pub fn page(topic: &str, open: Tab, body: Markup) -> Page {
    let tabs = [
        (Tab::Partitions, "/topic", "Partitions"),
        (Tab::Messages, "/topic/messages", "Messages"),
        (Tab::Configs, "/configs", "Configs"),
    ];
    let body = html! {
        div.heading { h1 { (text::name(topic)) } }
        nav.tabs aria-label="Topic" {
            @for (tab, path, label) in tabs {
                a href=(address::of_topic(path, topic)) aria-current=[current(tab == open)] { (label) }
            }
        }
        (body)
    };
    Page::new(Section::Topics, topic, body)
}

pub async fn show(
    admin: Admin,
    Query(TopicQuery { topic: name }): Query<TopicQuery>,
    listing: Listing,
) -> Result<Page, Failure> {
    let topic = admin.topic(&name).await?;
    let (rows, pager) = listing.page("page", &topic.partitions);
    let body = html! {
        dl.figures {
            (figure("Partitions", count(topic.partitions.len())))
            (figure("Replicas", topic.replication_factor()))
            (figure("Under-replicated", text::trouble(topic.under_replicated())))
            (figure("Records", known(topic.records(), count)))
            (figure("Size of one copy", known(topic.size(), units::size)))
        }
        div.card.table {
            table #partitions {
                thead { tr {
                    th { "Partition" } th { "Leader" } th { "Replicas" } th { "In sync" }
                    @for heading in ["Start", "End", "Records", "Size"] { th.number { (heading) } }
                    td {}
                } }
                tbody { @for partition in rows { (row(&name, partition)) } }
            }
        }
        (pager)
        @if !topic.is_internal { (changes(&topic)) }
    };
    Ok(page(&name, Tab::Partitions, body))
}

fn row(topic: &str, partition: &Partition) -> Markup {
    let messages = address::of_topic("/topic/messages", topic);
    let sizes = partition.sizes.iter();
    let sizes = sizes.map(|(broker, size)| format!("{} on {broker}", units::size(*size)));
    html! {
        tr {
            td { (partition.index) }
            td {
                @if let Some(leader) = partition.leader { (leader.0) }
                @else { span.badge.bad { "none" } }
            }
            td { (text::list(&partition.replicas)) }
            td { span.bad[partition.is_under_replicated()] { (text::list(&partition.in_sync)) } }
            td.number { (text::offset(partition.start)) }
            td.number { (text::offset(partition.end)) }
            td.number { (known(partition.records(), count)) }
            td.number title=(text::list(sizes)) { (known(partition.size(), units::size)) }
            td.number {
                a href=(address::with(&messages, [("partition", partition.index)])) { "Messages" }
            }
        }
    }
}

fn changes(topic: &Topic) -> Markup {
    let (name, fewest) = (&*topic.name, topic.partitions.len() + 1);
    html! {
        details.card {
            summary { "Add partitions" }
            p { "Keys will map to other partitions than before, and none can be removed again." }
            form.fields method="post" action=(address::of_topic("/topic/partitions", name)) {
                label {
                    "Partitions in all"
                    input type="number" name="total" min=(fewest) value=(fewest) required;
                }
                button.primary { "Add" }
            }
        }
        details.card {
            summary { "Delete this topic" }
            p { "Its records and its groups' offsets go for good." }
            form.fields method="post" action=(address::of_topic("/topic/delete", name)) {
                label { "Type its name to confirm" input name="name" required autocomplete="off"; }
                button.danger { "Delete" }
            }
        }
    }
}

pub async fn add_partitions(
    admin: Admin,
    Query(TopicQuery { topic }): Query<TopicQuery>,
    Form(Widening { total }): Form<Widening>,
) -> Result<Redirect, Failure> {
    admin.add_partitions(&topic, total).await?;
    Ok(Done::PartitionsAdded.then(&address::of_topic("/topic", &topic)))
}

pub async fn delete(
    admin: Admin,
    Query(TopicQuery { topic }): Query<TopicQuery>,
    Form(Confirmation { name }): Form<Confirmation>,
) -> Result<Redirect, Failure> {
    if name.trim() != topic {
        return Err(Failure::invalid(
            "that is not the topic's name, so nothing was deleted",
        ));
    }
    admin.delete_topic(&topic).await?;
    Ok(Done::TopicDeleted.then("/topics"))
}
