//! From a message to a driver's `send`: drafts, the claim check, and the sender that batches.

pub(crate) mod claim_check;
mod draft;
pub(crate) mod sender;

pub use self::draft::SendOptions;
pub(crate) use self::draft::{Draft, can_emulate_delay, not_ordered};
