//! Reads through a queue's dead letters.

use axum::Json;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use cloudbridge::queue::Stored;
use futures_util::TryStreamExt;
use serde::Deserialize;
use serde_json::json;

use super::causes::{Causes, cause_of};
use super::{Answer, Refusal, Shared};
use crate::dlq::{Filter, Letter};
use crate::messages::looking_delivers;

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
    pub(super) fn is_all(&self) -> bool {
        self.search.is_none() && self.cause.is_none()
    }

    pub(super) fn matcher(self) -> Result<impl Fn(&Stored) -> bool + Send + Sync, Refusal> {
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
        let (matches, cause) = (filter.matcher(), self.cause);
        Ok(move |stored: &Stored| {
            matches(stored) && cause.as_ref().is_none_or(|it| *it == cause_of(&Letter::of(stored)))
        })
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Request {
    choice: Choice,
    /// Asks for just one page, after this many.
    skip: Option<u64>,
    /// The operator knows that looking counts as a delivery.
    #[serde(default)]
    consents: bool,
}

pub(super) async fn start(State(app): Shared, Json(request): Json<Request>) -> Answer {
    let Request { choice, skip, consents } = request;
    let letters = app.cloud.queue(&choice.queue).dead_letters().await?;
    let (matches, mut causes) = (choice.matcher()?, Causes::default());
    causes.skip = skip.unwrap_or(0);
    causes.total = match letters.exists().await? {
        true => letters.stats().await?.known_total(),
        false => Some(0),
    };
    let is_empty = causes.total == Some(0);
    if !is_empty && looking_delivers(&letters).await? {
        if !consents {
            return Ok(Json(json!({ "needs_consent": true, "total": causes.total })));
        }
        app.may_change()?;
    }

    let task = app.scans.start(causes, |task| async move {
        let mut all = letters.peek(if is_empty { 0 } else { usize::MAX });
        while let Some(stored) = all.try_next().await? {
            let found = Some(Letter::of(&stored)).filter(|_| matches(&stored));
            let mut causes = task.state();
            causes.looked_at += 1;
            if let Some(letter) = found {
                causes.add(&letter, cause_of(&letter));
            }
            if task.stop.is_cancelled() || skip.is_some() && causes.is_full() {
                break;
            }
        }
        Ok(())
    })?;
    Ok(Json(task.report(Causes::summary).await))
}

pub(super) async fn progress(State(app): Shared, Path(id): Path<u64>) -> Answer {
    Ok(Json(app.scans.get(id)?.report(Causes::summary).await))
}

pub(super) async fn letters(State(app): Shared, Path((id, cause)): Path<(u64, usize)>) -> Answer {
    let letters = app.scans.get(id)?.state().all.get(cause).map(|cause| cause.letters.clone());
    Ok(Json(letters.unwrap_or_default().into()))
}
