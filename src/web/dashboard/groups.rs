//! The list of consumer groups.

use std::cmp::Reverse;

use maud::{Markup, html};

use super::listing::Listing;
use super::page::{Failure, Page, Section};
use super::text::{self, count, known};
use super::{address, group};
use crate::admin::{Admin, Group};

const TOPICS_SHOWN_MAX: usize = 3;

pub async fn list(admin: Admin, listing: Listing) -> Result<Page, Failure> {
    let mut groups = admin.groups().await?;
    groups.retain(|it| listing.matches(&it.id) || it.topics().iter().any(|it| listing.matches(it)));
    if listing.is_sorted_by("Lag") {
        groups.sort_by_cached_key(|group| Reverse(group.lag()));
    } else if listing.is_sorted_by("Members") {
        groups.sort_by_key(|group| Reverse(group.members.len()));
    }
    let (rows, pager) = listing.page("page", &groups);
    let body = html! {
        div.heading {
            h1 { "Groups" }
            div.actions { (listing.filter_form("Group or topic")) }
        }
        div.card.table {
            table #groups {
                thead { tr {
                    th { "Group" } th { "State" } th { "Topics" }
                    (listing.sorting_heading("Members")) (listing.sorting_heading("Lag"))
                } }
                tbody { @for group in rows { (row(group)) } }
            }
            @if rows.is_empty() {
                (listing.nothing("There are no groups to show. One appears when a consumer joins it."))
            }
        }
        (pager)
    };
    Ok(Page::new(Section::Groups, "Groups", body))
}

fn row(group: &Group) -> Markup {
    let topics = group.topics();
    html! {
        tr {
            td { a href=(address::of_group("/group", &group.id)) { (text::name(&group.id)) } }
            td { (group::state(group)) }
            td {
                @for (place, topic) in topics.iter().take(TOPICS_SHOWN_MAX).enumerate() {
                    @if place > 0 { ", " }
                    (text::topic_link(topic))
                }
                @if topics.len() > TOPICS_SHOWN_MAX {
                    span.muted { " and " (count(topics.len() - TOPICS_SHOWN_MAX)) " more" }
                }
            }
            td.number { (count(group.members.len())) }
            td.number { (known(group.lag(), count)) }
        }
    }
}
