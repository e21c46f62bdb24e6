//! Writes an object whole, or as a multipart upload.

use std::collections::BTreeMap;
use std::sync::Arc;

use cloudbridge_core::object::{
    Commit, Encryption, Location, Part, Precondition, Upload, WriteOptions,
};
use cloudbridge_core::{Bytes, Result, async_trait};
use cloudbridge_http::objects::{commit, etag};
use cloudbridge_http::reqwest::Method;
use serde::Deserialize;
use serde_json::json;

use super::{Buckets, USER_PREFIX};
use crate::api::{Api, Call, if_found};

pub(super) async fn put(
    buckets: &Buckets,
    at: &Location,
    body: Bytes,
    options: &WriteOptions,
) -> Result<Commit> {
    let mut call = encrypted(Call::upload(buckets.url_with_key(at, "o")?, body), options);
    for (name, value) in options.metadata.headers() {
        call = call.header_if(name, Some(value));
    }
    for (name, value) in user_headers(options) {
        call = call.header_if(&name, Some(value));
    }
    let call = call.header_if("storage-tier", options.storage_class.as_deref());
    commit(&buckets.api.once(&conditional(call, &options.precondition)).await?, "version-id")
}

fn user_headers(options: &WriteOptions) -> BTreeMap<String, &str> {
    let user = options.metadata.user.iter();
    user.map(|(name, value)| (format!("{USER_PREFIX}{name}"), value.as_str())).collect()
}

fn encrypted(call: Call, options: &WriteOptions) -> Call {
    match &options.encryption {
        Some(Encryption::Key(key)) => call.header_if("opc-sse-kms-key-id", Some(key)),
        _ => call,
    }
}

fn conditional(call: Call, precondition: &Precondition) -> Call {
    match precondition {
        Precondition::Always => call,
        Precondition::Absent => call.header_if("if-none-match", Some("*")),
        Precondition::Matches(etag) => call.header_if("if-match", Some(etag)),
    }
}

pub(super) struct Multipart {
    api: Arc<Api>,
    url: String,
    id: String,
    options: WriteOptions,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Begun {
    upload_id: String,
}

impl Multipart {
    pub(super) async fn begin(
        buckets: &Buckets,
        at: &Location,
        options: &WriteOptions,
    ) -> Result<Self> {
        let (url, metadata) = (buckets.url_with_key(at, "u")?, &options.metadata);
        let details = json!({
            "object": at.key,
            "contentType": metadata.content_type,
            "cacheControl": metadata.cache_control,
            "contentDisposition": metadata.content_disposition,
            "contentEncoding": metadata.content_encoding,
            "contentLanguage": metadata.content_language,
            "storageTier": options.storage_class,
            "metadata": user_headers(options),
        });
        let call =
            encrypted(Call::with_body(Method::POST, buckets.url(at, "u"), &details)?, options);
        let Begun { upload_id: id } = buckets.api.once(&call).await?.json()?;
        Ok(Self { api: buckets.api.clone(), url, id, options: options.clone() })
    }
}

#[async_trait]
impl Upload for Multipart {
    async fn part(&self, part: Part) -> Result<String> {
        let call = Call::upload(self.url.clone(), part.bytes).query("uploadId", &self.id);
        etag(
            &self
                .api
                .once(&encrypted(call.query("uploadPartNum", part.number), &self.options))
                .await?,
        )
    }

    async fn finish(&self, receipts: Vec<String>) -> Result<Commit> {
        let parts =
            (1..).zip(receipts).map(|(number, etag)| json!({ "partNum": number, "etag": etag }));
        let details = json!({ "partsToCommit": Vec::from_iter(parts) });
        let call = Call::with_body(Method::POST, self.url.clone(), &details)?;
        let call = conditional(call.query("uploadId", &self.id), &self.options.precondition);
        commit(&self.api.once(&call).await?, "version-id")
    }

    async fn abort(&self) -> Result<()> {
        let call = Call::new(Method::DELETE, self.url.clone()).query("uploadId", &self.id);
        if_found(self.api.once(&call).await).map(drop)
    }
}
