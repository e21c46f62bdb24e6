//! What the engine asks of a format of envelopes, such as BabelQueue's.
//!
//! An envelope is a body that carries its own id, type and count of attempts, so that consumers
//! which are not CloudBridge can share the queue. The engine never looks inside one.

use std::any::Any;
use std::sync::Arc;

use crate::{Message, Result};

pub(crate) trait Format: Any + Send + Sync {
    /// Refuses a body that is no envelope, and sets the headers that travel beside one.
    fn bind(&self, message: &mut Message) -> Result<()>;

    /// Removes the headers that only repeat what the body says, for a queue of bare envelopes.
    fn unbind(&self, message: &mut Message);

    /// Parses a body once for all its attempts. One that is no envelope has a reading too.
    fn read(&self, message: &Message) -> Arc<dyn Reading>;

    /// What a dead letter's body says of its failure, if it has such a record.
    fn failure_record(&self, message: &Message) -> Option<FailureRecord>;

    /// Makes the body of a dead letter the envelope that it was before it failed. False if it has
    /// a record of its failure, and no envelope.
    fn restore(&self, message: &mut Message, has_record: bool) -> bool;
}

/// A received body, as its format has parsed it.
pub(crate) trait Reading: Any + Send + Sync {
    /// The failed attempts that other consumers have counted in it.
    fn failures(&self) -> u32;

    fn trace_id(&self) -> Option<&str>;

    /// `body` with a record of its failure, or `None` if it must stay as it is.
    fn with_failure(&self, body: &[u8], cause: &Cause<'_>) -> Option<Vec<u8>>;
}

/// Why a message has failed for good.
pub(crate) struct Cause<'a> {
    pub(crate) queue: &'a str,
    pub(crate) attempts: u32,
    pub(crate) kind: String,
    pub(crate) error: String,
    /// No handler takes envelopes of its type.
    pub(crate) is_unknown_type: bool,
}

pub(crate) struct FailureRecord {
    /// The queue on which it failed, by the name that the record's writer has for it.
    pub(crate) queue: Option<String>,
    /// Whether CloudBridge wrote it.
    pub(crate) is_ours: bool,
}
