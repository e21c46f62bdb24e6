//! Ends deliveries, and renews their locks.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use cloudbridge_core::queue::{Action, Settlement};
use cloudbridge_core::{Error, ErrorKind, Headers, Result, headers};
use fe2o3_amqp::link::delivery::DeliveryInfo;
use fe2o3_amqp::link::receiver::TerminalDeliveryState as State;
use fe2o3_amqp::types::definitions::{self, ErrorCondition};
use fe2o3_amqp::types::messaging::{Accepted, Modified, Rejected, Released};
use futures_util::future::{FutureExt, TryFutureExt, join_all, try_join};
use serde_amqp::Value;
use tokio::time::Instant;
use uuid::Uuid;

use super::amqp::{Perishable, field};
use super::inlet::Inlet;
use super::message::{DEAD_LETTER_DESCRIPTION, DEAD_LETTER_REASON, Origin};
use super::tally::Ending;
use super::time_of;

/// The receipt of one delivery.
pub(super) struct Lock {
    inlet: Arc<Inlet>,
    delivery: DeliveryInfo,
    /// The message's sequence number.
    number: Option<i64>,
    /// The link answers only once for a delivery, so a second try must go another way.
    has_used_link: AtomicBool,
    is_over: AtomicBool,
}

pub(super) async fn apply(batch: &[Settlement]) -> Vec<Result<Option<Instant>>> {
    // One renewal, and one write of its state, serves all the messages of a session.
    let (mut renewals, mut saves) = (HashMap::new(), HashMap::new());
    let calls = batch.iter().map(|Settlement { receipt, action, attempts, .. }| {
        let lock = receipt.get::<Lock>().filter(|lock| !lock.is_over.load(Ordering::Acquire));
        if let (Some(Lock { inlet, number: Some(number), .. }), Some(attempts)) = (lock, attempts) {
            inlet.set_attempts(*number, *attempts);
        }
        match (lock, action) {
            (None, _) => std::future::ready(Err(lost("the delivery is settled already"))).boxed(),
            (Some(lock), Action::Extend { .. }) if lock.inlet.session.is_some() => {
                let renewal = renewals.entry(&lock.inlet.link_name);
                let renewal = renewal.or_insert_with(|| lock.renew().boxed().shared()).clone();
                if attempts.is_none() {
                    return renewal.boxed();
                }
                let save = saves.entry(&lock.inlet.link_name);
                let save = save.or_insert_with(|| lock.inlet.save_tally().boxed().shared()).clone();
                try_join(renewal, save).map_ok(|(deadline, ())| deadline).boxed()
            }
            (Some(lock), Action::Extend { .. }) => lock.renew().boxed(),
            (Some(lock), _) => lock.end(action).map(|ended| ended.map(|()| None)).boxed(),
        }
    });
    join_all(calls.collect::<Vec<_>>()).await
}

impl Lock {
    pub(super) fn new(inlet: Arc<Inlet>, delivery: DeliveryInfo, number: Option<i64>) -> Self {
        Self { inlet, delivery, number, has_used_link: false.into(), is_over: false.into() }
    }

    /// The service always grants the entity's own length.
    async fn renew(&self) -> Result<Option<Instant>> {
        let reply = match self.inlet.session {
            Some(_) => self.inlet.manage("renew-session-lock", Vec::new()).await?,
            None => self.inlet.manage("renew-lock", vec![self.token()?]).await?,
        };
        let locked_until = match field(&reply, "expirations") {
            Some(Value::Array(times)) => times.first(),
            _ => field(&reply, "expiration"),
        };
        let deadline = self.inlet.source.deadline(locked_until.and_then(time_of));
        if let Some(session) = &self.inlet.session {
            *super::lock(&session.deadline) = deadline;
        }
        Ok(Some(deadline))
    }

    async fn end(&self, action: &Action) -> Result<()> {
        let ended = self.tell(action).await;
        let is_over = ended.as_ref().err().is_none_or(|it| it.kind() == ErrorKind::LeaseLost);
        if is_over && !self.is_over.swap(true, Ordering::AcqRel) {
            let ending = match action {
                Action::Release { counts: true, .. } => Ending::Counted,
                Action::Release { .. } => Ending::Uncounted,
                _ => Ending::Removed,
            };
            let known = self.number.filter(|_| ended.is_ok()).map(|number| (number, ending));
            self.inlet.on_delivery_ended(known).await;
        }
        ended
    }

    async fn tell(&self, action: &Action) -> Result<()> {
        let (state, status) = match action {
            Action::Ack => (State::Accepted(Accepted {}), "completed"),
            // What is unsettled when a session is let go returns in order, and uncounted.
            Action::Release { counts: false, .. } if self.inlet.session.is_some() => return Ok(()),
            Action::Release { counts: false, .. } => (State::Released(Released {}), "abandoned"),
            Action::Release { .. } => (abandon(), "abandoned"),
            Action::DeadLetter { cause } if self.inlet.source.origin != Origin::DeadLetters => {
                (dead_letter(cause), "suspended")
            }
            _ => return Err(Error::new(ErrorKind::Unsupported, "Service Bus cannot do that here")),
        };
        if !self.inlet.is_gone() && !self.has_used_link.swap(true, Ordering::AcqRel) {
            return self.inlet.dispose(&self.delivery, state).await;
        }

        // A message's lock can outlive its link, and the management node settles it by its token.
        let mut arguments = vec![self.token()?, ("disposition-status", status.into())];
        if let Action::DeadLetter { cause } = action {
            let mut rest = cause.clone();
            for (ours, theirs) in [
                (headers::ERROR_TYPE, "deadletter-reason"),
                (headers::ERROR_MESSAGE, "deadletter-description"),
            ] {
                arguments.extend(rest.remove(ours).map(|value| (theirs, value.into())));
            }
            let rest = rest.into_iter().map(|(name, value)| (Value::from(name), value.into()));
            arguments.push(("properties-to-modify", Value::Map(rest.collect())));
        }
        self.inlet.manage("update-disposition", arguments).await.map(drop)
    }

    /// The delivery's tag is its lock token, in the byte order of a .NET GUID.
    fn token(&self) -> Result<(&'static str, Value)> {
        let token = Uuid::from_slice_le(self.delivery.delivery_tag()).map_err(|cause| {
            Error::new(ErrorKind::InvalidData, "the delivery has no lock token").with_source(cause)
        })?;
        Ok(("lock-tokens", Value::Array(vec![Value::Uuid(token.into_bytes().into())].into())))
    }
}

fn abandon() -> State {
    State::Modified(Modified {
        delivery_failed: Some(true),
        undeliverable_here: Some(false),
        message_annotations: None,
    })
}

pub(super) fn dead_letter_condition() -> ErrorCondition {
    ErrorCondition::Custom("com.microsoft:dead-letter".into())
}

/// The service copies the error's details into the dead letter's properties.
pub(super) fn dead_letter(cause: &Headers) -> State {
    let details = cause.iter().map(|(name, value)| {
        let name = match name.as_str() {
            headers::ERROR_TYPE => DEAD_LETTER_REASON,
            headers::ERROR_MESSAGE => DEAD_LETTER_DESCRIPTION,
            other => other,
        };
        (name.into(), value.as_str().into())
    });
    let error = definitions::Error::new(dead_letter_condition(), None, Some(details.collect()));
    State::Rejected(Rejected { error: Some(error) })
}

pub(super) fn lost(why: &str) -> Error {
    Error::new(ErrorKind::LeaseLost, why)
}
