//! Where a transfer's messages go, and whether they are safe there.

use cloudbridge_core::queue::Stored;
use futures_util::future::BoxFuture;
use uuid::Uuid;

use super::Chosen;
use crate::queue::QueueClient;
use crate::send::Draft;
use crate::wire::Unwrapped;
use crate::{BoxError, Error, ErrorKind, Message, Result};

pub(super) type Archive =
    dyn Fn(Vec<Stored>) -> BoxFuture<'static, Result<(), BoxError>> + Send + Sync;

pub(super) enum Destination {
    Queue(QueueClient),
    Archive(Box<Archive>),
    Nowhere,
}

impl Destination {
    /// Refuses a queue that would not keep what it is sent. It creates nothing.
    pub(super) async fn check(&self, from: &QueueClient) -> Result<()> {
        let Self::Queue(to) = self else { return Ok(()) };
        let refuse = |problem: String| Err(Error::new(ErrorKind::InvalidInput, problem));
        if from.is_fed_by(to).await? {
            return refuse("the two queues are the same, or share their topic".to_owned());
        }
        if from.is_durable() && !to.is_durable() {
            let to = &to.endpoint;
            return refuse(format!(
                "{to} would lose the messages when this process ends; give it another provider"
            ));
        }
        if !to.endpoint.creates().await? {
            to.endpoint.open_to_keep().await.map_err(to.endpoint.failed_to("send to"))?;
        }
        Ok(())
    }

    /// Opens it, which creates a queue if the configuration says so.
    pub(super) async fn open(&self, from: &QueueClient, source_is_ordered: bool) -> Result<()> {
        let Self::Queue(to @ QueueClient { endpoint, .. }) = self else { return Ok(()) };
        if from.endpoint.spec.has_envelopes {
            endpoint.expect_envelopes();
        }
        endpoint.open_to_keep().await.map_err(endpoint.failed_to("send to"))?;
        if source_is_ordered && !to.capabilities().await?.ordering.is_supported() {
            tracing::warn!(
                "{endpoint} is not ordered: messages keep their group, but not its order"
            );
        }
        Ok(())
    }

    /// For each message, whether it may now be removed from `from`.
    pub(super) async fn keep(&self, from: &QueueClient, batch: Vec<Chosen>) -> Vec<Result<()>> {
        match self {
            Self::Nowhere => vec![Ok(()); batch.len()],
            Self::Queue(to) => {
                let copies =
                    Vec::from_iter(batch.into_iter().map(|one| Draft::Copy(one.unwrapped)));
                to.send_drafts(&copies).await.into_iter().map(|sent| sent.map(drop)).collect()
            }
            Self::Archive(write) => archive(from, write, batch).await,
        }
    }
}

/// A pointer to a body in object storage is no copy of it, so the body is fetched.
async fn archive(from: &QueueClient, write: &Archive, batch: Vec<Chosen>) -> Vec<Result<()>> {
    let (mut whole, mut results) = (Vec::new(), Vec::new());
    for Chosen { mut stored, unwrapped } in batch {
        match from.registry.claim_check.claim(&unwrapped).await {
            Ok(message) => {
                stored.message = message;
                whole.push(stored);
                results.push(Ok(()));
            }
            Err(error) => results.push(Err(error.context(format_args!("message {:?}", stored.id)))),
        }
    }
    if !whole.is_empty()
        && let Err(cause) = write(whole).await
    {
        results.fill(Err(Error::new(ErrorKind::Other, "cannot archive").with_source(cause)));
    }
    results
}

impl QueueClient {
    /// Fails as [`send_copies`](Self::send_copies) would for this message, as far as that can be
    /// known without sending it, or if the queue is a topic that would drop it.
    pub async fn check_copy(&self, message: Message) -> Result<()> {
        let checked = async {
            self.endpoint.open_to_keep().await?;
            let (open, copy) = (self.endpoint.open().await?, Draft::Copy(Unwrapped::new(message)));
            match copy.clone().prepare(open.capabilities(), &*self.registry.format, None) {
                Err(error) if error.kind() == ErrorKind::TooLarge => {
                    let payloads = self.registry.claim_check.prefix.as_ref().ok_or(error)?;
                    let payload = payloads.join(&Uuid::nil().to_string())?;
                    copy.prepare(open.capabilities(), &*self.registry.format, Some(payload.url()))
                }
                prepared => prepared,
            }
        };
        checked.await.map(drop).map_err(self.endpoint.failed_to("send to"))
    }
}
