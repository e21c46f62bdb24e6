//! W3C trace context, as the headers of a message.

use cloudbridge_core::Capabilities;

use crate::Message;

pub(super) const PARENT: &str = "traceparent";
pub(super) const STATE: &str = "tracestate";

#[derive(Clone, Debug)]
pub(crate) struct TraceHeaders {
    pub(super) parent: String,
    pub(super) state: Option<String>,
}

impl TraceHeaders {
    /// Of the current span, if OpenTelemetry traces it.
    pub(crate) fn current() -> Option<Self> {
        cfg_select! {
            feature = "opentelemetry" => super::propagation::current(),
            _ => None,
        }
    }

    pub(crate) fn take_from(message: &mut Message) -> Option<Self> {
        let headers = Self::is_in(message).then(|| message.headers_mut())?;
        Some(Self { parent: headers.remove(PARENT)?, state: headers.remove(STATE) })
    }

    pub(crate) fn is_in(message: &Message) -> bool {
        message.header(PARENT).is_some()
    }

    pub(crate) fn add_to(&self, message: &mut Message) {
        for (name, value) in self.pairs() {
            message.headers_mut().entry(name.to_owned()).or_insert_with(|| value.clone());
        }
    }

    /// Adds what fits beside a message that is ready for the wire, so that tracing never makes a
    /// send fail, or a message unreadable to other consumers.
    pub(crate) fn add_if_room(&self, message: &mut Message, capabilities: &Capabilities) {
        let limits = &capabilities.limits;
        for (name, value) in self.pairs().filter(|_| !capabilities.bare_envelopes) {
            let size = limits.size_of(message) + name.len() + value.len() + limits.header_overhead;
            if message.headers().len() >= limits.max_headers
                || size > limits.max_message_bytes
                || !(limits.accepts_header)(name, value)
            {
                return;
            }
            message.headers_mut().entry(name.to_owned()).or_insert_with(|| value.clone());
        }
    }

    fn pairs(&self) -> impl Iterator<Item = (&'static str, &String)> {
        [(PARENT, &self.parent)].into_iter().chain(self.state.iter().map(|state| (STATE, state)))
    }
}
