use std::time::Duration;

use serde::de::{Error, Unexpected};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::ErrorKind;

/// A duration as configuration writes it: `500ms`, `30s`, `1h 30m`. A bare number other than 0 is
/// refused, because Spring reads it as milliseconds in one place and as seconds in another.
#[derive(Clone, Copy, Debug)]
pub(crate) struct DurationSetting(pub(crate) Duration);

impl From<Duration> for DurationSetting {
    fn from(duration: Duration) -> Self {
        Self(duration.min(cloudbridge_core::clock::FOREVER))
    }
}

impl Serialize for DurationSetting {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(&humantime::format_duration(self.0))
    }
}

impl<'de> Deserialize<'de> for DurationSetting {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        let wrong = |expected| D::Error::invalid_value(Unexpected::Str(&text), &expected);
        parse(&text).map(Self::from).map_err(wrong)
    }
}

/// Reads a duration as the configuration and the command line write it: `500ms`, `30s`, `1h 30m`.
///
/// ```
/// use cloudbridge::config::parse_duration;
///
/// assert_eq!(parse_duration("6m")?.as_secs(), 360);
/// assert!(parse_duration("6M").is_err()); // Minutes to some, and months to others.
/// # Ok::<(), cloudbridge::Error>(())
/// ```
pub fn parse_duration(text: &str) -> crate::Result<Duration> {
    let wrong =
        |expected| crate::Error::new(ErrorKind::InvalidInput, format!("expected {expected}"));
    parse(text).map_err(wrong)
}

/// The error says what was expected.
fn parse(text: &str) -> Result<Duration, &'static str> {
    if text.split(|c: char| !c.is_alphabetic()).any(|unit| unit == "M") {
        return Err("a duration with `m` for minutes or `months`, since `M` could mean either");
    }
    humantime::parse_duration(&text.trim().to_lowercase())
        .map_err(|_| "a duration with a unit, such as 30s or 500ms")
}
