//! The page and its files, which are part of the binary.

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE};
use axum::response::{Html, IntoResponse};
use serde_json::{Map, json};

use super::Shared;

macro_rules! embedded {
    ($($name:literal),* $(,)?) => {
        &[$(($name, include_str!(concat!("page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embedded![
    "api.js",
    "app.js",
    "causes.js",
    "chart.js",
    "depths.js",
    "dialog.js",
    "dom.js",
    "letter.js",
    "operations.js",
    "outbox.js",
    "queue.js",
    "queues.js",
    "streams.js",
    "style.css",
    "views.css",
];

pub(super) async fn page(State(app): Shared) -> impl IntoResponse {
    // With this map a module's imports carry the token, like every other request.
    let with_token = |(name, _): &(&str, _)| {
        (format!("/assets/{name}"), json!(format!("/assets/{name}?token={}", app.token)))
    };
    let imports = json!({ "imports": Map::from_iter(FILES.iter().map(with_token)) });
    let page = include_str!("page/index.html")
        .replace("$IMPORTS", &imports.to_string())
        .replace("$TOKEN", &app.token)
        .replace("$NONCE", &app.nonce);
    // Trusted types make the browser refuse any attempt of our own to treat text as markup.
    let policy = format!(
        "default-src 'none'; script-src 'self' 'nonce-{}'; style-src 'self'; connect-src 'self'; \
         img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
         require-trusted-types-for 'script'",
        app.nonce
    );
    ([(CONTENT_SECURITY_POLICY, policy)], Html(page))
}

pub(super) async fn asset(Path(name): Path<String>) -> impl IntoResponse {
    let kind = if name.ends_with(".css") { "text/css" } else { "text/javascript" };
    let found = FILES.iter().find(|(known, _)| *known == name).ok_or(StatusCode::NOT_FOUND);
    found.map(|(_, text)| ([(CONTENT_TYPE, format!("{kind}; charset=utf-8"))], *text))
}
