//! Watches the handlers and the broker, and notes every breach of a promise.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use cloudbridge::driver::queue::Outgoing;
use cloudbridge::listener::{Ack, Health};
use cloudbridge::{Message, headers};
use tokio::time::Instant;

use super::scenario::{Ending, MAX_ATTEMPTS, QUEUE_CAPACITY, Scenario};
use crate::support::{Broker, millis};

#[derive(Clone, Default)]
struct History {
    sent_at: Option<Instant>,
    runs: u32,
    running: u32,
    successes: u32,
    dead_letters: u32,
    /// Copies that carry its attempts, whose originals may be acknowledged.
    copies: u32,
    /// If it is given back before its dead letter is taken, it has to fail once more.
    was_letter_refused: bool,
}

impl History {
    fn is_finished(&self) -> bool {
        self.successes + self.dead_letters > 0
    }
}

pub(super) struct Audit {
    scenario: Arc<Scenario>,
    histories: Mutex<Vec<History>>,
    breaches: Mutex<Vec<String>>,
}

/// One run of a handler, which may end by being dropped.
pub(super) struct Running<'a>(&'a Audit, usize);

impl Drop for Running<'_> {
    fn drop(&mut self) {
        self.0.histories.lock().unwrap()[self.1].running -= 1;
    }
}

impl Audit {
    pub(super) fn new(scenario: Arc<Scenario>) -> Self {
        let histories = Mutex::new(vec![History::default(); scenario.messages.len()]);
        Self { scenario, histories, breaches: Mutex::default() }
    }

    pub(super) fn expect(&self, holds: bool, breach: impl FnOnce() -> String) {
        if !holds {
            self.breaches.lock().unwrap().push(breach());
        }
    }

    fn with<T>(&self, body: &str, change: impl FnOnce(&mut History) -> T) -> T {
        change(&mut self.histories.lock().unwrap()[body.parse::<usize>().unwrap()])
    }

    pub(super) fn sent(&self, batch: &[Outgoing]) {
        for outgoing in batch {
            self.with(outgoing.message.text().unwrap(), |it| match it.sent_at {
                Some(_) => it.copies += 1,
                None => it.sent_at = Some(Instant::now()),
            });
        }
    }

    /// Returns how long this run takes, and how it ends.
    pub(super) fn begin(&self, body: &str) -> (Running<'_>, Duration, Ending) {
        let script = &self.scenario.messages[body.parse::<usize>().unwrap()];
        let mut histories = self.histories.lock().unwrap();
        let group = self.scenario.messages.iter().zip(&*histories);
        let group =
            group.filter(|(other, _)| script.group.is_some() && other.group == script.group);
        for (other, history) in group {
            let other = other.number;
            self.expect(other >= script.number || history.is_finished(), || {
                format!("{body} overtook {other}")
            });
            self.expect(self.scenario.is_harsh || history.running == 0, || {
                format!("{body} ran beside {other}")
            });
        }

        let history = &mut histories[script.number];
        let waited = history.sent_at.unwrap().elapsed();
        // An emulated delay is by the wall clock, which creeps on while time is paused.
        self.expect(waited + millis(900) >= script.delay, || {
            format!("{body} ran after {waited:?}")
        });
        let is_repeat = history.is_finished() || history.running > 0;
        self.expect(self.scenario.is_harsh || !is_repeat, || format!("{body} ran again"));
        (history.runs, history.running) = (history.runs + 1, history.running + 1);
        let ending =
            if history.runs <= script.failures { script.fails_by } else { Ending::Succeed };
        (Running(self, script.number), script.takes, ending)
    }

    pub(super) fn succeed(&self, body: &str, ack: &Ack) {
        self.with(body, |history| history.successes += 1);
        ack.ack();
    }

    pub(super) fn dead_lettered(&self, letter: &Message) {
        let (body, kind) = (letter.text().unwrap(), letter.header(headers::ERROR_TYPE).unwrap());
        let (runs, was_refused) = self.with(body, |history| {
            history.dead_letters += 1;
            (history.runs, history.was_letter_refused)
        });
        // A batch fails as a whole, also for members that it has not reached.
        let Scenario { is_harsh, batch, disturbances, broker, .. } = *self.scenario;
        if batch.is_none() && !(is_harsh && kind == "max-deliveries") {
            // A restart forgets the attempts that wait in the process, and a lost lease cuts a run short.
            let is_exact =
                !is_harsh && (broker == Broker::Full && !was_refused || disturbances == 0);
            let is_spent = runs == MAX_ATTEMPTS || runs > MAX_ATTEMPTS && !is_exact;
            self.expect(is_spent, || {
                format!("{body} was dead-lettered by {kind} after {runs} runs")
            });
        }
    }

    pub(super) fn letter_refused(&self, letter: &Message) {
        self.with(letter.text().unwrap(), |history| history.was_letter_refused = true);
    }

    pub(super) fn acknowledged(&self, body: &str) {
        let is_safe = self.with(body, |history| history.is_finished() || history.copies > 0);
        self.expect(is_safe, || format!("{body} was acknowledged unfinished"));
    }

    pub(super) fn check_concurrency(&self, running: usize) {
        self.expect(running <= self.scenario.concurrency, || {
            format!("{running} handlers ran at once")
        });
    }

    pub(super) fn check_bounds(&self, health: &Health) {
        let Scenario { concurrency, batch, max_waiting, .. } = *self.scenario;
        let most = max_waiting + concurrency * batch.unwrap_or(1) + QUEUE_CAPACITY;
        let held = health.running + health.buffered + health.waiting;
        self.expect(held <= most, || format!("{held} messages are held: {health:?}"));
    }

    pub(super) fn conclude(&self) -> Vec<String> {
        for (number, history) in self.histories.lock().unwrap().iter().enumerate() {
            let ends = history.successes + history.dead_letters;
            self.expect(ends == 1 || ends > 1 && self.scenario.is_harsh, || {
                format!("{number} ended {ends} times")
            });
        }
        self.breaches.lock().unwrap().clone()
    }
}
