//! From a message to a driver's `send`: drafts, the claim check, and the sender that batches.

mod batcher;
mod claim_check;
mod draft;
mod line;
mod replies;
pub(crate) mod sender;

pub(crate) use self::claim_check::ClaimCheck;
pub use self::draft::SendOptions;
pub(crate) use self::draft::{Draft, can_emulate_delay, not_ordered};
