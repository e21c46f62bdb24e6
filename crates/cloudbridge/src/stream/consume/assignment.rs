//! A group's one shared record: its members, who should read which shard, and what is finished.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use serde::{Deserialize, Serialize};

use super::listing::Listing;
use crate::stream::{Sequence, Shard};

#[derive(Default, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Assignment {
    /// What `LATEST` means for this group, in milliseconds on the stream's clock.
    pub(super) latest: Option<u64>,
    /// The digest of the listing that the rest was worked out from.
    pub(super) listing: String,
    pub(super) members: BTreeMap<String, Member>,
    /// The end of each listed shard that is known to be finished, so that none is claimed again.
    pub(super) finished: BTreeMap<String, Sequence>,
}

#[derive(Deserialize, Serialize)]
pub(super) struct Member {
    #[serde(rename = "beat")]
    pub(super) heartbeat: u64,
    /// Others remove the member once its heartbeat has stood still for this long.
    #[serde(rename = "patienceMs")]
    pub(super) session_timeout_ms: u64,
    pub(super) scope: ShardFilter,
    pub(super) shards: BTreeSet<String>,
}

/// The shards that a member may be given.
#[derive(Clone, Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) enum ShardFilter {
    All,
    Index { count: u32, index: u32 },
    Shard(String),
}

impl ShardFilter {
    pub(super) fn covers(&self, id: &str) -> bool {
        match self {
            Self::All => true,
            Self::Index { count, index } => {
                let digits = &id[id.trim_end_matches(|c: char| c.is_ascii_digit()).len()..];
                digits.parse().unwrap_or(0_u64).checked_rem((*count).into())
                    == Some((*index).into())
            }
            Self::Shard(only) => only == id,
        }
    }
}

impl Assignment {
    pub(super) fn is_finished(&self, shard: &Shard) -> bool {
        shard.end.is_some() && self.finished.get(&shard.id) == shard.end.as_ref()
    }

    /// A parent that has aged out is not listed, and counts as finished.
    pub(super) fn unfinished_parent<'a>(
        &self,
        of: &Shard,
        listing: &'a Listing,
    ) -> Option<&'a Shard> {
        of.parents.iter().filter_map(|id| listing.get(id)).find(|parent| !self.is_finished(parent))
    }

    /// The shards of an index that wait for another index, which is not running, with that parent.
    pub(super) fn orphans<'a>(
        &'a self,
        of: &'a ShardFilter,
        listing: &'a Listing,
    ) -> impl Iterator<Item = (&'a str, &'a str)> {
        let ours = listing
            .shards
            .iter()
            .filter(move |it| matches!(of, ShardFilter::Index { .. }) && of.covers(&it.id));
        ours.filter_map(|shard| {
            let parent = self.unfinished_parent(shard, listing)?;
            let is_read = self.members.values().any(|member| member.scope.covers(&parent.id));
            (!is_read && self.members.values().any(|it| it.scope.covers(&shard.id)))
                .then_some((&*shard.id, &*parent.id))
        })
    }

    /// Gives each shard that can be read to a member, as evenly as their scopes allow and with as
    /// few moves as that takes.
    pub(super) fn assign(&mut self, listing: &Listing) {
        self.listing.clone_from(&listing.digest);
        self.finished
            .retain(|id, end| listing.get(id).is_some_and(|s| s.end.as_ref() == Some(end)));
        let unfinished = listing.shards.iter().filter(|shard| !self.is_finished(shard));
        let is_ready: BTreeMap<&str, bool> = unfinished
            .map(|shard| (shard.id.as_str(), self.unfinished_parent(shard, listing).is_none()))
            .collect();
        let may_read = |scope: &ShardFilter, id: &str| {
            let is_next = |is_ready: &bool| *is_ready || matches!(scope, ShardFilter::Shard(_));
            scope.covers(id) && is_ready.get(id).is_some_and(is_next)
        };

        let mut members: Vec<_> = self.members.values_mut().collect();
        let mut taken = HashSet::new();
        for Member { scope, shards, .. } in &mut members {
            shards.retain(|id| may_read(scope, id) && taken.insert(id.clone()));
        }
        for id in is_ready.keys().filter(|id| !taken.contains(**id)) {
            let able = members.iter_mut().filter(|member| may_read(&member.scope, id));
            if let Some(lightest) = able.min_by_key(|member| member.shards.len()) {
                lightest.shards.insert((*id).to_owned());
            }
        }
        loop {
            members.sort_by_key(|member| member.shards.len());
            let Some((from, to, id)) = next_move(&members, may_read) else { break };
            members[from].shards.remove(&id);
            members[to].shards.insert(id);
        }
    }
}

/// From the heaviest member that can give a shard to one with at least two fewer.
fn next_move(
    lightest_first: &[&mut Member],
    may_read: impl Fn(&ShardFilter, &str) -> bool,
) -> Option<(usize, usize, String)> {
    lightest_first.iter().enumerate().rev().find_map(|(from, giver)| {
        let takers =
            lightest_first.iter().take_while(|it| it.shards.len() + 1 < giver.shards.len());
        takers.enumerate().find_map(|(to, taker)| {
            let id = giver.shards.iter().rfind(|id| may_read(&taker.scope, id))?;
            Some((from, to, id.clone()))
        })
    })
}
