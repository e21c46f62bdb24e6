//! Streams, the key-value store, the outbox and the place for large bodies.

use futures_util::TryStreamExt;
use futures_util::future::join_all;

use super::queues::presence;
use super::resources::has_stream;
use super::{FailedLinks, Finding, Severity};
use crate::app::review;
use crate::{Cloud, ErrorKind, Result};

pub(super) async fn check(cloud: &Cloud, failed_links: &FailedLinks) -> Vec<Finding> {
    let streams =
        join_all(cloud.config().stream_names().map(|name| stream(cloud, name, failed_links)));
    let (streams, kv, outbox, payloads) = tokio::join!(
        streams,
        kv(cloud, failed_links),
        outbox(cloud, failed_links),
        payloads(cloud)
    );
    streams.into_iter().flatten().chain(kv).chain(outbox).chain(payloads).collect()
}

async fn stream(cloud: &Cloud, name: &str, failed_links: &FailedLinks) -> Vec<Finding> {
    let (stream, section) = (cloud.stream(name), format!("cloud.streams.{name}"));
    let endpoint = &stream.endpoint;
    let own = async {
        Ok(match has_stream(&stream).await? {
            true => Finding::ok(endpoint, "it exists"),
            false if endpoint.creates().await? => {
                Finding::ok(endpoint, "its first use will create it")
            }
            false => Finding::missing(endpoint, "puts and listeners fail"),
        })
    };
    let mut found: Vec<Result<Finding>> = Vec::new();
    if !failed_links.has_failed(&endpoint.link) {
        found.push(own.await);
    }
    match (review::stream(cloud, name), &endpoint.settings.dead_letter) {
        (Err(error), _) => found.push(Err(error)),
        (Ok(()), Some(letters)) => {
            let letters = cloud.queue(letters);
            let subject = format!("dead-letter {}, of {name:?}", letters.endpoint);
            let of_letters = async {
                presence(&letters, subject, letters.exists().await?, "no listener will start").await
            };
            if !failed_links.has_failed(&letters.endpoint.link) {
                found.push(of_letters.await);
            }
        }
        (Ok(()), None) => {}
    }
    let failed = |error| Finding::failed(endpoint, &error, &section);
    found.into_iter().map(|found| found.unwrap_or_else(failed)).collect()
}

async fn kv(cloud: &Cloud, failed_links: &FailedLinks) -> Option<Finding> {
    let config = cloud.config();
    let link = Some(cloud.link(Some(&config.selection.storage)))
        .filter(|it| !failed_links.has_failed(it))?;
    let has_groups = cloud.settings().streams.values().any(|stream| stream.group.group.is_some());
    let is_needed = has_groups || config.mentions("cloud.storage");
    let subject = format!("the key-value store on {}", link.provider);
    Some(match cloud.kv().get("cloudbridge/doctor").await {
        Ok(_) => Finding::ok(subject, "it answers"),
        Err(error) if is_needed => Finding::failed(subject, &error, "cloud.storage"),
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Config) => {
            return None;
        }
        Err(error) => Finding::warning(
            subject,
            format!("{error:#}"),
            "nothing, unless you use keys, locks, idempotency or stream groups",
        ),
    })
}

async fn outbox(cloud: &Cloud, failed_links: &FailedLinks) -> Option<Finding> {
    let (config, outbox) = (cloud.config(), cloud.outbox());
    let link = cloud.link(Some(&config.selection.outbox));
    if !config.mentions("cloud.outbox") || failed_links.has_failed(&link) {
        return None;
    }
    Some(match outbox.status().await {
        Ok(status) if status.failing > 0 => Finding::warning(
            outbox,
            format!("{} of its {} rows cannot be published", status.failing, status.pending),
            "see why with `cloudbridge outbox status`",
        ),
        Ok(status) => Finding::ok(outbox, format!("it exists, and holds {}", status.pending)),
        Err(error) if error.kind() == ErrorKind::NotFound => {
            Finding::error(outbox, "its tables are missing", "run `cloudbridge outbox init`")
        }
        Err(error) => Finding::failed(outbox, &error, "cloud.outbox"),
    })
}

async fn payloads(cloud: &Cloud) -> Option<Finding> {
    let (subject, key) = ("the place for large bodies", "cloud.messaging.largePayloads");
    let prefix = cloud.queues().claim_check.prefix.as_ref()?;
    let scheme = prefix.url().scheme();
    let (store, queues) = (&prefix.link, cloud.link(None));
    Some(match prefix.list().try_next().await.map_err(|error| store.caller.hide(error)) {
        Ok(_) if !store.is_durable() || store.is_local() && !queues.is_local() => Finding::warning(
            subject,
            format!("a listener elsewhere may not be able to read a {scheme}:// URL"),
            format!("set {key} to a bucket that all can reach"),
        ),
        Ok(_) => Finding::ok(subject, "it answers"),
        // Reading and writing need no right to list.
        Err(error) if error.kind() == ErrorKind::Unauthorized => {
            Finding { severity: Severity::Warning, ..Finding::failed(subject, &error, key) }
        }
        Err(error) => Finding::failed(subject, &error, key),
    })
}
