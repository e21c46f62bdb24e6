//! Whether each queue service answers, and takes our credentials.

use std::sync::Arc;

use cloudbridge_core::queue::QueueSpec;
use futures_util::future::join_all;

use super::{Finding, Severity};
use crate::config::Target;
use crate::link::Link;
use crate::{Cloud, ErrorKind, QueueClient, Result};

/// The connections that have failed. All else on them would only fail the same way.
pub(super) struct FailedLinks(Vec<Arc<Link>>);

impl FailedLinks {
    pub(super) async fn of(cloud: &Cloud, findings: &mut Vec<Finding>) -> Self {
        let selection = &cloud.config().selection;
        let mut targets = vec![&selection.default];
        for target in selection.queues.values().chain(selection.connections.values()) {
            targets.extend((!targets.contains(&target)).then_some(target));
        }
        let found = join_all(targets.iter().map(|target| check(cloud, target))).await;
        let failed = targets.iter().zip(&found).filter(|(_, it)| it.severity == Severity::Error);
        let failed = failed.map(|(target, _)| cloud.link(Some(target))).collect();
        findings.extend(found);
        Self(failed)
    }

    pub(super) fn has_failed(&self, link: &Arc<Link>) -> bool {
        self.0.iter().any(|failed| Arc::ptr_eq(failed, link))
    }
}

async fn check(cloud: &Cloud, target: &Target) -> Finding {
    let (link, section) = (cloud.link(Some(target)), target.section());
    let subject = match &target.connection {
        Some(name) => format!("connection {name:?}, {link}"),
        None => link.to_string(),
    };
    match greet(&link).await {
        Ok(()) if !link.is_durable() => Finding::warning(
            subject,
            "its messages are lost when the process ends, and no other process sees them",
            "choose another provider outside tests",
        ),
        Ok(()) => Finding::ok(subject, "it answers"),
        Err(error) if error.kind() == ErrorKind::Unsupported => {
            Finding::ok(subject, format!("its queues were not checked: {error}"))
        }
        Err(error) if error.kind() == ErrorKind::Unauthorized && opens_any(cloud, &link).await => {
            Finding::ok(subject, "it answers; these credentials may open queues, but not list them")
        }
        Err(error) => Finding::failed(subject, &error, &section),
    }
}

async fn greet(link: &Link) -> Result<()> {
    let driver = link.queues().await?;
    match driver.list().await {
        // Being told that a queue is missing is as good an answer.
        Err(error) if matches!(error.kind(), ErrorKind::Unsupported | ErrorKind::Config) => {
            match driver.open(&QueueSpec::new("cloudbridge-doctor")).await {
                Err(error) if error.kind() != ErrorKind::NotFound => Err(error),
                _ => Ok(()),
            }
        }
        listed => listed.map(drop),
    }
}

async fn opens_any(cloud: &Cloud, link: &Arc<Link>) -> bool {
    for name in cloud.config().queue_names() {
        let QueueClient { endpoint, .. } = cloud.queue(name);
        if Arc::ptr_eq(&endpoint.link, link) && endpoint.existing().await.is_ok() {
            return true;
        }
    }
    false
}
