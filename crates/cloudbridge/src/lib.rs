//! Write a queue listener once, and run it with the same behaviour on any provider.
//!
//! ```no_run
//! use cloudbridge::prelude::*;
//!
//! #[queue_listener("greetings")]
//! async fn greet(name: String) {
//!     println!("hello, {name}"); // Returning acknowledges. An error retries, then dead-letters.
//! }
//!
//! #[tokio::main]
//! async fn main() -> cloudbridge::Result<()> {
//!     let cloud = Cloud::from_env().await?; // With no configuration: embedded SQLite.
//!     cloud.queue("greetings").send("world").await?;
//!     cloud.listeners().discover().run().await // Until SIGTERM or Ctrl-C, then drains.
//! }
//! ```
//!
//! | To | Start at |
//! | --- | --- |
//! | Connect and configure | [`Cloud`], [`config`] |
//! | Send, count, move and redrive | [`QueueClient`] |
//! | Listen | [`queue_listener`], [`listener`] |
//! | Put records in a stream, and read them as a group | [`stream_listener`], [`stream`] |
//! | Let one process at a time do something | [`lock`] |
//! | Share a queue with other languages | [`babel`] |
//! | Commit a message with your own rows | [`outbox`] |
//! | Store keys and values | [`KvClient`] |
//! | Read and write objects | [`object`] |
//! | Check and create what the configuration names | [`setup`] |
//! | Write a provider | [`driver`] |

mod app;
pub mod config;
mod handler;
mod layers;
mod link;
pub mod listener;
pub mod queue;
mod send;
mod store;
pub mod stream;
mod support;
mod telemetry;
mod wire;

#[cfg(feature = "__aws")]
pub use cloudbridge_aws as aws;
#[cfg(feature = "__azure")]
pub use cloudbridge_azure as azure;
#[doc(inline)]
pub use cloudbridge_core as driver;
pub use cloudbridge_core::{
    BoxError, Bytes, CancellationToken, Capabilities, Error, ErrorKind, Headers, Message, Result,
    Support, async_trait,
};
#[cfg(feature = "__gcp")]
pub use cloudbridge_gcp as gcp;
pub use cloudbridge_macros::{queue_listener, stream_listener};
#[cfg(feature = "memory")]
pub use cloudbridge_memory as memory;
#[cfg(feature = "oci")]
pub use cloudbridge_oci as oci;
#[cfg(feature = "postgres")]
pub use cloudbridge_postgres as postgres;
#[cfg(feature = "rabbitmq")]
pub use cloudbridge_rabbitmq as rabbitmq;
#[cfg(feature = "redis")]
pub use cloudbridge_redis as redis;
#[cfg(feature = "sqlite")]
pub use cloudbridge_sqlite as sqlite;
pub use {futures_util, tower_layer, tower_service};
#[cfg(feature = "opentelemetry")]
pub use {opentelemetry, tracing_opentelemetry};

#[cfg(feature = "testing")]
pub use self::app::testing;
pub use self::app::{Cloud, CloudBuilder, setup};
pub use self::layers::{babel, outbox};
pub use self::queue::{QueueClient, SendOptions};
pub use self::store::kv::KvClient;
pub use self::store::{kv, lock, object};
pub use self::stream::StreamClient;
pub use self::wire::headers;

/// What most programs need.
pub mod prelude {
    pub use crate::babel::{BabelMessage, Data, Envelope, Publication, Router};
    pub use crate::kv::PutOptions;
    pub use crate::listener::{
        Ack, AckMode, Batch, BatchAck, Delivery, Idempotency, Json, ListenerOptions, State,
        blocking, permanent,
    };
    pub use crate::object::{ObjectUrl, WriteOptions};
    pub use crate::outbox::{Inbox, Outbox};
    pub use crate::stream::{CheckpointMode, Checkpointer, RecordId, StartPosition, StreamOptions};
    pub use crate::{
        BoxError, Bytes, CancellationToken, Cloud, KvClient, Message, QueueClient, SendOptions,
        StreamClient, queue_listener, stream_listener,
    };
}

/// For the code that our macros write. Not part of the API.
#[doc(hidden)]
pub mod __private {
    pub use inventory;
    pub use serde::Serialize;

    pub use crate::app::discovery::{Registration, checks};
}
