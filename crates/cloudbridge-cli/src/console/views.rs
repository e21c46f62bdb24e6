//! The counts that the page keeps up to date.

use std::collections::{BTreeSet, HashSet};

use axum::Json;
use axum::extract::State;
use cloudbridge::{ErrorKind, QueueClient, Result, StreamClient};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};

use super::{Answer, Shared};
use crate::outbox::summary;
use crate::queue::{configured_and, is_configured};
use crate::stream::status::row;

const MAX_ROWS: usize = 500;
const PARALLEL_CALLS: usize = 8;
const FAILING_ROWS: u16 = 100;

pub(super) async fn queues(State(app): Shared) -> Json<Value> {
    let cloud = &app.cloud;
    let listed = cloud.queue_names().await;
    let mut all = configured_and(cloud, listed.as_deref().unwrap_or_default()).await;
    let left_out = all.split_off(all.len().min(MAX_ROWS)).len();

    // A dead-letter queue shows as a count of the queue that it serves.
    let lookups = Vec::from_iter(all.iter().map(QueueClient::dead_letters));
    let found: Vec<_> = stream::iter(lookups).buffered(PARALLEL_CALLS).collect().await;
    let serving: HashSet<_> = found.iter().flatten().map(QueueClient::name).collect();
    all.retain(|queue| is_configured(queue, cloud) || !serving.contains(queue.name()));

    let counts = stream::iter(Vec::from_iter(all.iter().map(counts)));
    Json(json!({
        "provider": cloud.to_string(),
        "read_only": app.read_only,
        "queues": counts.buffered(PARALLEL_CALLS).collect::<Vec<_>>().await,
        "left_out": left_out,
        "error": listed.err().map(|error| format!("{error:#}")),
    }))
}

async fn counts(queue: &QueueClient) -> Value {
    let stats = queue.stats().await;
    let error = stats.as_ref().err().map(|error| match error.kind() {
        ErrorKind::NotFound => "It does not exist yet.".to_owned(),
        _ => format!("{error:#}"),
    });
    let stats = stats.unwrap_or_default();
    json!({
        "name": queue.name(),
        "ready": stats.ready,
        "in_flight": stats.in_flight,
        "delayed": stats.delayed,
        "dead": stats.dead,
        "error": error,
    })
}

pub(super) async fn streams(State(app): Shared) -> Json<Value> {
    let cloud = &app.cloud;
    let mut names = BTreeSet::from_iter(cloud.config().stream_names().map(str::to_owned));
    let mut error = None;
    match cloud.stream_names().await {
        Ok(listed) => names.extend(listed),
        Err(why) if why.kind() == ErrorKind::Unsupported => {}
        Err(why) => error = Some(format!("{why:#}")),
    }
    let each = names.iter().take(MAX_ROWS).map(|name| async move {
        match shards(&cloud.stream(name)).await {
            Ok(shards) => json!({ "name": name, "shards": shards, "error": null }),
            Err(error) => json!({ "name": name, "shards": [], "error": format!("{error:#}") }),
        }
    });
    let all: Vec<_> = stream::iter(Vec::from_iter(each)).buffered(PARALLEL_CALLS).collect().await;
    Json(json!({ "streams": all, "error": error }))
}

/// Each shard, for each group.
async fn shards(stream: &StreamClient) -> Result<Vec<Value>> {
    let (shards, groups) = (stream.shards().await?, stream.group_names().await?);
    if groups.is_empty() {
        return Ok(shards.iter().map(|shard| row(shard, None).1).collect());
    }
    let mut rows = Vec::new();
    for group in &groups {
        let statuses = stream.group(group).status().await?;
        rows.extend(statuses.iter().map(|status| row(&status.shard, Some((group, status))).1));
    }
    Ok(rows)
}

pub(super) async fn outbox(State(app): Shared) -> Answer {
    let outbox = app.cloud.outbox();
    Ok(Json(match outbox.status().await {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::Unsupported) => {
            json!({ "absent": error.to_string() })
        }
        status => summary(&status?, &outbox.failing(0, FAILING_ROWS).await?),
    }))
}
