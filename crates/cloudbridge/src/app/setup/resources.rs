//! The queues and streams that a configuration needs.

use std::fmt;

use cloudbridge_core::clock;

use crate::queue::{DeadLetterRoute, QueueRegistry};
use crate::{Capabilities, Cloud, ErrorKind, QueueClient, Result, StreamClient, Support};

/// What a [`Resource`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ResourceKind {
    /// A queue, or a topic with its subscription.
    Queue,
    /// The dead-letter queue of a queue or stream.
    DeadLetterQueue,
    /// A stream.
    Stream,
}

/// Something that the configuration names. `Display` says what it is, and where.
#[derive(Clone, Debug)]
pub struct Resource {
    place: Place,
    exists: bool,
}

#[derive(Clone, Debug)]
enum Place {
    Queue(QueueClient),
    /// With a source, whose ordering it takes on.
    DeadLetters {
        queue: QueueClient,
        source: Option<QueueClient>,
    },
    Stream(StreamClient),
}

impl Cloud {
    /// Each entry of `cloud.queues` and `cloud.streams`, followed by its dead-letter queue.
    pub async fn resources(&self) -> Result<Vec<Resource>> {
        let mut all = Vec::new();
        for name in self.config().queue_names() {
            all.extend(self.queue(name).resources().await?);
        }
        for name in self.config().stream_names() {
            let stream = self.stream(name);
            let exists = has_stream(&stream).await.map_err(stream.endpoint.failed_to("find"))?;
            let letters = stream.endpoint.settings.dead_letter.as_ref().map(|it| self.queue(it));
            all.push(Resource { place: Place::Stream(stream), exists });
            if let Some(queue) = letters {
                let exists = queue.exists().await?;
                all.push(Resource { place: Place::DeadLetters { queue, source: None }, exists });
            }
        }
        let mut seen = std::collections::HashSet::new();
        all.retain(|resource| seen.insert(resource.address()));
        Ok(all)
    }
}

impl QueueClient {
    /// This queue, and then its dead-letter queue unless the broker keeps that.
    pub async fn resources(&self) -> Result<Vec<Resource>> {
        let Expected { exists, capabilities, .. } =
            Expected::of(self).await.map_err(self.endpoint.failed_to("find"))?;
        let mut all = vec![Resource { place: Place::Queue(self.clone()), exists }];
        if needs_no_dead_letter_queue(self) {
            return Ok(all);
        }
        let route = self.find_route(None, &capabilities).await;
        let route = route.map_err(self.endpoint.failed_to("find the dead letters of"))?;
        if let DeadLetterRoute::Queue(queue) = route {
            let (exists, source) = (queue.exists().await?, Some(self.clone()));
            all.push(Resource { place: Place::DeadLetters { queue, source }, exists });
        }
        Ok(all)
    }
}

impl Resource {
    /// What it is.
    pub fn kind(&self) -> ResourceKind {
        match self.place {
            Place::Queue(_) => ResourceKind::Queue,
            Place::DeadLetters { .. } => ResourceKind::DeadLetterQueue,
            Place::Stream(_) => ResourceKind::Stream,
        }
    }

    /// Its logical name.
    pub fn name(&self) -> &str {
        match &self.place {
            Place::Queue(queue) | Place::DeadLetters { queue, .. } => queue.name(),
            Place::Stream(stream) => stream.name(),
        }
    }

    /// Whether the provider had it when it was listed.
    pub fn exists(&self) -> bool {
        self.exists
    }

    /// Creates it as the configuration describes it. One that exists is left as it is.
    pub async fn create(&self) -> Result<()> {
        match &self.place {
            Place::DeadLetters { source: Some(source), .. } => source.create().await,
            Place::Queue(queue) | Place::DeadLetters { queue, .. } => queue.create_alone().await,
            Place::Stream(stream) => stream.create().await,
        }
    }

    fn address(&self) -> String {
        match &self.place {
            Place::Queue(queue) | Place::DeadLetters { queue, .. } => queue.endpoint.to_string(),
            Place::Stream(stream) => stream.endpoint.to_string(),
        }
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let role = if self.kind() == ResourceKind::DeadLetterQueue { "dead-letter " } else { "" };
        write!(f, "{role}{}", self.address())
    }
}

/// What a queue can do, or may be able to once it is created.
pub(super) struct Expected {
    pub(super) exists: bool,
    /// False if the capabilities are only the most that any queue has.
    pub(super) is_known: bool,
    pub(super) capabilities: Capabilities,
}

impl Expected {
    pub(super) async fn of(queue: &QueueClient) -> Result<Self> {
        let endpoint = &queue.endpoint;
        let exists = match endpoint.existing().await {
            Err(error) if error.kind() != ErrorKind::NotFound => return Err(error),
            opened => opened.is_ok() && queue.exists().await?,
        };
        let known = match exists {
            true => Some(endpoint.existing().await?.capabilities().clone()),
            false => endpoint.link.queues().await?.foresee(&endpoint.spec),
        };
        let is_known = known.is_some();
        let capabilities = known.unwrap_or_else(|| {
            let mut most = Capabilities::default();
            if endpoint.spec.ordered {
                most.ordering = Support::Native;
            }
            (most.dead_letter, most.limits.delivery_limit) = (Support::Native, Some(u32::MAX));
            (most.limits.max_lease, most.limits.max_message_bytes) = (clock::FOREVER, 0);
            most
        });
        Ok(Self { exists, is_known, capabilities })
    }
}

/// Whether it is configured as the dead-letter queue of another, and names none of its own.
pub(super) fn needs_no_dead_letter_queue(queue: &QueueClient) -> bool {
    if queue.endpoint.settings.dead_letter.is_some() {
        return false;
    }
    let QueueRegistry { configured, messaging, named_for_dead_letters, .. } = &*queue.registry;
    let owner = queue.name().strip_suffix(&messaging.dlq_suffix);
    named_for_dead_letters.contains(queue.name())
        || owner.is_some_and(|it| configured.get(it).is_some())
}

pub(super) async fn has_stream(stream: &StreamClient) -> Result<bool> {
    match async { stream.endpoint.existing().await?.driver.shards().await }.await {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(false),
        listed => listed.map(|_| true),
    }
}
