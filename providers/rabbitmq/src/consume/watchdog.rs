//! Notices what no call reports: a consumer that the server has dropped without a word, a group
//! that shuts the others out, and messages that near a delivery limit.

use std::collections::HashMap;
use std::time::Duration;

use cloudbridge_core::{ErrorKind, Result};
use tokio::time::{Instant, timeout};

use super::channel::ConsumerChannel;
use crate::error::unavailable;
use crate::limit::{DeliveryLimit, MANY_RETURNS};

/// A suspicion counts when two checks in a row have it, since counts and deliveries cross.
const PERIOD: Duration = Duration::from_millis(2500);
/// A consumer that stands by looks like a dropped one, so it starts anew less often.
const STANDBY_CHECKS: u32 = 8;
/// A group shuts the others out if a full prefetch would take it longer than this.
const LONG_WAIT: Duration = Duration::from_secs(30);

pub(super) struct Watchdog {
    due: Instant,
    /// Since the last check.
    pub(super) arrivals: usize,
    /// How many checks in a row have found the consumer seemingly dropped.
    suspicions: u32,
    seemed_crowded: bool,
    /// A sentence for a group that shuts others out, and one for a rising count.
    problems: [Option<String>; 2],
}

impl Watchdog {
    pub(super) fn new() -> Self {
        Self {
            due: Instant::now() + PERIOD,
            arrivals: 0,
            suspicions: 0,
            seemed_crowded: false,
            problems: [None, None],
        }
    }

    /// Checks if it is time to, and returns whether the consumer must be started anew.
    pub(super) async fn check(&mut self, channel: &ConsumerChannel) -> Result<bool> {
        if Instant::now() < self.due {
            return Ok(false);
        }
        self.due = Instant::now() + PERIOD;
        let arrivals = std::mem::take(&mut self.arrivals);
        let (is_wanted, held) = {
            let state = channel.state();
            (state.demand > 0, state.unacked.len())
        };
        let is_full = channel.is_ordered() && held >= channel.info.prefetch.into();
        let is_silent = is_wanted && arrivals == 0;
        let is_slow =
            PERIOD.saturating_mul(held as u32) > LONG_WAIT.saturating_mul(arrivals as u32);
        let crowding = (is_wanted && is_full && is_slow).then(|| largest_group(channel)).flatten();

        let (mut seems_dropped, mut seems_crowded, mut has_none) = (false, false, false);
        if is_silent || crowding.is_some() {
            let counts = match timeout(PERIOD, channel.target.counts()).await {
                Ok(Ok(counts)) => counts,
                Ok(Err(error)) if error.kind() == ErrorKind::NotFound => return Err(error),
                // The consumer may be well all the same. If not, its own channel tells.
                Ok(Err(_)) | Err(_) => return Ok(false),
            };
            has_none = counts.is_some_and(|it| it.consumers == 0);
            // The server does not say whose its consumers are. But ours would be sent what is ready,
            // unless it stands by. Starting anew does no harm, unless ordered messages go back.
            let may_guess = !channel.is_ordered() || held == 0;
            let has_ready = counts.is_none_or(|it| it.ready > 0);
            seems_dropped = is_silent && (has_none || may_guess && has_ready);
            seems_crowded = crowding.is_some() && has_ready;
        }
        let is_crowded =
            std::mem::replace(&mut self.seemed_crowded, seems_crowded) && seems_crowded;
        if channel.is_ordered() {
            let crowding = crowding.filter(|_| is_crowded).map(|group| shuts_out(channel, group));
            self.report(channel, [crowding, nears_limit(channel)]);
        }
        self.suspicions = if seems_dropped { self.suspicions + 1 } else { 0 };
        let needed = if channel.is_ordered() && !has_none { STANDBY_CHECKS } else { 2 };
        let is_dropped = self.suspicions >= needed;
        if is_dropped {
            self.suspicions = 0;
        }
        // Another consumer can start at once, so what runs here has lost its place in its group.
        if is_dropped && has_none && channel.is_ordered() {
            return Err(unavailable("RabbitMQ dropped the consumer"));
        }
        Ok(is_dropped)
    }

    fn report(&mut self, channel: &ConsumerChannel, problems: [Option<String>; 2]) {
        for (new, old) in problems.iter().zip(&self.problems) {
            if let (Some(problem), None) = (new, old) {
                tracing::warn!(queue = channel.target.name, "{problem}");
            }
        }
        channel.state().problems = problems.iter().flatten().cloned().collect();
        self.problems = problems;
    }
}

/// The group that has the most of the prefetch, and how many messages. `None` if all are without a
/// group, and so must wait for each other anyway.
fn largest_group(channel: &ConsumerChannel) -> Option<(String, usize)> {
    let mut sizes = HashMap::new();
    for group in channel.state().unacked.arrivals().filter_map(|arrival| arrival.group()) {
        *sizes.entry(group).or_insert(0) += 1;
    }
    sizes.into_iter().max_by_key(|(_, size)| *size)
}

fn shuts_out(channel: &ConsumerChannel, (group, size): (String, usize)) -> String {
    let way_out = match channel.info.limit {
        DeliveryLimit::Unknown => "set cloud.rabbitmq.managementUrl or orderedPrefetch",
        _ => "raise cloud.rabbitmq.orderedPrefetch",
    };
    format!(
        "group {group:?} is slow or failing and has {size} of the {} messages that RabbitMQ sends \
         ahead, so the groups behind them wait; mend that group, or {way_out}",
        channel.info.prefetch
    )
}

fn nears_limit(channel: &ConsumerChannel) -> Option<String> {
    let (threshold, limit) = match channel.info.limit {
        DeliveryLimit::None => return None,
        DeliveryLimit::At(limit) => (limit / 2, format!("its delivery limit of {limit}")),
        DeliveryLimit::Unknown => {
            let limit = "any delivery limit that a policy has set (set \
                         cloud.rabbitmq.managementUrl, so that the policies can be read)";
            (0, limit.to_owned())
        }
    };
    let worst = channel.state().unacked.arrivals().max_by_key(|it| it.returns).cloned()?;
    (worst.returns >= threshold.max(MANY_RETURNS)).then(|| {
        format!(
            "the x-delivery-count of a message of group {:?} has risen to {}, by one with each \
             change of listener, and the queue drops a message beyond {limit}",
            channel.target.group_of(&worst),
            worst.returns
        )
    })
}
