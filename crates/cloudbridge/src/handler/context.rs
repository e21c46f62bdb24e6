//! What a handler's run can reach beyond its message.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Semaphore;

use super::{Interceptor, ListenerFormat, Scope};
use crate::Message;
use crate::send::ClaimCheck;
use crate::store::kv::KvClient;
use crate::telemetry::Probe;
use crate::wire::Reading;

pub(crate) type States = BTreeMap<TypeId, Arc<dyn Any + Send + Sync>>;

/// What all deliveries from one queue to one listener share.
pub(crate) struct Context {
    pub(crate) listener: String,
    pub(crate) queue: String,
    pub(crate) services: Arc<Services>,
    pub(crate) states: States,
    pub(crate) has_envelopes: bool,
    /// Keeps apart the idempotency keys of listeners that get the same messages.
    pub(crate) scope: Scope,
    pub(crate) probe: Probe,
}

impl Context {
    /// The body as an envelope, if this listener takes them.
    pub(crate) fn read(&self, message: &Message) -> Option<Arc<dyn Reading>> {
        self.has_envelopes.then(|| self.services.format.read(message))
    }
}

/// What all listeners of one `Cloud` share.
pub(crate) struct Services {
    pub(crate) format: Arc<dyn ListenerFormat>,
    pub(crate) claim_check: Arc<ClaimCheck>,
    /// The default store of idempotency keys.
    pub(crate) kv: KvClient,
    pub(crate) call_timeout: Duration,
    /// For every listener, inside its own.
    pub(crate) interceptors: Vec<Arc<dyn Interceptor>>,
    /// A permit for each thread of the blocking handlers.
    pub(crate) threads: Arc<Semaphore>,
    /// One permit, to run a message that may kill the process. A crash then has only one suspect.
    pub(crate) solo_runs: Arc<Semaphore>,
}
