//! Brings the members of a batch together at the handler, after each has passed the interceptors
//! by itself.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::sync::{mpsc, oneshot};

use super::chain::{self, Chain};
use super::{Decoded, Delivery, Failure, FailureKind, Shape, Verdict};

/// An interceptor may let only a few members through at a time, so the others might never come.
const PATIENCE: Duration = Duration::from_millis(50);

/// Which members of a batch must not reach the handler after one before them has failed.
#[derive(Clone, Copy)]
pub(crate) enum Order {
    None,
    ByGroup,
    Whole,
}

#[derive(Clone)]
pub(super) struct BatchPlace {
    index: usize,
    events: mpsc::UnboundedSender<(usize, Member)>,
}

enum Member {
    Away,
    Here(Delivery, Decoded, oneshot::Sender<Result<(), Failure>>),
    Ended { succeeded: bool },
}

impl BatchPlace {
    /// Waits for the handler's call, and returns its result.
    pub(super) async fn join(&self, delivery: Delivery, decoded: Decoded) -> Result<(), Failure> {
        let (reply, result) = oneshot::channel();
        self.report(Member::Here(delivery, decoded, reply));
        result.await.unwrap_or_else(|_| {
            Err(Failure::new(FailureKind::Cancelled, "the batch ran without this message"))
        })
    }

    fn report(&self, state: Member) {
        // Once the batch is over the report is dropped, which its reply shows.
        self.events.send((self.index, state)).ok();
    }
}

/// A result for each delivery.
pub(super) async fn run(
    chain: &Arc<Chain>,
    deliveries: &[Delivery],
    order: Order,
) -> Vec<Result<(), Failure>> {
    let (events, arrivals) = mpsc::unbounded_channel();
    let members = join_all(deliveries.iter().enumerate().map(|(index, delivery)| {
        let place = BatchPlace { index, events: events.clone() };
        async move {
            let result = chain.run(delivery.clone(), Some(place.clone())).await;
            place.report(Member::Ended { succeeded: result.is_ok() });
            result
        }
    }));
    let gathering = Gathering {
        chain,
        deliveries,
        order,
        members: deliveries.iter().map(|_| Member::Away).collect(),
    };
    tokio::select! {
        biased;
        results = members => results,
        never = gathering.serve(arrivals) => never,
    }
}

struct Gathering<'a> {
    chain: &'a Chain,
    deliveries: &'a [Delivery],
    order: Order,
    members: Vec<Member>,
}

impl Gathering<'_> {
    async fn serve<T>(mut self, mut arrivals: mpsc::UnboundedReceiver<(usize, Member)>) -> T {
        // Counted, because a batch from a stream can have thousands of members.
        let (mut away, mut is_anyone_here) = (self.members.len(), false);
        loop {
            let arrival = match is_anyone_here {
                false => arrivals.recv().await,
                true if away == 0 => None,
                true => tokio::time::timeout(PATIENCE, arrivals.recv()).await.ok().flatten(),
            };
            match arrival {
                Some((index, state)) => {
                    is_anyone_here |= matches!(state, Member::Here(..));
                    let before = std::mem::replace(&mut self.members[index], state);
                    away -= usize::from(matches!(before, Member::Away));
                }
                None if std::mem::take(&mut is_anyone_here) => self.call_handler().await,
                None => break,
            }
        }
        std::future::pending().await
    }

    async fn call_handler(&mut self) {
        let (mut deliveries, mut decoded, mut replies, mut called) =
            (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut stalled_groups = HashSet::new();
        for (index, (member, original)) in self.members.iter_mut().zip(self.deliveries).enumerate()
        {
            let group = match self.order {
                Order::None => None,
                Order::ByGroup => original.message().group(),
                Order::Whole => Some(""),
            };
            let has_failed = original
                .verdict()
                .get()
                .is_some_and(|verdict| !matches!(verdict, Verdict::Success));
            match std::mem::replace(member, Member::Ended { succeeded: false }) {
                Member::Here(..) if group.is_some_and(|group| stalled_groups.contains(group)) => {
                    original.decide(Verdict::Skipped);
                }
                Member::Here(delivery, value, reply) => {
                    deliveries.push(delivery);
                    decoded.push(value);
                    replies.push(reply);
                    called.push(index);
                }
                absent => {
                    if has_failed || !matches!(absent, Member::Ended { succeeded: true }) {
                        stalled_groups.extend(group);
                    }
                    *member = absent;
                }
            }
        }

        let (Shape::Batch { call, .. }, Some(first)) =
            (&self.chain.handler.shape, deliveries.first())
        else {
            return;
        };
        let result = chain::call(
            first.call(),
            || call(decoded, &deliveries),
            chain::end_of_grace(first.call()),
        )
        .await;
        for (index, reply) in called.into_iter().zip(replies) {
            self.members[index] = Member::Ended { succeeded: result.is_ok() };
            // An interceptor that has stopped waiting has a result of its own.
            reply.send(result.clone()).ok();
        }
    }
}
