//! The engine through its public API, mostly on the memory provider and paused time, and each cloud
//! provider over the wire.
#![cfg(test)]
#![cfg_attr(
    not(all(feature = "engine", feature = "multi-cloud")),
    allow(dead_code, unused_imports, unused_macros)
)]

#[cfg(feature = "aws")]
mod aws;
#[cfg(any(feature = "azure-key-vault", feature = "azure-service-bus", feature = "azure-storage"))]
mod azure;
#[cfg(feature = "engine")]
mod babel;
#[cfg(feature = "engine")]
mod claim_check;
#[cfg(feature = "engine")]
mod config;
#[cfg(feature = "engine")]
mod conformance;
#[cfg(feature = "gcp")]
mod gcp;
#[cfg(feature = "engine")]
mod kv;
#[cfg(feature = "engine")]
mod link;
#[cfg(feature = "engine")]
mod listener;
#[cfg(feature = "multi-cloud")]
mod multi_cloud;
#[cfg(feature = "engine")]
mod objects;
#[cfg(feature = "oci")]
mod oci;
mod outbox;
#[cfg(feature = "postgres")]
mod postgres;
#[cfg(feature = "rabbitmq")]
mod rabbitmq;
#[cfg(feature = "redis")]
mod redis;
mod restarts;
#[cfg(feature = "engine")]
mod sending;
#[cfg(feature = "engine")]
mod simulation;
mod stored;
#[cfg(feature = "engine")]
mod streams;
mod support;
#[cfg(feature = "engine")]
mod tasks;
#[cfg(feature = "engine")]
mod telemetry;
#[cfg(feature = "engine")]
mod test_kit;
#[cfg(feature = "servers")]
mod testbed;
#[cfg(feature = "engine")]
mod transfer;
#[cfg(feature = "engine")]
mod warnings;
#[cfg(feature = "engine")]
mod wire;
