//! Keeps a body that is too large for its queue in object storage, and sends its URL instead.

use cloudbridge_core::Capabilities;
use cloudbridge_core::queue::Outgoing;
use uuid::Uuid;

use super::Draft;
use crate::link::Caller;
use crate::store::object::{Object, ObjectUrl};
use crate::wire::{Format, Unwrapped};
use crate::{Error, ErrorKind, Message, Result};

const SETTING: &str = "cloud.messaging.largePayloads";

pub(crate) struct ClaimCheck {
    /// Where bodies go, if that is configured. It ends with `/`.
    pub(crate) prefix: Option<Object>,
    /// Hides the secrets that the prefix may come from.
    caller: Caller,
}

impl ClaimCheck {
    pub(crate) fn new(place: Result<Option<Object>>, caller: Caller) -> Result<Self> {
        let prefix = place.and_then(|place| place.map(|place| place.join("")).transpose());
        let wrong = |error| Error::new(ErrorKind::Config, format!("{SETTING}: {error}"));
        Ok(Self { prefix: prefix.map_err(|error| caller.hide(wrong(error)))?, caller })
    }

    /// [`Draft::prepare`], for a body of any size.
    pub(crate) async fn prepare(
        &self,
        draft: &Draft,
        can: &Capabilities,
        format: &dyn Format,
    ) -> Result<Outgoing> {
        match draft.clone().prepare(can, format, None) {
            Err(error) if error.kind() == ErrorKind::TooLarge => {
                Box::pin(self.check_in(draft, can, format, error)).await
            }
            prepared => prepared,
        }
    }

    async fn check_in(
        &self,
        draft: &Draft,
        capabilities: &Capabilities,
        format: &dyn Format,
        too_large: Error,
    ) -> Result<Outgoing> {
        let Some(body) = draft.own_body() else { return Err(too_large) };
        let Some(prefix) = &self.prefix else {
            let problem =
                format!("{too_large}; set {SETTING} to keep large bodies in object storage");
            return Err(Error::new(ErrorKind::TooLarge, problem));
        };
        let payload = prefix.join(&Uuid::new_v4().to_string())?;
        // First, so that nothing is stored for a message whose headers alone are too large.
        let mut outgoing = draft.clone().prepare(capabilities, format, Some(payload.url()))?;
        if capabilities.deduplicates_by_content {
            // The broker would compare the pointers, which always differ.
            let of_body = || Uuid::new_v5(&Uuid::NAMESPACE_OID, body).to_string();
            outgoing.deduplication_id.get_or_insert_with(of_body);
        }
        payload.put(body.clone()).await.map_err(|error| match error.kind() {
            // The caller would take it for the queue that is missing.
            ErrorKind::NotFound => Error::new(ErrorKind::Config, format!("{SETTING}: {error:#}")),
            _ => error.context(SETTING),
        })?;
        Ok(outgoing)
    }

    /// The message with its own body. It fails with `InvalidData` if that can never be had.
    pub(crate) async fn claim(&self, unwrapped: &Unwrapped) -> Result<Message> {
        let Some(size) = unwrapped.stored_bytes else { return Ok(unwrapped.message.clone()) };
        let lost = |problem: &str| {
            let problem = format!("its body is in object storage, {problem}");
            self.caller.hide(Error::new(ErrorKind::InvalidData, problem))
        };
        let prefix = self
            .prefix
            .as_ref()
            .ok_or_else(|| lost(&format!("and {SETTING} is not set; set it as the sender does")))?;
        // Anyone who can send could otherwise have this process read any object or file for them.
        let url = unwrapped.message.text().ok().and_then(|text| text.parse::<ObjectUrl>().ok());
        let url = url.filter(|url| prefix.url().contains(url) && !url.is_prefix());
        let url =
            url.ok_or_else(|| lost(&format!("but not under {SETTING}, {:?}", prefix.url())))?;

        let reader =
            prefix.sibling(url.clone()).reader().await.map_err(|error| match error.kind() {
                ErrorKind::NotFound => lost(
                    "but is gone; check that its bucket is there, and keep payloads for longer",
                )
                .with_source(error),
                _ => error,
            })?;
        if reader.size() != size {
            return Err(lost(&format!("but {url:?} has {} bytes, not {size}", reader.size())));
        }
        Ok(unwrapped.message.clone().with_body(reader.into_bytes().await?))
    }

    /// Like [`claim`](Self::claim), for those who only look: they get the URL if the body cannot be had.
    pub(crate) async fn claim_or_url(&self, id: &str, unwrapped: &Unwrapped) -> Message {
        self.claim(unwrapped).await.unwrap_or_else(|error| {
            tracing::warn!(id, "a message has a URL in place of its body: {error:#}");
            unwrapped.message.clone()
        })
    }
}
