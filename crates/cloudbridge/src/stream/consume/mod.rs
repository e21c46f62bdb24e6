//! Listening to a stream as a member of a consumer group.
//!
//! The group's `assignment` says who should read which shard, and each instance's `membership` keeps
//! that true. Its `coordinator` runs an `owner` for each of its shards. Safety does not rest on the
//! assignment: an owner takes the shard's lease before it starts a `processor`, and checkpoints are
//! stored only through a `checkpoint_writer`, which refuses a former owner.

mod assignment;
mod checkpoint_writer;
mod consumer;
mod coordinator;
mod drain;
mod extract;
mod listing;
mod membership;
mod options;
mod owner;
mod processor;
mod reader;
mod spec;
mod state;

pub(crate) use self::consumer::Consumer;
pub use self::extract::Checkpointer;
use self::extract::RecordReceipt;
pub use self::options::StreamOptions;
pub(crate) use self::spec::{ConsumerSpec, StreamListener};
