//! Writes an object whole, or through a resumable upload.

use std::sync::OnceLock;

use cloudbridge_core::object::{
    Commit, Encryption, Location, Part, Precondition, Upload, WriteOptions,
};
use cloudbridge_core::{Error, ErrorKind, Result, async_trait};
use cloudbridge_http::reqwest::{Method, RequestBuilder, StatusCode};
use cloudbridge_http::{Reply, objects};
use serde_json::{Value, json};
use uuid::Uuid;

use super::Resource;
use crate::rest::Rest;

/// The request that starts an upload of this kind, and the object's description.
fn start(
    rest: &Rest,
    kind: &str,
    at: &Location,
    options: &WriteOptions,
) -> Result<(RequestBuilder, Value)> {
    objects::segment(&at.key)?;
    let generation = match &options.precondition {
        Precondition::Always => None,
        Precondition::Absent => Some("0"),
        Precondition::Matches(etag) if etag.parse::<u64>().is_ok_and(|it| it > 0) => Some(&**etag),
        Precondition::Matches(_) => {
            return Err(Error::new(ErrorKind::Conflict, "the ETag to match is no generation"));
        }
    };
    let key = match &options.encryption {
        Some(Encryption::Key(key)) => Some(&**key),
        _ => None,
    };
    let request = rest.request(Method::POST, &format!("/upload/storage/v1/b/{}/o", at.bucket));
    let request = request.query(&[
        ("uploadType", Some(kind)),
        ("ifGenerationMatch", generation),
        ("kmsKeyName", key),
        ("predefinedAcl", options.acl.as_deref()),
    ]);

    let metadata = &options.metadata;
    let mut description = json!({ "name": at.key, "metadata": metadata.user });
    for (name, value) in [
        ("contentType", &metadata.content_type),
        ("cacheControl", &metadata.cache_control),
        ("contentDisposition", &metadata.content_disposition),
        ("contentEncoding", &metadata.content_encoding),
        ("contentLanguage", &metadata.content_language),
        ("storageClass", &options.storage_class),
    ] {
        if let Some(value) = value {
            description[name] = json!(value);
        }
    }
    Ok((request, description))
}

fn media_type(options: &WriteOptions) -> &str {
    options.metadata.content_type.as_deref().unwrap_or("application/octet-stream")
}

fn commit(rest: &Rest, reply: Reply) -> Result<Commit> {
    let Resource { generation, .. } = rest.checked(reply)?.json()?;
    Ok(Commit::new(generation.clone(), Some(generation)))
}

pub(super) async fn put(
    rest: &Rest,
    at: &Location,
    body: &[u8],
    options: &WriteOptions,
) -> Result<Commit> {
    let (request, description) = start(rest, "multipart", at, options)?;
    let (boundary, media) = (Uuid::new_v4().simple(), media_type(options));
    let head = format!(
        "--{boundary}\r\nContent-Type: application/json; charset=UTF-8\r\n\r\n{description}\r\n\
         --{boundary}\r\nContent-Type: {media}\r\n\r\n"
    );
    let whole = [head.as_bytes(), body, format!("\r\n--{boundary}--").as_bytes()].concat();
    let request = request.header("content-type", format!("multipart/related; boundary={boundary}"));
    commit(rest, rest.send(request.body(whole)).await?)
}

pub(super) struct Session {
    rest: Rest,
    path: String,
    /// Kept for `finish`, because sending it commits.
    last: OnceLock<Part>,
}

impl Session {
    pub(super) async fn begin(rest: &Rest, at: &Location, options: &WriteOptions) -> Result<Self> {
        let (request, description) = start(rest, "resumable", at, options)?;
        let request = request.header("x-upload-content-type", media_type(options));
        let reply = rest.checked(rest.send(request.json(&description)).await?)?;
        // Only the path is taken, so that neither credentials nor data can go to another host.
        let url = reply.required("location")?;
        let path = url.find("/upload/").map(|start| url[start..].to_owned()).ok_or_else(|| {
            Error::new(ErrorKind::InvalidData, "the reply names no upload; check the endpoint")
        })?;
        Ok(Self { rest: rest.clone(), path, last: OnceLock::new() })
    }

    /// The server passes over what it already has, so a part can be sent again.
    async fn send(&self, part: Part, total: &str) -> Result<Reply> {
        let span = format!("bytes {}-{}/{total}", part.offset, end_of(&part) - 1);
        let request = self.rest.request(Method::PUT, &self.path).header("content-range", span);
        self.rest.send(request.body(part.bytes)).await
    }

    fn unfinished(&self, reply: &Reply) -> Error {
        match reply.status {
            StatusCode::PERMANENT_REDIRECT => {
                Error::new(ErrorKind::Unavailable, "Cloud Storage kept only some of a part")
            }
            _ => self.rest.refusal(reply),
        }
    }
}

fn end_of(part: &Part) -> u64 {
    part.offset + part.bytes.len() as u64
}

#[async_trait]
impl Upload for Session {
    async fn part(&self, part: Part) -> Result<String> {
        if part.is_last {
            self.last.get_or_init(|| part);
            return Ok(String::new());
        }
        let all_so_far = objects::range(&(0..end_of(&part)));
        let reply = self.send(part, "*").await?;
        let is_kept = reply.header("range") == Some(&all_so_far);
        if is_kept { Ok(String::new()) } else { Err(self.unfinished(&reply)) }
    }

    async fn finish(&self, _: Vec<String>) -> Result<Commit> {
        let early = || Error::new(ErrorKind::InvalidInput, "the upload has no last part");
        let last = self.last.get().cloned().ok_or_else(early)?;
        let total = end_of(&last).to_string();
        match self.send(last, &total).await? {
            reply if reply.status.is_success() => commit(&self.rest, reply),
            reply => Err(self.unfinished(&reply)),
        }
    }

    async fn abort(&self) -> Result<()> {
        let request = self.rest.request(Method::DELETE, &self.path).header("content-length", 0);
        let reply = self.rest.send(request).await?;
        // 499 is how Cloud Storage says that it has done so.
        match (reply.status.as_u16(), reply.kind()) {
            (499, _) | (_, ErrorKind::NotFound | ErrorKind::Conflict) => Ok(()),
            _ => self.rest.checked(reply).map(drop),
        }
    }
}
