//! What a handler returns, and the frame around every page.

use axum::Extension;
use axum::extract::Query;
use axum::http::{StatusCode, Uri};
use axum::response::{Html, IntoResponse, Redirect, Response};
use maud::{DOCTYPE, Markup, Render, html};
use serde::{Deserialize, Serialize};

use super::{address, text};
use crate::admin::AdminError;
use crate::admin::text::shown;
use crate::model::NodeId;
use crate::web::access::Refusal;

#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Cluster,
    Topics,
    Groups,
}

#[derive(Clone)]
pub struct Page {
    section: Option<Section>,
    title: String,
    body: Markup,
}

impl Page {
    pub fn new(section: impl Into<Option<Section>>, title: &str, body: Markup) -> Self {
        Self {
            section: section.into(),
            title: shown(text::clipped(title)).into_owned(),
            body,
        }
    }

    /// The whole document, as `user` is shown it at `uri`.
    pub fn frame(self, node: NodeId, user: Option<&str>, uri: &Uri) -> Html<String> {
        let sections = [
            (Section::Cluster, "/", "Cluster"),
            (Section::Topics, "/topics", "Topics"),
            (Section::Groups, "/groups", "Groups"),
        ];
        let body = html! {
            a.skip href="#main" { "Skip to the content" }
            header.bar {
                a.brand href="/" { (logo()) }
                nav aria-label="Sections" {
                    @for (section, href, label) in sections {
                        a href=(href) aria-current=[current(self.section == Some(section))] { (label) }
                    }
                }
                span.muted { "Node " (node.0) }
                @if let Some(user) = user {
                    form.inline method="post" action="/logout" {
                        (text::name(user))
                        button { "Log out" }
                    }
                }
            }
            main #main {
                @if let Ok(Query(Outcome { done })) = Query::try_from_uri(uri) {
                    p.notice.good role="status" { (done.sentence()) }
                }
                (self.body)
            }
        };
        document(&self.title, body)
    }
}

impl IntoResponse for Page {
    fn into_response(self) -> Response {
        Extension(self).into_response()
    }
}

pub fn document(title: &str, body: Markup) -> Html<String> {
    let document = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { (title) " · corelog" }
                link rel="icon" href="/assets/icon.svg";
                link rel="stylesheet" href="/assets/dashboard.css";
                script type="module" src="/assets/dashboard.js" {}
            }
            body { (body) }
        }
    };
    Html(document.into_string())
}

pub fn logo() -> Markup {
    html! { img src="/assets/icon.svg" alt="" width="24" height="24"; "corelog" }
}

/// The value of `aria-current`.
pub fn current(is_current: bool) -> Option<&'static str> {
    is_current.then_some("page")
}

/// One of a row of headline figures, in a `dl.figures`.
pub fn figure(label: &str, value: impl Render) -> Markup {
    html! { div { dt { (label) } dd { (value) } } }
}

/// The field `name`, which offers each of `choices` with its value in the form and its label.
pub fn select<T: PartialEq>(name: &str, choices: &[(T, &str, &str)], chosen: T) -> Markup {
    html! {
        select name=(name) {
            @for (choice, value, label) in choices {
                option value=(value) selected[*choice == chosen] { (label) }
            }
        }
    }
}

/// A change that was made. The next page's address names it, so no link can put words there.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Done {
    TopicCreated,
    TopicDeleted,
    PartitionsAdded,
    ConfigChanged,
    OffsetsReset,
    GroupDeleted,
}

#[derive(Serialize, Deserialize)]
struct Outcome {
    done: Done,
}

impl Done {
    /// Sends the browser on to `next`, so that a reload repeats nothing.
    pub fn then(self, next: &str) -> Redirect {
        Redirect::to(&address::with(next, Outcome { done: self }))
    }

    fn sentence(self) -> &'static str {
        match self {
            Self::TopicCreated => "The topic was created.",
            Self::TopicDeleted => "The topic was deleted.",
            Self::PartitionsAdded => "The partitions were added.",
            Self::ConfigChanged => "The config was changed.",
            Self::OffsetsReset => "The offsets were reset.",
            Self::GroupDeleted => "The group was deleted.",
        }
    }
}

/// Why a page cannot be shown or a change was not made. It is a page itself, or a part of one.
pub struct Failure(Refusal);

impl Failure {
    pub fn invalid(cause: impl ToString) -> Self {
        AdminError::Invalid(cause.to_string()).into()
    }

    pub fn status(&self) -> StatusCode {
        self.0.status()
    }
}

impl<Cause: Into<Refusal>> From<Cause> for Failure {
    fn from(cause: Cause) -> Self {
        Self(cause.into())
    }
}

impl Render for Failure {
    fn render(&self) -> Markup {
        html! { p.notice.bad role="alert" { (shown(&self.0.to_string())) } }
    }
}

impl IntoResponse for Failure {
    fn into_response(self) -> Response {
        let title = match self.status() {
            StatusCode::FORBIDDEN => "Not allowed",
            StatusCode::NOT_FOUND => "Not found",
            status if status.is_server_error() => "The cluster did not answer",
            _ => "That did not work",
        };
        let page = Page::new(None, title, html! { h1 { (title) } (self) });
        (self.status(), page).into_response()
    }
}
