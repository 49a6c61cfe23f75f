//! The login form, and the cookie that carries a session's token.

use std::sync::Arc;

use axum::Form;
use axum::extract::{ConnectInfo, Query, Request, State};
use axum::http::uri::PathAndQuery;
use axum::http::{HeaderMap, Method, header};
use axum::response::{Html, IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use maud::html;
use serde::Deserialize;
use uuid::Uuid;

use super::address;
use super::page::{Failure, document, logo};
use crate::web::access::Access;
use crate::web::listener::Peer;
use crate::web::origins::came_by_https;

#[derive(Deserialize)]
pub struct Destination {
    next: Option<String>,
}

#[derive(Deserialize)]
pub struct Credentials {
    user: String,
    password: String,
}

impl Destination {
    /// Always a page of this dashboard. Browsers take `//host` and `/\host` for another site.
    fn path(&self) -> &str {
        let is_ours = |next: &&str| {
            (next.strip_prefix('/')).is_some_and(|rest| !rest.starts_with(['/', '\\']))
                && next.is_ascii()
                && next.parse::<PathAndQuery>().is_ok_and(|it| it == **next)
        };
        self.next.as_deref().filter(is_ours).unwrap_or("/")
    }
}

/// Sends a request that lacks a login to the form, which sends it back if it only reads.
pub fn demand(request: &Request) -> Redirect {
    match request.uri().path_and_query() {
        Some(next) if request.method() == Method::GET && next != "/" => {
            Redirect::to(&address::with("/login", [("next", next.as_str())]))
        }
        _ => Redirect::to("/login"),
    }
}

pub fn token(access: &Access, headers: &HeaderMap) -> Option<Uuid> {
    let (name, lines) = (cookie_name(access), headers.get_all(header::COOKIE));
    let lines = lines
        .iter()
        .map(|it| String::from_utf8_lossy(it.as_bytes()));
    let mut cookies = lines.flat_map(Cookie::split_parse).flatten();
    cookies.find(|it| it.name() == name)?.value().parse().ok()
}

/// Browsers share cookies among a host's ports, on which several nodes may listen.
fn cookie_name(access: &Access) -> String {
    format!("corelog-session-{}", access.node.config.node_id)
}

pub async fn show(
    State(access): State<Arc<Access>>,
    Query(destination): Query<Destination>,
) -> Response {
    match access.requires_login() {
        true => form(&access, &destination, "", None).into_response(),
        false => Redirect::to(destination.path()).into_response(),
    }
}

pub async fn log_in(
    State(access): State<Arc<Access>>,
    ConnectInfo(Peer(address)): ConnectInfo<Peer>,
    Query(destination): Query<Destination>,
    headers: HeaderMap,
    Form(Credentials { user, password }): Form<Credentials>,
) -> Response {
    match access.log_in(address, &user, &password).await {
        Ok(token) => {
            let cookie = Cookie::build((cookie_name(&access), token.to_string()))
                .path("/")
                .http_only(true)
                .same_site(SameSite::Strict)
                .secure(came_by_https(&headers));
            let set = [(header::SET_COOKIE, cookie.to_string())];
            (set, Redirect::to(destination.path())).into_response()
        }
        Err(refusal) => {
            let status = refusal.status();
            let form = form(&access, &destination, &user, Some(refusal.into()));
            (status, form).into_response()
        }
    }
}

pub async fn log_out(State(access): State<Arc<Access>>, headers: HeaderMap) -> impl IntoResponse {
    if let Some(token) = token(&access, &headers) {
        access.log_out(token).await;
    }
    let removal = Cookie::build(cookie_name(&access)).path("/").removal();
    let set = [(header::SET_COOKIE, removal.to_string())];
    (set, Redirect::to("/login"))
}

fn form(
    access: &Access,
    destination: &Destination,
    user: &str,
    failure: Option<Failure>,
) -> Html<String> {
    let action = address::with("/login", [("next", destination.path())]);
    let body = html! {
        main.login {
            h1.brand { (logo()) }
            @if let Some(failure) = failure { (failure) }
            form.card.stack method="post" action=(action) {
                label {
                    "User"
                    input name="user" value=(user) required autofocus[user.is_empty()]
                        autocomplete="username" autocapitalize="none";
                }
                label {
                    "Password"
                    input type="password" name="password" required autofocus[!user.is_empty()]
                        autocomplete="current-password";
                }
                button.primary { "Log in" }
            }
            @if access.is_exposed {
                p.notice.warning data-unless-private {
                    "Over plain HTTP, your password crosses the network unencrypted. \
                     Use an SSH tunnel, or a proxy that adds TLS."
                }
            }
            p.muted {
                @if access.has_password_listener() {
                    "Log in as a Kafka user of this cluster. You can do here what your ACLs allow."
                } @else {
                    "No listener of this broker takes a password alone, so only SCRAM users can \
                     log in. If there are none, start it with "
                    code { "corelog.scram.users=SCRAM-SHA-512=[name=admin,password=…]" }
                }
            }
        }
    };
    document("Log in", body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_leads_only_to_pages_of_this_dashboard() {
        let path = |next: &str| {
            let next = Some(next.to_owned());
            Destination { next }.path().to_owned()
        };
        assert_eq!(path("/group?id=a%2Fb"), "/group?id=a%2Fb");
        for next in [
            "",
            "//x.example",
            "/\\x.example",
            "/\t/x.example",
            "http://x",
            "/#\n",
        ] {
            assert_eq!(path(next), "/", "{next:?}");
        }
    }
}
