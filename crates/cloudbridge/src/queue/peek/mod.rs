//! Shows messages, and leaves them in their queue.

mod emulated;
mod harm;

use std::fmt;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};

use cloudbridge_core::queue::Stored;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt, TryStreamExt};
use tokio_util::task::TaskTracker;

use super::QueueClient;
use crate::support::paging;
use crate::{Result, wire};

type Messages = BoxStream<'static, Result<Stored>>;

/// A stream of a queue's messages, from [`QueueClient::peek`].
///
/// Where peeking is [emulated](crate::Support::Emulated), it holds a lease on each message that it
/// has shown. It gives them back before it ends, or in the background once it is dropped.
#[must_use = "nothing is read until it is polled"]
pub struct Peek {
    messages: Messages,
    look: Arc<Look>,
}

/// What a [`Peek`] shares with the task that receives for it.
struct Look {
    queue: QueueClient,
    max: usize,
    gaps: Gaps,
    gap: OnceLock<String>,
    tasks: TaskTracker,
}

/// What to do if not all messages can be shown.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Gaps {
    Warn,
    Fail,
}

impl QueueClient {
    /// Up to `max` messages, oldest first and in any state, without delivering them.
    ///
    /// Where peeking is [emulated](crate::Support::Emulated) it shows only what can be received
    /// now, at most 100,000 messages. That spends no attempt. Where the deliveries could get a
    /// message dead-lettered, it fails with `Unsupported`.
    pub fn peek(&self, max: usize) -> Peek {
        self.peek_at_wire(max, Gaps::Warn).unwrapped()
    }

    /// Like [`peek`](Self::peek), for a copy that must be complete. It fails if it cannot show a
    /// message or fetch a body, and where the broker cannot tell that no other consumer holds one.
    pub fn peek_strictly(&self, max: usize) -> Peek {
        self.peek_at_wire(max, Gaps::Fail).unwrapped()
    }

    pub(super) fn peek_at_wire(&self, max: usize, gaps: Gaps) -> Peek {
        let (gap, tasks) = Default::default();
        let look = Arc::new(Look { queue: self.clone(), max, gaps, gap, tasks });
        let endpoint = self.endpoint.clone();
        let messages = stream::once(start(look.clone())).try_flatten();
        let messages = messages.map_err(move |error| endpoint.failed_to("peek at")(error));
        Peek { messages: messages.boxed(), look }
    }
}

async fn start(look: Arc<Look>) -> Result<Messages> {
    if look.max == 0 {
        return Ok(stream::empty().boxed());
    }
    let open = look.queue.endpoint.existing().await?;
    if open.capabilities().peek.is_supported() {
        let page = move |from| {
            let open = open.clone();
            async move { open.driver.peek(from).await }
        };
        return Ok(paging::items(page).take(look.max).boxed());
    }
    if let Some(harm) = look.queue.harm_of_a_look(&open).await? {
        let way_out = "count them, listen, or move all to another queue and look there";
        return Err(harm.refusal("its messages can be read only by receiving them", way_out));
    }
    Ok(emulated::start(look, open))
}

impl Peek {
    /// Once the stream has ended: why the queue may have messages that were not shown. It is also
    /// logged.
    pub fn gap(&self) -> Option<&str> {
        self.look.gap.get().map(String::as_str)
    }

    /// Ends it early, and waits until its messages are given back. Call this before a process
    /// exits, which would leave them hidden until their leases end.
    pub async fn close(self) {
        let Self { messages, look } = self;
        drop(messages);
        look.tasks.close();
        look.tasks.wait().await;
    }

    fn unwrapped(self) -> Self {
        let look = self.look.clone();
        let messages = self.messages.and_then(move |stored| unwrap(look.clone(), stored));
        Self { messages: messages.boxed(), ..self }
    }
}

async fn unwrap(look: Arc<Look>, mut stored: Stored) -> Result<Stored> {
    // A retry's copy is shown as a handler would get it.
    stored.attempts =
        wire::read_attempts(&mut stored, look.queue.destination()).or(stored.attempts);
    let (QueueClient { registry, endpoint }, id) = (&look.queue, &stored.id);
    let unwrapped = wire::unwrap(stored.message);
    if let Some(error) = &unwrapped.unreadable {
        tracing::warn!("message {id:?} of {endpoint} is shown as it is stored: {error:#}");
    }
    stored.message = match look.gaps {
        Gaps::Warn => registry.claim_check.claim_or_url(id, &unwrapped).await,
        Gaps::Fail => (registry.claim_check.claim(&unwrapped).await)
            .map_err(|error| error.context(format_args!("message {id:?}")))?,
    };
    Ok(stored)
}

impl Stream for Peek {
    type Item = Result<Stored>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.messages.poll_next_unpin(context)
    }
}

impl fmt::Debug for Peek {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peek").field("queue", &self.look.queue).finish_non_exhaustive()
    }
}
