//! Key-value storage.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::kv::{Condition, KvDriver, KvSpec, MAX_KEY_BYTES};
pub use cloudbridge_core::kv::{Entry, Version};
use futures_util::Stream;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::link::{Link, Supervised};
use crate::support::paging;
use crate::{BoxError, Bytes, Error, ErrorKind, Message, Result};

/// A key-value table, from [`Cloud::kv`](crate::Cloud::kv). A read sees every completed write.
///
/// A key is any text of 1 to 1,024 bytes, and a value any bytes.
#[derive(Clone)]
pub struct KvClient {
    link: Arc<Link>,
    spec: KvSpec,
}

/// An expiry and a condition for [`KvClient::put_with`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct PutOptions {
    ttl: Option<Duration>,
    condition: Condition,
}

impl PutOptions {
    /// Overwrites, and never expires.
    pub fn new() -> Self {
        Self::default()
    }

    /// The entry disappears after this long.
    pub fn ttl(mut self, ttl: Duration) -> Self {
        self.ttl = Some(ttl.min(cloudbridge_core::clock::FOREVER));
        self
    }

    /// Writes only if the key is absent.
    pub fn if_absent(mut self) -> Self {
        self.condition = Condition::Absent;
        self
    }

    /// Writes only if the key is still at `version`.
    pub fn if_version(mut self, version: Version) -> Self {
        self.condition = Condition::Version(version);
        self
    }

    /// Writes only if the key is at `version`, or with `None` if it is absent.
    pub(crate) fn expecting(version: Option<Version>) -> Self {
        Self { ttl: None, condition: version.map_or(Condition::Absent, Condition::Version) }
    }
}

/// The result of a write on a condition, which is `None` if another write came first.
pub(crate) fn unless_conflict<T>(written: Result<T>) -> Result<Option<T>> {
    match written {
        Err(error) if error.kind() == ErrorKind::Conflict => Ok(None),
        written => written.map(Some),
    }
}

impl KvClient {
    pub(crate) fn new(link: Arc<Link>, spec: KvSpec) -> Self {
        Self { link, spec }
    }

    /// Whether what it stores outlasts this process.
    pub fn is_durable(&self) -> bool {
        self.link.is_durable()
    }

    /// The value as text.
    pub async fn get(&self, key: &str) -> Result<Option<String>> {
        self.decoded(key, "UTF-8 text", |value| Ok(String::from_utf8(value.into())?)).await
    }

    /// The value, read from JSON.
    pub async fn get_json<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>> {
        self.decoded(key, "the JSON expected", |value| Ok(serde_json::from_slice(&value)?)).await
    }

    /// The value's bytes, with its version and expiry.
    pub async fn entry(&self, key: &str) -> Result<Option<Entry>> {
        let entry = async { self.table(key).await?.get(key).await };
        entry.await.map_err(self.failed_to("get", key))
    }

    /// Stores a value, in place of any other and of its expiry.
    pub async fn put(&self, key: &str, value: impl AsRef<[u8]>) -> Result<Version> {
        self.put_with(key, value, PutOptions::new()).await
    }

    /// Stores a value as JSON.
    pub async fn put_json<T: Serialize + ?Sized>(&self, key: &str, value: &T) -> Result<Version> {
        self.put(key, Message::json(value).map_err(self.failed_to("put", key))?.body()).await
    }

    /// Stores a value with an expiry or on a condition. If the condition does not hold, the error's
    /// kind is [`Conflict`](ErrorKind::Conflict).
    pub async fn put_with(
        &self,
        key: &str,
        value: impl AsRef<[u8]>,
        options: PutOptions,
    ) -> Result<Version> {
        let value = Bytes::copy_from_slice(value.as_ref());
        let put = async {
            if options.ttl == Some(Duration::ZERO) {
                return Err(Error::new(
                    ErrorKind::InvalidInput,
                    "a time to live must be more than 0",
                ));
            }
            self.table(key).await?.put(key, value, options.ttl, options.condition).await
        };
        put.await.map_err(self.failed_to("put", key))
    }

    /// Removes a key. A missing one is no error.
    pub async fn delete(&self, key: &str) -> Result<()> {
        self.remove(key, None).await
    }

    /// Removes a key if it is still at `version`, or fails with [`Conflict`](ErrorKind::Conflict).
    pub async fn delete_if_version(&self, key: &str, version: Version) -> Result<()> {
        self.remove(key, Some(version)).await
    }

    /// The entries whose keys start with `prefix`, in the provider's order.
    pub fn list(&self, prefix: &str) -> impl Stream<Item = Result<Entry>> + Send + Unpin + use<> {
        let listed = (self.clone(), prefix.to_owned());
        paging::items(move |from| {
            let (kv, prefix) = listed.clone();
            async move {
                let page = async { kv.link.kv(&kv.spec).await?.list(&prefix, from).await };
                page.await.map_err(kv.failed_to("list", &prefix))
            }
        })
    }

    async fn remove(&self, key: &str, version: Option<Version>) -> Result<()> {
        let removed = async { self.table(key).await?.delete(key, version).await };
        removed.await.map_err(self.failed_to("delete", key))
    }

    async fn decoded<T>(
        &self,
        key: &str,
        format: &str,
        decode: impl FnOnce(Bytes) -> Result<T, BoxError>,
    ) -> Result<Option<T>> {
        self.entry(key).await?.map(|entry| decode(entry.value)).transpose().map_err(|cause| {
            let error = Error::new(ErrorKind::InvalidData, format!("its value is not {format}"));
            self.failed_to("get", key)(error.with_source(cause))
        })
    }

    async fn table(&self, key: &str) -> Result<&Supervised<dyn KvDriver>> {
        match key.len() {
            0 => Err(Error::new(ErrorKind::InvalidInput, "a key cannot be empty")),
            1..=MAX_KEY_BYTES => self.link.kv(&self.spec).await,
            size => Err(Error::new(
                ErrorKind::TooLarge,
                format!("the key is {size} bytes, and the limit is {MAX_KEY_BYTES}"),
            )),
        }
    }

    fn failed_to<'a>(&'a self, action: &'static str, key: &'a str) -> impl Fn(Error) -> Error + 'a {
        let key = &key[..key.floor_char_boundary(200)];
        move |error| {
            let what = format_args!("cannot {action} key {key:?} on {}", self.link.provider);
            self.link.caller.hide(error.context(what))
        }
    }
}

impl fmt::Debug for KvClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KvClient")
            .field("provider", &self.link.provider)
            .field("spec", &self.spec)
            .finish()
    }
}
