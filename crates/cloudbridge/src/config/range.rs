//! Refuses a value that has the right type, and is out of range.

use super::View;
use crate::{Error, Result};

/// A key whose value is out of range, and what it takes.
pub(crate) struct OutOfRange {
    pub(crate) key: &'static str,
    pub(crate) expected: &'static str,
}

impl OutOfRange {
    /// The first of `(key, is in range, what it takes)` that is not in range.
    pub(crate) fn first<const N: usize>(
        checks: [(&'static str, bool, &'static str); N],
    ) -> Result<(), Self> {
        let failed = checks.into_iter().find(|(_, in_range, _)| !in_range);
        failed.map_or(Ok(()), |(key, _, expected)| Err(Self { key, expected }))
    }

    pub(crate) fn at(self, view: &View<'_>) -> Error {
        view.at(self.key).mistake(format_args!("expected {}", self.expected))
    }
}
