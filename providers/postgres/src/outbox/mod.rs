//! The outbox and the inbox, in the schema that the connection's `search_path` leads to.

mod store;
mod transaction;

pub(crate) use self::store::PostgresOutbox;

/// The SQL that creates the outbox and inbox tables, for a migration tool.
pub const OUTBOX_TABLES: &str = include_str!("tables.sql");
