//! Where a queue listener's dead letters go, and the step that takes one there.

use std::sync::Arc;

use cloudbridge_core::queue::Action;

use super::calls::Calls;
use super::core::{Event, Letter, Removal};
use crate::handler::{Context, DeadLetter, DeadLetterPublisher, Exhaustion, Held};
use crate::queue::{DeadLetterRoute, Open};
use crate::telemetry::Count;
use crate::{Error, ErrorKind, QueueClient, Result};

pub(super) enum Destination {
    /// With `open`, the broker reaches it in the step that removes the message, so that a consumer
    /// whose lease is lost leaves no second letter.
    Queue { queue: QueueClient, open: Option<Arc<Open>> },
    /// The application's own.
    Publisher(Arc<dyn DeadLetterPublisher>),
    /// The broker's own dead-letter queue.
    Native,
    /// The listener makes no dead letters, and does this instead.
    None(Exhaustion),
}

impl Destination {
    pub(super) async fn open(source: &QueueClient, chosen: Option<&str>) -> Result<Self> {
        Ok(match source.dead_letter_route(chosen).await? {
            DeadLetterRoute::Native => Self::Native,
            DeadLetterRoute::LeftToBroker => {
                source.check_native_dead_letters().await?;
                Self::None(Exhaustion::LeaveToBroker)
            }
            DeadLetterRoute::Queue(queue) => {
                let (from, to) = (&source.endpoint, &queue.endpoint);
                to.open_to_keep().await.map_err(to.failed_to("open the dead-letter"))?;
                let can_move = Arc::ptr_eq(&from.link, &to.link)
                    && from.existing().await?.driver.can_move_to(&to.spec);
                Self::Queue {
                    open: if can_move { Some(to.existing().await?) } else { None },
                    queue,
                }
            }
        })
    }
}

impl Calls {
    /// One try.
    pub(super) async fn dead_letter(self: Arc<Self>, letter: Letter) {
        let Letter { key, held, attempts, failure, may_move } = letter;
        let queue = self.shared.context.queue.clone();
        let letter = DeadLetter { held, queue, failure, attempts, claimed: None };
        self.shared.inbox.post(Event::Published(key, self.publish(letter, may_move).await));
    }

    async fn publish(&self, mut letter: DeadLetter, may_move: bool) -> Result<Removal> {
        let context = &*self.shared.context;
        let publisher: &dyn DeadLetterPublisher = match &self.dead_letters {
            Destination::Queue { queue, open } => {
                match open
                    .as_ref()
                    .filter(|_| may_move)
                    .and_then(|open| move_to(queue, open, &letter))
                {
                    Some(action) => return Ok(Removal::Move(action, Box::new(letter))),
                    None => queue,
                }
            }
            Destination::Publisher(publisher) => {
                if letter.held.unwrapped.stored_bytes.is_some() {
                    let Held { id, unwrapped, .. } = &*letter.held;
                    letter.claimed =
                        Some(context.services.claim_check.claim_or_url(id, unwrapped).await);
                }
                &**publisher
            }
            Destination::Native => {
                let action = Action::DeadLetter { cause: letter.cause_as_headers() };
                return Ok(Removal::Move(action, Box::new(letter)));
            }
            Destination::None(_) => {
                return Err(Error::new(ErrorKind::Config, "the listener has no dead-letter queue"));
            }
        };
        letter.publish_to(publisher, context).await?;
        report(context, &letter);
        Ok(Removal::Ack)
    }
}

/// `None` if no form of the letter fits.
fn move_to(queue: &QueueClient, open: &Open, letter: &DeadLetter) -> Option<Action> {
    letter.forms(|it| queue.prepare_copy(open, it.clone()).is_ok()).find_map(
        |(unwrapped, has_cause)| {
            let message = queue.prepare_copy(open, unwrapped).ok()?.message;
            letter.warn_unless(has_cause);
            Some(Action::Move {
                to: Box::new(queue.endpoint.spec.clone()),
                message: Box::new(message),
            })
        },
    )
}

pub(super) fn report(Context { listener, queue, probe, .. }: &Context, letter: &DeadLetter) {
    let (id, attempts, kind, error) =
        (letter.id(), letter.attempts(), letter.failure().kind(), letter.error_text());
    tracing::error!(listener, queue, id, attempts, %kind, error, "a message was dead-lettered");
    probe.count(Count::DeadLettered, 1);
}
