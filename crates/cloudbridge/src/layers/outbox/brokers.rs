//! Which queues a running relay leaves alone for now, so that the others' rows go on.

use std::collections::HashMap;
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::time::Instant;

use super::RowId;

/// A queue that has had a batch for this long gets no further one.
pub(super) const SLOW: Duration = Duration::from_secs(1);

#[derive(Default)]
pub(super) struct Brokers(HashMap<String, Broker>);

#[derive(Default)]
struct Broker {
    /// When each batch that is under way began.
    sending: Vec<Instant>,
    down_until: Option<Instant>,
    /// The last row that it has failed while it is down.
    failed_at: Option<RowId>,
}

impl Brokers {
    pub(super) fn begin(&mut self, queue: &str, now: Instant) {
        self.0.entry(queue.to_owned()).or_default().sending.push(now);
    }

    /// If the queue has failed as a whole, `down` has its pause and the batch's last row.
    pub(super) fn end(&mut self, queue: &str, began: Instant, down: Option<(Duration, RowId)>) {
        let Some(broker) = self.0.get_mut(queue) else { return };
        if let Some(at) = broker.sending.iter().position(|time| *time == began) {
            broker.sending.swap_remove(at);
        }
        if let Some((pause, row)) = down {
            broker.down_until = Some(clock::after(pause));
            broker.failed_at = broker.failed_at.max(Some(row));
        }
    }

    /// The queues to pass over. If another's pause has ended, also the row after which to go on,
    /// or its first rows would be the only ones ever tried.
    pub(super) fn advice(&mut self) -> (Vec<String>, Option<RowId>) {
        let now = Instant::now();
        let is_out = |broker: &Broker| {
            broker.down_until > Some(now) || broker.sending.iter().any(|time| now - *time >= SLOW)
        };
        let resume =
            self.0.values_mut().filter(|it| !is_out(it)).find_map(|it| it.failed_at.take());
        self.0.retain(|_, broker| !broker.sending.is_empty() || broker.failed_at.is_some());
        let out = self.0.iter().filter(|(_, broker)| is_out(broker));
        (out.map(|(queue, _)| queue.clone()).collect(), resume)
    }
}
