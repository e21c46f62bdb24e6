//! Keeps a message's attempts on a broker that has no place for them, by sending a copy that
//! carries them to the back of its own queue.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::time::Instant;

use super::calls::Calls;
use super::core::{CopyFailure, Event, Requeue};
use crate::handler::Context;
use crate::send::Draft;
use crate::support::lock;
use crate::wire::{self, Unwrapped};
use crate::{Error, ErrorKind, Result};

/// A topic can gain a subscription at any time, so its answer is trusted only briefly.
const CONSENT_LASTS: Duration = Duration::from_secs(2);
const REFUSAL_LASTS: Duration = Duration::from_secs(10 * 60);

/// Why no copies can be sent, if that is so, and until when that answer holds.
#[derive(Default)]
pub(super) struct Copier(Mutex<Option<(Option<CopyFailure>, Instant)>>);

impl Calls {
    pub(super) async fn copy(self: Arc<Self>, copies: Vec<Requeue>) {
        let results = match self.obstacle().await.unwrap_or_else(|error| Some(self.judge(&error))) {
            None => self.send_copies(&copies).await,
            Some(obstacle) => vec![Err(obstacle); copies.len()],
        };
        let events =
            copies.iter().zip(results).map(|(copy, result)| Event::Copied(copy.key, result));
        self.shared.inbox.post_all(events.map(Into::into));
    }

    async fn obstacle(&self) -> Result<Option<CopyFailure>> {
        if let Some((known, _)) = lock(&self.copier.0).filter(|(_, until)| Instant::now() < *until)
        {
            return Ok(known);
        }
        let is_safe = self.queue.endpoint.existing().await?.driver.returns_copies().await?;
        let (obstacle, lasts) = if is_safe {
            (None, CONSENT_LASTS)
        } else {
            (Some(CopyFailure::Unsafe), REFUSAL_LASTS)
        };
        *lock(&self.copier.0) = Some((obstacle, clock::after(lasts)));
        Ok(obstacle)
    }

    async fn send_copies(&self, copies: &[Requeue]) -> Vec<Result<(), CopyFailure>> {
        let draft = |Requeue { held, attempts, after, .. }: &Requeue| {
            let note =
                wire::write_attempts(*attempts, &held.id, held.sent_at, self.queue.destination());
            Draft::Copy(Unwrapped {
                attempts: Some(note),
                not_before: (!after.is_zero()).then(|| clock::now() + *after),
                ..held.unwrapped.clone()
            })
        };
        let results = self.queue.send_drafts(&Vec::from_iter(copies.iter().map(draft))).await;
        results
            .into_iter()
            .map(|result| result.map(drop).map_err(|error| self.judge(&error)))
            .collect()
    }

    fn judge(&self, error: &Error) -> CopyFailure {
        let Context { listener, queue, .. } = &*self.shared.context;
        match error.kind() {
            ErrorKind::Unauthorized => {
                let before = lock(&self.copier.0)
                    .replace((Some(CopyFailure::Refused), clock::after(REFUSAL_LASTS)));
                if before.is_none_or(|(obstacle, _)| obstacle.is_none()) {
                    tracing::warn!(
                        listener,
                        queue,
                        "this listener may not send to its own queue, so its retries wait in the \
                         process and a restart begins their attempts anew; grant that right to \
                         keep them: {error:#}"
                    );
                }
                CopyFailure::Refused
            }
            ErrorKind::TooLarge | ErrorKind::InvalidInput | ErrorKind::Unsupported => {
                tracing::debug!(listener, queue, "a message cannot carry its attempts: {error:#}");
                CopyFailure::Refused
            }
            _ => {
                tracing::warn!(
                    listener,
                    queue,
                    "cannot send a message's attempts with it: {error:#}"
                );
                CopyFailure::Outage
            }
        }
    }
}
