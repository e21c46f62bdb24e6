//! The task that owns a consumer's life cycle. While the consumer runs, it is a member of its group
//! and has an owner for each shard that it is assigned.

use std::collections::{BTreeSet, HashMap};
use std::pin::pin;
use std::sync::Arc;

use cloudbridge_core::clock;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::membership::{Membership, after_conflicts};
use super::{Consumer, owner};
use crate::stream::Sequence;
use crate::support::{self, LifecycleOwner, Status};
use crate::{CancellationToken, Error, ErrorKind, Result};

pub(super) async fn run(consumer: Arc<Consumer>, mut lifecycle: LifecycleOwner) {
    let (listener, stream) = (&consumer.context.listener, &consumer.context.queue);
    let outcome = {
        let mut sessions = pin!(follow_status(&consumer, &mut lifecycle));
        tokio::select! {
            biased;
            () = &mut sessions => Ok(()),
            () = consumer.lifecycle.stopping() => wait_for_handovers(&consumer, sessions).await,
        }
    };
    // Owners that were too late have been dropped, and could not remove their shards.
    consumer.state.lock().shards.clear();
    tracing::info!(listener, stream, "stopped");
    let outcome = outcome.and(consumer.state.lock().unsaved.take().map_or(Ok(()), Err));
    let outcome =
        outcome.map_err(|e| e.context("records since the last checkpoints will be handled again"));
    lifecycle.finish(
        outcome.map_err(consumer.group.stream.endpoint.failed_to("cleanly stop listening to")),
    );
}

/// Joins the group at each resume, and leaves it at each pause. A resume waits for the handovers of
/// the pause before it.
async fn follow_status(consumer: &Arc<Consumer>, lifecycle: &mut LifecycleOwner) {
    loop {
        match lifecycle.latest() {
            Status::Running => {
                let session = CancellationToken::new();
                let end_at_a_change = async {
                    lifecycle.changed().await;
                    consumer.state.lock().unsaved = None;
                    session.cancel();
                };
                tokio::join!(biased; end_at_a_change, run_session(consumer, &session));
            }
            Status::Paused => {
                lifecycle.changed().await;
                // Only what a shutdown's own handovers fail to store is its error.
                consumer.state.lock().unsaved = None;
            }
            Status::Stopping | Status::Stopped => return,
        }
    }
}

async fn wait_for_handovers(
    consumer: &Consumer,
    mut sessions: impl Future<Output = ()> + Unpin,
) -> Result<()> {
    let Consumer { config, context, .. } = consumer;
    if timeout(config.handlers_shutdown, &mut sessions).await.is_ok() {
        return Ok(());
    }
    tracing::warn!(
        listener = context.listener,
        stream = context.queue,
        "listenerShutdownTimeout has passed, so what still runs is cancelled"
    );
    consumer.overdue.cancel();
    let late = "its shards were not handed over within acknowledgementShutdownTimeout";
    timeout(config.checkpoints_shutdown, sessions)
        .await
        .map_err(|_| Error::new(ErrorKind::Timeout, late))
}

/// Stays in the group until `session` is cancelled and every shard has been handed over.
async fn run_session(consumer: &Arc<Consumer>, session: &CancellationToken) {
    let (listener, group, member) =
        (&consumer.context.listener, &consumer.group.name, &consumer.name);
    tracing::info!(listener, group, member, "listening to {}", consumer.group.stream.endpoint);
    let (mut membership, mut owners) = (Membership::new(consumer), Owners::default());
    let (refresh, mut conflicts, mut last_success) = (consumer.config.refresh, 0, Instant::now());
    while let Some(step) = session.run_until_cancelled(membership.step()).await {
        let mut wait = refresh;
        match &step {
            Ok(Some(shards)) => {
                owners.reconcile(consumer, shards, session);
                conflicts = 0;
            }
            Ok(None) => {
                conflicts += 1;
                wait = after_conflicts(conflicts, refresh);
            }
            Err(error) => {
                tracing::error!(listener, "{error:#}");
                // In an outage the others have been as unable to write as we were to read.
                if last_success.elapsed() >= consumer.config.lease / 6 {
                    membership.heartbeats.clear();
                }
            }
        }
        last_success = if step.is_ok() { Instant::now() } else { last_success };
        consumer.state.set_group_problem(step.err());

        let next_step = clock::after(wait);
        loop {
            tokio::select! {
                biased;
                () = session.cancelled() => break,
                Some((shard, end)) = owners.next_ended() => if let Some(end) = end {
                    membership.finished.insert(shard, end);
                    break;
                },
                () = sleep_until(next_step) => break,
            }
        }
    }

    // At once, so that each shard's successor is waiting when its lease is released.
    if let Err(error) = membership.leave().await {
        tracing::warn!(listener, "the others will wait half a lease for this member: {error:#}");
    }
    while owners.next_ended().await.is_some() {}
    consumer.state.set_group_problem(None);
}

#[derive(Default)]
struct Owners {
    tasks: JoinSet<(String, Option<Sequence>)>,
    handovers: HashMap<String, CancellationToken>,
}

impl Owners {
    fn reconcile(
        &mut self,
        of: &Arc<Consumer>,
        ours: &BTreeSet<String>,
        session: &CancellationToken,
    ) {
        self.handovers.iter().filter(|(id, _)| !ours.contains(*id)).for_each(|(_, it)| it.cancel());
        // A shard that comes back during its handover gets a new owner once that has ended.
        for id in ours {
            if !self.handovers.contains_key(id) {
                let (consumer, id, handover) = (of.clone(), id.clone(), session.child_token());
                self.handovers.insert(id.clone(), handover.clone());
                self.tasks.spawn(async move {
                    let end = support::catch(owner::run(&consumer, &id, &handover)).await;
                    let end =
                        end.inspect_err(|panic| tracing::error!(shard = id, panic, "panicked"));
                    (id, end.unwrap_or_default())
                });
            }
        }
    }

    /// The shard whose owner has ended, and its end if it is finished.
    async fn next_ended(&mut self) -> Option<(String, Option<Sequence>)> {
        let (id, end) = self.tasks.join_next().await?.ok()?;
        self.handovers.remove(&id);
        Some((id, end))
    }
}
