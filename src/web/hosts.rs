//! Refuses requests that were addressed to some other host.
//!
//! A web page can point its own domain at 127.0.0.1 and then read a loopback listener
//! through the browser (DNS rebinding). Its requests still carry that domain as `Host`.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const REFUSAL: &str = "Address this broker by IP, as localhost, or by a name in its listeners.\n";

pub async fn refuse_foreign(
    State(names): State<Arc<[String]>>,
    request: Request,
    next: Next,
) -> Response {
    let host = request.headers().get(header::HOST);
    let authority = host.and_then(|host| Authority::try_from(host.as_bytes()).ok());
    if authority.is_some_and(|authority| is_ours(authority.host(), &names)) {
        next.run(request).await
    } else {
        (StatusCode::FORBIDDEN, REFUSAL).into_response()
    }
}

fn is_ours(host: &str, names: &[String]) -> bool {
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
        || names.any(|name| name.eq_ignore_ascii_case(host))
}
