//! Takes a shard's lease and checkpoint, and hands them back.

use std::sync::Arc;

use cloudbridge_core::clock;
use tokio::time::sleep;

use super::Consumer;
use super::assignment::ShardFilter;
use super::checkpoint_writer::CheckpointWriter;
use super::processor::ShardProcessor;
use super::state::ShardState;
use crate::store::lock::{HeldLock, Lock};
use crate::stream::{Checkpoint, Position, Sequence, Shard, StartPosition, Suspect};
use crate::telemetry::Count;
use crate::{CancellationToken, Error, ErrorKind, Result, support};

/// A handover takes fewer tries for the lease than this.
const ORDINARY_REFUSALS: u32 = 4;

/// What this instance remembers from one of its turns with a shard to the next.
struct Contender {
    lock: Lock,
    /// Ours, of which the checkpoint may have one. If it has, its last owner has not died.
    tokens: Vec<u64>,
    /// The checkpoint's mark, as the last other owner left it.
    suspect: Option<Suspect>,
}

/// Runs until the shard is finished, which gives its end, or until `handover` is cancelled.
pub(super) async fn run(
    consumer: &Arc<Consumer>,
    id: &str,
    handover: &CancellationToken,
) -> Option<Sequence> {
    let Consumer { config, state, context, .. } = &**consumer;
    state.lock().shards.insert(id.to_owned(), ShardState::default());
    let lock = consumer.group.lock(id).owner(&consumer.name).lease_duration(config.lease);
    let mut us = Contender { lock, tokens: Vec::new(), suspect: None };
    let (mut end, mut failures, mut refusals) = (None, 0, 0_u32);
    while end.is_none() && !handover.is_cancelled() {
        let turn = match us.lock.try_acquire().await {
            Ok(Some(held)) => own(consumer, id, &mut us, held, handover).await,
            Ok(None) => {
                refusals = refusals.saturating_add(1);
                if refusals == ORDINARY_REFUSALS {
                    let why = "its owner is finishing a handler, or has crashed and its lease must run out";
                    tracing::info!(
                        listener = context.listener,
                        shard = id,
                        "waiting for the shard: {why}"
                    );
                }
                Ok(None)
            }
            Err(error) => Err(error),
        };
        failures = if turn.is_ok() { 0 } else { failures + 1 };
        let problem = turn.as_ref().err().map(|error| format!("{error:#}"));
        if let Some(problem) = &problem {
            tracing::error!(listener = context.listener, shard = id, "{problem}");
        }
        state.update(id, |shard, _| *shard = ShardState { problem, ..ShardState::default() });
        end = turn.unwrap_or_default();
        if end.is_none() {
            let wait = support::backoff(config.refresh, config.lease / 6, failures);
            handover.run_until_cancelled(sleep(wait)).await;
        }
    }
    state.lock().shards.remove(id);
    end
}

async fn own(
    consumer: &Arc<Consumer>,
    id: &str,
    us: &mut Contender,
    held: HeldLock,
    handover: &CancellationToken,
) -> Result<Option<Sequence>> {
    let listener = &consumer.context.listener;
    let outcome = async {
        let checkpoints = match claim(consumer, id, us, &held).await? {
            Claim::Made(checkpoints) => checkpoints,
            Claim::Finished(end) => return Ok(Some(end)),
            Claim::Outranked => return Ok(None),
        };
        let (token, from) = (held.token(), checkpoints.read().start);
        tracing::info!(listener, shard = id, token, %from, "took the shard");
        consumer.state.update(id, |shard, _| (shard.is_owned, shard.problem) = (true, None));
        let end = ShardProcessor::new(consumer, checkpoints, handover).run(&held).await;
        match end {
            Some(_) => tracing::info!(listener, shard = id, "finished the shard"),
            None if held.is_held() => tracing::info!(listener, shard = id, "handed the shard over"),
            None => {
                consumer.state.update(id, |_, totals| totals.lost_leases += 1);
                consumer.context.probe.count(Count::LostLeases, 1);
                tracing::warn!(
                    listener,
                    shard = id,
                    "the shard's lease is lost, so records since its checkpoint will be repeated"
                );
            }
        }
        Ok(end)
    };
    let outcome = outcome.await;
    consumer.state.update(id, |shard, _| shard.is_owned = false);
    // A failure is logged, and only makes the next owner wait.
    held.release().await.ok();
    outcome
}

