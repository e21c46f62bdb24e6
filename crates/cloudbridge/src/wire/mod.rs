//! Fits a message to what a provider can carry, and restores it. `docs/formats.md` is the format.

mod attempts;
mod format;
pub mod headers;
mod unwrap;
mod wrap;

use std::time::SystemTime;

use cloudbridge_core::queue::Subscriber;
use serde::{Deserialize, Serialize};

pub(crate) use self::attempts::{read_attempts, write_attempts};
pub(crate) use self::format::{Cause, FailureRecord, Format, Reading};
pub(crate) use self::unwrap::unwrap;
pub(crate) use self::wrap::{legal_id, wrap};
use crate::{Error, Headers, Message};

const VERSION: &str = "v1";

/// A message as the application sees it, with what the engine sends beside it.
#[derive(Clone)]
pub(crate) struct Unwrapped {
    pub(crate) message: Message,
    /// When an emulated delay ends.
    pub(crate) not_before: Option<SystemTime>,
    /// The one subscription that a redrive through its topic is meant for.
    pub(crate) only_for: Option<Subscriber>,
    /// On a copy that a listener sends to its own queue: from [`write_attempts`].
    pub(crate) attempts: Option<String>,
    /// The size of the real body, if that is in object storage. The body here is then its URL.
    pub(crate) stored_bytes: Option<u64>,
    /// Why the wrapping could not be undone. `message` is then as it was on the wire, and a copy
    /// goes out the same way, so that a later release can still read it.
    pub(crate) unreadable: Option<Error>,
}

impl Unwrapped {
    pub(crate) fn new(message: Message) -> Self {
        Self {
            message,
            not_before: None,
            only_for: None,
            attempts: None,
            stored_bytes: None,
            unreadable: None,
        }
    }

    /// What it takes in memory while it is handled.
    pub(crate) fn size(&self) -> usize {
        self.message.size() + weight(self.stored_bytes)
    }

    /// Only on its own topic does the mark count, so no broker's forwarding can get a message lost.
    pub(crate) fn passes_by(&self, reader: Option<&Subscriber>) -> bool {
        let is_other = |(meant, reader): (&Subscriber, &Subscriber)| {
            meant.topic == reader.topic && meant.subscription != reader.subscription
        };
        self.only_for.as_ref().zip(reader).is_some_and(is_other)
    }
}

/// Capped, since any sender can claim any size.
fn weight(stored_bytes: Option<u64>) -> usize {
    stored_bytes.unwrap_or(0).min(1 << 30) as usize
}

/// What could not travel as itself.
#[derive(Default, Deserialize, Serialize)]
struct Packed {
    #[serde(default, skip_serializing_if = "Headers::is_empty")]
    headers: Headers,
    #[serde(skip_serializing_if = "Option::is_none")]
    group: Option<String>,
    /// In base64. Present only when this whole record is the body on the wire.
    #[serde(skip_serializing_if = "Option::is_none")]
    body: Option<String>,
    /// In the marker, not the record.
    #[serde(skip)]
    stored_bytes: Option<u64>,
}
