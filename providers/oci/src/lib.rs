//! Oracle Cloud's Queue, NoSQL, Object Storage and Vault for CloudBridge, over their REST APIs.

mod api;
mod auth;
mod config;
mod connection;
mod nosql;
mod objects;
mod provider;
mod queue;
mod region;
mod vault;
mod work;

pub use config::{OciConfig, OciQueueConfig};
pub use provider::OciProvider;
