//! The dashboard: pages that are made here from what [`crate::admin`] tells, and a little script.
//!
//! A handler never sees a request that lacks a required login. It returns a [`Page`], which
//! [`admit`] puts into the frame that all pages share.
//!
//! # Limits
//! [`PAGES_AT_ONCE`] pages are worked on at a time, each with connections of its own. A form has
//! arrived before its page takes a turn, so a slow sender holds up no other page.

mod address;
mod configs;
mod group;
mod groups;
mod history;
mod listing;
mod live;
mod login;
mod messages;
mod new_topic;
mod overview;
mod page;
mod plot;
mod reset;
mod text;
mod topic;
mod topics;

use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, FromRequestParts, Request, State};
use axum::http::request::Parts;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get, post};
use axum::{Extension, Router};
use bytes::Bytes;
use maud::html;
use tokio::sync::Semaphore;

use super::access::{Access, Refusal, Visitor};
use super::listener::Peer;
use crate::admin::Admin;
use history::History;
use page::{Failure, Page};

const PAGES_AT_ONCE: usize = 8;

/// Those of resets, which take megabytes while they arrive.
const LARGE_FORMS_AT_ONCE: usize = 4;

pub fn routes(access: &Arc<Access>) -> Router<Arc<Access>> {
    let turns = |count| middleware::from_fn_with_state(Arc::new(Semaphore::new(count)), take_turn);
    let in_turn = (middleware::from_fn(receive_form), turns(PAGES_AT_ONCE));
    let apply = post(reset::apply).layer((
        turns(LARGE_FORMS_AT_ONCE),
        DefaultBodyLimit::max(reset::FORM_SIZE_MAX),
        in_turn.clone(),
    ));
    let style = asset("text/css", include_str!("assets/dashboard.css"));
    let script = asset("text/javascript", include_str!("assets/dashboard.js"));
    let icon = asset("image/svg+xml", include_str!("assets/icon.svg"));
    Router::new()
        .route("/", get(overview::show))
        .route("/live/cluster", get(overview::show_cluster))
        .route("/topics", get(topics::list))
        .route("/topics/new", get(new_topic::show).post(new_topic::create))
        .route("/topic", get(topic::show))
        .route("/topic/partitions", post(topic::add_partitions))
        .route("/topic/delete", post(topic::delete))
        .route("/topic/messages", get(messages::list))
        .route("/topic/message", get(messages::show))
        .route("/groups", get(groups::list))
        .route("/group", get(group::show))
        .route("/group/delete", post(group::delete))
        .route("/group/reset", get(reset::show).post(reset::preview))
        .route("/configs", get(configs::list))
        .route("/config", get(configs::show).post(configs::change))
        .layer(in_turn)
        .route("/group/reset/apply", apply)
        // These ask no broker, and so do not wait behind a slow one.
        .route("/live", get(live::show))
        .route("/topics/plan", get(new_topic::show_plan))
        .fallback(not_found)
        .layer(Extension(Arc::new(History::default())))
        .layer(middleware::from_fn_with_state(access.clone(), admit))
        .route("/login", get(login::show).post(login::log_in))
        .route("/logout", post(login::log_out))
        .route("/assets/dashboard.css", style)
        .route("/assets/dashboard.js", script)
        .route("/assets/icon.svg", icon)
}

async fn admit(State(access): State<Arc<Access>>, mut request: Request, next: Next) -> Response {
    let address = Peer::address(request.extensions());
    let token = login::token(&access, request.headers());
    let Ok(visitor) = access.visitor(address, token).await else {
        return login::demand(&request).into_response();
    };
    let uri = request.uri().clone();
    request.extensions_mut().insert(visitor.clone());
    let mut response = next.run(request).await;
    match response.extensions_mut().remove::<Page>() {
        Some(page) => {
            let framed = page.frame(access.node.config.node_id, visitor.user(), &uri);
            (response.status(), framed).into_response()
        }
        None => response,
    }
}

async fn receive_form(parts: Parts, form: Bytes, next: Next) -> Response {
    next.run(Request::from_parts(parts, form.into())).await
}

async fn take_turn(State(turns): State<Arc<Semaphore>>, request: Request, next: Next) -> Response {
    let _turn = turns.acquire().await;
    next.run(request).await
}

async fn not_found() -> (StatusCode, Page) {
    let body = html! { h1 { "There is no such page" } };
    (StatusCode::NOT_FOUND, Page::new(None, "Not found", body))
}

fn asset(kind: &'static str, contents: &'static str) -> MethodRouter<Arc<Access>> {
    get(move || async move { ([(header::CONTENT_TYPE, kind)], contents) })
}

/// A handler that takes an [`Admin`] gets one that acts as the visitor.
impl<S: Sync> FromRequestParts<S> for Admin {
    type Rejection = Failure;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Failure> {
        let visitor = parts.extensions.get::<Visitor>().ok_or(Refusal::NoLogin)?;
        Ok(visitor.admin().await?)
    }
}
