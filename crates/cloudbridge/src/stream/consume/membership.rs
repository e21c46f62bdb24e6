//! Keeps this instance in its group: sends heartbeats, drops silent members and rebalances the shards.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::Consumer;
use super::assignment::{Assignment, Member};
use crate::store::kv::Version;
use crate::store::lock::{LastChange, RegistryKey};
use crate::stream::Sequence;
use crate::{Error, ErrorKind, Result, support};

const LEAVING_TRIES: u32 = 8;

/// Random, so that members which keep writing at the same moment drift apart.
pub(super) fn after_conflicts(conflicts: u32, longest: Duration) -> Duration {
    support::backoff(Duration::from_millis(40), longest, conflicts).mul_f64(fastrand::f64())
}

pub(super) struct Membership<'a> {
    consumer: &'a Consumer,
    key: RegistryKey,
    /// Of the other members.
    pub(super) heartbeats: HashMap<String, LastChange<u64>>,
    next_heartbeat: Instant,
    /// What our owners have finished, until the assignment has it.
    pub(super) finished: BTreeMap<String, Sequence>,
}

impl<'a> Membership<'a> {
    pub(super) fn new(consumer: &'a Consumer) -> Self {
        let (key, next_heartbeat) = (consumer.group.assignment_key(), Instant::now());
        Self {
            consumer,
            key,
            heartbeats: HashMap::new(),
            next_heartbeat,
            finished: BTreeMap::new(),
        }
    }

    /// Brings the assignment up to date, and returns our shards. `None` if another write came first.
    pub(super) async fn step(&mut self) -> Result<Option<BTreeSet<String>>> {
        let (Consumer { name, config, .. }, asked_at) = (self.consumer, Instant::now());
        let (mut assignment, version) = self.read().await?;
        let mut has_changed = self.remove_silent(&mut assignment, asked_at);
        has_changed |= !assignment.members.contains_key(name);
        let us = assignment.members.entry(name.clone()).or_insert_with(|| Member {
            // A member that was removed must not come back with a heartbeat that others saw stand still.
            heartbeat: fastrand::u32(..).into(),
            session_timeout_ms: (config.lease / 2).as_millis() as u64,
            scope: config.scope.clone(),
            shards: BTreeSet::new(),
        });
        us.heartbeat = us.heartbeat.wrapping_add(1);

        if self.reassign(&mut assignment, has_changed).await? || asked_at >= self.next_heartbeat {
            if !self.write(&assignment, version).await? {
                return Ok(None);
            }
            self.next_heartbeat = asked_at + config.lease / 6;
        }
        Ok(assignment.members.remove(name).map(|us| us.shards))
    }

    pub(super) async fn leave(&mut self) -> Result<()> {
        for conflicts in 1..=LEAVING_TRIES {
            let (mut assignment, version) = self.read().await?;
            if assignment.members.remove(&self.consumer.name).is_none() {
                return Ok(());
            }
            self.reassign(&mut assignment, true).await?;
            if self.write(&assignment, version).await? {
                return Ok(());
            }
            sleep(after_conflicts(conflicts, self.consumer.config.refresh)).await;
        }
        Err(Error::new(ErrorKind::Conflict, "other members kept writing first"))
    }

    fn remove_silent(&mut self, assignment: &mut Assignment, asked_at: Instant) -> bool {
        let (Consumer { name: us, context, .. }, before) =
            (self.consumer, assignment.members.len());
        assignment.members.retain(|member, Member { heartbeat, session_timeout_ms, .. }| {
            let silence = self
                .heartbeats
                .entry(member.clone())
                .or_default()
                .unchanged_for(heartbeat, asked_at);
            let stays = member == us || silence < Duration::from_millis(*session_timeout_ms);
            if !stays {
                tracing::warn!(listener = context.listener, member, "a member has gone silent");
            }
            stays
        });
        // A member that we remove stays in `heartbeats` until that write has succeeded.
        if assignment.members.len() == before {
            self.heartbeats.retain(|member, _| assignment.members.contains_key(member));
        }
        assignment.members.len() < before
    }

    /// Whether there was a reason to. It never works from a listing that is older than the assignment's.
    async fn reassign(&self, assignment: &mut Assignment, has_changed: bool) -> Result<bool> {
        let Consumer { shards, config, context, .. } = self.consumer;
        let mut listing = shards.current();
        if listing.digest != assignment.listing {
            listing = shards.fresh().await?;
        } else if listing.made_at.elapsed() >= config.lease {
            match shards.fresh().await {
                Ok(fresh) => listing = fresh,
                Err(error) => tracing::warn!(listener = context.listener, "{error:#}"),
            }
        }
        let is_due =
            has_changed || listing.digest != assignment.listing || !self.finished.is_empty();
        if is_due {
            assignment.finished.extend(self.finished.clone());
            assignment.assign(&listing);
            for (shard, parent) in assignment.orphans(&config.scope, &listing) {
                let listener = &context.listener;
                tracing::info!(
                    listener,
                    shard,
                    parent,
                    "the shard waits for a parent that no member reads"
                );
            }
        }
        Ok(is_due)
    }

    async fn read(&self) -> Result<(Assignment, Option<Version>)> {
        let found = self.key.read().await;
        let found = found.map_err(|e| e.context(format_args!("cannot read {}", self.key)))?;
        let (assignment, version) = found.unzip();
        Ok((assignment.unwrap_or_default(), version))
    }

    async fn write(&mut self, assignment: &Assignment, version: Option<Version>) -> Result<bool> {
        let written = self.key.write(assignment, version).await;
        let written = written.map_err(|e| e.context(format_args!("cannot write {}", self.key)))?;
        if written.is_some() {
            self.finished.clear();
        }
        Ok(written.is_some())
    }
}
