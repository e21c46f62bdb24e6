//! Objects by URL, on any cloud, on disk and in memory.
//!
//! ```
//! # #[tokio::main] async fn main() -> cloudbridge::Result<()> {
//! # let cloud = cloudbridge::Cloud::in_memory().await?;
//! let terms = cloud.object("memory://legal/terms.txt")?; // or s3://, az://, gs://, oci://, file://
//! terms.put("Be kind.").await?;
//! assert_eq!(terms.text().await?, "Be kind.");
//! # Ok(()) }
//! ```

mod file;
mod options;
mod reader;
mod upload;
mod url;
mod writer;

use std::fmt;
use std::ops::RangeBounds;
use std::sync::Arc;
use std::time::Duration;

pub use cloudbridge_core::object::{
    Access, Encryption, Metadata, ObjectInfo, Precondition, WriteOptions,
};
use cloudbridge_core::object::{Listed, Location};
use futures_util::{Stream, TryStreamExt};

pub(crate) use self::file::Files;
pub use self::reader::ObjectReader;
pub(crate) use self::url::FILE;
pub use self::url::ObjectUrl;
pub use self::writer::{ObjectWriter, Written};
use crate::link::{Link, Supervised};
use crate::support::paging;
use crate::{Bytes, Error, ErrorKind, Result};

type Store = Supervised<dyn cloudbridge_core::object::ObjectDriver>;

const MAX_KEY_BYTES: usize = 1024;
const LONGEST_PRESIGNING: Duration = Duration::from_secs(7 * 24 * 60 * 60);

/// An object or a prefix, from [`Cloud::object`](crate::Cloud::object). It need not exist, and is
/// cheap to clone.
#[derive(Clone)]
pub struct Object {
    pub(crate) link: Arc<Link>,
    url: ObjectUrl,
}

/// An entry of a listing.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ObjectEntry {
    /// The object or folder.
    pub object: Object,
    /// Its size, ETag and time, or `None` for a folder.
    pub info: Option<ObjectInfo>,
}

impl Object {
    pub(crate) fn new(link: Arc<Link>, url: ObjectUrl) -> Self {
        Self { link, url }
    }

    /// Another object of the same scheme, through the same connection.
    pub(crate) fn sibling(&self, url: ObjectUrl) -> Self {
        Self::new(self.link.clone(), url)
    }

    /// Where it is.
    pub fn url(&self) -> &ObjectUrl {
        &self.url
    }

    /// The object `name` below this one, by the rules of [`ObjectUrl::join`].
    pub fn join(&self, name: &str) -> Result<Self> {
        Ok(Self::new(self.link.clone(), self.url.join(name)?))
    }

    /// False only if the store says that there is no such object. Any other failure is an error.
    pub async fn exists(&self) -> Result<bool> {
        match self.info().await {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
            found => found.map(|_| true),
        }
    }

    /// Its size, ETag, time and metadata.
    pub async fn info(&self) -> Result<ObjectInfo> {
        let head = async |store: Store| store.head(self.at()).await;
        self.with_store("find", head).await
    }

    /// All of it, in memory.
    pub async fn bytes(&self) -> Result<Bytes> {
        self.reader().await?.into_bytes().await
    }

    /// All of it, which must be UTF-8.
    pub async fn text(&self) -> Result<String> {
        String::from_utf8(self.bytes().await?.into()).map_err(|error| {
            let problem = Error::new(ErrorKind::InvalidData, "it is not UTF-8; use `bytes`");
            self.failed_to("read")(problem.with_source(error.utf8_error()))
        })
    }

    /// Opens it for reading as a stream.
    pub async fn reader(&self) -> Result<ObjectReader> {
        self.range(..).await
    }

    /// Opens a range of its bytes. What lies past its end is left out.
    pub async fn range(&self, range: impl RangeBounds<u64>) -> Result<ObjectReader> {
        let range = reader::half_open(range);
        self.with_store("read", |store| ObjectReader::open(self.clone(), store, range)).await
    }

    /// Writes it, in place of what is there.
    pub async fn put(&self, body: impl Into<Bytes>) -> Result<Written> {
        self.put_with(body, WriteOptions::new()).await
    }

    /// Like [`put`](Self::put), with metadata or a precondition.
    pub async fn put_with(&self, body: impl Into<Bytes>, options: WriteOptions) -> Result<Written> {
        let body = body.into();
        self.writer(options).await?.finish_with(body).await
    }

    /// Opens it for writing as a stream. Nothing changes until [`ObjectWriter::finish`].
    pub async fn writer(&self, options: WriteOptions) -> Result<ObjectWriter> {
        let open = async |store: Store| {
            self.check_is_writable()?;
            options::check(&options, store.capabilities())?;
            Ok(ObjectWriter::new(self.clone(), store, options))
        };
        self.with_store("write", open).await
    }

