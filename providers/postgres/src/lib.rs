//! CloudBridge's queues, key-value store, outbox and inbox on PostgreSQL, through [`sqlx`].

mod database;
mod error;
mod kv;
mod outbox;
mod provider;
mod queue;
mod schema;

pub use outbox::OUTBOX_TABLES;
pub use provider::{PostgresConfig, PostgresConnection, PostgresProvider};
pub use schema::MIGRATIONS;
pub use sqlx;
