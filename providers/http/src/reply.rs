use std::fmt;

use cloudbridge_core::{Bytes, Error, ErrorKind, Result};
use reqwest::StatusCode;
use reqwest::header::HeaderMap;
use serde::de::DeserializeOwned;

const MAX_DETAIL_BYTES: usize = 500;

/// A whole response. `Debug` shows only its status.
#[derive(Clone)]
#[non_exhaustive]
pub struct Reply {
    /// The status.
    pub status: StatusCode,
    /// The headers.
    pub headers: HeaderMap,
    /// The body.
    pub body: Bytes,
}

impl Reply {
    /// A header's value, if it is text.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// A header that the reply must have.
    pub fn required(&self, name: &str) -> Result<&str> {
        let problem = || format!("the reply has no {name} header; check the endpoint");
        self.header(name).ok_or_else(|| Error::new(ErrorKind::InvalidData, problem()))
    }

    /// The body as JSON. The error quotes none of it, since it may hold a token or a user's data.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        serde_json::from_slice(&self.body).map_err(|cause| {
            let (line, column) = (cause.line(), cause.column());
            let problem = format!(
                "the reply is not the JSON expected, at {line}:{column}; check the endpoint"
            );
            Error::new(ErrorKind::InvalidData, problem)
        })
    }

    /// What a failure with this status usually means.
    pub fn kind(&self) -> ErrorKind {
        match self.status.as_u16() {
            400 | 422 => ErrorKind::InvalidInput,
            401 | 403 => ErrorKind::Unauthorized,
            404 | 410 => ErrorKind::NotFound,
            408 | 504 => ErrorKind::Timeout,
            409 | 412 => ErrorKind::Conflict,
            413 => ErrorKind::TooLarge,
            429 => ErrorKind::Throttled,
            501 => ErrorKind::Unsupported,
            500..=599 => ErrorKind::Unavailable,
            _ => ErrorKind::Other,
        }
    }

    /// The error for a refusal by `service`, with its own code and words as `detail`.
    pub fn error(&self, kind: ErrorKind, service: &str, detail: &str) -> Error {
        let detail = detail[..detail.floor_char_boundary(MAX_DETAIL_BYTES)].trim();
        let detail = detail.replace(char::is_control, " ");
        let colon = if detail.is_empty() { "" } else { ": " };
        Error::new(kind, format!("{service} answered {}{colon}{detail}", self.status))
    }
}

impl fmt::Debug for Reply {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reply").field("status", &self.status).finish_non_exhaustive()
    }
}
