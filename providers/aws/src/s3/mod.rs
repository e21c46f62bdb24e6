//! Objects on S3.

mod write;

use std::error::Error as StdError;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use aws_config::retry::RetryConfig;
use aws_sdk_s3::Client;
use aws_sdk_s3::config::ResponseChecksumValidation;
use aws_sdk_s3::error::{ProvideErrorMetadata, SdkError};
use aws_sdk_s3::presigning::PresigningConfig;
use aws_sdk_s3::primitives::DateTime;
use aws_sdk_s3::types::EncodingType;
use cloudbridge_core::object::{
    Access, Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Upload,
    WriteOptions,
};
use cloudbridge_core::{Bytes, Cursor, Error, ErrorKind, Page, Result, async_trait};
use percent_encoding::percent_decode_str;

use crate::error::from_sdk;

pub(crate) struct S3(Client);

impl S3 {
    pub(crate) fn new(client: &Client) -> Self {
        let config = client.config().to_builder().retry_config(RetryConfig::disabled());
        // A range has no checksum of its own, and some servers send that of the whole object.
        let config = config.response_checksum_validation(ResponseChecksumValidation::WhenRequired);
        Self(Client::from_conf(config.build()))
    }
}

#[async_trait]
impl ObjectDriver for S3 {
    fn capabilities(&self) -> ObjectCapabilities {
        let mut can = ObjectCapabilities::default();
        (can.parallel_parts, can.versions) = (true, true);
        (can.managed_encryption, can.key_encryption) = (true, true);
        (can.storage_class, can.acl, can.tags) = (true, true, true);
        can
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        let request = self.0.head_object().bucket(&at.bucket).key(&at.key);
        let found = request.set_version_id(at.version.clone()).send().await.map_err(refusal)?;
        let mut info = info(found.content_length, found.e_tag, found.last_modified);
        info.version = found.version_id;
        info.metadata.content_type = found.content_type;
        info.metadata.cache_control = found.cache_control;
        info.metadata.content_disposition = found.content_disposition;
        info.metadata.content_encoding = found.content_encoding;
        info.metadata.content_language = found.content_language;
        info.metadata.user = found.metadata.into_iter().flatten().collect();
        Ok(info)
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        let request = self.0.get_object().bucket(&at.bucket).key(&at.key);
        let request = request.range(format!("bytes={}-{}", range.start, range.end - 1));
        let mut found = match request.set_version_id(at.version.clone()).send().await {
            Err(error) if status(&error) == Some(416) => return Ok(None),
            found => found.map_err(refusal)?,
        };
        let whole = found.content_range().and_then(|span| span.rsplit('/').next()?.parse().ok());
        let info = info(whole.or(found.content_length), found.e_tag, None);
        let length = range.end.min(info.size).saturating_sub(range.start) as usize;
        let broke =
            |cause| Error::new(ErrorKind::Unavailable, "the download broke").with_source(cause);
        let mut bytes = Vec::with_capacity(length);
        // The engine refuses more than was asked for.
        while bytes.len() <= length
            && let Some(more) = found.body.try_next().await.map_err(broke)?
        {
            bytes.extend_from_slice(&more);
        }
        Ok((length > 0).then(|| Chunk::new(bytes.into(), info.size, info.etag)))
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        write::put(&self.0, at, body, options).await
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        Ok(Arc::new(write::Multipart::begin(&self.0, at, options).await?))
    }

    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let request = (self.0.list_objects_v2().bucket(&prefix.bucket).prefix(&prefix.key))
            .set_delimiter((!is_recursive).then(|| "/".to_owned()))
            .set_continuation_token(from.map(|cursor| cursor.as_str().to_owned()))
            // XML cannot carry every character of a key.
            .encoding_type(EncodingType::Url);
        let page = request.send().await.map_err(refusal)?;
        let decode = |key: Option<String>| match (key.unwrap_or_default(), &page.encoding_type) {
            (key, Some(_)) => percent_decode_str(&key.replace('+', " ")).decode_utf8_lossy().into(),
            (key, None) => key,
        };
        let folders = page.common_prefixes.into_iter().flatten();
        let folders = folders.map(|folder| Listed::new(decode(folder.prefix), None));
        let objects = page.contents.into_iter().flatten().map(|object| {
            let info = info(object.size, object.e_tag, object.last_modified);
            Listed::new(decode(object.key), Some(info))
        });
        let next = page.next_continuation_token.filter(|_| page.is_truncated == Some(true));
        Ok(Page::new(folders.chain(objects).collect(), next.map(Cursor::new)))
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        let request = self.0.delete_object().bucket(&at.bucket).key(&at.key);
        request.set_version_id(at.version.clone()).send().await.map(drop).map_err(refusal)
    }

    async fn presign(&self, at: &Location, access: Access, lasts: Duration) -> Result<String> {
        let config = PresigningConfig::expires_in(lasts).map_err(|cause| {
            Error::new(ErrorKind::InvalidInput, "it cannot last that long").with_source(cause)
        })?;
        let signed = match access {
            Access::Read => {
                let request = self.0.get_object().bucket(&at.bucket).key(&at.key);
                request.set_version_id(at.version.clone()).presigned(config).await.map_err(refusal)
            }
            Access::Write => {
                let request = self.0.put_object().bucket(&at.bucket).key(&at.key);
                request.presigned(config).await.map_err(refusal)
            }
            _ => Err(access.unsupported()),
        };
        Ok(signed?.uri().to_owned())
    }

    async fn web_url(&self, at: &Location) -> Result<String> {
        // Only a request goes through the SDK's rules for endpoints.
        let signed = self.presign(at, Access::Read, Duration::from_secs(1)).await?;
        let (url, query) = signed.split_once('?').unwrap_or((&signed, ""));
        let version = query.split('&').find(|pair| pair.starts_with("versionId="));
        Ok(version.map_or_else(|| url.to_owned(), |version| format!("{url}?{version}")))
    }
}

fn info(size: Option<i64>, etag: Option<String>, modified: Option<DateTime>) -> ObjectInfo {
    let modified = modified.and_then(|time| SystemTime::try_from(time).ok());
    ObjectInfo::new(size.unwrap_or(0).unsigned_abs(), unquoted(etag), modified)
}

fn unquoted(etag: Option<String>) -> String {
    etag.unwrap_or_default().trim_matches('"').to_owned()
}

fn status<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}

fn refusal<E: ProvideErrorMetadata + StdError + Send + Sync + 'static>(
    error: SdkError<E>,
) -> Error {
    let home = error.raw_response().and_then(|answer| answer.headers().get("x-amz-bucket-region"));
    match (status(&error), error.code(), home) {
        (Some(301), _, Some(region)) => {
            let problem = format!("the bucket is in {region}; use a connection with that region");
            Error::new(ErrorKind::Config, problem)
        }
        // The answer to a HEAD has no body.
        (Some(404), None | Some("NotFound"), _) => {
            Error::new(ErrorKind::NotFound, "the object or its bucket does not exist")
        }
        _ => from_sdk(error),
    }
}
