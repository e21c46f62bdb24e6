//! What object stores have in common over HTTP.

use std::ops::Range;

use cloudbridge_core::object::{Chunk, Commit, ObjectInfo};
use cloudbridge_core::{Error, ErrorKind, Result};
use reqwest::StatusCode;

use crate::{Reply, encode};

/// A key as one segment of a path.
pub fn segment(key: &str) -> Result<String> {
    if matches!(key, "." | "..") {
        let problem = "this store cannot have `.` or `..` as a segment of a key; rename it";
        return Err(Error::new(ErrorKind::InvalidInput, problem));
    }
    Ok(encode(key))
}

/// The value of a `Range` header.
pub fn range(range: &Range<u64>) -> String {
    format!("bytes={}-{}", range.start, range.end - 1)
}

/// Whether a ranged read started at or past the object's end.
pub fn is_past_end(reply: &Reply) -> bool {
    reply.status == StatusCode::RANGE_NOT_SATISFIABLE
}

/// What a successful read of `range` has brought, from an object with this ETag.
pub fn chunk(reply: &Reply, range: &Range<u64>, etag: String) -> Result<Option<Chunk>> {
    let (bytes, size) = match reply.header("content-range") {
        Some(span) => (reply.body.clone(), number(span.rsplit('/').next().unwrap_or(span))?),
        // HTTP lets a server pass over the range, as some do for an empty object.
        None => {
            let clamp = |at: u64| at.min(reply.body.len() as u64) as usize;
            (reply.body.slice(clamp(range.start)..clamp(range.end)), reply.body.len() as u64)
        }
    };
    Ok((range.start < size).then(|| Chunk::new(bytes, size, etag)))
}

/// The `ETag` header, without its quotes.
pub fn etag(reply: &Reply) -> Result<String> {
    Ok(reply.required("etag")?.trim_matches('"').to_owned())
}

/// What the reply to a write tells.
pub fn commit(reply: &Reply, version_header: &str) -> Result<Commit> {
    Ok(Commit::new(etag(reply)?, reply.header(version_header).map(str::to_owned)))
}

/// What a `HEAD` tells. The headers of user metadata start with `user_prefix`.
pub fn info(reply: &Reply, user_prefix: &str) -> Result<ObjectInfo> {
    let size = number(reply.required("content-length")?)?;
    let modified = reply.header("last-modified").and_then(|it| httpdate::parse_http_date(it).ok());
    let mut info = ObjectInfo::new(size, etag(reply)?, modified);
    let header = |name| reply.header(name).map(str::to_owned);
    info.metadata.content_type = header("content-type");
    info.metadata.cache_control = header("cache-control");
    info.metadata.content_disposition = header("content-disposition");
    info.metadata.content_encoding = header("content-encoding");
    info.metadata.content_language = header("content-language");
    for (name, value) in &reply.headers {
        if let Some(name) = name.as_str().strip_prefix(user_prefix) {
            let value = String::from_utf8_lossy(value.as_bytes()).into_owned();
            info.metadata.user.insert(name.to_owned(), value);
        }
    }
    Ok(info)
}

/// A size that a store has written as text.
pub fn number(text: &str) -> Result<u64> {
    let problem = "the reply has a size that is no number; check the endpoint";
    text.parse().map_err(|cause| Error::new(ErrorKind::InvalidData, problem).with_source(cause))
}
