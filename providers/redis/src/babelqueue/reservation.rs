//! One delivery, and the value and the counts that its end leaves on the server.

use std::sync::Mutex;
use std::sync::atomic::AtomicBool;

use cloudbridge_core::queue::{Attempts, Receipt};
use cloudbridge_core::{Bytes, Result};

use super::{Dialect, value};
use crate::counts::attempts_text;
use crate::lock;

/// What a receipt holds.
#[derive(Default)]
pub(super) struct Reservation {
    /// As it was in the ready list.
    pub(super) value: Bytes,
    /// Its member in the sorted set of deadlines.
    pub(super) handle: Bytes,
    /// The id by which `history.lua` names it, if it is an envelope in Laravel's layout.
    pub(super) id: Option<Bytes>,
    /// The earlier deliveries that its body counts.
    pub(super) in_body: u32,
    /// The earlier deliveries that its body does not count.
    pub(super) beside: u32,
    /// As they were received, or last stored.
    pub(super) attempts: Mutex<Attempts>,
    /// It has been settled. In Laravel's layout the next delivery can have the same handle.
    pub(super) is_over: AtomicBool,
}

/// For BabelQueue's conformance suite: the receipt of a reservation in the list layout.
pub fn list_receipt(token: &str, value: &str) -> Receipt {
    let (handle, value) = (format!("{token}:{value}").into(), value.to_owned().into());
    Receipt::new(Reservation { value, handle, ..Reservation::default() })
}

impl Reservation {
    /// The counts that the server has for it while it is reserved.
    pub(super) fn counts(&self) -> String {
        format!("{} {}", self.beside, attempts_text(*lock(&self.attempts)))
    }

    /// Takes on these attempts, and returns the counts to keep.
    pub(super) fn extended(&self, attempts: Attempts) -> String {
        *lock(&self.attempts) = attempts;
        self.counts()
    }

    /// The value to put back, and its counts. Those are empty if the value says it all.
    pub(super) fn released(
        &self,
        dialect: Dialect,
        counts: bool,
        attempts: Option<Attempts>,
    ) -> Result<(Bytes, String)> {
        let (value, is_raised) =
            if counts { self.raised(dialect)? } else { (self.value.clone(), false) };
        let in_body = self.in_body.saturating_add(is_raised.into());
        let beside = self.beside.saturating_add((counts && !is_raised).into());
        let attempts = attempts.unwrap_or(*lock(&self.attempts));
        if beside == 0 && attempts == Attempts::new(in_body, 0) {
            return Ok((value, String::new()));
        }
        Ok((value, format!("{beside} {}", attempts_text(attempts))))
    }

    /// The value for a retry, and whether it is an envelope whose `attempts` counts this delivery.
    fn raised(&self, dialect: Dialect) -> Result<(Bytes, bool)> {
        if dialect == Dialect::Laravel {
            return Ok((self.handle.clone(), self.id.is_some()));
        }
        let message = dialect.decode(&self.value).0.message;
        match value::with_attempts(message.body(), |attempts| attempts.saturating_add(1)) {
            Some(body) => Ok((dialect.encode(&message.with_body(body))?, true)),
            None => Ok((self.value.clone(), false)),
        }
    }
}
