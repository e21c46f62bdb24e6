//! Embedded SQLite queues, streams and key-value storage for CloudBridge.
//!
//! Each connection has one thread that does all of its SQL. Calls that are waiting at the same
//! time share a transaction, and none is answered before that has been committed. Any number of
//! processes on one machine can use the same file.

mod column;
mod config;
mod database;
mod disk;
mod error;
mod file;
mod housekeeping;
mod kv;
mod outbox;
mod provider;
mod queue;
mod runs;
mod schema;
mod stream;
mod tx;

pub use config::{SqliteConfig, Synchronous};
pub use outbox::OUTBOX_TABLES;
pub use provider::{SqliteConnection, SqliteProvider};
pub use rusqlite;
