//! Set-ups that work, and that are seldom what was meant. Each gets a warning at start-up.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};

use crate::handler::ListenerSettings;
use crate::queue::Endpoint;
use crate::support::{Lifecycle, Status, lock};

/// For a listener that has a `RetryPolicy`. `layers` are its settings without the defaults.
pub(super) fn of_replaced_retry_keys<'a>(
    listener: &str,
    layers: impl IntoIterator<Item = &'a ListenerSettings>,
) -> Option<String> {
    let mut keys = BTreeSet::new();
    for layer in layers {
        let retry = serde_json::to_value(&layer.retry).unwrap_or_default();
        let set = retry.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        keys.extend(set.map(|(key, _)| format!("retry.{key}")));
    }
    let keys = Vec::from_iter(keys).join(", ");
    (!keys.is_empty()).then(|| {
        format!(
            "listener `{listener}` has a RetryPolicy, which takes the place of {keys}; change the \
             policy to change its retries"
        )
    })
}

/// The queue listeners that one `Cloud` has started.
#[derive(Default)]
pub(super) struct QueueListeners(Mutex<Vec<Started>>);

struct Started {
    id: String,
    queue: Arc<Endpoint>,
    lifecycle: Lifecycle,
}

impl QueueListeners {
    /// Returns a warning if another listener takes from the same queue, under whatever name.
    pub(super) fn add(
        &self,
        id: &str,
        queue: Arc<Endpoint>,
        lifecycle: Lifecycle,
    ) -> Option<String> {
        let mut all = lock(&self.0);
        all.retain(|it| matches!(it.lifecycle.status(), Status::Running | Status::Paused));
        let warning = all.iter().find(|other| is_same_queue(&other.queue, &queue)).map(|other| {
            format!(
                "the listeners `{}` and `{id}` compete for {queue}, so each message reaches only \
                 one of them; give each a queue of its own, or use one listener with more \
                 concurrency",
                other.id
            )
        });
        all.push(Started { id: id.to_owned(), queue, lifecycle });
        warning
    }
}

fn is_same_queue(one: &Endpoint, other: &Endpoint) -> bool {
    Arc::ptr_eq(&one.link, &other.link)
        && one.spec.destination == other.spec.destination
        && one.spec.subscription == other.spec.subscription
}
