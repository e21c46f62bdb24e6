//! Features that are built on queues, streams and the stores, and written once for all providers.

pub mod babel;
pub(crate) mod idempotency;
pub mod outbox;
