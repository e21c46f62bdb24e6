//! A configured queue: whether it is there, its settings, and its dead-letter queue.

use std::iter::successors;

use humantime::format_duration;

use super::finding::change;
use super::resources::{Expected, needs_no_dead_letter_queue};
use super::{FailedLinks, Finding};
use crate::app::review;
use crate::queue::DeadLetterRoute;
use crate::{Capabilities, Cloud, QueueClient, Result};

pub(super) async fn check(cloud: &Cloud, name: &str, failed_links: &FailedLinks) -> Vec<Finding> {
    let (queue, mut findings) = (cloud.queue(name), Vec::new());
    let section = format!("cloud.queues.{name}");
    if !failed_links.has_failed(&queue.endpoint.link)
        && let Err(error) = examine(cloud, &queue, &section, &mut findings).await
    {
        findings.push(Finding::failed(&queue.endpoint, &error, &section));
    }
    findings
}

async fn examine(
    cloud: &Cloud,
    queue: &QueueClient,
    section: &str,
    findings: &mut Vec<Finding>,
) -> Result<()> {
    let (subject, expected) = (&queue.endpoint, Expected::of(queue).await?);
    findings.push(presence(queue, subject, expected.exists, "sends and listeners fail").await?);

    match review::queue(cloud, queue.name(), &expected.capabilities) {
        Err(error) => findings.push(Finding::failed(subject, &error, section)),
        Ok(warnings) if expected.is_known => {
            findings
                .extend(warnings.iter().map(|it| Finding::warning(subject, it, change(section))));
        }
        Ok(_) => {}
    }
    if needs_no_dead_letter_queue(queue) {
        if !queue.endpoint.creates().await? {
            let note = "it keeps dead letters, so its own dead-letter queue was not checked; to \
                        listen to it, make that with `cloudbridge queue create QUEUE`";
            findings.push(Finding::ok(subject, note));
        }
        return Ok(());
    }
    match queue.find_route(None, &expected.capabilities).await? {
        DeadLetterRoute::Queue(letters) => {
            let subject = format!("dead-letter {}, of {:?}", letters.endpoint, queue.name());
            let source = (queue, &expected.capabilities);
            match examine_dead_letters(source, &letters, &subject).await {
                Ok(found) => findings.extend(found),
                Err(error) => findings.push(Finding::failed(subject, &error, section)),
            }
        }
        DeadLetterRoute::LeftToBroker if expected.exists => {
            queue.check_native_dead_letters().await?
        }
        DeadLetterRoute::LeftToBroker | DeadLetterRoute::Native => {}
    }
    Ok(())
}

pub(super) async fn presence(
    queue: &QueueClient,
    subject: impl ToString,
    exists: bool,
    if_missing: &str,
) -> Result<Finding> {
    if exists {
        let count = queue.own_stats().await?.known_total();
        let count = count.map(|count| format!(", and holds {count}")).unwrap_or_default();
        return Ok(Finding::ok(subject, format!("it exists{count}")));
    }
    Ok(match queue.endpoint.creates().await? {
        true => Finding::ok(subject, "its first use will create it"),
        false => Finding::missing(subject, if_missing),
    })
}

async fn examine_dead_letters(
    (source, of_source): (&QueueClient, &Capabilities),
    letters: &QueueClient,
    subject: &str,
) -> Result<Vec<Finding>> {
    let Expected { exists, is_known, capabilities } = Expected::of(letters).await?;
    if exists {
        letters.endpoint.open_to_keep().await?;
    }
    let mut findings = vec![presence(letters, subject, exists, "no listener will start").await?];
    let mut warn =
        |message: String, fix: &str| findings.push(Finding::warning(subject, message, fix));

    let configured = &source.registry.configured;
    let onward =
        successors(Some(letters.name()), |it| configured.get(it)?.1.dead_letter.as_deref());
    if onward.take(configured.names().len() + 1).any(|name| name == source.name()) {
        let message = "its own `deadLetter` leads back, so a message can circle for ever";
        warn(message.to_owned(), "give one of those queues another `deadLetter`");
    }
    let (ours, theirs) = (&of_source.limits, &capabilities.limits);
    if let Some(short) = theirs.retention.filter(|theirs| ours.retention > Some(*theirs)) {
        let short = format_duration(short);
        let message = format!("it drops dead letters after {short}, sooner than their own queue");
        warn(message, "raise its retention at the provider");
    }
    let has_room = theirs.max_message_bytes >= ours.max_message_bytes
        || source.registry.messaging.large_payloads.is_some();
    if is_known && !has_room {
        let (small, large) = (theirs.max_message_bytes, ours.max_message_bytes);
        let message = format!(
            "it takes messages of {small} bytes and their queue {large}, so a large one could \
             never be dead-lettered"
        );
        warn(message, "raise its limit, or set cloud.messaging.largePayloads");
    }
    Ok(findings)
}
