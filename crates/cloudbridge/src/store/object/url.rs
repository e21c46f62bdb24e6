//! Object URLs. Nothing in one is percent-decoded or normalised.

use std::fmt;
use std::str::FromStr;

use cloudbridge_core::object::Location;
use serde::{Deserialize, Serialize};

use crate::{Error, ErrorKind, Result};

pub(crate) const FILE: &str = "file";

/// `SCHEME://BUCKET/KEY`, with `^VERSION` after it if it names one version. It can be a field of the
/// application's configuration.
///
/// ```
/// use cloudbridge::object::ObjectUrl;
///
/// let site: ObjectUrl = "s3://www/static/".parse()?;
/// assert_eq!(site.join("css/main.css")?.key(), "static/css/main.css");
/// assert!(site.join("../private").is_err());
/// # Ok::<(), cloudbridge::Error>(())
/// ```
#[derive(Clone, PartialEq, Eq, Hash, Deserialize, Serialize)]
#[serde(try_from = "String", into = "String")]
pub struct ObjectUrl {
    scheme: String,
    pub(super) location: Location,
}

impl ObjectUrl {
    /// In lower case.
    pub fn scheme(&self) -> &str {
        &self.scheme
    }

    /// The bucket or container. For a file it is empty, or `.` for the working directory.
    pub fn bucket(&self) -> &str {
        &self.location.bucket
    }

    /// All that follows the `/` after the bucket, up to the version.
    pub fn key(&self) -> &str {
        &self.location.key
    }

    /// The version that it names.
    pub fn version(&self) -> Option<&str> {
        self.location.version.as_deref()
    }

    /// Whether it ends with `/`.
    pub fn is_prefix(&self) -> bool {
        self.key().is_empty() || self.key().ends_with('/')
    }

    /// The object `name` below this one, with exactly one `/` between them. The name is literal, and
    /// cannot lead out: one with a `.` or `..` segment is refused.
    pub fn join(&self, name: &str) -> Result<Self> {
        if has_dot_segment(name) {
            let problem =
                format!("the name {name:?} has a `.` or `..`, so it may not be in {self}");
            return Err(Error::new(ErrorKind::InvalidInput, problem));
        }
        let slash = if self.is_prefix() { "" } else { "/" };
        Ok(self.with_key([self.key(), slash, name.trim_start_matches('/')].concat()))
    }

    /// Whether `other` is one that [`join`](Self::join) could give.
    pub(crate) fn contains(&self, other: &Self) -> bool {
        let name = other.key().strip_prefix(self.key());
        name.and_then(|name| self.join(name).ok()).as_ref() == Some(other)
    }

    pub(super) fn with_key(&self, key: String) -> Self {
        Self { scheme: self.scheme.clone(), location: Location::new(self.bucket(), key) }
    }
}

/// A backslash counts, since Windows and Azure take it for a slash.
fn has_dot_segment(name: &str) -> bool {
    name.split(['/', '\\']).any(|segment| matches!(segment, "." | ".."))
}

impl FromStr for ObjectUrl {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        // The text is not quoted, since it could be a signed URL.
        let wrong = |problem: &str| Error::new(ErrorKind::InvalidInput, problem);
        let is_scheme = |c: char| c.is_ascii_alphanumeric() || "+-.".contains(c);
        let (scheme, rest) = text
            .split_once("://")
            .filter(|(scheme, _)| !scheme.is_empty() && scheme.chars().all(is_scheme))
            .ok_or_else(|| {
                wrong("expected an object URL, such as s3://bucket/key or file:///path")
            })?;
        let scheme = scheme.to_ascii_lowercase();
        let (bucket, key) = rest.split_once('/').ok_or_else(|| {
            wrong("an object URL needs a `/` after its bucket, also when it means the whole bucket")
        })?;

        let mut location = Location::new(bucket, key);
        if scheme == FILE {
            if !matches!(bucket, "" | ".") {
                return Err(wrong("expected file:///absolute/path or file://./relative/path"));
            }
            return Ok(Self { scheme, location });
        }
        let is_legal = |c: char| c.is_ascii_alphanumeric() || "-_.$".contains(c);
        if !bucket.chars().all(is_legal) || bucket.chars().all(|c| c == '.') {
            return Err(wrong("an object URL needs a bucket of letters, digits, `-`, `_` and `.`"));
        }
        if let Some((key, version)) = split_version(key) {
            location.key = key.to_owned();
            location.version = (!version.is_empty()).then(|| version.to_owned());
        }
        Ok(Self { scheme, location })
    }
}

fn split_version(key: &str) -> Option<(&str, &str)> {
    key.rsplit_once('^').filter(|(_, version)| !version.contains('/'))
}

impl fmt::Display for ObjectUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}://{}/{}", self.scheme, self.bucket(), self.key())?;
        // An empty version keeps a `^` of the key from being read as the start of one.
        if self.version().is_some() || self.scheme != FILE && split_version(self.key()).is_some() {
            write!(f, "^{}", self.version().unwrap_or_default())?;
        }
        Ok(())
    }
}

impl fmt::Debug for ObjectUrl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.to_string().fmt(f)
    }
}

impl TryFrom<String> for ObjectUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<ObjectUrl> for String {
    fn from(url: ObjectUrl) -> Self {
        url.to_string()
    }
}
