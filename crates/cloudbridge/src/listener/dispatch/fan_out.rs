//! Starts a poll's messages in order, on as many tasks as there are slots. A message gets a task of
//! its own only once it has to wait, since a task costs more than a quick handler does.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::FutureExt;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::{Work, execute};
use crate::guard::lock;

/// How long a task keeps its thread, while handlers end without ever waiting.
const TURN: Duration = Duration::from_micros(250);

/// The last message comes with the signal that the next poll may be dispatched.
type Line = Mutex<(std::vec::IntoIter<Work>, Option<oneshot::Sender<()>>)>;

/// Returns when each message has its slot, or waits for something else.
pub(super) async fn start_each(poll: Vec<Work>) {
    let Some(first) = poll.first() else { return };
    let tasks = first.pipeline.plan().intake.concurrency.min(poll.len());
    let (signal, all_started) = oneshot::channel();
    let line = Arc::new(Mutex::new((poll.into_iter(), Some(signal))));
    for _ in 0..tasks {
        tokio::spawn(work_through(line.clone()));
    }
    // The signal is its being dropped.
    all_started.await.ok();
}

async fn work_through(line: Arc<Line>) {
    let mut turn_ends = Instant::now() + TURN;
    while let Some((work, signal)) = next(&line) {
        let mut rest = Box::pin(execute::prepare(vec![work]).await);
        drop(signal);
        if (&mut rest).now_or_never().is_none() {
            tokio::spawn(rest);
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
