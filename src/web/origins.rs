//! Keeps other web sites from using the listener through a visitor's browser.
//!
//! A page can point its own domain at 127.0.0.1 and then read a loopback listener (DNS
//! rebinding), but its requests carry that domain as `Host`. It can post a form here, but that
//! carries its `Origin`. And the answers forbid browsers to load anything from elsewhere, to run
//! any script but the dashboard's file, or to show them inside another site.

use std::net::IpAddr;
use std::sync::Arc;

use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

const FOREIGN_HOST: &str = "Address this broker by IP, as localhost, or by a name in its listeners \
                            or in corelog.http.host.names.\n";
const FOREIGN_ORIGIN: &str = "This request came from another site's page.\n";

const RESTRICTIONS: [(&str, &str); 5] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; \
         connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    ("cross-origin-resource-policy", "same-origin"),
    ("x-content-type-options", "nosniff"),
    // With no referrer at all, browsers send our own forms with `Origin: null`.
    ("referrer-policy", "same-origin"),
    ("cache-control", "no-store"),
];

/// `names` are those by which the broker is known, besides its addresses and `localhost`.
pub async fn refuse_foreign(
    State(names): State<Arc<[String]>>,
    request: Request,
    next: Next,
) -> Response {
    let mut response = match check(request.method(), request.headers(), &names) {
        Ok(()) => next.run(request).await,
        Err(refusal) => (StatusCode::FORBIDDEN, refusal).into_response(),
    };
    for (name, value) in RESTRICTIONS {
        (response.headers_mut().entry(name)).or_insert(HeaderValue::from_static(value));
    }
    response
}

/// Whether a form was sent by HTTPS, to a proxy in front of the listener.
pub fn came_by_https(headers: &HeaderMap) -> bool {
    text(headers, header::ORIGIN).is_some_and(|origin| origin.starts_with("https://"))
}

fn check(method: &Method, headers: &HeaderMap, names: &[String]) -> Result<(), &'static str> {
    let host = text(headers, header::HOST).filter(|host| is_ours(host, names));
    let host = host.ok_or(FOREIGN_HOST)?;
    let is_own = |origin: &str| {
        let site = (origin.strip_prefix("http://")).or(origin.strip_prefix("https://"));
        site.is_some_and(|site| site.eq_ignore_ascii_case(host))
    };
    // Browsers send no origin for an image or a script, but say whose page wants it.
    let is_from_elsewhere = matches!(
        text(headers, "sec-fetch-site"),
        Some("cross-site" | "same-site")
    );
    let is_link = method == Method::GET && text(headers, "sec-fetch-dest") == Some("document");
    match text(headers, header::ORIGIN).is_none_or(is_own) && (!is_from_elsewhere || is_link) {
        true => Ok(()),
        false => Err(FOREIGN_ORIGIN),
    }
}

fn is_ours(host_and_port: &str, names: &[String]) -> bool {
    let mut names = names.iter().map(String::as_str).chain(["localhost"]);
    Authority::try_from(host_and_port).is_ok_and(|authority| {
        let host = authority.host();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || names.any(|name| name.eq_ignore_ascii_case(host))
    })
}

/// A header that is not ASCII reads as empty, which matches nothing.
fn text(headers: &HeaderMap, name: impl header::AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(method: Method, pairs: &[(&'static str, &str)]) -> Result<(), &'static str> {
        let mut headers = HeaderMap::new();
        for &(name, value) in pairs {
            headers.insert(name, value.parse().unwrap());
        }
        check(&method, &headers, &["broker.example".into()])
    }

    #[test]
    fn only_requests_that_name_this_broker_are_answered() {
        for host in ["127.0.0.1:1", "[::1]:1", "LOCALHOST", "broker.example:80"] {
            assert_eq!(verdict(Method::GET, &[("host", host)]), Ok(()), "{host}");
        }
        for host in [
            "other.example",
            "localhost.example",
            "127.0.0.1.example",
            "",
        ] {
            assert_eq!(verdict(Method::GET, &[("host", host)]), Err(FOREIGN_HOST));
        }
        assert_eq!(verdict(Method::GET, &[]), Err(FOREIGN_HOST));
    }

    #[test]
    fn an_origin_must_be_the_host_that_was_asked() {
        let post = |origin| verdict(Method::POST, &[("host", "localhost:1"), ("origin", origin)]);
        assert_eq!(post("http://localhost:1"), Ok(()));
        assert_eq!(post("https://localhost:1"), Ok(()));
        for origin in ["http://localhost:2", "http://other.example", "null", ""] {
            assert_eq!(post(origin), Err(FOREIGN_ORIGIN), "{origin}");
        }
    }

    #[test]
    fn another_site_may_link_here_but_embed_and_post_nothing() {
        let from_elsewhere = |method, kind| {
            let (site, kind) = (("sec-fetch-site", "cross-site"), ("sec-fetch-dest", kind));
            verdict(method, &[("host", "localhost"), site, kind])
        };
        assert_eq!(from_elsewhere(Method::GET, "document"), Ok(()));
        assert_eq!(from_elsewhere(Method::GET, "image"), Err(FOREIGN_ORIGIN));
        assert_eq!(
            from_elsewhere(Method::POST, "document"),
            Err(FOREIGN_ORIGIN)
        );
    }
}
