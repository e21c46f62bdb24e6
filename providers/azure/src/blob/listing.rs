//! A page of a container's listing.

use cloudbridge_core::object::{Listed, ObjectInfo};
use cloudbridge_core::{Cursor, Page, Result};
use cloudbridge_http::Reply;
use percent_encoding::percent_decode_str;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Listing {
    blobs: Entries,
    #[serde(default)]
    next_marker: String,
}

#[derive(Deserialize)]
struct Entries {
    #[serde(default, rename = "$value")]
    all: Vec<Entry>,
}

#[derive(Deserialize)]
#[serde(rename_all_fields = "PascalCase")]
enum Entry {
    Blob { name: Name, properties: Properties },
    BlobPrefix { name: Name },
}

#[derive(Deserialize)]
struct Name {
    /// Set if it has a character that XML cannot carry.
    #[serde(default, rename = "@Encoded")]
    is_encoded: bool,
    #[serde(rename = "$text")]
    text: String,
}

#[derive(Deserialize)]
struct Properties {
    #[serde(rename = "Content-Length")]
    size: u64,
    #[serde(rename = "Etag")]
    etag: String,
    #[serde(rename = "Last-Modified")]
    modified: String,
}

pub(super) fn page(reply: &Reply) -> Result<Page<Listed>> {
    let Listing { blobs, next_marker } = super::xml(reply)?;
    let key = |Name { is_encoded, text }| match is_encoded {
        true => percent_decode_str(&text).decode_utf8_lossy().into_owned(),
        false => text,
    };
    let items = blobs.all.into_iter().map(|entry| match entry {
        Entry::Blob { name, properties: Properties { size, etag, modified } } => {
            let modified = httpdate::parse_http_date(&modified).ok();
            let info = ObjectInfo::new(size, etag.trim_matches('"').to_owned(), modified);
            Listed::new(key(name), Some(info))
        }
        Entry::BlobPrefix { name } => Listed::new(key(name), None),
    });
    Ok(Page::new(items.collect(), (!next_marker.is_empty()).then(|| Cursor::new(next_marker))))
}
