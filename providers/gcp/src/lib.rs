//! Google Cloud's services for CloudBridge. Each is a feature of this crate.
#![cfg(any(
    feature = "firestore",
    feature = "pubsub",
    feature = "secret-manager",
    feature = "storage"
))]

mod config;
mod connection;
mod credentials;
#[cfg(feature = "firestore")]
mod firestore;
mod provider;
#[cfg(feature = "pubsub")]
mod pubsub;
#[cfg(any(feature = "secret-manager", feature = "storage"))]
mod rest;
#[cfg(feature = "secret-manager")]
mod secret_manager;
#[cfg(feature = "storage")]
mod storage;

pub use config::GcpConfig;
pub use connection::GcpConnection;
pub use google_cloud_auth;
pub use provider::GcpProvider;
