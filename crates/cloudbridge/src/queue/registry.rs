//! Finds a queue by its logical name, and has what all queues share.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::endpoint::QueueResource;
use super::{Endpoint, Messaging, QueueClient, QueueSettings};
use crate::config::NamedEntries;
use crate::link::{Endpoints, Link};
use crate::send::ClaimCheck;
use crate::wire::Format;

pub(crate) struct QueueRegistry {
    pub(crate) messaging: Messaging,
    pub(crate) configured: NamedEntries<QueueSettings>,
    /// Each `deadLetter` of a configured queue or stream.
    pub(crate) named_for_dead_letters: BTreeSet<String>,
    /// Of each configured queue.
    pub(crate) links: BTreeMap<String, Arc<Link>>,
    pub(crate) default_link: Arc<Link>,
    pub(crate) claim_check: Arc<ClaimCheck>,
    /// Of the queues that have envelopes.
    pub(crate) format: Arc<dyn Format>,
    pub(crate) endpoints: Endpoints<QueueResource>,
}

impl QueueRegistry {
    pub(crate) fn queue(self: &Arc<Self>, name: &str) -> QueueClient {
        let endpoint = self.endpoints.get_or(name, || {
            let (key, settings) = self.configured.get(name).unzip();
            let link = key.and_then(|key| self.links.get(key)).unwrap_or(&self.default_link);
            let unset = QueueSettings::default();
            Endpoint::new(
                name,
                link.clone(),
                settings.unwrap_or(&unset),
                self.messaging.missing_queue,
            )
        });
        QueueClient { registry: self.clone(), endpoint }
    }
}
