//! Keeps this instance in its group's roster, and runs an owner for each shard that it is given.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use cloudbridge_core::clock;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, sleep_until};

use super::roster::{Member, Roster};
use super::{Consumer, owner};
use crate::store::kv::Version;
use crate::store::lock::{Register, Sighting};
use crate::stream::Sequence;
use crate::{CancellationToken, Result, support};

const LEAVING_TRIES: u32 = 8;

/// Runs from a start or a resume, until `intake` is cancelled and every shard has been handed over.
pub(super) async fn run(consumer: Arc<Consumer>, intake: CancellationToken) {
    let _only_one = consumer.membership.lock().await;
    let (mut membership, mut owners) = (Membership::new(&consumer), Owners::default());
    let (refresh, mut conflicts, mut last_success) = (consumer.plan.refresh, 0, Instant::now());
    while let Some(step) = intake.run_until_cancelled(membership.step()).await {
        let mut wait = refresh;
        match &step {
            Ok(Some(shards)) => {
                owners.reconcile(&consumer, shards, &intake);
                conflicts = 0;
            }
            Ok(None) => {
                conflicts += 1;
                wait = after_conflicts(conflicts, refresh);
            }
            Err(error) => {
                tracing::error!(listener = consumer.context.listener, "{error:#}");
                // In an outage the others have been as unable to write as we were to read.
                if last_success.elapsed() >= consumer.plan.lease / 6 {
                    membership.beats.clear();
                }
            }
        }
        last_success = if step.is_ok() { Instant::now() } else { last_success };
        consumer.board.set_group_problem(step.err());

        let next_step = clock::after(wait);
        loop {
            tokio::select! {
                biased;
                () = intake.cancelled() => break,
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
        let listener = &consumer.context.listener;
        tracing::warn!(listener, "the others will wait half a lease for this member: {error:#}");
    }
    while owners.next_ended().await.is_some() {}
    consumer.board.set_group_problem(None);
}

/// Random, so that members which keep writing at the same moment drift apart.
fn after_conflicts(conflicts: u32, longest: Duration) -> Duration {
    support::backoff(Duration::from_millis(40), longest, conflicts).mul_f64(fastrand::f64())
}

struct Membership<'a> {
    consumer: &'a Consumer,
    register: Register,
    /// Of the other members.
    beats: HashMap<String, Sighting<u64>>,
    next_beat: Instant,
    /// What our owners have finished, until the roster has it.
    finished: BTreeMap<String, Sequence>,
}

impl<'a> Membership<'a> {
    fn new(consumer: &'a Consumer) -> Self {
        let (register, next_beat) = (consumer.group.roster(), Instant::now());
        Self { consumer, register, beats: HashMap::new(), next_beat, finished: BTreeMap::new() }
    }

    /// Brings the roster up to date, and returns our shards. `None` if another write came first.
    async fn step(&mut self) -> Result<Option<BTreeSet<String>>> {
        let (Consumer { name, plan, .. }, asked_at) = (self.consumer, Instant::now());
        let (mut roster, version) = self.read().await?;
        let mut has_changed = self.remove_silent(&mut roster, asked_at);
        has_changed |= !roster.members.contains_key(name);
        let us = roster.members.entry(name.clone()).or_insert_with(|| Member {
            // A member that was removed must not come back with a beat that others saw stand still.
            beat: fastrand::u32(..).into(),
            patience_ms: (plan.lease / 2).as_millis() as u64,
            scope: plan.scope.clone(),
            shards: BTreeSet::new(),
        });
        us.beat = us.beat.wrapping_add(1);

        if self.reassign(&mut roster, has_changed).await? || asked_at >= self.next_beat {
            if !self.write(&roster, version).await? {
                return Ok(None);
            }
            self.next_beat = asked_at + plan.lease / 6;
        }
        Ok(roster.members.remove(name).map(|us| us.shards))
    }

    async fn leave(&mut self) -> Result<()> {
        for conflicts in 1..=LEAVING_TRIES {
            let (mut roster, version) = self.read().await?;
            if roster.members.remove(&self.consumer.name).is_none() {
                return Ok(());
            }
            self.reassign(&mut roster, true).await?;
            if self.write(&roster, version).await? {
                return Ok(());
            }
            sleep(after_conflicts(conflicts, self.consumer.plan.refresh)).await;
        }
        Err(crate::Error::new(crate::ErrorKind::Conflict, "other members kept writing first"))
    }

    fn remove_silent(&mut self, roster: &mut Roster, asked_at: Instant) -> bool {
        let (Consumer { name: us, context, .. }, before) = (self.consumer, roster.members.len());
        roster.members.retain(|member, Member { beat, patience_ms, .. }| {
            let silence =
                self.beats.entry(member.clone()).or_default().unchanged_for(beat, asked_at);
            let stays = member == us || silence < Duration::from_millis(*patience_ms);
            if !stays {
                tracing::warn!(listener = context.listener, member, "a member has gone silent");
            }
            stays
        });
        // A member that we remove keeps its sighting until that write has succeeded.
        if roster.members.len() == before {
            self.beats.retain(|member, _| roster.members.contains_key(member));
        }
        roster.members.len() < before
    }

    /// Whether there was a reason to. It never works from a listing that is older than the roster's.
    async fn reassign(&self, roster: &mut Roster, has_changed: bool) -> Result<bool> {
        let Consumer { shards, plan, context, .. } = self.consumer;
        let mut listing = shards.current();
        if listing.digest != roster.listing {
            listing = shards.fresh().await?;
        } else if listing.made_at.elapsed() >= plan.lease {
            match shards.fresh().await {
                Ok(fresh) => listing = fresh,
                Err(error) => tracing::warn!(listener = context.listener, "{error:#}"),
            }
        }
        let is_due = has_changed || listing.digest != roster.listing || !self.finished.is_empty();
        if is_due {
            roster.finished.extend(self.finished.clone());
            roster.assign(&listing);
            for (shard, parent) in roster.orphans(&plan.scope, &listing) {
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

    async fn read(&self) -> Result<(Roster, Option<Version>)> {
        let found = self.register.read().await;
        let found = found.map_err(|e| e.context(format_args!("cannot read {}", self.register)))?;
        let (roster, version) = found.unzip();
        Ok((roster.unwrap_or_default(), version))
    }

    async fn write(&mut self, roster: &Roster, version: Option<Version>) -> Result<bool> {
        let written = self.register.write(roster, version).await;
        let written =
            written.map_err(|e| e.context(format_args!("cannot write {}", self.register)))?;
        if written.is_some() {
            self.finished.clear();
        }
        Ok(written.is_some())
    }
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
        intake: &CancellationToken,
    ) {
        self.handovers.iter().filter(|(id, _)| !ours.contains(*id)).for_each(|(_, it)| it.cancel());
        // A shard that comes back during its handover gets a new owner once that has ended.
        for id in ours {
            if !self.handovers.contains_key(id) {
                let (consumer, id, handover) = (of.clone(), id.clone(), intake.child_token());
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
