//! One consumer group: its members, its offsets and lag, and deleting it.

use axum::extract::Query;
use axum::response::Redirect;
use maud::{Markup, html};

use super::address::{self, GroupQuery};
use super::listing::Listing;
use super::page::{Done, Failure, Page, Section, figure};
use super::text::{self, count, known};
use crate::admin::{Admin, Group};

pub async fn show(
    admin: Admin,
    Query(query): Query<GroupQuery>,
    listing: Listing,
) -> Result<Page, Failure> {
    let group = admin.group(&query.id(&admin).await?).await?;
    let body = html! {
        div.heading {
            h1 { (text::name(&group.id)) }
            (state(&group))
            div.actions {
                a.button href=(address::of_group("/group/reset", &group.id)) { "Reset offsets" }
            }
        }
        dl.figures {
            (figure("Lag", known(group.lag(), count)))
            (figure("Members", count(group.members.len())))
            (figure("Protocol", group.protocol))
            @if !group.assignor.is_empty() { (figure("Assignor", text::name(&group.assignor))) }
            (figure("Coordinator", format!("broker {}", group.coordinator)))
        }
        h2 { "Members" }
        (members(&group, &listing))
        h2 { "Offsets" }
        (offsets(&group, &listing))
        details.card {
            summary { "Delete this group" }
            p { "Its offsets go for good. It must have no members." }
            form method="post" action=(address::of_group("/group/delete", &group.id)) {
                button.danger { "Delete" }
            }
        }
    };
    Ok(Page::new(Section::Groups, &group.id, body))
}

pub fn state(group: &Group) -> Markup {
    let (is_stable, is_empty) = (group.state == "Stable", group.state == "Empty");
    html! { span.badge.good[is_stable].warning[!is_stable && !is_empty] { (group.state) } }
}

fn members(group: &Group, listing: &Listing) -> Markup {
    let (rows, pager) = listing.page("members", &group.members);
    html! {
        div.card.table {
            table #members {
                thead { tr {
                    th { "Consumer id" } th { "Client id" } th { "Host" } th.number { "Partitions" }
                } }
                tbody {
                    @for member in rows {
                        tr {
                            td {
                                (text::name(&member.id))
                                @if let Some(id) = &member.instance_id {
                                    div.muted { "instance " (text::name(id)) }
                                }
                            }
                            td { (text::name(&member.client_id)) }
                            td { (text::name(&member.host)) }
                            td.number { (count(member.assignment.len())) }
                        }
                    }
                }
            }
            @if rows.is_empty() { p.empty { "No consumer is in this group now." } }
        }
        (pager)
    }
}

fn offsets(group: &Group, listing: &Listing) -> Markup {
    let (rows, pager) = listing.page("page", &group.partitions);
    html! {
        div.card.table {
            table #offsets {
                thead { tr {
                    th { "Topic" }
                    @for heading in ["Partition", "Offset", "Log end", "Lag"] { th.number { (heading) } }
                    th { "Consumer id" }
                } }
                tbody {
                    @for partition in rows {
                        tr {
                            td { (text::topic_link(&partition.key.topic)) }
                            td.number { (partition.key.partition) }
                            td.number { (text::offset(partition.committed)) }
                            td.number { (text::offset(partition.end)) }
                            td.number { (known(partition.lag, count)) }
                            td {
                                @if let Some(owner) = group.owner(partition) { (text::name(&owner.id)) }
                                @else { "–" }
                            }
                        }
                    }
                }
            }
            @if rows.is_empty() { p.empty { "It has committed nothing." } }
        }
        (pager)
    }
}

pub async fn delete(admin: Admin, Query(query): Query<GroupQuery>) -> Result<Redirect, Failure> {
    admin.delete_group(&query.id(&admin).await?).await?;
    Ok(Done::GroupDeleted.then("/groups"))
}
