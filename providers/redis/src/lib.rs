//! CloudBridge's queues and key-value store on Redis and Valkey.
//!
//! Applications use it through `cloudbridge`, with the feature `redis`. Every change is one Lua
//! script on keys of one cluster slot. `docs/providers/redis.md` has the settings and the layouts.

mod babelqueue;
mod client;
mod config;
mod error;
mod kv;
mod line;
mod native;
mod provider;
mod queues;
mod script;
mod waiting;

pub use redis;

#[doc(hidden)]
pub use self::babelqueue::list_receipt;
pub use self::client::RedisClient;
pub use self::config::{RedisConfig, RedisQueueConfig};
pub use self::provider::{RedisConnection, RedisProvider};
