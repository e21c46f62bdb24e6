//! Objects on Object Storage.

mod write;

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::object::{
    Access, Chunk, Commit, Listed, Location, ObjectCapabilities, ObjectDriver, ObjectInfo, Upload,
    WriteOptions,
};
use cloudbridge_core::{Bytes, Cursor, Error, ErrorKind, Page, Result, async_trait, clock};
use cloudbridge_http::reqwest::Method;
use cloudbridge_http::{encode, objects};
use serde::Deserialize;
use serde_json::json;

use crate::api::{Api, Call, Problem};

const USER_PREFIX: &str = "opc-meta-";

pub(crate) struct Buckets {
    api: Arc<Api>,
    endpoint: String,
    namespace: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Listing {
    objects: Vec<Summary>,
    prefixes: Option<Vec<String>>,
    next_start_with: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    name: String,
    size: u64,
    etag: String,
    time_modified: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Preauthenticated {
    access_uri: String,
}

impl Buckets {
    pub(crate) async fn open(api: Arc<Api>) -> Result<Self> {
        let settings = &api.config.object_storage;
        let endpoint = api.endpoint("objectstorage", "objectStorage.endpoint", &settings.endpoint);
        let endpoint = endpoint.await?;
        let namespace = match settings.namespace.get() {
            Some(namespace) => namespace.to_owned(),
            None => match api.patiently(&Call::get(format!("{endpoint}/n"))).await {
                // It must not pass for an object that does not exist.
                Err(error) if error.kind() == ErrorKind::NotFound => {
                    let problem =
                        "the namespace is not known; set cloud.oci.objectStorage.namespace";
                    return Err(Error::new(ErrorKind::Config, problem).with_source(error));
                }
                reply => reply?.json()?,
            },
        };
        Ok(Self { api, endpoint, namespace: encode(&namespace) })
    }

    /// `part` is `o` for objects, `u` for uploads or `p` for presigned URLs.
    fn url(&self, at: &Location, part: &str) -> String {
        format!("{}/n/{}/b/{}/{part}", self.endpoint, self.namespace, at.bucket)
    }

    fn url_with_key(&self, at: &Location, part: &str) -> Result<String> {
        Ok(format!("{}/{}", self.url(at, part), objects::segment(&at.key)?))
    }

    fn object(&self, method: Method, at: &Location) -> Result<Call> {
        Ok(Call::new(method, self.url_with_key(at, "o")?)
            .query_if("versionId", at.version.as_ref()))
    }
}

#[async_trait]
impl ObjectDriver for Buckets {
    fn capabilities(&self) -> ObjectCapabilities {
        let mut can = ObjectCapabilities::default();
        (can.parallel_parts, can.versions, can.storage_class) = (true, true, true);
        (can.managed_encryption, can.key_encryption) = (true, true);
        can
    }

    async fn head(&self, at: &Location) -> Result<ObjectInfo> {
        let reply = self.api.once(&self.object(Method::HEAD, at)?).await?;
        let mut info = objects::info(&reply, USER_PREFIX)?;
        info.version = reply.header("version-id").map(str::to_owned);
        Ok(info)
    }

    async fn read(&self, at: &Location, range: Range<u64>) -> Result<Option<Chunk>> {
        let call = self.object(Method::GET, at)?.header_if("range", Some(&objects::range(&range)));
        let reply = self.api.send(&call).await?;
        if objects::is_past_end(&reply) {
            return Ok(None);
        }
        let reply = self.api.checked(reply)?;
        objects::chunk(&reply, &range, objects::etag(&reply)?)
    }

    async fn put(&self, at: &Location, body: Bytes, options: &WriteOptions) -> Result<Commit> {
        write::put(self, at, body, options).await
    }

    async fn begin(&self, at: &Location, options: &WriteOptions) -> Result<Arc<dyn Upload>> {
        Ok(Arc::new(write::Multipart::begin(self, at, options).await?))
    }

    async fn list(
        &self,
        prefix: &Location,
        is_recursive: bool,
        from: Option<Cursor>,
    ) -> Result<Page<Listed>> {
        let call = Call::get(self.url(prefix, "o"))
            .query("fields", "name,size,etag,timeModified")
            .query_if("prefix", Some(&prefix.key).filter(|key| !key.is_empty()))
            .query_if("delimiter", (!is_recursive).then_some("/"))
            .query_if("start", from.as_ref().map(Cursor::as_str));
        let page: Listing = self.api.once(&call).await?.json()?;
        let folders = page.prefixes.into_iter().flatten().map(|key| Listed::new(key, None));
        let objects =
            page.objects.into_iter().map(|Summary { name, size, etag, time_modified }| {
                let modified = humantime::parse_rfc3339(&time_modified).ok();
                Listed::new(name, Some(ObjectInfo::new(size, etag, modified)))
            });
        Ok(Page::new(folders.chain(objects).collect(), page.next_start_with.map(Cursor::new)))
    }

    async fn delete(&self, at: &Location) -> Result<()> {
        let reply = self.api.send(&self.object(Method::DELETE, at)?).await?;
        let is_gone = reply.json().is_ok_and(|problem: Problem| problem.code == "ObjectNotFound");
        if is_gone { Ok(()) } else { self.api.checked(reply).map(drop) }
    }

    async fn presign(&self, at: &Location, access: Access, lasts: Duration) -> Result<String> {
        if at.version.is_some() {
            let problem = "OCI presigns only the latest version; leave the version out";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        let kind = match access {
            Access::Read => "ObjectRead",
            Access::Write => "ObjectWrite",
            _ => return Err(access.unsupported()),
        };
        let details = json!({
            "name": "cloudbridge",
            "objectName": at.key,
            "accessType": kind,
            "timeExpires": humantime::format_rfc3339_millis(clock::now() + lasts).to_string(),
        });
        let call = Call::with_body(Method::POST, self.url(at, "p"), &details)?;
        let Preauthenticated { access_uri } = self.api.once(&call).await?.json()?;
        // Up to the key, which OCI may not have encoded.
        let token = access_uri.split_once("/n/").map_or("", |(token, _)| token);
        let path = self.url_with_key(at, "o")?.split_off(self.endpoint.len());
        Ok(format!("{}{token}{path}", self.endpoint))
    }

    async fn web_url(&self, at: &Location) -> Result<String> {
        let version = at.version.as_ref().map(|version| format!("?versionId={}", encode(version)));
        Ok(self.url_with_key(at, "o")? + &version.unwrap_or_default())
    }
}
