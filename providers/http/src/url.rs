use std::net::IpAddr;

use cloudbridge_core::{Error, ErrorKind, Result};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Url;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// `text` as one path segment or query value. A segment must not be `.` or `..`, which a URL drops
/// however they are written.
pub fn encode(text: &str) -> String {
    utf8_percent_encode(text, RESERVED).to_string()
}

/// The setting `key` as a base URL, without a trailing slash. The error does not repeat the value.
pub fn endpoint(key: &str, value: &str) -> Result<String> {
    let is_plain = |url: &Url| {
        matches!(url.scheme(), "http" | "https")
            && url.username().is_empty()
            && url.password().or(url.query()).or(url.fragment()).is_none()
    };
    let url = Url::parse(value).ok().filter(is_plain).ok_or_else(|| {
        let problem = "expected a URL such as https://host, with no user, password or query";
        Error::new(ErrorKind::Config, format!("{key}: {problem}"))
    })?;
    Ok(url.as_str().trim_end_matches('/').to_owned())
}

/// Whether what is sent to `url` is encrypted, or stays on this machine.
pub fn is_private(url: &str) -> bool {
    let is_local = |host: &str| {
        let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
        host == "localhost" || address.is_ok_and(|address| address.is_loopback())
    };
    Url::parse(url).is_ok_and(|url| {
        matches!(url.scheme(), "https" | "amqps") || url.host_str().is_some_and(is_local)
    })
}
