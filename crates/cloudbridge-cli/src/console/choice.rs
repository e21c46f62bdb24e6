//! Which dead letters the page means.

use std::time::SystemTime;

use axum::http::StatusCode;
use cloudbridge::QueueClient;
use cloudbridge::driver::clock;
use cloudbridge::queue::Stored;
use serde::{Deserialize, Serialize};

use super::Refusal;
use super::causes::cause_of;
use crate::dlq::{Filter, Letter};

/// Some of a queue's dead letters.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Choice {
    pub(super) queue: String,
    search: Option<Search>,
    cause: Option<String>,
}

#[derive(Deserialize)]
#[serde(tag = "by", content = "value", rename_all = "snake_case")]
enum Search {
    Error(String),
    Id(String),
    MessageId(String),
    TraceId(String),
    Urn(String),
    Group(String),
    OlderThan(String),
    NewerThan(String),
}

impl Choice {
    /// Accepts none of the dead letters of other queues. Ages are measured from `now`.
    pub(super) async fn matcher(
        self,
        queue: &QueueClient,
        now: SystemTime,
    ) -> Result<impl Fn(&Stored) -> bool + Send + Sync + use<>, Refusal> {
        let time = |text: String| {
            crate::duration(&text).map_err(|why| Refusal::new(StatusCode::BAD_REQUEST, why))
        };
        let mut filter = Filter::default();
        match self.search {
            Some(Search::Error(text)) => filter.error = Some(text),
            Some(Search::Id(id)) => filter.id.push(id),
            Some(Search::MessageId(id)) => filter.message_id.push(id),
            Some(Search::TraceId(id)) => filter.trace_id = Some(id),
            Some(Search::Urn(urn)) => filter.urn = Some(urn),
            Some(Search::Group(group)) => filter.group = Some(group),
            Some(Search::OlderThan(text)) => filter.older_than = Some(time(text)?),
            Some(Search::NewerThan(text)) => filter.newer_than = Some(time(text)?),
            None => {}
        }
        let (matches, cause) = (filter.matcher(now), self.cause);
        let own = queue.dead_letter_filter().await?;
        Ok(move |stored: &Stored| {
            own.iter().all(|is_own| is_own(stored))
                && matches(stored)
                && cause.as_ref().is_none_or(|it| *it == cause_of(&Letter::of(stored)))
        })
    }
}

/// Where a scan ended. An action stays within it, so it takes nothing that has come since.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub(super) struct Horizon {
    /// When the scan began. Like the others, in milliseconds since the Unix epoch.
    began: u64,
    /// By the broker's clock and by the listeners', so that ours need not agree with them.
    last_sent: u64,
    last_failed: u64,
}

impl Horizon {
    pub(super) fn now() -> Self {
        Self { began: clock::epoch_millis(SystemTime::now()), ..Self::default() }
    }

    pub(super) fn began(self) -> SystemTime {
        clock::from_epoch_millis(self.began)
    }

    pub(super) fn include(&mut self, letter: &Letter<'_>) {
        let [sent, failed] = times(letter);
        (self.last_sent, self.last_failed) =
            (self.last_sent.max(sent), self.last_failed.max(failed));
    }

    pub(super) fn includes(self, stored: &Stored) -> bool {
        let [sent, failed] = times(&Letter::of(stored));
        sent <= self.last_sent && failed <= self.last_failed
    }
}

/// No later than the page's numbers can hold.
fn times(letter: &Letter<'_>) -> [u64; 2] {
    [letter.stored.sent_at, letter.time()].map(|it| it.map_or(0, clock::epoch_millis).min(1 << 52))
}
