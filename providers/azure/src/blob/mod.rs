//! Objects on Blob Storage, over REST.

mod listing;
mod sas;
mod write;

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::object::{
    Access, Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Upload,
    WriteOptions,
};
use cloudbridge_core::{Bytes, Cursor, Error, ErrorKind, Page, Result, async_trait};
use cloudbridge_http::reqwest::{Method, Request, RequestBuilder};
use cloudbridge_http::{Http, Reply, encode, objects};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use crate::storage::{Account, header};

const VERSION: &str = "2021-08-06";
const USER_PREFIX: &str = "x-ms-meta-";

#[derive(Clone)]
pub(crate) struct Blobs {
    http: Http,
    account: Account,
}

impl Blobs {
    pub(crate) async fn new(account: Account) -> Result<Self> {
        Ok(Self { http: Http::new().await?, account })
    }

    fn url(&self, at: &Location) -> Result<String> {
        // Azure would store these under another name.
        if at.key.contains('\\') || at.key.split('/').any(|segment| segment.ends_with('.')) {
            let problem = "a blob's name cannot have a `\\`, or a `.` at the end of a segment";
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        let path = Vec::from_iter(at.key.split('/').map(encode)).join("/");
        let version = at.version.as_ref().map(|version| format!("?versionid={}", encode(version)));
        Ok(format!("{}/{}/{path}{}", self.account.endpoint, at.bucket, version.unwrap_or_default()))
    }

    fn request(&self, method: Method, url: &str) -> RequestBuilder {
        self.http.request(method, url).header("x-ms-version", VERSION)
    }

    async fn send(&self, request: RequestBuilder) -> Result<Reply> {
        self.http.send(self.account.sign(request).await?).await
    }

    async fn call(&self, request: RequestBuilder) -> Result<Reply> {
        checked(self.send(request).await?)
    }
}

#[async_trait]
impl ObjectDriver for Blobs {
    fn capabilities(&self) -> ObjectCapabilities {
        let mut can = ObjectCapabilities::default();
        (can.parallel_parts, can.versions) = (true, true);
        (can.managed_encryption, can.key_encryption) = (true, true);
        (can.storage_class, can.tags) = (true, true);
        can
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        let reply = self.call(self.request(Method::HEAD, &self.url(at)?)).await?;
        let mut info = objects::info(&reply, USER_PREFIX)?;
        info.version = reply.header("x-ms-version-id").map(str::to_owned);
        Ok(info)
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        let request = self.request(Method::GET, &self.url(at)?);
        let reply = self.send(request.header("x-ms-range", objects::range(&range))).await?;
        if objects::is_past_end(&reply) {
            return Ok(None);
        }
        let reply = checked(reply)?;
        objects::chunk(&reply, &range, objects::etag(&reply)?)
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        write::Draft::new(self, at, options)?.put(body).await
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        Ok(Arc::new(write::Draft::new(self, at, options)?))
    }

    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let (endpoint, container) = (&self.account.endpoint, &prefix.bucket);
        let mut url = format!("{endpoint}/{container}?restype=container&comp=list");
        for (name, value) in [
            ("prefix", prefix.key.as_str()),
            ("delimiter", if is_recursive { "" } else { "/" }),
            ("marker", from.as_ref().map_or("", Cursor::as_str)),
        ] {
            if !value.is_empty() {
                url += &format!("&{name}={}", encode(value));
            }
        }
        listing::page(&self.call(self.request(Method::GET, &url)).await?)
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        let reply = self.send(self.request(Method::DELETE, &self.url(at)?)).await?;
        if code(&reply) == "BlobNotFound" { Ok(()) } else { checked(reply).map(drop) }
    }

    async fn presign(&self, at: &Location, access: Access, lasts: Duration) -> Result<String> {
        let (url, joint) = (self.url(at)?, if at.version.is_some() { '&' } else { '?' });
        Ok(format!("{url}{joint}{}", sas::query(self, at, access, lasts).await?))
    }

    async fn web_url(&self, at: &Location) -> Result<String> {
        self.url(at)
    }
}

/// What Shared Key covers.
pub(crate) fn signed_text(request: &Request, account: &str) -> String {
    let standard = "content-encoding content-language content-length content-md5 content-type date \
                    if-modified-since if-match if-none-match if-unmodified-since range";
    let mut lines = vec![request.method().to_string()];
    lines.extend(standard.split(' ').map(|name| match header(request, name) {
        "0" if name == "content-length" => String::new(),
        value => value.to_owned(),
    }));
    let mut own = Vec::from_iter(request.headers().keys().map(|name| name.as_str()));
    own.retain(|name| name.starts_with("x-ms-"));
    // The service sorts `_` before the digits.
    own.sort_by_key(|name| name.replace('_', " "));
    lines.extend(own.into_iter().map(|name| format!("{name}:{}", header(request, name))));
    lines.push(format!("/{account}{}", request.url().path()));
    let query = BTreeMap::from_iter(request.url().query_pairs());
    lines.extend(query.into_iter().map(|(name, value)| format!("{name}:{value}")));
    lines.join("\n")
}

fn with_body(request: RequestBuilder, body: Bytes) -> RequestBuilder {
    request.header("content-length", body.len()).body(body)
}

fn xml<T: DeserializeOwned>(reply: &Reply) -> Result<T> {
    // The parser's own words could quote a key.
    let problem = "the reply is not the XML expected; check the endpoint";
    quick_xml::de::from_reader(&*reply.body)
        .map_err(|_| Error::new(ErrorKind::InvalidData, problem))
}

fn code(reply: &Reply) -> &str {
    reply.header("x-ms-error-code").unwrap_or_default()
}

fn checked(reply: Reply) -> Result<Reply> {
    #[derive(Default, Deserialize)]
    struct Refusal {
        #[serde(rename = "Message")]
        message: String,
    }

    if reply.status.is_success() {
        return Ok(reply);
    }
    let kind = match code(&reply) {
        "InvalidAuthenticationInfo" => ErrorKind::Unauthorized,
        "ServerBusy" => ErrorKind::Throttled,
        // Another write of the same blob has committed, which discards our blocks.
        "InvalidBlockList" => ErrorKind::Conflict,
        _ => reply.kind(),
    };
    let Refusal { message } = xml(&reply).unwrap_or_default();
    let words = message.lines().next().unwrap_or_default();
    Err(reply.error(kind, "Blob Storage", &format!("{} {words}", code(&reply))))
}
