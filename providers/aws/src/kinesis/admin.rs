//! Creates, lists, reshards and deletes. Each change returns once it has taken effect.

use std::time::Duration;

use aws_sdk_kinesis::Client;
use aws_sdk_kinesis::types::{Shard, StreamDescriptionSummary, StreamStatus};
use cloudbridge_core::stream::StreamSpec;
use cloudbridge_core::{Error, ErrorKind, Result};

use super::answer::Witness;
use crate::error::from_sdk;

const LOOK_AGAIN: Duration = Duration::from_millis(250);
const LEAST_HOURS: u64 = 24;

pub(super) async fn list(client: &Client) -> Result<Vec<String>> {
    let mut names = Vec::new();
    loop {
        let request = client.list_streams().set_exclusive_start_stream_name(names.last().cloned());
        let page = request.send().await.map_err(from_sdk)?;
        let is_last = !page.has_more_streams || page.stream_names.is_empty();
        names.extend(page.stream_names);
        if is_last {
            return Ok(names);
        }
    }
}

pub(super) async fn summary(
    client: &Client,
    name: &str,
    witness: &Witness,
) -> Result<StreamDescriptionSummary> {
    let request = client.describe_stream_summary().stream_name(name);
    let answer = request.customize().interceptor(witness.clone()).send().await.map_err(from_sdk)?;
    let missing = || Error::new(ErrorKind::InvalidData, "the answer describes no stream");
    answer.stream_description_summary.ok_or_else(missing)
}

pub(super) async fn shards(client: &Client, name: &str) -> Result<Vec<Shard>> {
    let (mut shards, mut request) = (Vec::new(), client.list_shards().stream_name(name));
    loop {
        let page = request.send().await.map_err(from_sdk)?;
        shards.extend(page.shards.unwrap_or_default());
        // A token is refused if the name comes with it.
        let Some(token) = page.next_token else { return Ok(shards) };
        request = client.list_shards().next_token(token);
    }
}

pub(super) async fn create(client: &Client, spec: &StreamSpec) -> Result<()> {
    let (name, hours) = (&spec.name, spec.retention.as_secs().div_ceil(3600));
    if !(LEAST_HOURS..=8760).contains(&hours) {
        let problem = "Kinesis keeps records for 24 hours to 365 days; change `retention`";
        return Err(Error::new(ErrorKind::Unsupported, problem));
    }
    let request = client.create_stream().stream_name(name);
    let created = request.shard_count(spec.shards.try_into().unwrap_or(i32::MAX)).send().await;
    let is_new = match created.map_err(from_sdk) {
        Err(error) if error.kind() != ErrorKind::Conflict => return Err(error),
        created => created.is_ok(),
    };
    until_active(client, name).await?;
    if is_new && hours > LEAST_HOURS {
        let request = client.increase_stream_retention_period().stream_name(name);
        request.retention_period_hours(hours as i32).send().await.map_err(from_sdk)?;
        until_active(client, name).await?;
    }
    Ok(())
}

pub(super) async fn split(client: &Client, name: &str, id: &str) -> Result<()> {
    let (first, last) = open_hashes(&shards(client, name).await?, id)?;
    let request = client.split_shard().stream_name(name).shard_to_split(id);
    let middle = first.midpoint(last).saturating_add(1);
    request.new_starting_hash_key(middle.to_string()).send().await.map_err(from_sdk)?;
    until_active(client, name).await
}

pub(super) async fn merge(client: &Client, name: &str, ids: [&str; 2]) -> Result<()> {
    let listed = shards(client, name).await?;
    let is_rising = open_hashes(&listed, ids[0])? <= open_hashes(&listed, ids[1])?;
    let [lower, upper] = if is_rising { ids } else { [ids[1], ids[0]] };
    let request = client.merge_shards().stream_name(name).shard_to_merge(lower);
    request.adjacent_shard_to_merge(upper).send().await.map_err(from_sdk)?;
    until_active(client, name).await
}

pub(super) async fn delete(client: &Client, name: &str) -> Result<()> {
    client.delete_stream().stream_name(name).send().await.map_err(from_sdk)?;
    match until(client, name, |status| *status != StreamStatus::Deleting).await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
        ended => ended,
    }
}

pub(super) async fn until_active(client: &Client, name: &str) -> Result<()> {
    until(client, name, |status| *status == StreamStatus::Active).await
}

/// The engine's deadline on the call ends the wait.
async fn until(client: &Client, name: &str, is_done: fn(&StreamStatus) -> bool) -> Result<()> {
    loop {
        match summary(client, name, &Witness::default()).await {
            Ok(summary) if is_done(&summary.stream_status) => return Ok(()),
            Err(error) if error.kind() != ErrorKind::Throttled => return Err(error),
            _ => tokio::time::sleep(LOOK_AGAIN).await,
        }
    }
}

/// The first and last hash of an open shard's keys.
fn open_hashes(shards: &[Shard], id: &str) -> Result<(u128, u128)> {
    let shard = shards.iter().find(|shard| shard.shard_id == id);
    let shard =
        shard.ok_or_else(|| Error::new(ErrorKind::NotFound, format!("it has no shard {id:?}")))?;
    if shard.sequence_number_range().is_some_and(|range| range.ending_sequence_number.is_some()) {
        return Err(Error::new(ErrorKind::InvalidInput, format!("{id} is closed")));
    }
    let hashes = shard.hash_key_range().and_then(|range| {
        range.starting_hash_key.parse().ok().zip(range.ending_hash_key.parse().ok())
    });
    hashes.ok_or_else(|| Error::new(ErrorKind::InvalidData, format!("{id} has no range of keys")))
}
