//! Starts a poll's messages in order. A message gets a task of its own only once it has to wait,
//! since a task costs more than a quick handler does.

use std::pin::Pin;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{Work, execute};
use crate::handler::Context;
use crate::queue::consume::ledger::Book;
use crate::support::{self, lock};

/// How long a task keeps its thread, while handlers end without ever waiting.
const TURN: Duration = Duration::from_micros(250);
/// How soon a handler that holds up its thread is noticed among quick ones.
const STALL: Duration = Duration::from_millis(5);

/// The last message comes with the signal that the next poll may be dispatched.
type Line = Mutex<(std::vec::IntoIter<Work>, Option<oneshot::Sender<()>>)>;

/// Returns when each message has its slot, or waits for something else.
pub(super) async fn start_each(poll: Vec<Work>) {
    let Some(pipeline) = poll.first().map(|work| work.pipeline.clone()) else { return };
    // The signal is its being dropped.
    let (signal, mut all_started) = oneshot::channel();
    let mut left = poll.len();
    let line = Arc::new(Mutex::new((poll.into_iter(), Some(signal))));
    tokio::spawn(work_through(line.clone()));

    // One task is faster than several that contend, and keeps the acknowledgements in order.
    while pipeline.ledger().read(Book::is_quick) {
        if timeout(STALL, &mut all_started).await.is_ok() {
            return;
        }
        let before = std::mem::replace(&mut left, lock(&line).0.len());
        if left == before {
            break;
        }
    }
    for _ in 1..pipeline.plan().intake.concurrency.min(left + 1) {
        tokio::spawn(work_through(line.clone()));
    }
    drop(line);
    all_started.await.ok();
}

async fn work_through(line: Arc<Line>) {
    let (mut turn_ends, mut spent, mut context) = (Instant::now() + TURN, None, None);
    while let Some((work, signal)) = next(&line) {
        let context = context.get_or_insert_with(|| work.pipeline.broker.context.clone());
        let rest = execute::prepare(vec![work]).await;
        drop(signal);
        // It is too large for the allocator's quick path, so its box is used again.
        let mut boxed = match spent.take() {
            Some(mut boxed) => {
                Pin::set(&mut boxed, rest);
                boxed
            }
            None => Box::pin(rest),
        };
        match support::catch(&mut boxed).now_or_never() {
            Some(Ok(_)) => spent = Some(boxed),
            // Printing a handler's error runs the application's code too.
            Some(Err(panic)) => {
                let Context { listener, queue, .. } = &**context;
                tracing::error!(listener, queue, panic, "a message goes back after a panic");
            }
            None => drop(tokio::spawn(boxed)),
        }
        if Instant::now() >= turn_ends {
            tokio::task::yield_now().await;
            turn_ends = Instant::now() + TURN;
        }
    }
}

fn next(line: &Line) -> Option<(Work, Option<oneshot::Sender<()>>)> {
    let (works, signal) = &mut *lock(line);
    Some((works.next()?, signal.take_if(|_| works.len() == 0)))
}
