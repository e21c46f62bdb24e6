//! One call of a driver: its deadline, its repeats, its error and its metric.

use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::time::{Instant, Sleep, sleep};

use crate::config::Hidden;
use crate::telemetry::{Operation, Probe};
use crate::{Error, ErrorKind, Result, support};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
/// Quotas are by the second, so a longer wait would only leave one unused.
const MAX_BACKOFF: Duration = Duration::from_secs(2);
const SEND_TRIES: u32 = 3;
const SAFE_TRIES: u32 = 5;

/// After which failures a call is made again. A throttled call has done nothing, so each of these
/// repeats one until `callTimeout` has passed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Repeat {
    /// After no other, since the call may have taken effect and a second would do harm.
    Throttled,
    /// A send, of which a duplicate is better than a loss. It gets three tries, but none after a
    /// timeout, when the first request may still land and so overtake the second.
    Send,
    /// A read, or a write that can be made twice. It gets a few tries within `callTimeout`.
    Safe,
    /// Safe too, and a part of a long transfer or of start-up, which one timeout must not end.
    Patient,
}

/// The tries of one call so far.
pub(crate) struct Tries {
    repeat: Repeat,
    give_up_at: Instant,
    made: u32,
    /// Those that failed, but not by throttling.
    failed: u32,
}

impl Tries {
    /// Whether the try that has just failed with `error` is followed by another.
    pub(crate) fn allow(&self, error: &Error) -> bool {
        let (has_time, failed) = (Instant::now() < self.give_up_at, self.failed + 1);
        match (error.kind(), self.repeat) {
            _ if !error.is_retryable() => false,
            (ErrorKind::Throttled, _) => has_time,
            (_, Repeat::Throttled) | (ErrorKind::Timeout, Repeat::Send) => false,
            (_, Repeat::Send) => failed < SEND_TRIES,
            (_, Repeat::Safe) => failed < SAFE_TRIES && has_time,
            (_, Repeat::Patient) => failed < SAFE_TRIES,
        }
    }

    /// Waits for the next try, after one that had these errors.
    pub(crate) fn back_off<'a>(&mut self, errors: impl IntoIterator<Item = &'a Error>) -> Sleep {
        let is_passing = |it: &Error| it.is_retryable() && it.kind() != ErrorKind::Throttled;
        self.failed += u32::from(errors.into_iter().any(is_passing));
        self.made = self.made.saturating_add(1);
        sleep(support::backoff(FIRST_BACKOFF, MAX_BACKOFF, self.made))
    }
}

/// Makes calls by the rules of one connection.
#[derive(Clone)]
pub(crate) struct Caller {
    timeout: Duration,
    /// What any of our settings has from imported secrets.
    hidden: Arc<Hidden>,
    probe: Option<Arc<Probe>>,
}

/// A driver whose calls go through a [`Caller`]. It implements the driver's own trait.
pub(crate) struct Supervised<D: ?Sized> {
    pub(super) driver: Arc<D>,
    pub(super) caller: Caller,
}

impl Caller {
    pub(crate) fn new(timeout: Duration, hidden: Hidden) -> Self {
        Self { timeout, hidden: Arc::new(hidden), probe: None }
    }

    /// The deadline of one try.
    pub(crate) fn timeout(&self) -> Duration {
        self.timeout
    }

    pub(crate) fn supervise<D: ?Sized>(&self, driver: Arc<D>) -> Supervised<D> {
        Supervised { driver, caller: self.clone() }
    }

    /// For a call that may take this much longer than others.
    pub(crate) fn allowing(&self, more: Duration) -> Self {
        Self { timeout: self.timeout.saturating_add(more), ..self.clone() }
    }

    pub(super) fn reporting_to(&self, probe: &Probe) -> Self {
        Self { probe: Some(Arc::new(probe.clone())), ..self.clone() }
    }

    pub(crate) fn hide(&self, error: Error) -> Error {
        self.hidden.error(error)
    }

    pub(crate) fn hide_in(&self, text: String) -> String {
        self.hidden.text(text)
    }

    pub(crate) fn tries(&self, repeat: Repeat) -> Tries {
        Tries { repeat, give_up_at: clock::after(self.timeout), made: 0, failed: 0 }
    }

    /// One try.
    pub(crate) async fn once<T>(&self, call: impl Future<Output = Result<T>>) -> Result<T> {
        support::with_deadline(self.timeout, call).await.map_err(|error| self.hide(error))
    }

    /// As many tries as `repeat` allows, each with the whole deadline.
    pub(crate) async fn call<T, F: Future<Output = Result<T>>>(
        &self,
        repeat: Repeat,
        call: impl Fn() -> F,
    ) -> Result<T> {
        self.repeat(repeat, || self.once(call())).await
    }

    /// Like [`call`](Self::call), for tries that have their deadline.
    pub(crate) async fn repeat<T, F: Future<Output = Result<T>>>(
        &self,
        repeat: Repeat,
        call: impl Fn() -> F,
    ) -> Result<T> {
        let mut tries = self.tries(repeat);
        loop {
            let error = match call().await {
                Err(error) if tries.allow(&error) => error,
                result => return result,
            };
            tracing::debug!("trying again: {error:#}");
            tries.back_off([&error]).await;
        }
    }

    /// One try, which shows in the metrics.
    pub(super) async fn timed<T>(
        &self,
        operation: Operation,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        let (began, result) = (self.now(), self.once(call).await);
        self.report(operation, began, result.as_ref().err());
        result
    }

    /// Like [`timed`](Self::timed), with a result for each of `entries` whatever the driver does.
    pub(super) async fn timed_batch<T>(
        &self,
        operation: Operation,
        entries: usize,
        call: impl Future<Output = Result<Vec<Result<T>>>>,
    ) -> Vec<Result<T>> {
        let (began, results) = (self.now(), support::with_deadline(self.timeout, call).await);
        let results = support::per_entry(entries, results).into_iter();
        let results = Vec::from_iter(results.map(|it| it.map_err(|error| self.hide(error))));
        self.report(operation, began, results.iter().filter_map(|it| it.as_ref().err()));
        results
    }

    fn now(&self) -> Option<Instant> {
        self.probe.as_ref()?.now()
    }

    fn report<'a>(
        &self,
        operation: Operation,
        began: Option<Instant>,
        errors: impl IntoIterator<Item = &'a Error>,
    ) {
        if let Some(probe) = &self.probe {
            probe.called(operation, began, errors);
        }
    }
}

impl<D: ?Sized> Clone for Supervised<D> {
    fn clone(&self) -> Self {
        self.caller.supervise(self.driver.clone())
    }
}

impl<D: ?Sized> Supervised<D> {
    /// Its calls show in the metrics of `probe`, and so do those of what it opens.
    pub(crate) fn reporting_to(&self, probe: &Probe) -> Self {
        self.caller.reporting_to(probe).supervise(self.driver.clone())
    }
}
