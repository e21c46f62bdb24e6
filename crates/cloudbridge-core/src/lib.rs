//! The contract between CloudBridge and its providers.
//!
//! Applications import `cloudbridge`, which re-exports this crate as `cloudbridge::driver`. A
//! provider depends on this crate alone. It implements [`Provider`] and the driver traits in
//! [`queue`], [`stream`], [`kv`], [`object`] and [`secret`], and translates each call for its
//! service. Polling, retries, lease renewal and dead letters belong to the engine, which learns what
//! a queue can do from [`Capabilities`].

mod capabilities;
pub mod clock;
mod error;
pub mod headers;
pub mod kv;
mod message;
pub mod object;
pub mod outbox;
mod page;
mod provider;
pub mod queue;
pub mod secret;
pub mod setting;
// Public only because the providers are crates of their own.
#[doc(hidden)]
pub mod store;
pub mod stream;

pub use async_trait::async_trait;
pub use bytes::Bytes;
pub use capabilities::{AttemptStorage, Capabilities, Limits, Support};
pub use error::{BoxError, Error, ErrorKind, Result};
pub use message::{Headers, Message};
pub use page::{Cursor, Page};
pub use provider::{Connection, NoConfig, Provider};
pub use tokio_util::sync::CancellationToken;
