//! The set of idempotency keys that a listener remembers. `docs/formats.md` has their stored form.

use std::sync::Arc;

use cloudbridge_core::queue::QueueSpec;
use cloudbridge_core::stream::StreamSpec;
use uuid::Uuid;

const MAX_KEY_BYTES: usize = 900;

/// Listeners that compete for the same messages share one, whatever their handlers are called.
#[derive(Clone, Debug)]
pub(crate) struct Scope {
    name: Arc<str>,
    /// A second scope whose keys count. For the default, it is where release 0.1.0 keeps them.
    other: Option<Arc<str>>,
}

impl Scope {
    /// The scope that the user has named in place of this default. During a rolling deploy that is
    /// 0.1.0's, and then the keys of instances that have moved on to the default must count too.
    pub(crate) fn named(&self, name: String) -> Self {
        let other = (self.other.as_deref() == Some(&name)).then(|| self.name.clone());
        Self { name: name.into(), other }
    }

    pub(crate) fn of_queue(listener: &str, queue: &str, spec: &QueueSpec) -> Self {
        let name = match &spec.subscription {
            Some(subscription) => format!("{}:{subscription}", spec.destination),
            None => place(queue, &spec.destination),
        };
        let earlier = format!("{listener}@{}", spec.subscription.as_deref().unwrap_or(queue));
        Self { name: name.into(), other: Some(earlier.into()) }
    }

    pub(crate) fn of_stream(
        listener: &str,
        stream: &str,
        spec: &StreamSpec,
        group: Option<&str>,
    ) -> Self {
        // Without a group, each listener gets every record and must handle it.
        let Some(group) = group else {
            return Self { name: format!("{listener}@{stream}").into(), other: None };
        };
        let name = format!("{}:{group}", place(stream, &spec.name));
        Self { name: name.into(), other: Some(format!("{listener}@{stream}:{group}").into()) }
    }

    pub(crate) fn key(&self, id: &str) -> String {
        stored(&self.name, id)
    }

    pub(crate) fn other_key(&self, id: &str) -> Option<String> {
        self.other.as_deref().map(|scope| stored(scope, id))
    }
}

/// Two services can each call a queue of their own `orders`, get the same messages and share a store.
fn place(name: &str, destination: &str) -> String {
    if name == destination { name.to_owned() } else { format!("{name}={destination}") }
}

/// No other pair of scope and id has this form.
fn stored(scope: &str, id: &str) -> String {
    let escape = |text: &str| text.replace('%', "%25").replace('\0', "%00");
    let whole = format!("{}/{}", escape(scope).replace('/', "%2F"), escape(id));
    if whole.len() <= MAX_KEY_BYTES {
        return whole;
    }
    let hash = Uuid::new_v5(&Uuid::NAMESPACE_OID, whole.as_bytes());
    format!("{}%%{hash}", &whole[..whole.floor_char_boundary(MAX_KEY_BYTES)])
}
