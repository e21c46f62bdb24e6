//! The processor that the acknowledgement settings stand for.

use std::collections::{HashSet, VecDeque};
use std::time::Duration;

use cloudbridge_core::clock;
use futures_util::FutureExt;
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::time::sleep_until;

use super::{AckProcessor, Acks, PendingAck};
use crate::async_trait;
use crate::handler::AckOrdering;

/// Sends acknowledgements when enough of them wait, or the oldest has waited long enough.
#[derive(Clone, Copy, Debug)]
pub struct BatchedAcks {
    interval: Duration,
    threshold: usize,
    ordering: AckOrdering,
}

impl BatchedAcks {
    /// Zero turns a trigger off. With both off, an acknowledgement leaves at once.
    pub fn new(interval: Duration, threshold: usize, ordering: AckOrdering) -> Self {
        let threshold = match threshold {
            0 if interval.is_zero() => 1,
            0 => usize::MAX,
            count => count,
        };
        Self { interval, threshold, ordering }
    }

    /// Acknowledgements with the same lane are never in two requests at once.
    fn lane<'a>(&self, ack: &'a PendingAck) -> Option<&'a str> {
        match self.ordering {
            AckOrdering::Parallel => None,
            AckOrdering::Ordered => Some(""),
            AckOrdering::OrderedByGroup => ack.message().group(),
        }
    }

    fn next_request(
        &self,
        due: &mut VecDeque<PendingAck>,
        busy: &HashSet<String>,
        max: usize,
    ) -> Vec<PendingAck> {
        let (mut request, mut blocked) = (Vec::new(), Vec::new());
        while request.len() < max
            && let Some(ack) = due.pop_front()
        {
            let is_blocked = self.lane(&ack).is_some_and(|lane| busy.contains(lane));
            if is_blocked { &mut blocked } else { &mut request }.push(ack);
        }
        blocked.into_iter().rev().for_each(|ack| due.push_front(ack));
        request
    }
}

#[async_trait]
impl AckProcessor for BatchedAcks {
    async fn run(&self, mut acks: Acks) {
        let (mut requests, mut busy) = (FuturesUnordered::new(), HashSet::new());
        let (mut batch, mut due, mut is_open) = (Vec::new(), VecDeque::new(), true);
        let mut timer = std::pin::pin!(sleep_until(clock::after(clock::FOREVER)));
        while is_open || !requests.is_empty() {
            tokio::select! {
                biased;
                Some(lanes) = requests.next() => busy.retain(|lane| !HashSet::contains(&lanes, lane)),
                () = &mut timer, if !batch.is_empty() && !self.interval.is_zero() => due.extend(batch.drain(..)),
                ack = acks.next(), if is_open => {
                    if batch.is_empty() {
                        timer.as_mut().reset(clock::after(self.interval));
                    }
                    is_open = ack.is_some();
                    batch.extend(ack);
                    if is_open && batch.len() < self.threshold {
                        continue;
                    }
                    due.extend(batch.drain(..));
                }
            }

            loop {
                let request = self.next_request(&mut due, &busy, acks.max_batch());
                if request.is_empty() {
                    break;
                }
                let lanes: HashSet<String> =
                    request.iter().filter_map(|ack| self.lane(ack)).map(str::to_owned).collect();
                let answered = PendingAck::send_all(request);
                if !lanes.is_empty() {
                    busy.extend(lanes.iter().cloned());
                    requests.push(answered.map(|()| lanes));
                }
            }
        }
    }
}
