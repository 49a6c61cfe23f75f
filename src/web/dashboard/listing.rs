//! Filters, sorts and pages a long list by the query of its page.

use std::collections::BTreeMap;
use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use maud::{Markup, html};

use super::{address, text};

const ROWS_PER_PAGE: usize = 100;

pub struct Listing {
    path: String,
    query: BTreeMap<String, String>,
    /// In lower case.
    filter: String,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        let query = serde_urlencoded::from_str(parts.uri.query().unwrap_or_default());
        let mut query: BTreeMap<String, String> = query.unwrap_or_default();
        query.remove("done");
        let filter = query.get("filter").map(|text| text.trim().to_lowercase());
        Ok(Self {
            path: parts.uri.path().to_owned(),
            filter: filter.unwrap_or_default(),
            query,
        })
    }
}

impl Listing {
    pub fn matches(&self, text: &str) -> bool {
        self.filter.is_empty() || text.to_lowercase().contains(&self.filter)
    }

    pub fn filter_form(&self, label: &str) -> Markup {
        let is_kept = |(name, _): &(&String, _)| !["filter", "page"].contains(&name.as_str());
        html! {
            form.inline role="search" action=(self.path) {
                @for (name, value) in self.query.iter().filter(is_kept) {
                    input type="hidden" name=(name) value=(value);
                }
                input type="search" name="filter" value=[self.query.get("filter")]
                    placeholder=(label) aria-label=(label) aria-keyshortcuts="/";
                button { "Filter" }
            }
        }
    }

    /// What to say in place of an empty list.
    pub fn nothing(&self, unfiltered: &str) -> Markup {
        let is_filtered = !self.filter.is_empty();
        html! { p.empty { @if is_filtered { "Nothing matches the filter." } @else { (unfiltered) } } }
    }

    pub fn is_sorted_by(&self, column: &str) -> bool {
        self.query.get("sort").is_some_and(|sort| sort == column)
    }

    /// The heading of a column of numbers, which sorts by them, largest first, or stops doing so.
    pub fn sorting_heading(&self, column: &str) -> Markup {
        let is_sorted = self.is_sorted_by(column);
        let href =
            self.address_with(&[("sort", if is_sorted { "" } else { column }), ("page", "")]);
        html! {
            th.number aria-sort=[is_sorted.then_some("descending")] { a href=(href) { (column) } }
        }
    }

    /// The rows of the page that the query's `parameter` asks for, and links to the others.
    pub fn page<'a, T>(&self, parameter: &str, rows: &'a [T]) -> (&'a [T], Markup) {
        let last = rows.len().div_ceil(ROWS_PER_PAGE).max(1);
        let asked = self.query.get(parameter).and_then(|page| page.parse().ok());
        let page = asked.unwrap_or(1_usize).clamp(1, last);
        let shown = (page - 1) * ROWS_PER_PAGE..rows.len().min(page * ROWS_PER_PAGE);
        let others = [
            (1, "First"),
            (page - 1, "Previous"),
            (page + 1, "Next"),
            (last, "Last"),
        ];
        let pager = html! {
            @if last > 1 {
                nav.pager aria-label="Pages" {
                    span.muted {
                        (text::count(shown.start + 1)) "–" (text::count(shown.end))
                        " of " (text::count(rows.len()))
                    }
                    @for (other, label) in others {
                        @if other != page && (1..=last).contains(&other) {
                            a.button href=(self.address_with(&[(parameter, &other.to_string())])) { (label) }
                        }
                    }
                }
            }
        };
        (&rows[shown], pager)
    }

    fn address_with(&self, changes: &[(&str, &str)]) -> String {
        let mut query = self.query.clone();
        for &(name, value) in changes {
            query.insert(name.to_owned(), value.to_owned());
        }
        query.retain(|_, value| !value.is_empty());
        address::with(&self.path, query)
    }
}
