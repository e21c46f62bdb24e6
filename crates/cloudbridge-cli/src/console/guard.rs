//! Admits only the operator's own page: not another site in their browser, nor another local user.

use axum::extract::{Request, State};
use axum::http::header::{self, HeaderName};
use axum::http::uri::Authority;
use axum::http::{HeaderValue, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use subtle::ConstantTimeEq;

use super::{Refusal, Shared};

pub(super) async fn admit(State(app): Shared, request: Request, next: Next) -> Response {
    let mut response = match check(&request, &app.token) {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    for (name, value) in [
        (header::CACHE_CONTROL, "no-store"),
        (header::REFERRER_POLICY, "same-origin"),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}

fn check(request: &Request, token: &str) -> Result<(), Refusal> {
    let text = |name: HeaderName| Some(request.headers().get(name)?.to_str().unwrap_or_default());
    let forbidden = |why| Err(Refusal::new(StatusCode::FORBIDDEN, why));

    // A site can point its own name at loopback. Any port will do, for the sake of SSH tunnels.
    let host = text(header::HOST).unwrap_or_default();
    let name = host.parse::<Authority>().map(|it| it.host().to_ascii_lowercase());
    if !matches!(name.as_deref(), Ok("127.0.0.1" | "localhost" | "[::1]")) {
        return forbidden("the console answers only as 127.0.0.1 or localhost");
    }
    if text(header::ORIGIN).is_some_and(|origin| origin.strip_prefix("http://") != Some(host)) {
        return forbidden("the console answers only its own page");
    }

    let mut pairs = request.uri().query().unwrap_or_default().split('&');
    let given = text(header::AUTHORIZATION).and_then(|value| value.strip_prefix("Bearer "));
    let given = given.or_else(|| pairs.find_map(|pair| pair.strip_prefix("token=")));
    if !bool::from(given.unwrap_or_default().as_bytes().ct_eq(token.as_bytes())) {
        let why =
            "the token is missing or old; open the address that `cloudbridge console` printed";
        return Err(Refusal::new(StatusCode::UNAUTHORIZED, why));
    }
    Ok(())
}
