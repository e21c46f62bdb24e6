//! Azure's services for CloudBridge. Each is a feature of this crate.
#![cfg(any(feature = "blob", feature = "key-vault", feature = "service-bus", feature = "table"))]

#[cfg(feature = "blob")]
mod blob;
mod config;
#[cfg(any(feature = "blob", feature = "service-bus", feature = "table"))]
mod connection_string;
mod entra;
#[cfg(feature = "key-vault")]
mod key_vault;
mod provider;
#[cfg(feature = "service-bus")]
mod service_bus;
#[cfg(any(feature = "blob", feature = "table"))]
mod storage;
#[cfg(feature = "table")]
mod table;

pub use azure_core;
pub use azure_identity;
pub use config::{AzureConfig, AzureQueueConfig};
pub use provider::AzureProvider;
