use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// What is stored beside an object's bytes. Every value that is written must be printable ASCII.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Metadata {
    /// `Content-Type`.
    pub content_type: Option<String>,
    /// `Cache-Control`.
    pub cache_control: Option<String>,
    /// `Content-Disposition`.
    pub content_disposition: Option<String>,
    /// `Content-Encoding`. The bytes are never encoded or decoded for it.
    pub content_encoding: Option<String>,
    /// `Content-Language`.
    pub content_language: Option<String>,
    /// The application's own, by names in lower case.
    pub user: BTreeMap<String, String>,
}

impl Metadata {
    /// The five standard values that are set, by the names of their HTTP headers.
    pub fn headers(&self) -> impl Iterator<Item = (&'static str, &str)> {
        [
            ("content-type", &self.content_type),
            ("cache-control", &self.cache_control),
            ("content-disposition", &self.content_disposition),
            ("content-encoding", &self.content_encoding),
            ("content-language", &self.content_language),
        ]
        .into_iter()
        .filter_map(|(name, value)| Some((name, value.as_deref()?)))
    }
}

/// Encryption on the server.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Encryption {
    /// With the provider's own keys. On S3 that is `AES256`.
    Managed,
    /// With this key of the provider's key service, or on Azure this encryption scope.
    Key(String),
}

/// When a write may happen. It is exhaustive, so that no driver can pass over a condition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum Precondition {
    /// Whatever is there.
    #[default]
    Always,
    /// Only if there is no such object.
    Absent,
    /// Only if the object exists and has this [ETag](super::ObjectInfo::etag).
    Matches(String),
}

/// How to write an object. What the store cannot do is an error, before anything is sent.
#[derive(Clone, Debug, Default)]
#[must_use]
#[non_exhaustive]
pub struct WriteOptions {
    /// What to store beside the bytes.
    pub metadata: Metadata,
    /// `None` leaves it to the bucket.
    pub encryption: Option<Encryption>,
    /// The provider's own name for a storage class or tier.
    pub storage_class: Option<String>,
    /// The provider's own name for a canned ACL.
    pub acl: Option<String>,
    /// Tags, which unlike metadata can drive lifecycle rules and permissions.
    pub tags: BTreeMap<String, String>,
    /// It is checked when the write commits.
    pub precondition: Precondition,
}

macro_rules! text_setters {
    ($($(#[$doc:meta])* $name:ident => $($field:ident).+;)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self, value: impl Into<String>) -> Self {
            self.$($field).+ = Some(value.into());
            self
        }
    )*};
}

impl WriteOptions {
    /// No metadata and no precondition.
    pub fn new() -> Self {
        Self::default()
    }

    text_setters! {
        /// Such as `application/pdf`.
        content_type => metadata.content_type;
        /// Such as `max-age=3600`.
        cache_control => metadata.cache_control;
        /// Such as `attachment`.
        content_disposition => metadata.content_disposition;
        /// Such as `gzip`, for bytes that are already so.
        content_encoding => metadata.content_encoding;
        /// Such as `en-GB`.
        content_language => metadata.content_language;
        /// Such as S3's `STANDARD_IA`.
        storage_class => storage_class;
        /// Such as S3's `public-read`.
        acl => acl;
    }

    /// Adds user metadata. The name is stored in lower case.
    pub fn metadata(mut self, name: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.metadata.user.insert(name.as_ref().to_ascii_lowercase(), value.into());
        self
    }

    /// Adds a tag.
    pub fn tag(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.tags.insert(name.into(), value.into());
        self
    }

    /// Has the server encrypt it.
    pub fn encryption(mut self, encryption: Encryption) -> Self {
        self.encryption = Some(encryption);
        self
    }

    /// Fails with `Conflict` if the object exists.
    pub fn if_absent(mut self) -> Self {
        self.precondition = Precondition::Absent;
        self
    }

    /// Fails with `Conflict` unless the object exists and has this [ETag](super::ObjectInfo::etag).
    pub fn if_match(mut self, etag: impl Into<String>) -> Self {
        self.precondition = Precondition::Matches(etag.into());
        self
    }
}

impl Precondition {
    /// Whether it holds for an object that has this ETag, or with `None` is absent.
    pub fn holds_for(&self, etag: Option<&str>) -> bool {
        match self {
            Self::Always => true,
            Self::Absent => etag.is_none(),
            Self::Matches(wanted) => etag == Some(wanted),
        }
    }
}
