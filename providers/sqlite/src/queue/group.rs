//! The names of groups.

use std::borrow::Cow;

use rusqlite::types::{Null, ValueRef};
use rusqlite::{Row, ToSql};

/// A group's name exactly as it is stored, so that a damaged one still finds its rows.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Group {
    Text(String),
    Blob(Vec<u8>),
    /// Text that is not UTF-8.
    Garbled(Vec<u8>),
}

impl Group {
    pub(super) fn read(row: &Row<'_>, column: usize) -> rusqlite::Result<Option<Self>> {
        Ok(match row.get_ref(column)? {
            ValueRef::Text(bytes) => Some(match String::from_utf8(bytes.to_vec()) {
                Ok(text) => Self::Text(text),
                Err(error) => Self::Garbled(error.into_bytes()),
            }),
            ValueRef::Blob(bytes) => Some(Self::Blob(bytes.to_vec())),
            // The column turns numbers into text.
            _ => None,
        })
    }

    /// With U+FFFD for what is not UTF-8.
    pub(super) fn text(&self) -> Cow<'_, str> {
        match self {
            Self::Text(text) => text.into(),
            Self::Blob(bytes) | Self::Garbled(bytes) => String::from_utf8_lossy(bytes),
        }
    }

    /// `a` and `b` of `coalesce(a, CAST(b AS TEXT))`, since rusqlite binds only UTF-8 as text.
    pub(super) fn parameters(&self) -> (&dyn ToSql, &dyn ToSql) {
        match self {
            Self::Text(text) => (text, &Null),
            Self::Blob(bytes) => (bytes, &Null),
            Self::Garbled(bytes) => (&Null, bytes),
        }
    }
}