    /// Removes it. It is no error if it does not exist.
    pub async fn delete(&self) -> Result<()> {
        let delete = async |store: Store| store.delete(self.at()).await;
        self.with_store("delete", delete).await
    }

    /// All objects whose keys start with this one's, fetched page by page.
    pub fn list(&self) -> impl Stream<Item = Result<ObjectEntry>> + Send + Unpin + use<> {
        self.listing(true)
    }

    /// Like [`list`](Self::list), but all that is below a further `/` is one folder.
    pub fn children(&self) -> impl Stream<Item = Result<ObjectEntry>> + Send + Unpin + use<> {
        self.listing(false)
    }

    /// An HTTP URL with which anyone can read or write it, for 1 second to 7 days.
    pub async fn presign(&self, access: Access, lasts: Duration) -> Result<String> {
        let sign = async |store: Store| {
            if !(Duration::from_secs(1)..=LONGEST_PRESIGNING).contains(&lasts) {
                return Err(invalid("a presigned URL must last from 1 second to 7 days"));
            }
            if access == Access::Write {
                self.check_is_writable()?;
            }
            store.presign(self.at(), access, lasts).await
        };
        self.with_store("presign", sign).await
    }

    /// Its unsigned HTTP URL, which is of use if it is public.
    pub async fn web_url(&self) -> Result<String> {
        let locate = async |store: Store| store.web_url(self.at()).await;
        self.with_store("locate", locate).await
    }

    fn listing(
        &self,
        is_recursive: bool,
    ) -> impl Stream<Item = Result<ObjectEntry>> + Send + Unpin + use<> {
        let (prefix, base) = (self.clone(), self.clone());
        let page = move |from: Option<_>| {
            let prefix = prefix.clone();
            async move {
                let listed = async {
                    prefix.check_is_latest()?;
                    let store = prefix.store().await?;
                    store.list(prefix.at(), is_recursive, from).await
                };
                listed.await.map_err(prefix.failed_to("list"))
            }
        };
        Box::pin(paging::items(page).map_ok(move |Listed { key, info, .. }| ObjectEntry {
            object: Self::new(base.link.clone(), base.url.with_key(key)),
            info,
        }))
    }

    async fn with_store<T, F: Future<Output = Result<T>>>(
        &self,
        action: &'static str,
        call: impl FnOnce(Store) -> F,
    ) -> Result<T> {
        let done = async {
            let length = self.url.key().len();
            if length == 0 || length > MAX_KEY_BYTES && self.url.scheme() != FILE {
                return Err(invalid("an object needs a key of 1 to 1024 bytes after its bucket"));
            }
            call(self.store().await?).await
        };
        done.await.map_err(self.failed_to(action))
    }

    async fn store(&self) -> Result<Store> {
        let driver = self.link.objects().await?.clone();
        if self.url.version().is_some() && !driver.capabilities().versions {
            let problem = "this store has no versions; if the `^` is part of the key, add another \
                           at the end of the URL";
            return Err(Error::new(ErrorKind::Unsupported, problem));
        }
        Ok(driver)
    }

    /// Some servers take such a key for a folder, and drop its bytes.
    fn check_is_writable(&self) -> Result<()> {
        if self.url.is_prefix() {
            return Err(invalid("a URL that ends with `/` is a prefix; add the object's name"));
        }
        self.check_is_latest()
    }

    fn check_is_latest(&self) -> Result<()> {
        let problem =
            "the URL names a version; if the `^` is part of the key, add another at its end";
        self.url.version().map_or(Ok(()), |_| Err(invalid(problem)))
    }

    fn at(&self) -> &Location {
        &self.url.location
    }

    fn failed_to(&self, action: &'static str) -> impl Fn(Error) -> Error {
        move |error| {
            self.link.caller.hide(error.context(format_args!("cannot {action} {:?}", self.url)))
        }
    }
}

fn invalid(problem: &str) -> Error {
    Error::new(ErrorKind::InvalidInput, problem)
}

/// For `AsyncRead` and `AsyncWrite`. Our own error stays inside it.
fn io_error(error: Error) -> std::io::Error {
    use std::io::ErrorKind as Io;
    let kind = match error.kind() {
        ErrorKind::NotFound => Io::NotFound,
        ErrorKind::Unauthorized => Io::PermissionDenied,
        ErrorKind::Timeout => Io::TimedOut,
        _ => Io::Other,
    };
    std::io::Error::new(kind, error)
}

impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Object").field(&self.url).finish()
    }
}
