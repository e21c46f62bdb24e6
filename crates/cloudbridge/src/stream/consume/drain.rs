//! Finds out whether a group has anything left in the shards that this instance could take.

use tokio::time::Instant;

use super::Consumer;
use super::assignment::Assignment;
use crate::stream::{Checkpoint, Shard};
use crate::{Error, ErrorKind, Result};

/// Whether all that was put before `since` is done. It fails if only stopped shards are not.
pub(super) async fn is_drained(consumer: &Consumer, since: Instant) -> Result<bool> {
    let (mut stopped, mut caught_up) = (None, Vec::new());
    for (id, shard) in consumer.state.lock().shards.iter().filter(|(_, shard)| shard.is_owned) {
        match &shard.blocked {
            Some(why) => stopped = Some(Error::new(ErrorKind::Other, format!("{id}: {why}"))),
            None if shard.caught_up_at < Some(since) => return Ok(false),
            None => {}
        }
        caught_up.push(id.clone());
    }

    let assignment =
        consumer.group.assignment_key().read::<Assignment>().await?.unzip().0.unwrap_or_default();
    let listing = consumer.shards.fresh().await?;
    for shard in listing.shards.iter().filter(|shard| consumer.config.scope.covers(&shard.id)) {
        let is_done = match &stopped {
            _ if assignment.is_finished(shard) => true,
            Some(_) if caught_up.contains(&shard.id) => true,
            Some(_) if assignment.unfinished_parent(shard, &listing).is_some() => true,
            _ if shard.end.is_some() => false,
            _ => caught_up.contains(&shard.id) || is_checkpointed(consumer, shard).await?,
        };
        if !is_done {
            return Ok(false);
        }
    }
    stopped.map_or(Ok(true), Err)
}

async fn is_checkpointed(consumer: &Consumer, shard: &Shard) -> Result<bool> {
    let stored = consumer.group.load(&shard.id).await?;
    let start = || Checkpoint::new(0, consumer.config.start.clone());
    let stored = stored.map_or_else(start, |(checkpoint, _)| checkpoint);
    Ok(consumer.group.backlog(&shard.id, &stored).await?.lag.is_none())
}
