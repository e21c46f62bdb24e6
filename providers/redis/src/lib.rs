//! CloudBridge's queues and key-value store on Redis and Valkey.
//!
//! Applications use it through `cloudbridge`, with the feature `redis`. Every change is one Lua
//! script, on keys of one slot if the server is a cluster. `docs/providers/redis.md` has the settings and the layouts.

mod babelqueue;
mod client;
mod config;
mod counts;
mod error;
mod info;
mod kv;
mod line;
mod native;
mod node;
mod provider;
mod queues;
mod script;
mod sentinel;
mod socket;
mod waiting;

use std::sync::{Mutex, MutexGuard, PoisonError};

pub use redis;

#[doc(hidden)]
pub use self::babelqueue::list_receipt;
pub use self::client::RedisClient;
pub use self::config::{RedisConfig, RedisQueueConfig};
pub use self::provider::{RedisConnection, RedisProvider};

/// No value behind these locks can be left half changed by a panic.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
