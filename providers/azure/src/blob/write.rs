//! Writes a block blob whole, or as blocks and then their list.

use base64::prelude::{BASE64_STANDARD, Engine};
use cloudbridge_core::object::{
    Commit, Encryption, Location, Part, Precondition, Upload, WriteOptions,
};
use cloudbridge_core::{Bytes, Error, ErrorKind, Result, async_trait};
use cloudbridge_http::reqwest::{Method, RequestBuilder};
use cloudbridge_http::{encode, objects};
use uuid::Uuid;

use super::{Blobs, USER_PREFIX, with_body};

pub(super) struct Draft {
    blobs: Blobs,
    url: String,
    options: WriteOptions,
    /// Keeps its blocks apart from those of another write of the same blob.
    id: Uuid,
}

impl Draft {
    pub(super) fn new(blobs: &Blobs, at: &Location, options: &WriteOptions) -> Result<Self> {
        let is_illegal = |name: &&String| name.contains('-') || name.starts_with(char::is_numeric);
        if let Some(name) = options.metadata.user.keys().find(is_illegal) {
            let problem = format!(
                "on Azure the metadata name {name:?} cannot have a `-` or start with a digit"
            );
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        let (url, options) = (blobs.url(at)?, options.clone());
        Ok(Self { blobs: blobs.clone(), url, options, id: Uuid::new_v4() })
    }

    pub(super) async fn put(&self, body: Bytes) -> Result<Commit> {
        self.commit(self.request("", body).header("x-ms-blob-type", "BlockBlob")).await
    }

    fn request(&self, query: &str, body: Bytes) -> RequestBuilder {
        let request = self.blobs.request(Method::PUT, &format!("{}{query}", self.url));
        match (&self.options.encryption, with_body(request, body)) {
            (Some(Encryption::Key(scope)), request) => {
                request.header("x-ms-encryption-scope", scope)
            }
            (_, request) => request,
        }
    }

    async fn commit(&self, mut request: RequestBuilder) -> Result<Commit> {
        let WriteOptions { metadata, storage_class, tags, precondition, .. } = &self.options;
        for (name, value) in metadata.headers() {
            request = request.header(format!("x-ms-blob-{name}"), value);
        }
        for (name, value) in &metadata.user {
            request = request.header(format!("{USER_PREFIX}{name}"), value);
        }
        if let Some(tier) = storage_class {
            request = request.header("x-ms-access-tier", tier);
        }
        if !tags.is_empty() {
            let pairs = tags.iter().map(|(name, value)| [encode(name), encode(value)].join("="));
            request = request.header("x-ms-tags", Vec::from_iter(pairs).join("&"));
        }
        request = match precondition {
            Precondition::Always => request,
            Precondition::Absent => request.header("if-none-match", "*"),
            Precondition::Matches(etag) => request.header("if-match", format!("\"{etag}\"")),
        };
        objects::commit(&self.blobs.call(request).await?, "x-ms-version-id")
    }
}

#[async_trait]
impl Upload for Draft {
    async fn part(&self, part: Part) -> Result<String> {
        // All ids of a blob must have one length.
        let id = BASE64_STANDARD.encode(format!("{}{:05}", self.id.simple(), part.number));
        let query = format!("?comp=block&blockid={}", encode(&id));
        self.blobs.call(self.request(&query, part.bytes)).await.map(|_| id)
    }

    async fn finish(&self, receipts: Vec<String>) -> Result<Commit> {
        let blocks = String::from_iter(receipts.iter().map(|id| format!("<Latest>{id}</Latest>")));
        let list =
            format!(r#"<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>"#);
        self.commit(self.request("?comp=blocklist", list.into())).await
    }

    /// No call discards blocks. Azure does so after a week, or at the blob's next write.
    async fn abort(&self) -> Result<()> {
        Ok(())
    }
}
