//! BabelQueue as the engine's [`Format`].

use std::any::Any;
use std::mem::take;
use std::sync::Arc;

use cloudbridge_core::clock;

use super::binding::Rejection;
use super::envelope::{DeadLetter, Reason, poison_record};
use super::{Envelope, Sealing, binding};
use crate::wire::{Cause, FailureRecord, Format, Reading};
use crate::{Error, ErrorKind, Message, Result, headers};

/// The `lang` of the records that CloudBridge writes.
const OUR_LANGUAGE: &str = "rust";

pub(crate) struct BabelQueue {
    pub(crate) sealing: Sealing,
}

impl BabelQueue {
    /// For what only BabelQueue can do, such as publishing a typed message.
    pub(super) fn of(format: &dyn Format) -> Result<&Self> {
        let other = || Error::new(ErrorKind::Unsupported, "its envelopes are not BabelQueue's");
        (format as &dyn Any).downcast_ref().ok_or_else(other)
    }
}

impl Format for BabelQueue {
    fn bind(&self, message: &mut Message) -> Result<()> {
        binding::project(&binding::accepted(message, ErrorKind::InvalidInput)?, message);
        Ok(())
    }

    fn unbind(&self, message: &mut Message) {
        if message.headers().is_empty() {
            return;
        }
        if let Ok(envelope) = Envelope::decode(message.body()) {
            let mut copies = Message::default();
            binding::project(&envelope, &mut copies);
            message.headers_mut().retain(|name, value| copies.header(name) != Some(value));
        }
    }

    fn read(&self, message: &Message) -> Arc<dyn Reading> {
        Arc::new(Decoded(binding::read(message)))
    }

    fn failure_record(&self, message: &Message) -> Option<FailureRecord> {
        let record = DeadLetter::of(message.body())?;
        let queue = record.original_queue().map(str::to_owned);
        Some(FailureRecord { queue, is_ours: record.lang() == Some(OUR_LANGUAGE) })
    }

    fn restore(&self, message: &mut Message, has_record: bool) -> bool {
        let envelope = match has_record {
            true => Envelope::decode(message.body()).ok(),
            false => binding::read(message).ok(),
        };
        let Some(envelope) = envelope else { return !has_record };
        if has_record || envelope.attempts() != Some(0) {
            *message = take(message).with_body(envelope.redriven().encode());
        }
        binding::project(&envelope, message);
        message.headers_mut().remove(headers::BQ_REPLAY_BYPASS);
        true
    }
}

pub(super) struct Decoded(pub(super) Result<Envelope, Rejection>);

impl Decoded {
    /// `None` if another format has read it.
    pub(super) fn of(reading: &dyn Reading) -> Option<&Result<Envelope, Rejection>> {
        (reading as &dyn Any).downcast_ref::<Self>().map(|decoded| &decoded.0)
    }
}

impl Reading for Decoded {
    fn failures(&self) -> u32 {
        let attempts = self.0.as_ref().ok().and_then(Envelope::attempts).unwrap_or(0);
        u32::try_from(attempts.max(0)).unwrap_or(u32::MAX)
    }

    fn trace_id(&self) -> Option<&str> {
        self.0.as_ref().ok()?.trace_id()
    }

    /// The body that BabelQueue's SDKs expect. What the version gate has stopped has none.
    fn with_failure(&self, body: &[u8], cause: &Cause<'_>) -> Option<Vec<u8>> {
        let block = |reason| {
            let failed_at = clock::epoch_millis(clock::now()).try_into().unwrap_or(i64::MAX);
            let block = DeadLetter::new(reason, cause.queue, cause.attempts.into());
            let block = block.with_error(cause.error.clone()).with_exception(cause.kind.clone());
            block.with_failed_at(failed_at)
        };
        match &self.0 {
            Err(Rejection::Version(_)) => None,
            Err(Rejection::Poison(_)) => Some(poison_record(body, &block(Reason::Poison))),
            Ok(envelope) => {
                let reason =
                    if cause.is_unknown_type { Reason::UnknownUrn } else { Reason::Failed };
                let mut record = envelope.annotate(&block(reason));
                record.set_attempts(cause.attempts.into());
                Some(record.encode())
            }
        }
    }
}