enum Claim {
    Made(Arc<CheckpointWriter>),
    Finished(Sequence),
    /// The checkpoint has a later token than ours.
    Outranked,
}

/// Writes our token into the checkpoint, after which no former owner can write there.
async fn claim(
    consumer: &Consumer,
    id: &str,
    us: &mut Contender,
    held: &HeldLock,
) -> Result<Claim> {
    while held.is_held() {
        let (stored, version) = consumer.group.load(id).await?.unzip();
        let mut listing = consumer.shards.current();
        let is_in_doubt = |stored: &Checkpoint| {
            stored.end.is_some() && !listing.get(id).is_some_and(|shard| stored.finishes(shard))
        };
        if stored.as_ref().is_some_and(is_in_doubt) {
            listing = consumer.shards.fresh().await?;
        }
        let gone = || Error::new(ErrorKind::NotFound, "the shard is no longer listed");
        let shard = listing.get(id).ok_or_else(gone)?;

        let token = held.token();
        us.tokens.retain(|ours| stored.as_ref().is_some_and(|stored| stored.token == *ours));
        let was_ours = !us.tokens.is_empty();
        let checkpoint = match stored {
            Some(stored) if stored.finishes(shard) => stored,
            Some(stored) if stored.token >= token => {
                us.lock.exceed(stored.token);
                break;
            }
            // We lost the lease, as in an outage of the store, and could not remove a mark of ours.
            Some(mut stored @ Checkpoint { end: None, .. }) if was_ours => {
                stored.set_suspect(us.suspect.clone());
                Checkpoint { token, ..stored }
            }
            Some(mut stored @ Checkpoint { end: None, .. }) => {
                stored.metadata.crashes =
                    stored.metadata.crashes.saturating_add(held.follows_a_crash.into());
                Checkpoint { token, ..stored }
            }
            // The stream has been created anew since this shard was finished.
            Some(_) => Checkpoint::new(token, StartPosition::Earliest),
            None => Checkpoint { token, ..first_checkpoint(consumer, shard).await? },
        };
        us.tokens.push(token);
        us.suspect.clone_from(&checkpoint.metadata.suspect);
        let saved = match checkpoint.token == token {
            true => consumer.group.save(id, &checkpoint, version).await?,
            false => version,
        };
        match (saved, checkpoint.end.clone()) {
            (None, _) => {}
            (Some(_), Some(end)) => return Ok(Claim::Finished(end)),
            (Some(version), None) => {
                let (group, validity) = (consumer.group.clone(), held.validity.clone());
                let checkpoints = CheckpointWriter::new(group, id, validity, (checkpoint, version));
                return Ok(Claim::Made(Arc::new(checkpoints)));
            }
        }
    }
    Ok(Claim::Outranked)
}

async fn first_checkpoint(consumer: &Consumer, shard: &Shard) -> Result<Checkpoint> {
    let Consumer { config, group, .. } = consumer;
    if let Some(table) = &config.spring_table
        && let Some(last) = group.spring_checkpoint(table, &shard.id).await?
    {
        // The binder marks a finished shard with its ending number.
        let end = shard.end.clone().filter(|end| last >= *end);
        let resume = StartPosition::After(Position::new(last, None));
        return Ok(Checkpoint { end, ..Checkpoint::new(0, resume) });
    }
    if matches!(config.scope, ShardFilter::Shard(_)) {
        return Ok(Checkpoint::new(0, config.start.clone()));
    }

    let mut checkpoint = group.first_checkpoint(shard, config.start.clone()).await?;
    let listing = consumer.shards.current();
    for parent in shard.parents.iter().filter(|parent| listing.get(parent).is_none()) {
        match group.load(parent).await? {
            Some((Checkpoint { end: None, .. }, _)) => {
                consumer.report_loss(parent);
                checkpoint.metadata.lost_at = Some(clock::epoch_millis(clock::now()));
            }
            None if config.start == StartPosition::Earliest => tracing::warn!(
                listener = consumer.context.listener,
                shard = shard.id,
                parent,
                "a parent shard aged out before this group had drained it, so records may be lost"
            ),
            _ => {}
        }
    }
    Ok(checkpoint)
}
