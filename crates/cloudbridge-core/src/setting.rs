//! Types for the values of a provider's configuration.

use std::fmt;

use serde::{Deserialize, Deserializer, Serialize};

/// Optional text, trimmed. A blank value is no value, since `${ENDPOINT:}` gives one.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Text(Option<String>);

impl Text {
    fn new(text: Option<String>) -> Self {
        Self(text.map(|text| text.trim().to_owned()).filter(|text| !text.is_empty()))
    }

    /// This value, or else that of an environment variable.
    #[must_use]
    pub fn or_variable(&self, name: &str) -> Self {
        Self::new(self.0.clone().or_else(|| std::env::var(name).ok()))
    }

    /// The value, which is never empty.
    pub fn get(&self) -> Option<&str> {
        self.0.as_deref()
    }
}

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self::new)
    }
}

/// [`Text`] that `Debug` does not show.
#[derive(Clone, Default, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Secret(Text);

impl Secret {
    /// This value, or else that of an environment variable.
    #[must_use]
    pub fn or_variable(&self, name: &str) -> Self {
        Self(self.0.or_variable(name))
    }

    /// The value, which is never empty.
    pub fn get(&self) -> Option<&str> {
        self.0.get()
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.get().is_some() { "<hidden>" } else { "None" })
    }
}

/// Whether a URL has an `@` past its host. That comes of a password that is not percent-encoded, a
/// part of which would then be shown as the host or the path.
#[doc(hidden)]
pub fn has_stray_at(url: &str) -> bool {
    let rest = url.split_once("://").map_or(url, |(_, rest)| rest);
    rest.split_once(['/', '?', '#'])
        .is_some_and(|(host, end)| !host.is_empty() && end.contains('@'))
}
