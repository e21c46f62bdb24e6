//! Listening to a stream as a member of a consumer group.
//!
//! The group's `roster` says who should read which shard, and each instance's `coordinator` keeps
//! that true. Safety does not rest on it: the `owner` of a shard also takes its lease, and writes
//! checkpoints only through its `fence`.

mod blueprint;
mod board;
mod consumer;
mod coordinator;
mod drain;
mod extract;
mod fence;
mod listing;
mod options;
mod owner;
mod reader;
mod roster;
mod tenure;

pub(crate) use self::blueprint::{Blueprint, Listener};
pub(crate) use self::consumer::Consumer;
pub use self::extract::Checkpointer;
pub(crate) use self::extract::Origin;
pub use self::options::StreamOptions;
